"""The figures of `ccsfs simulate --tokens`, and their tables."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean, stdev
from typing import Final

from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.layout import table
from ccsfs.simulator import tokens, workload
from coordinator.rules.strategies import Strategy

WRITE_RATES: Final = 0.0, 0.05, 0.10, 0.25, 0.50, 0.75, 1.0
PAPER_RUNS: Final = 2000


def measure(seed: int, runs: int, diff_tokens: int) -> Report:
    """Every strategy meets the same schedules."""
    return {
        "seed": seed,
        "runs": runs,
        "diff_tokens": diff_tokens,
        "paper": [reproduce(rate, seed) for rate in workload.REPORTED],
        "rates": [compare(rate, seed, runs, diff_tokens) for rate in WRITE_RATES],
    }


def reproduce(write_rate: float, seed: int) -> Report:
    schedules = [workload.schedule(seed + run, write_rate) for run in range(PAPER_RUNS)]
    outcomes = list(map(workload.paper_lazy, schedules))
    costs = [one.tokens for one in outcomes]
    mean, error = fmean(costs), stdev(costs) * math.sqrt(1 / workload.REPORTED_RUNS + 1 / PAPER_RUNS)
    return {
        "write_rate": write_rate,
        "reported": workload.REPORTED[write_rate],
        "tokens": mean,
        "error": error,
        "errors_apart": (workload.REPORTED[write_rate] - mean) / error,
        "stale_hits": fmean(one.stale_hits for one in outcomes),
        "broadcast": fmean(map(workload.paper_broadcast, schedules)),
    }


def compare(write_rate: float, seed: int, runs: int, diff_tokens: int) -> Report:
    schedules = [workload.schedule(seed + run, write_rate) for run in range(runs)]
    strategies = {}
    for strategy in Strategy:
        tallies = [tokens.cost(steps, strategy, diff_tokens) for steps in schedules]
        strategies[strategy.value] = {
            "with_diffs": _estimate([tally.with_diffs for tally in tallies]),
            "with_files": _estimate([tally.with_files for tally in tallies]),
            "stale_hits": sum(tally.stale_hits for tally in tallies),
            "rereads_avoided": 1 - sum(tally.rereads for tally in tallies) / sum(tally.reuses for tally in tallies),
        }
    paper = {
        "lazy": _estimate([workload.paper_lazy(steps).tokens for steps in schedules]),
        "eager": _estimate(list(map(workload.paper_eager, schedules))),
        "broadcast": _estimate(list(map(workload.paper_broadcast, schedules))),
    }
    return {"write_rate": write_rate, "ccsfs": strategies, "paper": paper}


def _estimate(costs: list[int]) -> Report:
    return {"tokens": fmean(costs), "error": stdev(costs) / math.sqrt(len(costs))}


def render(report: Report) -> str:
    return "\n\n".join("\n".join([title, *table(rows)]) for title, rows in tables(report))


def tables(report: Report) -> Iterator[tuple[str, list[list[str]]]]:
    """Each with its title. The first row is the heading."""
    paper, rates = report["paper"], report["rates"]
    columns = {
        "Reported for lazy": "{reported:,}",
        "Reproduced": "{tokens:,.0f}",
        "Standard error": "{error:,.0f}",
        "Errors apart": "{errors_apart:+.1f}",
        "Stale hits a run": "{stale_hits:.1f}",
        "Broadcast": "{broadcast:,.0f}",
    }
    yield (
        f"Table 1 of arXiv:2603.15183, by its own rules ({PAPER_RUNS:,} runs). V is the share of actions that write.",
        [["V", *columns]]
        + [[f"{one['write_rate']:.2f}", *(cell.format(**one) for cell in columns.values())] for one in paper],
    )
    heading = ["V", *(f"{rate['write_rate']:.2f}" for rate in rates)]

    def rows(side: str, label: str, cell: Callable[[Report], str]) -> list[list[str]]:
        return [[label.format(name), *(cell(rate[side][name]) for rate in rates)] for name in rates[0][side]]

    def saving(name: str) -> list[str]:
        shares = (rate["ccsfs"]["lazy"]["with_diffs"]["tokens"] / rate["paper"][name]["tokens"] for rate in rates)
        return [f"the paper's {name}", *(f"{1 - share:.0%}" for share in shares)]

    stale_hits = sum(one["stale_hits"] for rate in rates for one in rate["ccsfs"].values())
    yield (
        f"Thousands of tokens a run, with the standard error ({report['runs']:,} runs). "
        f"An edit's diff is {report['diff_tokens']:,} tokens. Stale hits in ccsfs: {stale_hits:,}.",
        [
            heading,
            *rows("ccsfs", "{}", lambda one: _thousands(one["with_diffs"])),
            *rows("ccsfs", "{}, whole files", lambda one: _thousands(one["with_files"])),
            *rows("paper", "the paper's {}", _thousands),
        ],
    )
    yield "Tokens that lazy saves against", [heading, *map(saving, rates[0]["paper"])]
    yield "Re-reads avoided", [heading, *rows("ccsfs", "{}", lambda one: f"{one['rereads_avoided']:.0%}")]


def _thousands(estimate: Report) -> str:
    return f"{estimate['tokens'] / 1000:,.1f} ±{estimate['error'] / 1000:.1f}"
