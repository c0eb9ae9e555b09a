"""The person: a shell in one window of tmux, and vim in another, which keeps its buffers all day."""

import os
import shlex
import subprocess
import time

from workdays.workers import Result, Worker

_PATIENCE_SECONDS = 60
_VIM = (
    "vim -u NONE -i NONE -N -n --cmd 'set hidden nomore cmdheight=20 shortmess+=I' --cmd 'autocmd FileChangedShell * :'"
)


class Person(Worker):
    is_person = True

    def start(self, resumes):
        self._done, self._script = self.office.root / "done", self.office.root / "typed.vim"
        shell = "-c", self.office.workspace, "bash --norc"
        self._tmux("new", "-d", "-x", "400", "-y", "60", "-n", "shell", *shell, ";", "neww", "-n", "vim", *shell)
        self._type("vim", _VIM)

    def end(self):
        self._tmux("kill-server")

    def _tmux(self, *arguments):
        command = ["tmux", "-f", os.devnull, "-S", self.office.root / "tmux", *arguments]
        return subprocess.run(command, env=self.office.environment, capture_output=True, text=True).stdout

    def _type(self, window, line):
        self._tmux("send", "-t", f":{window}", "-l", line + "\r")

    def _screen(self, window):
        return self._tmux("capture-pane", "-pJS-", "-t", f":{window}")

    def _enter(self, window, line):
        """Types a line that ends by writing a report, and waits for that."""
        self._done.write_text("")
        self._type(window, line)
        start = checked = time.monotonic()
        while not (report := self._done.read_text()).endswith("\n"):
            time.sleep(0.003)
            if time.monotonic() - start > _PATIENCE_SECONDS:
                raise RuntimeError(f"{line} hangs:\n{self._screen(window)}")
            if window == "vim" and time.monotonic() - checked > 0.05:
                if self._screen(window).rstrip().endswith("(y/n)?"):  # The file has changed. Write it all the same?
                    self._tmux("send", "-t", ":vim", "y")
                checked = time.monotonic()
        return report

    def shell(self, command):
        code = self._enter("shell", rf"printf '\e[H\e[2J\e[3J'; {command}; echo $? >{self._done}")
        return Result(int(code), self._screen("shell"))

    def _vim(self, *commands):
        """Gives vim's error, or "", and the buffer."""
        lines = "let error = ''", "try", *commands, "catch", "let error = v:exception", "endtry", "redraw!"
        report = f"call writefile([error] + getline(1, '$'), '{self._done}')"
        self._script.write_text("\n".join([*lines, report, ""]))
        return self._enter("vim", f":source {self._script}").split("\n", 1)

    def search(self, pattern):
        return self.shell(f"rg -n --no-heading {shlex.quote(pattern)} .")

    def read(self, path, plainly=False):
        error, text = self._vim(f"silent edit! {path}", "silent edit!")
        return "vim", Result(1, error) if error else Result(0, text), True

    def read_part(self, path, first, count):
        return "sed -n", self.shell(f"sed -n {first},{first + count - 1}p {path}")

    def edit(self, path, edit):
        return self.save(path, edit.applied_to(self.memory[path]))

    def save(self, path, text):
        typed = self.office.root / "typed"
        typed.write_text(text)
        switch = f"silent {'buffer' if path in self.memory else 'edit'} {path}"
        error, _ = self._vim(switch, "silent %delete", f"call setline(1, readfile('{typed}'))", "write!")
        return Result(1, error, is_denied=True) if error else Result(0, "")
