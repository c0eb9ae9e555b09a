"""`ccsfs merge`: which drafts land, and which must not."""

import json
import re

import pytest
from test_on_stale import AGAIN, CLASH, OURS, SAVES, THEIRS, behind, report, save, text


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
