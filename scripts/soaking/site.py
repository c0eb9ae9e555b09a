"""A workspace whose daemon can be killed, and the agents that work in it."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from ccsfs.client.connection import locate

CCSFS = shutil.which("ccsfs", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
NEVER_GIVE_UP = "from ccsfs.daemon import keeper; keeper.MOST_DEATHS = 10**9"
"""For the keeper's `sitecustomize`, which also runs after a restart."""


class Site:
    """It is mounted in place, so a write that gets past the mount is a foreign edit. Agents keep notes outside."""

    def __init__(self, root, files):
        self.folder, self.notes, self._log = root / "folder", root / "notes", root / "daemon.stderr"
        self.notes.mkdir()
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.disk = Path(f"/proc/self/fd/{os.open(self.folder, os.O_PATH)}")
        self.environment = os.environ | {"XDG_STATE_HOME": str(root / "state")}
        (root / "sitecustomize.py").write_text(NEVER_GIVE_UP)
        self._patched = {"PYTHONPATH": ":".join(filter(None, [os.environ.get("PYTHONPATH"), str(root)]))}
        self.keeper, self.daemon_pid, self.agents = None, 0, {}
        self.done, self.foreign_edits, self._faults = Counter(), set(), []

    def mount(self):
        with open(self._log, "a") as log:
            command = [CCSFS, "mount", "--foreground", self.folder]
            self.keeper = subprocess.Popen(command, env=self.environment | self._patched, stderr=log)
        while subprocess.run(["stat", "-f", self.folder / ".ccsfs"], capture_output=True).returncode:
            if self.keeper.poll() is not None:
                sys.exit(f"the mount failed: {self._log.read_text()}")
            time.sleep(0.02)
        self.ask_status()

    def ask_status(self):
        """This waits for the daemon."""
        with contextlib.closing(locate(str(self.folder))[0]) as client:
            status = client.get("/status", limit="10")
        self.daemon_pid = status["daemon"]["pid"]
        self.foreign_edits |= {f"{one['path']}@{one['version']}" for one in status["foreign_edits"]}

    def ask_journal(self):
        """`status` forgets a foreign edit at the next kill."""
        with contextlib.closing(locate(str(self.folder))[0]) as client:
            versions = client.get("/log", limit="0")["versions"]
        self.foreign_edits |= {f"{one['path']}@{one['version']}" for one in versions if one["cause"] == "foreign"}

    def hire(self, number, seed, **settings):
        """Runs this script as that agent, in place of any before it. Half of the agents have a name."""
        name = f"agent{number}"
        command = [sys.executable, os.path.abspath(sys.argv[0]), "--agent", self.folder, self.notes, name, str(seed)]
        self.run(number, command, {"CCSFS_AGENT": name} if number % 2 else {}, **settings)

    def run(self, key, command, variables, **settings):
        self._dismiss(key)
        self.agents[key] = subprocess.Popen(command, env=self.environment | variables, process_group=0, **settings)

    def _dismiss(self, key):
        if agent := self.agents.pop(key, None):
            _signal(agent, signal.SIGKILL)
            agent.wait()

    def kill_daemon(self, meanwhile=None):
        """Returns once the next one serves. `meanwhile` is called while there is none."""
        self.done["kills of the daemon"] += 1
        if meanwhile:
            self.keeper.send_signal(signal.SIGSTOP)
        try:
            with ending(self.daemon_pid):
                os.kill(self.daemon_pid, signal.SIGKILL)
            if meanwhile:
                meanwhile()
        finally:
            self.keeper.send_signal(signal.SIGCONT)
        self.ask_status()

    def restart(self):
        done = subprocess.run([CCSFS, "restart", self.folder], env=self.environment, capture_output=True, text=True)
        self.done["restarts"] += 1
        self._faults += [done.stderr.strip()] * bool(done.returncode)
        self.ask_status()

    def kill_keeper(self, meanwhile):
        """The folder is unguarded for a moment as the next mount clears the dead one: `meanwhile` stops the agents."""
        self.done["kills of the keeper"] += 1
        with ending(self.daemon_pid):
            self.keeper.kill()
        self.keeper.wait()
        meanwhile()
        self.mount()

    def signal_agents(self, number):
        for agent in self.agents.values():
            _signal(agent, number)

    def stop(self):
        for key in list(self.agents):
            self._dismiss(key)
        if self.keeper:
            self.keeper.terminate()
            self.keeper.wait()
        subprocess.run(["fusermount3", "-uzq", self.folder], check=False)

    def summary(self):
        kinds = "kills of the daemon", "restarts", "kills of the keeper"
        return ", ".join(f"{self.done[kind]:,} {kind}" for kind in kinds)

    def complaints(self):
        """The errors in the log, and deaths that were no kills. If there are any, its end is printed."""
        log = self._log.read_text()
        found = [line for line in log.splitlines() if " ERROR " in line or " CRITICAL " in line]
        if (deaths := log.count("the daemon has died")) > self.done["kills of the daemon"]:
            found.append(f"the daemon has died {deaths} times")
        if found:
            print(log[-4000:])
        return found + self._faults + [f"{edit} is a foreign edit" for edit in sorted(self.foreign_edits)]


@contextlib.contextmanager
def ending(pid):
    """After the block, waits until that process has ended."""
    with open(os.pidfd_open(pid), "rb", buffering=0) as process:
        yield
        select.select([process], [], [])


def _signal(agent, number):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(agent.pid, number)
