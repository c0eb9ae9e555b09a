"""Translates each agent's hook input to `POST /hook`, and the answer back. It runs at every tool call."""

import json
import os
import re
import zlib
from collections.abc import Callable

from ccsfs.protocol.encoding import Report

BEFORE, AFTER, FAILED, PROMPT = "before", "after", "failed", "prompt"
TURN = "turn"
"""A prompt, where the hook's answer cannot reach the model."""

Tool = Callable[[Report], Report]
"""From a tool's arguments to the `files` and the `command` of `POST /hook`."""

_PATCH_HEAD = r"(?m)^[ \t]*\*\*\* (Add File|Update File|Delete File|Move to): (.+?)\s*?$"
_READ_TOOL = r"(?i)(read|view|open)(_?files?)?"
_PATCH_VERBS = {"Add File": "write", "Update File": "edit", "Delete File": "remove", "Move to": "write"}


def _read(key: str, *ranges: str) -> Tool:
    def tool(given: Report) -> Report:
        return {"files": [{"path": given[key], "deed": "skim" if any(map(given.get, ranges)) else "read"}]}

    return tool


def _write(key: str, text_key: str = "content") -> Tool:
    return lambda given: {"files": [{"path": given[key], "deed": "write", "text": given.get(text_key)}]}


def _edit(key: str) -> Tool:
    return lambda given: {"files": [{"path": given[key], "deed": "edit"}]}


def _shell(given: Report) -> Report:
    return {"command": given["command"]}


def _read_many(given: Report) -> Report:
    files = ({"path": one} if isinstance(one, str) else one for one in given["files"])
    return {"files": [_read("path", "start_line", "end_line")(one)["files"][0] for one in files]}


def _first_command(given: Report) -> Report:
    return {"command": str(next(iter(given["commands"]), ""))}


def _patch(key: str) -> Tool:
    def tool(given: Report) -> Report:
        parts, files = re.split(_PATCH_HEAD, given[key]), []
        for verb, path, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            lines = (line[1:] + "\n" for line in body.split("\n") if line.startswith("+"))
            files.append({"path": path, "deed": _PATCH_VERBS[verb], "text": "".join(lines) if "Add" in verb else None})
        return {"files": files}

    return tool


def _publish(given: Report) -> Report:
    actions = ((file, "remove" if file["content"] is None else "write") for file in given["files"])
    return {"files": [{"path": file["path"], "deed": action, "text": file["content"]} for file, action in actions]}


# The tools of the server that `setup` registers. Each agent puts the server's name before theirs in a way of its own.
_MCP_TOOLS: dict[str, Tool] = {
    "read": _read("path"),
    "reacquire": _read("path"),
    "write": _write("path"),
    "write_cas": _write("path", "new_content"),
    "publish": _publish,
}
_MCP_NAME = f"(?:mcp_+)?ccsfs[_-]+swg_({'|'.join(_MCP_TOOLS)})"


def _mcp_call(name: str, given: Report) -> Report:
    """Their paths start at the project, wherever the agent's shell has gone since."""
    project = os.environ.get("CLAUDE_PROJECT_DIR", "")
    return {
        "files": [file | {"path": os.path.join(project, file["path"])} for file in _MCP_TOOLS[name](given)["files"]]
    }


class Dialect:
    """Claude Code's, which most of the others follow."""

    has_conversations = True
    wants_notices = True

    def __init__(self, events: dict[str, str], tools: dict[str, Tool]) -> None:
        self.events = events
        self.tools = tools

    def matcher(self) -> str:
        """A pattern for the tools before which the hook must run."""
        return f"^({'|'.join([*self.tools, _MCP_NAME])})$"

    def phase(self, given: Report) -> str | None:
        phase, outcome = self.events.get(given["hook_event_name"]), given.get("tool_response")
        return FAILED if phase == AFTER and isinstance(outcome, dict) and outcome.get("error") else phase

    def folder(self, given: Report) -> str:
        return given.get("cwd") or "."

    def prompt(self, given: Report) -> str:
        return str(given.get("prompt") or "")

    def call(self, given: Report) -> Report:
        if not self.has_conversations or given.get("tool_target_is_remote"):
            return {}
        name, arguments, child = given.get("tool_name", ""), given.get("tool_input", {}), given.get("agent_id")
        call = {
            "conversation": child or given.get("session_id") or "main",
            "subagent": child and f"{given.get('agent_type') or 'agent'}-{child[-4:]}",
            "parent": child and given.get("session_id"),
            "call": given.get("tool_use_id") or f"{name} {zlib.crc32(json.dumps(arguments, sort_keys=True).encode())}",
        }
        try:
            if mcp := re.fullmatch(_MCP_NAME, name):
                return call | _mcp_call(mcp[1], arguments)
            if "swg_" in name:
                return call | {"command": ""}
            return call | self.tools[name](arguments)
        except (KeyError, TypeError, AttributeError):
            # Another tool, or arguments that the tool will turn down too. If it has taken them, this is another agent.
            is_needed = name in self.tools or bool(re.fullmatch(_READ_TOOL, name))
            return call | {"understood": False} if is_needed and self.phase(given) == AFTER else call

    def answer(self, given: Report, text: str, refused: bool) -> str:
        denial = {"permissionDecision": "deny", "permissionDecisionReason": text} if refused else {}
        event = {"hookEventName": given["hook_event_name"]}
        return json.dumps({"hookSpecificOutput": event | (denial or {"additionalContext": text})})


class _Claude(Dialect):
    def phase(self, given: Report) -> str | None:
        """Cursor and Copilot also run the hooks in Claude Code's settings, but have other tools and answers."""
        is_other = "cursor_version" in given or ("timestamp" in given and "permission_mode" not in given)
        return None if is_other else super().phase(given)


