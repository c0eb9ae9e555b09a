"""A publication in a shared workspace: a restore, an undo, a merge, a transaction or a write through the API."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TYPE_CHECKING

import trio

from ccsfs.base import retry
from ccsfs.cluster.locks import Busy, CutOff
from ccsfs.engine.refusals import Refused
from coordinator.rules.agents import Agent
from coordinator.rules.model import KEPT_BYTES, Content, Reason
from coordinator.store.postgres.footprints import Footprint, listing_name

if TYPE_CHECKING:
    from ccsfs.cluster.core import Hosts


@contextlib.asynccontextmanager
async def publishing(
    hosts: "Hosts", agent: Agent, contents: Mapping[bytes, Content], read: Iterable[bytes], listed: Iterable[bytes]
) -> AsyncIterator[None]:
    """Surrounds a publication. The database also checks what it has read, and the folders that it has listed."""
    paths = [path for path in contents if await retry.run(functools.partial(hosts.sharing.shares, path))]
    if not paths:
        yield
        return
    if big := next((path for path in paths if contents[path].size > KEPT_BYTES and not contents[path].product), None):
        raise Refused.of(big, Reason.TOO_BIG)
    paths += [path[:-1] for path in paths if path.endswith(b"/") and not contents[path].digest]
    read = [path + b"/" if path + b"/" in hosts.replica.paths else path for path in set(read).difference(paths)]
    task = trio.lowlevel.current_task()
    try:
        async with hosts.holding(agent, paths, read):
            hosts.outgoing.reads[task] = [*read, *map(listing_name, listed)]
            try:
                yield
            finally:
                del hosts.outgoing.reads[task]
                hosts.link.wake()
            fates = hosts.outgoing.touching(Footprint.of(paths))
    except Busy as busy:
        raise Refused.of(busy.blocker.path if busy.blocker.path in paths else paths[0], Reason.BUSY) from None
    if (lost := await hosts.verdicts(fates)) and lost.loss:
        reason, cause = lost.loss
        if reason is Reason.CUT_OFF:
            raise CutOff(cause)
        raise Refused.of(paths[0], Reason.TOO_BIG if reason is Reason.TOO_BIG else Reason.CHANGED)
