"""The protocol's vocabulary: files, their versions, and what agents have seen of them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from coordinator.agents import Agent

ABSENT = b""
"""The digest of a file that does not exist."""

KEPT_BYTES = 16 << 20
"""Larger content is known by its inode, size and times, and is not kept."""


class FileClass(StrEnum):
    GUARDED = "guarded"
    DERIVED = "derived"
    UNTOUCHED = "untouched"
