"""What /proc tells of a process.

`status`, `statm` and `comm` never block. Everything else takes a lock that a process may hold while it waits for the
mount, in the middle of an exec or a page fault: read it in a thread, or only of a lone thread that waits in a request.
"""

import contextlib
import os
from collections import namedtuple

from ccsfs.base import options

_FORKED_WITHOUT_EXEC = 0x40
PIPE = "pipe:"
_INITIAL_PID_NAMESPACE = "pid:[4026531836]"
_EXIT_CODE_FIELD = 49
_CHUNK_BYTES = 1 << 16


class Stat(namedtuple("Stat", "program parent session has_terminal forked threads tick layout")):
    __slots__ = ()
    program: bytes
    parent: int
    session: int
    has_terminal: bool
    forked: bool  # It still runs its parent's program.
    threads: int
    tick: int
    layout: bytes  # Where its arguments and its environment lie. An exec moves them, even one of the same program.


class Facts(namedtuple("Facts", "pid stat arguments options folder within output is_captured has_agents_mark")):
    __slots__ = ()
    pid: int
    stat: Stat
    arguments: list[bytes]
    options: options.RunOptions
    folder: str
    within: frozenset[str]  # The names that it has been run under.
    output: str
    is_captured: bool  # Its output and its errors go to one file.
    has_agents_mark: bool

    def prints_to_terminal(self) -> bool:
        return self.output.startswith(("/dev/pts/", "/dev/tty", "/dev/console"))

    def prints_to_pipe(self) -> bool:
        return self.output.startswith((PIPE, "socket:"))

    def prints_to_file(self) -> bool:
        return _is_file(self.output)


def _is_file(target: str) -> bool:
    return target.startswith("/") and (not target.startswith("/dev/") or target.startswith("/dev/shm/"))


def read_list(path: str) -> bytes:
    """The kernel hands out a list such as `maps` or `locks` a page at a time."""
    with open(path, "rb") as file:
        return file.read()


def read(path: str) -> bytes:
    """A file of one record, for which a short read is the last."""
    fd = os.open(path, os.O_RDONLY)
    try:
        data = chunk = os.read(fd, _CHUNK_BYTES)
        while len(chunk) == _CHUNK_BYTES:
            chunk = os.read(fd, _CHUNK_BYTES)
            data += chunk
        return data
    finally:
        os.close(fd)


def field(status_text: bytes, name: bytes, base: int = 10) -> int:
    start = status_text.index(name) + len(name)
    return int(status_text[start : status_text.index(b"\n", start)], base)


def state(pid: int) -> bytes:
    """A letter, such as R for running. Empty if the process is gone."""
    with contextlib.suppress(OSError):
        return read(f"/proc/{pid}/status").partition(b"\nState:\t")[2][:1]
    return b""


def process_of(thread: int) -> int:
    return field(read(f"/proc/{thread}/status"), b"\nTgid:")


def fatal_signals(pid: int) -> set[int]:
    """What a process is dying of. It gives up its memory before its files, and by then holds no lock.

    Another user's exit code reads as 0, but a signal that was sent to it usually stays pending.
    """
    with contextlib.suppress(OSError):
        if read(f"/proc/{pid}/statm").startswith(b"0 "):
            exit_code = int(read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()[_EXIT_CODE_FIELD])
            if os.WIFSIGNALED(exit_code):
                return {os.WTERMSIG(exit_code)}
            text = read(f"/proc/{pid}/status")
            pending = field(text, b"\nShdPnd:", 16) & ~field(text, b"\nSigBlk:", 16) & ~field(text, b"\nSigCgt:", 16)
            return {number for number in range(1, pending.bit_length() + 1) if pending >> (number - 1) & 1}
    return set()


def stat(pid: int) -> Stat:
    return parse_stat(read(f"/proc/{pid}/stat"))


