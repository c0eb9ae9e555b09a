"""The kernel's FUSE device."""

import fcntl
import os
import struct

_CLONE = 0x8004E500  # FUSE_DEV_IOC_CLONE


def clone(device: int) -> int:
    """Another descriptor of the same connection. Closing it fails only the requests that were read from it."""
    fd = os.open("/dev/fuse", os.O_RDWR)
    try:
        fcntl.ioctl(fd, _CLONE, struct.pack("I", device))
    except OSError:
        os.close(fd)
        raise
    return fd
