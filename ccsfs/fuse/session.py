"""Starts pyfuse3 on a connection that the keeper has made, and that earlier daemons may have served.

libfuse wants the kernel's INIT before any other request. It gets a copy through a socket, and then the device takes the
socket's descriptor.
"""

import os
import socket

import pyfuse3
import trio

from ccsfs.fuse import reply_flags
from ccsfs.fuse.loop import RequestLoop
from ccsfs.fuse.operations import Operations

_REPLY_BYTES = 4096


async def start(operations: Operations, loop: RequestLoop, device: int, init: bytes) -> bytes:
    """Returns the reply to INIT, which only a new mount needs."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    session = theirs.detach()
    with ours:
        pyfuse3.init(operations, f"/dev/fd/{session}", set())
        ours.send(init)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(loop.run)
            await trio.lowlevel.wait_readable(ours)
            nursery.cancel_scope.cancel()
        reply = ours.recv(_REPLY_BYTES)
    os.dup2(device, session, inheritable=False)
    loop.reply_flags.attach(session, device)
    flags = reply_flags.CACHE_SYMLINKS | reply_flags.HANDLE_KILLPRIV_V2 * disk_clears_privileges(operations.enable_acl)
    return reply_flags.with_init_flags(init, reply, flags)


def disk_clears_privileges(allow_other: bool) -> bool:
    """Whether the daemon's own write takes the set-user-id bit away whenever its caller's would. Root's does not."""
    return os.geteuid() != 0 or not allow_other
