"""The stream of changes."""

import math
import time
from collections import deque
from typing import Self

from ccsfs.client.api.channel import Channel
from ccsfs.client.api.values import Change


class AsyncChanges:
    """`cursor` is the place after the last change that was handed out. A new stream can resume from it."""

    def __init__(self, channel: Channel, after: int | None, scope: str, wait: float | None) -> None:
        self.cursor = after
        self._channel = channel
        self._scope = scope
        self._patience = math.inf if wait is None else wait
        self._fetched: deque[Change] = deque()
        self._fetched_to = after

    async def start(self) -> None:
        """Without a cursor, fixes it at the present."""
        if self._fetched_to is None:
            self.cursor = self._fetched_to = (await self._channel.ask("GET", "/watch", {}))["cursor"]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        await self.start()
        give_up_at = time.monotonic() + self._patience
        while not self._fetched:
            wait = min(max(0.0, give_up_at - time.monotonic()), 3600.0)
            more = await self._fetch(wait)
            if not self._fetched:
                self.cursor = self._fetched_to
                if not more and time.monotonic() >= give_up_at:
                    raise StopAsyncIteration
        change = self._fetched.popleft()
        self.cursor = change.cursor
        return change

    async def _fetch(self, wait: float) -> bool:
        channel = self._channel
        answer = await channel.ask("GET", "/watch", {"after": self._fetched_to, "path": self._scope, "wait": wait})
        for facts in answer["changes"]:
            paths = {name: channel.shown(facts[name]) for name in ("path", "other_path") if facts.get(name) is not None}
            self._fetched.append(Change(**facts | paths))
        self._fetched_to = answer["cursor"]
        return bool(answer["more"])
