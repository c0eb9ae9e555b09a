"""Which of a shell's commands get one command's output."""

import contextlib
import time
from typing import Final

from ccsfs.base.linux import proc

_PATIENCE_SECONDS: Final = 1.0
_POLL_SECONDS: Final = 0.0005
_MOST_COMMANDS: Final = 32
_BUSY: Final = b"R", b"D"
_IN_REQUEST: Final = b"request_wait_answer"  # Where a process waits for a FUSE filesystem.


def is_substitution(shell: int, pid: int) -> bool:
    """Does the shell wait for input, with no later command started? Then the output is its own. This never blocks."""
    try:
        return proc.state(shell) == b"S" and b"pipe_" in _waits_in(shell) and not _later_children(shell, pid)
    except (OSError, ValueError):
        return False


def _waits_in(pid: int) -> bytes:
    """The kernel's function, where it tells that."""
    try:
        return proc.read(f"/proc/{pid}/wchan")
    except OSError:
        return b""


def _later_children(shell: int, pid: int) -> list[int]:
    children = list(map(int, proc.read(f"/proc/{shell}/task/{shell}/children").split()))
    return children[children.index(pid) + 1 :][:_MOST_COMMANDS]


def consumers(shell: int, pid: int, pipe: str) -> list[tuple[int, int]] | None:
    """The pid and start of each later child of `shell` that `pipe` leads to, through other commands or not.

    `pid` is about to read a file, so they have not finished; but the shell may still be starting them. This may block,
    so it is for a thread. None means that the shell reads the pipe itself.
    """
    give_up_at, found = time.monotonic() + _PATIENCE_SECONDS, list[int]()
    with contextlib.suppress(OSError, ValueError):
        while True:
            is_starting = proc.state(shell) in _BUSY or _waits_in(shell) == _IN_REQUEST
            later = _later_children(shell, pid)
            unready = {child for child in later if _is_being_set_up(child)}
            found, has_end = _follow(pipe, [child for child in later if child not in unready], proc.link(shell, 1))
            if has_end or not (is_starting or unready) or time.monotonic() > give_up_at:
                break
            time.sleep(_POLL_SECONDS)
    if not found and pipe in _inputs(shell):
        return None
    started = []
    for child in found:
        with contextlib.suppress(OSError):
            started.append((child, proc.stat(child).tick))
    return started


def _follow(pipe: str, commands: list[int], shells_output: str) -> tuple[list[int], bool]:
    """Also tells whether the last of them has been reached."""
    pipes, found, has_end = {pipe}, [], False
    for command in commands:
        if pipes.intersection(_inputs(command)):
            found.append(command)
            output = proc.link(command, 1)
            if output.startswith(proc.PIPE) and output != shells_output:
                pipes.add(output)
            else:
                has_end = True
    return found, has_end


def _inputs(pid: int) -> list[str]:
    """Not only the standard one: `diff <(sort a) b`."""
    with contextlib.suppress(OSError):
        return [link for fd, link in proc.links(pid).items() if fd not in (1, 2)]
    return []


def _is_being_set_up(pid: int) -> bool:
    try:
        return proc.state(pid) in _BUSY and proc.stat(pid).forked
    except OSError:
        return False
