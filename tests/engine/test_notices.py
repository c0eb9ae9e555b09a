"""Notices and inboxes with no mount."""

import random

import pytest
from quick_tier import seeds
from scripted_workspace import ScriptedWorkspace

from coordinator.rules.agents import Role
from coordinator.rules.strategies import DEFAULT, Policy, Strategy
from coordinator.state.inboxes import Inbox
from coordinator.state.notices import Event, KnownVersions

PATHS = [f"{number}.md" for number in range(30)]


@pytest.fixture
def simulated(tmp_path):
    made = ScriptedWorkspace(tmp_path)
    made.disk.update(dict.fromkeys(PATHS, "start"))
    made.spawn("bob", name="bob")
    yield made
    made.close()


def take(simulated, who, policy=DEFAULT):
    coordinator, now = simulated.coordinator, simulated.now().time
    known = KnownVersions(coordinator, Inbox.of(simulated.agents[who], coordinator.agents), lambda _: policy)
    notices = known.notices(now)
    for notice in notices:
        known.hand_over(notice, now, with_diff=policy.carries_diff)
    known.use(known.files)
    return {notice.file.path.decode(): notice for notice in notices}


def start(simulated, who, parent, role=Role.PROGRAM, label=None, command=""):
    simulated.spawn(who, parent, role, command=command)
    simulated.agents[who].label = label or who


def change_all(simulated, paths=PATHS):
    for path in paths:
        assert simulated.edit("bob", path, "changed") is None


def test_an_agent_and_the_terminal_that_started_it_have_inboxes_of_their_own(simulated):
    start(simulated, "tmux", None)
    start(simulated, "seat", "tmux", Role.PROMPT)
    start(simulated, "agent", "seat")
    start(simulated, "hook shell", "agent", Role.SHELL, "agent")
    start(simulated, "hook script", "hook shell", label="agent", command="python3 hooks/2.md")
    start(simulated, "hook", "hook script", label="agent", command="python /bin/ccsfs inbox")
    start(simulated, "uv", "seat", command="uv run ccsfs inbox")
    start(simulated, "asker", "uv", label="uv", command="python /venv/bin/ccsfs inbox")
    simulated.read("tmux", "4.md")
    simulated.read("seat", "0.md")
    simulated.read("hook script", "2.md")
    simulated.foreign("0.md", "early")
    assert not take(simulated, "hook")  # An agent that has read nothing takes nobody's.
    simulated.read("agent", "1.md")
    simulated.read("uv", "3.md")
    change_all(simulated, ["0.md", "1.md", "4.md"])
    assert take(simulated, "hook").keys() == {"1.md"}
    assert take(simulated, "asker").keys() == {"0.md"}


def test_workers_under_one_program_do_not_take_each_others(simulated):
    start(simulated, "boss", None)
    for who, role, path in ("one", Role.PROGRAM, "1.md"), ("two", Role.PROMPT, "2.md"), ("three", Role.PROMPT, "3.md"):
        start(simulated, who, "boss", role, "boss")
        start(simulated, f"{who} asks", who, label="boss")
        simulated.read(who, path)
    change_all(simulated)
    assert [list(take(simulated, f"{who} asks")) for who in ("one", "two", "three")] == [["1.md"], ["2.md"], ["3.md"]]


@pytest.mark.parametrize("by_children", [False, True])
def test_a_file_read_between_two_searches_is_the_only_one_known(simulated, by_children):
    simulated.spawn("agent")
    for paths in PATHS, ["7.md"], PATHS:
        simulated.wait(1)
        for path in paths:
            if by_children:
                simulated.run("agent", "read", path)
            else:
                simulated.read("agent", path)
    change_all(simulated)
    assert list(take(simulated, "agent")) == ["7.md"]


def test_a_search_brings_back_no_notice_that_was_handed_over_in_its_course(simulated):
    simulated.spawn("agent")
    simulated.read("agent", "0.md")
    simulated.wait(1)
    simulated.read("agent", "0.md")
    simulated.edit("bob", "0.md", "changed")
    assert list(take(simulated, "agent")) == ["0.md"]
    simulated.read("agent", *PATHS[1:])
    assert not take(simulated, "agent")


def test_many_files_read_one_by_one_are_no_search(simulated):
    simulated.spawn("agent")
    for path in PATHS:
        simulated.wait(1)
        simulated.read("agent", path)
    change_all(simulated)
    assert take(simulated, "agent").keys() == set(PATHS)


def test_an_own_append_does_not_hide_anothers_change(simulated):
    simulated.spawn("alice", name="alice")
    simulated.read("alice", "0.md")
    simulated.edit("bob", "0.md", "changed")
    simulated.append("alice", "0.md", " and more")
    assert take(simulated, "alice")["0.md"].authors == ["bob"]


def test_a_notice_names_each_author_once(simulated):
    simulated.spawn("alice", name="alice")
    simulated.read("alice", "0.md")
    simulated.spawn("carol", name="carol")
    for author, text in ("bob", "one"), ("carol", "two"), ("bob", "three"):
        simulated.edit(author, "0.md", text)
    assert take(simulated, "alice")["0.md"].authors == ["carol", "bob"]


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("seed", seeds(3, quick=1))
def test_each_change_is_told_once_and_no_strategy_changes_a_verdict(tmp_path, strategy, seed):
    """Two workspaces take the same steps, and only in one does anybody look into an inbox."""
    policy, chance, names = Policy(strategy, lease_seconds=0.5, uses=2), random.Random(seed), ["a", "b", "c"]
    for folder in "asked", "plain":
        (tmp_path / folder).mkdir()
    asked, plain = both = ScriptedWorkspace(tmp_path / "asked"), ScriptedWorkspace(tmp_path / "plain")
    for one in both:
        one.disk.update(dict.fromkeys(PATHS[:3], "start"))
        for name in names:
            one.spawn(name, name=name)
    heard = {name: {} for name in names}  # The last text of each file that it has read, written or been told of.
    told = expired = refused = 0
    for step in range(300):
        who, path = chance.choice(names), chance.choice(PATHS[:3])
        [action] = chance.choices(["read", "write", "foreign", "take", "restart"], [20, 20, 3, 20, 1])
        if action == "take":
            notices = take(asked, who, policy)
            changed = {path for path, notice in notices.items() if notice.event is not Event.EXPIRED}
            assert changed == {path for path, text in heard[who].items() if asked.disk[path] != text}
            heard[who] |= {path: asked.disk[path] for path in changed}
            told, expired = told + len(changed), expired + len(notices) - len(changed)
            plain.now()
            continue
        arguments = {"read": (who, path), "write": (who, path, f"{step}"), "foreign": (path, f"{step}"), "restart": ()}
        outcome, expected = (getattr(one, action)(*arguments[action]) for one in both)
        assert outcome == expected
        refused += outcome is not None
        if action in ("read", "write") and outcome is None:
            heard[who][path] = asked.disk[path]
    assert told and refused and bool(expired) == (strategy in (Strategy.LEASE, Strategy.ACCESS_COUNT))
    for one in both:
        one.close()
