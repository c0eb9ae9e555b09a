"""Whether a writer's view lets it begin a change. You can only destroy what you have seen.

The first line that fits decides. `knowledge` says what the bytes of a save may then do.

    forced                                                      allowed
    appends                                                     allowed, unless its overwrite stands refused
    creates exclusively, or replaces an empty file              allowed
    generates a file again that git has restored                allowed
    re-creates a file that was deleted since it read it         refused once
    is git, and git has the content or the path is unmerged     allowed
    has a view of other content                                 refused until it reads again (see `_may_be_stale`)
    moves the file to a free name                               allowed
    removes a file that holds only ended agents' work           allowed, but not to git
    has no view, and the file holds another's work              refused until it reads
    removes another's change after only a glance                refused until it reads
"""

import itertools
import stat

from coordinator import tuning
from coordinator.rules import conversations, knowledge, ownership, views
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.model import ABSENT, HELD, Act, File, FileClass, Reason, Version, View
from coordinator.rules.ownership import Facts


def judge(agent: Agent, file: File, act: Act, now: float, facts: Facts) -> Reason | None:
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
    is_git = agent.role in GITS
    reason = None if is_git and act is Act.MOVE else _objection(agent, file, act, now, facts)
    return None if reason and is_git and (facts.unmerged(file) or facts.committed(file)) else reason


def judge_strictly(agent: Agent, file: File, act: Act, now: float) -> Reason | None:
    """`judge` refuses these saves once or never, and a model may just try again."""
    is_gone = file.version.digest == ABSENT
    if agent.forced or (act is Act.REMOVE if is_gone else file.kind is FileClass.GUARDED):
        return None
    found = views.judged_by(agent, file, now)
    if found and found[1].buffer and found[1].digest != file.version.digest:
        return Reason.DELETED if is_gone else Reason.STALE
    return None


def buries_work(agent: Agent, file: File, now: float, facts: Facts) -> bool:
    """Would replacing the file, allowed or not, destroy unseen the work of someone else who has not ended?"""
    version = file.version
    if (
        file.kind is not FileClass.GUARDED
        or not version.authors
        or not ownership.is_anothers(agent, version, facts, now)
    ):
        return False
    return _objection(agent, file, Act.REMOVE, now, facts) is not None and not facts.committed(file)


def missed_authors(agent: Agent, file: File, reason: Reason, now: float, facts: Facts) -> list[Version]:
    """A version by each one whose change the refused writer lacks, oldest first."""
    found = views.judged_by(agent, file, now)
    is_own_return = reason is Reason.STALE and _is_own(agent, file.version) and ownership.brings_back(file.version)
    if reason in (Reason.UNREAD_WORK, Reason.UNREAD_CHANGE) or is_own_return:
        return [owner for work in knowledge.unread_changes(agent, file, facts, now) for owner in work.owners]
    if found is None or reason not in (Reason.STALE, Reason.OLD_BUFFER):
        return []
    seen = found[1].digest if reason is Reason.STALE else next(iter(views.possible_bases(file, *found, now)), None)
    if seen is None or (reason is Reason.STALE and found[1].number + 1 >= file.version.number):
        return []
    return [version for version in _since(file, seen, facts)[::-1] if version.authors and not _is_own(agent, version)]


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


def _objection(agent: Agent, file: File, act: Act, now: float, facts: Facts) -> Reason | None:
    version = file.version
    found = views.judged_by(agent, file, now)
    if found and _generates_again(file, found[1], facts):
        return None
    if version.digest == ABSENT:
        unaware = found and found[1].digest != ABSENT and _may_bring_back(agent, file, found[1], now, facts)
        return Reason.DELETED if unaware and not _was_refused_once(agent, file) else None
    # Reading a symlink's path reads its target, so no view of the link itself could ever be made fresh.
    if version.size == 0 or stat.S_ISLNK(version.mode):
        return None
    if views.may_have_forgotten(agent, file) and not _is_own(agent, version):
        return Reason.STALE
    if found is None:
        return Reason.UNREAD_WORK if _would_destroy(agent, file, act, now, facts) else None
    holder, view = found
    if view.digest != version.digest:
        return None if _may_be_stale(agent, file, act, found, now, facts) else Reason.STALE
    if agent.role is Role.CONVERSATION and holder is not agent and conversations.is_siblings_work(agent, version):
        return Reason.UNREAD_WORK
    if views.is_siblings_view(agent, file, holder, view):
        return Reason.PARALLEL
    refusal = views.last_refusal(agent, file)
    if refusal and refusal.reason is Reason.OLD_BUFFER and refusal.time >= view.at:
        # Only for those who share the refused view, not for a parallel worker that has read for itself.
        refused = refusal.agent.heir()
        return Reason.OLD_BUFFER if refused and refused.descends_from(holder) else None
    return Reason.UNREAD_CHANGE if act is Act.REMOVE and _would_destroy(agent, file, act, now, facts) else None


