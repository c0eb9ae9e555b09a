"""The benchmark's statistics and report, and one tiny run of it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from checkout import CHECKOUT

SCRIPTS = CHECKOUT / "scripts"
sys.path.insert(0, str(SCRIPTS))

from benchmark import Failure, figures, plot, report, rows, runner, systems, workloads  # noqa: E402

ROWS = {row.name: row for row in rows.all_rows(quick=False)}


def figure(*times, **facts):
    return figures.Figure([{"seconds": seconds, **facts} for seconds in times])


def report_of(measured):
    versions = dict.fromkeys(rows.WITH_RIVAL, "1")
    return report.Report("A machine", versions, rows.means(quick=False), [(ROWS[n], f) for n, f in measured.items()])


def bench(cache, *arguments):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    command = [sys.executable, SCRIPTS / "bench", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_percentile_is_a_value_that_occurred():
    assert figures.percentile(list(range(200, 0, -1)), 99) == 198
    assert figures.percentile([7], 99) == 7


def test_each_system_goes_first_in_turn():
    assert ["".join(runner.rotated(list("abc"), turn)) for turn in range(4)] == ["abc", "bca", "cab", "abc"]


def test_a_cell_has_median_spread_and_cpu_time():
    assert report.cell(figure(0.001, 0.004, 0.002, cpu_seconds=0.0009996)) == "2 ms ±75% (CPU 1 ms)"
    assert report.cell(figures.Figure([{"lost": 390, "commits": 400}] * 2)) == "lost 780 of 800"


@pytest.mark.parametrize(
    ("target", "met"),
    [
        (figures.Faster("bindfs", 2), True),
        (figures.Faster("bindfs", 2.1), False),
        (figures.Faster("agent-coherence"), None),
        (figures.NearDisk(1.3), True),
        (figures.NearDisk(1.15), False),
        (figures.Under(1.1), True),
        (figures.Under(0.9), False),
        (figures.Rate(1), True),
        (figures.Rate(2), False),
    ],
)
def test_targets(target, met):
    assert target.judge({"ccsfs": figure(1), "disk": figure(0.8), "bindfs": figure(2)}).met is met


def test_a_geometric_mean_needs_all_its_rows():
    title, names = next(iter(rows.means(quick=False).items()))
    measured = {n: {"ccsfs": figure(1), "bindfs": figure(t)} for n, t in zip(names, (0.5, 18) * 4, strict=True)}
    over_bindfs, over_overlay = report_of(measured).mean_verdicts()[title]
    assert (over_bindfs.found, over_bindfs.met, over_overlay.met) == ("3.00x", True, None)
    del measured["large-write"]
    assert report_of(measured).mean_verdicts() == {}


def test_the_table_and_the_plot_show_a_losing_row():
    made = report_of({"small-read": {"ccsfs": figure(2e-4), "bindfs": figure(1e-4)}})
    assert "| Read 4 KiB | 1 | 200 µs | 100 µs | 1x as fast as bindfs: 0.50x, **missed** |" in made.markdown()
    assert "Read 4 KiB" in ElementTree.fromstring(plot.svg(made)).itertext()


def test_writing_replaces_only_what_is_between_the_markers():
    page = f"above\n{report.BEGIN}\nold\n{report.END}\nbelow\n"
    assert report.between_markers(page, "new") == page.replace("old", "new")
    assert "new" in report.between_markers((SCRIPTS.parent / "docs/internals/speed.md").read_text(), "new")
    with pytest.raises(Failure):
        report.between_markers("no markers", "new")


def test_the_manual_gets_the_rows_that_were_run_and_keeps_the_others():
    def run(name, *times):
        return report_of({name: {"ccsfs": figure(*times, cpu_seconds=1), "bindfs": figure(6)}})

    known = list(ROWS.values())
    page = run("large-write", 3).for_manual(run("small-read", 1).for_manual("", known), known)
    made = run("small-read", 1, 3)
    for earlier in run("small-read", 9), run("cat-loop", 12):
        made.add_earlier(json.loads(json.dumps(earlier.facts())), known)
    assert made.for_manual(page, known).splitlines()[4:] == [
        "| Read 4 KiB | 2 s ±50% |  | 6 s |  |  | bindfs 3.00 |",
        "| `cat` in a shell loop | 12 s |  | 6 s |  |  | bindfs 0.50 |",
        "| Write 128 MiB | 3 s |  | 6 s |  |  | bindfs 2.00 |",
    ]


def test_a_wrong_answer_fails_a_workload(tmp_path):
    (tmp_path / "small.py").write_text("something else")
    with pytest.raises(Failure):
        workloads.small_read(SimpleNamespace(folder=tmp_path, count=1))


@pytest.mark.parametrize(
    "arguments", ["--systems nfs", "--rows nothing", "--rows (", "--rounds 0", "--baseline no", "--baseline sh --write"]
)
def test_misuse(tmp_path, arguments):
    assert bench(tmp_path, *arguments.split()).returncode == 2


def test_a_baseline_is_mounted_by_its_own_command(tmp_path):
    calls, command = tmp_path / "calls", tmp_path / "other"
    command.write_text(f'#!/bin/sh\necho "$1" >> {calls}\nexec {systems.ccsfs_command()} "$@"\n')
    command.chmod(0o755)
    done = bench(tmp_path, "--quick", "--rows", "small-read", "--systems", "ccsfs", "--baseline", command)
    assert re.search(r"0.95x as fast as baseline: \d", done.stdout), done.stderr
    assert calls.read_text().split() == ["--version", "mount", "unmount"]


def test_a_tiny_run(tmp_path):
    saved = tmp_path / "figures.json"
    chosen = ("--rows", "rewrite-in-place|contention|find-small-cold|api-publish", "--systems", "disk,ccsfs,bindfs")
    done = bench(tmp_path, "--quick", *chosen, "--json", saved)
    assert done.returncode == 0, done.stderr
    measured = json.loads(saved.read_text())["rows"]
    assert measured["contention"]["systems"]["ccsfs"]["samples"][0]["lost"] == 0
    assert measured["contention"]["systems"]["disk"]["median_seconds"] is None
    for name in ("rewrite-in-place", "find-small-cold"):
        assert all(measured[name]["systems"][s]["samples"][0]["cpu_seconds"] > 0 for s in ("ccsfs", "bindfs"))
    assert str(tmp_path) not in done.stdout + saved.read_text() + Path("/proc/self/mountinfo").read_text()
    assert not list(tmp_path.glob("ccsfs-bench/run-*"))
    assert bench(tmp_path, "--quick", "--from", saved).stdout == done.stdout
    assert "cannot read" in bench(tmp_path, "--from", tmp_path / "none.json").stderr
