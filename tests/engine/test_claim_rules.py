"""Globs against brute force, and the claims' rules under random events."""

import itertools
import random

import msgspec
import pytest
from quick_tier import seeds

from coordinator.rules.claim import Claim, Holder, Kind, State, Who
from coordinator.rules.claims import Claims
from coordinator.text.globs import Glob, Globs

NAMES = "ann", "bob", "cy", "di"
TEXTS = b"a", b"b", b"c", b"d", b"d/x", b"d/y", b"d/*", b"*/x"
PATHS = b"a", b"b", b"c", b"d", b"d/x", b"d/y", b"a/x"


def globs(*texts):
    return Globs(Glob(text.encode(), "." in text.rpartition("/")[2]) for text in texts)


def who(name):
    return Who(name, (name,))


def ask(table, name, *texts, now=0.0, kind=Kind.CLAIM, ttl=10.0):
    wish = Claim(kind, tuple(map(Glob, texts)), Holder(name, name, (name,)), ttl=ttl)
    table.request(wish, who(name), now)
    return wish


@pytest.mark.parametrize(
    "one, other, meet",
    [
        ("**/*.md", "**/*.py", False),
        ("**/*.md", "src/a.py", False),
        ("**/*.md", "src", True),
        ("src/*.py", "src/*/README.md", False),
        ("src/*.py", "src/test_*", True),
        ("conf.d", "conf.d/*/x", True),
        ("src", "src2", False),
        ("", "a/b", True),
        ("app/[id]/page.tsx", "app", True),
        ("app/[id]/page.tsx", "app/[id]/page.tsx", True),
        ("f[0-4]", "f[5-9]", False),
        ("f[!0-4]", "f[4-5]", True),
    ],
)
def test_which_globs_meet(one, other, meet):
    assert globs(one).overlaps(globs(other)) == globs(other).overlaps(globs(one)) == meet


def test_globs_meet_exactly_when_a_path_is_covered_by_both():
    chance = random.Random(1)
    paths = ["/".join(names) for depth in (1, 2, 3, 4) for names in itertools.product(("a", "b", "ab"), repeat=depth)]
    parts = "a", "b", "ab", "*", "**", "a*", "*b", "?", "[!a]"
    texts = {"/".join(chance.choices(parts, k=chance.randint(1, 2))) for _ in range(150)}
    covered = {text: set(filter(globs(text).covers, map(str.encode, paths))) for text in texts}
    for one, other in itertools.product(texts, repeat=2):
        assert globs(one).overlaps(globs(other)) == bool(covered[one] & covered[other]), (one, other)


def test_a_name_covers_itself_and_a_pattern_with_many_stars_is_quick():
    assert globs("app/[id]/x").covers(b"app/[id]/x")
    assert globs("caf?").covers("café".encode())
    assert not globs("*a" * 100 + "b").covers(b"a" * 250)
    assert not globs("**/a/" * 40 + "b").covers(b"a/" * 200 + b"a")


def test_nobody_overtakes_a_waiter_but_the_one_it_waits_for():
    table = Claims()
    ask(table, "ann", b"a")
    bob, cy = ask(table, "bob", b"a", b"b"), ask(table, "cy", b"b", b"c")
    assert (bob.state, cy.state, ask(table, "ann", b"c").state) == (State.WAITING, State.WAITING, State.HELD)
    table.release(who("ann"), None, 1)
    assert (bob.state, cy.state) == (State.HELD, State.WAITING)


def test_the_newest_waiter_on_a_cycle_is_refused_also_when_a_hand_over_closes_it():
    table = Claims()
    for name, text in ("ann", b"a"), ("bob", b"b"), ("cy", b"c"):
        ask(table, name, text)
    ann, bob = ask(table, "ann", b"b"), ask(table, "bob", b"c")
    assert ask(table, "cy", b"a").state is State.CYCLE
    table.release(who("cy"), None, 1, Holder("ann", "ann", ("ann",)))
    assert (ann.state, bob.state) == (State.WAITING, State.CYCLE)


def test_a_script_releases_its_own_claim_and_not_its_callers():
    table, shell, script = Claims(), Who(None, ("shell",)), Who(None, ("script", "shell"))
    for asker in shell, script:
        table.request(Claim(Kind.CLAIM, (Glob(b"a"),), Holder("", None, asker.keys[:1])), asker, 0)
    assert list(table.bars(shell, b"a"))
    table.release(script, None, 1)
    assert [claim.holder.keys for claim in table.held.values()] == [("shell",)]


def test_activity_renews_a_lease_only_before_it_lapses():
    table = Claims()
    claim = ask(table, "ann", b"a")
    for now, state in (9, State.HELD), (18, State.HELD), (28, State.LAPSED):
        table.advance(now, bool)
        table.touch(who("ann"), now)
        assert claim.state is state
    assert list(table.bars(who("ann"), b"a")) == [claim]
    assert not list(table.bars(who("bob"), b"a"))


def random_event(table, chance, now):
    name, texts = chance.choice(NAMES), chance.sample(TEXTS, chance.randint(1, 2))
    match chance.choice(["ask"] * 4 + ["gate", "release", "hand", "break", "withdraw", "touch"]):
        case "ask":
            ask(table, name, *texts, now=now)
        case "gate":
            table.withdraw(ask(table, name, *texts, now=now, kind=Kind.GATE), now)
        case "release":
            table.release(who(name), chance.choice([None, Globs(map(Glob, texts))]), now)
        case "hand":
            heir = chance.choice(NAMES)
            table.release(who(name), Globs(map(Glob, texts)), now, Holder(heir, heir, (heir,)))
        case "break":
            table.break_(Globs(map(Glob, texts)), name, now)
        case "withdraw" if table.queue:
            table.withdraw(chance.choice(list(table.queue)), now)
        case _:
            table.touch(who(name), now)


@pytest.mark.parametrize("seed", seeds(30, quick=8))
def test_a_path_has_one_holder_and_every_wait_ends(seed):
    chance, table, stored, now = random.Random(seed), Claims(), {}, 0.0
    for _ in range(120):
        now += chance.random()
        table.advance(now, bool)
        random_event(table, chance, now)
        stored |= {epoch: claim and msgspec.json.encode(claim) for epoch, claim in table.unsaved.items()}
        table.unsaved.clear()
        restarted = Claims((msgspec.json.decode(one, type=Claim) for one in stored.values() if one), table.epoch)
        for path in PATHS:
            holders = {
                one.holder.name for one in table.held.values() if one.kind is Kind.CLAIM and one.paths.covers(path)
            }
            assert len(holders) <= 1
            for name in NAMES:
                bars = {one.epoch for one in table.bars(who(name), path)}
                assert bars == {one.epoch for one in restarted.bars(who(name), path)}
                assert bars or holders <= {name}
    for _ in range(len(table.queue)):  # Without any lapse: whoever is not waiting finishes its work.
        for claim in list(table.held.values()):
            if who(claim.holder.name) not in table.queue.values() and claim.epoch in table.held:
                table.end(claim, now)
    assert not table.queue
