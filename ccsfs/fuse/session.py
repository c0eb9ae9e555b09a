"""Starts pyfuse3 on a connection that the keeper has made, and that earlier daemons may have served.

libfuse wants the kernel's INIT before any other request. It gets a copy through a socket, and then the device takes the
socket's descriptor.
"""

import os
import socket

import pyfuse3
import trio

from ccsfs.fuse.loop import RequestLoop
from ccsfs.fuse.operations import Operations

_REPLY_BYTES = 4096


async def start(operations: Operations, loop: RequestLoop, device: int, init: bytes) -> bytes:
    """The session goes on with the descriptor `device`. Returns the reply to INIT, which only a new mount needs."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, open(os.dup(device), "rb", buffering=0) as copy:
        os.dup2(theirs.fileno(), device, inheritable=False)
        pyfuse3.init(operations, f"/dev/fd/{device}", set())
        ours.send(init)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(loop.run)
            await trio.lowlevel.wait_readable(ours)
            nursery.cancel_scope.cancel()
        os.dup2(copy.fileno(), device, inheritable=False)
        return ours.recv(_REPLY_BYTES)
