"""How each agent is pointed at the scripted model, and what its tools are called."""

import json
import shlex
import subprocess
from pathlib import Path

from trials.isolation import DUMMY_KEY, environment
from trials.model import task
from trials.wires import Call, Event, Reply

Launch = tuple[list[str], dict[str, str]]


class Agent:
    name: str  # As `ccsfs setup` has it.
    program: str
    mcp_prefix = "mcp__ccsfs__"
    has_subagents = True  # That its hooks can tell apart.
    runs_git_hooks = True
    has_server = True  # From `ccsfs setup`.
    can_be_denied = True  # By a hook, without ending its task.
    can_resume = True  # Its last conversation, without a terminal or an id.
    has_turns = True  # A hook tells ccsfs of the prompt that it was started with.

    def launch(self, home: Path, project: Path, url: str, prompt: str) -> Launch:
        """Writes its settings under `home`, and gives its arguments and variables."""
        raise NotImplementedError

    def resuming(self, arguments: list[str]) -> list[str]:
        """The arguments from `launch`, changed to go on with the last conversation."""
        return [*arguments, "--continue"]

    def is_turn(self, request: Event) -> bool:
        return bool(request.get("tools"))

    def shell(self, command: str) -> Reply:
        raise NotImplementedError

    def read(self, path: Path) -> Reply:
        return self.shell(f"cat {shlex.quote(str(path))}")

    def read_from(self, path: Path, line: int) -> Reply:
        """Shows only the lines from there on."""
        return self.shell(f"tail -n +{line} {shlex.quote(str(path))}")

    def write(self, path: Path, text: str) -> Reply:
        """Replaces the whole file."""
        raise NotImplementedError

    def edit(self, path: Path, old: str, new: str) -> Reply:
        """Replaces one line."""
        raise NotImplementedError

    def mcp(self, tool: str, **arguments: str) -> Reply:
        """A tool of the server that `ccsfs setup` registers."""
        return Call(self.mcp_prefix + tool, arguments)

    def delegate(self, *parts: str) -> Reply:
        """Starts sub-agents side by side."""
        return [self._subagent(task(part)) for part in parts]

    def _subagent(self, prompt: str) -> Call:
        raise NotImplementedError


def _put(path: Path, content: str | Event) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


class Claude(Agent):
    name, program = "claude-code", "claude"

    def launch(self, home: Path, project: Path, url: str, prompt: str) -> Launch:
        _put(home / ".claude.json", {"projects": {str(project): {"hasTrustDialogAccepted": True}}})
        variables = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        tools = "Bash,Read,Write,Edit,Agent,mcp__ccsfs"
        return ["-p", prompt, "--permission-mode", "acceptEdits", "--allowedTools", tools], variables

    def shell(self, command: str) -> Reply:
        return Call("Bash", {"command": command})

    def read(self, path: Path) -> Reply:
        return Call("Read", {"file_path": str(path)})

    def read_from(self, path: Path, line: int) -> Reply:
        return Call("Read", {"file_path": str(path), "offset": line})

    def write(self, path: Path, text: str) -> Reply:
        return Call("Write", {"file_path": str(path), "content": text})

    def edit(self, path: Path, old: str, new: str) -> Reply:
        return Call("Edit", {"file_path": str(path), "old_string": old, "new_string": new})

    def _subagent(self, prompt: str) -> Call:
        return Call("Agent", {"description": "Plan", "prompt": prompt, "subagent_type": "general-purpose"})