def _may_bring_back(agent: Agent, file: File, view: View, now: float, facts: Facts) -> bool:
    """Could it save what it has read of a file that is gone? A command may make again what a command has made."""
    if view.buffer:
        return True
    has_read = view.shown and (view.base is None or view.base[0] != ABSENT) and agent.role not in GITS
    is_output = file.removed is not None and file.removed.is_output
    return has_read and not is_output and ownership.is_anothers(agent, file.version, facts, now)


def _generates_again(file: File, view: View, facts: Facts) -> bool:
    """A server that still runs need not read what git has put in the place of its output."""
    version = file.version
    if not view.buffer or view.digest == version.digest:
        return False
    return ownership.is_restored_output(version, view.digest, facts) and (not version.size or facts.committed(file))


def _would_destroy(agent: Agent, file: File, act: Act, now: float, facts: Facts) -> bool:
    """Another's change that it has had no look at."""
    if act is Act.MOVE or _discards_delegated_work(agent, file, act):
        return False
    spares_ended = act is Act.REMOVE and agent.role not in GITS
    if spares_ended and ownership.all_others_have_ended(agent, file, facts, now):
        return False
    unread = knowledge.unread_changes(agent, file, facts, now)
    return any(not (spares_ended and work.has_ended(facts, now)) for work in unread)


def _may_be_stale(agent: Agent, file: File, act: Act, found: tuple[Agent, View], now: float, facts: Facts) -> bool:
    """Has it nothing in a buffer that it could save over another's change?"""
    holder, view = found
    if views.lacks_only_own_appends(agent, file, holder, view) or _discards_delegated_work(agent, file, act):
        return True
    if agent.role in GITS and ownership.others_work(agent, file, facts, now, None, tuning.BLAME_STEPS) is None:
        return True  # What it has missed, a commit holds.
    if view.buffer:
        return False
    if agent.is_person:  # Its other terminals are its own, and git discards for it what has ended.
        missed = _since(file, view.digest, facts)
        if all(map(ownership.is_persons, missed)) or (
            act is Act.REMOVE and not _would_destroy(agent, file, act, now, facts)
        ):
            return True
    if views.was_ever_shown(agent, file):
        return file.version.is_output and ownership.is_output(file.version, agent, facts)
    return ownership.others_work(agent, file, facts, now) is None


def _since(file: File, digest: bytes, facts: Facts) -> list[Version]:
    """The versions after the last with that content, newest first."""
    later = itertools.takewhile(lambda version: version.digest != digest, facts.versions(file))
    return list(itertools.islice(later, tuning.MOST_VERSIONS))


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


def _was_refused_once(agent: Agent, file: File) -> bool:
    refusal = views.last_refusal(agent, file)
    return refusal is not None and refusal.version is file.version and refusal.reason not in HELD


def _stands_refused(agent: Agent, file: File, now: float) -> bool:
    refusal = views.refusal_to_answer(agent, file)
    if refusal is None:
        return False
    found = views.judged_by(agent, file, now)
    if found is None:  # A view that has expired since has answered the refusal all the same.
        return not any(view.at > refusal.time for _, view in views.held(agent, file))
    return found[1].at <= refusal.time


def _is_own(agent: Agent, version: Version) -> bool:
    return bool(version.authors) and all(ownership.is_own(agent, author, version) for author in version.authors)
