"""What may look different through the mount, collected for git's file system monitor once that has been asked."""

from dataclasses import dataclass, field
from typing import Final

from ccsfs.workspace.nodes import Folder, Node

MOST_CHANGES: Final = 100_000

Subject = Node | tuple[Folder, bytes]


@dataclass(eq=False, slots=True)
class ChangeFeed:
    subjects: set[Subject] = field(default_factory=set)
    trees: set[tuple[Folder, bytes]] = field(default_factory=set)  # Names of folders that came, went or moved.
    unwatched: set[bytes] = field(default_factory=set)  # The prefixes of folders whose watch has ended.
    linked: set[Node] = field(default_factory=set)  # Files that the kernel was shown with several links.

    def is_full(self) -> bool:
        return len(self.subjects) + len(self.unwatched) + len(self.linked) > MOST_CHANGES
