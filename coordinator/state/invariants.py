"""The properties of formal/ that a journal can confirm, checked one entry at a time.

    MonotonicVersion    a file's version numbers only rise
    SingleWriter        nobody amends a version after another writer has made the next
    NoLostUpdate        a change replaces the very content that its writer had seen, and keeps what others have
                        changed since its writer's last look
    NoPartialPublish    no other commit comes between the entries of one, and no crash has left one in part

Nothing here uses the verdict, so that a fault in it cannot hide itself.
"""

import itertools
import re
import stat
from collections.abc import Callable, Container
from enum import StrEnum
from typing import Final, NamedTuple

from coordinator import tuning
from coordinator.rules import conversations, knowledge, ownership, views
from coordinator.rules.agents import GITS, Agent
from coordinator.rules.model import File, FileClass
from coordinator.store.history import Row

_DIGEST_BYTES: Final = 16
_MOST_LINES: Final = 200  # Of one change. Each costs a search.
_LAYOUT: Final = b" \t\r\n\f\v\0,;()'`\"\xef\xbb\xbf"
_WORD: Final = re.compile(rb"\w")


class Invariant(StrEnum):
    MONOTONIC_VERSION = "MonotonicVersion"
    SINGLE_WRITER = "SingleWriter"
    NO_LOST_UPDATE = "NoLostUpdate"
    NO_PARTIAL_PUBLISH = "NoPartialPublish"


class Violation(NamedTuple):
    invariant: Invariant
    row: Row
    previous: Row  # The entry that it does not fit, or itself if it has not landed.


def basis_of(agent: Agent, file: File, facts: ownership.Facts, now: float, removes: bool = False) -> bytes | None:
    """The digest of what `agent` takes the file to hold, as it sets out to replace that. None if no view binds it.

    After a mere glance, two more digests follow: of the content that it knew before, and of what others made of that.
    """
    version, agent = file.version, agent.heir() or agent
    if file.kind is not FileClass.GUARDED or not version.size or stat.S_ISLNK(version.mode) or agent.role in GITS:
        return None
    found = views.judged_by(agent, file, now)
    if found is None:
        return None
    digest = found[1].digest
    if digest == version.digest:
        return digest + _unread_change(agent, file, facts, now, removes)
    if ownership.is_restored_output(version, digest, facts):
        return None
    is_binding = views.was_ever_shown(agent, file) and not views.lacks_only_own_appends(agent, file, *found)
    return digest if is_binding and (found[1].buffer or not (version.is_output or agent.is_person)) else None


def without_glance(basis: bytes | None) -> bytes | None:
    """For a save that is not whole yet, or that was made from the present version."""
    return basis and basis[:_DIGEST_BYTES]


def _unread_change(agent: Agent, file: File, facts: ownership.Facts, now: float, removes: bool) -> bytes:
    """The digests before and after the first run of others' versions since the writer's last look or first view."""
    present, known = file.version, knowledge.last_known(agent, file, now)
    if not known or known == present.digest or agent.is_person or ownership.is_output(present, agent, facts):
        return b""
    found = views.judged_by(agent, file, now)
    if found and any(one.key in found[1].feeds for one in agent.lineage()):
        return b""  # Its pipeline has read the present version.
    if present.other_path and facts.present(present.other_path).size:
        return b""  # It may be a backup of a file that is still there.
    author = conversations.conversation_of(present.authors[-1]) if present.authors else None
    if author and conversations.is_subagent(author) and conversations.conversation_of(agent):
        return b""  # A main conversation may discard that.
    changed = None
    for version in itertools.islice(facts.versions(file), tuning.MOST_VERSIONS):
        if version.digest == known:
            return known + changed if changed else b""
        is_spared = removes and ownership.has_ended(version, facts, now)  # Such work may be removed unread.
        is_guarded = not is_spared and ownership.is_anothers(agent, version, facts, now)
        changed = (changed or version.digest) if is_guarded else None
    return b""


def _undoes(known: bytes, changed: bytes, present: bytes, save: bytes) -> bool:
    """Does `save` drop a line that the change from `known` added, or put one that it removed back in its place?

    Only beyond doubt: a text has a line if it has its characters anywhere, in whatever layout.
    """
    old, new, now, saved = ([_squeezed(line) for line in text.split(b"\n")] for text in (known, changed, present, save))
    in_old, in_new, in_present, in_save = (b"".join(lines) for lines in (old, new, now, saved))
    dropped = (set(new) & set(now)).difference(old, saved)
    if any(_WORD.search(line) and line not in in_old and line not in in_save for line in sorted(dropped)[:_MOST_LINES]):
        return True
    removed, places = set(old).difference(new, now), _places(old) & _places(saved)
    put_back = sorted({line for _, line, _ in places if line in removed})[:_MOST_LINES]
    return any(_WORD.search(line) and line not in in_new and line not in in_present for line in put_back)


def _squeezed(line: bytes) -> bytes:
    return line.translate(None, _LAYOUT)


def _places(lines: list[bytes]) -> set[tuple[bytes, bytes, bytes]]:
    """Each line with the nearest before and after it that are not blank."""
    lines = [b"", *filter(None, lines), b""]
    return set(zip(lines, lines[1:], lines[2:], strict=False))


class Checker:
    """Takes the journal's entries in order. A history may have lost its old end, so its first is taken on trust."""

    def __init__(self, content: Callable[[bytes], bytes | None], unlanded: Container[int] = ()) -> None:
        """`unlanded` has the ids of entries that recovery could not put on the disk."""
        self._unlanded = unlanded
        self._content = content
        self.steps = 0
        self.versions = 0
        self.confirmed = 0
        """How many versions replaced just what their writer had seen."""
        self.overrides = 0
        """How many replaced something else, as force or a setting had asked."""
        self._latest: dict[int, Row] = {}
        self._last: Row | None = None

    def step(self, row: Row) -> Violation | None:
        last, self._last = self._last, row
        if last and row.commit < last.commit:
            return Violation(Invariant.NO_PARTIAL_PUBLISH, row, last)
        if row.id in self._unlanded:
            return Violation(Invariant.NO_PARTIAL_PUBLISH, row, row)
        self.steps += last is None or row.commit != last.commit
        if row.file is None:
            return None
        previous, self._latest[row.file] = self._latest.get(row.file), row
        self.versions += previous is None or row.number != previous.number
        if previous is None:
            return None
        if (row.number, row.part) <= (previous.number, previous.part):
            is_interleaved = row.part > 0 and row.number < previous.number
            return Violation(Invariant.SINGLE_WRITER if is_interleaved else Invariant.MONOTONIC_VERSION, row, previous)
        if without_glance(row.basis) == previous.digest and not self._undoes_unread_change(row):
            self.confirmed += 1
        elif row.basis is not None:
            if not row.forced:
                return Violation(Invariant.NO_LOST_UPDATE, row, previous)
            self.overrides += 1
        return None

    def _undoes_unread_change(self, row: Row) -> bool:
        """False where one of the contents is no longer kept."""
        if row.basis is None or len(row.basis) != 3 * _DIGEST_BYTES:
            return False
        present, known, changed = (row.basis[at : at + _DIGEST_BYTES] for at in range(0, len(row.basis), _DIGEST_BYTES))
        texts = [self._content(digest) if digest else b"" for digest in (known, changed, present, row.digest)]
        return None not in texts and _undoes(*(text or b"" for text in texts))
