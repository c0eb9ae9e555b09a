"""Sets the flags of the kernel's protocol that pyfuse3 does not expose. This module can go when it does.

Just before a handler returns, a pipe takes the session's descriptor, and libfuse writes its reply there. As soon as the
loop has control again, the device is put back and gets the reply with the flags. A kernel ignores unknown ones.
"""

import os
import struct
from typing import Final, NamedTuple

KEEP_CACHE: Final = 1 << 1
CACHE_DIR: Final = 1 << 3
NO_FLUSH: Final = 1 << 5

CACHE_SYMLINKS: Final = 1 << 23
HANDLE_KILLPRIV_V2: Final = 1 << 28

_OPEN_FLAGS_FROM_END: Final = -8  # The replies to OPEN, OPENDIR and CREATE all end with `fuse_open_out`.
_OPEN_FLAGS: Final = struct.Struct("=I")
_INIT_REQUEST_FLAGS: Final = struct.Struct("=52xI")
_INIT_REPLY_FLAGS_OFFSET: Final = 28
_MOST_BYTES: Final = 256


class Flagged(NamedTuple):
    """A handler's answer to an open, with flags for the reply."""

    answer: object
    flags: int


class ReplyFlags:
    def __init__(self) -> None:
        self.pending = 0
        self._read_end, self._write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._buffer = bytearray(_MOST_BYTES)
        self._session = self._device = -1

    def attach(self, session: int, device: int) -> None:
        """Both are descriptors of the device. Only libfuse may use `session`."""
        self._session, self._device = session, device

    def add(self, flags: int) -> None:
        """To the successful reply to an open, which libfuse must write next."""
        os.dup2(self._write_end, self._session, False)
        self.pending = flags

    def forward(self) -> None:
        flags, self.pending, buffer = self.pending, 0, self._buffer
        os.dup2(self._device, self._session, False)
        size = os.readv(self._read_end, (buffer,))
        offset = size + _OPEN_FLAGS_FROM_END
        _OPEN_FLAGS.pack_into(buffer, offset, _OPEN_FLAGS.unpack_from(buffer, offset)[0] | flags)
        try:  # noqa: SIM105
            os.write(self._device, buffer[:size])
        except FileNotFoundError:  # The mount has ended meanwhile.
            pass


def with_init_flags(request: bytes, reply: bytes, flags: int) -> bytes:
    """The reply to INIT, with those of the flags that the kernel has offered."""
    changed, offset = bytearray(reply), _INIT_REPLY_FLAGS_OFFSET
    flags &= _INIT_REQUEST_FLAGS.unpack_from(request)[0]
    _OPEN_FLAGS.pack_into(changed, offset, _OPEN_FLAGS.unpack_from(reply, offset)[0] | flags)
    return bytes(changed)
