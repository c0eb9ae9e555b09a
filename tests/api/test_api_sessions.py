"""The Python API's blocks: snapshots, transactions, claims and gates. And scopes and schemas, which bind it too."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from harness import wait_until
from test_api import agents, refused

import ccsfs


def enter(block):
    with block:
        pass


def held(agent):
    status = agent.request("GET", "/status")
    return [(claim["agent"], claim["state"]) for claim in status["claims"] + status["waiting"]]


def test_a_snapshot_stays_as_it_began(workspace):
    alice, bob = agents(workspace.mount({"d/a": "1", "d/b": "1", "other": ""}), "alice", "bob")
    (workspace.disk / "link").symlink_to("d")
    (workspace.disk / "out").symlink_to(workspace.outside)
    with alice.snapshot() as whole, alice.snapshot(["d"]) as declared:
        bob.atomic_publish({"d/a": "2", "d/b": None, "d/c": "2"})
        assert [whole.read(path).text for path in ("d/a", "link/b")] == ["1", "1"]
        assert (whole.list("link"), declared.versions()) == (["a", "b"], {"d/a": 1, "d/b": 1})
        refused(ccsfs.NotFound, whole.read, "d/c")
        refused(ccsfs.Forbidden, whole.read, "out/file")
        assert refused(ccsfs.Forbidden, declared.read, "other").reason == "undeclared"
    refused(ccsfs.Expired, whole.read, "d/a")
    assert alice.request("GET", "/sessions")["sessions"] == []


def test_a_block_keeps_its_lease_and_a_restart_ends_it(workspace):
    with workspace.patched_daemon(
        "from ccsfs.features.transactions.routes import lifecycle; lifecycle.LEASE_SECONDS = 1.5"
    ):
        [alice] = agents(workspace.mount({"a": "1"}), "alice")
    with alice.snapshot() as snapshot:
        time.sleep(1.7)
        assert snapshot.read("a").text == "1"
        workspace.remount()
        refused(ccsfs.Expired, snapshot.read, "a")


def test_a_transaction_lands_at_its_end_unless_it_fails_or_conflicts(workspace):
    alice, bob = agents(workspace.mount({"a": "1", "b": "1", "rule": "1"}), "alice", "bob")
    with pytest.raises(KeyError), alice.transaction() as transaction:
        transaction.write("a", "never")
        raise KeyError
    with pytest.raises(ccsfs.Stale) as raised, alice.transaction() as transaction:
        transaction.write("a", transaction.read("rule").data * 2)
        bob.write("rule", "2")
    stale = raised.value
    assert (stale.path, stale.seen_version, stale.version, stale.author) == ("rule", 1, 2, "bob")
    assert stale.facts["drafts"] == ["a"] and transaction.published is None
    with alice.transaction(why="doubling") as transaction:
        transaction.write("a", transaction.read("rule").data * 2)
        transaction.delete("b")
        assert (transaction.read("a").text, workspace.on_disk("a")) == ("22", "1")
    assert transaction.published.versions == {"a": 2, "b": 2}
    assert (workspace.on_disk("a"), workspace.on_disk("b")) == ("22", None)
    assert [change.why for change in alice.changes("a", after=0, wait=0)] == ["doubling"]


def test_a_claim_keeps_others_out_and_serves_a_waiter(workspace):
    alice, bob = agents(workspace.mount({"src/a": "1"}), "alice", "bob")

    def wait_and_write():
        with bob.claim("src/a", wait=True):
            return bob.write_cas("src/a", bytes.upper).version

    with ThreadPoolExecutor(1) as pool, alice.claim("src/**", reason="renaming") as claim:
        assert (claim.agent, claim.globs) == ("alice", ("src/**",))
        barred = refused(ccsfs.Claimed, bob.write, "src/new", "x")
        assert (barred.author, barred.path, barred.facts["draft"]) == ("alice", "src/new", True)
        assert "renaming" in str(barred)
        refused(ccsfs.Claimed, bob.write_cas, "src/a", lambda _: "x")
        assert refused(ccsfs.Claimed, enter, bob.claim("src/a", wait=0.01)).author == "alice"
        waiter = pool.submit(wait_and_write)
        wait_until(lambda: ("bob", "waiting") in held(alice))
        alice.write("src/a", "alice's")
    assert (waiter.result(), workspace.on_disk("src/a"), held(alice)) == (3, "ALICE'S", [])


def test_a_claim_can_be_handed_on_or_lost(workspace):
    alice, bob = agents(workspace.mount({"a": "1"}), "alice", "bob")
    with alice.claim("a"):
        alice.release("a", to="bob")
    assert held(alice) == [("bob", "held")]
    alice.request("POST", "/release", globs=["a"], **{"break": True})
    assert refused(ccsfs.Claimed, bob.write_cas_at, "a", 1, "x").reason == "fenced"


def test_a_block_raises_at_its_end_if_its_claim_was_lost(workspace):
    alice, bob = agents(workspace.mount({"a": "1"}), "alice", "bob")
    with pytest.raises(ccsfs.Claimed, match="lapsed") as lost, alice.claim("a", ttl=0.01):
        wait_until(lambda: not held(bob))
    assert lost.value.reason == "fenced"
    with pytest.raises(KeyError), alice.claim("a"):  # The block's own failure comes first.
        bob.request("POST", "/release", globs=["a"], **{"break": True})
        raise KeyError


def test_a_gate_needs_current_views_and_keeps_them_so(workspace):
    alice, bob = agents(workspace.mount({"config": "1"}), "alice", "bob")
    (workspace.disk / "link").symlink_to("config")
    alice.read("link")
    bob.write("config", "2")
    stale = refused(ccsfs.Stale, enter, alice.gate("config"))
    assert (stale.path, stale.seen_version, stale.version, stale.author) == ("config", 1, 2, "bob")
    alice.read("config")
    with alice.gate("config"):
        assert refused(ccsfs.Claimed, bob.write, "config", "3").reason == "gated"
    with pytest.raises(ccsfs.Stale) as raised, alice.gate("config"):
        workspace.put({"config": "behind"})
    assert (raised.value.reason, raised.value.path, held(alice)) == ("disturbed", "config", [])
    with alice.claim("link"):
        refused(ccsfs.Claimed, bob.write_cas, "config", bytes.upper)


def test_a_cancelled_block_leaves_nothing_held(workspace):
    [watcher] = agents(workspace.mount({"a": "1"}), "alice")
    alice = ccsfs.AsyncWorkspace(workspace.mountpoint, "alice")
    watcher.read("a")

    async def hold(block, sleep):
        async with block():
            await sleep(60)

    async def in_trio(block, seconds):
        with trio.move_on_after(seconds):
            await hold(block, trio.sleep)

    async def in_asyncio(block, seconds):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(seconds):
                await hold(block, asyncio.sleep)

    for block in lambda: alice.claim("a", wait=True), lambda: alice.gate("a"), alice.transaction:
        for seconds in 0, 0.05:  # While it asks, and inside.
            trio.run(in_trio, block, seconds)
            asyncio.run(in_asyncio(block, seconds))
            assert (held(watcher), watcher.request("GET", "/sessions")["sessions"]) == ([], [])
    with agents(workspace, "bob")[0].claim("a"):
        trio.run(in_trio, lambda: alice.claim("a", wait=True), 0.05)
        assert held(watcher) == [("bob", "held")]


def test_another_name_is_no_way_out_of_a_scope(workspace):
    program = workspace.mount({"ccsfs.toml": '[agents.reviewer]\nwrites = ["reviews/**"]\n'}).python("reviewer")
    program.run("""
