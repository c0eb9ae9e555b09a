"""The report's limits, on a store with a long run in it."""

import sqlite3
from collections import Counter
from contextlib import closing

import large_run
from scripted_workspace import ScriptedWorkspace

from ccsfs.html_report import excerpts, lineage, run
from ccsfs.html_report.cached import CachedContents, CachedHistory
from ccsfs.html_report.facts import gather
from ccsfs.html_report.run import Scope
from coordinator.store.sqlite import chains, packing
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.history import SqliteHistory
from coordinator.store.sqlite.jobs import complete


def test_each_limit_holds_and_is_told(tmp_path, monkeypatch):
    database = tmp_path / "state #1?.db"
    SqliteStore(str(database)).close()
    large_run.record(database, agents=3, steps=200)
    whole = gather(str(database), Scope(), True)
    assert (whole["cut"], len(whole["events"]), whole["figures"]["unjudged_outputs"]) == (False, 820, 0)
    limits = (run, "MOST_CHANGES", 100), (run, "MOST_READS", 30)
    limits += (excerpts, "MOST_TEXTS", 5), (excerpts, "TEXT_BYTES", 20)
    for limit in *limits, (lineage, "MOST_STEPS", 50), (lineage, "MOST_DRAWN", 60):
        monkeypatch.setattr(*limit)
    report = gather(str(database), Scope(), True)
    figures = report["figures"]
    assert report["cut"]
    assert Counter(one["kind"] for one in report["events"]) == {"commit": 100, "read": 30, "refusal": 10}
    assert (figures["reads"], figures["stale_saves_stopped"]) == (300, 10)
    diffs = [one["diff"] for one in report["events"] if "diff" in one]
    assert diffs[:-5] == [{"missing": "over budget"}] * 105
    assert all(one["cut"] and len(one["text"]) <= 20 for one in diffs[-5:])
    assert 0 < figures["unjudged_outputs"] == figures["outputs"] - figures["complete_outputs"]
    assert len(report["lineage"]) <= 60
    monkeypatch.setattr(run, "MOST_REFUSALS", 4)
    assert gather(str(database), Scope(), False)["figures"]["refusals"] == 4


def test_a_long_run_takes_few_queries_and_the_caches_change_no_answer(tmp_path):
    database = tmp_path / "state.db"
    with closing(ScriptedWorkspace(tmp_path)) as workspace:
        workspace.spawn("alice")
        for step in range(300):
            workspace.edit("alice", "edited", "".join(f"line {line} of {max(line, step)}\n" for line in range(320)))
            workspace.append("alice", "appended", f"line {step}\n")
        while packing.is_due(workspace.coordinator.store):
            complete(packing.pack_some(workspace.coordinator.store))
    with closing(sqlite3.connect(database)) as db:
        plain, cached, contents = SqliteHistory(db), CachedHistory(db), CachedContents(db, 1 << 20)
        rows = list(plain.rows(0, None))[::-1]
        asked = [(file, number) for file in {row.file for row in rows} for number in range(303)]
        expected = [(plain.before(*one), plain.after(*one)) for one in asked]
        stored = [chains.read(db, row.digest) for row in rows]
        assert len(set(stored)) == 600
        queries = []
        db.set_trace_callback(queries.append)
        assert [(cached.before(*one), cached.after(*one)) for one in asked] == expected
        assert [contents.read(row.digest) for row in rows] == stored
        assert len(queries) < 2 * len(rows)
