"""Git among others' work: a command happens whole or not at all, and takes only its caller's work."""

import json
import os
import random
import subprocess

import pytest
from harness import wait_until

START = "".join(f"row {n}\n" for n in range(30))
FILES = {"first": START, "middle": START, "sub/last": START}

HOOK = """#!/bin/sh
git diff --binary > {out}/patch; git checkout -q -- .
echo $PPID $$ > {out}/pids; mv {out}/pids {out}/waiting
while ! test -e {out}/go; do sleep 0.02; done
{then}
"""
BRING_BACK = "git apply {out}/patch || {{ git checkout -q -- .; git apply {out}/patch; }}"


def text(**rows):
    """`text(r2="x")` has that in place of row 2."""
    return "".join(f"{rows.get(f'r{n}', f'row {n}')}\n" for n in range(30))


def edit(shell, path, row, new):
    shell.run(f"cat {path} && sed -i '{row + 1}s/.*/{new}/' {path}")


def tree(workspace, below=""):
    """Every file, folder and mode on the disk, with git's own but for its objects."""
    found = {}
    for folder, folders, names in os.walk(workspace.folder / below):
        folders[:] = [name for name in folders if name != "objects"]
        found[folder] = None
        for path in (os.path.join(folder, name) for name in names):
            with open(path, "rb") as file:
                found[path] = file.read(), os.stat(path).st_mode
    return found


def refused_whole(workspace, shell, command):
    """The next command of its caller already finds everything as it was."""
    status = "GIT_OPTIONAL_LOCKS=0 git status --porcelain"
    before, listed = tree(workspace), shell.run(status)
    said = shell.fails(command)
    assert shell.run(status) == listed
    after = tree(workspace)
    assert {path for path in before | after if before.get(path, 0) != after.get(path, 0)} == set()
    assert "has changed nothing" in said
    return said


@pytest.fixture
def pair(workspace):
    """Ann has changed the first and the last file, and Ben the one between."""
    workspace.mount(FILES, git=True)
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ann.run("git switch -qc side && sed -i '$s/.*/side/' first sub/last && git commit -qam one")
    ann.run("sed -i '$s/.*/side/' middle && git commit -qam two && git switch -q main && git branch twin")
    edit(ann, "first", 2, "ann"), edit(ann, "sub/last", 2, "ann"), edit(ben, "middle", 2, "ben")
    return ann, ben


@pytest.mark.parametrize(
    "command",
    [
        "git reset -q --hard side",
        "git restore .",
        "git switch -q --discard-changes -c new side",
        "git checkout -qm side",
        "git clean -fdq",
        "git stash -qu",
        "git rm -rqf .",
    ],
)
def test_a_refused_command_has_changed_nothing(workspace, pair, command):
    ann, ben = pair
    ann.run("mkdir a z; echo hers > a/new; echo hers > z/new; chmod +x a/new")
    ben.run("echo his > new")
    assert "ben" in refused_whole(workspace, ann, command)
    ann.run("git restore first && rm -r a")
    ben.run("git restore middle")


def test_a_refused_git_makes_no_look_of_a_glance_at_a_later_change(workspace, pair):
    ann, ben = pair
    ann.fails("git restore middle")
    edit(ben, "middle", 20, "later")
    ann.run("sed -n 1,3p middle")
    assert "by ben" in ann.fails("git restore middle") and "later" in workspace.on_disk("middle")
    ann.run("cat middle; git restore middle")


def test_one_refusal_names_all_the_files_in_the_way(workspace, pair):
    ann, ben = pair
    ben.run("echo his > m; echo his > n")
    said = ann.fails("git clean -fq")
    assert ("ccsfs: m " in said, "ccsfs: n " in said) == (True, True)
    ann.run("cat m n && git clean -fq")


def test_a_rebase_that_is_refused_at_its_second_commit_leaves_no_trace(workspace):
    workspace.mount(FILES, git=True)
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ann.run("git switch -qc topic; echo 1 > one; git add .; git commit -qm 1; sed -i 1d middle; git commit -qam 2")
    ann.run("git switch -q main; echo 3 > three; git add .; git commit -qm 3")
    ben.run("ccsfs claim middle")
    assert "claim" in refused_whole(workspace, ann, "git cherry-pick main..topic")
    assert "claim" in refused_whole(workspace, ann, "git rebase main topic")
    assert "claim" in refused_whole(workspace, ann, "git switch topic")


