"""Checked files: what may arrive at a path that has a schema, other than by a save in place."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from ccsfs.base import retry
from ccsfs.engine.refusals import Draft, Refused
from ccsfs.engine.suspicion import Suspicion
from ccsfs.workspace import walk
from ccsfs.workspace.backing import MISSING, stamp, write_all
from ccsfs.workspace.schemas.syntaxes import syntax_of
from ccsfs.workspace.schemas.validator import MOST_BYTES, read_to_check
from ccsfs.workspace.settings import Settings
from coordinator.rules import staleness
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Step, Use
from coordinator.rules.model import ABSENT, Act, Extent, File, Reason, Version

if TYPE_CHECKING:
    from ccsfs.engine.core import Guard
    from ccsfs.engine.save import Save

NOT_REGULAR: Final = "is not a regular file, as one with a schema must be"
_HIDES_FILES = "is a symlink in the place of a folder of checked files, which would go unchecked"


def misplaced(settings: Settings, path: bytes) -> str | None:
    """The objection to anything but a regular file."""
    return NOT_REGULAR if settings.schema_for(path) else _HIDES_FILES if _is_on_the_way(settings, path) else None


def _is_on_the_way(settings: Settings, path: bytes) -> bool:
    return any(rule.glob.leads_through(path) for rule in settings.checked)


class Checks:
    """An objection is a clause about the content. Where that is None, it stands for anything but a regular file."""

    def __init__(self, guard: "Guard") -> None:
        self._guard = guard
        self.begun: dict[File, Version | None] = {}
        """Files that are empty for a save that is not judged yet, each with the version that a refusal puts back."""

    def covers(self, path: bytes) -> bool:
        return self._guard.settings.current.schema_for(path) is not None

    def objection(self, path: bytes, data: bytes | None) -> str | None:
        """May raise `Retry`."""
        schema = self._guard.settings.current.schema_for(path)
        if schema is None or data is None:
            return self._misplaced(path, data)
        return self._guard.schemas.verdict(schema, data, syntax_of(path))

    async def objection_to_file(self, path: bytes, source: bytes) -> str | None:
        """To what is at `source` now."""
        try:
            data = self._read(source)
        except OSError as problem:
            return None if problem.errno in MISSING else f"cannot be read to be checked ({problem.strerror})"
        schema = self._guard.settings.current.schema_for(path)
        if schema is None or data is None:
            return self._misplaced(path, data)
        return await self._guard.schemas.judge(schema, data, syntax_of(path))

    def _misplaced(self, path: bytes, data: bytes | None) -> str | None:
        return misplaced(self._guard.settings.current, path) if data is None else None

    def files_in(self, folder: bytes, new_name: bytes | None = None) -> Iterator[tuple[bytes, bytes | None]]:
        """The entries that a schema may be about, each with its path if the folder had that name and one is."""
        new_name, settings = folder if new_name is None else new_name, self._guard.settings.current

        def moved(path: bytes) -> bytes:
            return new_name + path[len(folder) :]

        def enters(path: bytes) -> bool:
            return any(rule.glob.reaches_into(moved(path)) for rule in settings.checked)

        for path, is_folder in walk.below(self._guard.backing, folder, enters):
            matters = not is_folder and misplaced(settings, moved(path))
            yield path, moved(path) if matters else None

    def check_special(self, thread: int, path: bytes, mode: int) -> None:
        """Before a symlink or another node is made. A regular file that is made so is empty."""
        if objection := self.objection(path, b"" if stat.S_ISREG(mode) else None):
            self._refuse(thread, path, objection, None)

    def check_arrival(self, thread: int, source: bytes, target: bytes) -> None:
        """Before a file or a folder gets the name `target`, by a rename or a link."""
        backing = self._guard.backing
        if backing.is_folder(source):
            return self._check_folder(thread, source, target)
        self._wait_for_writers(thread, source)
        if misplaced(self._guard.settings.current, target) and self._settle(source):
            for data in *(bytes(save.stage.data) for save in self._saves(source) if save.stage), self._read(source):
                if objection := self.objection(target, data):
                    self._refuse(thread, target, objection, data)
        return None

    def _check_folder(self, thread: int, source: bytes, target: bytes) -> None:
        moves = [(old, new) for old, new in self.files_in(source, target) if new]
        stamps = tuple(stamp(status) if (status := self._settle(old)) else None for old, _ in moves)

        async def first_objection() -> tuple[bytes, bytes, str] | None:
            for old, new in moves:
                if objection := await self.objection_to_file(new, old):
                    return old, new, objection
            return None

        if moves and (found := retry.answer(("folder", source, tuple(moves), stamps), first_objection)):
            self._refuse(thread, found[1], found[2], self._read(found[0]))

    def _wait_for_writers(self, thread: int, path: bytes) -> None:
        """Another's save must not be cut short. One's own may be out of sight, and has to move with its file."""
        guard, saves = self._guard, self._saves(path)
        node, agent = guard.nodes.find(path), guard.processes.agent(thread) if saves else None
        if node and agent and (file := guard.file(path)):
            guard.take_turn(agent, node, file, Use.REWRITE, Step.CHANGE, Act.MOVE, errno.EAGAIN)
            self._settle(path)

    def _settle(self, path: bytes) -> os.stat_result | None:
        """What is staged for a file goes to the disk first, to be judged with it."""
        for save in self._saves(path):
            save.give_way()
        return self._guard.backing.probe(path)

    def _saves(self, path: bytes) -> list["Save"]:
        node = self._guard.nodes.find(path)
        return [handle.save for handle in node.handles if handle.save and handle.save.stage] if node else []

    def _read(self, path: bytes) -> bytes | None:
        backing = self._guard.backing
        is_regular = stat.S_ISREG(backing.using(path, os.fstat).st_mode)
        return backing.using(path, read_to_check, os.O_RDONLY | os.O_NONBLOCK) if is_regular else None

    def _refuse(self, thread: int, path: bytes, objection: str, data: bytes | None) -> None:
        guard, agent = self._guard, self._guard.processes.agent(thread)
        if agent is None:
            return
        file = guard.inspect(path) or File(path)
        removed = self.just_removed(agent, file)
        if removed and (sides := self.sides(file, removed)) and guard.backing.probe(path) is None:
            guard.put_back(agent, [file], sides, lambda: self._write_new(path, sides.present, removed.mode))
        raise self.refusal(agent, file, objection, data)

    def refusal(
        self, agent: Agent, file: File, objection: str, data: bytes | None, act: Act = Act.OVERWRITE
    ) -> Refused:
        draft = Draft(data, Extent.START if data and len(data) > MOST_BYTES else Extent.WHOLE, ())
        return self._guard.refusals.refuse(
            agent, file, act, Reason.INVALID, errno.EINVAL, draft=draft, detail=objection
        )

    @staticmethod
    def just_removed(agent: Agent, file: File) -> Version | None:
        """What `agent` took away as the first step of the save that it is making."""
        version, removed = file.version, file.removed
        is_own = version.digest == ABSENT and version.label == agent.label
        is_recent = time.time() - version.time < staleness.JUST_REMOVED_SECONDS
        return removed if is_own and is_recent and removed and removed.size and stat.S_ISREG(removed.mode) else None

    def sides(self, file: File, removed: Version) -> Suspicion | None:
        """What it takes to put that version back."""
        coordinator = self._guard.coordinator
        data = coordinator.contents.get(removed.digest)
        return Suspicion(staleness.Doubt(removed, ()), data, [], file, coordinator) if data else None

    def _write_new(self, path: bytes, data: bytes, mode: int) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        fd = self._guard.backing.open(path, flags, stat.S_IMODE(mode))
        try:
            write_all(fd, data, 0)
        finally:
            os.close(fd)
