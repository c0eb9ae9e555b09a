"""The graph of versions and their inputs, from the journal and the trails as they are at one moment."""

import bisect
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Final, NamedTuple

from coordinator import tuning
from coordinator.rules.addresses import Address
from coordinator.rules.agents import Read, Role
from coordinator.rules.model import ABSENT, NEVER, PUBLISHED, Cause
from coordinator.state.trails import WIDE, Gap, Inputs, Scope, Span, decode_inputs, decode_reads
from coordinator.store.history import TICKS_PER_SECOND, Filter, History, Row, StoredTrails, TrailRow, files_at

_KEEPS_PREVIOUS: Final = frozenset({Cause.APPEND, Cause.MERGE, Cause.MODE, Cause.UNDO})
_FROM_HISTORY: Final = frozenset({Cause.RESTORE, Cause.PUT_BACK, Cause.MODE, Cause.UNDO})
"""Their content comes of earlier versions alone, whatever their author has read."""

_CACHED_SPANS: Final = 4096
_tick = attrgetter("tick")


@dataclass(slots=True)
class Node:
    """A version, under its present path. Without a row, it has a gap or was only found and read."""

    path: bytes
    number: int
    digest: bytes
    row: Row | None = field(default=None, compare=False)
    gap: Gap | None = field(default=None, compare=False)

    def __hash__(self) -> int:
        return hash(self.path) + self.number

    @classmethod
    def of(cls, row: Row) -> "Node":
        return cls(row.last_path, row.number, row.digest, row)

    @property
    def message(self) -> Address | None:
        return Address.of(self.path)


class Origin(NamedTuple):
    """What a version was made from. With no gaps, that is all."""

    inputs: list[Node]
    scope: Scope | None
    gaps: set[Gap]


class Graph(NamedTuple):
    nodes: dict[Node, Origin]  # In the order in which they were reached. Only inputs that are nodes too are listed.
    roots: list[Node]
    cut: set[Node]  # Those beyond which a limit has left something out.


class _SpanReads:
    """The stored reads of one trail and those below it, loaded once for all the commits that point at it.

    Two kinds of descendant show an agent nothing, unless their output is what it writes: a scan, and to a writer that
    only inherits, another piece of work that is still running.
    """

    def __init__(self, stored: StoredTrails, trail: int, scope: Scope, place: Callable[[Read], Read]) -> None:
        self._is_old = trail < stored.expired_before()
        self._ticks: list[int] = []  # Of all, to tell whether any is missing.
        self._in_order: list[Read] = []
        self._by_path: dict[bytes, list[tuple[float, Read]]] = defaultdict(list)  # Each with when it began to count.
        self._gaps: list[tuple[Gap, float, float]] = []  # From when, and its last read.
        above: dict[int | None, tuple[TrailRow, float]] = {}
        for row in stored.below(trail, scope in WIDE):
            parent, counts_from = above.get(row.parent, (row, 0.0))
            if scope is Scope.INHERITED and row.label != parent.label and row.role != Role.CONVERSATION:
                counts_from = max(counts_from, row.ended or NEVER)
            above[row.id] = row, counts_from
            reads = [read for run in stored.runs_of(row.id) for read in decode_reads(run)]
            self._ticks += map(_tick, reads)
            if row.lost and row.id != trail:
                self._gaps.append((Gap.LOST, counts_from, row.id))
            if row.unlisted_to:
                self._gaps.append((Gap.SCAN, max(counts_from, row.unlisted_from), row.unlisted_to))
            if row.id != trail and scope not in WIDE and _is_scan(row, reads):
                self._gaps.append((Gap.SCAN, max(counts_from, reads[0].tick), reads[-1].tick))
                continue
            for read in map(place, reads):
                self._in_order.append(read)
                self._by_path[read.path].append((max(counts_from, read.tick), read))
        self._ticks.sort()
        self._in_order.sort(key=_tick)
        for timed in self._by_path.values():
            timed.sort()
        self._paths = sorted((timed[0][0], path) for path, timed in self._by_path.items())

    def reads(self, span: Span, until: int, paths: Collection[bytes] | None = None) -> Iterator[Read]:
        """Of each file, at least the last. With `paths`, of those only."""
        if span.since:
            start, end = (bisect.bisect(self._in_order, tick, key=_tick) for tick in (span.since, until))
            yield from (read for read in self._in_order[start:end] if paths is None or read.path in paths)
            return
        known = bisect.bisect(self._paths, until, key=itemgetter(0))
        for path in paths if paths is not None and len(paths) < known else map(itemgetter(1), self._paths[:known]):
            timed = self._by_path.get(path, []) if paths is None or path in paths else []
            if at := bisect.bisect(timed, until, key=itemgetter(0)):
                yield timed[at - 1][1]

    def gaps(self, span: Span, until: int) -> set[Gap]:
        gaps = {gap for gap, start, last in self._gaps if start <= until and last > span.since}
        if bisect.bisect(self._ticks, until) - bisect.bisect(self._ticks, span.since) < span.reads:
            gaps.add(Gap.EXPIRED if self._is_old else Gap.LOST)
        return gaps