def test_a_switch_to_content_that_breaks_a_schema_fails(workspace):
    settings = '[[files]]\nmatch = "*.json"\nschema = "schema"\n'
    workspace.mount({"a": "1\n", "n.json": "1\n", "schema": '{"type": "integer"}'}, git=True)
    ann = workspace.shell("ann")
    ann.run("git switch -qc bad; echo 2 > a; echo '\"x\"' > n.json; git commit -qam bad; git switch -q main")
    ann.run(f"printf %s '{settings}' > ccsfs.toml")
    wait_until(lambda: ann.attempt("echo [] | tee other.json").code)
    refused_whole(workspace, ann, "git switch bad")


def test_a_worktree_keeps_its_records(workspace, pair):
    ann, ben = pair
    ann.run("git worktree add -q tree twin")
    edit(ben, "tree/middle", 5, "ben")
    refused_whole(workspace, ann, "git worktree remove --force tree")
    refused_whole(workspace, ann, "git -C tree reset --hard side")
    assert "tree/middle" in refused_whole(workspace, ann, "git -C tree commit -qam all")


def test_a_git_folder_outside_the_mount_is_not_changed_either(workspace):
    workspace.put(FILES)
    outside = workspace.outside / "git"
    script = f"git init -q -b main --separate-git-dir {outside}; git add .; git commit -qm 1; git switch -qc side"
    script += "; sed -i 1d first middle; git commit -qam 2; git switch -q main"
    subprocess.run(["sh", "-ec", script], cwd=workspace.folder, env=workspace.environment, check=True)
    ann, ben = workspace.mount().shell("ann"), workspace.shell("ben")
    edit(ben, "middle", 9, "ben")
    refused_whole(workspace, ann, "git switch -f side")
    assert ann.run("git branch --show-current") == "main\n"
    assert not list(outside.glob("*.lock"))


def test_work_in_a_stash_is_still_work_in_the_tree(workspace, pair):
    ann, ben = pair
    ben.run("git stash -q -- middle && git stash apply -q")
    refused_whole(workspace, ann, "git reset --hard")


def test_ones_own_work_may_be_discarded_after_a_peer_has_merged_beneath_it(workspace, pair):
    ann, ben = pair
    ann.run("git merge -q --autostash side")
    ben.run("git restore middle")
    assert workspace.on_disk("middle") == text(r29="side")


def test_an_edit_after_a_refusal_is_no_look_at_the_work_beside_it(workspace, pair):
    ann, _ = pair
    ann.fails("git stash")
    ann.run("sed -i '9s/.*/ann/' middle")
    ann.fails("git restore middle")
    assert workspace.on_disk("middle") == text(r2="ben", r8="ann")


@pytest.mark.parametrize("command", ["git rebase -q --autostash side", "git merge -q --autostash side"])
def test_an_autostash_brings_work_back_to_its_owner(workspace, pair, command):
    ann, ben = pair
    ben.run(r"printf '\0\1' > picture; git add picture")
    ann.run(command)
    assert ben.run("cat middle") == text(r2="ben", r29="side")
    ann.fails("rm picture"), ann.fails("git restore middle")
    ben.run("git restore middle; rm picture")


@pytest.mark.parametrize("ending", ["git add first; GIT_EDITOR=true git rebase --continue", "git rebase --abort"])
def test_work_is_in_the_tree_while_a_rebase_waits_for_its_conflict(workspace, pair, ending):
    ann, ben = pair
    edit(ann, "first", 29, "clash")
    ann.run("git commit -qm clash first")
    assert "CONFLICT" in ann.fails("git rebase --autostash side")
    assert ben.run("cat middle") == text(r2="ben", r29="side")
    edit(ben, "middle", 9, "meanwhile")
    ann.run(f"cat first; sed -i '/^[<=>]/d' first; {ending}")
    last = {"r29": "side"} if "continue" in ending else {}
    assert ben.run("cat middle") == text(r2="ben", r9="meanwhile", **last)
    assert ann.run("cat sub/last; git stash list") == text(r2="ann", **last)


@pytest.mark.parametrize("read", ["true", "cat middle"])
def test_a_peer_s_committed_lines_are_nobody_s_work_when_a_rebase_brings_them_back(workspace, read):
    ann, ben = workspace.mount(FILES, git=True).shell("ann"), workspace.shell("ben")
    ann.run("git switch -qc side; sed -i '$s/.*/side/' first middle; git commit -qam side; git switch -q main")
    ann.run(read)
    edit(ben, "middle", 2, "ben"), edit(ben, "first", 29, "clash")
    ben.run("git commit -qam his")
    ann.run("! git rebase side && git rebase --abort && ! git rebase side")
    ann.run("git checkout --ours first; git add first; GIT_EDITOR=true git rebase --continue")
    workspace.assert_on_disk("middle", text(r2="ben", r29="side"))


