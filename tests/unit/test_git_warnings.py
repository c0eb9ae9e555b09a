"""What the verdict refuses git once."""

from types import SimpleNamespace

import pytest

from coordinator.rules import verdict
from coordinator.rules.agents import Agents
from coordinator.rules.branches import Switch
from coordinator.rules.git_warnings import Committing, Dropping, GitWarnings, Held
from coordinator.rules.model import Act, Reason
from coordinator.rules.proposal import Proposal

BOBS = Held(b"a", "bob", b"1")


class World:
    def __init__(self):
        agents = Agents()
        self.ann, self.bob = agents.named("ann"), agents.named("bob")
        self.warnings, self.observes = GitWarnings(agents), False
        self.ann.wrote_at = 1

    def run(self, agent, step):
        facts = SimpleNamespace(observes=lambda: self.observes, git_warnings=lambda: self.warnings)
        proposal = Proposal(agent, b".git/HEAD", Act.OVERWRITE, git_step=step)
        answer = verdict.judge(proposal, facts, 2)
        assert verdict.judge(proposal, facts, 2) == answer
        if answer.warning:
            self.warnings.note_given(agent, step, answer.warning, 2)
        return answer.reason

    def commit(self, *held):
        return self.run(self.ann, Committing(lambda: held, b".git"))

    def switch(self):
        self.warnings.branches.switched(self.bob, b".git", Switch("main", "side", "bob", 1))


def test_a_commit_is_refused_once_for_each_new_piece_of_work():
    w, later = World(), BOBS._replace(old_blob=b"2")
    reasons = [w.commit(), w.commit(BOBS), w.commit(BOBS), w.commit(later), w.commit(BOBS, later)]
    assert reasons == [None, Reason.OTHERS_WORK, None, Reason.OTHERS_WORK, None]


@pytest.mark.parametrize(("held", "reason"), [([], Reason.SWITCHED), ([BOBS], Reason.OTHERS_WORK)])
def test_one_refusal_tells_of_a_switch_too(held, reason):
    w = World()
    w.switch()
    assert [w.commit(*held), w.commit(*held), w.warnings.branches.news(w.ann)] == [reason, None, {}]


def test_only_anothers_stash_is_refused():
    w = World()
    w.warnings.stashed(w.ann, [b"1", b"2"]), w.warnings.stashed(w.bob, [b"1"])
    assert w.run(w.bob, Dropping({b"1"})) is w.run(w.ann, Dropping({b"2", b"unknown"})) is None
    assert [w.run(w.ann, Dropping({b"1"})) for _ in range(2)] == [Reason.OTHERS_STASH, None]


@pytest.mark.parametrize("trait", ["is_person", "forced", "observes"])
def test_some_are_never_refused_and_their_commit_is_not_searched(trait):
    w = World()
    w.switch()
    setattr(w if trait == "observes" else w.ann, trait, True)
    assert w.run(w.ann, Committing(lambda: pytest.fail("searched"), b".git")) is None
