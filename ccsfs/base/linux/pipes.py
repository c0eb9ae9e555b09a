"""Two pipes in place of a connected socket, for a process whose sandbox forbids sockets."""

import _socket  # `socket` takes milliseconds to import.
import errno
import os


class Pipes:
    """Has those methods of a non-blocking socket that HTTP needs."""

    def __init__(self, read_end: int, write_end: int) -> None:
        self._reading, self._writing = open(read_end, "rb", buffering=0), open(write_end, "wb", buffering=0)  # noqa: SIM115
        os.set_blocking(read_end, False)
        os.set_blocking(write_end, False)

    @classmethod
    def of_process(cls, pid: int, read_from: int, write_to: int) -> "Pipes":
        """From two of its descriptors. This needs no right to trace it, but may block: call it in a thread."""
        read_end = _reopen(pid, read_from, os.O_RDONLY)
        try:
            return cls(read_end, _reopen(pid, write_to, os.O_WRONLY))
        except OSError:
            os.close(read_end)
            raise

    def fileno(self, to_write: bool = False) -> int:
        return (self._writing if to_write else self._reading).fileno()

    def recv(self, most_bytes: int) -> bytes:
        return os.read(self.fileno(), most_bytes)

    def send(self, data: bytes | memoryview, _flags: int) -> int:
        if self._writing.closed:
            raise BrokenPipeError
        return os.write(self.fileno(to_write=True), data)

    def shutdown(self, _how: int) -> None:
        """Of the writing side."""
        self._writing.close()

    def close(self) -> None:
        self._writing.close()
        self._reading.close()


Stream = _socket.socket | Pipes


def descriptor(stream: Stream, to_write: bool) -> int:
    return stream.fileno(to_write) if isinstance(stream, Pipes) else stream.fileno()


def _reopen(pid: int, fd: int, flags: int) -> int:
    """Anything but a pipe is left unopened."""
    pinned = os.open(f"/proc/{pid}/fd/{fd}", os.O_PATH)
    try:
        if not os.readlink(f"/proc/self/fd/{pinned}").startswith("pipe:"):
            raise OSError(errno.EINVAL, "not a pipe")
        return os.open(f"/proc/self/fd/{pinned}", flags | os.O_NONBLOCK)
    finally:
        os.close(pinned)
