"""Real hook runners among a peer's work. `scripts/workday --install` installs them."""

import json
import os
import signal
from pathlib import Path

import pytest
from checkout import CHECKOUT
from harness import thread_states, wait_until
from test_shared_git import START, edit, text

TOOLS = CHECKOUT / "build" / "workday"
FILES = dict.fromkeys(["staged.txt", "partly.txt", "shared.txt", "his.txt", "gone.txt", "old.txt", "quiet.txt"], START)
CHECK = """#!/bin/sh
echo $$ > {out}/pid; mv {out}/pid {out}/waiting
while ! test -e {out}/go; do sleep 0.02; done
. {out}/go
"""
PRE_COMMIT = """repos:
- repo: local
  hooks:
  - {{id: check, name: check, entry: {out}/check, language: system, require_serial: true}}
"""
INSTALL = {
    "pre-commit": "pre-commit install",
    "prek": "prek install",
    "lint-staged": "husky",
}
BY_HAND = {"pre-commit": "pre-commit run", "prek": "prek run", "lint-staged": "lint-staged"}
FIX = "sed -i '26s/.*/fixed/' staged.txt"
WORK = {
    "staged.txt": text(r2="ann"),
    "partly.txt": text(r2="ann", r20="not yet"),
    "shared.txt": text(r2="ann", r20="ben"),
    "his.txt": text(r20="ben"),
    "gone.txt": None,
    "new.txt": "his\n",
    "old.txt": None,
    "moved.txt": START,
    "quiet.txt": text(r20="meanwhile"),
}


@pytest.fixture(params=INSTALL)
def runner(request):
    return request.param


@pytest.fixture
def pair(workspace, runner):
    """Ann has staged three files. One has more work of hers, and one has Ben's, who has other work too."""
    assert (TOOLS / "bin/prek").exists(), "run `scripts/workday --install`"
    out = workspace.outside
    (out / "check").write_text(CHECK.format(out=out))
    (out / "check").chmod(0o755)
    path = f"{workspace.environment['PATH']}:{TOOLS}/bin:{TOOLS}/node_modules/.bin"
    workspace.environment |= {"PATH": path, "HOME": str(out), "XDG_CACHE_HOME": str(out / "cache")}
    settings = {
        ".pre-commit-config.yaml": PRE_COMMIT.format(out=out),
        ".lintstagedrc.json": json.dumps({"*.txt": f"{out}/check"}),
        ".husky/pre-commit": "lint-staged\n",
    }
    ann, ben = workspace.mount(FILES | settings, git=True).shell("ann"), workspace.shell("ben")
    ann.run(f"{INSTALL[runner]} && sed -i '3s/.*/ann/' staged.txt partly.txt shared.txt && git add -u")
    edit(ann, "partly.txt", 20, "not yet"), edit(ben, "shared.txt", 20, "ben"), edit(ben, "his.txt", 20, "ben")
    ben.run("rm gone.txt; mv old.txt moved.txt; echo his > new.txt")
    return ann, ben


def begin(workspace, ann, ben, command="git commit -qm hers"):
    """Returns the check's process and those above it, up to the command's own. Ben has saved once more by then."""
    ann.send(f"setsid -w {command}")
    waiting = workspace.outside / "waiting"
    pids = [int(wait_until(lambda: waiting.exists() and waiting.read_text(), 40))]
    while (parent := int(Path(f"/proc/{pids[-1]}/stat").read_text().rpartition(") ")[2].split()[1])) != ann.pid:
        pids.append(parent)
    edit(ben, "quiet.txt", 20, "meanwhile")
    return pids


def finish(workspace, ann, check=""):
    (workspace.outside / "next").write_text(check)
    (workspace.outside / "next").rename(workspace.outside / "go")
    return ann.receive()


def assert_all_is_back(workspace, ann, ben, **changed):
    expected = WORK | {f"{name}.txt": content for name, content in changed.items()}
    ben.run("cat his.txt")  # An open waits for what is being put back.
    assert {name: workspace.on_disk(name) for name in expected} == expected
    for name in "shared.txt", "his.txt", "quiet.txt":
        assert "by ben" in ann.fails(f"rm -f .git/index.lock; git checkout -- {name}")
    assert "by ann" in ben.fails("git checkout -- partly.txt")
    edit(ben, "his.txt", 5, "goes on")


