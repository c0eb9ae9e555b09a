"""The versions that a save may have been made from. The old-buffer check and a merge compare its bytes with them."""

from collections.abc import Callable, Sequence
from typing import Self

from msgspec import Struct

from coordinator.rules.model import Reason, Version
from coordinator.rules.ownership import Work


class Bases(Struct):
    version: Version  # The one that the save replaces.
    present: bytes  # Its content.
    digests: tuple[bytes, ...]  # Of the older versions, oldest first.
    older: dict[bytes, bytes]  # The content of those that are kept.
    unread: Sequence[Work] = ()  # Others' changes that the writer has had only a glance at.
    reason: Reason | None = None  # Once it is known that the save was made from an older version.

    @classmethod
    def load(
        cls,
        version: Version,
        digests: Sequence[bytes],
        content: Callable[[bytes], bytes | None],
        unread: Sequence[Work] = (),
    ) -> Self | None:
        """None if there is nothing to compare, or the replaced version is not kept."""
        older = {digest: data for digest in digests if (data := content(digest))}
        present = content(version.digest) if (older or unread) and version.size else None
        return cls(version, present, tuple(digests), older, unread) if present else None