def test_work_keeps_its_owner_through_a_commit_between_a_stash_and_its_pop(workspace, pair):
    ann, _ = pair
    ann.run("ccsfs run --force -- git stash -q")
    edit(ann, "middle", 20, "ann")
    ann.run("git commit -qam hers && git stash pop -q")
    assert "by ben" in ann.fails("git restore middle")


def begin_commit(workspace, ann, then=BRING_BACK, staged="first sub"):
    out = workspace.outside
    (out / "pre-commit").write_text(HOOK.format(out=out, then=then.format(out=out)))
    (out / "pre-commit").chmod(0o755)
    ann.send(f"git add {staged}; git -c core.hooksPath={out} commit -qm hers")
    wait_until((out / "waiting").exists)
    return out


def test_a_save_is_refused_while_a_hook_has_its_file_s_work(workspace, pair):
    ann, ben = pair
    out = begin_commit(workspace, ann)
    assert "put aside by a git command of ann" in ben.fails("cat middle; echo new > middle")
    assert "put aside" in ben.fails("echo more >> middle")
    (out / "go").touch()
    assert ann.receive().code == 0
    edit(ben, "middle", 9, "again")
    workspace.assert_on_disk("middle", text(r2="ben", r9="again"))


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("exit 1", {}),
        ("kill -9 $PPID $$", {}),
        ("sed -i '21s/.*/fixed/' middle", {"r20": "fixed"}),
        ("sed -i '3s/.*/fixed/' middle; " + BRING_BACK, {}),
        ("rm middle", {}),
    ],
)
def test_what_a_hook_does_not_bring_back_is_put_back(workspace, pair, then, expected):
    ann, ben = pair
    out = begin_commit(workspace, ann, then)
    edit(workspace.shell("cai"), "first", 15, "cai")
    (out / "go").touch()
    ann.receive()
    wait_until((workspace.folder / "middle").exists)
    assert ben.run("cat middle") == text(r2="ben", **expected)
    assert ben.run("cat first") == text(r2="ann", r15="cai")
    assert "ben" in ann.fails("rm -f .git/index.lock; git checkout -- middle")


SWEEPS = """
from ccsfs.daemon import maintenance
from coordinator import tuning
maintenance._SWEEP_SECONDS = maintenance.PERIOD_SECONDS = tuning.FILES_IN_MEMORY = 0
from coordinator.rules import views
views.has_expired = lambda *_: True
"""


@pytest.mark.parametrize(("meanwhile", "path"), [("ccsfs claim sub/last", "sub/last"), ("mv sub new", "new/last")])
def test_work_comes_back_after_a_claim_a_move_and_a_sweep(workspace, meanwhile, path):
    with workspace.patched_daemon(SWEEPS):
        ann, ben = workspace.mount(FILES, git=True).shell("ann"), workspace.shell("ben")
    ben.run("sed -i '3s/.*/ben/' sub/last")
    out = begin_commit(workspace, ann, "exit 1", staged="first")
    ben.run(meanwhile)
    assert "put aside" in ben.fails(f"sleep 0.2; echo more >> {path}")
    (out / "go").touch()
    ann.receive()
    assert ben.run(f"cat {path}") == text(r2="ben")


def test_the_next_mount_puts_back_what_was_aside_when_the_daemon_died(workspace):
    names = "kept", "changed", "removed", "sub/moved"
    ann, ben = workspace.mount(dict.fromkeys(names, START), git=True).shell("ann"), workspace.shell("ben")
    ben.run("sed -i '3s/.*/ben/' kept changed sub/moved; rm removed")
    begin_commit(workspace, ann, staged="")
    ben.run("mv sub new")
    workspace.kill(), workspace.end_actors()
    workspace.put({"changed": text(r9="later")})
    workspace.remount()
    ben = workspace.shell("ben")
    assert "by ben" in workspace.shell("cai").fails("git checkout -- kept")
    assert ben.run("cat kept changed new/moved; ! test -e removed") == text(r2="ben") + text(r9="later") + text(
        r2="ben"
    )
    ben.run("git checkout -- kept")
    workspace.kill(), workspace.end_actors(), workspace.remount()
    assert workspace.shell("ben").run("cat kept") == START


def test_an_append_right_after_a_refused_command_finds_the_file_as_it_was(workspace, pair):
    slow = """
import trio
from ccsfs.engine.git.settling import Settler
publish = Settler._publish
async def slowly(*arguments):
    await trio.sleep(0.3)
    await publish(*arguments)
Settler._publish = slowly
"""
    with workspace.patched_daemon(slow):
        workspace.remount()
    workspace.shell("ann").run("! git restore first middle && echo more >> first")
    workspace.assert_on_disk("first", text(r2="ann") + "more\n")


