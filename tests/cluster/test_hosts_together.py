"""Names, claims, transactions, the API and undo, across two hosts."""

from harness import wait_until
from hosts import DEAF

from coordinator.state.contents import digest_of


def test_a_name_is_one_agent_on_every_host_and_is_undone_on_all(cluster):
    a, b = cluster.pair({"f": "1\n", "g": "1\n"})
    here, there = a.shell(), b.shell()
    there.run("ccsfs run --as bob -- sh -c 'echo bob > f'")
    assert "by bob@b" in here.fails("ccsfs run --as alice -- sh -c 'echo blind > f'")
    a.gets("f", "bob\n")
    there.run("ccsfs run --as alice -- cat f g")

    def views():
        return {(one["path"], one["mode"]) for one in a.ask("status")["grants"] if one["agent"] == "alice"}

    wait_until(lambda: views() == {("f", "SHARED"), ("g", "SHARED")}, 20)
    here.run("ccsfs run --as alice -- sh -c 'echo alice > f'; ccsfs run --as bob -- sh -c 'echo 2 > g'")
    there.run("ccsfs run --as alice -- sh -c 'echo new > h'")
    assert "g changed since you read it" in here.fails("ccsfs run --as alice -- sh -c 'echo stale > g'")
    assert {one["path"] for one in a.ask("log", "--agent", "alice@b")["versions"]} == {"h"}
    there.run("ccsfs undo --agent alice")
    cluster.assert_agreed()
    assert (a.on_disk("f"), a.on_disk("g"), a.on_disk("h")) == ("bob\n", "2\n", None)


def test_claims_and_gates_bar_the_other_hosts(cluster):
    a, b = cluster.host().join({"src/f": "1\n", "g": "1\n"}), cluster.host().join(patch=DEAF)
    alice, bob, unnamed = a.shell("alice"), b.shell("bob"), a.shell()
    alice.run("ccsfs claim src --reason refactoring")
    assert "refactoring" in bob.fails("echo 2 > src/f")
    assert bob.attempt("ccsfs claim src/f").code == 75
    b.shell("alice").run("echo 2 > src/f; ccsfs release src")
    bob.run("ccsfs claim src/f")
    assert "bob" in alice.fails("cat src/f; echo 3 > src/f")
    alice.send("ccsfs claim --wait src")
    wait_until(lambda: a.ask("status")["waiting"], 20)
    bob.run("ccsfs release src/f")
    assert alice.receive().code == 0

    unnamed.run("cat g")
    unnamed.send(f"ccsfs gate g -- sh -c 'touch {a.outside}/in; sleep 60'")
    wait_until((a.outside / "in").exists, 20)
    assert "@a" in bob.fails("echo 2 > g")
    unnamed.end()
    wait_until(lambda: bob.attempt("echo 2 > g").code == 0, 20)


def test_a_transaction_is_validated_against_what_this_host_has_not_heard_of(cluster):
    a, b = cluster.host().join({"x": "1\n", "y": "1\n", "d/one": ""}), cluster.host().join(patch=DEAF)
    alice, bob = a.python("alice"), b.python("bob")
    for agent in alice, bob:
        agent.run("import ccsfs; ws = ccsfs.Workspace()")
    skew = """
try:
    with ws.transaction() as t:
        t.write('y', t.read('x').text + 'seen')
    outcome = 'landed'
except ccsfs.Conflict:
    outcome = 'conflict'
outcome"""
    alice.run("ws.read('x'); ws.write('x', '2\\n')")
    assert bob.run(skew) == "conflict"
    assert bob.run(skew) == "landed"
    a.gets("y", "2\nseen")
    alice.run("ws.write('d/two', '')")
    b.shell().run("ccsfs txn -- sh -c 'ls d > listing' || ccsfs txn -- sh -c 'ls d > listing'")
    a.gets("listing", "one\ntwo\n")
    alice.run("ws.atomic_publish({'x': '3', 'deep/q': '2', **{f'new{n}': f'file {n}' for n in range(6)}})")
    assert bob.run("ws.write_cas('x', lambda old: old + b'+').version") == 4
    assert [b.shell().run(f"cat new{n}") for n in range(6)] == [f"file {n}" for n in range(6)]
    cluster.assert_agreed()


def test_messages_and_notices_cross_hosts(cluster):
    a, b = cluster.pair({"ccsfs.toml": '[messages]\n"task@1" = "task.json"\n', "task.json": "{}", "f": "1\n"})
    alice, bob = a.shell("alice"), b.shell("bob")
    bob.run("cat f")
    alice.run("""echo 2 > f; echo '"first"' | ccsfs send --to bob --type task@1""")
    wait_until(lambda: b.shared()["position"] == a.shared()["position"], 20)
    told = bob.run("ccsfs inbox")
    assert "first" in told and "alice@a" in told
    wait_until(lambda: b.shared()["position"] == a.shared()["position"], 20)
    assert "first" not in a.shell("bob").run("ccsfs inbox")
    assert ".ccsfs" not in b.tree()


def test_a_spec_reaches_every_host_once_and_is_purged_from_all(cluster):
    a = cluster.host().mount({".gitignore": "*.log\n"})
    for name in "early", "late":
        (a.outside / name).write_text(f"the {name} spec\n")
    a.shell().run(f"ccsfs run --spec {a.outside}/early -- sh -c 'echo 1 > f'")
    a.stop()
    a.join()
    b = cluster.host().join()
    a.shell().run(f"ccsfs run --spec {a.outside}/late -- sh -c 'echo 1 > own.log; echo 1 > g; echo 2 > h'")
    wait_until(lambda: b.shared()["position"] == a.shared()["position"], 20)
    bob = b.shell()
    assert bob.run("ccsfs lineage --spec f; ccsfs lineage --spec h") == "the early spec\nthe late spec\n"
    query = "SELECT count(*) FROM ccsfs.commits WHERE %s = ANY (digests)"
    assert cluster.database.sql(query, digest_of(b"the late spec\n")) == [(1,)]
    bob.run("ccsfs purge f")
    assert b"the early spec" not in cluster.stored() and b"the late spec" in cluster.stored()
    wait_until(lambda: a.ccsfs("lineage", "--spec", "f", cwd=a.mountpoint).returncode, 20)
