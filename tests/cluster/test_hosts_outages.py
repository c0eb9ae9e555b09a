"""A host that is cut off or killed, and a database that restarts. Each save ends everywhere, or in a draft."""

import pytest
from harness import NO_STREAMS, wait_until
from hosts import HASTY, draft

from coordinator.store.interface import Batch
from coordinator.store.sqlite.database import SqliteStore


def test_a_host_that_is_cut_off_reads_refuses_says_why_and_catches_up(cluster):
    a, b = cluster.pair({".gitignore": "*.log\n", "f": "1\n", "d/g": "g\n", "both": "1\n", "mine": "1\n"}, patch=HASTY)
    alice, bob = a.shell("alice"), b.shell("bob")
    b.cut()
    assert bob.run("cat f d/g; echo local > x.log") == "1\ng\n"
    for change in "echo 2 > f", "echo 2 >> f", "touch new", "rm f", "mv f h", "mv d e", "mkdir n", "chmod 600 f":
        said = bob.fails(change)
        assert "cut off from the workspace's database" in said and "Read-only file system" in said
    assert "Cut off for" in bob.run("ccsfs status") and "cut off" in bob.fails("ccsfs claim f")
    alice.run("cat f both; echo 2 > f; echo alice > both; mv d e")
    b.put({"both": "foreign\n", "mine": "foreign\n"})
    assert bob.run("cat both mine") == "foreign\nforeign\n"
    b.mend()
    a.gets("mine", "foreign\n")
    assert (b.on_disk("f"), b.on_disk("e/g"), b.on_disk("both")) == ("2\n", "g\n", "alice\n")
    assert draft(b, "both") == ("collided", "foreign\n")
    assert b.ask("log", "both")["versions"][0]["agent"] == "alice@a"
    assert "changed since you read it" in bob.fails("echo 3 > f")
    bob.run("echo 3 >> e/g")


def test_a_claim_is_the_reason_also_on_a_host_that_is_cut_off(cluster):
    a, b = cluster.pair({"f": "1\n"}, patch=HASTY)
    a.shell("alice").run("ccsfs claim f --reason refactoring")
    wait_until(lambda: b.ask("status")["claims"], 20)
    b.cut()
    bob = b.shell("bob")
    for change in "echo 2 > f", "rm f", "mv f g", "chmod 600 f":
        assert "refactoring" in bob.fails(change)


def test_a_grant_lapses_and_its_holder_is_fenced(cluster):
    patient = HASTY + "link.PENDING_SECONDS = 60"
    a, b = cluster.pair({"f": "1\n", "g": "1\n"}, patch=patient)
    alice, bob = a.python("alice"), b.python("bob")
    bob.run("f, g = open('f', 'w'), open('g', 'w')")
    b.cut()
    wait_until(lambda: alice.errno("Path('f').read_text(); Path('f').write_text('alice')") is None, 20)
    bob.send("""
def save(file):
    try:
        file.write('bob'); file.close()
    except OSError as problem:
        failed.append(problem.errno)
failed = []
for thread in (threads := [threading.Thread(target=save, args=[file]) for file in (f, g)]): thread.start()
for thread in threads: thread.join()
len(failed)""")
    b.gets("f", "bob")
    b.gets("g", "bob")
    b.mend()
    assert bob.receive() == (2, None)
    assert (b.on_disk("f"), b.on_disk("g")) == ("alice", "1\n")
    assert draft(b, "f") == ("collided", "bob") and draft(b, "g") == ("cut off", "bob")
    assert b"bob" not in cluster.stored()
    cluster.assert_agreed()


@pytest.mark.parametrize("reaches_database", [True, False])
def test_a_save_without_a_verdict_fails_and_ends_everywhere_or_nowhere(cluster, reaches_database):
    a, b = cluster.pair({"f": "1\n"}, patch=HASTY)
    b.expect_in_log("cut off")
    bob, seen = b.python("bob"), []

    def loses(data, is_request):
        was_seen = bool(seen)
        seen.extend([data] * (b"the new text" in data))
        is_lost = (was_seen and not is_request) or (bool(seen) and not reaches_database)
        if is_lost:
            b.wire.cut()
        return is_lost

    b.wire.loses = loses
    assert bob.write("f", "the new text") == "EIO"
    assert "f was not saved, because this host is cut off" in bob.stderr()
    assert (b.on_disk("f"), draft(b, "f")) == ("1\n", ("cut off", "the new text"))
    b.mend()
    assert a.on_disk("f") == b.on_disk("f") == ("the new text" if reaches_database else "1\n")
    bob.read("f")
    assert bob.write("f", "again") is None
    a.gets("f", "again")
    assert [one["version"] for one in a.ask("log", "f")["versions"]] == [3, 2, 1][not reaches_database :]
    assert [one["version"] for one in b.ask("log", "f")["versions"]] == [3, 2, 1][not reaches_database :]


