"""Which handles go past the kernel's pages."""

import os

from ccsfs.workspace.handles import Handle
from ccsfs.workspace.kernel.cache import KernelCache


def is_sole_overwriter(handle: Handle, flags: int) -> bool:
    """Direct writes spare it a copy, and the kernel's question for the file's capabilities."""
    return flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY and len(handle.node.handles) == 1


def must_avoid_pages(handle: Handle, flags: int, has_peers: bool, kernel: KernelCache) -> bool:
    handles, access = handle.node.handles, flags & os.O_ACCMODE
    if has_peers and handle.grant and access == os.O_WRONLY and handle.appends:
        return True  # Else its write would lock the file's last page while it waits for the database.
    if not handle.writes and kernel.may_have_wrong_size(handle.node):
        return True  # The kernel would cut a read of its pages to that size.
    if access == os.O_RDWR and len(handles) == 1:
        return False  # A shared mapping needs the pages.
    for one in handles:
        if one.save and one.save.is_checked:
            return True  # The pages must not mix what is not judged yet with what readers get.
        if one.save and one.save.is_refused() and not one.appends and not handle.writes and one is not handle:
            return True  # The kernel has the size of the failed save, and takes no other while that writes on.
    return False
