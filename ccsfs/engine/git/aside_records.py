"""Stores which versions git has put aside, so that the next mount can put back what a killed daemon could not."""

import itertools
import logging
from collections.abc import Iterator
from typing import Final

import msgspec

from coordinator import tuning
from coordinator.rules.model import Cause, File, Version
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Batch, StoreError

log = logging.getLogger(__name__)

_KIND: Final = "aside"


class AsideRecords:
    """For each path, the digests of those versions, oldest first."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._paths: dict[File, bytes] = {}  # Under which each is stored.
        coordinator.git_commands.on_aside = self.store
        coordinator.on_folder_move.append(self._follow_folder)

    def left(self) -> Iterator[tuple[File, list[bytes]]]:
        """What the last mount has left. A record stays until its file is passed to `store`."""
        for path, record in self._coordinator.store.records(_KIND):
            self._paths[file := self._coordinator.files.get(path)] = path
            yield file, msgspec.json.decode(record, type=list[bytes])

    def versions(self, file: File, digests: list[bytes]) -> list[Version]:
        """None if anybody but the command that put them aside has changed the file since."""
        history = list(itertools.islice(self._coordinator.files.history(file), tuning.MOST_VERSIONS))
        found = [next((one for one in history if one.digest == digest), None) for digest in digests]
        versions = list(filter(None, found))
        since = history[: max(map(history.index, versions), default=0)]
        if any(one.cause in (Cause.FOREIGN, Cause.FOUND) or one.is_from_elsewhere for one in since):
            return []
        return versions if len({one.label for one in since if one.cause is not Cause.PUT_BACK}) == 1 else []

    def store(self, file: File) -> None:
        batch, holder = Batch(), self._coordinator.git_commands.aside.get(file)
        if (path := self._paths.pop(file, None)) and not (holder and path == file.path):
            batch.records.append((_KIND, path, None))
        if holder:
            self._paths[file] = file.path
            digests = [aside.version.digest for aside in holder.aside[file]]
            batch.records.append((_KIND, file.path, msgspec.json.encode(digests)))
        try:
            self._coordinator.store.write(batch)
        except StoreError as problem:
            log.error("the work that git has put aside is not noted for the next mount: %s", problem)

    def _follow_folder(self, _source: bytes, _target: bytes) -> None:
        for file in [file for file, path in self._paths.items() if path != file.path]:
            self.store(file)
