"""Where a day is played: the checkout, its remote, the mount, and what this script sees of them.

The script looks only at the plain folder. It is every agent's parent, so it opens nothing under the mountpoint.
"""

import subprocess
import sys
import time
from pathlib import Path

from workdays import tools

DISK, MOUNT, SETUP = PLACES = "disk", "mount", "setup"

# A check of the commit hooks. While `hold` exists it waits, so that somebody else can work meanwhile.
_SLOW_CHECK = """#!/bin/sh
cd {root}
while test -e hold; do : >waiting; sleep 0.02; done
test ! -e fail
"""
_LEFTOVERS = "index.lock", "rebase-merge", "rebase-apply", "MERGE_HEAD", "refs/stash"


class Office:
    def __init__(self, root, project, place):
        self.root, self.project, self.place, self._daemon = root, project, place, None
        self.folder, self.upstream, self.packages = root / "shop", root / "upstream", root / "packages"
        self.workspace = self.folder if place == DISK else root / "mounted"
        self.environment = {
            "PATH": f"{root}/bin:{tools.search_path()}",
            "HOME": str(root / "home"),
            "LC_ALL": "C.UTF-8",
            "TERM": "xterm",
            "GIT_PAGER": "cat",
            "UV_OFFLINE": "1",
            "UV_LINK_MODE": "copy",
            "UV_PYTHON": sys.executable,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "npm_config_offline": "true",
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
        }

    def open(self):
        files = {self.folder / path: text for path, text in self.project.files().items()}
        files[self.root / "home/.gitconfig"] = "[user]\nname = Sam\nemail = sam@example.com\n[gc]\nauto = 0\n"
        files[self.root / "bin/slow-check"] = _SLOW_CHECK.format(root=self.root)
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (self.root / "bin/slow-check").chmod(0o755)
        self.packages.mkdir()
        self.run(f"git init -qb main && {self.project.prepare}")
        if self.place == SETUP:
            self.run("for agent in claude-code codex gemini; do ccsfs setup --yes $agent || exit; done")
        self.run(
            f"git add -A && git commit -qnm Start && git clone -q --bare . {self.root}/remote"
            f" && git remote add origin {self.root}/remote && git clone -q {self.root}/remote {self.upstream}"
        )
        if self.place != DISK:
            self._mount()

    def _mount(self):
        self.workspace.mkdir()
        with open(self.root / "daemon.log", "w") as log:
            command = ["ccsfs", "mount", "--foreground", self.folder, self.workspace]
            self._daemon = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        while str(self.workspace) not in Path("/proc/self/mounts").read_text():
            if self._daemon.poll() is not None:
                sys.exit(f"the mount failed: {(self.root / 'daemon.log').read_text()}")
            time.sleep(0.02)

    def close(self):
        if self._daemon:
            self._daemon.terminate()
            self._daemon.wait()
            subprocess.run(["fusermount3", "-uzq", self.workspace], check=False)

    def check_mount(self):
        """The log would go with the day's folder."""
        if self._daemon and (code := self._daemon.poll()) is not None:
            sys.exit(f"the mount has ended, with code {code}:\n{(self.root / 'daemon.log').read_text()}")

    def daemon_errors(self):
        log = (self.root / "daemon.log").read_text() if self._daemon else ""
        return [line for line in log.splitlines() if " ERROR " in line]

    def run(self, command, folder=None):
        done = subprocess.run(
            command, shell=True, cwd=folder or self.folder, env=self.environment, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed: {done.stdout}{done.stderr}")
        return done.stdout

    def git(self, arguments):
        return self.run(f"git --no-optional-locks {arguments}")

    def texts(self):
        project = self.project
        paths = [f"src/{path.name}" for path in (self.folder / "src").glob(f"*{project.suffix}")]
        found = {}
        for path in (*sorted(paths), "NOTES.md", project.ignored, project.manifest, project.lock):
            try:
                found[path] = (self.folder / path).read_text()
            except FileNotFoundError:
                continue
        return found

    def uncommitted(self):
        """The two letters of `git status` for each path."""
        return {line[3:]: line[:2] for line in self.git("status --porcelain --no-renames -uall").splitlines()}

    def branch(self):
        return (self.folder / ".git/HEAD").read_text().strip().removeprefix("ref: refs/heads/")

    def git_state(self):
        return self.branch(), self.run("git ls-files --stage && git for-each-ref refs/heads refs/stash")

    def leftovers(self):
        """What only a git command that has not run to its end leaves."""
        found = [name for name in _LEFTOVERS if (self.folder / ".git" / name).exists()]
        return found + ["unmerged paths"] * bool(self.git("ls-files --unmerged"))
