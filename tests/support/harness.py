"""A real mount, and processes that work in it.

The test process never opens a file under the mountpoint: it is every actor's parent, so they would all inherit its
views. It reaches the backing folder through `Workspace.disk`, where whatever it writes is a foreign edit.
"""

import contextlib
import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from forking import MAIN, Forked

from ccsfs.base import state_paths
from ccsfs.base.linux import holders, mounts, proc
from coordinator.state.invariants import Checker
from coordinator.store.interface import StoreError
from coordinator.store.sqlite.database import SqliteStore

CCSFS = str(Path(sys.executable).with_name("ccsfs"))
PYTHON = shlex.quote(sys.executable)

# For `patched_daemon`: no handle becomes a stream and no wait runs out, however slow the machine.
NO_STREAMS = "from coordinator import tuning; tuning.WAIT_SECONDS = 3600.0"

# Runs each line of its input in one lasting scope, and answers on the descriptor that its argument names.
# It imports a module when a line first names it, since most programs need few.
INTERPRETER = """
import _ast as ast, errno, json, os, sys
answers = os.fdopen(int(sys.argv[1]), "w", buffering=1)
os.set_inheritable(answers.fileno(), False)
scope, unimported = {}, {"fcntl", "mmap", "shutil", "sqlite3", "subprocess", "threading"}
exec("import errno, os, stat, sys, time; from pathlib import Path", scope)
while request := sys.stdin.readline():
    for name in [name for name in unimported if name in request]:
        unimported.remove(name)
        scope[name] = __import__(name)
    *steps, last = compile(json.loads(request), "<actor>", "exec", ast.PyCF_ONLY_AST).body
    answer = {}
    try:
        exec(compile(ast.Module(steps, []), "<actor>", "exec"), scope)
        if isinstance(last, ast.Expr):
            answer["value"] = eval(compile(ast.Expression(last.value), "<actor>", "eval"), scope)
        else:
            exec(compile(ast.Module([last], []), "<actor>", "exec"), scope)
    except Exception as problem:
        code = errno.errorcode.get(getattr(problem, "errno", None))
        answer = {"error": code} if code else {"crash": __import__("traceback").format_exc()}
    answers.write(json.dumps(answer, default=repr) + "\\n")
"""


def wait_until(condition, seconds=5):
    """Returns the first true value of `condition()`, and fails the test if none comes in time."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"still not so after {seconds} s"
        time.sleep(0.01)
    return value


def thread_states(pid):
    states = set()
    for path in Path(f"/proc/{pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # It has just ended.
            states.add(path.read_text().rpartition(") ")[2][0])
    return states


def freeze(pid):
    """Returns once every thread has stopped."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: thread_states(pid) == {"T"})


