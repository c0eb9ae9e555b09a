"""The systems compared. An instance serves one backing folder, and works in a scratch folder of its own."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmark import SCRIPTS, Failure, call
from benchmark.inputs import RIVAL, Inputs

BASELINE = "baseline"
_START_SECONDS = 30
_SETTLE_SECONDS = 60
_IDLE_SHARE = 0.01


def ccsfs_command() -> str:
    """The one beside this interpreter, or in the checkout's .venv, or on the PATH."""
    folders = (Path(sys.executable).parent, SCRIPTS.parent / ".venv/bin", os.environ["PATH"])
    if found := shutil.which("ccsfs", path=os.pathsep.join(map(str, folders))):
        return found
    raise Failure("there is no `ccsfs` command; run this with the Python that ccsfs is installed for.")


def require(program: str, package: str, option: str) -> None:
    if not shutil.which(program):
        raise Failure(f"`{program}` is missing; install the package {package}, or do without it through {option}.")


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and of the children that it has waited for."""
    children = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    own = time.clock_gettime(~pid << 3 | 2)  # What clock_getcpuclockid(3) gives.
    return own + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")


def _with_descendants(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(one for child in children for one in _with_descendants(int(child)))]


def _python_beside(command: str) -> Path:
    python = Path(command).with_name("python")
    return python if python.exists() else Path(sys.executable)


class System:
    name = ""
    product = ""
    """What the workloads take it for, if not its name."""
    workloads = "workloads"
    """The module that has its work."""
    quiet_seconds = 0.02
    """How long its daemon must have been idle to have no work left."""

    def __init__(self, backing: Path, scratch: Path, environment: dict[str, str], inputs: Inputs) -> None:
        self.backing, self.scratch, self.environment = backing, scratch, environment
        self.root = backing
        self.python = Path(sys.executable)
        self.pid: int | None = None
        self._inputs = inputs

    @classmethod
    def version(cls, inputs: Inputs) -> str:
        """Fails if the system is not to be had."""
        return ""

    def start(self) -> None:
        """Returns once `root` can be used."""

    def stop(self) -> None:
        """Also undoes a `start` that failed half way."""

    def daemon(self) -> int | None:
        return self.pid

    def connection(self) -> int | None:
        """The kernel's number for the FUSE mount at `root`, found without a request to it."""
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            fields = line.split()
            if fields[4].decode("unicode_escape").encode("latin-1") == os.fsencode(self.root):
                return int(fields[2].partition(b":")[2])
        return None

    def cpu_seconds(self) -> float:
        if (pid := self.daemon()) is None:
            return 0.0
        while Path(f"/proc/{pid}").exists():
            with contextlib.suppress(OSError):  # A child has ended meanwhile, and its time has passed to its parent.
                return sum(map(cpu_seconds, _with_descendants(pid)))
        raise Failure(f"the daemon of {self.name} has died.")

    def settle(self) -> float:
        """Waits for the daemon's background work, and returns its CPU time."""
        give_up_at, before = time.monotonic() + _SETTLE_SECONDS, self.cpu_seconds()
        quiet_since = time.monotonic()
        while self.pid and time.monotonic() - quiet_since < self.quiet_seconds:
            time.sleep(0.02)
            if (now := self.cpu_seconds()) - before > _IDLE_SHARE * self.quiet_seconds:
                before, quiet_since = now, time.monotonic()
            if time.monotonic() > give_up_at:
                raise Failure(f"the daemon of {self.name} is still busy after {_SETTLE_SECONDS} s without work.")
        return self.cpu_seconds()


class Disk(System):
    name = "disk"


class Mount(System):
    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.root = self.scratch / "mount"
        self.root.mkdir()

    def _detach(self) -> None:
        if self.connection() is not None:
            call("fusermount3", "-u", "-z", self.root)


