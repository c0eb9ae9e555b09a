"""What is refused. You can only destroy what you have seen, and honest work is not refused.

The first line that fits decides (another's EXCLUSIVE grant comes before all, in `grants`):

    forced                                                      allowed
    appends                                                     allowed, unless its overwrite stands refused
    creates exclusively, or replaces an empty file              allowed
    is git, and git has the content or the path is unmerged     allowed
    moves the file to a free name, and is git or has no view    allowed
    re-creates a file deleted since a program saw it in person  refused once
    was never shown the file, and git has the content           allowed
    lacks only what its finished children have appended         allowed
    is git or removes, and its own sub-agent made the version   allowed
    has a view of other content                                 refused until it reads again
    has no view of someone else's current work                  refused until it reads
    saves an old buffer                                         refused (`older_versions` says when to compare)
"""

import stat
from typing import NamedTuple, Protocol

from coordinator import tuning
from coordinator.rules import conversations, views
from coordinator.rules.agents import FOREIGN, GITS, Agent, Role
from coordinator.rules.model import ABSENT, HELD, Act, File, FileClass, Reason, Version


class Repository(Protocol):
    """What git knows of a file. It is asked only where the answer decides."""

    def committed(self, file: File) -> bool: ...

    def unmerged(self, file: File) -> bool: ...


class Older(NamedTuple):
    """A save is an old buffer if its bytes were made from one of `digests` and not from `present`."""

    present: Version
    digests: tuple[bytes, ...]


def judge(agent: Agent, file: File, act: Act, now: float, repository: Repository) -> Reason | None:
    """Why `agent` may not do this, or None."""
    if agent.forced or act is Act.CREATE or file.kind is FileClass.UNTOUCHED:
        return None
    if act in (Act.REMOVE, Act.MOVE) and file.version.digest == ABSENT:
        return None
    if file.kind is FileClass.DERIVED:
        return _judge_derived(agent, file, act)
    if act is Act.APPEND:
        if file.version.digest == ABSENT or not _stands_refused(agent, file, now):
            return None
        act = Act.OVERWRITE
    reason = _objection(agent, file, act, now)
    if reason is None and agent.role is Role.CONVERSATION and agent not in file.views and file.version.size:
        return Reason.UNREAD_WORK if conversations.is_siblings_work(agent, file.version) else None
    if reason is None or (reason is Reason.STALE and _discards_delegated_work(agent, file, act)):
        return None
    if agent.role in GITS:
        excused = act is Act.MOVE or repository.unmerged(file) or repository.committed(file)
    else:
        is_blind = reason is Reason.UNREAD_WORK or (reason is Reason.STALE and not views.was_ever_shown(agent, file))
        excused = is_blind and repository.committed(file)
    return None if excused else reason


def judge_strictly(agent: Agent, file: File, act: Act, now: float) -> Reason | None:
    """`judge` refuses these saves once or never, and a model may just try again."""
    is_gone = file.version.digest == ABSENT
    if agent.forced or (act is Act.REMOVE if is_gone else file.kind is FileClass.GUARDED):
        return None
    found = views.judged_by(agent, file, now)
    if found and found[1].buffer and found[1].digest != file.version.digest:
        return Reason.DELETED if is_gone else Reason.STALE
    return None


def buries_work(agent: Agent, file: File, now: float, repository: Repository) -> bool:
    """Would replacing the file, allowed or not, destroy someone else's current work unseen?"""
    return (
        file.kind is FileClass.GUARDED
        and is_anothers_work(agent, file.version, now)
        and _objection(agent, file, Act.OVERWRITE, now) is not None
        and not repository.committed(file)
    )


def older_versions(agent: Agent, file: File, now: float) -> Older | None:
    """What the bytes of an allowed save must still be compared with."""
    if agent.forced or agent.role in GITS or file.kind is not FileClass.GUARDED:
        return None
    found = views.judged_by(agent, file, now)
    if found is None or found[1].digest != file.version.digest:
        return None
    holder, view = found
    if agent.role is Role.CONVERSATION and holder is not agent:  # What its process has read, its model has not.
        return None
    present = file.version
    if present.digest == ABSENT:
        if file.removed is None or view.base is None or now - view.at > tuning.JUST_REMOVED_SECONDS:
            return None
        present = file.removed
    older = tuple(digest for digest in views.possible_bases(file, holder, view, now) if digest != present.digest)
    if not older or present.size == 0:
        return None
    return None if _is_retrying(agent, file, view.at, now) else Older(present, older)


def older_despite_read(agent: Agent, file: File, is_own_read: bool, now: float) -> Older | None:
    """Like `older_versions`, after a read in a transaction, which has not moved the agent's view."""
    found = views.judged_by(agent, file, now)
    if agent.forced or found is None or (is_own_read and found[0] is not agent) or not file.version.size:
        return None
    seen = *views.possible_bases(file, *found, now), found[1].digest
    older = tuple(digest for digest in seen if digest not in (ABSENT, file.version.digest))
    return Older(file.version, older) if older and not (is_own_read and _is_retrying(agent, file, now, now)) else None


