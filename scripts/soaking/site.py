"""A workspace whose daemon can be killed, and the agents that work in it."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

CCSFS = shutil.which("ccsfs", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


class Site:
    """The files are in `work/`, which is missing where nothing is mounted. Agents keep their notes outside."""

    def __init__(self, root, files):
        self.folder, self.mountpoint, self.notes = root / "folder", root / "mountpoint", root / "notes"
        self.work, self._log = self.folder / "work", root / "daemon.stderr"
        for path in self.mountpoint, self.notes:
            path.mkdir()
        for name, text in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text)
        self.environment = os.environ | {"XDG_STATE_HOME": str(root / "state")}
        self.daemon, self.agents = None, {}

    def mount(self):
        command = [CCSFS, "mount", "--foreground", self.folder, self.mountpoint]
        with open(self._log, "a") as log:
            self.daemon = subprocess.Popen(command, env=self.environment, stderr=log)
        while subprocess.run(["stat", "-f", self.mountpoint / "work"], capture_output=True).returncode:
            if self.daemon.poll() is not None:
                sys.exit(f"the mount failed: {self._log.read_text()}")
            time.sleep(0.02)

    def hire(self, number, seed, **settings):
        """Runs this script as that agent, in place of any before it. Half of the agents have a name."""
        self._dismiss(number)
        name = f"agent{number}"
        command = [sys.executable, sys.argv[0], "--agent", self.mountpoint, self.notes, name, str(seed)]
        environment = self.environment | ({"CCSFS_AGENT": name} if number % 2 else {})
        self.agents[number] = subprocess.Popen(command, env=environment, process_group=0, **settings)

    def _dismiss(self, number):
        if agent := self.agents.pop(number, None):
            _signal(agent, signal.SIGKILL)
            agent.wait()

    @contextlib.contextmanager
    def daemon_killed(self):
        """The agents stand still until the block ends, so that it can mount again and look at the disk."""
        self.daemon.kill()
        self.daemon.wait()
        for agent in self.agents.values():
            _signal(agent, signal.SIGSTOP)
        yield
        for agent in self.agents.values():
            _signal(agent, signal.SIGCONT)

    def stop(self):
        for number in list(self.agents):
            self._dismiss(number)
        if self.daemon:
            self.daemon.terminate()
            self.daemon.wait()
        subprocess.run(["fusermount3", "-uzq", self.mountpoint], check=False)

    def complaints(self):
        """The errors in the daemon's log. If there are any, its end is printed."""
        log = self._log.read_text()
        found = [line for line in log.splitlines() if " ERROR " in line]
        if found:
            print(log[-4000:])
        return found


def _signal(agent, number):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(agent.pid, number)
