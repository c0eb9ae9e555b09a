"""The options of `scripts/bench`, and the run as a whole."""

import argparse
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmark import SCRIPTS, Failure, plot
from benchmark.figures import Faster
from benchmark.inputs import Inputs, cache_folder
from benchmark.report import Report, between_markers, describe_machine
from benchmark.rows import Row, all_rows, means
from benchmark.runner import Runner, clean_environment
from benchmark.systems import BASELINE, SYSTEMS, add_baseline, require

PAGE = SCRIPTS.parent / "docs/internals/speed.md"
_NO_SLOWER = Faster(BASELINE, 0.95)
_FROM = "add the rows that --json has saved, where a later file wins; only those of --rows are measured"


def _parse() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measure ccsfs beside other systems. docs/internals/speed.md has the method.",
        epilog=f"Rows: {' '.join(row.name for row in all_rows(quick=False))}",
    )
    add = parser.add_argument
    add("--rows", metavar="PATTERN", default="", help="a regular expression for row names; `mean` is the means' rows")
    add("--systems", metavar="A,B", type=lambda text: text.split(","), default=[*SYSTEMS], help=", ".join(SYSTEMS))
    either = parser.add_mutually_exclusive_group().add_argument
    either("--baseline", metavar="COMMAND", help="also measure another build of ccsfs, such as the last release")
    add("--rounds", metavar="N", type=int, help="default: 5, or 3 for slow rows, or 1 with --quick")
    add("--quick", action="store_true", help="small sizes, which show only that the rows work")
    add("--requests", action="store_true", help="also count FUSE requests; needs root")
    add("--json", metavar="FILE", type=Path, help="save every sample")
    add("--from", dest="earlier", metavar="FILE", type=Path, nargs="+", default=[], help=_FROM)
    either("--write", action="store_true", help="replace these rows in docs/internals/speed.md, and redraw speed.svg")
    options = parser.parse_args()
    if unknown := set(options.systems) - SYSTEMS.keys():
        parser.error(f"there is no system {unknown.pop()!r}; choose from {', '.join(SYSTEMS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.earlier and not options.rows:
        return options, []
    in_means = "|".join(name for names in means(options.quick).values() for name in names)
    try:
        pattern = re.compile(in_means if options.rows == "mean" else options.rows)
    except re.error as problem:
        parser.error(f"--rows is no regular expression: {problem}")
    rows = [row for row in all_rows(options.quick) if pattern.search(row.name) and {*row.systems} & {*options.systems}]
    if os.geteuid() and any(row.on_hosts for row in rows):
        print("bench: the rows for several hosts are left out, since network namespaces take root", file=sys.stderr)
        rows = [row for row in rows if not row.on_hosts]
    if not rows:
        parser.error("no row matches on those systems; --help lists the rows")
    if options.baseline:
        if not (command := shutil.which(options.baseline)):
            parser.error(f"--baseline: {options.baseline} is no command")
        add_baseline(os.path.abspath(command))
        options.systems.append(BASELINE)
        for row in rows:
            if not row.on_hosts:
                row.systems, row.targets = (*row.systems, BASELINE), (*row.targets, _NO_SLOWER)
    return options, rows


def _measure(options: argparse.Namespace, rows: list[Row], cache: Path) -> Report:
    for program, package in (("git", "git"), *(need for row in rows for need in row.needs)):
        require(program, package, "--rows")
    names = [name for name in SYSTEMS if name in options.systems and any(name in row.systems for row in rows)]
    environment = clean_environment("ccsfs" in names)
    inputs = Inputs(cache, environment)
    versions = {name: SYSTEMS[name].version(inputs) for name in names}
    report = Report(describe_machine(cache), versions, means(options.quick))
    for row in rows:
        started, rounds = time.monotonic(), options.rounds or (1 if options.quick else 3 if row.slow else 5)
        try:
            runner = Runner(row, cache, inputs, environment)
            report.rows.append((row, runner.run([n for n in names if n in row.systems], rounds, options.requests)))
            print(f"bench: {row.name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        except (Failure, subprocess.TimeoutExpired) as failure:
            report.failures[row.title] = str(failure)
            print(f"bench: {row.name} failed: {failure}", file=sys.stderr)
    return report


def _measure_alone(options: argparse.Namespace, rows: list[Row]) -> Report:
    cache = cache_folder()
    with (cache / "running").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure("another run is using the cache; wait for it to end.") from None
        return _measure(options, rows, cache)


def _load(path: Path) -> dict:
    try:
        facts = json.loads(path.read_text())
    except (OSError, ValueError) as problem:
        raise Failure(f"cannot read {path}: {problem}") from None
    if not (isinstance(facts, dict) and facts.keys() >= {"machine", "versions", "rows"}):
        raise Failure(f"{path} was not written by --json.")
    return facts


def _run(options: argparse.Namespace, rows: list[Row]) -> None:
    known, earlier = all_rows(options.quick), [_load(path) for path in options.earlier]
    report = _measure_alone(options, rows) if rows else Report("", {}, means(options.quick))
    for facts in reversed(earlier):
        report.add_earlier(facts, known)
    if not (report.rows or report.failures):
        raise Failure("those files hold no row of this size; --quick has to be as it was for them.")
    print(report.markdown())
    if options.json:
        options.json.write_text(json.dumps(report.facts(), indent=1) + "\n")
    if report.failures:
        raise Failure(f"failed: {'; '.join(report.failures)}." + " The docs are unchanged." * options.write)
    if options.write:
        picture = "![The times of the table, on a logarithmic axis](speed.svg)"
        page = PAGE.read_text()
        PAGE.write_text(between_markers(page, f"{report.for_manual(page, known)}\n\n{picture}"))
        PAGE.with_suffix(".svg").write_text(plot.svg(report))


def main() -> int:
    options, rows = _parse()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        _run(options, rows)
    except Failure as failure:
        print(f"bench: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
