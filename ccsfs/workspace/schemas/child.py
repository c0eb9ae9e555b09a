"""The daemon's end of the validating process, which starts at the first question."""

import contextlib
import marshal
import os
import socket
import subprocess
import sys
from typing import Any, Final

import trio

_PATIENCE_SECONDS: Final = 300.0  # It keeps its own limit; this is for one that has been stopped.
_START = "import sys; sys.path[:] = sys.argv[1:]; from ccsfs.workspace.schemas.worker import main; main()"


class Child:
    def __init__(self) -> None:
        """A rename that waits for the child holds its folder's lock. `own_code` has led these paths past the mount."""
        paths = [*filter(os.path.isabs, sys.path), os.path.dirname(sys.modules["ccsfs"].__path__[0])]
        self._command = [sys.executable, "-I", "-S", "-c", _START, *paths]
        self._running: tuple[subprocess.Popen[bytes], trio.SocketStream] | None = None
        self._turn = trio.Lock()

    async def ask(self, question: Any) -> Any:
        """Raises OSError. If one that had answered before is dead or dying, its successor gets the question."""
        async with self._turn:
            if self._running:
                with contextlib.suppress(OSError):
                    return await self._exchange(question)
            return await self._exchange(question)

    async def _exchange(self, question: Any) -> Any:
        try:
            with trio.fail_after(_PATIENCE_SECONDS):
                _, stream = self._running = self._running or self._start()
                data = marshal.dumps(question)
                await stream.send_all(len(data).to_bytes(4) + data)
                size = int.from_bytes(await _receive(stream, 4))
                return marshal.loads(await _receive(stream, size))
        except BaseException as problem:
            self._end()
            if isinstance(problem, trio.TooSlowError | trio.BrokenResourceError):
                raise OSError("it gave no answer") from None
            raise

    def _start(self) -> tuple[subprocess.Popen[bytes], trio.SocketStream]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            line = theirs.fileno()
            process = subprocess.Popen(self._command, stdin=line, stdout=line, cwd="/", start_new_session=True)
            return process, trio.SocketStream(trio.socket.from_stdlib_socket(ours.dup()))

    def _end(self) -> None:
        if self._running:
            (process, stream), self._running = self._running, None
            stream.socket.close()
            process.kill()
            trio.lowlevel.start_thread_soon(process.wait, lambda _: None)


async def _receive(stream: trio.SocketStream, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := await stream.receive_some(size - len(data))):
            raise trio.BrokenResourceError
        data += more
    return data
