"""`ccsfs try`."""

import pytest
from trees import ask, numbered, snapshot

LOG_LOOKUPS = """
from ccsfs.fuse.live import LiveTree
log, lookup = open({log!r}, "ab", buffering=0), LiveTree.lookup
LiveTree.lookup = lambda self, folder, name, context: log.write(name) and lookup(self, folder, name, context)
"""


@pytest.fixture
def agents(workspace):
    files = {"a": numbered(9), "old": "x\n", "gone": "x\n", "d/e": "e\n", "own": "x\n", ".gitignore": "deps/\n.env\n"}
    workspace.mount(files, git=True, in_place=True)
    workspace.stop()
    workspace.put({"deps/lib": "installed\n", ".env": "KEY=1\n", "stray": "x\n", "own": "the person's\n"})
    workspace.remount()
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    ann.run("sed -i s/^3$/ann/ a; echo hers > hers")
    bob.run("sed -i s/^4$/bob/ a; mkdir his; echo his > his/file; mv old new; rm gone; mv d f; chmod +x a")
    return ann, bob


@pytest.mark.parametrize("flag", ["", "--no-namespace"])
def test_it_sees_head_and_one_agents_work(workspace, agents, flag):
    said = agents[0].run(f"ccsfs try {flag} -- sh -c 'ls -F; cat a own d/e deps/lib .env; echo $PWD'")
    *lines, place = said.splitlines(keepends=True)
    assert "".join(lines) == "a\nd/\ndeps/\ngone\nhers\nold\nown\n" + numbered(9, l3="ann") + "x\ne\ninstalled\nKEY=1\n"
    assert (place == f"{workspace.mountpoint}\n") == (not flag)
    said = agents[0].run(f"ccsfs try {flag} --agent bob --agent person -- sh -c 'ls -F; cat a own'")
    assert said == "a*\ndeps/\nf/\nhis/\nnew\nown\n" + numbered(9, l4="bob") + "the person's\n"


def test_it_changes_nothing_and_passes_on_the_exit_code(workspace, agents):
    before = snapshot(workspace.disk)
    assert agents[0].attempt("ccsfs try -- sh -c 'echo x > a; rm -r d deps; git commit -qam x; exit 7'") == (7, "")
    assert snapshot(workspace.disk) == before
    assert agents[0].run("git rev-list --count HEAD") == "1\n"
    assert ask(agents[0], "status")["refusals"] == []
    assert "live workspace" in agents[0].fails("ccsfs try -- ccsfs commit -m one")


@pytest.mark.parametrize(
    "change",
    ["echo x > d/new", "echo x >> old", "rm old", "mv d moved", "echo > .gitignore", "git reset -q --soft HEAD~"],
)
def test_what_a_peer_changes_between_two_runs_stays_out(workspace, change):
    workspace.mount({"old": "x\n", "d/e": "e\n", ".gitignore": "kept\n"}, git=True, in_place=True)
    ann, bob, show = workspace.shell("ann"), workspace.shell("bob"), "ccsfs try -- sh -c 'grep -r . *'"
    bob.run("echo his > his; git add his; git commit -qm his; echo x > kept")
    before = set(ann.run(show).split())
    bob.run(change)
    gone = {"kept:x"} if "gitignore" in change else {"his:his"} if "reset" in change else set()
    assert set(ann.run(show).split()) == before - gone


def test_git_finds_the_work_without_going_through_the_mount(workspace):
    files = dict.fromkeys(["quiet/file", "linked/file", "assumed", "staged", "mode", "untracked"], "old\n")
    workspace.put(files)
    with workspace.patched_daemon(LOG_LOOKUPS.format(log=str(workspace.outside / "lookups"))):
        workspace.mount(git=True, in_place=True)
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    assert ann.run("ccsfs try -- true") == ""
    assert "quiet" not in (workspace.outside / "lookups").read_text()
    bob.run("git config core.fileMode false; git update-index --assume-unchanged assumed; git rm -q --cached untracked")
    bob.run("mv linked moved; ln -s moved linked; rm assumed; echo new > staged; git add staged; chmod +x mode")
    for _ in "at all files", "at those that it found":
        shown = ann.run("ccsfs try -- sh -c 'ls -F; cat linked/file staged'")
        assert shown == "linked/\nmode*\nquiet/\nstaged\nuntracked\nold\nold\n"
    bob.run("chmod +x staged; ccsfs commit -m his staged")
    assert bob.run("git ls-tree HEAD staged").startswith("100644")
    assert "staged" in (workspace.outside / "lookups").read_text()
