"""Keeps the work of a commit that did not land: as drafts, and what cannot be one as plain files in the state."""

import contextlib
import functools
import logging
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from typing import Final, NamedTuple

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.base.text import printable
from ccsfs.protocol.encoding import Report, as_text
from ccsfs.protocol.transactions import KeptWork
from ccsfs.workspace.foreign_edits import Inspector
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, KEPT_BYTES, Act, Extent, Reason, Refusal
from coordinator.state import drafts
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Batch, Blob, StoreError

log = logging.getLogger(__name__)

MOST_DRAFTS: Final = 200
"""Only the last 1,000 refusals can be asked for, so one large commit must leave room for the others'."""

NEW_MODE: Final = stat.S_IFREG | 0o644
"""For a new file whose draft was stored without a mode."""

_MOST_NOTES: Final = 50


class Base(NamedTuple):
    """What a file was made from."""

    existed: bool
    data: bytes | None = None
    moved_from: bytes | None = None
    mode: int | None = None  # Without it, the draft's mode counts only for a new file.


class DraftKeeper(Struct, eq=False):
    _coordinator: Coordinator
    _inspector: Inspector
    _folder: str  # In the state.

    def begin(self, agent: Agent, circumstance: str = "a transaction that did not land") -> "Drafts":
        return Drafts(self._coordinator, self._inspector, self._folder, agent, circumstance)

    def expire(self, before: float) -> None:
        for folder in self._folders():
            with contextlib.suppress(OSError):
                if folder.stat().st_mtime < before:
                    shutil.rmtree(folder)

    def within(self, scope: bytes) -> list[bytes]:
        """Where the files are that were set aside for that path, or for any below it."""
        found = []
        for top in (os.path.join(os.fsencode(folder), scope) for folder in self._folders()):
            found += [top] * os.path.isfile(top)
            found += [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
        return found

    def _folders(self) -> Iterator[os.DirEntry[str]]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            yield from entries


class Drafts:
    """Those of one commit."""

    def __init__(
        self, coordinator: Coordinator, inspector: Inspector, top: str, agent: Agent, circumstance: str
    ) -> None:
        self._coordinator = coordinator
        self._inspector = inspector
        self._agent = agent
        self._circumstance = circumstance
        self._folder = os.path.join(top, f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}")
        self._pacer = Pacer()
        self._sources: dict[bytes, bytes] = {}
        self._notes = 0
        self._drafts: list[bytes] = []
        self._files: list[bytes] = []
        self._dropped: list[Report] = []

    def facts(self) -> KeptWork:
        facts: KeptWork = {"drafts": list(map(as_text, self._drafts))}
        if self._files:
            facts["set_aside"] = {"folder": as_text(os.fsencode(self._folder)), "paths": [*map(as_text, self._files)]}
        return {**facts, "dropped": self._dropped} if self._dropped else facts

    async def keep(self, path: bytes, content: bytes | str, mode: int, base: Base | None = None) -> None:
        """`content` is the bytes, or the name of a file in the state. Without a base, the agent's view tells it."""
        if base and base.moved_from:
            self._sources[path] = base.moved_from
        try:
            size = len(content) if isinstance(content, bytes) else os.stat(content).st_size
            if size == 0:
                return await self.note(path, Act.OVERWRITE, "left empty")
            if size <= KEPT_BYTES and await self._try_draft(path, content, mode, base):
                return None
            place = self._set_aside(path, content, mode)
            await self._tell(path, Act.OVERWRITE, f"written in {self._circumstance}, and is kept as {printable(place)}")
        except OSError as problem:
            log.error("what was written to %s in %s is not kept: %s", printable(path), self._circumstance, problem)
        finally:
            await self._pacer.yield_if_due()

    async def keep_mode(self, path: bytes, mode: int, base: Base) -> None:
        """For a file whose bytes have not changed."""
        if not (base.data and await self._try_draft(path, base.data, mode, base)):
            await self.note(path, Act.OVERWRITE, f"given the mode {stat.S_IMODE(mode):o}")
        await self._pacer.yield_if_due()

    async def _try_draft(self, path: bytes, content: bytes | str, mode: int, base: Base | None) -> bool:
        if len(self._drafts) < MOST_DRAFTS:
            with contextlib.suppress(OSError, StoreError):  # The other ways to keep it need less room.
                await retry.run(functools.partial(self._keep_draft, path, content, mode, base))
                self._drafts.append(path)
                return True
        return False

    async def note(self, path: bytes, act: Act, change: str) -> None:
        """A change that words can hold in full."""
        self._dropped.append({"path": as_text(path), "change": change})
        await self._tell(path, act, f"{change} in {self._circumstance}")

    async def _tell(self, path: bytes, act: Act, clause: str) -> None:
        self._notes += 1
        if self._notes <= _MOST_NOTES:
            with contextlib.suppress(OSError, StoreError):
                refusal = await retry.run(lambda: self._refusal(path, act, clause))
                refusal.seen_digest = refusal.version.digest  # So that `why` shows no diff.
                self._coordinator.store_refusal(refusal, None)

    def _refusal(self, path: bytes, act: Act, clause: str) -> Refusal:
        coordinator = self._coordinator
        file = self._inspector.inspect(path) or coordinator.files.get(path)
        refusal = coordinator.refuse(self._agent, file, act, Reason.TRANSACTION, time.time())
        refusal.detail, refusal.source = clause, self._sources.get(path)
        return refusal

    def _keep_draft(self, path: bytes, content: bytes | str, mode: int, base: Base | None) -> None:
        coordinator = self._coordinator
        if isinstance(content, str):
            with open(content, "rb") as scratch:
                content = scratch.read()
        refusal = self._refusal(path, Act.OVERWRITE, f"written in {self._circumstance}")
        refusal.extent, refusal.mode = Extent.WHOLE, mode
        refusal.base_mode = base.mode if base and base.mode else mode
        if base is None:
            file = coordinator.files.get(path)
            refusal.seen_digest = seen = refusal.seen_digest or file.version.digest
            refusal.bases = drafts.bases(coordinator, self._agent, file, refusal.time) or (seen,) * (seen != ABSENT)
        else:
            refusal.seen_number, refusal.seen_digest = None, None if base.existed else ABSENT
            if base.data is not None:
                refusal.seen_digest = digest = digest_of(base.data)
                refusal.bases = (digest,)
                coordinator.store.write(Batch(blobs=[Blob(digest, None, base.data)]))
        coordinator.store_refusal(refusal, content)

    def _set_aside(self, path: bytes, content: bytes | str, mode: int) -> bytes:
        place = os.path.join(os.fsencode(self._folder), path)
        os.makedirs(os.path.dirname(self._folder), 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(place), 0o700, exist_ok=True)
        if isinstance(content, str):
            os.link(content, place)
        else:
            with open(place, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(content)
        os.chmod(place, mode & 0o777 | stat.S_IRUSR)
        self._files.append(path)
        return place
