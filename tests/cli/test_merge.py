"""`ccsfs merge`: which drafts land, and which must not."""

import json
import os
import re
import time

import pytest
from harness import wait_until
from test_on_stale import AGAIN, CLASH, OURS, SAVES, THEIRS, behind, report, save, text
from test_txn import Paused

import ccsfs


@pytest.fixture
def alice(workspace):
    return behind(workspace, "refuse")


def refuse(workspace, shell, content, way=SAVES["rename"]):
    assert save(workspace, shell, way, content).code != 0


def test_a_draft_lands_as_the_callers_commit_once(workspace, alice):
    (workspace.disk / "text").chmod(0o750)
    refuse(workspace, alice, text(OURS))
    assert "`ccsfs merge text`" in alice.run("ccsfs status")
    assert "Or run `ccsfs merge text`" in alice.run("ccsfs why")
    output = alice.run("ccsfs merge text")
    assert "merged into v3" in output
    assert "-line 12\n+line 12, theirs\n" in output
    assert (workspace.mountpoint / "text").read_text() == text(OURS, THEIRS)
    assert alice.run("stat -c %a text") == "750\n"
    file = report(alice, "status text")["file"]
    assert (file["cause"], file["agent"], file["authors"]) == ("merge", "alice", ["bob", "alice"])
    assert "Resolved: the draft was merged into v3" in alice.run("ccsfs why")
    assert "merged already" in alice.fails("ccsfs merge text")


def test_the_next_save_from_the_same_buffer_is_refused_and_merges_too(workspace, alice):
    for edit in OURS, AGAIN:
        refuse(workspace, alice, text(edit))
        alice.run("ccsfs merge text")
        assert workspace.on_disk("text") == text(edit, THEIRS)
    refuse(workspace, alice, text(AGAIN), "cp text /dev/null && " + SAVES["rename"])


def test_a_conflict_is_shown_and_changes_nothing(workspace, alice):
    refuse(workspace, alice, "new\n" + text(CLASH))
    assert "ccsfs merge" not in alice.run("ccsfs why")
    code, output = alice.attempt("ccsfs merge text")
    assert code == 75
    assert (
        "Your draft, from line 14:\n    line 12, ours\n  The file now, from line 13:\n    line 12, theirs\n" in output
    )
    code, output = alice.attempt("ccsfs merge text --json")
    assert (code, json.loads(output)["conflicts"][0]["base"]) == (75, {"line": 13, "text": "line 12\n"})
    assert workspace.on_disk("text") == text(THEIRS)


def test_it_merges_with_what_the_file_holds_now_after_a_remount(workspace, alice):
    refuse(workspace, alice, text(OURS))
    workspace.remount()
    workspace.put({"text": text(THEIRS, (18, "foreign"))})
    assert "no draft" in workspace.shell("bob").fails("ccsfs merge text")
    assert report(workspace.shell("alice"), "merge text")["merged"]
    assert workspace.on_disk("text") == text(OURS, THEIRS, (18, "foreign"))
    workspace.remount()
    assert "merged already" in workspace.shell("alice").fails("ccsfs merge text")


@pytest.mark.parametrize("way", ["cat", "rename"])
def test_an_old_buffer_is_merged_from_the_version_that_it_was_made_from(workspace, alice, way):
    alice.run("cp text /dev/null")
    assert workspace.python("bob").write("text", text(THEIRS, (16, "more"))) is None
    refuse(workspace, alice, text(OURS), "cp text /dev/null && " + SAVES[way])
    alice.run("ccsfs merge text")
    assert workspace.on_disk("text") == text(OURS, THEIRS, (16, "more"))


@pytest.mark.parametrize("way", ["by line", "in parts"])
def test_the_start_of_a_save_is_not_taken_for_a_deletion_of_the_rest(workspace, way):
    alice = behind(workspace, "refuse", theirs=text((1, "theirs")))
    refuse(workspace, alice, text(OURS), "cp text /dev/null && " + SAVES[way])
    code, output = alice.attempt("ccsfs merge text")
    assert (code, "only a part of the save" in output) == (75, True)
    assert workspace.on_disk("text") == text((1, "theirs"))


def test_a_fragment_is_not_merged(workspace, alice):
    refuse(workspace, alice, text(OURS), "dd if={new} of=text bs=60 count=1 conv=notrunc")
    assert "only a part of the save" in alice.fails("ccsfs merge text")


def test_a_draft_without_a_base_is_not_merged(workspace, alice):
    carol = workspace.shell("carol")
    refuse(workspace, carol, text(OURS))
    assert "made from is not known" in carol.fails("ccsfs merge text")


def test_a_save_refused_at_open_left_no_bytes(workspace, alice):
    refuse(workspace, alice, text(OURS), SAVES["cp"])
    code, output = alice.attempt("ccsfs merge text")
    assert code == 75
    assert "before any bytes had arrived, so there is no draft. Read it again" in output


