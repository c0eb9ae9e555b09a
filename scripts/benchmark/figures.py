"""Statistics, and the targets that figures are held to."""

import math
import statistics
from dataclasses import dataclass, field
from typing import NamedTuple


def percentile(values: list[float], percent: int) -> float:
    """By nearest rank, so it is a value that occurred."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


@dataclass
class Figure:
    """One system on one row: what each round gave."""

    samples: list[dict] = field(default_factory=list)
    requests: dict[str, float] | None = None

    def values(self, key: str) -> list[float]:
        return [sample[key] for sample in self.samples if key in sample]

    def median(self, key: str = "seconds") -> float | None:
        return statistics.median(values) if (values := self.values(key)) else None

    def spread(self) -> float:
        """Half the range, as a share of the median."""
        values = self.values("seconds")
        return (max(values) - min(values)) / 2 / statistics.median(values)


Figures = dict[str, Figure]


def speedup(figures: Figures, other: str) -> float | None:
    """How many times as fast as the other system ccsfs is."""
    ours, theirs = (figures.get(name, Figure()).median() for name in ("ccsfs", other))
    return theirs / ours if ours and theirs else None


def mean_speedup(rows: list[Figures], other: str) -> float | None:
    """The geometric mean, if no row is missing."""
    ratios = [speedup(figures, other) for figures in rows]
    return None if None in ratios else statistics.geometric_mean(ratios)


def duration(seconds: float) -> str:
    rounded = float(f"{seconds:.3g}")
    unit, scale = ("s", 1) if rounded >= 1 else ("ms", 1e3) if rounded >= 1e-3 else ("µs", 1e6)
    return f"{rounded * scale:g} {unit}"


class Verdict(NamedTuple):
    target: str
    found: str = ""
    met: bool | None = None  # None if what it needs was not measured.


class Faster(NamedTuple):
    other: str
    times: float = 1

    def judge(self, figures: Figures) -> Verdict:
        return self.judge_ratio(speedup(figures, self.other))

    def judge_ratio(self, ratio: float | None) -> Verdict:
        target = f"{self.times:g}x as fast as {self.other}"
        return Verdict(target) if ratio is None else Verdict(target, f"{ratio:.2f}x", ratio >= self.times)


class NearDisk(NamedTuple):
    times: float

    def judge(self, figures: Figures) -> Verdict:
        target, ratio = f"within {self.times:g}x the disk's time", speedup(figures, "disk")
        return Verdict(target) if ratio is None else Verdict(target, f"{1 / ratio:.2f}x", 1 / ratio <= self.times)


class Under(NamedTuple):
    seconds: float

    def judge(self, figures: Figures) -> Verdict:
        target, found = f"under {duration(self.seconds)}", figures.get("ccsfs", Figure()).median()
        return Verdict(target) if found is None else Verdict(target, duration(found), found < self.seconds)


class Rate(NamedTuple):
    per_second: int

    def judge(self, figures: Figures) -> Verdict:
        target, found = f"{self.per_second} a second", figures.get("ccsfs", Figure()).median()
        return Verdict(target) if found is None else Verdict(target, f"{1 / found:.0f}", 1 / found >= self.per_second)


Target = Faster | NearDisk | Under | Rate
