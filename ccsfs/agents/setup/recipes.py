"""What each agent gets, and where. docs/reference/agents.md says where each format comes from."""

import contextlib
import importlib.resources
import importlib.util
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ccsfs.agents.hooks import BEFORE, DIALECTS
from ccsfs.agents.setup.additions import OWN_FILE, Entry, Json, Lines, Paragraph, Whole
from ccsfs.agents.setup.project import Project
from coordinator.text import jsonc

_SHARED = "Other agents work in this folder at the same time, and ccsfs refuses a write that would undo their work.\n"
INSTRUCTIONS = (
    f"{_SHARED}"
    'If a write fails with EAGAIN, ESTALE or a message from "ccsfs", do not repeat it or go round it: read the file\n'
    "again, then redo your edit on the new text. `ccsfs why` shows what changed. A notice such as\n"
    '"plan.md changed v4 by bob" means that what you read of that file is out of date.\n'
    "To test your changes without the others' half-done edits, run `ccsfs try -- CMD`. To commit only yours, run\n"
    "`ccsfs commit -m MESSAGE` in place of `git add` and `git commit`; `ccsfs diff --mine` shows them.\n"
    "Where a sandbox keeps `.git` read-only, ask for approval to run `ccsfs commit` outside it.\n"
)
_AIDER_INSTRUCTIONS = (
    f'{_SHARED}When "ccsfs" says that your change was refused, redo it on the latest text of the file in the chat.\n'
)
_OWN_FILE = f"<!-- {OWN_FILE} -->\n"
_TIMEOUT_SECONDS = 10
_IN_WORKSPACE = {"CCSFS_PROJECT": "${workspaceFolder}"}  # An editor may start the server in the home folder.


def _program() -> str:
    """By name where that finds it, so that the settings serve a whole team."""
    return "ccsfs" if shutil.which("ccsfs") else os.path.join(os.path.dirname(sys.executable), "ccsfs")


def _hook(agent: str, timeout: int = _TIMEOUT_SECONDS) -> dict[str, Any]:
    """Where ccsfs is missing or too old, the command does nothing. An exit code of 2 would block the tool."""
    command = f"{shlex.quote(_program())} hook {agent} 2>/dev/null || true"
    return {"type": "command", "command": command, "timeout": timeout}


def _hooks(agent: str, timeout: int = _TIMEOUT_SECONDS) -> list[Entry]:
    dialect, entries = DIALECTS[agent], []
    for event, phase in dialect.events.items():
        matcher = {"matcher": dialect.matcher()} if phase == BEFORE else {}
        entries.append(Entry(("hooks", event), None, matcher | {"hooks": [_hook(agent, timeout)]}))
    return entries


def _serves_mcp(project: Project) -> bool:
    if project.removing or importlib.util.find_spec("mcp"):
        return True
    project.notes.append("The MCP server was left out: install the extra `ccsfs[mcp]`, then run this again.")
    return False


def _server(project: Project, table: str = "mcpServers", **more: Any) -> list[Entry]:
    return [Entry((table,), "ccsfs", {"command": _program(), "args": ["mcp"], **more})] if _serves_mcp(project) else []


def _claude_code(project: Project) -> str:
    project.change(".claude/settings.json", Json(_hooks("claude-code")))
    if server := _server(project):
        project.change(".mcp.json", Json(server))
    project.change(".claude/rules/ccsfs.md", Whole(_OWN_FILE + INSTRUCTIONS))
    return "Start Claude Code again; it asks once whether to trust the folder and its MCP server."


def _codex(project: Project) -> str:
    project.change(".codex/hooks.json", Json(_hooks("codex")))
    if _serves_mcp(project):
        name = ".codex/config.toml"
        lines = Lines("TOML", ["[mcp_servers.ccsfs]", f"command = {json.dumps(_program())}", 'args = ["mcp"]'])
        with project.about(name):
            servers = lines.others(project.text(name)).get("mcp_servers")
        own = servers.get("ccsfs") if isinstance(servers, dict) else None
        if project.removing and isinstance(own, dict) and not own.keys() & {"command", "url"}:
            # Codex does not start with settings for a server that has no command.
            project.notes.append(f"{name} has settings of yours under mcp_servers.ccsfs, so the server stays there.")
        elif project.removing or own is None:
            project.change(name, lines)
    _instruct(project, "codex", [project.first_present("AGENTS.override.md", "AGENTS.md"), "AGENTS.md"])
    return "Start Codex again, trust the folder, and approve the hooks in /hooks: until then it skips them."


def _gemini(project: Project) -> str:
    name, contexts = ".gemini/settings.json", []
    project.change(name, Json(_hooks("gemini", 1000 * _TIMEOUT_SECONDS) + _server(project)))
    with contextlib.suppress(KeyError, TypeError, ValueError):
        given = root.value["context"]["fileName"] if (root := jsonc.parse(project.text(name))) else []
        contexts = [one for one in ([given] if isinstance(given, str) else given) if one and isinstance(one, str)]
    _instruct(project, "gemini", [*contexts, "GEMINI.md"])
    return "Start Gemini CLI again and trust the folder: until then it skips the project's settings."


def _copilot(project: Project) -> str:
    hooks = [Entry(("hooks", event), None, _hook("copilot")) for event in DIALECTS["copilot"].events]
    project.change(".github/hooks/ccsfs.json", Json(hooks, Entry((), "version", 1)))
    if server := _server(project):
        project.change(".github/mcp.json", Json(server))
        project.change(".vscode/mcp.json", Json(_server(project, "servers", env=_IN_WORKSPACE)))
    rules = Whole(f'---\napplyTo: "**"\n---\n{_OWN_FILE}{INSTRUCTIONS}')
    project.change(".github/instructions/ccsfs.instructions.md", rules)
    return "Start Copilot again and trust the folder."