class Codex(Agent):
    name = program = "codex"

    def launch(self, home: Path, project: Path, url: str, prompt: str) -> Launch:
        settings = f"""
            model = "gpt-5.5"
            model_provider = "scripted"
            [model_providers.scripted]
            name = "scripted"
            base_url = "{url}/v1"
            env_key = "SCRIPTED_KEY"
            [projects.{json.dumps(str(project))}]
            trust_level = "trusted"
        """
        if (project / ".codex/config.toml").exists():  # With nobody there to ask, it would cancel the server's writes.
            settings += '[mcp_servers.ccsfs]\ndefault_tools_approval_mode = "approve"\n'
        _put(home / ".codex/config.toml", settings)
        # Its sandbox forbids sockets and commits. This rule stands in for the person who approves each such command.
        _put(home / ".codex/rules/default.rules", 'prefix_rule(pattern=["ccsfs", ["try", "commit"]], decision="allow")')
        # A person approves the project's hooks once, in /hooks. This is Codex's flag for runs with nobody there.
        arguments = ["exec", "--sandbox", "workspace-write", "--dangerously-bypass-hook-trust", prompt]
        return arguments, {"SCRIPTED_KEY": DUMMY_KEY}

    def resuming(self, arguments: list[str]) -> list[str]:
        return [*arguments[:-1], "resume", "--last", arguments[-1]]

    def shell(self, command: str) -> Reply:
        return Call("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000})

    def write(self, path: Path, text: str) -> Reply:
        return self._patch(f"Add File: {path}", *(f"+{line}" for line in text.splitlines()))

    def edit(self, path: Path, old: str, new: str) -> Reply:
        return self._patch(f"Update File: {path}", "@@", f"-{old}", f"+{new}")

    def mcp(self, tool: str, **arguments: str) -> Reply:
        return Call(tool, arguments, "mcp__ccsfs")

    def _subagent(self, prompt: str) -> Call:
        return Call("spawn_agent", {"message": prompt}, "multi_agent_v1")

    def _patch(self, head: str, *lines: str) -> Reply:
        return Call("apply_patch", "\n".join(["*** Begin Patch", f"*** {head}", *lines, "*** End Patch", ""]))


class Gemini(Agent):
    name = program = "gemini"
    mcp_prefix = "mcp_ccsfs_"
    runs_git_hooks = False  # It turns them off for all its commands.
    has_subagents = False

    def launch(self, home: Path, project: Path, url: str, prompt: str) -> Launch:
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        _put(home / ".gemini/settings.json", settings)
        _put(home / ".gemini/trustedFolders.json", {str(project): "TRUST_FOLDER"})
        variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": DUMMY_KEY}
        return ["--yolo", "--model", "gemini-2.5-pro", "--prompt", prompt], variables

    def resuming(self, arguments: list[str]) -> list[str]:
        return [*arguments, "--resume", "latest"]

    def shell(self, command: str) -> Reply:
        return Call("run_shell_command", {"command": command})

    def read(self, path: Path) -> Reply:
        return Call("read_file", {"file_path": str(path)})

    def read_from(self, path: Path, line: int) -> Reply:
        return Call("read_file", {"file_path": str(path), "start_line": line})

    def write(self, path: Path, text: str) -> Reply:
        return Call("write_file", {"file_path": str(path), "content": text})

    def edit(self, path: Path, old: str, new: str) -> Reply:
        return Call("replace", {"file_path": str(path), "instruction": "Edit.", "old_string": old, "new_string": new})


class Opencode(Agent):
    name = program = "opencode"
    mcp_prefix = "ccsfs_"

    def launch(self, home: Path, project: Path, url: str, prompt: str) -> Launch:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_KEY},
            "models": {"scripted": {}},
        }
        _put(home / ".config/opencode/opencode.json", {"provider": {"trial": provider}, "model": "trial/scripted"})
        variables = {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
        return ["run", prompt], variables | {"npm_config_offline": "true"}

    def shell(self, command: str) -> Reply:
        return Call("bash", {"command": command, "description": "Run it"})

    def read(self, path: Path) -> Reply:
        return Call("read", {"filePath": str(path)})

    def read_from(self, path: Path, line: int) -> Reply:
        return Call("read", {"filePath": str(path), "offset": line})

    def write(self, path: Path, text: str) -> Reply:
        return Call("write", {"filePath": str(path), "content": text})

    def edit(self, path: Path, old: str, new: str) -> Reply:
        return Call("edit", {"filePath": str(path), "oldString": old, "newString": new})

    def _subagent(self, prompt: str) -> Call:
        return Call("task", {"description": "Plan", "prompt": prompt, "subagent_type": "general"})


class _WithoutOverwriting(Agent):
    """Its own tool only makes new files, so it saves a whole file with its shell."""

    has_subagents = False

    def write(self, path: Path, text: str) -> Reply:
        return (
            self.shell(f"cat > {path.name} <<'END'\n{text}END") if path.name == "plan.md" else self.create(path, text)
        )

    def create(self, path: Path, text: str) -> Reply:
        raise NotImplementedError


class Copilot(_WithoutOverwriting):
    name = program = "copilot"
    mcp_prefix = "ccsfs-"

    def launch(self, home: Path, project: Path, url: str, prompt: str) -> Launch:
        _put(home / ".copilot/config.json", {"trustedFolders": [str(project)]})
        variables = {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_PROVIDER_API_KEY": DUMMY_KEY}
        return ["--allow-all-tools", "--model", "scripted", "-p", prompt], variables | {"COPILOT_OFFLINE": "true"}

    def shell(self, command: str) -> Reply:
        return Call("bash", {"command": command, "description": "Run it"})

    def read(self, path: Path) -> Reply:
        return Call("view", {"path": str(path)})

    def read_from(self, path: Path, line: int) -> Reply:
        return Call("view", {"path": str(path), "view_range": [line, -1]})

    def create(self, path: Path, text: str) -> Reply:
        return Call("create", {"path": str(path), "file_text": text})

    def edit(self, path: Path, old: str, new: str) -> Reply:
        return Call("edit", {"path": str(path), "old_str": old, "new_str": new})


class Cline(_WithoutOverwriting):
    name = program = "cline"
    has_server = can_be_denied = can_resume = has_turns = False

    def launch(self, home: Path, project: Path, url: str, prompt: str) -> Launch:
        provider = ["-p", "openai-compatible", "-k", DUMMY_KEY, "-m", "scripted", "-b", f"{url}/v1"]
        subprocess.run([self.program, "auth", *provider], cwd=home, env=environment(home), capture_output=True)
        variables = {"CLINE_SESSION_BACKEND_MODE": "local"}  # Or a daemon stays.
        return ["--auto-approve", "true", "--act", prompt], variables

    def shell(self, command: str) -> Reply:
        return Call("run_commands", {"commands": [command]})

    def read(self, path: Path) -> Reply:
        return Call("read_files", {"files": [{"path": str(path)}]})

    def read_from(self, path: Path, line: int) -> Reply:
        return Call("read_files", {"files": [{"path": str(path), "start_line": line}]})

    def create(self, path: Path, text: str) -> Reply:
        return Call("editor", {"path": str(path), "new_text": text})

    def edit(self, path: Path, old: str, new: str) -> Reply:
        return Call("editor", {"path": str(path), "old_text": old, "new_text": new})


class Aider(Agent):
    """It has no tools: it sends the files with each request, and takes them whole from the reply."""

    name = program = "aider"
    has_subagents = has_server = can_be_denied = can_resume = has_turns = False

    def launch(self, home: Path, project: Path, url: str, prompt: str) -> Launch:
        quiet = "--no-check-update --no-analytics --no-show-model-warnings --no-show-release-notes"
        arguments = f"--model openai/scripted --edit-format whole --yes-always --no-gitignore --map-tokens 0 {quiet}"
        variables = {"OPENAI_API_BASE": f"{url}/v1", "OPENAI_API_KEY": DUMMY_KEY}
        return [*arguments.split(), "plan.md"], variables | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "TERM": "xterm"}

    def is_turn(self, request: Event) -> bool:
        return bool(request.get("stream"))

    def write(self, path: Path, text: str) -> Reply:
        return f"{path.name}\n```\n{text}```\n"


AGENTS = {agent.name: agent for agent in (Aider(), Claude(), Cline(), Codex(), Copilot(), Gemini(), Opencode())}