@pytest.mark.parametrize(
    "command", ["git commit -qam all", "git commit -qm all middle", "git -c alias.c=commit c -am 1"]
)
def test_a_commit_of_another_s_work_is_refused_once(workspace, pair, command):
    ann, ben = pair
    assert "holds work by ben, in middle. " in refused_whole(workspace, ann, command)
    ann.run(command)
    edit(ben, "middle", 9, "later")
    ann.fails(command)


@pytest.mark.parametrize("has_more", [False, True])
@pytest.mark.parametrize("saved", [{}, {"r20": "ben"}, {"r2": "ben"}])
def test_a_hook_s_rollback_keeps_what_a_peer_has_made_of_a_staged_line(workspace, pair, saved, has_more):
    (ann, ben), out, more = pair, workspace.outside, {"r10": "more"} if has_more else {}
    edit(ann, "first", 10, more.get("r10", "row 10"))
    wait = f"touch {out}/waiting; while ! test -e {out}/go; do sleep 0.02; done"
    script = f"#!/bin/sh\ns=$(git stash create); {wait}; git reset -q --hard; git stash apply -q --index $s; exit 1\n"
    (out / "pre-commit").write_text(script)
    (out / "pre-commit").chmod(0o755)
    ann.send(f"git add first && git -c core.hooksPath={out} commit -qm hers")
    wait_until((out / "waiting").exists)
    edit(ben, "first", 2, saved.get("r2", "row 2")), edit(ben, "first", 20, saved.get("r20", "row 20"))
    (out / "go").touch()
    assert ann.receive().code == 1
    assert ben.run("cat first middle") == text(**saved, **more) + text(r2="ben")


def test_a_commit_of_one_s_own_lines_in_a_shared_file_lands(workspace, pair):
    ann, _ = pair
    edit(ann, "middle", 20, "ann")
    ann.run("printf 'n\\ny\\n' | git add -p middle && git commit -qm hers")
    assert ann.run("git show HEAD:middle") == text(r20="ann")
    ann.run("git commit -qm hers first && ccsfs run --force -- git commit -qam all")


def test_a_peer_s_new_and_removed_files_are_its_work(workspace):
    ann, ben = workspace.mount(FILES, git=True).shell("ann"), workspace.shell("ben")
    ben.run("rm first; echo his > new")
    assert "in first and new" in ann.fails("git add -A; git commit -qm all")


def test_the_first_commit_may_hold_everybody_s_work(workspace):
    workspace.mount().shell("ben").run("echo his > new")
    workspace.shell("ann").run("git init -q && git add . && git commit -qm first")


@pytest.mark.parametrize(
    ("removal", "command", "fate"),
    [("rm -r middle sub", "git reset -q --hard", "deleted"), ("mv middle new", "git checkout -q .", "moved to new")],
)
def test_to_bring_back_what_a_peer_has_removed_is_refused_once(workspace, removal, command, fate):
    ann, ben = workspace.mount(FILES, git=True).shell("ann"), workspace.shell("ben")
    edit(ann, "first", 2, "ann"), ben.run(removal)
    assert f"bring back middle, which ben has {fate}" in refused_whole(workspace, ann, command)
    assert ann.run(f"{command} && cat first middle sub/last") == 3 * START
    ann.run(f"rm first && {command}")
    ben.run("rm middle")
    ann.fails(command)


def test_a_removal_that_head_has_is_nobody_s_work(workspace):
    ann, ben = workspace.mount(FILES, git=True).shell("ann"), workspace.shell("ben")
    ben.run("git switch -qc his; git rm -q middle; git commit -qm his")
    assert ann.run("git switch -q main; cat middle") == START
    assert ben.run("git switch -q his") + ann.run("git revert --no-edit HEAD > /dev/null; cat middle") == START


def test_an_agent_alone_meets_no_rule(workspace):
    ann = workspace.mount(FILES).shell("ann")
    ann.run("git init -q; git add .; git commit -qm first; git switch -qc topic")
    edit(ann, "first", 1, "ann")
    ann.run("git stash -q; git switch -q -; git stash pop -q; git commit -qam second; git reset -q --hard @~")


def test_a_commit_on_a_branch_that_another_has_switched_to_is_refused_once(workspace, pair):
    ann, ben = pair
    ben.run("git switch -q twin; git switch -q main")
    ann.run("git commit -qm one first")
    ben.run("git switch -q -c his; git commit -qm his middle")
    assert "ben has switched the branch from main to his" in refused_whole(workspace, ann, "git commit -qm two sub")
    ann.run("git commit -qm two sub")


