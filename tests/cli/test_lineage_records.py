"""Provenance beside messages, hooks, hosts, retention and purge, and what it costs."""

import json
import sqlite3
from contextlib import closing

import test_hook
import test_messages
from harness import wait_until
from test_lineage import FILES, NOISE, ask, inputs, root
from test_purge import SECRET, is_kept, query

from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import DAWN, Cause, Content, File, Now, Version
from coordinator.state import journal, trails
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.lineage import Lineage
from coordinator.store.sqlite.database import SqliteStore


def test_a_message_has_inputs_and_is_one(workspace):
    workspace.mount(FILES | test_messages.FILES)
    lead, worker = workspace.shell("lead"), workspace.shell("worker")
    lead.run("""cat a; echo '{"n": 1}' | ccsfs run --spec b -- ccsfs send --to worker --type task@1""")
    (message,) = json.loads(worker.run("ccsfs inbox --json"))["messages"]
    worker.run("echo done > out")
    _, sent, source = ask(workspace, "out")["versions"]
    assert (sent["message"]["id"], sent["agent"], sent["changed"], source["id"]) == (
        message["id"],
        "lead",
        False,
        "a@1",
    )
    assert sent["spec"]["digest"] == message["spec"] == digest_of(b"b\n").hex()
    assert worker.run(f"ccsfs lineage {sent['path']}").startswith("message task@1 to worker")
    lead.run(test_messages.send("worker", {"n": 2}))
    worker.run("ccsfs txn -- sh -c 'ccsfs inbox; sort c > step'")
    assert [key.split("/")[0] for key in root(workspace, "step")["inputs"]] == [".ccsfs", "c@1"]


def test_sub_agents_in_one_process_have_their_own_inputs(workspace):
    host = test_hook.start(workspace.mount(FILES))
    one, two = (test_hook.Conversation(host, name) for name in ("one", "two"))
    one.use("Read", file_path="a")
    two.run("cat b")
    one.write("x", "x")
    two.write("y", "y")
    assert (inputs(workspace, "x"), inputs(workspace, "y")) == ("a@1", "b@1")


def test_another_hosts_versions_keep_short_lists_of_inputs(cluster):
    a, b = cluster.pair(FILES | NOISE)
    a.shell("alice").run("cat a b > short; cat noise/* > long")
    cluster.assert_agreed()
    short, long = (b.ask("lineage", path)["versions"][0] for path in ("short", "long"))
    assert (short["inputs"], short["gaps"], short["agent"]) == (["a@1", "b@1"], [], "alice@a")
    assert (long["inputs"], long["gaps"]) == ([], ["lost"])


def test_reads_expire_and_a_spec_stays_with_its_versions(workspace):
    workspace.mount(FILES | NOISE | {"ccsfs.toml": '[history]\nkeep = "2s"'})
    workspace.shell().run(
        "ccsfs run --spec <(echo stays) -- sh -c 'cat noise/* > long; cat a > short';"
        "ccsfs run --spec <(echo goes) -- cp a replaced; cp b replaced"
    )
    workspace.end_actors()
    wait_until(lambda: root(workspace, "long")["gaps"] == ["expired"] and not is_kept(workspace, "goes\n"), 20)
    wait_until(lambda: not query(workspace, lambda db: db.execute("SELECT 1 FROM reads").fetchall()), 20)
    assert inputs(workspace, "short") == "a@1"
    assert is_kept(workspace, "stays\n")


def test_a_purge_takes_specs_and_reads(workspace):
    shell = workspace.mount(FILES | NOISE | {"secret.md": SECRET}).shell()
    shell.run("ccsfs run --spec secret.md -- cp a x; ccsfs run --spec <(echo plain) -- sh -c 'cat noise/* >y; cp a z'")
    assert is_kept(workspace, SECRET)
    shell.run("ccsfs purge secret.md; ccsfs purge z")
    assert not any(SECRET.encode() in path.read_bytes() for path in workspace.state_folder.glob("state.db*"))
    assert (root(workspace, "x")["spec"]["kept"], root(workspace, "y")["spec"]["kept"]) == (False, True)
    assert "is not kept" in shell.fails("ccsfs lineage --spec x")
    shell.run("ccsfs purge . --yes")
    assert not is_kept(workspace, "plain\n")
    assert root(workspace, "y")["gaps"] == ["expired"]


def commit_after(path, files, pause_seconds):
    """The SQL statements that a commit takes after so many reads, and what it was made from."""
    with closing(SqliteStore(str(path))) as store:
        coordinator = Coordinator(store, Now(1000.0, DAWN))
        agent = coordinator.agents.start(Agent("1:1", Role.PROGRAM, "reader"), None)
        for number in range(files):
            version = Version(1, digest_of(b"%d" % number), 1, 0o100644, 0.0)
            coordinator.trails.read(agent, File(b"%d" % number), version, 1000 + number * pause_seconds)
        change = journal.Change(File(b"out"), Content(digest_of(b"x"), 1, 0o100644, b"x"), Cause.WRITE)
        commit, statements = journal.prepare(agent, [change], Now(1e6, DAWN)), []
        store._db.set_trace_callback(statements.append)
        coordinator.journal(commit)
        cost = len(statements)
        assert len(commit.versions[0].inputs) < 50
        coordinator.trails.save()
        with store.history() as history:
            lineage = Lineage(history)
            origin = lineage.origin(next(lineage.versions()))
            assert [label for label, _ in lineage.reads(1000, 1000.5 + 4 * pause_seconds, "reader")][:5] == [
                "reader"
            ] * 5
            assert not list(lineage.reads(agent="other")) + list(lineage.reads(since=1e7))
    with closing(sqlite3.connect(path)) as db:
        return cost, origin, db.execute("SELECT sum(length(data)) FROM reads").fetchone()[0]


def test_a_commit_costs_the_same_after_50_000_reads(tmp_path):
    few, _, _ = commit_after(tmp_path / "few", 300, 1)
    many, origin, _ = commit_after(tmp_path / "many", 50_000, 1)
    assert (many, len(origin.inputs), origin.gaps) == (few, 50_000, set())
    searched, origin, stored_bytes = commit_after(tmp_path / "search", 50_000, 0.0001)
    assert (searched, len(origin.inputs), origin.gaps) == (few, trails.BURST_READS, {"scan"})
    assert stored_bytes < 100_000
