"""Brings the files that a commit needs out of the trash. They wait for it as spill files, and land with one rename.

The trash keeps its own name for each until the commit has landed, so that no failure loses one.
"""

import contextlib
import errno
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator

import trio
from msgspec import Struct, field

from ccsfs.base.pacing import Pacer
from ccsfs.engine import spill_files
from ccsfs.workspace.backing import Backing, closing
from ccsfs.workspace.copying import copy
from ccsfs.workspace.moved_stamps import MovedStamps
from ccsfs.workspace.nodes import Nodes
from ccsfs.workspace.trash import Kept, Trash
from coordinator.rules.model import Content
from coordinator.state.contents import digest_of


class Trashed(Struct, eq=False):
    trash: Trash
    _backing: Backing
    _nodes: Nodes
    _moved_stamps: MovedStamps
    _one_at_a_time: trio.Lock = field(default_factory=trio.Lock)  # Two commits may want the same file.

    @contextlib.asynccontextmanager
    async def spilled(self, wanted: dict[bytes, Content]) -> AsyncIterator[dict[bytes, Content]]:
        """Yields what will land at each of the paths, if the trash has it."""
        found: dict[bytes, Content] = {}
        spills: dict[tuple[bytes, int], Content] = {}  # By digest and mode. Hard links share one.
        places, pacer = set[bytes](), Pacer()
        async with self._one_at_a_time:
            try:
                for path, content in wanted.items():
                    kept, status = self.trash.find(content.digest), self.trash.status(content.digest)
                    if kept is None or status is None:
                        continue
                    key, digest = (content.digest, content.mode), content.digest
                    if key not in spills:
                        if digest in places or self.trash.has_changed(content):
                            digest = digest_of(b"%s %d %s" % (digest, status.st_mtime_ns, path))
                        places.add(digest)
                        try:
                            size = self._backing.using(await self._spill(kept, content.mode, digest), os.fstat).st_size
                        except OSError as problem:
                            problem.filename = path
                            raise
                        spills[key] = content._replace(digest=digest, size=size)
                    found[path] = spills[key]
                    await pacer.yield_if_due()
                yield found
            finally:
                if places:
                    with self.replacing(map(spill_files.place_of, places)):
                        spill_files.clear(self._backing, places)

    @contextlib.contextmanager
    def replacing(self, paths: Iterable[bytes]) -> Iterator[None]:
        """Surrounds a change that takes these large files away. Their other hard links stay as they are."""
        with contextlib.ExitStack() as stack:
            for path in paths:
                if (status := self._backing.probe(path)) and status.st_nlink > 1:
                    fd = stack.enter_context(closing(self._backing.open(path, os.O_PATH)))
                    stack.enter_context(self._moved_stamps.changing_links(fd))
            yield

    async def _spill(self, kept: Kept, mode: int, digest: bytes) -> bytes:
        """One that is still open comes back as a copy, or a database would have two logs.

        So does one that gets a new digest and has other hard links, since those all have one version.
        """
        backing = self._backing
        place = spill_files.make_place(backing, digest)
        with closing(self.trash.open(kept)) as fd:
            status = os.fstat(fd)
            node = self._nodes.known(status)
            is_open = node and node.handles and not node.paths()
            if status.st_mode == mode and not is_open and (digest == kept.digest or status.st_nlink == 1):
                try:
                    with self._moved_stamps.changing_links(fd):
                        backing.link(fd, place)
                    return place
                except OSError as problem:
                    if problem.errno != errno.EXDEV:
                        raise
        with (
            closing(self.trash.open(kept, os.O_RDONLY)) as source,
            closing(backing.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)) as target,
        ):
            await copy(source, target)
            os.fchmod(target, stat.S_IMODE(mode))
        return place
