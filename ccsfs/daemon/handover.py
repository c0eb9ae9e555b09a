"""The daemon's end of its line to the keeper: signs of life, and ending for a restart without failing a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import trio

from ccsfs.daemon.line import Kind, Line

PATIENCE_SECONDS = 30.0
"""How long a restart waits for a moment at which nothing is under way."""

_POLL_SECONDS = 0.001


@dataclass(eq=False)
class Handover:
    _line: Line
    _obstacles: Sequence[Callable[[], object]]  # Each says what is under way that only this daemon knows of, if any.
    _stop: Callable[[], None]
    is_restart: bool = False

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
        deadline = trio.current_time() + PATIENCE_SECONDS
        while obstacle := next(filter(None, (ask() for ask in self._obstacles)), None):
            if trio.current_time() > deadline:
                return self._line.send(Kind.BUSY, obstacle)
            await trio.sleep(_POLL_SECONDS)
        self.is_restart = True
        return self._stop()