class Ccsfs(Mount):
    name = "ccsfs"
    quiet_seconds = 0.5  # Its chores begin 0.4 s after a request.
    command = staticmethod(ccsfs_command)

    @classmethod
    def version(cls, inputs: Inputs) -> str:
        return call(cls.command(), "--version").split()[-1]

    def start(self) -> None:
        self.python = _python_beside(self.command())
        path = f"{Path(self.command()).parent}:{self.environment['PATH']}"
        self.environment = self.environment | {"XDG_STATE_HOME": str(self.scratch / "state"), "PATH": path}
        call(self.command(), "mount", self.backing, self.root, env=self.environment)

    def daemon(self) -> int:
        self.pid = self.pid or self._keeper()
        if self.pid is None:
            raise Failure("the daemon of ccsfs has died.")
        return self.pid

    def _keeper(self) -> int | None:
        """It has locked the state."""
        state = f"{self.scratch}/state/"
        for pid in (line.split()[4] for line in Path("/proc/locks").read_text().splitlines() if " FLOCK " in line):
            with contextlib.suppress(OSError):
                for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                    with contextlib.suppress(OSError):
                        if (target := os.readlink(descriptor)).startswith(state) and target.endswith("/lock"):
                            return int(pid)
        return None

    def stop(self) -> None:
        self.pid = None
        try:
            if self.connection() is not None:
                call(self.command(), "unmount", self.root, env=self.environment, timeout=_SETTLE_SECONDS)
        finally:
            if pid := self._keeper():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._detach()


def add_baseline(command: str) -> None:
    """Another build of ccsfs, by its command."""
    members = {"name": BASELINE, "product": Ccsfs.name, "command": staticmethod(lambda: command)}
    SYSTEMS[BASELINE] = type("Baseline", (Ccsfs,), members)


class Hosts(System):
    """ccsfs on several hosts, which each turn sets up for itself."""

    name, workloads = "ccsfs", "hosts"

    def start(self) -> None:
        self.python = _python_beside(ccsfs_command())


class PassThrough(Mount):
    """A C program, kept in the foreground so that its pid is known."""

    _process: subprocess.Popen | None = None

    @classmethod
    def version(cls, inputs: Inputs) -> str:
        require(cls.name, cls.name, "--systems")
        return next(line for line in call(cls.name, "--version").splitlines() if cls.name in line).split()[-1]

    def arguments(self) -> list[str]:
        raise NotImplementedError

    def start(self) -> None:
        log, give_up_at = self.scratch / "log", time.monotonic() + _START_SECONDS
        with log.open("w") as output:
            command = [self.name, "-f", *self.arguments(), self.root]
            self._process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        self.pid = self._process.pid
        while self.connection() is None:
            if self._process.poll() is not None or time.monotonic() > give_up_at:
                raise Failure(f"{self.name} did not mount: {log.read_text().strip()}")
            time.sleep(0.001)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._detach()
        self._process = self.pid = None


class Bindfs(PassThrough):
    name = "bindfs"

    def arguments(self) -> list[str]:
        # Its default, allow_other, is closed to ordinary users on most machines.
        return [*(["--no-allow-other"] if os.geteuid() else []), str(self.backing)]


class Overlay(PassThrough):
    name = "fuse-overlayfs"

    def arguments(self) -> list[str]:
        """The files are the upper layer, so that none is ever copied up."""
        lower, work = self.scratch / "lower", self.scratch / "work"
        lower.mkdir(exist_ok=True)
        work.mkdir(exist_ok=True)
        return ["-o", f"lowerdir={lower},upperdir={self.backing},workdir={work}"]


class AgentCoherence(System):
    name = "agent-coherence"
    _process: subprocess.Popen | None = None

    @classmethod
    def version(cls, inputs: Inputs) -> str:
        inputs.python(RIVAL)
        return RIVAL.partition("==")[2]

    def start(self) -> None:
        self.python = self._inputs.python(RIVAL)
        command, log = [self.python, "-m", "benchmark.access", self.backing], self.scratch / "log"
        with log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self._process = subprocess.Popen(command, cwd=SCRIPTS, env=self.environment, process_group=0, **pipes)
        self.pid, output = self._process.pid, self._process.stdout
        if not (select.select([output], [], [], _START_SECONDS)[0] and output.readline()):
            raise Failure(f"the coordinator of {self.name} did not start: {log.read_text().strip()}")

    def stop(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = self.pid = None


SYSTEMS = {system.name: system for system in (Ccsfs, Disk, Bindfs, Overlay, AgentCoherence)}
