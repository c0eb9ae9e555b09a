"""What has changed since an inbox was last read, in files that it does not know. The journal tells."""

import time
from typing import NamedTuple

from msgspec import Struct

from ccsfs.base import pacing
from ccsfs.features.inbox.cursors import InboxCursors
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.agents import Role
from coordinator.rules.model import TICKS_PER_SECOND, Cause
from coordinator.rules.strategies import Strategy
from coordinator.state.coordinator import Coordinator
from coordinator.state.inboxes import Inbox
from coordinator.state.notices import KnownVersions, Notice

_NO_NEWS = Cause.FOUND, Cause.MODE, Cause.DISCARD, Cause.BEGUN


class _News(NamedTuple):
    entry: int  # The first of this file's.
    path: bytes
    after_number: int


class Broadcasts(Struct, eq=False):
    _settings: LiveSettings
    _coordinator: Coordinator
    _clock: Clock
    _barrier: Barrier
    _cursors: InboxCursors

    async def since(
        self, inbox: Inbox, known: KnownVersions, after_entry: int | None, room: int
    ) -> tuple[dict[int, Notice], int | None, int]:
        """Up to `room` notices by first entry, in order; the last entry they account for; and how many are left."""
        settings = self._settings.current
        if not any(rule.strategy is Strategy.BROADCAST for rule in settings.files):
            return {}, None, 0
        began_at = self._began_at(inbox)

        def read() -> tuple[list[_News], int]:
            with self._coordinator.store.history() as history:
                start = history.first_id_after(began_at) if after_entry is None else after_entry + 1
                news: dict[bytes, _News] = {}
                for row in history.rows(start, None, with_messages=False):
                    path = row.present_path
                    if not path or path in news or path.endswith(b"/") or row.cause in _NO_NEWS:
                        continue
                    if (after_entry is not None or row.time >= began_at) and settings.policy_for(path).tells_everyone:
                        before = history.before(row.file, row.number)
                        news[path] = _News(row.id, path, before.number if before and before.exists else 0)
                return list(news.values()), history.last_id()

        news, last = await pacing.in_thread(read)
        notices: dict[int, Notice] = {}
        for at, (entry, path, after_number) in enumerate(news):
            if path in self._barrier.paths:  # Its commit is still on its way to the disk.
                return notices, entry - 1, 0
            if notice := known.broadcast(self._coordinator.files.get(path), after_number):
                if len(notices) >= room:
                    return notices, entry - 1, len(news) - at
                notices[entry] = notice
        return notices, last, 0

    def _began_at(self, inbox: Inbox) -> float:
        """An inbox gets no notice from before its process started, and a new one none from before the mount."""
        if inbox.owner.role is Role.NAME:
            return self._cursors.opened_at
        age_seconds = (self._clock.now().moment.tick - inbox.owner.started.tick) / TICKS_PER_SECOND
        return max(self._cursors.opened_at, time.time() - age_seconds)
