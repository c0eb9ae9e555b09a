"""How well a writer with a fresh view knows a file, and so what the bytes of its save may do to another's change.

    a glance            one of its commands opened the file              they may only keep it
    a look              a plain `cat`, its own read just now, its        they may edit, revert or remove it, but not
                        read tool, any read after a refusal              come from an old buffer
    the change itself   `ccsfs reacquire`, its own read a while ago,     anything
                        or it has read only the present version

A known agent that may remember an older version gets no more than a look by its own reads, until it has been refused.
If it saves at once, it has had only a glance: its edit tool has read the file, and its model has not.

Some looks are only presumed, since the mount cannot see how many lines they showed: a known agent's own read, and any
read after a refusal. The others are sure. A presumed look counts only as far as the bytes of a save bear it out
(`doubtful_changes`). Git's discard has no such bytes, and needs a sure look.

Without a fresh view a writer has nothing, and `staleness` decides.
"""

import itertools
from collections.abc import Iterator

from msgspec import structs

from coordinator import tuning
from coordinator.rules import ages, ownership, view_history, views
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.model import ABSENT, LONG_AGO, Cause, File, Version, View
from coordinator.rules.old_buffer import Change
from coordinator.rules.ownership import Facts, Work
from coordinator.text import blame


def unread_changes(agent: Agent, file: File, facts: Facts, now: float) -> Iterator[Work]:
    """Others' changes that `agent` has had no look at: all since its last look, or else since its first view, and all
    that are not committed.

    Where there is none, its glance is as good as a look. The view keeps that, to spare the next save the search.
    """
    present, found = file.version.digest, views.judged_by(agent, file, now)
    is_git = agent.role in GITS
    seen = views.last_look(agent, file, now, only_sure=is_git)
    if seen == present or present == ABSENT or (found and _is_fed(agent, found[1], present)):
        return
    if is_git and not ownership.others_work(agent, file, facts, now, None, tuning.BLAME_STEPS):
        return  # Git cannot lose a change that a commit holds.
    since = seen if is_git else last_known(agent, file, now)
    known = facts.content(since) if since and since != present else None
    bases: list[bytes | None]
    bases = [None] if known is None else [since] if seen or known == facts.at_head(file) else [since, None]
    is_all_own = True
    for base in bases:
        if work := ownership.others_work(agent, file, facts, now, base, tuning.BLAME_STEPS):
            is_all_own = False
            if not _is_backup(file, work, facts):
                yield work
    if is_all_own and found and found[1].digest == present and not is_git:
        found[1].look = present


def unread_before_removal(agent: Agent, file: File, facts: Facts, now: float) -> list[Work]:
    """`unread_changes` for the second step of a save whose first step removed the file, or moved it away.

    One who never opened an ended agent's file may put another in its place.
    """
    found = views.judged_by(agent, file, now)
    removed = _just_removed(file, found[1], now) if found and agent.role not in GITS else None
    if found is None or removed is None or ABSENT in (found[1].look, found[1].own_look) or not removed.size:
        return []
    has_opened = views.was_ever_shown(agent, file)
    if not has_opened and file.version.cause is not Cause.MOVE:  # Its removal was judged as that of unread work.
        return []
    unread = unread_changes(agent, structs.replace(file, version=removed), facts, now)
    return [work for work in unread if has_opened or not work.has_ended(facts, now)]


def _just_removed(file: File, view: View, now: float) -> Version | None:
    """What the holder of this view took away so recently that it may be saving the file."""
    is_saving = view.digest == ABSENT and view.base and now - view.at <= tuning.JUST_REMOVED_SECONDS
    return file.removed if is_saving else None


def _is_backup(file: File, work: Work, facts: Facts) -> bool:
    """Was the file moved here, as by `mv f f.old`, and does its old name hold the same work again?"""
    source = file.version.other_path
    original = facts.content(facts.present(source).digest) if source and source != file.path else None
    backup = facts.content(file.version.digest) if original else None
    return bool(original and backup and not work.undone_by(backup, original))