def clean_environment(root):
    """Keeps the developer's own names, state and git settings out of a test."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("CCSFS_", "GIT_", "NOTIFY_SOCKET"))}
    identity = {
        f"GIT_{role}_{field}": value
        for role in ("AUTHOR", "COMMITTER")
        for field, value in (("NAME", "Test"), ("EMAIL", "test@example.com"))
    }
    return {
        **inherited,
        **identity,
        "PATH": f"{Path(CCSFS).parent}:{os.environ['PATH']}",
        "XDG_STATE_HOME": str(root / "state"),
        "LC_ALL": "C.UTF-8",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }


class Outcome(NamedTuple):
    code: int
    output: str


class Actor:
    """A process that lives until the test ends, in a session of its own so that its children end with it."""

    def __init__(self, command, **settings):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **settings)
        self.pid = self.process.pid

    def _send_line(self, line):
        self.process.stdin.write(os.fsencode(line) + b"\n")
        self.process.stdin.flush()

    def end(self):
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            with self.process:
                pass


class Shell(Actor):
    """A bash. Its output has stdout and stderr together, so it includes the daemon's line about a refusal."""

    def __init__(self, **settings):
        super().__init__(["bash", "--norc"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **settings)
        self._mark = uuid.uuid4().hex

    def send(self, script):
        self._send_line(f"eval {shlex.quote(script)} </dev/null; echo {self._mark}$?")

    def receive(self):
        output = ""
        while self._mark not in output:
            line = self.process.stdout.readline()
            assert line, f"the shell is gone, after: {output}"
            output += line.decode(errors="replace")
        output, code = output.split(self._mark)
        return Outcome(int(code), output)

    def replace(self, wrapper):
        """Goes on as a new bash with the same pid, started through a command such as `unshare --mount`."""
        self._send_line(f"exec {wrapper} bash --norc")

    def attempt(self, script):
        self.send(script)
        return self.receive()

    def run(self, script):
        """The output of a script that must succeed."""
        code, output = self.attempt(script)
        assert code == 0, f"`{script}` ended with {code}: {output}"
        return output

    def fails(self, script):
        """The output of a script that must fail, and not for want of a program."""
        code, output = self.attempt(script)
        assert code not in (0, 127), f"`{script}` ended with {code}: {output}"
        return output


class Python(Actor):
    """A Python that keeps its variables from call to call. `Path` and the usual system modules are imported."""

    def __init__(self, **settings):
        ours, theirs = os.pipe()
        command = [sys.executable, "-P", "-c", INTERPRETER, str(theirs)]
        super().__init__(command, pass_fds=[theirs], stderr=subprocess.PIPE, **settings)
        os.close(theirs)
        os.set_blocking(self.process.stderr.fileno(), False)
        self._answers = os.fdopen(ours)

    def send(self, code):
        self._send_line(json.dumps(code))

    def receive(self):
        """The value of the code's last expression (through JSON) and the name of its errno; one of them is None."""
        line = self._answers.readline()
        assert line, f"the program is gone, after: {self.stderr()}"
        answer = json.loads(line)
        assert "crash" not in answer, answer["crash"]
        return answer.get("value"), answer.get("error")

    def run(self, code):
        """The value of the last expression in code that must succeed."""
        self.send(code)
        value, error = self.receive()
        assert error is None, f"`{code}` raised {error}: {self.stderr()}"
        return value

    def errno(self, code):
        """The name of the errno that the code raises, such as "EAGAIN", or None."""
        self.send(code)
        return self.receive()[1]

    def read(self, path):
        return self.run(f"Path({path!r}).read_text()")

    def write(self, path, text):
        """Rewrites the file in place, and returns like `errno`."""
        return self.errno(f"Path({path!r}).write_text({text!r})")

    def replace(self, path, text):
        """Renames a new file onto the path, and returns like `errno`."""
        temporary = f"{path}.{self.pid}.tmp"
        return self.errno(f"Path({temporary!r}).write_text({text!r}); os.rename({temporary!r}, {path!r})")

    def stderr(self):
        """What has arrived on its stderr since the last call."""
        return (self.process.stderr.read() or b"").decode(errors="replace")

    def end(self):
        super().end()
        self._answers.close()


def children_of(pid):
    with contextlib.suppress(OSError):
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return []


class Daemon:
    """The process of `mount --foreground`, which is the keeper, with the daemon that it runs."""

    def __init__(self, keeper):
        self.keeper, self.poll, self.wait, self.terminate = keeper, keeper.poll, keeper.wait, keeper.terminate

    @property
    def pid(self):
        """The keeper's first child is the notifier."""
        return next(iter(children_of(self.keeper.pid)[1:]), None)

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        """Both, which leaves a dead mount."""
        pid = self.pid if self.poll() is None else None
        self.keeper.kill()
        if pid:
            wait_until(lambda: thread_states(pid) <= {"Z", "X"}, 60)


class Workspace:
    """A folder that is not mounted yet. `outside` is a plain folder for whatever else a test needs."""

    def __init__(self, root):
        self.root = root
        self.folder, self.mountpoint, self.outside = root / "folder", root / "mountpoint", root / "outside"
        for path in (self.folder, self.mountpoint, self.outside):
            path.mkdir()
        self.environment = clean_environment(root)
        self.daemon = None
        self.needs_command_line = False  # A forked daemon shows the command line and environment of its template.
        self._actors = []
        self._flags = ()
        self._expected_in_log = []
        self._folder_fd = os.open(self.folder, os.O_PATH)
        self.disk = Path(f"/proc/{os.getpid()}/fd/{self._folder_fd}")  # Stays underneath a mount in place.
        with mock.patch.dict(os.environ, self.environment):
            self.state_folder = Path(state_paths.state_folder(str(self.folder)))

    def put(self, files):
        """Writes {path: text or bytes} to the backing folder."""
        for name, content in files.items():
            path = self.disk / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def on_disk(self, name):
        """The text in the backing folder, or None if there is no such file."""
        try:
            return (self.disk / name).read_text()
        except FileNotFoundError:
            return None

    def assert_on_disk(self, name, text):
        """Allows for a `release` that is still on its way to the daemon."""
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.on_disk(name) == text, 2)
        assert self.on_disk(name) == text

    def mount(self, files=None, *, in_place=False, git=False, flags=()):
        """Mounts the folder with `files` in it, committed to a new repository if `git`."""
        self.put(files or {})
        if git:
            for step in ("init -q -b main", "add .", "commit -q --allow-empty -m start"):
                subprocess.run(["git", *step.split()], cwd=self.folder, env=self.environment, check=True)
        if in_place:
            self.mountpoint = self.folder
        self._flags = flags
        self._start_daemon()
        return self

    def _start_daemon(self):
        address = f"ccsfs-test-{uuid.uuid4().hex}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as readiness:
            readiness.bind(f"\0{address}")
            command = [CCSFS, "mount", "--foreground", *self._flags, self.folder, self.mountpoint]
            environment = self.environment | {"NOTIFY_SOCKET": f"@{address}"}
            if self.needs_command_line:
                command[:1] = sys.executable, "-P", "-c", MAIN
                self.daemon = Daemon(subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL))
            else:
                self.daemon = Daemon(Forked(command, environment))
            while not select.select([readiness], [], [], 0.05)[0]:
                assert self.daemon.poll() is None, "`ccsfs mount` failed: see its stderr, or run `ccsfs doctor`"

    @contextlib.contextmanager
    def patched_daemon(self, code):
        """A daemon that starts meanwhile runs this code first."""
        (self.outside / "sitecustomize.py").write_text(code)
        with mock.patch.dict(self.environment, {"PYTHONPATH": str(self.outside)} if code else {}):
            yield

    def kill(self):
        """Kills the keeper and the daemon, which leaves a dead mount."""
        self.daemon.kill()
        self.daemon.wait()

    def stop(self):
        """Ends the actors, then lets the daemon unmount and save."""
        self.end_actors()
        self.daemon.terminate()
        assert self.daemon.wait() == 0

    def remount(self):
        """Mounts again, after `stop` unless the daemon has ended. Actors that outlived it must enter the new mount."""
        if self.daemon.poll() is None:
            self.stop()
        self._start_daemon()

    def shell(self, name=None, cwd=None) -> Shell:
        return self._hire(Shell, name, cwd)

    def python(self, name=None, cwd=None) -> Python:
        return self._hire(Python, name, cwd)

    def _hire(self, kind, name, cwd):
        environment = self.environment | ({"CCSFS_AGENT": name} if name else {})
        self._actors.append(kind(cwd=cwd or self.mountpoint, env=environment))
        return self._actors[-1]

    def end_actors(self):
        while self._actors:
            self._actors.pop().end()

    def ccsfs(self, *arguments, cwd=None, **variables):
        """Runs the command as a child of the test. To run it as an agent, use that agent's shell."""
        command = [CCSFS, *map(str, arguments)]
        environment = self.environment | {variable: str(value) for variable, value in variables.items()}
        return subprocess.run(command, cwd=cwd or self.root, env=environment, capture_output=True, text=True)

    def mounts(self):
        """The mounts that this test has made, oldest first."""
        return [mount for mount in mounts.read_table() if mounts.within(mount.mountpoint, str(self.root))]

    def log(self):
        return "".join(path.read_text() for path in sorted(self.root.glob(f"state*/ccsfs/*/{state_paths.LOG}*")))

    def expect_in_log(self, pattern):
        """Lets warnings and errors that match the regular expression pass."""
        self._expected_in_log.append(pattern)

    def surprises_in_log(self):
        entries = re.split(r"^(?=\d{4}-\d\d-\d\d )", self.log(), flags=re.MULTILINE)
        return [
            entry
            for entry in entries
            if (re.match(r"\S+ \S+ (WARNING|ERROR|CRITICAL) ", entry) or "Traceback (most recent" in entry)
            and not any(re.search(pattern, entry) for pattern in self._expected_in_log)
        ]

    def broken_invariant(self):
        """The first in the journal, once the daemon has ended. Some tests leave no store that can be opened."""
        database = self.state_folder / state_paths.DATABASE
        with contextlib.suppress(StoreError):
            if database.is_file():
                with contextlib.closing(SqliteStore(str(database))) as store, store.history() as history:
                    return next(filter(None, map(Checker(store.content).step, history.rows(0, None))), None)
        return None

    def daemon_pids(self):
        """The keepers and daemons that keep their state under this test's root, detached ones too."""
        found, start, end = set(), f"{self.root}/state", f"/{state_paths.LOCK}"
        for pid in holders.pids():
            with contextlib.suppress(OSError):
                if any(path.endswith(end) and path.startswith(start) for path in proc.links(pid).values()):
                    found.add(pid)
        return found - {os.getpid()}

    def kill_daemons(self):
        """Frees whoever hangs in a call to this test's mounts."""
        if self.daemon:
            self.daemon.keeper.kill()
        for pid in sorted(self.daemon_pids(), key=lambda pid: -len(children_of(pid))):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def close(self):
        self.kill_daemons()
        self.end_actors()
        if self.daemon:
            self.daemon.wait()
        for mount in reversed(self.mounts()):
            subprocess.run(["fusermount3", "-u", "-z", mount.mountpoint], check=False)
        os.close(self._folder_fd)
