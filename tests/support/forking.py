"""Runs `ccsfs` in a fork of a process that has imported the daemon. That import would be a third of most tests."""

import contextlib
import functools
import gc
import importlib.util
import json
import os
import select
import signal
import socket
import subprocess
import sys
import weakref

# A daemon that dies is not replaced, so a test cannot miss its death. `KEEPS_ON` in a patch undoes that.
MAIN = """
import sys
from ccsfs.cli import main
from ccsfs.daemon import keeper
keeper.MOST_DEATHS = getattr(keeper, "MOST_DEATHS_IN_TEST", 1)
sys.exit(main())
"""
KEEPS_ON = "from ccsfs.daemon import keeper; keeper.MOST_DEATHS_IN_TEST = 10**6\n"


@functools.cache
def _template(modules):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno()), *modules]
        return ours, subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])


class Forked:
    """As much of a `subprocess.Popen` as the tests use."""

    def __init__(self, command, env):
        words, self.returncode = list(map(os.fspath, command)), None
        modules = ("ccsfs.cli.mount", "ccsfs.daemon.keeper", *["ccsfs.cluster.hosting"] * ("--store" in words))
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(_template(modules)[0], [json.dumps([words, env]).encode()], [theirs.fileno(), 1, 2])
        self.pid = int(self._line.recv(64))
        weakref.finalize(self, self._line.close)

    def poll(self, seconds=0):
        """Any thread may call this, so the exit code stays in the socket for the next one."""
        if self.returncode is None and select.select([self._line], [], [], seconds)[0]:
            self.returncode = int(self._line.recv(64, socket.MSG_PEEK))
        return self.returncode

    def wait(self, timeout=None):
        assert self.poll(timeout) is not None, f"the daemon still runs after {timeout} s"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    kill = functools.partialmethod(send_signal, signal.SIGKILL)
    terminate = functools.partialmethod(send_signal, signal.SIGTERM)


def _fork_on_request(requests):
    """Returns in each new process, with its command and environment. Its parent tells its pid and how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, fds, *_ = socket.recv_fds(requests, 1 << 20, 3)
        if not request:
            sys.exit()
        for number in 1, 2:  # The test's own stdout and stderr.
            os.dup2(fds[number], number)
            os.close(fds[number])
        with socket.socket(fileno=fds[0]) as line:
            if os.fork():
                continue
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if not (pid := os.fork()):
                return json.loads(request)
            with contextlib.suppress(OSError):
                line.send(b"%d" % pid)
                line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)


def _patch(folders):
    """A patch has to come before the imports of ccsfs, so those are done again. The libraries stay."""
    for name in list(sys.modules):
        if name.partition(".")[0] in ("ccsfs", "coordinator", "sitecustomize"):
            del sys.modules[name]
    sys.path[:0] = folders.split(os.pathsep)
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")


if __name__ == "__main__":
    gc.disable()
    for module in sys.argv[2:]:
        importlib.import_module(module)
    gc.freeze()
    sys.argv, environment = _fork_on_request(socket.socket(fileno=int(sys.argv[1])))
    os.environ.clear()
    os.environ.update(environment)
    if "PYTHONPATH" in environment:
        _patch(environment["PYTHONPATH"])
    exec(MAIN)
