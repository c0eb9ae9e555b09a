"""Output that carries a file's own bytes."""

import os

from ccsfs.protocol.encoding import as_bytes


def write_exactly(text: str) -> None:
    """Whatever the locale is, and with no buffer: when this returns, all of it has left the process."""
    rest = memoryview(as_bytes(text))
    while rest:
        rest = rest[os.write(1, rest) :]
