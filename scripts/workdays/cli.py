"""Plays the days that the arguments ask for, and prints their sums."""

import argparse
import functools
import math
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from workdays import tools
from workdays.day import Day
from workdays.ledger import ERROR, FALSE, FAULTS, HALF_DONE, LOST
from workdays.office import DISK, PLACES
from workdays.projects import PROJECTS


def _arguments():
    parser = argparse.ArgumentParser(description="Counts lost updates, false refusals and half-done git commands.")
    parser.add_argument("--place", action="append", choices=PLACES, help="`setup` is a mount with hooks (default: all)")
    parser.add_argument("--project", action="append", choices=PROJECTS, help="(default: both, in turn)")
    parser.add_argument("--days", type=int, default=10, help="in each place")
    parser.add_argument("--steps", type=int, default=500, help="in each day")
    parser.add_argument("--seed", type=int, default=1, help="of the first day; each later one has the next")
    parser.add_argument("--jobs", type=int, default=1, help="how many days to play at once")
    parser.add_argument("--minutes", type=float, default=math.inf, help="leave a place after this long")
    parser.add_argument("--in", dest="parent", help="where to make the checkouts (default: the temporary folder)")
    parser.add_argument("--install", action="store_true", help="only install the projects' tools")
    return parser.parse_args()


def _play_day(place, arguments, deadline, number):
    if time.monotonic() > deadline:
        return Counter(), Counter()
    projects = arguments.project or list(PROJECTS)
    with tempfile.TemporaryDirectory(dir=arguments.parent) as root:
        day = Day(Path(root).resolve(), PROJECTS[projects[number % len(projects)]], place, arguments.seed + number)
        ledger = day.play(arguments.steps, deadline)
    return ledger.counts + Counter(steps=ledger.step, honest=ledger.step - len(ledger.dishonest_steps)), ledger.intended


def _play(place, arguments):
    play_day = functools.partial(_play_day, place, arguments, time.monotonic() + 60 * arguments.minutes)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        days = list(pool.map(play_day, range(arguments.days)))
    return sum((counts for counts, _ in days), Counter()), sum((intended for _, intended in days), Counter())


def _passes(place, counts):
    """A disk that loses nothing shows only that the days are too easy."""
    if place == DISK:
        return counts[LOST] and not counts[ERROR]
    return not (counts[LOST] or counts[HALF_DONE] or counts[ERROR]) and 1000 * counts[FALSE] < counts["honest"]


def main():
    arguments = _arguments()
    tools.install()
    failed = False
    for place in () if arguments.install else arguments.place or PLACES:
        counts, intended = _play(place, arguments)
        done = ", ".join(f"{counts[what]} {what}" for what in ("steps", "honest", "saves", "git commands"))
        print(f"{place}: {done}; {', '.join(f'{counts[fault]} {fault}s' for fault in FAULTS)}", flush=True)
        for excuse, count in intended.most_common():
            print(f"{count:7} refused because {excuse}", flush=True)
        failed |= not _passes(place, counts)
    return int(failed)
