"""What each daemon of a mount gets from the keeper, and so from the daemons before it."""

import time
from dataclasses import dataclass, field

from ccsfs.base.linux import syscalls
from ccsfs.workspace.kernel.notifier import NotifierProcess


@dataclass
class Inheritance:
    """All are descriptors or plain numbers, since a restart hands them to another release."""

    notifier: NotifierProcess
    name_logs: list[int]
    handle_table: int
    settings: int  # Holds the last good settings.
    notes: int
    held_files: dict[int, int] = field(default_factory=dict)  # By handle: those that a path may not reach again.
    earlier_daemons: int = 0
    ended_at: float = 0.0  # When the last of them did, by the monotonic clock.
    mounted_ns: int = field(default_factory=time.time_ns)

    @classmethod
    def new(cls, notifier: NotifierProcess) -> "Inheritance":
        *name_logs, handle_table, settings, notes = (syscalls.memory_file("ccsfs") for _ in range(5))
        return cls(notifier, name_logs, handle_table, settings, notes)

    def descriptors(self) -> list[int]:
        lines = self.notifier.notices, self.notifier.events
        return [*lines, *self.name_logs, self.handle_table, self.settings, self.notes, *self.held_files.values()]
