"""Notices and inboxes with no mount."""

import random

import pytest

from ccsfs.simulator.world import World
from coordinator.rules.agents import Role
from coordinator.rules.strategies import DEFAULT, Policy, Strategy
from coordinator.state.inboxes import Inbox
from coordinator.state.notices import Event, KnownVersions

PATHS = [f"{number}.md" for number in range(30)]


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path)
    made.disk = dict.fromkeys(PATHS, "start")
    made.spawn("bob", name="bob")
    yield made
    made.close()


def take(world, who, policy=DEFAULT):
    coordinator, now = world.coordinator, world.now().time
    mind = KnownVersions(coordinator, Inbox.of(world.agents[who], coordinator.agents), lambda _: policy)
    notices = mind.notices(now)
    for notice in notices:
        mind.hand_over(notice, now, with_diff=policy.carries_diff)
    mind.use(mind.files)
    return {notice.file.path.decode(): notice for notice in notices}


def start(world, who, parent, role=Role.PROGRAM, label=None, command=""):
    world.spawn(who, parent, role, command=command)
    world.agents[who].label = label or who


def change_all(world, paths=PATHS):
    for path in paths:
        assert world.edit("bob", path, "changed") is None


def test_an_agent_and_the_terminal_that_started_it_have_inboxes_of_their_own(world):
    start(world, "tmux", None)
    start(world, "seat", "tmux", Role.PROMPT)
    start(world, "agent", "seat")
    start(world, "hook shell", "agent", Role.SHELL, "agent")
    start(world, "hook script", "hook shell", label="agent", command="python3 hooks/2.md")
    start(world, "hook", "hook script", label="agent", command="python /bin/ccsfs inbox")
    start(world, "uv", "seat", command="uv run ccsfs inbox")
    start(world, "asker", "uv", label="uv", command="python /venv/bin/ccsfs inbox")
    world.read("tmux", "4.md")
    world.read("seat", "0.md")
    world.read("hook script", "2.md")
    world.foreign("0.md", "early")
    assert not take(world, "hook")  # An agent that has read nothing takes nobody's.
    world.read("agent", "1.md")
    world.read("uv", "3.md")
    change_all(world, ["0.md", "1.md", "4.md"])
    assert take(world, "hook").keys() == {"1.md"}
    assert take(world, "asker").keys() == {"0.md"}


def test_workers_under_one_program_do_not_take_each_others(world):
    start(world, "boss", None)
    for who, role, path in ("one", Role.PROGRAM, "1.md"), ("two", Role.PROMPT, "2.md"), ("three", Role.PROMPT, "3.md"):
        start(world, who, "boss", role, "boss")
        start(world, f"{who} asks", who, label="boss")
        world.read(who, path)
    change_all(world)
    assert [list(take(world, f"{who} asks")) for who in ("one", "two", "three")] == [["1.md"], ["2.md"], ["3.md"]]


@pytest.mark.parametrize("by_children", [False, True])
def test_a_file_read_between_two_searches_is_the_only_one_known(world, by_children):
    world.spawn("agent")
    for paths in PATHS, ["7.md"], PATHS:
        world.wait(1)
        for path in paths:
            if by_children:
                world.run("agent", "read", path)
            else:
                world.read("agent", path)
    change_all(world)
    assert list(take(world, "agent")) == ["7.md"]


def test_a_search_brings_back_no_notice_that_was_handed_over_in_its_course(world):
    world.spawn("agent")
    world.read("agent", "0.md")
    world.wait(1)
    world.read("agent", "0.md")
    world.edit("bob", "0.md", "changed")
    assert list(take(world, "agent")) == ["0.md"]
    world.read("agent", *PATHS[1:])
    assert not take(world, "agent")


def test_many_files_read_one_by_one_are_no_search(world):
    world.spawn("agent")
    for path in PATHS:
        world.wait(1)
        world.read("agent", path)
    change_all(world)
    assert take(world, "agent").keys() == set(PATHS)


def test_an_own_append_does_not_hide_anothers_change(world):
    world.spawn("alice", name="alice")
    world.read("alice", "0.md")
    world.edit("bob", "0.md", "changed")
    world.append("alice", "0.md", " and more")
    assert take(world, "alice")["0.md"].author == "bob"


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("seed", range(3))
def test_each_change_is_told_once_and_no_strategy_changes_a_verdict(tmp_path, strategy, seed):
    """Two worlds take the same steps, and only in one does anybody look into an inbox."""
    policy, chance, names = Policy(strategy, lease_seconds=0.5, uses=2), random.Random(seed), ["a", "b", "c"]
    for folder in "asked", "plain":
        (tmp_path / folder).mkdir()
    asked, plain = worlds = World(tmp_path / "asked"), World(tmp_path / "plain")
    for one in worlds:
        one.disk = dict.fromkeys(PATHS[:3], "start")
        for name in names:
            one.spawn(name, name=name)
    heard = {name: {} for name in names}  # The last text of each file that it has read, written or been told of.
    told = expired = refused = 0
    for step in range(300):
        who, path = chance.choice(names), chance.choice(PATHS[:3])
        [deed] = chance.choices(["read", "write", "foreign", "take", "restart"], [20, 20, 3, 20, 1])
        if deed == "take":
            notices = take(asked, who, policy)
            changed = {path for path, notice in notices.items() if notice.event is not Event.EXPIRED}
            assert changed == {path for path, text in heard[who].items() if asked.disk[path] != text}
            heard[who] |= {path: asked.disk[path] for path in changed}
            told, expired = told + len(changed), expired + len(notices) - len(changed)
            plain.now()
            continue
        arguments = {"read": (who, path), "write": (who, path, f"{step}"), "foreign": (path, f"{step}"), "restart": ()}
        outcome, expected = (getattr(one, deed)(*arguments[deed]) for one in worlds)
        assert outcome == expected
        refused += outcome is not None
        if deed in ("read", "write") and outcome is None:
            heard[who][path] = asked.disk[path]
    assert told and refused and bool(expired) == (strategy in (Strategy.LEASE, Strategy.ACCESS_COUNT))
    for one in worlds:
        one.close()