def _is_scan(row: TrailRow, reads: list[Read]) -> bool:
    """A program that still runs may be its parent's tool for every read."""
    if row.role != Role.PROGRAM or not row.ended or len(reads) <= tuning.SCAN_FILES:
        return False
    return len({read.path for read in reads if not read.message}) > tuning.SCAN_FILES


class Lineage:
    """It remembers what it has read from the store, so ask one of these about many versions."""

    def __init__(self, history: History, as_of: float = math.inf) -> None:
        """The store has all reads up to `as_of`. Later versions are left out, since theirs would look lost."""
        self._history = history
        self._as_of = as_of
        self._moves = history.folder_moves()[::-1]
        self._spans: dict[tuple[int, Scope], _SpanReads] = {}
        self._nodes: dict[tuple[bytes, int, bytes], Node] = {}

    def reads(self, since: float = 0, until: float = math.inf, agent: str | None = None) -> Iterator[tuple[str, Read]]:
        """Each stored read with its agent's label. One agent's come in order."""
        first, last = int(since * TICKS_PER_SECOND), until * TICKS_PER_SECOND
        for label, run in self._history.trails.runs_since(first, agent):
            yield from ((label, self._placed(read)) for read in decode_reads(run) if first <= read.tick <= last)

    def node(self, read: Read) -> Node:
        key = read.path, read.number, read.digest
        if key not in self._nodes:
            self._nodes[key] = self._find(read)
        return self._nodes[key]

    def origin(self, node: Node, paths: Collection[bytes] | None = None) -> Origin:
        """With `paths`, only the inputs there. An empty collection is the cheap way to ask for the gaps alone."""
        row = node.row
        if row is None or row.cause in (Cause.FOUND, Cause.FOREIGN):
            gaps = {Gap.FOREIGN} if row and row.cause == Cause.FOREIGN else {node.gap} if node.gap else set()
            return Origin([], None, gaps)
        earlier, found = self._earlier(row), list[Node]()
        if row.cause in _FROM_HISTORY:
            scope, gaps = None, set() if earlier or not row.exists or row.number == 1 else {Gap.EXPIRED}
        elif row.inputs is None:
            scope, gaps = None, {Gap.UNRECORDED}
        else:
            inputs = decode_inputs(row.inputs)
            found, scope = self._read_for(inputs, paths), inputs.scope
            gaps = {gap for span in inputs.spans for gap in self._reads_of(span).gaps(span, inputs.until)}
            gaps.update([inputs.gap] if inputs.gap else [])
        found += [one for one in earlier if paths is None or one.path in paths]
        return Origin([one for one in dict.fromkeys(found) if one != node], scope, gaps)

    def present_path(self, path: bytes, time: float) -> bytes:
        """Of what was at that path then."""
        return self._placed(Read(int(time * TICKS_PER_SECOND), path, 0, b"", False)).path

    def backwards(self, root: Node, depth: int, most: int) -> Graph:
        graph, reached, waiting = Graph({}, [root], set()), {root}, deque([(root, 0)])
        while waiting:
            node, level = waiting.popleft()
            origin = self.origin(node)
            for one in origin.inputs:
                if one not in reached and level < depth and len(reached) < most:
                    reached.add(one)
                    waiting.append((one, level + 1))
            graph.nodes[node] = origin._replace(inputs=[one for one in origin.inputs if one in reached])
            if len(graph.nodes[node].inputs) < len(origin.inputs):
                graph.cut.add(node)
        return graph

    def forwards(self, root: Node, of_any_version: bool, depth: int, most: int) -> Graph:
        """One pass over the journal finds it all, since inputs come before what is made from them."""
        graph, levels, paths = Graph({}, [], set()), dict[Node, int](), {root.path}

        def add_root(node: Node) -> None:
            levels[node], graph.nodes[node] = 0, self.origin(node, ())
            graph.roots.append(node)

        add_root(root)
        # From the start, since a version that was found reaches the journal after what was made from it.
        for node in self.versions():
            is_root = of_any_version and node.path == root.path
            if node in levels or is_root or node.digest == ABSENT:
                continue
            origin = self.origin(node, paths)
            for one in origin.inputs:
                if of_any_version and one.path == root.path and one not in levels:
                    if len(levels) < most:
                        add_root(one)
                    else:
                        graph.cut.add(root)
            if bases := [one for one in origin.inputs if one in levels]:
                level = min(levels[one] for one in bases) + 1
                if level > depth or len(levels) >= most:
                    graph.cut.update(bases)
                else:
                    levels[node], graph.nodes[node] = level, origin._replace(inputs=bases)
                    paths.add(node.path)
        graph.roots.sort(key=lambda one: one.number)
        needed = {*graph.roots, *graph.cut, *(one for origin in graph.nodes.values() for one in origin.inputs)}
        for node in [node for node in graph.nodes if node not in needed and self.is_temporary(node)]:
            del graph.nodes[node]
        return graph

    def is_temporary(self, node: Node) -> bool:
        """Was it only the first step of a save, whose inputs the renamed file has taken over?"""
        departure = self._history.after(node.row.file, node.number) if node.row else None
        if node.row is None or departure is None or departure.exists or departure.cause != Cause.MOVE:
            return False
        arrival = self._history.counterpart(departure)
        return arrival is not None and arrival.inputs == node.row.inputs

    def versions(self, start: int = 0) -> Iterator[Node]:
        """The journal's, oldest first, from that entry on."""
        history = self._history
        for row in history.rows(start, None):
            if row.file is not None and not row.path.endswith(b"/") and (row.time <= self._as_of or not row.inputs):
                last = history.before(row.file, row.number + 1)
                if last and last.id == row.id:
                    yield Node.of(row)

    def _read_for(self, inputs: Inputs, paths: Collection[bytes] | None) -> list[Node]:
        """Of a file that was read again and again, the last version counts."""
        reads = [read for read in map(self._placed, inputs.reads) if paths is None or read.path in paths]
        for span in inputs.spans:
            reads += self._reads_of(span).reads(span, inputs.until, paths)
        return [self.node(read) for _, read in sorted({read.path: read for read in sorted(reads)}.items())]

    def _earlier(self, row: Row) -> list[Node]:
        """The version that it adds to, brings back, or is under another name."""
        history, found = self._history, None
        previous = history.before(row.file, row.number) if row.cause in _KEEPS_PREVIOUS else None
        if previous and previous.exists:
            found = previous
        elif row.exists and row.cause in PUBLISHED and (departure := history.counterpart(row)):
            found = history.before(departure.file, departure.number)
        elif row.cause in _KEEPS_PREVIOUS and previous is None and row.number > 1:
            return [Node(row.last_path, row.number - 1, b"?", gap=Gap.EXPIRED)]
        elif row.exists and row.cause in _FROM_HISTORY and row.file is not None:
            earlier = history.of_file(row.file, Filter(), row.number)
            found = next((one for one in earlier if one.digest == row.digest), None)
        return [Node.of(found)] if found and found.exists else []

    def _find(self, read: Read) -> Node:
        for file in files_at(self._history, read.path):
            row = self._history.before(file, read.number + 1)
            if row and row.number == read.number and (row.part or read.digest in (b"", row.digest)):
                return Node.of(row)
        gap = Gap.EXPIRED if read.journaled else Gap.IGNORED if read.is_derived else None
        return Node(read.path, read.number, read.digest, gap=gap)

    def _placed(self, read: Read) -> Read:
        """Under the path to which renamed folders have taken the file."""
        for move in self._moves:
            if move.time * TICKS_PER_SECOND > read.tick and (path := move.moved(read.path)):
                read = read._replace(path=path)
        return read

    def _reads_of(self, span: Span) -> _SpanReads:
        key = span.trail, Scope.PIPELINE if span.scope in WIDE else span.scope
        reads = self._spans.pop(key, None) or _SpanReads(self._history.trails, *key, self._placed)
        if len(self._spans) >= _CACHED_SPANS:
            del self._spans[next(iter(self._spans))]
        self._spans[key] = reads
        return reads
