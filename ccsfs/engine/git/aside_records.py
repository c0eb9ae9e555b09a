"""Stores which versions git has put aside, so that the next mount can put back what a killed daemon could not."""

import logging
import math
from collections.abc import Iterator
from typing import Final

import msgspec

from coordinator.rules.model import Cause, File, Version
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Batch, Entry, StoreError

log = logging.getLogger(__name__)

_KIND: Final = "aside"


class AsideRecords:
    """For each path, the numbers of those versions, oldest first."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._paths: dict[File, bytes] = {}  # Under which each is stored.
        coordinator.git_commands.on_aside = self.store
        coordinator.on_folder_move.append(self._follow_folder)

    def left(self) -> Iterator[tuple[File, list[int]]]:
        """What the last mount has left. A record stays until its file is passed to `store`."""
        for path, record in self._coordinator.store.records(_KIND):
            self._paths[file := self._coordinator.files.get(path)] = path
            yield file, msgspec.json.decode(record, type=list[int])

    def versions(self, file: File, numbers: list[int]) -> list[Version]:
        """There are none if anybody but the command that put them aside has changed the file since."""
        store, entries = self._coordinator.store, list[Entry]()
        while not entries or entries[-1].number > numbers[0]:
            if not (page := store.versions(file.path, entries[-1].number if entries else None, math.inf)):
                return []
            entries += page
        versions = [self._coordinator.files.version_from(one) for one in entries[::-1] if one.number >= numbers[0]]
        since = [one for one in versions[1:] if one.cause is not Cause.PUT_BACK]
        if len({one.label for one in since}) > 1 or any(one.cause is Cause.FOREIGN for one in since):
            return []
        return [one for one in versions if one.number in numbers]

    def store(self, file: File) -> None:
        batch, holder = Batch(), self._coordinator.git_commands.aside.get(file)
        if (path := self._paths.pop(file, None)) and not (holder and path == file.path):
            batch.records.append((_KIND, path, None))
        if holder:
            self._paths[file] = file.path
            numbers = [aside.version.number for aside in holder.aside[file]]
            batch.records.append((_KIND, file.path, msgspec.json.encode(numbers)))
        try:
            self._coordinator.store.write(batch)
        except StoreError as problem:
            log.error("the work that git has put aside is not noted for the next mount: %s", problem)

    def _follow_folder(self, _source: bytes, _target: bytes) -> None:
        for file in [file for file, path in self._paths.items() if path != file.path]:
            self.store(file)
