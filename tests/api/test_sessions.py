import json
import os

import pytest
from harness import wait_until
from sessions import Caller, conflicts

FILES = {"a": "a1\n", "b": "b1\n", "docs/c": "c1\n"}


@pytest.fixture
def alice(workspace):
    return Caller(workspace.mount(FILES), "alice")


@pytest.fixture
def bob(workspace, alice):
    return workspace.shell("bob")


def test_a_commit_lands_whole_and_not_before(workspace, alice, bob):
    session = alice.begin()
    assert session.read("a") == "a1\n"
    session.ask("write", path="a", text="a2\n")
    assert (session.read("a"), bob.run("cat a")) == ("a2\n", "a1\n")
    bob.run("echo unrelated > d; mkdir new")
    answer = session.commit({"b": None, "new/deep/e": "e\n"})
    assert answer["versions"] == {"a": 2, "b": 2, "new/deep/e": 1}
    assert bob.run("cat a new/deep/e; ls") == "a2\ne\na\nd\ndocs\nnew\n"
    assert json.loads(bob.run("ccsfs log a --json"))["versions"][0]["agent"] == "alice"
    assert session.ask("heartbeat")["reason"] == "expired"
    assert os.listdir(workspace.state_folder / "scratch") == []


def test_there_is_no_write_skew(workspace, alice, bob):
    one, other = alice.begin(), Caller(workspace, "carol").begin()
    for session in one, other:
        assert session.read("a") + session.read("b") == "a1\nb1\n"
    assert one.commit({"a": "a2\n"})["commit"]
    answer = other.commit({"b": "b2\n", "fresh": "new\n"})
    assert answer["conflicts"] == [{"path": "a", "use": "read", "seen_version": 1, "version": 2, "agent": "alice"}]
    assert (answer["drafts"], answer["retry"]) == (["b", "fresh"], True)
    assert (workspace.on_disk("b"), workspace.on_disk("fresh")) == ("b1\n", None)
    carol = workspace.shell("carol")
    assert "transaction that did not land" in carol.run("ccsfs why b")
    carol.run("ccsfs merge b && ccsfs merge fresh")
    assert (workspace.on_disk("b"), workspace.on_disk("fresh")) == ("b2\n", "new\n")


def test_each_kind_of_premise(workspace, alice, bob):
    session = alice.begin()
    assert (session.read("lock"), session.names("docs"), session.read("a")) == (None, ["c"], "a1\n")
    bob.run("touch lock docs/d; echo more >> b; rm a")
    expected = {"lock": "missing", "docs": "listed", "a": "read", "b": "wrote"}
    assert conflicts(session.commit({"b": "b2\n"})) == expected


def test_what_changes_no_content_is_no_conflict(workspace, alice, bob):
    session = alice.begin()
    session.read("a"), session.read("b"), session.names("docs")
    bob.run("touch a; chmod +x b; cat a; echo x > a; echo a1 > a; mkdir docs/__pycache__; touch docs/.c.swp")
    bob.run("echo more >> docs/c")
    assert session.commit({"b": "b2\n"})["commit"]
    assert bob.run("test -x b && cat b") == "b2\n"


def test_a_transaction_is_no_way_round_a_stale_view(workspace, alice, bob):
    alice.python.read("a")
    bob.run("cat a; echo bobs > a")
    answer = alice.begin().commit({"a": "from the old one\n"})
    assert (conflicts(answer), answer["retry"], workspace.on_disk("a")) == ({"a": "unseen"}, False, "bobs\n")


def test_a_snapshot_keeps_its_versions_and_its_read_set(workspace, alice, bob):
    bob.run("cat a; echo a2 > a")
    session = alice.begin(read_only=True, paths=["a", "docs", "none"])
    assert session.begun["versions"] == {"a": 2, "none": None}
    bob.run("echo a3 > a; mv docs moved; cat moved/c; echo c2 > moved/c")
    assert (session.read("a"), session.ask("read", path="a")["version"], session.read("docs/c")) == ("a2\n", 2, "c1\n")
    assert [(one["path"], one["version"]) for one in session.ask("cut")["files"]] == [("a", 2), ("docs/c", 1)]
    assert session.ask("read", path="b")["reason"] == "undeclared"
    assert session.ask("write", path="a", text="x")["reason"] == "read only"
    assert session.commit() == {"commit": None, "versions": {}}


def test_a_cut_keeps_what_an_open_handle_goes_on_to_change(workspace, alice):
    writer = workspace.python("bob")
    writer.run("log, page = open('a', 'a', buffering=1), open('b', 'r+'); page.read(); log.write('before\\n')")
    session = alice.begin(read_only=True)
    writer.run("log.write('after\\n'); log.close(); page.seek(0); page.write('B'); page.close()")
    assert (session.read("a"), session.read("b"), workspace.on_disk("b")) == ("a1\nbefore\n", "b1\n", "B1\n")


def test_a_cut_waits_for_a_new_file_to_be_whole(workspace):
    with workspace.patched_daemon("from ccsfs.features.transactions import lifecycle; lifecycle._SAVE_SECONDS = 3600"):
        alice = Caller(workspace.mount(), "alice")
    writer = workspace.python("bob")
    writer.run("file = open('new', 'w', buffering=1); file.write('one\\n')")
    writer.send("time.sleep(0.3); file.write('two\\n'); file.close()")
    assert alice.begin(read_only=True).read("new") == "one\ntwo\n"


def test_a_foreign_edit_is_an_error_and_never_shows(workspace, alice, bob):
    session = alice.begin()
    assert session.read("a") == "a1\n"
    workspace.put({"a": "A1\n", "docs/new": "x"})
    (workspace.disk / "b").unlink()
    for verb, path in ("read", "a"), ("read", "b"), ("read", "docs/new"), ("list", "docs"):
        assert session.ask(verb, path=path)["reason"] == "lost"
    assert set(conflicts(session.commit()).values()) == {"lost"}


def test_purged_content_is_gone_from_a_cut(workspace, alice, bob):
    session = alice.begin(read_only=True)
    bob.run("rm a")
    alice.post("/purge", path="a")
    assert "purged" in session.ask("read", path="a")["error"]
    assert session.read("b") == "b1\n"


def test_a_lapsed_lease_ends_it_and_keeps_the_work(workspace, alice, bob):
    session = alice.begin(ttl=1)
    session.ask("write", path="a", text="a2\n")
    wait_until(lambda: "did not land" in bob.attempt("ccsfs why a").output, 20)
    assert (session.ask("read", path="b")["status"], session.commit()["status"]) == (410, 410)
    assert workspace.on_disk("a") == "a1\n"


def test_a_restart_ends_it(workspace, alice):
    session = alice.begin()
    workspace.remount()
    assert Caller(workspace).post("/session/read", session=session.begun["session"], path="a")["reason"] == "expired"


def test_bad_requests_leave_it_usable(alice):
    session = alice.begin()
    for arguments in (
        {"path": "../x", "text": ""},
        {"path": "docs", "text": ""},
        {"path": "", "text": ""},
        {"path": "a/x", "text": ""},
        {"path": "n" * 300, "text": ""},
        {"path": "a"},
        {"path": "a", "text": "", "mode": "rwx"},
    ):
        assert session.ask("write", **arguments)["status"] == 400
    assert session.ask("commit", writes="a")["status"] == alice.post("/session/begin", ttl=0)["status"] == 400
    assert session.commit({"a": "a2\n"})["versions"] == {"a": 2}
