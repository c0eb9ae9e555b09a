"""Turns figures into Markdown and JSON."""

import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmark import Failure, call
from benchmark.figures import Faster, Figure, Figures, Verdict, duration, mean_speedup, speedup
from benchmark.rows import MEAN_TARGETS, WITH_RIVAL, Row

BEGIN, END = "<!-- bench:begin -->", "<!-- bench:end -->"


def describe_machine(folder: Path) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    filesystem = call("findmnt", "--noheadings", "--output", "FSTYPE", "--target", folder).split()[-1]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {gibibytes:.0f} GiB, "
        f"{filesystem}, Linux {platform.release()}, Python {platform.python_version()}"
    )


def table(head: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *lines))


def cell(figure: Figure | None, with_cpu: bool = True) -> str:
    if figure is None:
        return ""
    parts = []
    if (seconds := figure.median()) is not None:
        parts.append(duration(seconds))
        if len(figure.samples) > 1:
            parts.append(f"±{figure.spread():.0%}")
        if with_cpu and (cpu := figure.median("cpu_seconds")) is not None:
            parts.append(f"(CPU {duration(cpu)})")
    if (lost := figure.values("lost")) and (any(lost) or seconds is None):
        parts.append(f"lost {sum(lost):,} of {sum(figure.values('commits')):,}")
    return " ".join(parts)


def _verdicts(verdicts: list[Verdict]) -> str:
    return "; ".join(
        f"{target}: " + ("not measured" if met is None else f"{found}, {'met' if met else '**missed**'}")
        for target, found, met in verdicts
    )


def _ratios(ratios: dict[str, float | None]) -> str:
    return ", ".join(f"{other} {ratio:.2f}" for other, ratio in ratios.items() if ratio is not None)


@dataclass
class Report:
    machine: str
    versions: dict[str, str]
    means: dict[str, list[str]]
    rows: list[tuple[Row, Figures]] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def add_earlier(self, facts: dict, known: list[Row]) -> None:
        """Takes from an earlier run's `facts` the rows that this report lacks."""
        by_name = {
            name: {system: Figure(saved["samples"], saved["requests"]) for system, saved in row["systems"].items()}
            for name, row in facts["rows"].items()
            if any(one.name == name and one.title == row["title"] for one in known)  # Not those of `--quick`.
        } | {row.name: figures for row, figures in self.rows}
        self.rows = [(row, by_name[row.name]) for row in known if row.name in by_name]
        self.machine = self.machine or facts["machine"]
        versions = facts["versions"] | self.versions
        self.versions = {name: versions[name] for name in WITH_RIVAL if name in versions}

    def _mean_speedups(self) -> dict[str, dict[str, float | None]]:
        """Of the means whose rows were all run."""
        by_name = {row.name: figures for row, figures in self.rows}
        return {
            title: {goal.other: mean_speedup([by_name[n] for n in names], goal.other) for goal in MEAN_TARGETS}
            for title, names in self.means.items()
            if by_name.keys() >= set(names)
        }

    def mean_verdicts(self) -> dict[str, list[Verdict]]:
        return {
            title: [goal.judge_ratio(ratios[goal.other]) for goal in MEAN_TARGETS]
            for title, ratios in self._mean_speedups().items()
        }

    def _heading(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items() if version)
        return f"{self.machine}. {versions}".strip(". ") + "."

    def for_manual(self, page: str, known: list[Row]) -> str:
        """The table without targets and CPU time. A row that this report lacks stays as `page` has it."""
        lines = {cells[0]: cells for cells in (line[2:-2].split(" | ") for line in page.splitlines())}
        for row, figures in self.rows:
            others = [target.other for target in row.targets if isinstance(target, Faster)]
            cells = [cell(figures.get(name), with_cpu=False) for name in WITH_RIVAL]
            lines[row.title] = [row.title, *cells, _ratios({other: speedup(figures, other) for other in others})]
        for title, ratios in self._mean_speedups().items():
            lines[f"**{title}**"] = [f"**{title}**", *[""] * len(WITH_RIVAL), _ratios(ratios)]
        titles = [*(row.title for row in known), *(f"**{title}**" for title in self.means)]
        head = ["Work", *WITH_RIVAL, "Times as fast as"]
        return f"{self._heading()}\n\n{table(head, [lines[title] for title in titles if title in lines])}"

    def markdown(self) -> str:
        systems = [name for name in self.versions if any(name in figures for _, figures in self.rows)]
        lines = [
            [
                row.title,
                str(max(len(figure.samples) for figure in figures.values())),
                *(cell(figures.get(name)) for name in systems),
                _verdicts([target.judge(figures) for target in row.targets]),
            ]
            for row, figures in self.rows
        ]
        blank = [""] * (len(systems) + 1)
        lines += [[f"**{title}**", *blank, _verdicts(verdicts)] for title, verdicts in self.mean_verdicts().items()]
        lines += [[title, *blank, "**failed**"] for title in self.failures]
        head = ["Work", "Rounds", *systems, "Target"]
        parts = (self._heading(), table(head, lines), self._races(), self._requests())
        return "\n\n".join(filter(None, parts))

    def _races(self) -> str:
        lines = [
            [
                name,
                f"{figure.median('commits') / figure.median():.0f}",
                str(max(figure.values("retries"))),
                duration(figure.median("first_seconds")),
                duration(figure.median()),
            ]
            for _, figures in self.rows
            for name, figure in figures.items()
            if figure.values("retries")
        ]
        head = ["Increments", "Commits/s", "Most retries of one worker", "First worker done", "Last worker done"]
        return table(head, lines) if lines else ""

    def _requests(self) -> str:
        def amount(count: float) -> str:
            return f"{round(count, 2):,g}"

        lines = [
            [
                row.title,
                name,
                amount(sum(figure.requests.values())),
                ", ".join(f"{kind} {amount(count)}" for kind, count in figure.requests.items() if count >= 0.05),
            ]
            for row, figures in self.rows
            for name, figure in figures.items()
            if figure.requests is not None
        ]
        return table(["Work", "System", "Requests", "By kind"], lines) if lines else ""

    def facts(self) -> dict:
        rows = {
            row.name: {
                "title": row.title,
                "systems": {name: {"median_seconds": f.median(), **asdict(f)} for name, f in figures.items()},
                "targets": [target.judge(figures)._asdict() for target in row.targets],
            }
            for row, figures in self.rows
        }
        means = {title: [verdict._asdict() for verdict in found] for title, found in self.mean_verdicts().items()}
        failed = list(self.failures)
        return {"machine": self.machine, "versions": self.versions, "rows": rows, "means": means, "failed": failed}


def between_markers(page: str, text: str) -> str:
    before, begin, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise Failure(f"the page has no place for the table; put {BEGIN} and {END} in it.")
    return f"{before}{BEGIN}\n{text}\n{END}{after}"
