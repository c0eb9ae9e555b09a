"""What takes the place of the parts that need the real time, real processes, git or a mount.

Each has only the methods that the verdict and the commit call, and none of the real part's state.
"""

from typing import Final

from ccsfs.simulator.disk import Disk
from ccsfs.workspace.classes import Classification, Classifier, classification
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.git import Git
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Node, Nodes
from ccsfs.workspace.processes import Processes
from coordinator.rules.agents import Agent
from coordinator.rules.model import TICKS_PER_SECOND, File, Moment, Now
from coordinator.store.interface import StoreError

EPOCH: Final = 1_000_000.0


class VirtualClock(Clock):
    def __init__(self, step_ticks: int) -> None:
        """It moves by `step_ticks` whenever it is read."""
        self._step_ticks = step_ticks
        self._ticks = 0

    def now(self) -> Now:
        return Now(self.time(), Moment(self._ticks, 0))

    def time(self) -> float:
        self._ticks += self._step_ticks
        return EPOCH + self._ticks / TICKS_PER_SECOND

    def wait(self, seconds: float) -> None:
        self._ticks += int(seconds * TICKS_PER_SECOND)


class ScriptedGit(Git):
    def __init__(self, disk: Disk) -> None:
        self._texts = disk
        self.committed_texts: set[str] = set()
        self.unmerged_paths: set[str] = set()
        self._head: dict[str, str] = {}

    def commit(self) -> None:
        """Of all files."""
        self._head = dict(self._texts)
        self.committed_texts.update(self._head.values())

    def committed(self, path: bytes, data: bytes | None) -> bool:
        return (self._texts.get(path.decode()) if data is None else data.decode()) in self.committed_texts

    def has_autostash(self, path: bytes) -> bool:
        return False

    def in_repository(self, path: bytes) -> bool:
        return bool(self.committed_texts)

    def at_head(self, path: bytes) -> bytes | None:
        return self._head.get(path.decode(), "").encode()

    def is_changed(self, path: bytes, mtime: float, size: int, data: bytes | None, also_untracked: bool) -> bool:
        return False

    def unmerged(self, path: bytes) -> bool:
        return path.decode() in self.unmerged_paths


class ScriptedProcesses(Processes):
    """The workspace tells the coordinator of each start and end itself. There are no pipelines."""

    def __init__(self) -> None:
        pass

    def reap(self) -> None:
        pass

    def drain_pipeline(self, agent: Agent, file: File) -> bool:
        return False


class FixedClasses(Classifier):
    """Files under out/ are derived, and all others are guarded."""

    def __init__(self) -> None:
        pass

    def of(self, path: bytes, product: bool = False) -> Classification:
        return classification.PRODUCT_BY_NAME if path.startswith(b"out/") else classification.ORDINARY

    def untouched_folder(self, path: bytes) -> bool:
        return False

    def changed(self, path: bytes) -> None:
        pass


class NoKernel(KernelCache):
    def __init__(self) -> None:
        pass

    def changed(self, path: bytes, keeps_pages: bool = False) -> None:
        pass


class NoNodes(Nodes):
    def __init__(self) -> None:
        pass

    def find(self, path: bytes) -> Node | None:
        return None


class NoBallast(DiskSpace):
    def __init__(self) -> None:
        pass

    def drop_ballast(self, problem: StoreError) -> bool:
        return False
