"""Applies the change between two versions of a file to a third. With the two swapped, that reverts it."""

import stat
from collections.abc import Callable

from ccsfs.features.history.items import State
from ccsfs.features.history.plan import why_not_kept
from ccsfs.workspace.content import content_of
from coordinator.rules.model import ABSENT, NOTHING, Content
from coordinator.text import decoding
from coordinator.text.merging import merge

Read = Callable[[Content], bytes | None]


class Collision(Exception):
    """Its text says where or why."""


class NotKept(Collision):
    pass


def cherry_pick(start: State, end: State, onto: State, read: Read) -> State:
    """Makes the change from `start` to `end` in `onto`. A later name, mode or deletion stands."""
    location = end.location if onto.location == start.location else onto.location
    return State(location, cherry_pick_content(start.content, end.content, onto.content, read))


def _kind(content: Content) -> tuple[bytes, int]:
    return content.digest, stat.S_IFMT(content.mode)


def cherry_pick_content(start: Content, end: Content, onto: Content, read: Read) -> Content:
    if _kind(start) == _kind(end) or _kind(onto) == _kind(end):
        content = onto
    elif _kind(onto) == _kind(start):
        content = end
    elif onto.digest == ABSENT:
        return NOTHING
    elif start.digest == ABSENT:
        raise Collision("another file has taken its place")
    else:
        data = _merged(start, end, onto, read)
        content = content_of(data, onto.mode)
    if len({stat.S_IFMT(one.mode) for one in (start, end, onto)}) > 1:
        return content
    return content._replace(mode=end.mode if onto.mode == start.mode else onto.mode)


def _merged(start: Content, end: Content, onto: Content, read: Read) -> bytes:
    if not all(stat.S_ISREG(one.mode) for one in (start, end, onto) if one.digest != ABSENT):
        raise Collision("a symlink cannot be merged")
    base, theirs, ours = (data_of(one, read) for one in (start, end, onto))
    texts, encode = decoding.all_in_utf8(base, theirs, ours)
    if (data := _between_appends(*texts)) is not None:
        return encode(data)
    if end.digest == ABSENT:
        raise Collision("removing it would take the later changes with it")
    merged = merge(base, ours, theirs)
    if merged.data is None:
        lines = ", ".join(str(conflict.ours.line) for conflict in merged.conflicts[:5])
        plural = "s" * (len(merged.conflicts) > 1)
        raise Collision(f"the changes collide at line{plural} {lines}" if lines else "it has no lines to merge")
    return merged.data


def data_of(content: Content, read: Read) -> bytes:
    data = read(content)
    if data is None:
        raise NotKept(why_not_kept(content))
    return data


def _between_appends(base: bytes, theirs: bytes, ours: bytes) -> bytes | None:
    """Lines that were added to the end one after another touch, yet each can go, or come, without the others."""
    shorter, longer = sorted((base, theirs), key=len)
    is_append = longer.startswith(shorter) and all(text[-1:] in (b"", b"\n") for text in (base, theirs, ours))
    if not (is_append and decoding.has_lines(longer)):
        return None
    if base is longer:
        return theirs + ours[len(base) :] if ours.startswith(base) else None
    return ours + theirs[len(base) :] if base.startswith(ours) else None
