"""What each agent has read, and which of that a commit is made from.

An agent's reads form its trail, which only grows and is stored off the request's path. A commit points at a position
in a few trails, so its cost does not depend on their length. A trail counts with those of the agent's descendants.

1. What a shell redirects into a file is made from what was read below that shell since it opened the file.
2. Anything else is made from all that its writer has read.
3. Either is also made from what the earlier commands of its pipeline have read.
4. A writer with none of these was told what to write: the nearest ancestor that has read anything takes its place.
5. A tool server's model also reads through the server's host.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Final, NamedTuple

import msgspec

from coordinator import tuning
from coordinator.rules.agents import SHELLS, Agent, Read, Role, Trail
from coordinator.rules.model import ABSENT, File, FileClass, Version
from coordinator.store.history import TICKS_PER_SECOND, TrailRow
from coordinator.store.interface import Batch, Store

BURST_READS: Final = 1000
"""Of reads with no pause and no commit between them, only so many are listed."""

INLINE_READS: Final = 4
"""So few go into the commit itself, and then last as long as it does and reach other hosts."""

CLOSED: Final = "trails closed"
_FEEDERS: Final = 16
_RECENT_READS: Final = 64
_PIPELINES: Final = 1024
_REMEMBERED_FILES: Final = 4096
_AGENTS_PER_BATCH: Final = 100


class Gap(StrEnum):
    """Why a version may have inputs beyond those that are known."""

    FOREIGN = "foreign"
    GIT = "git"
    IGNORED = "ignored"
    SCAN = "scan"
    LOST = "lost"
    EXPIRED = "expired"
    UNRECORDED = "unrecorded"


class Scope(StrEnum):
    """Whose reads a version's inputs are."""

    OWN = "own"
    REDIRECT = "redirect"
    PIPELINE = "pipeline"
    INHERITED = "inherited"
    TRANSACTION = "transaction"
    MOVE = "move"


class Span(NamedTuple):
    """The reads in a trail and below it that came after `since`. If the store has fewer than `reads`, some are gone."""

    trail: int
    scope: Scope
    since: int
    reads: int


class Inputs(NamedTuple):
    """What an entry of the journal holds."""

    scope: Scope
    until: int = 0
    spans: tuple[Span, ...] = ()
    reads: Sequence[Read] = ()
    gap: Gap | None = None


class Mark(NamedTuple):
    """Where a shell's trail stood as it opened a file to write."""

    tick: int
    reads: int


encode: Final = msgspec.msgpack.Encoder().encode
decode_inputs: Final = msgspec.msgpack.Decoder(Inputs).decode
decode_reads: Final = msgspec.msgpack.Decoder(list[Read]).decode

WIDE: Final = frozenset({Scope.REDIRECT, Scope.PIPELINE})
"""Output flows through these whatever names the commands take, and however much they read."""


def moved_from(file: File, now: float) -> bytes:
    """The inputs of a version that is this file's present one under another name."""
    return encode(Inputs(Scope.MOVE, reads=(_present(file, now),)))


def adding(inputs: bytes, file: File, now: float) -> bytes:
    """With this file's present version."""
    found = decode_inputs(inputs)
    return encode(found._replace(reads=(*found.reads, _present(file, now))))


def _present(file: File, now: float) -> Read:
    version = file.version
    tick, is_derived = int(now * TICKS_PER_SECOND), file.kind is not FileClass.GUARDED
    return Read(tick, file.path, version.number, version.digest, not is_derived, is_derived)


