"""The simulator passes the engine and the coordinator on fixed seeds, and finds each fault planted in them."""

import json
import time
from collections import Counter
from xml.etree import ElementTree

import pytest
from msgspec import structs

from ccsfs.cli import main
from ccsfs.engine import recovery
from ccsfs.engine.check import LiveFacts
from ccsfs.engine.commit import Committer
from ccsfs.simulator import comparison, runs, tokens, workload
from ccsfs.simulator.workload import FILE_TOKENS, NOTICE_TOKENS, Action
from coordinator.rules import (
    claim_queue,
    grants,
    knowledge,
    ownership,
    staleness,
    transactions,
    verdict,
    view_updates,
    views,
)
from coordinator.rules.claims import Claims
from coordinator.rules.model import Reason
from coordinator.rules.strategies import Strategy
from coordinator.state import claim_records
from coordinator.state.notices import KnownVersions
from coordinator.state.saved_views import SavedViews
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.redo import RedoLog


def answering(answer):
    return lambda *_, **__: answer


def test_the_fixed_seeds_hold_and_meet_every_fault_and_refusal(capsys):
    assert main(["simulate", "--steps", "40,000", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["steps"], report["runs"], report["failure"]) == (40_000, 20, None)
    reasons = "stale", "unread work", "unread change", "old buffer", "deleted", "busy", "claimed", "gated", "fenced"
    faults = "foreign", "stall", "kill", "break", "sweep", "crash", "remount"
    others = "crashes inside a commit", "lapses", "claims: cycle", "gates passed", "notices lost", "notices late"
    expected = {
        *(f"refused: {one}" for one in (*reasons, "transaction")),
        *(f"faults: {one}" for one in faults),
        *others,
    }
    assert expected <= {name for name, count in report["counts"].items() if count}


def test_a_reacquire_at_the_very_moment_of_a_lapse_lifts_the_fence():
    assert runs.run(2923, 813, Counter()) is None


def test_a_run_depends_on_its_seed_alone(monkeypatch):
    first, second = Counter(), Counter()
    assert runs.run(3, runs.RUN_STEPS, first) is None
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda: pytest.fail("the real clock was read"))
        assert runs.run(3, runs.RUN_STEPS, second) is None
    assert first == second


START, BARS, JUDGE, COMMIT = Claims.__init__, Claims.bars, verdict.judge, Committer.commit


def judge_before_claims(proposal, facts, now):
    answer = verdict._judge_knowledge(proposal, proposal.file, facts, now)
    return answer if answer.reason else JUDGE(proposal, facts, now)


def judge_view_before_grant(proposal, facts, now):
    answer = JUDGE(structs.replace(proposal, holder=None), facts, now)
    return answer if answer.reason else JUDGE(proposal, facts, now)


def commit_disk_first(self, agent, changes, apply):
    apply()
    COMMIT(self, agent, changes, answering(None))


def commit_marking_early(self, agent, changes, apply):
    COMMIT(self, agent, changes, lambda: self._mark_applied() or apply())


def read_as_a_look(self, agent, *arguments, read=view_updates.Views.read):
    agent.shows = True
    read(self, agent, *arguments)


def work_of_running_agents(agent, version, facts, now, is_anothers=ownership.is_anothers):
    return is_anothers(agent, version, facts, now) and not ownership.has_ended(version, facts, now)


