"""The comparison of a save's bytes with the versions that it may have been made from."""

import time
from typing import Self

from coordinator.rules import old_buffer, staleness
from coordinator.rules.agents import Agent
from coordinator.rules.model import File
from coordinator.state import drafts
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator

_EVERY_WRITE_BYTES = 1 << 15


class Suspicion:
    def __init__(
        self, doubt: staleness.Doubt, present: bytes, older: list[bytes], file: File, coordinator: Coordinator
    ) -> None:
        self.version, self.older_digests = doubt
        self.present = present
        self.older = older
        self._file = file
        self._coordinator = coordinator
        self._compared_bytes = 0

    @classmethod
    def of(cls, agent: Agent, file: File, coordinator: Coordinator) -> Self | None:
        """None where the rules see no reason to compare, or the versions were not kept."""
        doubt = staleness.doubt(agent.heir() or agent, file, time.time())
        return cls.about(doubt, file, coordinator) if doubt else None

    @classmethod
    def about(cls, doubt: staleness.Doubt, file: File, coordinator: Coordinator) -> Self | None:
        present = coordinator.contents.get(doubt.present.digest)
        older = [data for digest in doubt.older if (data := coordinator.contents.get(digest))]
        return cls(doubt, present, older, file, coordinator) if present and older else None

    def is_confirmed_by(self, whole: bytes) -> bool:
        """To save a merged draft again is no revert, since the file never held that."""
        if whole in self.older and drafts.merge_of(self._coordinator, self._file, digest_of(whole)):
            return True
        return old_buffer.made_from_older(whole, self.present, self.older)

    def is_confirmed_early_by(self, start: bytearray) -> bool:
        """Looks at a big file only each time it has doubled, so that the work stays linear."""
        if max(len(start), len(self.present)) > _EVERY_WRITE_BYTES and len(start) < 2 * self._compared_bytes:
            return False
        self._compared_bytes = len(start)
        return old_buffer.begun_from_older(bytes(start), self.present, self.older)