def last_known(agent: Agent, file: File, now: float) -> bytes | None:
    """The content of its last look, or else of its first view."""
    if look := views.last_look(agent, file, now):
        return look
    found = views.judged_by(agent, file, now)
    return next(iter(views.all_seen(file, *found, now)), None) if found else None


def older_versions(agent: Agent, file: File, facts: Facts, now: float) -> tuple[Version, tuple[bytes, ...]]:
    """The version that a save replaces, and the digests of those that it may have been made from instead."""
    present, found = file.version, views.judged_by(agent, file, now)
    if agent.role in GITS or (agent.role is Role.CONVERSATION and found and found[0] is not agent):
        return present, ()  # What a conversation's process has read, its model has not.
    if found is None or found[1].digest != present.digest:
        return present, _from_wide_reads(agent, file, facts, now) if present.digest != ABSENT else ()
    holder, view = found
    if present.digest == ABSENT:
        if (removed := _just_removed(file, view, now)) is None:
            return present, ()
        present = removed
    if holder is agent and view.second_buffer and now - view.at < tuning.SECOND_BUFFER_SECONDS:
        return present, (view.second_buffer,)
    if (
        view_history.has_the_change(view, now)
        or _is_fed(agent, view, present.digest)
        or is_retrying(agent, file, view.at, now)
    ):
        return present, ()
    if older := views.possible_bases(file, holder, view, now):
        own = _left_by_own_git(agent, file, facts, now)
        older = tuple(digest for digest in older if digest not in own)
    if not older and (holder.is_top or not view.buffer) and present is file.version:
        older = _from_wide_reads(holder if view.buffer else agent, file, facts, now, not view.buffer)
    return present, tuple(digest for digest in older if digest != present.digest)


def with_own_changes(agent: Agent, file: File, digest: bytes, present: bytes, facts: Facts, now: float) -> bytes | None:
    """That older version, as `agent` remembers it after its own edits since. None if nobody else has changed it."""
    work = ownership.others_work(agent, file, facts, now, digest, tuning.BLAME_STEPS)
    return blame.without_owned(work.differences, present) if work and work.differences else None


def doubtful_changes(agent: Agent, file: File, facts: Facts, now: float) -> Iterator[Change]:
    """Others' changes that nothing proves `agent` to have been shown, the latest first.

    They go back to its last sure look, or to the version that its command has read after a refusal. A process
    whose hooks tell what its model was shown has none: its conversation is judged.
    """
    if any(holder.role is Role.CONVERSATION and holder.parent is agent for holder in file.views):
        return
    sure, refusal = views.last_look(agent, file, now, only_sure=True), views.refusal_to_answer(agent, file)
    found = views.judged_by(agent, file, now)
    answered = refusal.version.number if refusal and found and not agent.product and found[1].at > refusal.time else 0
    product, budget = next((one.product for one in agent.lineage() if one.product), None), tuning.BLAME_BYTES
    for version, earlier, is_anothers in _steps(agent, file, facts, now):
        is_back = ownership.brings_back(version)  # Then a look at the same content may be from long before.
        if version.number <= answered or version.is_output or (version.digest == sure and not is_back):
            return
        if is_anothers:
            before, after = (facts.content(one.digest) if one.size else b"" for one in (earlier, version))
            if before is None or after is None or (budget := budget - len(before)) < 0:
                return
            may_be_own = version.label.startswith(f"{product}:") and ownership.has_ended(version, facts, now)
            yield Change(before, after, is_back, may_be_own)


def _steps(agent: Agent, file: File, facts: Facts, now: float) -> Iterator[tuple[Version, Version, bool]]:
    """The latest versions, each with the one before it, and whether it holds a change that is not the agent's.

    A run by its own git is one step. That holds such a change if the file never had the result, as after a pull.
    """

    def is_own_git(version: Version) -> bool:
        return ownership.was_written_by_git(version) and not ownership.is_anothers(agent, version, facts, now)

    versions: Iterator[Version] = itertools.islice(facts.versions(file), tuning.DOUBTFUL_VERSIONS)
    version = next(versions, None)
    while version:
        if ownership.was_written_by_git(version):
            version, *rest = _without_round_trip([version, *versions])
            versions = iter(rest)
        if is_own_git(version):
            rest = list(itertools.dropwhile(is_own_git, versions))
            versions, is_anothers = iter(rest), all(one.digest != version.digest for one in rest)
        else:
            is_anothers = ownership.is_anothers(agent, version, facts, now)
        if earlier := next(versions, None):
            yield version, earlier, is_anothers
        version = earlier