PLANTED = {
    "any open counts as a look": (view_updates.Views, "read", read_as_a_look, "NoLostUpdate"),
    "no read counts as a look": (views, "last_look", answering(None), "NoFalseRefusal"),
    "a read after a refusal is a glance": (views, "answers_refusal", answering(False), "NoFalseRefusal"),
    "a glance allows no save": (ownership.Work, "undone_by", lambda self, *_: self.owners[0], "NoFalseRefusal"),
    "work ends with its author": (ownership, "is_anothers", work_of_running_agents, "NoLostUpdate"),
    "a git commit ends no work": (LiveFacts, "in_repository", answering(False), "NoFalseRefusal"),
    "no old-buffer check": (verdict, "_is_old_buffer", answering(False), "NoLostUpdate"),
    "a wide read leaves no trace": (knowledge, "_from_wide_reads", answering(()), "NoLostUpdate"),
    "no staleness check": (staleness, "_objection", answering(None), "NoLostUpdate"),
    "no fence": (Claims, "is_heeded", lambda self, agent, claim: claim.fences, "NoStaleApply"),
    "no read-set validation": (transactions, "conflicts", answering([]), "NoWriteSkew"),
    "views not saved": (SavedViews, "add", answering(None), "NoLostUpdate"),
    "views not passed up": (view_updates.Views, "offer", answering(None), "NoFalseRefusal"),
    "all is stale": (staleness, "_objection", answering(Reason.STALE), "NoFalseRefusal"),
    "no grants": (grants, "obstacle", answering(None), "SingleWriter"),
    "claims bar nobody": (Claims, "bars", answering([]), "OnlyHolderWrites"),
    "claims overlap": (claim_queue, "held_against", answering([]), "SingleHolder"),
    "claims not saved": (claim_records, "save", answering(None), "NoEarlyReclaim"),
    "leases never lapse": (Claims, "advance", answering(None), "StalledClaimIsReclaimed"),
    "cycles not seen": (claim_queue, "_waiting_for", answering(set()), "NoDeadlock"),
    "epochs not loaded": (Claims, "__init__", lambda self, stored=(), _=0: START(self, stored), "MonotonicEpoch"),
    "queue not served": (Claims, "serve", answering(None), "WaiterIsServed"),
    "gates bar nobody": (Claims, "bars", lambda *given: [one for one in BARS(*given) if one.ttl], "GateHolds"),
    "gates check no view": (staleness, "has_seen", answering(True), "NoStaleGate"),
    "no notices": (KnownVersions, "notices", lambda *_: [], "NoMissedNotice"),
    "notices repeat": (KnownVersions, "hand_over", answering(None), "NoFalseNotice"),
    "no redo log": (RedoLog, "append", answering(True), "Durable"),
    "commits not completed": (SqliteStore, "unapplied", answering([]), "NoPartialPublish"),
    "verdict: claims come last": (verdict, "judge", judge_before_claims, "FirstObjection"),
    "verdict: the view before the grant": (verdict, "judge", judge_view_before_grant, "FirstObjection"),
    "commit: the disk before the journal": (Committer, "commit", commit_disk_first, "Durable"),
    "commit: marked as applied too early": (Committer, "commit", commit_marking_early, "Durable"),
    "recovery: no transaction is completed": (recovery._Published, "recover", answering(None), "NoPartialPublish"),
    "recovery: no save is withdrawn": (recovery, "_complete_save", answering(True), "Durable"),
}
# Seeds that find a fault, to be tried first. One that no longer does only costs time.
TELLING_SEEDS = {
    "a wide read leaves no trace": 10,
    "no read-set validation": 13,
    "views not saved": 2,
    "claims not saved": 2,
    "cycles not seen": 2,
    "notices repeat": 2,
    "commits not completed": 1,
    "commit: marked as applied too early": 2,
    "recovery: no transaction is completed": 1,
    "recovery: no save is withdrawn": 1,
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_found(monkeypatch, fault):
    *patch, invariant = PLANTED[fault]
    monkeypatch.setattr(*patch)
    seeds = sorted(range(60), key=lambda seed: seed != TELLING_SEEDS.get(fault))
    failures = (runs.run(seed, runs.RUN_STEPS, Counter()) for seed in seeds)
    assert any(failure and failure.invariant == invariant for failure in failures)


def test_a_failure_prints_a_short_transcript_and_the_command_that_repeats_it(monkeypatch, capsys):
    monkeypatch.setattr(staleness, "_objection", answering(None))
    assert main(["simulate", "--seed", "7"]) == 1
    first = capsys.readouterr().out
    lines = first.splitlines()
    assert lines[0].startswith("NoLostUpdate is broken at step ")
    assert len(lines) <= runs.TRANSCRIPT_STEPS + 3
    assert main(lines[-1].partition("ccsfs ")[2].split()) == 1
    assert capsys.readouterr().out == first


@pytest.mark.parametrize(
    "words",
    ["--steps 0", "--seed x", "--runs 3", "--tokens --steps 5", "--tokens --runs 1", "--tokens --plot no/such/a.svg"],
)
def test_misuse_gets_one_sentence(capsys, words):
    assert main(["simulate", *words.split()]) == 2
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("write_rate", workload.REPORTED)
def test_the_papers_table_is_reproduced_within_two_standard_errors(write_rate):
    figures = comparison.reproduce(write_rate, 0)
    assert abs(figures["errors_apart"]) < 2
    assert figures["error"] < 0.07 * figures["tokens"]
    assert 1.96e6 < figures["broadcast"] < 1.99e6


def test_a_small_schedule_costs_what_it_does_on_paper():
    """Agent 1 reads; 0 writes twice; in the second step 1 reads again, and in the third it writes."""
    steps = [[Action(1, 0, False)], [Action(0, 0, True), Action(0, 0, True), Action(1, 0, False)], [Action(1, 0, True)]]
    assert workload.paper_lazy(steps) == (3 * FILE_TOKENS + 2 * NOTICE_TOKENS, 1)
    assert workload.paper_eager(steps) == 5 * FILE_TOKENS
    first = 2 * FILE_TOKENS + NOTICE_TOKENS
    assert tokens.cost(steps, Strategy.LAZY, 100) == tokens.Tally(first + 200, first + FILE_TOKENS, 0, 3, 1)
    # The diff comes with the notice, and again from the reacquire that a write needs.
    assert tokens.cost(steps, Strategy.EAGER, 100).with_diffs == first + 400


def test_stale_hits_are_counted(monkeypatch):
    monkeypatch.setattr(KnownVersions, "notices", lambda *_: [])
    steps = [[Action(1, 0, False), Action(0, 0, True), Action(1, 0, False)]]
    assert tokens.cost(steps, Strategy.LAZY, 100).stale_hits == 1


def test_the_comparison_has_no_stale_hit_and_is_drawn(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "PAPER_RUNS", 10)
    assert main(["simulate", "--tokens", "--runs", "2", "--json", "--plot", str(tmp_path / "tokens.svg")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert "Stale hits in ccsfs: 0." in comparison.render(report)
    avoided = [rate["ccsfs"]["lazy"]["rereads_avoided"] for rate in report["rates"]]
    assert avoided == sorted(avoided, reverse=True)
    unchanging = {name: one["with_diffs"]["tokens"] for name, one in report["rates"][0]["ccsfs"].items()}
    assert unchanging["lazy"] == 12 * FILE_TOKENS < min(unchanging["lease"], unchanging["access_count"])
    assert len(ElementTree.parse(tmp_path / "tokens.svg").findall("{*}polyline")) == 13
