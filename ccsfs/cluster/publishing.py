"""A publication in a shared workspace: a restore, an undo, a merge, a transaction or a write through the API."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

import trio

from ccsfs.base import retry
from ccsfs.cluster.locks import Busy, CutOff
from ccsfs.engine.batch import Edit, Hindered, Hindrance
from coordinator.rules.agents import Agent
from coordinator.rules.model import KEPT_BYTES, Reason
from coordinator.store.postgres.footprints import Footprint, listing_name

if TYPE_CHECKING:
    from ccsfs.cluster.core import Hosts


@contextlib.asynccontextmanager
async def publishing(
    hosts: "Hosts", agent: Agent, edits: list[Edit], read: Iterable[bytes], listed: Iterable[bytes]
) -> AsyncIterator[None]:
    """Surrounds a publication. The database also checks what it has read, and the folders that it has listed."""
    written = [edit for edit in edits if await retry.run(functools.partial(hosts.sharing.shares, edit.path))]
    if not written:
        yield
        return
    if big := next((edit for edit in written if edit.content.size > KEPT_BYTES and not edit.content.product), None):
        raise Hindered(big.path, Hindrance.TOO_BIG)
    paths = [edit.path for edit in written]
    paths += [edit.path[:-1] for edit in written if edit.path.endswith(b"/") and not edit.content.digest]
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
        raise Hindered(busy.blocker.path if busy.blocker.path in paths else paths[0], Hindrance.BUSY) from None
    if (lost := await hosts.verdicts(fates)) and lost.loss:
        reason, cause = lost.loss
        if reason is Reason.CUT_OFF:
            raise CutOff(cause)
        raise Hindered(paths[0], Hindrance.TOO_BIG if reason is Reason.TOO_BIG else Hindrance.CHANGED)