def _without_round_trip(versions: list[Version]) -> list[Version]:
    """Of versions that begin with a run by git, the latest first. A stash and its pop have changed nothing."""
    run = sum(1 for _ in itertools.takewhile(ownership.was_written_by_git, versions))
    return versions[max(at for at, one in enumerate(versions[: run + 1]) if one.digest == versions[0].digest) :]


def _own_steps(agent: Agent, file: File, facts: Facts, now: float) -> Iterator[tuple[Version, Version, bool]]:
    return itertools.takewhile(lambda step: not step[2], _steps(agent, file, facts, now))


def _left_by_own_git(agent: Agent, file: File, facts: Facts, now: float) -> set[bytes]:
    """The versions since which there is no change but its own, if its git has made one. It may go back to those."""
    own = list(_own_steps(agent, file, facts, now))
    has_git = any(ownership.was_written_by_git(version) for version, _, _ in own)
    return {earlier.digest for _, earlier, _ in own if has_git}


def before_own_formatter(agent: Agent, file: File, facts: Facts, now: float) -> Iterator[bytes]:
    """The texts that `agent` has only laid out anew since the last change by another. It may save from those."""
    for version, earlier, _ in _own_steps(agent, file, facts, now):
        before, after = facts.content(earlier.digest), facts.content(version.digest)
        if before and after and blame.differs_in_layout_only(before, after):
            yield before


def older_despite_read(agent: Agent, file: File, is_own_read: bool, now: float) -> tuple[bytes, ...]:
    """Like `older_versions`, after a read in a transaction, which has not moved the agent's view."""
    found = views.judged_by(agent, file, now)
    if found is None or (is_own_read and (found[0] is not agent or is_retrying(agent, file, now, now))):
        return ()
    return tuple(digest for digest in views.all_seen(file, *found, now) if digest != file.version.digest)


def is_retrying(agent: Agent, file: File, read_at: float, now: float) -> bool:
    """A loop that is refused, reads and saves again at once has no old buffer."""
    refusal = views.last_refusal(agent, file)
    if refusal is None or agent.role is Role.CONVERSATION or refusal.agent.role in GITS:
        return False
    return now - refusal.time < tuning.RETRY_SECONDS and read_at > refusal.time


def is_looping(agent: Agent, file: File, now: float) -> bool:
    """Does this very program hold the file, and has it saved or been refused a moment ago? No model is that fast."""
    view, refusal = file.views.get(agent), agent.refusals.get(file)
    tried_at = max(agent.wrote_at, refusal.time if refusal else LONG_AGO)
    return view is not None and view.buffer and not agent.product and now - tried_at < tuning.RETRY_SECONDS


def _is_fed(agent: Agent, view: View, present: bytes) -> bool:
    """Has an earlier command of the agent's own pipeline read the present version?"""
    return bool(view.feeds) and view.digest == present and any(one.key in view.feeds for one in agent.lineage())


def _from_wide_reads(
    agent: Agent, file: File, facts: Facts, now: float, with_ancestors: bool = True
) -> tuple[bytes, ...]:
    """A search, or `cat` of many files, leaves no views. But any version of that time may be in a model's context."""
    spans = [one.wide_reads for one in (agent.lineage() if with_ancestors else [agent]) if one.wide_reads]
    if not spans:
        return ()
    first, last = max(min(spans)[0], ages.cutoff(now, tuning.PASSED_UP_SECONDS)), max(span[1] for span in spans)
    if file.version.time <= first:
        return ()
    older = ownership.versions_between(agent, file, facts, first, last)
    return view_history.trimmed(tuple(digest for digest in older if digest != file.version.digest))
