"""An agent's long-lived process. It carries out the tool calls that arrive on stdin, and runs the project's hooks.

claude   saves through a temporary file, will not save over a file that changed since its last read of it, and
         collects a command's output in a file
gemini   reads a file just before it saves it in place
codex    only runs commands
"""

import errno
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PRODUCT, SESSION = os.path.basename(sys.argv[0]), sys.argv[1]
SETTINGS = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
TOOLS = {"read": "Read", "write": "Write", "edit": "Edit", "shell": "Bash", "search": "Grep"}
EVENTS = {"before": "PreToolUse", "after": "PostToolUse", "failed": "PostToolUse", "prompt": "UserPromptSubmit"}
if PRODUCT == "claude":
    EVENTS["failed"] = "PostToolUseFailure"
elif PRODUCT == "gemini":
    TOOLS = {"read": "read_file", "write": "write_file", "edit": "replace", "shell": "run_shell_command"}
    TOOLS["search"] = "grep_search"
    EVENTS = {"before": "BeforeTool", "after": "AfterTool", "failed": "AfterTool", "prompt": "BeforeAgent"}

last_read = {}


def read(file_path, offset=1, limit=10**6):
    last_read[file_path] = text = Path(file_path).read_text()
    return 0, "".join(text.splitlines(True)[offset - 1 :][:limit])


def write(file_path, content):
    present = Path(file_path).read_text() if os.path.exists(file_path) else None
    if PRODUCT == "claude" and last_read.get(file_path, present) != present:
        return 1, "The file has been modified since it was read."
    return save(file_path, content)


def edit(file_path, old_string, new_string):
    text = Path(file_path).read_text()
    if old_string not in text:
        return 1, "The text to replace was not found."
    return save(file_path, text.replace(old_string, new_string, 1))


def save(path, text):
    if PRODUCT == "claude":
        temporary = Path(f"{path}.tmp.{os.getpid()}")
        temporary.write_text(text)
        try:
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    else:
        Path(path).write_text(text)
    last_read[path] = text
    return 0, ""


def shell(command):
    if PRODUCT != "claude":
        return run(["bash", "-c", command])
    with tempfile.NamedTemporaryFile("a") as output:
        wrapped = ["bash", "-c", f"{command}\ncode=$?; pwd >/dev/null; exit $code"]
        code = subprocess.call(wrapped, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        return code, Path(output.name).read_text()


def search(pattern):
    return run(["rg", "-n", pattern, "."])


def run(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def hook(phase, call):
    """Whether the call is denied, and what the model is told."""
    message = call | {"hook_event_name": EVENTS[phase], "session_id": SESSION, "cwd": os.getcwd()}
    for entry in HOOKS.get(EVENTS[phase], []):
        if re.search(entry.get("matcher", ""), call.get("tool_name", "")):
            command = entry["hooks"][0]["command"]
            printed = subprocess.run(command, shell=True, input=json.dumps(message), capture_output=True, text=True)
            answer = json.loads(printed.stdout or "{}")
            answer |= answer.get("hookSpecificOutput", {})
            reason = answer.get("reason") or answer.get("permissionDecisionReason")
            return bool(reason), reason or answer.get("additionalContext", "")
    return False, ""


def use(tool, given, number):
    if tool == "prompt":
        return {"code": 0, "output": "", "told": hook("prompt", {})[1]}
    call = {"tool_name": TOOLS[tool], "tool_input": given}
    if PRODUCT != "gemini":
        call["tool_use_id"] = f"call-{os.getpid()}-{number}"
    is_denied, told = hook("before", call)
    if is_denied:
        return {"code": 1, "output": told, "is_denied": True}
    try:
        code, output = globals()[tool](**given)
    except OSError as problem:
        code, output = 1, f"{errno.errorcode[problem.errno]}: {problem.strerror}"
    call["tool_response"] = {"error": output} if code and PRODUCT == "gemini" else {}
    return {"code": code, "output": output, "told": told + hook("failed" if code else "after", call)[1]}


HOOKS = json.loads(Path(SETTINGS[PRODUCT]).read_text())["hooks"] if os.path.exists(SETTINGS[PRODUCT]) else {}
for number, request in enumerate(sys.stdin):
    print(json.dumps(use(*json.loads(request), number)), flush=True)
