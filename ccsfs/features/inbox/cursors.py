"""What the daemon keeps for inboxes: how far each has been read, and a way to wait for the next commit."""

import time
from weakref import WeakValueDictionary

import trio

from coordinator.state.coordinator import Coordinator
from coordinator.state.inboxes import Inbox, SavedCursors
from coordinator.state.journal import Commit


class InboxCursors:
    def __init__(self, coordinator: Coordinator) -> None:
        self.saved = SavedCursors(coordinator.store, coordinator.agents)
        self.opened_at = time.time()
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._coordinator = coordinator
        self._changed: trio.Event | None = None

    def lock(self, inbox: Inbox) -> trio.Lock:
        """Hooks of parallel tool calls ask at once, and only one of them may get each notice."""
        return self._locks.setdefault(inbox.owner.key, trio.Lock())

    def next_commit(self) -> trio.Event:
        if self._changed is None:
            self._changed = trio.Event()
            self._coordinator.on_change.append(self.wake)
        return self._changed

    def wake(self, _: Commit | None = None) -> None:
        """Also for news that is no commit."""
        if self._changed is not None:
            self._changed.set()
            self._changed = None
            self._coordinator.on_change.remove(self.wake)
