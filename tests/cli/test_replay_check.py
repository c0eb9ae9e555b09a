"""`ccsfs replay --check`. Every test with a workspace has its journal checked too, so honest work is covered there."""

import json
import sqlite3

import pytest
from harness import NO_STREAMS

NO_RULES = "from coordinator.rules import staleness; staleness.judge = lambda *_: None"
ANY_OPEN_COUNTS = (
    "from coordinator.rules import knowledge;"
    "knowledge.unread_changes = knowledge.doubtful_changes = lambda *_: iter(())"
)
NO_OLD_BUFFERS = "from coordinator.rules import verdict; verdict._is_old_buffer = lambda *_: False"
PLAN = "one\ntwo\nthree\nfour\n"
NO_LAST_LOOK = f"""{NO_STREAMS}
from ccsfs.engine.check import Judge, LiveFacts
LiveFacts.observes, Judge.let_in = lambda _: True, lambda *_: None
"""


def check(workspace):
    done = workspace.ccsfs("replay", "--check", "--json", workspace.mountpoint)
    report = json.loads(done.stdout)
    assert done.returncode == (1 if report["violation"] else 0)
    return report


def test_it_counts_what_it_has_confirmed(workspace):
    workspace.mount({"plan": "one\n"})
    assert check(workspace)["steps"] == 0
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    ann.run("cat plan; echo two > plan")
    bob.run("cat plan; echo three > plan")
    ann.run("echo more >> plan")
    ann.fails("echo stale > plan")
    ann.run("ccsfs run --force -- sh -c 'echo four > plan'; ccsfs restore plan@2")
    assert ann.run("ccsfs replay --check") == (
        "MonotonicVersion, SingleWriter, NoLostUpdate and NoPartialPublish hold over 5 steps.\n"
        "Of 6 versions, 3 replaced what the writer had seen. "
        "1 replaced something else, by force or as the settings allow.\n"
    )


@pytest.mark.breaks_invariant
@pytest.mark.parametrize(
    "save", ["echo stale > plan", "echo stale > new; mv new plan", "rm plan", "truncate -s 2 plan", "echo x 1<> plan"]
)
def test_it_names_the_first_lost_update(workspace, save):
    with workspace.patched_daemon(NO_RULES):
        workspace.mount({"plan": "one\n", "later": "one\n"})
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    ann.run("cat plan later")
    bob.run("cat plan later; echo theirs > plan; echo theirs > later")
    ann.run(f"{save}; echo stale > later")
    step = json.loads(ann.run("ccsfs log --json plan"))["versions"][0]["commit"]
    assert ann.fails("ccsfs replay --check") == (
        f"Step {step} breaks NoLostUpdate: plan v3 by ann replaced plan v2 by bob, which its writer had not seen.\n"
        "In the workspace's root, `ccsfs show -- plan@2` prints the earlier one.\n"
    )
    assert ann.run("ccsfs show -- plan@2") == "theirs\n"


def after_a_glance(workspace, read="cat plan", change="sed -i 's/two/theirs/' plan"):
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    ann.run(read)
    bob.run(f"cat plan; {change}")
    ann.run("grep -c one plan")
    return ann


@pytest.mark.breaks_invariant
@pytest.mark.parametrize(
    ("given", "save"),
    [
        ({}, f"printf '{PLAN}mine' > plan"),
        ({}, "echo mine > new; mv new plan"),
        ({}, "rm plan"),
        ({}, f"printf 'one\ntheirs\nthree\nfour\nmine' > plan; printf '{PLAN}mine' > plan"),
        ({"read": "grep -c one plan"}, f"printf '{PLAN}mine' > plan"),
        ({"change": "sed -i /two/d plan"}, f"printf '{PLAN}mine' > plan"),
    ],
    ids=["in place", "by rename", "removed", "by a second save", "never shown", "a removed line put back"],
)
def test_it_finds_work_that_was_destroyed_after_a_glance(workspace, given, save):
    with workspace.patched_daemon(f"{ANY_OPEN_COUNTS}\n{NO_OLD_BUFFERS}"):
        workspace.mount({"plan": PLAN})
    after_a_glance(workspace, **given).run(save)
    violation = check(workspace)["violation"]
    assert (violation["invariant"], violation["agent"]) == ("NoLostUpdate", "ann")


@pytest.mark.parametrize(
    "save",
    [
        "printf 'mine\ntheirs\nthree\nfour\n' > plan",
        "printf 'one\nthree\nfour\n  theirs;\n' > new; mv new plan",
        "(echo one; sleep 1.5; printf 'theirs\nthree\nfour\nmine\n') > plan",
        "cat plan; echo mine > plan",
        "sed -i s/theirs/mine/ plan",
        "sed s/theirs/mine/ plan > new; mv new plan",
        "ccsfs run --force -- sh -c 'echo mine > plan'",
    ],
    ids=["kept", "moved", "streamed", "after a look", "by its own read", "by a filter", "forced"],
)
def test_it_passes_what_the_rules_allow_after_a_glance(workspace, save):
    after_a_glance(workspace.mount({"plan": PLAN})).run(save)
    assert check(workspace)["violation"] is None


@pytest.mark.breaks_invariant
def test_it_finds_a_foreign_edit_that_a_save_has_buried(workspace):
    with workspace.patched_daemon(NO_LAST_LOOK):
        workspace.mount({"a\x1b[2J": "one\n"})
    ann = workspace.python("ann")
    ann.run("name = 'a\\x1b[2J'; Path(name).read_text(); file = open(name, 'w'); file.write('ours')")
    workspace.put({"a\x1b[2J": "foreign\n"})
    ann.run("file.close()")
    violation = check(workspace)["violation"]
    assert (violation["invariant"], violation["previous"]["agent"]) == ("NoLostUpdate", "foreign")
    assert "\x1b" not in workspace.ccsfs("replay", "--check", workspace.mountpoint).stdout


@pytest.mark.breaks_invariant
@pytest.mark.parametrize(
    ("damage", "invariant"),
    [
        ("number = 0", "MonotonicVersion"),
        ("number = 2, part = 9", "SingleWriter"),
        ("sequence = 1", "NoPartialPublish"),
    ],
)
def test_it_finds_a_journal_out_of_order(workspace, damage, invariant):
    workspace.mount({"plan": "one\n"}).shell("ann").run("for n in 2 3 4; do echo $n > plan; done")
    workspace.stop()
    with sqlite3.connect(workspace.state_folder / "state.db") as db:
        db.execute(f"UPDATE journal SET {damage} WHERE number = 4")
    db.close()
    workspace.remount()
    assert check(workspace)["violation"]["invariant"] == invariant
    assert f"breaks {invariant}: plan v" in workspace.ccsfs("replay", "--check", workspace.mountpoint).stdout
