"""Runs agents against one file of a real mount, kills them and the daemon, and writes down what each call gave."""

import contextlib
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from specs import agent
from specs.tlc import ROOT

sys.path.insert(0, str(ROOT / "tests/support"))
from harness import NO_STREAMS, Workspace

FILE = "shared"

_CUT_OFF = "ENOTCONN", "ECONNABORTED"
_QUIET = "import logging; logging.disable(logging.INFO)"
_SAVES = {"save": 10, "rename": 6, "edit": 2, "die": 1}
_ATTEMPTS_PER_LIFE = 15
_AFTER_A_GLANCE = "glance", "keep", "rename", "read", "rename"  # Of the saves, only the second is refused.

# A kill from outside seldom meets a commit, so in most of its lives the daemon ends itself within one.
_DIES_IN_A_COMMIT = """
import os
from ccsfs.engine import save
overwrite, left = save.overwrite, {commits}
def dying(fd, data, old, size):
    global left
    left -= 1
    if left == 0:
        os.pwrite(fd, data[:{count}], 0)
        os.kill(os.getpid(), 9)
    overwrite(fd, data, old, size)
save.overwrite = dying
"""
_BYTES_BEFORE_DEATH = 0, 200, 10**6, None  # None: it is killed from outside.


@dataclass
class Call:
    who: str
    call: str
    began: int
    content: str | None = None  # A digest.
    ended: int = 0
    outcome: str = "ok"
    keeps: bool = False  # The save has all that the file held.


@dataclass
class Recording:
    first: str  # The digest that the file began with.
    calls: list[Call] = field(default_factory=list)
    agents: list[str] = field(default_factory=list)
    journal: list[dict] = field(default_factory=list)  # From `ccsfs log`, oldest first.
    disk: str = ""
    violation: dict | None = None  # From `ccsfs replay --check`.
    log: list[str] = field(default_factory=list)  # The daemon's warnings.


class _Worker:
    """Keeps one agent at work. One that is killed is followed by another, under a new name."""

    def __init__(self, workspace: Workspace, recording: Recording, name: str, seed: int) -> None:
        self._workspace, self._recording, self._choose = workspace, recording, random.Random(f"{seed} {name}")
        self._names = (f"{name}{number}" for number in itertools.count(1))
        self._start()

    def _start(self) -> None:
        workspace, self._name = self._workspace, next(self._names)
        self._recording.agents.append(self._name)
        command = sys.executable, "-P", agent.__file__, workspace.mountpoint / FILE, workspace.folder / FILE
        environment = workspace.environment | {"CCSFS_AGENT": self._name}
        self._errors = workspace.outside / self._name  # The daemon tells a file nothing about refusals.
        with self._errors.open("w") as errors:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=environment)

    def work(self) -> None:
        """Most saves follow a read. Those that do not, and those that another overtakes, are stale."""
        for _ in range(_ATTEMPTS_PER_LIFE):
            if self._workspace.daemon.poll() is not None:
                return
            if self._choose.random() < 0.8:
                self.attempt("read")
            self.attempt(self._choose.choices(list(_SAVES), list(_SAVES.values()))[0])
            time.sleep(self._choose.random() * 0.004)

    def attempt(self, action: str) -> None:
        self._process.stdin.write(f"{action} {self._choose.getrandbits(64)}\n".encode())
        self._process.stdin.flush()
        while (line := self._process.stdout.readline()).strip():
            told = json.loads(line)
            if "call" in told:
                self._recording.calls.append(call := Call(self._name, told["call"], told["time"], told["content"]))
                call.keeps = action == "keep"
            else:
                call.ended, call.content = told["time"], told["content"]
                call.outcome = "cut off" if told["outcome"] in _CUT_OFF else told["outcome"]
        if not line:
            self.end()
            assert action == "die", f"an agent has failed: {self._errors.read_text()}"
            call.ended = time.monotonic_ns()
            self._start()

    def end(self) -> None:
        with self._process:
            pass


@contextlib.contextmanager
def _timed(recording: Recording, name: str, content: str | None = None) -> Iterator[None]:
    call = Call("world", name, time.monotonic_ns(), content)
    yield
    call.ended = time.monotonic_ns()
    recording.calls.append(call)


def record(seed: int, kills: int, patch: str = "") -> Recording:
    """`patch` runs in each daemon before it starts. Without kills, the agents take turns in a fixed order."""
    with tempfile.TemporaryDirectory(prefix="ccsfs-trace-") as root:
        workspace = Workspace(Path(root).resolve())
        try:
            return _record(workspace, seed, kills, f"{NO_STREAMS}\n{_QUIET}\n{patch}\n")
        finally:
            workspace.close()


def _record(workspace: Workspace, seed: int, kills: int, patch: str) -> Recording:
    choose, first = random.Random(seed), agent.new_content("first")
    recording = Recording(agent.digest(first))
    with workspace.patched_daemon(patch):
        workspace.mount()
    workspace.python("creator").write(FILE, first.decode())
    workspace.end_actors()
    workers = [_Worker(workspace, recording, name, seed) for name in ("ann", "bob", "cy")]
    deaths = itertools.cycle(_BYTES_BEFORE_DEATH)
    with ThreadPoolExecutor(len(workers)) as pool:
        count = None
        for life in range(kills):
            with _timed(recording, "kill"):
                working = [pool.submit(worker.work) for worker in workers]
                if count is None:
                    time.sleep(choose.uniform(0.05, 0.15))
                    workspace.kill()
                for one in working:
                    one.result()
                workspace.kill()
            *earlier, kill = recording.calls  # It came after the last call that the daemon answered had begun.
            answered = (call.began for call in earlier if call.call == "read" and call.outcome == "ok")
            kill.began = max(kill.began, *answered, 0)
            if choose.random() < 0.25:
                foreign = agent.new_content(f"{seed} {life}")
                with _timed(recording, "edit", agent.digest(foreign)):
                    workspace.put({FILE: foreign})
            count = next(deaths) if life < kills - 1 else None
            death = "" if count is None else _DIES_IN_A_COMMIT.format(commits=choose.randint(2, 5), count=count)
            with _timed(recording, "mount"), workspace.patched_daemon(patch + death):
                workspace.remount()
        list(pool.map(_Worker.work, workers if kills else ()))
    ann, bob, cy = workers  # However they were scheduled, every run has a fresh save, a stale one and a killed one.
    for worker, action in (ann, "read"), (bob, "read"), (bob, "save"), (ann, "save"), (cy, "read"), (cy, "die"):
        worker.attempt(action)
    workers.append(dee := _Worker(workspace, recording, "dee", seed))
    for action in _AFTER_A_GLANCE:
        dee.attempt(action)
    for worker in workers:
        worker.attempt("read")
        worker.end()
    path = workspace.mountpoint / FILE
    recording.journal = json.loads(workspace.ccsfs("log", "--json", "-n", "0", path).stdout)["versions"][::-1]
    recording.violation = json.loads(workspace.ccsfs("replay", "--check", "--json", path).stdout)["violation"]
    recording.disk = agent.digest((workspace.disk / FILE).read_bytes())
    recording.log = workspace.surprises_in_log()
    return recording