class _Copilot(Dialect):
    """The CLI's. VS Code runs the same hooks, but another of its processes saves, so they get no views of their own."""

    def phase(self, given: Report) -> str | None:
        phase = super().phase(given)
        return TURN if phase == PROMPT else phase  # The CLI's docs do not promise that the model gets the answer.

    def call(self, given: Report) -> Report:
        if "transcript_path" in given or "tool_use_id" in given:  # Only VS Code has these.
            return {}
        arguments = given.get("tool_input")
        patch = arguments.get("input") if isinstance(arguments, dict) else arguments
        if isinstance(patch, str) and patch.lstrip().startswith("*** Begin Patch"):  # It goes by the name `Edit`.
            given = given | {"tool_name": "apply_patch", "tool_input": {"input": patch}}
        return super().call(given)

    def answer(self, given: Report, text: str, refused: bool) -> str:
        """The CLI takes the text only from the top level, and VS Code only from where Claude Code does."""
        nested = super().answer(given, text, refused)
        return nested if refused else json.dumps(json.loads(nested) | {"additionalContext": text})


class _Cline(Dialect):
    """The CLI's sessions may share one process. In VS Code another process saves, so they get no views of their own."""

    def phase(self, given: Report) -> str | None:
        return next((phase for event, phase in self.events.items() if event[0].lower() + event[1:] in given), None)

    def call(self, given: Report) -> Report:
        if "sessionContext" not in given:  # Only the CLI has it.
            return {}
        tool = given.get("tool_call") or given.get("tool_result") or {}
        translated = {
            "session_id": given["sessionContext"].get("rootSessionId"),
            "agent_id": given.get("parent_agent_id") and given["agent_id"],
            "tool_name": tool.get("name", ""),
            "tool_use_id": tool.get("id"),
            "tool_input": tool.get("input"),
        }
        return super().call(given | translated) | {"may_refuse": False}  # To deny a call would end its task.

    def folder(self, given: Report) -> str:
        return next(iter(given.get("workspaceRoots") or []), ".")

    def prompt(self, given: Report) -> str:
        return super().prompt(given["userPromptSubmit"])

    def answer(self, given: Report, text: str, refused: bool) -> str:
        return json.dumps({"cancel": False, "contextModification": text})


class _Gemini(Dialect):
    def answer(self, given: Report, text: str, refused: bool) -> str:
        return json.dumps({"decision": "deny", "reason": text}) if refused else super().answer(given, text, refused)


class _Cursor(Dialect):
    """Its hooks are not known to be children of the process that saves, so they get no views of their own."""

    has_conversations = False

    def phase(self, given: Report) -> str | None:
        return self.events.get(given["hook_event_name"])

    def folder(self, given: Report) -> str:
        return given.get("cwd") or next(iter(given.get("workspace_roots") or []), ".")

    def answer(self, given: Report, text: str, refused: bool) -> str:
        return json.dumps({"additional_context": text})


class _Opencode(Dialect):
    """What ccsfs's own plugin sends and takes."""

    def answer(self, given: Report, text: str, refused: bool) -> str:
        return json.dumps({"refused": refused, "text": text})


class _Aider(Dialect):
    """It gives no input, and sends its model the present files with each request."""

    has_conversations = wants_notices = False

    def phase(self, given: Report) -> str | None:
        return AFTER

    def answer(self, given: Report, text: str, refused: bool) -> str:
        return text


DIALECTS = {
    "claude-code": _Claude(
        {"PreToolUse": BEFORE, "PostToolUse": AFTER, "PostToolUseFailure": FAILED, "UserPromptSubmit": PROMPT},
        {
            "Read": _read("file_path", "offset", "limit", "pages"),
            "Write": _write("file_path"),
            "Edit": _edit("file_path"),
            "MultiEdit": _edit("file_path"),
            "NotebookEdit": _edit("notebook_path"),
            "Bash": _shell,
        },
    ),
    "codex": Dialect(
        {"PreToolUse": BEFORE, "PostToolUse": AFTER, "UserPromptSubmit": PROMPT},
        {"apply_patch": _patch("command"), "Bash": _shell},
    ),
    "gemini": _Gemini(
        {"BeforeTool": BEFORE, "AfterTool": AFTER, "BeforeAgent": PROMPT},
        {
            "read_file": _read("file_path", "start_line", "end_line", "offset", "limit"),
            "write_file": _write("file_path"),
            "replace": _edit("file_path"),
            "run_shell_command": _shell,
        },
    ),
    "copilot": _Copilot(
        {"PreToolUse": BEFORE, "PostToolUse": AFTER, "PostToolUseFailure": FAILED, "UserPromptSubmit": PROMPT},
        {
            "Read": _read("path", "view_range"),
            "Write": _write("path", "file_text"),
            "Edit": _edit("path"),
            "apply_patch": _patch("input"),
            "Bash": _shell,
        },
    ),
    "cline": _Cline(
        {"PreToolUse": BEFORE, "PostToolUse": AFTER, "UserPromptSubmit": TURN},
        {
            "read_files": _read_many,
            "editor": _edit("path"),
            "apply_patch": _patch("input"),
            "run_commands": _first_command,
        },
    ),
    "cursor": _Cursor({"postToolUse": AFTER, "beforeSubmitPrompt": TURN}, {}),
    "opencode": _Opencode(
        {BEFORE: BEFORE, AFTER: AFTER, FAILED: FAILED, TURN: TURN},
        {
            "read": _read("filePath", "offset", "limit"),
            "write": _write("filePath"),
            "edit": _edit("filePath"),
            "apply_patch": _patch("patchText"),
            "bash": _shell,
        },
    ),
    "aider": _Aider({}, {}),
}