def test_peers_hear_of_a_switch_once(workspace, pair):
    ann, ben = pair
    ann.run("ccsfs inbox"), ben.run("ccsfs inbox")
    ann.send("ccsfs inbox --timeout 20")
    ben.run("sleep 0.5; git switch -q twin")
    assert ann.receive() == (0, "branch switched from main to twin by ben\n")
    assert ann.run("ccsfs inbox") + ben.run("ccsfs inbox") == ""
    ben.run("git switch -qc his; git switch -q main")
    (switch,) = json.loads(ann.run("ccsfs inbox --peek --json"))["branches"]
    assert [switch[key] for key in ("git_folder", "old", "new", "agent")] == [".git", "twin", "main", "ben"]
    ben.run("git switch -q twin; git init -qb one nested; git -C nested switch -qc two")
    assert ann.run("ccsfs inbox") == "branch of nested switched from one to two by ben\n"


@pytest.mark.parametrize("command", ["git stash pop -q", "git stash drop -q"])
def test_another_s_stash_is_dropped_only_at_the_second_try(workspace, pair, command):
    ann, ben = pair
    ann.run("git stash -q -- first")
    ben.run("git stash -q -- middle")
    assert "stash was made by ben" in refused_whole(workspace, ann, command)
    ann.run(f"{command} && git stash pop -q")


@pytest.mark.parametrize("seed", range(2))
def test_any_command_keeps_a_peer_s_lines_or_changes_nothing(workspace, pair, seed):
    (ann, ben), chance, rows = pair, random.Random(seed), ["ben"]
    commands = [
        *("git reset -q --hard", "git checkout -qf side", "git checkout -qf main", "git stash -q", "git restore ."),
        *("git rebase -q --autostash side", "git checkout -q side -- .", "git revert --no-edit side", "git rm -rqf ."),
    ]
    for step in range(8):
        edit(ann, chance.choice(["first", "sub/last"]), 4 + step, f"ann {step}")
        edit(ben, "middle", 4 + step, f"ben {step}")
        rows.append(f"ben {step}")
        before, outcome = tree(workspace), ann.attempt(chance.choice(commands))
        assert set(rows) <= set(ben.run("cat middle").splitlines())
        if "ccsfs:" in outcome.output:
            assert (outcome.code != 0, tree(workspace) == before) == (True, True)


def test_the_times_that_git_notes_before_it_closes_a_file_stay(workspace):
    """If they moved into the next second, the next pick of a rebase would stop at "local changes"."""
    workspace.mount(FILES | {"ccsfs.toml": 'gits = ["python", "python3"]\n'}, git=True)
    workspace.shell("ann").run("cat first")
    git = workspace.python()
    git.run("os.unlink('first'); fd = os.open('first', os.O_WRONLY | os.O_CREAT | os.O_EXCL); os.write(fd, b'new')")
    noted = git.run("status = os.fstat(fd); time.sleep(0.02); os.close(fd); [status.st_mtime_ns, status.st_ctime_ns]")
    status = (workspace.folder / "first").stat()
    assert [status.st_mtime_ns, status.st_ctime_ns] == noted


def test_a_rebase_through_the_version_of_a_look_hides_no_later_change(workspace):
    workspace.mount(FILES, git=True)
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ann.run("git branch start && sed -i '1s/.*/ann/' first && git commit -qam one && cat first")
    edit(ben, "first", 9, "ben")
    ann.run("sed -i '21s/.*/ann/' first && git rebase -qf --autostash start")
    ben.run("git commit -qam two || git commit -qam two")
    (workspace.outside / "old").write_text(text(r0="ann", r8="ann", r20="ann"))
    ann.fails(f"grep -c row first; cp {workspace.outside}/old first")
    assert workspace.on_disk("first") == text(r0="ann", r9="ben", r20="ann")


def test_a_stash_is_its_makers_although_a_peer_has_had_one_with_the_same_id(workspace, pair):
    ann, ben = pair
    for one in pair:
        one.run("export GIT_AUTHOR_DATE='@1700000000 +0000' GIT_COMMITTER_DATE='@1700000000 +0000'")
    stash = "git stash -q -- middle && git rev-parse stash && git stash pop -q"
    assert ben.run(stash) == ann.run(f"ccsfs reacquire middle > /dev/null; {stash}")
    ben.run("git stash -q -- middle")
    ann.run("git stash -q -- first && git stash pop -q")
    assert "by ben" in ann.fails("git stash drop")
