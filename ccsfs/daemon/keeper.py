"""The keeper holds the mount, runs the daemon as its child, and starts another when that dies or hangs.

Meanwhile calls wait in the kernel, and clients in the socket's queue. The keeper has imported the daemon's code, so a
new daemon is only a fork. It never makes a call on its own mount.
"""

import collections
import contextlib
import logging
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from typing import Final, NoReturn

from ccsfs.base import remembered, state_paths
from ccsfs.base.errors import EXIT_FAILED, UserError
from ccsfs.base.linux import fuse_device, mounts, syscalls
from ccsfs.base.text import printable
from ccsfs.daemon import fusermount, sockets, upgrade
from ccsfs.daemon.holdings import Holdings
from ccsfs.daemon.line import Kind, Line, Message
from ccsfs.daemon.log import Log
from ccsfs.daemon.serve import ENDING_SIGNALS, EXIT_RESTART, serve

logger = logging.getLogger(__name__)

MOST_DEATHS = 30
"""Within `_DEATHS_SECONDS`. Then the keeper gives up, and leaves a dead mount."""
HANG_SECONDS = 30

_DEATHS_SECONDS: Final = 60
_CHECK_SECONDS: Final = 1
_IDLE_CHECK_SECONDS: Final = 5
_PAUSE_SECONDS: Final = 0.2  # After a daemon that did not come up.
_REQUEST_BYTES: Final = 1 << 21


