"""Commits: a list of changes becomes a list of versions, and the batch that stores them."""

from typing import Final, NamedTuple

from msgspec import Struct

from coordinator import tuning
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, PUBLISHED, Cause, Content, File, FileClass, Growth, Now, Version
from coordinator.state.contents import Contents
from coordinator.state.trails import Mark
from coordinator.store import records
from coordinator.store.interface import Batch, Blob, Entry

OVERRULED: Final = 'on_stale = "allow"'


class Change(Struct):
    """Expects the file's present version."""

    file: File
    content: Content
    cause: Cause
    seen: bool = True  # Whether the agent knows the new content, so that its view moves there.
    carried: tuple[Agent, ...] = ()  # The authors of the content that it keeps: appended to, or moved here.
    other_path: bytes | None = None
    amends: bool = False
    before: bytes | None = None  # The replaced bytes, where they may not be in memory any more.
    follows: int = 0  # A renamed file's numbers go on from its last under the old name.
    reason: str | None = None  # In place of the agent's own.
    basis: bytes | None = None  # See `invariants.basis_of`.
    inputs: bytes | None = None  # In place of those that follow from the agent's trail.
    mark: Mark | None = None
    is_look: bool = False  # The agent has had a look at the content under its earlier name.
    is_output: bool = False
    sources: tuple[bytes, ...] = ()

    def is_durable(self) -> bool:
        return self.file.kind is FileClass.GUARDED or self.cause is Cause.DISCARD or self.cause in PUBLISHED


class Commit(NamedTuple):
    agent: Agent
    now: Now
    changes: list[Change]
    versions: list[Version]


def prepare(agent: Agent, changes: list[Change], now: Now) -> Commit:
    return Commit(agent, now, changes, [_next_version(agent, change, now) for change in changes])


def _next_version(agent: Agent, change: Change, now: Now) -> Version:
    previous, content = change.file.version, change.content
    authors = change.carried
    if change.cause not in (Cause.MOVE, Cause.MODE, Cause.PUT_BACK):
        authors = (*_without_repeats(authors, agent), agent)[-tuning.MOST_AUTHORS :] if authors else (agent,)
    version = Version(
        previous.number if change.amends else max(previous.number, change.follows) + 1,
        content.digest,
        content.size,
        content.mode,
        now.time,
        change.cause,
        previous.moment if change.cause is Cause.MODE else now.moment,
        agent.label,
        authors,
        previous.part + 1 if change.amends else 0,
        change.other_path,
        content.binary,
        content.product,
    )
    version.is_output, version.sources = change.is_output, change.sources
    if change.cause is Cause.APPEND:
        version.growth = previous.growth or Growth(previous.digest if previous.size else None, previous.number, {})
        version.growth.note(agent, version.number)
    return version


def _without_repeats(authors: tuple[Agent, ...], agent: Agent) -> list[Agent]:
    """Many commands of one shell are one author."""
    by_heir = {author.heir(): author for author in authors}
    return [author for heir, author in by_heir.items() if heir and heir is not agent]


def batch_for(commit: Commit, contents: Contents, overruled_by: str = OVERRULED) -> tuple[Batch, list[Version]]:
    """What to store, the content before and after included, and the versions whose content that keeps."""
    batch, kept = Batch(), []
    agent, spec = commit.agent, None
    if agent.spec:
        spec = str(agent.spec)
        if agent.spec.data is not None:
            batch.blobs.append(Blob(agent.spec.digest, None, agent.spec.data))
    for change, version in zip(commit.changes, commit.versions, strict=True):
        if not change.is_durable():
            continue
        path, previous, content = change.file.path, change.file.version, change.content
        if not previous.journaled:
            batch.entries.append(_entry(path, previous))
        overruled = change.file.overruled_for is agent
        reason = change.reason or agent.reason or (overruled_by if overruled else None)
        forced = agent.forced or overruled
        batch.entries.append(_entry(path, version, agent.command, reason, forced, change.basis, spec))
        if not previous.kept and previous.digest != ABSENT:
            before = change.before if change.before is not None else contents.in_memory(previous.digest)
            if before is not None:
                batch.blobs.append(Blob(previous.digest, None, before))
                kept.append(previous)
        if content.data is not None:
            batch.blobs.append(Blob(content.digest, content.base, content.data))
            kept.append(version)
    return batch, kept


def _entry(
    path: bytes,
    version: Version,
    command: str = "",
    reason: str | None = None,
    forced: bool = False,
    basis: bytes | None = None,
    spec: str | None = None,
) -> Entry:
    return Entry(
        path,
        version.number,
        version.part,
        version.cause.value,
        version.digest,
        version.size,
        version.mode,
        version.time,
        version.subagent or version.label,
        records.encode_authors(version),
        version.other_path,
        command,
        reason,
        forced,
        basis,
        spec,
        version.inputs,
    )
