"""Makes a commit of several files appear on the mount at one moment, the kernel's caches included.

Opens wait at the barrier anyway. But the kernel answers `stat`, reads through an open handle, and "no such file" by
itself, so all that is taken from it first, and whoever then asks waits until the commit is whole.

To drop a name the kernel needs a lock that a waiting request may hold. So names are dropped before anything waits, and
from then on the kernel may not cache names in those folders.
"""

import stat
from collections.abc import Iterable

from ccsfs.base.pacing import Pacer
from ccsfs.engine.core import Guard
from ccsfs.engine.folders import folders_above
from ccsfs.engine.spill_files import is_large
from ccsfs.workspace.nodes import MISSING_NAMES, Folder
from coordinator.rules.model import ABSENT, KEPT_BYTES, Content


async def drop_names(guard: Guard, edits: Iterable[tuple[bytes, bytes, Content]], pacer: Pacer) -> None:
    """Each edit is a path, the digest that it expects, and the new content."""
    uncached = guard.barrier.uncached
    for path, expected, content in edits:
        path = path.removesuffix(b"/")
        node = guard.nodes.find(path)
        is_plain = node is None or (node.format == stat.S_IFREG and node.size <= KEPT_BYTES)
        if expected != ABSENT and is_plain and stat.S_ISREG(content.mode) and not is_large(content):
            continue  # It is rewritten in its own inode.
        uncached.update(folders_above(path), [b""])
        folder = guard.nodes.root
        for name in path.split(b"/"):
            folder.listed, child = False, folder.children.get(name)
            if not isinstance(child, Folder):
                if child or name in folder.missing or len(folder.missing) >= MISSING_NAMES:
                    guard.kernel.drop_name(folder, name)
                break
            folder = child
        await pacer.yield_if_due()
    if uncached:
        await guard.kernel.fresh()


async def draw(guard: Guard, paths: list[bytes], pacer: Pacer) -> None:
    """Until the barrier opens, nothing about these paths is answered, by the daemon or by the kernel."""
    for path in paths:
        path = path.removesuffix(b"/")
        guard.barrier.hidden.update((path, path[: path.rfind(b"/") + 1]))
        if node := guard.nodes.find(path):
            guard.kernel.drop_attributes(node)
        await pacer.yield_if_due()
