"""The daemon's end of its line to the keeper: signs of life, and ending for a restart without failing a call."""

from collections.abc import Callable, Sequence

import trio
from msgspec import Struct

from ccsfs.daemon.line import Kind, Line
from ccsfs.workspace.drain import Drain

PATIENCE_SECONDS = 30.0
"""How long a restart waits for a moment at which nothing is under way."""

_POLL_SECONDS = 0.001
_FIRST_DRAIN_SECONDS = 0.5


class Handover(Struct, eq=False):
    _line: Line
    _drain: Drain
    _obstacles: Sequence[Callable[[], object]]  # Each says what is under way that only this daemon knows of, if any.
    _stop: Callable[[], None]
    is_restart: bool = False
    _obstacle: object = "it is busy"  # The last that was found.

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await trio.lowlevel.wait_readable(self._line)
                if (message := self._line.receive()) is None:
                    return
                if message.kind == Kind.RESTART:
                    nursery.start_soon(self._stop_when_idle)
                else:
                    self._line.send(Kind.PING)

    async def _stop_when_idle(self) -> None:
        """It drains in spells, each twice as long as the last, since what is under way may be waiting for held work."""
        with trio.move_on_after(PATIENCE_SECONDS):
            seconds = _FIRST_DRAIN_SECONDS
            while True:
                self._drain.start()
                if await self._stop_within(seconds):
                    return
                self._drain.stop()
                if await self._stop_within(2 * seconds):
                    return
                seconds *= 2
        self._drain.stop()
        self._line.send(Kind.BUSY, self._obstacle)

    async def _stop_within(self, seconds: float) -> bool:
        deadline = trio.current_time() + seconds
        while trio.current_time() < deadline:
            await trio.sleep(_POLL_SECONDS)
            self._obstacle = next(filter(None, (ask() for ask in self._obstacles)), None)
            if self._obstacle is None:
                self.is_restart = True
                self._stop()
                self._drain.stop(is_final=True)
                return True
        return False