def test_renames_and_removals_without_a_verdict_are_taken_back(cluster):
    files = {"d/f": "f\n", "old": "old\n", "gone": "gone\n", "x/keep": "", "y/keep": ""}
    b = cluster.host().join({f"{n}/{path}": text for n in range(3) for path, text in files.items()}, patch=HASTY)
    b.expect_in_log("cut off")
    b.shell().run("mkdir 0/empty")
    before, shells = b.tree(), [b.shell("bob") for _ in range(3)]
    b.wire.loses = lambda data, is_request: b'"writes"' in data
    for shell, change in zip(shells, ["mv -T 0/d 0/empty", "mv 1/old 1/new", "rm 2/gone"], strict=True):
        shell.send(change)
    assert [shell.receive().code for shell in shells] == [1, 1, 1]
    wait_until(lambda: b.tree() == before)
    b.mend()
    assert shells[0].run("cat 0/d/f 1/old 2/gone; mv 0/d 0/e; ls 0") == "f\nold\ngone\ne\nempty\ngone\nold\nx\ny\n"


DIE = """
import os
from {module} import {owner} as owner
original = owner.{method}
def dying(*arguments, **more):
    if os.path.exists({trigger!r}):
        os.unlink({trigger!r})
        os._exit(9)
    return original(*arguments, **more)
owner.{method} = dying
"""


@pytest.mark.parametrize(
    "dies, module, owner, method",
    [
        ("writer", "coordinator.state.coordinator", "Coordinator", "accept"),
        ("writer", "coordinator.store.postgres.replica", "Replica", "advance"),
        ("follower", "ccsfs.engine.apply", "Applier", "_place"),
        ("follower", "ccsfs.cluster.following", "Follower", "_journal"),
    ],
)
def test_a_daemon_that_dies_in_a_commit_agrees_with_the_others_again(cluster, dies, module, owner, method):
    trigger = cluster.root / "trigger"
    patch = DIE.format(module=module, owner=owner, method=method, trigger=str(trigger))
    a = cluster.host().join({"f": "1\n"}, patch=patch * (dies == "writer"))
    b = cluster.host().join(patch=patch * (dies == "follower"))
    victim, alice = a if dies == "writer" else b, a.python("alice")
    alice.run("f = open('f', 'w'); f.write('2\\n')")
    trigger.touch()
    alice.errno("f.close()")
    assert victim.daemon.wait(20) == 1 and "(exit code 9)" in victim.log()
    victim.remount()
    wait_until(lambda: not a.shared()["undecided"])
    cluster.assert_agreed()
    assert a.on_disk("f") == "2\n" or (method == "accept" and draft(a, "f") == ("cut off", "2\n"))
    assert draft(b, "f") is None
    assert [one["agent"] for one in b.ask("log", "f")["versions"]] in (["alice@a", None], [None])


def test_a_power_cut_does_not_turn_old_bytes_into_an_edit(cluster):
    a, b = cluster.pair({"f": "1\n"})
    a.shell().run("echo 2 > f")
    b.gets("f", "2\n")
    wait_until(lambda: b.shared()["position"] == a.shared()["position"])
    b.kill()
    store = SqliteStore(str(b.state_folder / "state.db"))
    store.write(Batch(facts={"shared boot": "an earlier one"}))
    store.close()
    b.put({"f": "1\n"})
    b.remount()
    assert (a.on_disk("f"), b.on_disk("f"), draft(b, "f")) == ("2\n", "2\n", ("collided", "1\n"))


def test_a_host_mounts_without_the_database_and_rides_out_its_restart(cluster):
    a, b = cluster.pair({"f": "1\n"})
    for host in a, b:
        host.expect_in_log("cut off")
    alice = a.python("alice")
    alice.run("f = open('f', 'w'); f.write('2\\n')")
    cluster.database.stop()
    try:
        b.remount()
        assert b.shell().run("cat f") == "1\n"
    finally:
        cluster.database.start()
    wait_until(lambda: a.shared()["connected"], 20)
    if alice.errno("f.close()"):  # It took longer than a lease.
        assert alice.write("f", "2\n") is None
    b.gets("f", "2\n")


def test_a_silent_database_holds_up_no_read(cluster):
    patient = "from ccsfs.cluster import link; link.ANSWER_SECONDS = 3600\n" + NO_STREAMS
    b = cluster.host().join({"f": "1\n", "log": "a\n"}, patch=patient)
    b.expect_in_log("cut off")
    writer, appender, reader = b.python("w"), b.python("a"), b.python("r")
    writer.run("f = open('f', 'w'); f.write('2\\n')")
    appender.run("log = open('log', 'ab', buffering=0)")
    lost = []
    b.wire.loses = lambda data, is_request: not lost.append(data)
    appender.send("log.write(b'b')")
    wait_until(lambda: lost, 20)
    writer.send("f.close()")
    b.gets("f", "2\n")
    assert (reader.read("f"), reader.read("log"), reader.run("sorted(os.listdir())")) == ("2\n", "a\n", ["f", "log"])
    assert reader.run("subprocess.check_output(['ccsfs', 'show', 'f@1'], text=True)") == "1\n"
