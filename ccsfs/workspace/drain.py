"""Holds new work back before a restart, which needs a moment at which nothing is under way."""

import trio


class Drain:
    def __init__(self) -> None:
        self.is_on = False
        self.is_final = False  # The daemon ends, and leaves the held work to the next.
        self._resumed = trio.Event()

    def start(self) -> None:
        self.is_on, self._resumed = True, trio.Event()

    def stop(self, is_final: bool = False) -> None:
        self.is_on, self.is_final = False, is_final
        self._resumed.set()

    async def wait(self) -> None:
        if self.is_on:
            await self._resumed.wait()
