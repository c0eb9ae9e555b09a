"""The three agents: which tool each uses for what."""

import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from workdays.office import MOUNT, SETUP
from workdays.workers import Result, Worker

_HEEDS_NOTICE = 0.5
_ANSWER_SECONDS = 0.35  # A model takes longer to answer what it has read. Only a mount with no hooks goes by that.


class Agent(Worker):
    """With file tools of its own, as Claude Code and Gemini CLI have."""

    def __init__(self, name, office, choose):
        super().__init__(name, office, choose)
        self._program, self._process, self._starts = office.root / "bin" / name, None, 0
        self._read_times = {}
        self._program.symlink_to(Path(__file__).with_name("host.py"))

    def start(self, resumes):
        self.end()
        self._starts += 1
        if not resumes:
            self._session = f"{self.name}-{self._starts}"
            self.memory, self.read_at, self.shown = {}, {}, set()
        if not resumes or self.office.place != SETUP:
            self.author = f"{self.name}#{self._starts}"
            self.known, self.looked, self.surely, self.looked_marks = {}, {}, {}, set()
        self._process = subprocess.Popen(
            [sys.executable, "-IS", self._program, self._session],
            cwd=self.office.workspace,
            env=self.office.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._use("prompt")

    def end(self):
        if self._process:
            self._process.communicate()
            self._process = None

    def _use(self, tool, **given):
        if self.office.place == MOUNT and tool in ("edit", "write", "shell"):
            read_at = (
                self._read_times.get(given["file_path"], 0)
                if tool != "shell"
                else max(self._read_times.values(), default=0)
            )
            time.sleep(max(0, read_at + _ANSWER_SECONDS - time.monotonic()))
        if "file_path" in given:
            given["file_path"] = str(self.office.workspace / given["file_path"])
        result = self._call(tool, given)
        if result.is_denied and "If it still fits, make it again" in result.output:
            again = self._call(tool, given)
            result = again._replace(told=result.output + again.told, was_put_off=True)
        for path in re.findall(r"(?m)^(\S+) changed v\d", result.told):
            if self.choose.random() < _HEEDS_NOTICE:
                self.memory.pop(path, None)
        return result

    def _call(self, tool, given):
        print(json.dumps([tool, given]), file=self._process.stdin, flush=True)
        return Result(**json.loads(self._process.stdout.readline()))

    def shell(self, command):
        return self._use("shell", command=command)

    def search(self, pattern):
        return self._use("search", pattern=pattern)

    def read(self, path, plainly=False):
        if self.choose.random() < 0.1 and not plainly:
            return "cat", self.shell(f"cat {path}"), False  # Its process may still hold an older read.
        result = self._use("read", file_path=path)
        self._read_times[path] = time.monotonic()
        return "read tool", result, True

    def read_part(self, path, first, count):
        if self.choose.random() < 0.5:
            return "sed -n", self.shell(f"sed -n {first},{first + count - 1}p {path}")
        return "read tool", self._use("read", file_path=path, offset=first, limit=count)

    def edit(self, path, edit):
        return self._use("edit", file_path=path, old_string=edit.old, new_string=edit.new)

    def save(self, path, text):
        return self._use("write", file_path=path, content=text)


class ShellAgent(Agent):
    """With commands alone, as Codex works."""

    has_own_reads = False

    def search(self, pattern):
        return self.shell(f"rg -n {shlex.quote(pattern)} .")

    def read(self, path, plainly=False):
        if self.choose.random() < 0.5:
            return "cat", self.shell(f"cat {path}"), True
        return "sed -n", self.shell(f"sed -n 1,2000p {path}"), plainly

    def read_part(self, path, first, count):
        return "nl | sed -n", self.shell(f"nl -ba {path} | sed -n {first},{first + count - 1}p | cut -f2-")

    def edit(self, path, edit):
        script = r's/\Q$ENV{OLD}\E/$ENV{NEW}/ or die "The text to replace was not found.\n"'
        return self.shell(f"OLD={shlex.quote(edit.old)} NEW={shlex.quote(edit.new)} perl -0777pi -e '{script}' {path}")

    def save(self, path, text):
        return self.shell(f"cat > {path} <<'EOF'\n{text}EOF")