class Trails:
    def __init__(self, store: Store, restored: Iterable[Agent], now: float) -> None:
        self._store = store
        self._tick = max(store.last_tick(), int(now * TICKS_PER_SECOND))
        self._feeders: dict[str, list[Agent]] = {}
        self._recent: deque[tuple[Agent, Read]] = deque(maxlen=_RECENT_READS)
        self.unsaved: dict[Agent, None] = {}
        was_closed = store.fact(CLOSED) == "1"
        for agent in restored:
            if row := store.trail_of(agent.key):
                unlisted = (row.unlisted_from, row.unlisted_to) if row.unlisted_to else None
                agent.trail = Trail(row.id, 0, row.total, row.wide, None, unlisted, bool(row.lost), is_whole=False)
            if not was_closed:
                self.lose(agent)
        if was_closed:
            store.write(Batch(facts={CLOSED: "0"}))

    def read(self, agent: Agent, file: File, version: Version, now: float) -> None:
        if version.digest == ABSENT or version.product:
            return
        trail = agent.trail or self._of(agent, now)
        earlier = trail.latest.get(file)
        if earlier and earlier[0] is version and agent.role not in SHELLS:
            return
        is_derived = file.kind is FileClass.DERIVED
        if read := self._note(agent, now, file.path, version.number, version.digest, version.journaled, is_derived):
            if len(trail.latest) >= _REMEMBERED_FILES:
                trail.latest, trail.is_whole = {}, False
            trail.latest[file] = version, read

    def read_past(self, agent: Agent, path: bytes, number: int, now: float) -> None:
        """A version as a snapshot shows it."""
        self._of(agent, now).is_whole = False
        self._note(agent, now, path, number, b"", False, False)

    def leave_unlisted(self, agent: Agent, now: float) -> None:
        """It has read one more file in a search."""
        trail = agent.trail or self._of(agent, now)
        self._tick = tick = max(self._tick + 1, int(now * TICKS_PER_SECOND))
        self.unsaved[agent] = None
        trail.unlisted, trail.is_whole = (trail.unlisted[0] if trail.unlisted else tick, tick), False

    def lose(self, agent: Agent) -> None:
        """It has read something that cannot be told any more."""
        self._of(agent).lost, self.unsaved[agent] = True, None

    def _note(
        self, agent: Agent, now: float, path: bytes, number: int, digest: bytes, journaled: bool, is_derived: bool
    ) -> Read | None:
        trail = agent.trail or self._of(agent, now)
        trail.burst, trail.read_at = trail.burst + 1 if now - trail.read_at < tuning.PAUSE_SECONDS else 1, now
        if trail.burst > BURST_READS:
            self.leave_unlisted(agent, now)
            return None
        self._tick = tick = max(self._tick + 1, int(now * TICKS_PER_SECOND))
        self.unsaved[agent] = None
        above: Agent | None = agent
        while above:
            (above.trail or self._of(above, now)).total += 1
            above = above.parent
        above = agent
        while above:
            (above.trail or self._of(above, now)).wide += 1
            above = above.launcher or above.parent
        read = Read(tick, path, number, digest, journaled, is_derived)
        trail.own += 1
        trail.last = read, trail.wide
        trail.unsaved.append(read)
        self._recent.append((agent, read))
        return read

    def feed(self, agent: Agent, consumers: Iterable[str]) -> None:
        """The agent's output goes to the processes with these keys, which may not be known yet."""
        for key in consumers:
            feeders = self._feeders.setdefault(key, [])
            if len(feeders) <= _FEEDERS:
                feeders.append(agent)
            if len(self._feeders) > _PIPELINES:
                del self._feeders[next(iter(self._feeders))]

    def end(self, agent: Agent) -> None:
        if (trail := agent.trail) and (trail.wide or trail.lost):
            self._tick = trail.ended = self._tick + 1
            self.unsaved[agent] = None
            if len(trail.latest) > INLINE_READS:
                trail.latest, trail.is_whole = {}, False

    def mark(self, shell: Agent, holds_open: Callable[[bytes], bool]) -> Mark:
        """Files that it has just opened to read, and still holds, belong to the same command: `sort <a >b`."""
        trail = shell.trail
        if not (trail and trail.last and trail.last[1] == trail.wide and holds_open(trail.last[0].path)):
            return Mark(self._tick, trail.wide if trail else 0)
        held = [trail.last[0]]
        for reader, read in reversed(self._recent):
            if read.tick < held[-1].tick and reader.runs_under(shell):
                if reader is not shell or any(one.path == read.path for one in held) or not holds_open(read.path):
                    break
                held.append(read)
        return Mark(held[-1].tick - 1, trail.wide - len(held))

    def inputs(self, writer: Agent, mark: Mark | None = None, scope: Scope = Scope.OWN) -> bytes:
        """Of what `writer` commits now."""
        if writer.role is Role.GIT:
            return encode(Inputs(scope, gap=Gap.GIT))
        if trail := writer.trail:
            trail.burst = 0
            is_alone = trail.own == trail.wide and not (mark and mark.reads) and not self._fed_to(writer)
            if is_alone and _is_short(trail) and not _of_host(writer):
                return encode(Inputs(scope, 0, (), [read for _, read in trail.latest.values()]))
        found = list(self._sources(writer, mark, scope))
        scope, lists = found[0][1].scope if found else scope, [self._listed(writer, *one) for one in found]
        if all(lists) and sum(map(len, lists)) <= INLINE_READS:
            return encode(Inputs(scope, 0, (), [read for reads in lists for read in reads]))
        is_lost = any(trail.lost and not span.since for trail, span in found)
        gap = Gap.LOST if is_lost else Gap.SCAN if len(found) > _FEEDERS else None
        return encode(Inputs(scope, self._tick, tuple(span for _, span in found), (), gap))

    def _listed(self, writer: Agent, trail: Trail, span: Span) -> list[Read]:
        """All of the span's reads, if they are few and in memory; else none."""
        if _is_short(trail) and trail.own == trail.wide == span.reads:
            return [read for _, read in trail.latest.values()]
        if span.scope is not Scope.REDIRECT or span.reads > INLINE_READS:
            return []
        recent = itertools.takewhile(lambda one: one[1].tick > span.since, reversed(self._recent))
        reads = [read for reader, read in recent if reader.runs_under(writer)]
        return reads if len(reads) == span.reads else []

    def _sources(self, writer: Agent, mark: Mark | None, scope: Scope) -> Iterator[tuple[Trail, Span]]:
        agent: Agent | None = writer
        while agent:
            trail, fed = agent.trail, self._fed_to(agent)
            if mark and trail and trail.wide > mark.reads:
                is_own = not mark.reads and trail.own == trail.wide
                yield trail, Span(trail.id, scope if is_own else Scope.REDIRECT, mark.tick, trail.wide - mark.reads)
            elif trail and (trail.total or trail.lost):
                yield trail, Span(trail.id, scope, 0, trail.total)
            elif not fed and not _is_persons_shell(agent):
                agent, mark, scope = agent.parent, None, Scope.INHERITED
                continue
            yield from ((one, Span(one.id, Scope.PIPELINE, 0, one.wide)) for one in fed)
            if above := _of_host(agent):
                yield above, Span(above.id, Scope.INHERITED, 0, above.total)
            return

    def _fed_to(self, agent: Agent) -> list[Trail]:
        """A shell's input is its commands' too."""
        if not self._feeders:
            return []
        keys = [agent.key]
        while (above := agent.launcher or agent.parent) and above.role is Role.SHELL:
            keys.append((agent := above).key)
        feeders = (feeder for key in keys for feeder in self._feeders.get(key, ()))
        return list(dict.fromkeys(one.trail for one in feeders if one.trail and one.trail.wide))[: _FEEDERS + 1]

    def _of(self, agent: Agent, now: float = 0.0) -> Trail:
        if agent.trail is None:
            self._tick = max(self._tick + 1, int(now * TICKS_PER_SECOND))
            agent.trail = Trail(self._tick)
        return agent.trail

    def _save_some(self) -> None:
        """Stores one batch: new reads, and the trails above them, whose counts they have changed."""
        agents = list(itertools.islice(self.unsaved, _AGENTS_PER_BATCH))
        batch, done, waiting = Batch(), set(), list(agents)
        while waiting:
            if (agent := waiting.pop()) not in done:
                done.add(agent)
                batch.trails.append(self._row(agent))
                waiting += filter(None, (agent.parent, agent.launcher))
        trails = [self._of(agent) for agent in agents]
        batch.reads = [(one.unsaved[-1].tick, one.id, encode(one.unsaved)) for one in trails if one.unsaved]
        self._store.write(batch)
        for agent, trail in zip(agents, trails, strict=True):
            del self.unsaved[agent]
            trail.unsaved = []

    def batches(self) -> Iterator[None]:
        """Stores what is unsaved now, and pauses after each batch."""
        for _ in range(0, len(self.unsaved), _AGENTS_PER_BATCH):
            if self.unsaved:
                self._save_some()
                yield

    def save(self) -> None:
        while self.unsaved:
            self._save_some()

    def close(self) -> None:
        self.save()
        self._store.write(Batch(facts={CLOSED: "1"}))

    def _row(self, agent: Agent) -> TrailRow:
        trail = self._of(agent)
        parent, launcher = (self._of(one).id if one else None for one in (agent.parent, agent.launcher))
        facts = trail.total, trail.wide, trail.ended, *(trail.unlisted or (0, 0)), trail.lost
        return TrailRow(trail.id, agent.key, agent.label, agent.role.value, parent, launcher, self._tick, *facts)


def _is_short(trail: Trail) -> bool:
    return trail.is_whole and not trail.lost and 0 < len(trail.latest) <= INLINE_READS


def _of_host(agent: Agent) -> Trail | None:
    """If that holds more than the server's own reads."""
    above = agent.host.trail if agent.host else None
    return above if above and agent.trail and above.total > agent.trail.total else None


def _is_persons_shell(agent: Agent) -> bool:
    """What a person types in a shell is not made from what the terminal above it has read."""
    return agent.role is Role.PROMPT and agent.parent is not None and agent.parent.label != agent.label