import ccsfs
def outcome(name, path):
    try:
        return ccsfs.Workspace(agent=name).write(path, name or 'x').version
    except ccsfs.Rejected as problem:
        return problem.reason""")
    for name in None, "reviewer", "admin":
        assert program.run(f"outcome({name!r}, 'code.py'), outcome({name!r}, 'reviews/{name}')") == ["out of scope", 1]
    assert refused(ccsfs.Rejected, agents(workspace, "reviewer")[0].write, "code.py", "x").path == "code.py"


def test_a_schema_binds_a_publish(workspace):
    settings = '[[files]]\nmatch = "task.json"\nschema = "schema.json"\n'
    [alice] = agents(workspace.mount({"ccsfs.toml": settings, "schema.json": '{"type": "object"}'}), "alice")
    assert refused(ccsfs.Rejected, alice.atomic_publish, {"a": "", "task.json": "[]"}).reason == "invalid"
    assert workspace.on_disk("a") is None
    alice.write("task.json", "{}")


def test_a_claim_or_a_gate_outside_a_with_statement_warns(workspace):
    [alice] = agents(workspace.mount({"a": "1"}), "alice")
    for call in alice.claim, alice.gate, ccsfs.AsyncWorkspace(workspace.mountpoint).claim:
        with pytest.warns(RuntimeWarning, match=f"`{call.__name__}` did nothing") as warned:
            call("a")
        assert warned[0].filename == __file__
    with pytest.raises(TypeError, match="argument of its own"), alice.claim(["a"]):
        pass
    assert held(alice) == [] and "Workspace" in dir(ccsfs)
