"""Measures one row on several systems, round by round.

This process never reaches through a mount: it is every worker's parent, so they would all inherit its views.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from benchmark import SCRIPTS, Failure, call, tracing
from benchmark.figures import Figure, Figures
from benchmark.inputs import Inputs
from benchmark.rows import Row
from benchmark.systems import SYSTEMS, Hosts, Mount, System, ccsfs_command

_WORK_SECONDS = 300


def clean_environment(with_ccsfs: bool) -> dict[str, str]:
    """Keeps the user's own names and settings out of the workloads."""
    unwanted = ("CCSFS_", "CCS_", "GIT_", "PYTHON", "MAKE", "NOTIFY_SOCKET")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    if with_ccsfs:
        environment["PATH"] = f"{Path(ccsfs_command()).parent}:{environment['PATH']}"
    return environment | {"LC_ALL": "C.UTF-8", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def rotated(items: list, turn: int) -> list:
    start = turn % len(items)
    return items[start:] + items[:start]


def _drop_pages(folder: Path) -> None:
    """Takes the files' contents out of the page cache. Their inodes and names stay cached."""
    for parent, _, names in os.walk(folder):
        for name in names:
            fd = os.open(f"{parent}/{name}", os.O_RDONLY)
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(fd)


def _remove_rounds(backing: Path) -> None:
    for folder in backing.glob("round-*"):
        shutil.rmtree(folder)


def remove_scratch(scratch: Path) -> None:
    if scratch.name not in Path("/proc/self/mountinfo").read_text():  # Never delete through a mount.
        shutil.rmtree(scratch)


class Runner:
    def __init__(self, row: Row, cache: Path, inputs: Inputs, environment: dict[str, str]) -> None:
        self._row, self._cache, self._inputs, self._environment = row, cache, inputs, environment
        self._settings = row.settings | row.fetch(inputs)
        self._times_mount = row.work == "first_read"
        self._remounts = row.cold or self._times_mount

    def run(self, names: list[str], rounds: int, count_requests: bool) -> Figures:
        figures = {name: Figure() for name in names}
        turns = [*map(str, range(rounds)), *["warm"] * self._row.warm_up, *["counted"] * count_requests]
        with contextlib.ExitStack() as undo:
            scratch = Path(tempfile.mkdtemp(prefix="run-", dir=self._cache))
            undo.callback(remove_scratch, scratch)
            systems = [self._lay_out(name, scratch / name, turns, undo) for name in names]
            for system in systems:
                undo.callback(system.stop)
                if not self._remounts:
                    system.start()
                if self._row.warm_up:
                    self._work(system, "warm")
            for system in systems:
                if not self._remounts:
                    system.settle()
            for turn in range(rounds):
                for system in rotated(systems, turn):
                    figures[system.name].samples.append(self._measure(system, str(turn)))
            for system in systems:
                if count_requests and isinstance(system, Mount):
                    figures[system.name].requests = self._count_requests(system)
        return figures

    def _lay_out(self, name: str, scratch: Path, turns: list[str], undo: contextlib.ExitStack) -> System:
        """All before the mount, to which it would be foreign edits."""
        row = self._row
        scratch.mkdir()
        if row.tree:
            backing = row.tree(self._inputs, name)
            _remove_rounds(backing)
            undo.callback(_remove_rounds, backing)
        else:
            backing = scratch / "backing"
            backing.mkdir()
            self._inputs.commit(backing)
        if row.lay:
            row.lay(self._inputs, backing)
        for turn in turns if row.lay_round else ():
            (backing / f"round-{turn}").mkdir()
            row.lay_round(self._inputs, backing / f"round-{turn}")
        return (Hosts if row.on_hosts else SYSTEMS[name])(backing, scratch, self._environment, self._inputs)

    @staticmethod
    def _author(turn: str) -> str:
        return f"author-{turn}"

    def _prepare(self, system: System, turn: str) -> None:
        if self._row.prepare and (turn == "0" or not self._row.prepares_once):
            self._call(system, turn, {"work": self._row.prepare}, {"CCSFS_AGENT": self._author(turn)})
            system.settle()

    def _measure(self, system: System, turn: str) -> dict:
        self._prepare(system, turn)
        call("sync", "--file-system", system.backing)  # The last system's dirty pages are not this one's work.
        if self._row.cold:
            _drop_pages(system.backing)
        started = time.monotonic()
        if self._remounts:
            system.start()
        mount_seconds = time.monotonic() - started
        before = 0.0 if self._times_mount else system.cpu_seconds()
        sample = self._work(system, turn, mount_seconds)
        if system.daemon():
            sample["cpu_seconds"] = (system.settle() - before) / self._row.operations
        if self._remounts:
            system.stop()
        return sample

    def _count_requests(self, system: System) -> dict[str, float]:
        """In a round of its own, since tracing takes time."""
        self._prepare(system, "counted")
        if self._remounts:
            system.start()
        with tracing.counting(system.connection(), system.scratch) as counts:
            self._work(system, "counted")
            system.settle()
        return {name: count / self._row.operations for name, count in counts.most_common()}

    def _work(self, system: System, turn: str, mount_seconds: float = 0.0) -> dict:
        return self._call(system, turn, {"work": self._row.work, "mount_seconds": mount_seconds}, {})

    def _call(self, system: System, turn: str, work: dict, variables: dict[str, str]) -> dict:
        where = {"root": system.root, "backing": system.backing, "folder": f"round-{turn}"}
        job = self._settings | where | work | {"system": system.product or system.name, "author": self._author(turn)}
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            worker = subprocess.Popen(
                [system.python, "-m", f"benchmark.{system.workloads}", json.dumps(job, default=str)],
                cwd=SCRIPTS,
                env=system.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
            try:
                output, _ = worker.communicate(timeout=_WORK_SECONDS)
            except subprocess.TimeoutExpired:
                raise Failure(f"on {system.name}, it took more than {_WORK_SECONDS} s.") from None
            finally:
                if worker.returncode != 0:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(worker.pid, signal.SIGKILL)
            if worker.returncode:
                errors.seek(0)
                raise Failure(f"on {system.name}: {errors.read().strip()[-2000:]}")
        return json.loads(output)
