"""Looks objects up through one `git cat-file`, which stays for a moment, since the next file may need it too."""

import contextlib
import os
from collections.abc import Hashable
from typing import IO

import trio

from ccsfs.workspace.git.runner import Location, Runner

_IDLE_SECONDS = 1.0


class Objects:
    def __init__(self, runner: Runner, location: Location, with_content: bool) -> None:
        self._runner = runner
        self._location = location
        self._with_content = with_content
        self._command = "cat-file", "--batch" if with_content else "--batch-check"
        self._turn = trio.Lock()
        self._pipes: tuple[trio.lowlevel.FdStream, trio.lowlevel.FdStream] | None = None
        self._refs_stamp: Hashable = None
        self._until_idle = trio.CancelScope()

    async def get(self, name: bytes, refs_stamp: Hashable) -> tuple[list[bytes], bytes] | None:
        """The object's id, type and size, and its content. None if there is no such object. Raises `GitFailed`."""
        async with self._turn:
            if refs_stamp != self._refs_stamp or self._until_idle.cancel_called:  # Git keeps the refs that it has read.
                self._end()
            self._refs_stamp, self._until_idle.deadline = refs_stamp, float("inf")
            try:
                with self._runner.failing_clearly(self._location, self._command):
                    return await self._ask(name, *(self._pipes or self._start()))
            except BaseException:
                self._end()
                raise
            finally:
                self._until_idle.deadline = trio.current_time() + _IDLE_SECONDS

    async def _ask(
        self, name: bytes, questions: trio.lowlevel.FdStream, answers: trio.lowlevel.FdStream
    ) -> tuple[list[bytes], bytes] | None:
        async def more() -> bytes:
            if not (data := await answers.receive_some()):
                raise OSError("it ended without an answer")
            return data

        await questions.send_all(name + b"\n")
        received = bytearray()
        while (end := received.find(b"\n")) < 0:
            received += await more()
        header = bytes(received[:end]).split()
        if not header[-1].isdigit():
            return None
        while self._with_content and len(received) < end + int(header[-1]) + 2:
            received += await more()
        return header, bytes(received[end + 1 : -1])

    def _start(self) -> tuple[trio.lowlevel.FdStream, trio.lowlevel.FdStream]:
        with contextlib.ExitStack() as until_done:
            child = until_done.enter_context(self._runner.started(self._location, self._command))
            self._pipes = _stream(child.stdin, until_done), _stream(child.stdout, until_done)
            assert child.stderr
            until_done.enter_context(child.stderr)
            self._until_idle = trio.CancelScope()
            trio.lowlevel.spawn_system_task(_end_when_idle, self._until_idle, until_done.pop_all())
        return self._pipes

    def _end(self) -> None:
        self._pipes = None
        self._until_idle.cancel()


def _stream(pipe: IO[bytes] | None, until_done: contextlib.ExitStack) -> trio.lowlevel.FdStream:
    assert pipe
    stream = trio.lowlevel.FdStream(os.dup(pipe.fileno()))
    until_done.callback(stream.close)
    pipe.close()
    return stream


async def _end_when_idle(until_idle: trio.CancelScope, child: contextlib.ExitStack) -> None:
    with contextlib.suppress(OSError), child, until_idle:
        await trio.sleep_forever()