def assert_committed_hers(ann, staged=WORK["staged.txt"]):
    assert ann.run("git show --format= --name-only").split() == ["partly.txt", "shared.txt", "staged.txt"]
    assert ann.run("git show @:partly.txt @:shared.txt @:staged.txt") == 2 * text(r2="ann") + staged


def test_a_commit_whose_check_fixes_a_file_lands_with_only_its_own_work(workspace, runner, pair):
    """pre-commit and prek fail once for the fix, and for a file that a peer saves meanwhile."""
    ann, ben = pair
    begin(workspace, ann, ben)
    assert "put aside by a git command of ann" in ben.fails("echo more >> shared.txt")
    assert "put aside by a git command of ann" in ben.fails("echo more >> partly.txt")
    code, said = finish(workspace, ann, FIX)
    assert (code == 0, "ccsfs:" in said) == (runner == "lint-staged", False), said
    if code:
        ann.run("git add staged.txt && git commit -qm hers")
    assert_committed_hers(ann, text(r2="ann", r25="fixed"))
    assert_all_is_back(workspace, ann, ben, staged=text(r2="ann", r25="fixed"))
    assert ann.run("git stash list") == ""


@pytest.mark.parametrize("command", ["commit", "by hand"])
def test_a_check_that_fails_loses_nothing(workspace, runner, pair, command):
    """Its change collides with the peer's work, so each runner rolls the whole tree back."""
    ann, ben = pair
    begin(workspace, ann, ben, BY_HAND[runner] if command == "by hand" else "git commit -qm hers")
    code, said = finish(workspace, ann, "sed -i '21s/.*/fixed/' shared.txt; exit 1")
    assert (code, "ccsfs:" in said) == (1, False), said
    assert_all_is_back(workspace, ann, ben)
    assert ann.run("git stash list; git log --format=%s") == "start\n"


@pytest.mark.parametrize("runner", ["lint-staged"])
def test_a_runner_that_is_refused_half_way_leaves_its_caller_s_work_in_the_tree(workspace, runner, pair):
    ann, ben = pair
    ann.run("git add shared.txt")  # Now the runner takes out only work of hers.
    begin(workspace, ann, ben, "lint-staged")
    ben.run("ccsfs claim his.txt")
    assert "claim" in finish(workspace, ann, "sed -i '26s/.*/fixed/' partly.txt; exit 1").output
    ben.run("ccsfs release his.txt; cat his.txt")
    expected = WORK | {"partly.txt": text(r2="ann", r20="not yet", r25="fixed")}
    assert {name: workspace.on_disk(name) for name in expected} == expected


@pytest.mark.parametrize("killed", ["check", "runner", "git", "all"])
def test_a_kill_loses_nothing(workspace, runner, pair, killed):
    ann, ben = pair
    check, *above, git = begin(workspace, ann, ben)
    pid = {"check": check, "runner": above[0], "git": git, "all": -git}[killed]
    os.kill(pid, signal.SIGKILL)
    assert finish(workspace, ann).code != 0
    wait_until(lambda: all(map(has_ended, above)), 40)
    assert_all_is_back(workspace, ann, ben)


def has_ended(pid):
    return thread_states(pid) <= {"Z"}


@pytest.mark.parametrize("runner", ["pre-commit", "lint-staged"])
def test_a_line_that_a_peer_has_staged_and_another_removed_does_not_come_back(workspace, runner, pair):
    ann, ben = pair
    ben.run("echo for a while >> new.txt; git add new.txt")
    workspace.shell("cyd").run("sed -i 2d new.txt")
    begin(workspace, ann, ben, "sh -c 'git commit -qm hers || git commit -qm hers'")
    finish(workspace, ann, "exit 1")
    ben.run("cat new.txt")  # An open waits for what is being put back.
    assert workspace.on_disk("new.txt") == WORK["new.txt"]