def _cline(project: Project) -> str:
    """A hook is a script with the name of its event. Its MCP servers are not a project's to set."""
    hooks, rules = (
        (".cline/hooks", ".cline/rules")
        if (project.root / ".clinerules").is_file()
        else (".clinerules/hooks", ".clinerules")
    )
    command = _hook("cline")["command"]
    for name in (f"{hooks}/{event}" for event in DIALECTS["cline"].events):
        if not (text := project.text(name)) or OWN_FILE in text:
            project.change(name, Whole(f"#!/bin/sh\n# {OWN_FILE}\n{command}\n"), is_program=True)
        elif "hook cline" not in text and not project.removing:
            project.notes.append(f"Your {name} stays. Have it pass its input to `{command}`, and print the answer.")
    project.change(f"{rules}/ccsfs.md", Whole(_OWN_FILE + INSTRUCTIONS))
    return "Start Cline again; in an editor, turn on hooks in its settings."


def _cursor(project: Project) -> str:
    hooks = [Entry(("hooks", event), None, _hook("cursor")) for event in DIALECTS["cursor"].events]
    project.change(".cursor/hooks.json", Json(hooks, Entry((), "version", 1)))
    if server := _server(project, env=_IN_WORKSPACE):
        project.change(".cursor/mcp.json", Json(server))
    project.change(".cursor/rules/ccsfs.mdc", Whole(f"---\nalwaysApply: true\n---\n{_OWN_FILE}{INSTRUCTIONS}"))
    return "Start Cursor again."


def _opencode(project: Project) -> str:
    plugin = importlib.resources.files(__package__).joinpath("opencode.js").read_text()
    project.change(".opencode/plugins/ccsfs.js", Whole(plugin.replace('"ccsfs"', json.dumps(_program()), 1)))
    entries = [Entry(("instructions",), None, ".opencode/ccsfs.md")]  # A new AGENTS.md would hide a CLAUDE.md.
    if _serves_mcp(project):
        entries.append(Entry(("mcp",), "ccsfs", {"type": "local", "command": [_program(), "mcp"]}))
    schema = Entry((), "$schema", "https://opencode.ai/config.json")  # opencode would add it.
    project.change(project.first_present("opencode.jsonc", "opencode.json"), Json(entries, schema))
    project.change(".opencode/ccsfs.md", Whole(_OWN_FILE + INSTRUCTIONS))
    return "Start opencode again."


def _aider(project: Project) -> str:
    """It has no hooks, but runs its test command after each edit, and shows the model the output of one that fails."""
    name, rules = ".aider.conf.yml", ".aider-ccsfs.md"
    command = f"! {shlex.quote(_program())} hook aider 2>/dev/null | grep ''"
    settings: dict[str, Any] = {}
    for given in os.path.expanduser(f"~/{name}"), name:  # The project's settings would hide those at home.
        with project.about(given):
            settings |= Lines("YAML", []).others(project.text(given))
    lines: list[str] = []
    if "test-cmd" not in settings and "auto-test" not in settings:
        lines += f"test-cmd: {json.dumps(command)}", "auto-test: true"
    elif "ccsfs hook" not in str(settings.get("test-cmd")) and not project.removing:
        project.notes.append(f"Your test settings stay. Put `{command} &&` before your test-cmd, and set auto-test.")
    if "read" not in settings:
        lines.append(f"read: {rules}")
    elif rules not in str(settings["read"]) and not project.removing:
        project.notes.append(f"Your `read` setting stays. Add {rules} to it.")
    if lines or project.removing:
        project.change(name, Lines("YAML", lines))
    project.change(rules, Whole(_OWN_FILE + _AIDER_INSTRUCTIONS))
    return 'Start Aider again. After a refusal it asks "Attempt to fix test errors?": say yes.'


def _instruct(project: Project, agent: str, names: list[str]) -> None:
    """Into the first. An earlier run may have chosen another."""
    distinct = {os.path.realpath(project.root / name): name for name in names}
    for name in distinct.values() if project.removing else names[:1]:
        project.change(name, Paragraph(agent, INSTRUCTIONS))


class Recipe(NamedTuple):
    plan: Callable[[Project], str]  # It gives the step that is left to the person.
    programs: str
    paths: str  # What the agent or its users leave in a project, or with ~ in the home folder. Each may have a `*`.

    def is_in_use(self, root: Path) -> bool:
        places = ((Path.home(), one[2:]) if one[0] == "~" else (root, one) for one in self.paths.split())
        return any(map(shutil.which, self.programs.split())) or any(any(folder.glob(one)) for folder, one in places)


RECIPES = {
    "claude-code": Recipe(_claude_code, "claude", ".claude CLAUDE.md ~/.claude"),
    "codex": Recipe(_codex, "codex", ".codex ~/.codex"),
    "gemini": Recipe(_gemini, "gemini", ".gemini GEMINI.md ~/.gemini/settings.json"),
    "copilot": Recipe(
        _copilot,
        "copilot",
        ".github/copilot* .github/hooks .github/instructions ~/.copilot ~/.vscode*/extensions/github.copilot*",
    ),
    "cursor": Recipe(_cursor, "cursor cursor-agent", ".cursor .cursorrules ~/.cursor ~/.cursor-server"),
    "cline": Recipe(_cline, "cline", ".cline .clinerules ~/.cline ~/.vscode*/extensions/saoudrizwan.claude-dev*"),
    "opencode": Recipe(_opencode, "opencode", ".opencode opencode.json* ~/.config/opencode"),
    "aider": Recipe(_aider, "aider", ".aider* ~/.aider*"),
}
