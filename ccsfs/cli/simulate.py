"""Drives the real coordinator and store from a seed, through stalls, crashes, lost notices and foreign edits, and
checks each answer. It needs no mount, and touches no workspace. With --tokens it compares the five strategies."""

import argparse
import json
from collections import Counter
from pathlib import Path

from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, UserError
from ccsfs.cli.support import progress
from ccsfs.cli.support.output import print_report
from ccsfs.cli.support.parser import positive, whole
from ccsfs.protocol.text.layout import counted, table
from ccsfs.simulator import comparison, plot, runs, tokens
from ccsfs.simulator.workload import FILE_TOKENS

_STEPS = 20_000
_RUNS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=whole, default=0, metavar="N", help="that of the first run (default: 0)")
    parser.add_argument(
        "--steps",
        type=positive,
        metavar="N",
        help=f"how many in all; after each {runs.RUN_STEPS:,} a run with the next seed begins (default: {_STEPS:,})",
    )
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    group = parser.add_argument_group("tokens")
    group.add_argument("--tokens", action="store_true", help="compare what the strategies cost in tokens")
    group.add_argument("--runs", type=positive, metavar="N", help=f"for each figure (default: {_RUNS})")
    group.add_argument(
        "--diff-tokens",
        type=positive,
        metavar="N",
        help=f"of one edit's diff (default: {tokens.DIFF_TOKENS})",
    )
    group.add_argument("--plot", metavar="FILE", help="also draw the comparison, as SVG")


def run(arguments: argparse.Namespace) -> int:
    if arguments.tokens and arguments.steps:
        raise UserError("--steps does not go with --tokens; give --runs.", EXIT_MISUSE)
    if not arguments.tokens and (arguments.runs or arguments.diff_tokens or arguments.plot is not None):
        raise UserError("--runs, --diff-tokens and --plot belong to the comparison; add --tokens.", EXIT_MISUSE)
    return (
        _compare(arguments) if arguments.tokens else _check(arguments.seed, arguments.steps or _STEPS, arguments.json)
    )


def _check(first_seed: int, steps: int, as_json: bool) -> int:
    counts: Counter[str] = Counter()
    failure, seed = None, first_seed
    with progress.shown("Simulating"):
        while failure is None and counts["steps"] < steps:
            failure = runs.run(seed, min(runs.RUN_STEPS, steps - counts["steps"]), counts)
            seed, progress.detail = seed + 1, f"{counts['steps']:,} of {steps:,} steps"
    done = counts.pop("steps")
    if as_json:
        report = {"seed": first_seed, "runs": seed - first_seed, "steps": done, "counts": dict(sorted(counts.items()))}
        print(json.dumps(report | {"failure": failure and failure._asdict()}))
    elif failure:
        print(f"{failure.invariant} is broken at step {failure.step:,} of seed {failure.seed}: {failure.detail}.")
        print(*failure.transcript, sep="\n")
        print(f"To repeat it: ccsfs simulate --seed {failure.seed} --steps {failure.step}")
    else:
        print(f"All invariants held: {counted(done, 'step')} in {counted(seed - first_seed, 'run')}.")
        print(*table([(name, f"{count:,}") for name, count in sorted(counts.items())]), sep="\n")
    return EXIT_FAILED if failure else 0


def _compare(arguments: argparse.Namespace) -> int:
    diff_tokens = arguments.diff_tokens or tokens.DIFF_TOKENS
    if arguments.runs == 1:
        raise UserError("one run has no sampling error to state; give --runs 2 or more.", EXIT_MISUSE)
    if diff_tokens > FILE_TOKENS:
        raise UserError(f"no diff is longer than its file; give at most {FILE_TOKENS} tokens.", EXIT_MISUSE)
    target = None if arguments.plot is None else Path(arguments.plot)
    if target and (target.is_dir() or not target.parent.is_dir()):
        raise UserError("the plot cannot be written there; name a file in a folder that exists.", EXIT_MISUSE)
    with progress.shown("Simulating"):
        report = comparison.measure(arguments.seed, arguments.runs or _RUNS, diff_tokens)
    print_report(report, arguments.json, comparison.render)
    if target:
        target.write_text(plot.svg(report), encoding="utf-8")
    return 0
