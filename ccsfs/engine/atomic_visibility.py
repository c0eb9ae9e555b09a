"""Makes a commit of several files appear on the mount at one moment, the kernel's caches included.

Opens wait at the barrier anyway. But the kernel answers `stat`, reads through an open handle, and "no such file" by
itself, so all that is taken from it first, and whoever then asks waits until the commit is whole.

To drop a name the kernel needs a lock that a waiting request may hold. So names are dropped before anything waits, and
from then on the kernel may not cache names in those folders.
"""

import stat
from collections.abc import Iterable

from ccsfs.base.pacing import Pacer
from ccsfs.engine.spill_files import is_large
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.content import folders_above
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import MISSING_NAMES, Folder, Nodes
from coordinator.rules.model import ABSENT, KEPT_BYTES, Content


async def drop_names(
    nodes: Nodes,
    kernel: KernelCache,
    barrier: Barrier,
    edits: Iterable[tuple[bytes, bytes | None, Content]],
    pacer: Pacer,
) -> None:
    """Each edit is a path, the digest that it expects if any, and the new content."""
    uncached = barrier.uncached
    for path, expected, content in edits:
        path = path.removesuffix(b"/")
        node = nodes.find(path)
        is_plain = node is None or (node.format == stat.S_IFREG and node.size <= KEPT_BYTES)
        exists = expected != ABSENT if expected is not None else node is not None
        if exists and is_plain and stat.S_ISREG(content.mode) and not is_large(content):
            continue  # It is rewritten in its own inode.
        uncached.update(folders_above(path), [b""])
        folder = nodes.root
        for name in path.split(b"/"):
            folder.listed_until, child = 0.0, folder.children.get(name)
            if not isinstance(child, Folder):
                if child or name in folder.missing or len(folder.missing) >= MISSING_NAMES:
                    kernel.drop_name(folder, name)
                break
            folder = child
        await pacer.yield_if_due()
    if uncached:
        await kernel.fresh()


async def hide(nodes: Nodes, kernel: KernelCache, barrier: Barrier, paths: list[bytes], pacer: Pacer) -> None:
    """Until the barrier opens, nothing about these paths is answered, by the daemon or by the kernel."""
    for path in paths:
        path = path.removesuffix(b"/")
        barrier.hidden.update((path, path[: path.rfind(b"/") + 1]))
        if node := nodes.find(path):
            kernel.drop_attributes(node)
        await pacer.yield_if_due()
