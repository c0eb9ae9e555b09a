"""What may look different through the mount, collected for git's file system monitor once that has been asked."""

from typing import Final

from msgspec import Struct, field

from ccsfs.workspace.nodes import Folder

MOST_CHANGES: Final = 100_000

Name = tuple[Folder, bytes]
"""Unlike a path it follows its folder's moves, and unlike a node it stays when the kernel forgets the file."""


class ChangeFeed(Struct, eq=False):
    names: set[Name] = field(default_factory=set)
    trees: set[Name] = field(default_factory=set)  # Names of folders that came, went or moved.
    unwatched: set[bytes] = field(default_factory=set)  # The prefixes of folders whose watch has ended.
    linked: set[Name] = field(default_factory=set)  # Files that the kernel was shown with several links.

    def is_full(self) -> bool:
        return len(self.names) + len(self.unwatched) + len(self.linked) > MOST_CHANGES
