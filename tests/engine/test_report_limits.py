"""The report's limits, on a store with a long run in it."""

from collections import Counter

import large_run

from ccsfs.html_report import excerpts, lineage, run
from ccsfs.html_report.facts import gather
from ccsfs.html_report.run import Scope
from coordinator.store.sqlite.database import SqliteStore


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