def was_just_removed(file: File, now: float) -> bool:
    """So recently that its removal, or its move away, may be the first step of a save."""
    return file.removed is not None and file.removed.size > 0 and now - file.version.time < tuning.JUST_REMOVED_SECONDS


def removed_for_save(agent: Agent, file: File, now: float) -> Version | None:
    """What `agent` took away as the first step of the save that it is making."""
    removed = file.removed if was_just_removed(file, now) and file.version.label == agent.label else None
    return removed if removed and stat.S_ISREG(removed.mode) else None


def has_seen(agent: Agent, file: File, now: float) -> bool:
    found = views.judged_by(agent, file, now)
    return (
        found is not None and found[1].digest == file.version.digest and not views.is_siblings_view(agent, file, *found)
    )


def is_anothers_work(agent: Agent, version: Version, now: float) -> bool:
    """Does it hold the work of someone else who is still at work? Whether git has it is a separate question."""
    for author in version.authors:
        heir = author.heir()
        if heir is None or _is_own(agent, author, heir, version):
            continue
        active_at = version.time if heir.name == FOREIGN else max(version.time, heir.wrote_at)
        if now - active_at < tuning.CURRENT_WORK_SECONDS:
            return True
    return False


def _objection(agent: Agent, file: File, act: Act, now: float) -> Reason | None:
    version = file.version
    found = views.judged_by(agent, file, now)
    if version.digest == ABSENT:
        unaware = found and found[1].buffer and found[1].digest != ABSENT
        return Reason.DELETED if unaware and not _was_refused_once(agent, file) else None
    # Reading a symlink's path reads its target, so no view of the link itself could ever be made fresh.
    if version.size == 0 or stat.S_ISLNK(version.mode):
        return None
    if views.may_have_forgotten(agent, file) and not _is_all_own(agent, version):
        return Reason.STALE
    if found is None:
        return Reason.UNREAD_WORK if act is not Act.MOVE and is_anothers_work(agent, version, now) else None
    holder, view = found
    if view.digest != version.digest:
        return None if views.lacks_only_own_appends(agent, file, holder, view) else Reason.STALE
    if views.is_siblings_view(agent, file, holder, view):
        return Reason.PARALLEL
    refusal = views.last_refusal(agent, file)
    if refusal and refusal.reason is Reason.OLD_BUFFER and refusal.time >= view.at:
        # Only for those who share the refused view, not for a parallel worker that has read for itself.
        refused = refusal.agent.heir()
        return Reason.OLD_BUFFER if refused and refused.descends_from(holder) else None
    return None


def _discards_delegated_work(agent: Agent, file: File, act: Act) -> bool:
    """A main conversation may throw away what its sub-agents made, as any process may what its children made."""
    if agent.role not in GITS and act not in (Act.REMOVE, Act.MOVE):
        return False
    lead, authors = conversations.conversation_of(agent), file.version.authors
    author = conversations.conversation_of(authors[-1]) if lead and authors else None
    if lead is None or author is None or author.parent is not lead.parent:
        return False
    return conversations.is_subagent(author) and not conversations.is_subagent(lead)


def _judge_derived(agent: Agent, file: File, act: Act) -> Reason | None:
    version, view = file.version, file.views.get(agent)
    if act is Act.APPEND or version.size == 0 or view is None or not view.buffer or view.digest == version.digest:
        return None
    if any(author.runs_under(agent) for author in version.authors) or _was_refused_once(agent, file):
        return None
    return Reason.STALE


def _is_retrying(agent: Agent, file: File, read_at: float, now: float) -> bool:
    """A loop that is refused, reads and saves again at once has no old buffer."""
    refusal = views.last_refusal(agent, file)
    return refusal is not None and now - refusal.time < tuning.RETRY_SECONDS and read_at > refusal.time


def _was_refused_once(agent: Agent, file: File) -> bool:
    refusal = views.last_refusal(agent, file)
    return refusal is not None and refusal.version is file.version and refusal.reason not in HELD


def _stands_refused(agent: Agent, file: File, now: float) -> bool:
    refusal = views.last_refusal(agent, file)
    if refusal is None or refusal.reason in HELD or refusal.agent.role in GITS:
        return False
    found = views.judged_by(agent, file, now)
    if found is None:  # A view that has expired since has answered the refusal all the same.
        return not any((view := file.views.get(holder)) and view.at > refusal.time for holder in agent.lineage())
    return found[1].at <= refusal.time


def _is_all_own(agent: Agent, version: Version) -> bool:
    owned = [(heir := author.heir()) and _is_own(agent, author, heir, version) for author in version.authors]
    return bool(owned) and all(owned)


def _is_own(agent: Agent, author: Agent, heir: Agent, version: Version) -> bool:
    if heir.descends_from(agent) or (agent.name is not None and agent.name == heir.name):
        return True
    if agent.descends_from(heir):
        return author is heir or version.moment.precedes(agent.command_start(heir))
    return heir.role is Role.NAME and _launched_by(agent, author, version)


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
