"""How views, agents and refusals are stored: JSON records, part of the format."""

from collections.abc import Callable

import msgspec

from coordinator.rules.agents import BY_GIT, BY_PERSON, GITS, OUTPUT, Agent, Agents, Role
from coordinator.rules.model import (
    LONG_AGO,
    NEVER,
    Act,
    Cause,
    Extent,
    File,
    Known,
    Moment,
    Reason,
    Refusal,
    Spec,
    Version,
    View,
)
from coordinator.text.masking import mask_command

_encode = msgspec.json.Encoder().encode

VersionFacts = tuple[int, bytes, int, int, float, Cause]
"""The first fields of a `Version`."""


class _View(msgspec.Struct, array_like=True):
    holder: str
    digest: bytes
    number: int
    at: float
    looked: float | None
    in_person: bool
    buffer: bool
    base: tuple[bytes, int] | None
    older: tuple[bytes, ...]
    shown: bool
    known: tuple[bytes, int, float, bytes | None, int, bool] | None = None
    reacquired_at: float = LONG_AGO
    looks: tuple[bytes | None, bytes | None] | None = None  # Format 2 began without: each view was a look then.
    sure_look: bytes | None = None


class _Agent(msgspec.Struct):
    key: str
    role: Role
    label: str
    started: tuple[int, int]
    name: str | None
    command: str
    forced: bool
    reason: str | None
    ancestors: list[str]
    files_read: int
    wrote_at: float
    forgot_since: float | None = None
    outer_names: frozenset[str] = frozenset()
    spec: str | None = None
    is_person: bool = False
    is_editor: bool = False
    is_top: bool = False
    shows: bool = False
    only_replaces: bool = False
    wide_reads: tuple[float, float] | None = None


class StoredRefusal(msgspec.Struct):
    id: int | None
    time: float
    path: bytes
    lineage: list[str]
    label: str
    command: str
    act: Act
    reason: Reason
    version: VersionFacts
    seen_number: int | None
    seen_digest: bytes | None
    other: str
    draft: bytes | None
    extent: Extent = Extent.FRAGMENT
    bases: tuple[bytes, ...] = ()
    obstacle: str = ""
    merged: int | None = None
    other_path: bytes | None = None  # That of the version.
    detail: str = ""
    source: bytes | None = None
    mode: int | None = None
    base_mode: int | None = None

    def digests(self) -> list[bytes]:
        """Those of its draft, the draft's bases and the version that stood in the way."""
        return [one for one in (self.draft, self.seen_digest, *self.bases, self.version[1]) if one]


_decode_views = msgspec.json.Decoder(list[_View]).decode
decode_authors = msgspec.json.Decoder(list[list[str]]).decode
decode_stored_refusal = msgspec.json.Decoder(StoredRefusal).decode


def with_text(record: bytes, name: str, change: Callable[[str], str]) -> bytes:
    """A record that is a JSON object, with one of its texts changed."""
    fields = msgspec.json.decode(record)
    return _encode(fields | {name: change(fields[name])})


def lineage_keys(agent: Agent | None) -> list[str]:
    return [ancestor.key for ancestor in agent.lineage()] if agent else []


def facts_of(version: Version) -> VersionFacts:
    return version.number, version.digest, version.size, version.mode, version.time, version.cause


def encode_authors(version: Version) -> bytes:
    authors = [[author.key, *lineage_keys(author.parent)] for author in version.authors]
    if authors:
        last = version.authors[-1]
        # What a program writes that the person has typed is the person's once that has ended.
        if last.is_person or any(one.is_person for one in last.lineage()):
            authors[-1].append(BY_PERSON)
        if last.role in GITS:
            authors[-1].append(BY_GIT)
        if version.is_output:
            authors[-1].append(OUTPUT)
    return _encode(authors)