class Keeper:
    def __init__(self, holdings: Holdings, log: Log, on_ready: Callable[[int], None] | None) -> None:
        """A new mount's `on_ready` gets the daemon's pid. Without one, the keeper has just replaced its own code."""
        self._held = holdings
        self._log = log
        self._on_ready = on_ready
        self._restarts = _socket(holdings.restart_listener)
        self._line = Line(_socket(holdings.line)) if holdings.daemon_pid else None
        self._asker = Line(_socket(holdings.asker)) if holdings.asker else None
        self._is_ready = self._line is not None
        self._is_ending = False
        self._failure: tuple[str, int] | None = None
        self._silent_checks: int | None = None  # Since the daemon was pinged.
        self._deaths = collections.deque[float]()

    def run(self) -> None:
        """Returns once the mount has ended, and the daemon has saved its state."""
        for number in ENDING_SIGNALS:
            signal.signal(number, self._end_daemon)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)
        if self._line:
            self._line.send(Kind.RESTART)
        while True:
            self._serve(self._line or self._start_daemon())
            code = self._reap()
            if code == 0 or self._is_ending or self._on_ready:
                break
            if code != EXIT_RESTART:
                self._count_death(code)
        self._unmount()
        if self._held.foreground and not self._on_ready:  # Ctrl-C is this mount's `ccsfs unmount`.
            remembered.forget(self._held.options.folder)
        sockets.remove(self._held.state_folder)
        self._answer(Kind.FAILED, "the mount has ended meanwhile; mount it again.")
        if code != 0 and self._failure:
            raise UserError(*self._failure)
        if self._on_ready and code <= 0:
            raise UserError(f"the daemon ended as it started ({_cause(code)}); see {self._log.baseFilename}.")

    def mount(self) -> int:
        held = self._held
        if held.device is None:
            folder, mountpoint = held.options.folder, held.options.mountpoint
            held.device = fusermount.mount(folder, mountpoint, held.options.allow_other or held.options.allow_root)
            held.init = os.read(held.device, _REQUEST_BYTES).hex()
            held.device_number = mount.device if (mount := mounts.mount_of(mountpoint, mounts.read_table())) else 0
        return held.device

    # The daemon's life

    def _start_daemon(self) -> Line:
        ours, theirs = Line.pair()
        keeper = os.getpid()
        signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # The handlers are not the daemon's.
        if not (pid := os.fork()):
            ours.socket.close()
            self._be_daemon(theirs, keeper)
        theirs.socket.close()
        self._line, self._held.daemon_pid = ours, pid
        self._is_ready, self._failure, self._silent_checks = False, None, None
        self._held.inheritance.earlier_daemons += 1
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)
        if self._is_ending:
            self._end_daemon()
        return ours

    def _be_daemon(self, line: Line, keeper: int) -> NoReturn:
        code = EXIT_FAILED
        try:
            syscalls.signal_at_parents_end(signal.SIGKILL)
            if os.getppid() == keeper:
                for number in ENDING_SIGNALS:
                    signal.signal(number, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)
                self._restarts.close()
                if self._asker:
                    self._asker.socket.close()
                if self._held.device is not None:
                    os.close(self._held.device)
                code = serve(self._held, line, self._log)
        except UserError as problem:
            line.send(Kind.FAILED, [str(problem), problem.exit_code])
        except BaseException as problem:
            logger.critical("the daemon failed", exc_info=True)
            remedy = f"see {self._log.baseFilename}, then mount again"
            line.send(Kind.FAILED, [f"the daemon failed ({problem!r}); {remedy}.", code])
        finally:
            os._exit(code)

    def _end_daemon(self, *_: object) -> None:
        self._is_ending = True
        if pid := self._held.daemon_pid:
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)

    def _reap(self) -> int:
        pid, self._held.daemon_pid = self._held.daemon_pid, 0
        if self._is_ready:
            self._held.inheritance.ended_at = time.monotonic()
        if self._line:
            self._line.socket.close()
        self._line = None
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._log.reopen()
        return code

    def _count_death(self, code: int) -> None:
        now, deaths = time.monotonic(), self._deaths
        deaths.append(now)
        while deaths[0] < now - _DEATHS_SECONDS:
            deaths.popleft()
        cause = self._failure[0].rstrip(".") if self._failure else _cause(code)
        has_state = os.path.isdir(self._held.state_folder)  # No other daemon can start without it.
        if len(deaths) >= MOST_DEATHS or not has_state:
            how = f"{len(deaths)} times in {_DEATHS_SECONDS} s ({cause}), as {self._log.baseFilename} tells"
            how = how if has_state else f"({cause}), and its state was deleted"
            message = f"the daemon has died {how}; every call on the mount fails until you mount it again."
            logger.info("%s", message)
            with contextlib.suppress(OSError), open(self._path(state_paths.FAILURE), "w") as file:
                file.write(printable(how))
            self._answer(Kind.FAILED, message)
            raise UserError(message)
        logger.warning("the daemon has died (%s); starting another", cause)
        if self._failure and not self._is_ready:
            time.sleep(_PAUSE_SECONDS)

    def _unmount(self) -> None:
        """If only a copy in another namespace is left, to unmount would take away what the mountpoint shows now."""
        options = self._held.options
        if self._held.device is not None:
            poll = select.poll()
            poll.register(self._held.device, 0)  # Once the mount has ended, another may have taken its number.
            for one in () if poll.poll(0) else mounts.read_table():
                if (one.device, one.mountpoint) == (self._held.device_number, options.mountpoint):
                    fusermount.unmount(one, lazily=True)
            os.close(self._held.device)

    def _path(self, name: str) -> str:
        return os.path.join(self._held.state_folder, name)

    # While it lives

    def _serve(self, line: Line) -> None:
        """Returns when the daemon has closed its line, which it does by ending."""
        while True:
            poll = select.poll()
            poll.register(line, select.POLLIN)
            if self._is_ready and not self._asker:
                poll.register(self._restarts, select.POLLIN)
            seconds = _IDLE_CHECK_SECONDS if self._silent_checks is None else _CHECK_SECONDS
            readable = [fd for fd, _ in poll.poll(1000 * min(seconds, HANG_SECONDS))]
            if line.fileno() in readable:
                if (message := line.receive()) is None:
                    return
                self._silent_checks = None
                self._hear(line, message)
            elif readable:
                self._restart()
            elif self._is_ready:
                self._check_for_hang(line)

    def _hear(self, line: Line, message: Message) -> None:
        held, files = self._held, self._held.inheritance.held_files
        if message.kind == Kind.CONNECT:
            try:
                clone = fuse_device.clone(self.mount())
            except UserError as problem:
                return line.send(Kind.FAILED, str(problem))
            line.send(Kind.CONNECT, held.init, clone)
            os.close(clone)
        elif message.kind == Kind.INIT_REPLY and not held.init_reply:
            held.init_reply = True
            os.write(self.mount(), bytes.fromhex(message.value))
        elif message.kind == Kind.READY:
            self._is_ready = True
            on_ready, self._on_ready = self._on_ready, None
            if on_ready:
                on_ready(held.daemon_pid)
            self._answer(Kind.READY, held.daemon_pid)
        elif message.kind in (Kind.HOLD, Kind.RELEASE):
            if message.value in files:
                os.close(files.pop(message.value))
            if message.fd is not None:
                files[message.value] = message.fd
        elif message.kind == Kind.FAILED:
            self._failure = message.value[0], message.value[1]
        elif message.kind == Kind.BUSY:
            self._answer(Kind.BUSY, message.value)
        return None

    def _check_for_hang(self, line: Line) -> None:
        """It counts checks and not seconds, since the keeper may have been stopped together with the daemon."""
        if self._silent_checks is None:
            poll = select.poll()
            for fd in self.mount(), self._held.listener:
                poll.register(fd, select.POLLIN)
            if self._asker or any(events == select.POLLIN for _, events in poll.poll(0)):  # Else it may sleep on.
                self._silent_checks = 0
                line.send(Kind.PING)
        elif (checks := self._silent_checks + 1) * _CHECK_SECONDS < HANG_SECONDS:
            self._silent_checks = checks
        else:
            logger.warning("the daemon has not answered for %d s, and is killed", HANG_SECONDS)
            self._silent_checks = None
            os.kill(self._held.daemon_pid, signal.SIGKILL)

    # `ccsfs restart`

    def _restart(self) -> None:
        """The keeper takes the new code first, while the daemon goes on serving."""
        self._asker = asker = Line(self._restarts.accept()[0])
        asker.socket.settimeout(_CHECK_SECONDS)
        try:
            if (message := asker.receive()) and message.kind == Kind.RESTART and self._line and not self._is_ending:
                self._held.line, self._held.asker = self._line.fileno(), asker.fileno()
                upgrade.replace_keeper(self._held, message.value)
            self._answer(Kind.FAILED, "the mount is ending; mount it again.")
        except (OSError, ValueError) as problem:
            self._answer(
                Kind.FAILED, f"the keeper cannot run this ccsfs ({problem}); install it again, or unmount and mount."
            )

    def _answer(self, kind: Kind, value: object) -> None:
        if self._asker:
            self._asker.send(kind, value)
            self._asker.socket.close()
            self._asker = None


def _socket(fd: int) -> socket.socket:
    connection = socket.socket(fileno=fd)
    connection.setblocking(True)
    return connection


def _cause(exit_code: int) -> str:
    return (signal.strsignal(-exit_code) or "a signal") if exit_code < 0 else f"exit code {exit_code}"