def parse_stat(text: bytes) -> Stat:
    head, _, tail = text.rpartition(b") ")
    fields = tail.split(b" ")
    forked = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    parent, session, threads, tick = int(fields[1]), int(fields[3]), int(fields[17]), int(fields[19])
    layout = b" %b %b %b " % (fields[45], fields[46], fields[47])
    return Stat(head.partition(b"(")[2], parent, session, fields[4] != b"0", forked, threads, tick, layout)


def runs_the_same(text: bytes, known: Stat) -> bool:
    """Does this `stat` show no exec and no new title since `known`? Each request asks, so this parses little."""
    if known.layout not in text or b"(%b) " % known.program not in text:
        return False
    return not known.forked or parse_stat(text).forked


def umask(pid: int) -> int:
    """That of a process that is gone shuts others out."""
    try:
        return field(read(f"/proc/{pid}/status"), b"\nUmask:", 8)
    except (OSError, ValueError, IndexError):
        return 0o077


def facts(pid: int, found: Stat) -> Facts:
    """A process of another user, or a non-dumpable one, keeps its environment and its folder to itself."""
    arguments = read(f"/proc/{pid}/cmdline").rstrip(b"\0").split(b"\0")
    environ, marked, folder = b"", b"", ""
    with contextlib.suppress(OSError):
        environ = read(f"/proc/{pid}/environ")
        folder = os.readlink(f"/proc/{pid}/cwd")
        if options.WITHIN.encode() not in environ:
            marked = marker(pid)
    within = options.names_within(marked or environ) if marked or b"CCSFS_" in environ else frozenset()
    chosen = options.parse(environ if b"CCSFS_" in environ else marked)
    if not (folder or environ or found.forked):
        chosen = _announced_options(pid, found.tick)
    target = link(pid, 1)
    is_captured = _is_file(target) and link(pid, 2) == target
    is_marked = found.has_terminal and options.has_agents_mark(environ)  # It only tells an agent from the person.
    return Facts(pid, found, arguments, chosen, folder, within, target, is_captured, is_marked)


def _announced_options(pid: int, tick: int) -> options.RunOptions:
    with contextlib.suppress(OSError):
        return options.parse_address(read_list(f"/proc/{pid}/net/unix"), pid, tick)
    return options.RunOptions()


def link(pid: int | str, fd: int) -> str:
    """Where a descriptor leads, as /proc names that. Empty if it is closed, or out of sight."""
    try:
        return os.readlink(f"/proc/{pid}/fd/{fd}")
    except OSError:
        return ""


def links(pid: int) -> dict[int, str]:
    return {fd: found for fd in map(int, os.listdir(f"/proc/{pid}/fd")) if (found := link(pid, fd))}


def marker(pid: int | str) -> bytes:
    """The options that `ccsfs run` has left with the process, if it has not closed them."""
    return read(f"/proc/{pid}/fd/{options.MARKER_FD}") if link(pid, options.MARKER_FD) == options.MARKER_LINK else b""


def spec_content(pid: int) -> bytes | None:
    """What `ccsfs run --spec` has left with the process, if it has not closed that."""
    path = f"/proc/{pid}/fd/{options.SPEC_FD}"
    with contextlib.suppress(OSError):
        if os.readlink(path) == options.SPEC_LINK and os.stat(path).st_size <= options.SPEC_BYTES_MAX:
            return read(path)
    return None


def lock_waiters(inode: int) -> int:
    """How many calls wait for a lock on a file with that inode number. Reading this takes some milliseconds."""
    with contextlib.suppress(OSError):
        return sum(b" -> " in line and b":%d " % inode in line for line in read_list("/proc/locks").splitlines())
    return 0


def sees_all_processes() -> bool:
    """Is this process outside any container, so that PID 1 is the machine's own init?"""
    try:
        return os.readlink("/proc/self/ns/pid") == _INITIAL_PID_NAMESPACE
    except OSError:
        return True


def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").decode().strip()


def has_closed_output(pid: int) -> bool:
    return not os.path.lexists(f"/proc/{pid}/fd/1")
