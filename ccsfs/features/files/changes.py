"""What changed between two versions, as plain data: a diff, the file, or the reason why there is neither."""

from typing import NamedTuple

from ccsfs.base import pacing
from ccsfs.features.files import events
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.files import Change
from coordinator.rules.model import ABSENT, KEPT_BYTES, File, Version
from coordinator.state.coordinator import Coordinator
from coordinator.text import diffs
from coordinator.text.decoding import has_lines, in_utf8, is_binary, is_wide


class Base(NamedTuple):
    """The version that a diff starts from."""

    digest: bytes
    number: int | None
    name: str = "older"  # For one without a number.

    @classmethod
    def known_by(cls, digest: bytes, coordinator: Coordinator, file: File) -> "Base":
        versions = events.recent_versions(coordinator, file)
        return cls(digest, next((version.number for version in versions if version.digest == digest), None))


def without_text(kind: str, version: Version, base: Base | None = None) -> Change:
    return {
        "kind": kind,
        "from_version": (base.number or None) if base else None,
        "to_version": version.number or None,
        "base_kept": None,
        "text": None,
    }


async def describe(
    coordinator: Coordinator, path: bytes, base: Base | None, version: Version, new: bytes | None, shortest: bool
) -> Change:
    """`new` is the content of `version`, if that is at hand. With `shortest`, the file may stand in for a diff."""
    if kind := _why_no_text(base, version, new):
        return without_text(kind, version, base)
    assert new is not None
    change, new = without_text("file", version, base), in_utf8(new)
    old = None
    if base and base.digest != ABSENT:
        old = coordinator.contents.get(base.digest)
        change["base_kept"] = old is not None
    if base and old is not None and not _is_unreadable(old):
        old_title = diffs.title(b"a/" + path, f"v{base.number}" if base.number else base.name)
        new_title = diffs.title(b"b/" + path, f"v{version.number}")
        diff = await pacing.in_thread(lambda: diffs.unified(in_utf8(old), new, old_title, new_title))
        if diff and (not shortest or len(diff) <= len(new)):  # Only the encoding may have changed.
            return {**change, "kind": "diff", "text": as_text(diff)}
    return {**change, "text": as_text(new)}


def _is_unreadable(data: bytes) -> bool:
    return not has_lines(in_utf8(data)) if is_wide(data) else is_binary(data)


def _why_no_text(base: Base | None, version: Version, new: bytes | None) -> str | None:
    if version.digest == ABSENT:
        return "deleted"
    if base and base.digest == version.digest:
        return "unchanged"
    if version.size > KEPT_BYTES:
        return "too big"
    if version.binary or (new and _is_unreadable(new)):
        return "binary"
    return "not kept" if new is None else None
