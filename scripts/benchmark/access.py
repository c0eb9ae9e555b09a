"""How a worker reads and saves a small file: by system calls, or through the API of ccsfs or agent-coherence.

As a program, it is the process that holds agent-coherence's coordinator.
"""

import errno
import os
import sys
from collections.abc import Callable

REFUSALS = (errno.EAGAIN, errno.ESTALE)
_TOO_BUSY = ("HTTP 503", "Broken pipe")  # Its coordinator has turned the request away unread.


class Files:
    def read(self, path: str) -> bytes:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 1 << 16)
        finally:
            os.close(fd)

    def write(self, path: str, content: bytes) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        try:
            os.write(fd, content)
        finally:
            os.close(fd)

    def replace(self, path: str, content: bytes) -> None:
        self.write(f"{path}.tmp", content)
        os.rename(f"{path}.tmp", path)

    def update(self, path: str, change: Callable[[bytes], bytes]) -> bool:
        """False if it was refused."""
        try:
            self.write(path, change(self.read(path)))
        except OSError as problem:
            if problem.errno not in REFUSALS:
                raise
            return False
        return True


class Volume:
    """The first one in a folder starts the coordinator in its own process, on 127.0.0.1; later ones attach to it."""

    def __init__(self, root: str) -> None:
        from ccs.adapters.coherent_volume import CoherentVolume
        from ccs.core.exceptions import CasRetriesExhausted, CoherenceError, StaleView, ViewWedged

        self._volume = CoherentVolume(root, managed=("round-*/**",))
        self._refusals = (CasRetriesExhausted, StaleView, ViewWedged)
        self._failure = CoherenceError
        self.read, self.write_cas = self._volume.read, self._volume.write_cas
        self.read_with_version = self._volume.read_with_version
        self.write = self.replace = self._volume.write  # It always saves by rename.

    def update(self, path: str, change: Callable[[bytes], bytes]) -> bool:
        """`write` is not meant for writers that race; `write_cas` is."""
        try:
            self._volume.write_cas(path, change)
        except self._refusals:
            return False
        except self._failure as problem:
            if not any(sign in str(problem) for sign in _TOO_BUSY):
                raise
            return False
        return True

    def publish(self, writes: dict[str, bytes], versions: dict[str, int]) -> dict[str, int]:
        return self._volume.atomic_publish([(path, versions[path], content) for path, content in writes.items()])


class Library:
    """ccsfs's Python API, in the shape of `Volume`."""

    def __init__(self, root: str) -> None:
        import ccsfs

        self._workspace = ccsfs.Workspace(root, agent="bench")
        self.write_cas = self._workspace.write_cas

    def read(self, path: str) -> bytes:
        return self._workspace.read(path).data

    def read_with_version(self, path: str) -> tuple[bytes, int]:
        file = self._workspace.read(path)
        return file.data, file.version

    def publish(self, writes: dict[str, bytes], versions: dict[str, int]) -> dict[str, int]:
        return self._workspace.atomic_publish(writes, expected=versions).versions


def library(system: str, root: str) -> Library | Volume:
    return Volume(root) if system == "agent-coherence" else Library(root)


def access(system: str, root: str) -> Files | Volume:
    return Volume(root) if system == "agent-coherence" else Files()


if __name__ == "__main__":
    volume = Volume(sys.argv[1])
    print("ready", flush=True)
    sys.stdin.read()
