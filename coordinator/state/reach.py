"""The stored reads that a commit points at: those of one trail and of the trails below it."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from operator import attrgetter, itemgetter

from coordinator import tuning
from coordinator.rules.agents import Read, Role
from coordinator.rules.model import NEVER
from coordinator.state.messages import is_message
from coordinator.state.trails import WIDE, Gap, Scope, Span, decode_reads
from coordinator.store.history import StoredTrails, TrailRow

_tick = attrgetter("tick")


class Reach:
    """Read from the store once, for all the commits that point at this trail in this way.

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
    return len({read.path for read in reads if not is_message(read.path)}) > tuning.SCAN_FILES