def encode_views(file: File) -> bytes:
    return _encode(
        [
            _View(
                agent.key,
                view.digest,
                view.number,
                view.at,
                None if view.looked == NEVER else view.looked,
                view.in_person,
                view.buffer,
                view.base,
                view.older,
                view.shown,
                (one.digest, one.number, one.at, one.told, one.uses, one.expired) if (one := view.known) else None,
                view.reacquired_at,
                (view.look, view.own_look),
                view.sure_look,
            )
            for agent, view in file.views.items()
        ]
    )


def decode_views(record: bytes) -> dict[str, View]:
    return {
        view.holder: View(
            view.digest,
            view.number,
            view.at,
            NEVER if view.looked is None else view.looked,
            view.in_person,
            view.buffer,
            view.base,
            view.older,
            view.shown,
            known=Known(*view.known) if view.known else None,
            reacquired_at=view.reacquired_at,
            look=view.looks[0] if view.looks else view.digest,
            own_look=view.looks[1] if view.looks else None,
            sure_look=view.sure_look,
        )
        for view in _decode_views(record)
    }


def encode_agent(agent: Agent) -> bytes:
    return _encode(
        _Agent(
            agent.key,
            agent.role,
            agent.label,
            agent.started,
            agent.name,
            agent.command,
            agent.forced,
            agent.reason,
            lineage_keys(agent.parent),
            agent.files_read,
            agent.wrote_at,
            agent.forgot_since,
            outer_names=agent.outer_names,
            spec=str(agent.spec) if agent.spec else None,
            is_person=agent.is_person,
            is_editor=agent.is_editor,
            is_top=agent.is_top,
            shows=agent.shows,
            only_replaces=agent.only_replaces,
            wide_reads=agent.wide_reads,
        )
    )


def decode_agent(record: bytes) -> tuple[Agent, list[str]]:
    """The agent without its parent, and the keys of its ancestors."""
    found = msgspec.json.decode(record, type=_Agent)
    agent = Agent(found.key, found.role, found.label, Moment(*found.started), found.name, found.command, found.forced)
    agent.command = mask_command(agent.command)  # An older release has stored it with its secret values.
    agent.reason, agent.files_read, agent.wrote_at = found.reason, found.files_read, found.wrote_at
    agent.forgot_since, agent.outer_names = found.forgot_since, found.outer_names
    agent.spec = Spec.parse(found.spec)
    agent.is_person, agent.is_editor, agent.is_top = found.is_person, found.is_editor, found.is_top
    agent.shows, agent.only_replaces, agent.wide_reads = found.shows, found.only_replaces, found.wide_reads
    return agent, found.ancestors


def encode_refusal(refusal: Refusal) -> bytes:
    agent, version = refusal.agent, refusal.version
    return _encode(
        StoredRefusal(
            refusal.id,
            refusal.time,
            refusal.path,
            lineage_keys(agent),
            agent.label,
            agent.command,
            refusal.act,
            refusal.reason,
            facts_of(version),
            refusal.seen_number,
            refusal.seen_digest,
            refusal.other,
            refusal.draft,
            refusal.extent,
            refusal.bases,
            refusal.obstacle,
            refusal.merged,
            version.other_path,
            detail=refusal.detail,
            source=refusal.source,
            mode=refusal.mode,
            base_mode=refusal.base_mode,
        )
    )


def decode_refusal(record: bytes, agents: Agents) -> Refusal:
    found = decode_stored_refusal(record)
    heir = agents.first_running(found.lineage)
    agent = Agent("", Role.PROGRAM, found.label, command=mask_command(found.command), parent=heir, ended=True)
    version = Version(*found.version, label=found.other, other_path=found.other_path)
    refusal = Refusal(found.time, found.path, agent, found.act, found.reason, version, found.seen_number)
    refusal.seen_digest, refusal.other = found.seen_digest, found.other
    refusal.draft, refusal.id = found.draft, found.id
    refusal.extent, refusal.bases, refusal.detail = found.extent, found.bases, found.detail
    refusal.obstacle, refusal.merged, refusal.source = found.obstacle, found.merged, found.source
    refusal.mode, refusal.base_mode = found.mode, found.base_mode
    return refusal