def test_a_draft_that_was_redone_or_whose_file_is_gone_is_left_alone(workspace, alice):
    refuse(workspace, alice, text(OURS))
    workspace.shell("bob").run("mv text moved")
    assert "the file is gone" in alice.fails("ccsfs merge text")
    assert "was moved to moved" in alice.fails("echo anew > text")
    alice.run("echo anew > text")
    assert "you have saved text since" in alice.fails("ccsfs merge text")
    assert alice.attempt("ccsfs merge .").code == 2


def test_suggested_commands_work_in_the_folder_of_their_reader(workspace):
    workspace.mount({"sub/it's": text(), "top": "1"})
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    alice.run("cd sub; cat it* > /dev/null")
    bob.run("sed -i '$s/$/!/' sub/it*; ccsfs claim top")
    alice.fails("ccsfs show \"it's@1\" | sed '1s/$/?/' > new; mv new it*")
    showing, merging = re.findall("`(.*?)`", alice.run("ccsfs why"))
    assert "?" in alice.run(showing) and f"`{merging}`" in alice.run("ccsfs status")
    assert "merged into v3" in alice.run(merging)
    assert "`ccsfs claim --wait ../top`" in alice.fails("echo 2 > ../top")


@pytest.mark.parametrize("end", ["conflict", "remount", "crash"])
def test_a_transactions_drafts_land_with_their_modes(workspace, end):
    workspace.mount({"read": "1\n", "edited": text(), "replaced": text(), "only": "\0binary", "theirs": text()})
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    work = """cat read; (umask 077; echo secret > key); echo true > script; chmod +x script only
        echo more >> edited; chmod +x edited; chmod 700 replaced; sed -i 1d replaced; sed -i 1d theirs"""
    paused = Paused(workspace, alice, work)
    if end == "crash":
        workspace.kill()
        workspace.remount()
        wait_until(lambda: not os.listdir(workspace.state_folder / "scratch"), 20)
    else:
        bob.run("cat read; echo 2 > read")
    assert paused.finish().code != 0
    if end == "remount":
        workspace.remount()
    alice = workspace.shell("alice")
    workspace.shell("bob").run("chmod 600 theirs; chmod o-r edited")
    modes = {"key": "600", "script": "755", "edited": "751", "replaced": "700", "only": "755", "theirs": "600"}
    for name in modes:
        merged = report(alice, f"merge {name}")
        assert (merged["merged"], merged["refused_again"]) == (True, False)
    assert {name: alice.run(f"stat -c %a {name}").strip() for name in modes} == modes
    assert (workspace.on_disk("only"), workspace.on_disk("edited")) == ("\0binary", text() + "more\n")


@pytest.mark.parametrize("edits", [[OURS], []], ids=["edited", "only the mode"])
def test_a_refused_rename_lands_with_its_mode(workspace, alice, edits):
    refuse(workspace, alice, text(*edits), "cp {new} draft && chmod 700 draft && mv draft text")
    alice.run("ccsfs merge text")
    assert (alice.run("stat -c %a text"), workspace.on_disk("text")) == ("700\n", text(*edits, THEIRS))


def test_a_new_file_of_a_refused_publish_lands_with_its_writers_umask(workspace):
    workspace.mount({"a": "1", "b": "1"})
    api, umask = ccsfs.Workspace(workspace.mountpoint, "alice"), os.umask(0o077)
    try:
        api.read("b")
        with pytest.raises(ccsfs.Stale):
            api.atomic_publish({"a": "2", "b": "2", "key": "secret"}, expected={"a": 0})
    finally:
        os.umask(umask)
    assert (
        workspace.shell("alice").run("(ccsfs merge key; ccsfs merge b) > /dev/null; stat -c %a key b") == "600\n644\n"
    )


def test_a_transaction_that_was_noted_without_modes_is_still_kept(workspace):
    """As 0.2.0 left it."""
    workspace.mount({"script": "1\n"})
    (workspace.disk / "script").chmod(0o750)
    workspace.kill()
    scratch = workspace.state_folder / "scratch"
    scratch.mkdir(exist_ok=True)
    records = [[["@alice"], "alice", "make", False, time.time_ns()]]
    for name in "script", "new":
        (scratch / f"old-{name}").write_text("2\n")
        records.append(["put", name.encode().hex(), f"old-{name}"])
    (scratch / "old.trail").write_text("".join(json.dumps(record) + "\n" for record in records))
    workspace.remount()
    wait_until(lambda: not os.listdir(scratch), 20)
    output = workspace.shell("alice").run("(ccsfs merge script; ccsfs merge new) > /dev/null; stat -c %a script new")
    assert (output, workspace.on_disk("script")) == ("750\n644\n", "2\n")
