"""Whose work a file holds.

Work is a change that no git commit holds. Outside a repository it is a change of the last day. Each added or removed
line has its owners, and a file without lines, or whose content is not kept, has one as a whole. An owner is named by
the version in which it made the change. What a repository held uncommitted before the mount is the person's.

Nothing is stored for this, and a save pays nothing: owners follow from the journal when a verdict asks.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from coordinator import tuning
from coordinator.rules import ages
from coordinator.rules.agents import FOREIGN, GITS, Agent, Role
from coordinator.rules.conversations import conversation_of, is_subagent
from coordinator.rules.model import ABSENT, LONG_AGO, Cause, File, Moment, Version
from coordinator.text import blame
from coordinator.text.blame import Difference, Step

_SAYS_GENERATED = re.compile(
    rb"""@generated | generated.{0,200}?(?:not|n't|never)\ (?:be\ )?(?:edit|modif|make\ any)
    | this\ file\ (?:(?:is|was)\ auto(?:matically\ |-)?generated | should\ not\ be\ edited)
    | generated\ by\ unplugin-""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_SHORT_HISTORY = 4  # A longer one is worth the question to git where the work begins.
BRINGS_BACK = Cause.PUT_BACK, Cause.RESTORE, Cause.UNDO


class Facts(Protocol):
    """Each is asked for only where it decides."""

    def versions(self, file: File) -> Iterator[Version]:
        """Those that changed its content, the present one first, through its earlier names."""

    def present(self, path: bytes) -> Version: ...

    def content(self, digest: bytes) -> bytes | None: ...

    def is_running(self, name: str) -> bool:
        """Does any process have this agent's name?"""

    def in_repository(self, file: File) -> bool: ...

    def committed(self, file: File) -> bool:
        """Is its present content in a commit? A stash is none."""

    def unmerged(self, file: File) -> bool: ...

    def at_head(self, file: File) -> bytes | None:
        """What HEAD has at its path, which is empty for a new file. None if git cannot tell."""

    def was_work(self, file: File, found: Version, also_untracked: bool) -> bool:
        """Was this version, which was there before the mount, a change to a tracked file, a note or a setting?"""


class Work(NamedTuple):
    """Others' changes to a file."""

    owners: list[Version]
    differences: list[Difference[Version]] | None  # None where the file counts as a whole.

    def undone_by(self, present: bytes, save: bytes) -> Version | None:
        if self.differences is None:
            return self.owners[0] if save != present else None
        return blame.undone(self.differences, present, save, set(self.owners).__contains__)

    def kept_by(self, present: bytes, save: bytes) -> list[Version]:
        """The owners of what `save` has of this work."""
        kept = (one for one in self.differences or () if save == present or not self._undoes(one, present, save))
        owners = {owner for difference in kept for owner in difference.owners()}
        return [owner for owner in self.owners if owner in owners]

    def _undoes(self, difference: Difference[Version], present: bytes, save: bytes) -> bool:
        return self._replace(differences=[difference]).undone_by(present, save) is not None

    def has_ended(self, facts: Facts, now: float) -> bool:
        return all(has_ended(owner, facts, now) for owner in self.owners)


def others_work(
    agent: Agent, file: File, facts: Facts, now: float, since: bytes | None = None, most_steps: int | None = None
) -> Work | None:
    """What is not committed; or with `since`, whatever has changed since the file held that content."""
    present, by_git = file.version, agent.role in GITS
    if (_is_first(present) and not is_anothers(agent, present, facts, now)) or is_output(present, agent, facts):
        return None
    is_likely_committed = by_git or (since is None and was_written_by_git(present))
    if is_likely_committed and present.cause is not Cause.FOUND and facts.committed(file):
        return None
    is_against_head = since is None and facts.in_repository(file)
    oldest = ages.cutoff(now, tuning.UNCOMMITTED_SECONDS) if since is None and not is_against_head else LONG_AGO
    versions, root_is_base = _history(file, facts, is_against_head, since, oldest)
    root = versions[0]
    others = {version for version in versions[1:] if is_anothers(agent, version, facts, now)}
    if not root_is_base and is_anothers(agent, root, facts, now):
        is_from_before = root.cause is Cause.FOUND and since is None
        if not is_from_before or (is_against_head and facts.was_work(file, root, by_git)):
            others.add(root)
    if not others:
        return None
    if is_against_head:
        if (head := facts.at_head(file)) == b"" and present.digest == ABSENT:
            return None
        work = _attribute(head, versions, others, facts, most_steps)
        return work if work.owners and not facts.committed(file) else None
    is_new = (root in others or root.digest == ABSENT) and since is None
    work = _attribute(b"" if is_new else facts.content(since or root.digest), versions, others, facts, most_steps)
    return work if work.owners else None


def others_changes_after(
    agent: Agent, file: File, facts: Facts, now: float, start: Moment
) -> tuple[Version, Work, bytes] | None:
    """The last version that another has made since, the changes up to it, and the content before them.

    They need be no work: the removal of an uncommitted line leaves none.
    """
    versions: list[Version] = []
    for version in () if file.version.moment.precedes(start) else facts.versions(file):
        if version.moment.precedes(start):
            if not versions or (base := facts.content(version.digest)) is None:
                return None
            others = {one for one in versions if is_anothers(agent, one, facts, now)}
            work = _attribute(base, [version, *reversed(versions)], others, facts, None)
            return (versions[0], work, base) if work.owners else None
        if versions or is_anothers(agent, version, facts, now):
            versions.append(version)
    return None


def versions_since_head(file: File, facts: Facts) -> list[Version]:
    """Those that may have made a difference from HEAD, the oldest first."""
    return _history(file, facts, True, None, LONG_AGO)[0]


def all_work(head: bytes, versions: list[Version], facts: Facts) -> Work:
    """Everybody's changes, up to the last of these versions."""
    return _attribute(head, versions, set(versions), facts, None)


def is_anothers(agent: Agent, version: Version, facts: Facts, now: float) -> bool:
    """Is the change that made this version guarded from `agent`? The person may discard an ended agent's."""
    if agent.is_person:
        return not is_persons(version) and not has_ended(version, facts, now)
    was_moved_here = version.cause is Cause.WRITE and version.other_path
    authors = version.authors if was_moved_here else version.authors[-1:]
    return not authors or not all(is_own(agent, author, version) for author in authors)


def is_persons(version: Version) -> bool:
    return is_person(version.authors[-1]) if version.authors else version.cause is Cause.FOUND


def is_person(author: Agent) -> bool:
    return (author.heir() or author).is_person


def is_own(agent: Agent, author: Agent, version: Version) -> bool:
    if (heir := author.heir()) is None:
        return False
    if is_subagent(heir) and (own := conversation_of(agent)) and own is not heir and own.parent is heir.parent:
        return not is_subagent(own)  # As a child's work is its parent's, and not its sibling's.
    if heir.descends_from(agent) or (agent.name is not None and agent.name == heir.name):
        return True
    if agent.descends_from(heir):
        # A program that the person starts may be an agent.
        return not heir.is_person and (author is heir or version.moment.precedes(agent.command_start(heir)))
    return heir.role is Role.NAME and _launched_by(agent, author, version)


def has_ended(version: Version, facts: Facts, now: float) -> bool:
    """Was it made by an agent that runs no more? Of one behind the mount or on another host, only the time tells."""
    heir = version.authors[-1].heir() if version.authors else None
    if heir is None or heir.role is not Role.NAME or heir.name is None:
        return heir is None and not is_persons(version)
    if heir.name == FOREIGN or version.is_from_elsewhere:
        return ages.is_older(version.time, now, tuning.OUT_OF_SIGHT_SECONDS)
    return not facts.is_running(heir.name)


def all_others_have_ended(agent: Agent, file: File, facts: Facts, now: float) -> bool:
    """Of those who made a file with a short history. Then a removal need not ask git what of it is work."""
    history = [file.version] if _is_first(file.version) else facts.versions(file)
    versions = list(itertools.islice(history, _SHORT_HISTORY))
    is_whole = len(versions) < _SHORT_HISTORY and _is_first(versions[-1])
    return is_whole and all(has_ended(one, facts, now) for one in versions if is_anothers(agent, one, facts, now))


def _is_first(version: Version) -> bool:
    return version.number == 1 and not version.other_path


def is_output(version: Version, agent: Agent, facts: Facts) -> bool:
    """May it be overwritten unread? Git may restore only what says that it is generated.

    A program that still runs may be an agent that ccsfs does not know.
    """
    if not version.authors or is_persons(version):
        return False
    if version.is_output and version.authors[-1].ended and agent.role not in GITS:
        return True
    return _says_generated(version.digest, facts)


def is_restored_output(version: Version, seen: bytes, facts: Facts) -> bool:
    """Has git replaced or removed a generated file? Its generator, which last saw that digest, may write it again."""
    return was_written_by_git(version) and (_says_generated(version.digest, facts) or _says_generated(seen, facts))


def _says_generated(digest: bytes, facts: Facts) -> bool:
    return _SAYS_GENERATED.search((facts.content(digest) or b"")[: tuning.HEADER_BYTES]) is not None


def sources_of(command: Agent, file: File, digest: bytes, had_read_it: bool) -> tuple[tuple[bytes, ...], bool]:
    """For a file that a command has written whole: the digests of what it has read, and whether that makes it output.

    A copy is none, since its original may be somebody's draft.
    """
    if command.role is Role.PROMPT or command.is_editor:
        return (), False
    latest = itertools.islice(reversed(command.views.items()), 2 * tuning.SCAN_FILES)
    read = (view for other, view in latest if other is not file)
    sources = tuple(view.digest for view in read if view.in_person and view.base is None)
    return sources, bool(sources) and not had_read_it and digest not in sources


def versions_between(agent: Agent, file: File, facts: Facts, first: float, last: float) -> list[bytes]:
    """What the file held at some time from `first` to `last`, and another has changed since. The oldest come first."""
    found, later = [], None
    for count, version in enumerate(facts.versions(file)):
        if later and later.time > first and version.digest != ABSENT:
            is_own_change = any(is_own(agent, author, later) for author in later.authors[-1:])
            if not (is_own_change or later.is_output) and (version.time <= last or version.cause is Cause.FOUND):
                found.append(version.digest)
        if version.time <= first or count == tuning.MOST_VERSIONS:
            break
        later = version
    return found[::-1]


def _history(
    file: File, facts: Facts, is_against_head: bool, since: bytes | None, oldest: float
) -> tuple[list[Version], bool]:
    """Oldest first; and whether the first is what the work is measured against. Else it stands for all before it."""
    versions: list[Version] = []
    may_come_back, may_stop, head = False, since is None, None
    own_commit = 0  # The place of a commit by whoever has brought work back: it may lie between a stash and its pop.
    for version in facts.versions(file):
        later, is_base = versions[-1] if versions else version, version.digest == since
        versions.append(version)
        if is_against_head and len(versions) == _SHORT_HISTORY + 1:
            if facts.committed(file):
                return versions[:1], True
            head = facts.at_head(file)
        is_base = is_base or bool(head and version.size == len(head) and facts.content(version.digest) == head)
        # What git has brought back since may be work from further back.
        if version.time < oldest or (is_base and not may_come_back):
            return versions[::-1], True
        ends_run = not brings_back(version) and (brings_back(later) or later.label != version.label)
        if own_commit and ends_run and not brings_back(later):
            return versions[own_commit - 1 :: -1], True
        if may_come_back and may_stop and ends_run:
            if not facts.committed(File(file.path, version)):
                own_commit = 0
            elif own_commit or version.label != later.label:
                return versions[(own_commit or len(versions)) - 1 :: -1], True
            else:
                own_commit = len(versions)
        may_come_back = may_come_back or brings_back(version)
        may_stop = may_stop or (is_base and not brings_back(version))  # A rebase may pass through that content again.
        if version.cause is Cause.FOUND or len(versions) > tuning.MOST_VERSIONS:
            break
    root = versions[-1]
    if root.number > 1 and root.cause is not Cause.FOUND:  # The journal no longer tells who made all of it.
        versions[-1] = Version(root.number, root.digest, root.size, root.mode, root.time, binary=root.binary)
    return versions[::-1], root.digest == ABSENT


def _attribute(
    base: bytes | None, versions: list[Version], others: set[Version], facts: Facts, most_steps: int | None
) -> Work:
    present = versions[-1]
    if base is None or present.binary or (text := facts.content(present.digest)) is None:
        same = (version for version in versions[::-1] if version.digest == present.digest)
        maker = next((version for version in same if not brings_back(version)), present)
        return Work([maker] if maker in others else [], None)
    for at in reversed(range(len(versions) - 1)):  # What came before the base made no difference from it.
        if brings_back(versions[at + 1]):
            break
        if base and versions[at].size == len(base) and facts.content(versions[at].digest) == base:
            versions = versions[at:]
            break
    # A run of versions by one agent is one step. So is one whose texts are not kept, or would take too long to compare.
    steps, budget = [Step(text, (present,), brings_back(present))], tuning.BLAME_BYTES
    lines, lines_left = set(text.splitlines()), tuning.BLAME_LINES
    for later, version in zip(versions[:0:-1], versions[-2::-1], strict=True):
        if version is not versions[0] and _is_same_run(version, later, others):
            continue
        budget -= version.size
        is_affordable = budget > 0 and lines_left > 0 and len(steps) != most_steps
        earlier = None if not is_affordable else b"" if version.digest == ABSENT else facts.content(version.digest)
        if earlier is None:
            by_author = {(one.label, one in others): one for one in (version, *steps[-1].owners)}
            steps[-1] = steps[-1]._replace(owners=tuple(sorted(by_author.values(), key=others.__contains__)))
        else:
            steps.append(Step(earlier, (version,), brings_back(version)))
            if earlier and version is not versions[0]:
                later_lines, lines = lines, set(earlier.splitlines())
                lines_left -= len(lines ^ later_lines)
    differences = blame.blame(base, reversed(steps))
    for side in (side for one in differences for side in (one.removed_by, one.added_by)):
        # Whoever has changed a line last has seen what it was.
        side[:] = [owners if owners and owners[-1] in others else () for owners in side]
    owners = dict.fromkeys(owner for difference in differences for owner in difference.owners())
    return Work([owner for owner in owners if owner in others], differences)


def _is_same_run(version: Version, later: Version, others: set[Version]) -> bool:
    is_same_author = version.label == later.label and (version in others) == (later in others)
    return is_same_author and brings_back(version) == brings_back(later) and not (brings_back(later) and version.size)


def brings_back(version: Version) -> bool:
    return version.cause in BRINGS_BACK or was_written_by_git(version)


def was_written_by_git(version: Version) -> bool:
    return any(author.role in GITS for author in version.authors[-1:])


def _launched_by(agent: Agent, author: Agent, version: Version) -> bool:
    """Did `agent`, or the shell or program that it is a later command of, launch that named agent?"""
    top = author
    while top.launcher is None and top.parent:
        top = top.parent
    launcher = top.launcher.heir() if top.launcher else None
    for ancestor in agent.lineage():
        if ancestor is launcher:
            return ancestor is agent or version.moment.precedes(agent.command_start(ancestor))
        if ancestor.role is Role.PROMPT:
            break
    return False
