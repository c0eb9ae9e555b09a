"""`ccsfs commit`."""

import pytest
from trees import numbered, snapshot

BASE = {
    "a": numbered(30),
    "old": numbered(9),
    "gone": "x\n",
    "tool": "x\n",
    "d/e": numbered(5),
    ".gitignore": "deps/\n",
}


@pytest.fixture(params=[False])
def agents(workspace, request):
    workspace.mount(BASE, git=True, in_place=request.param)
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    ann.run("sed -i s/^3$/ann/ a")
    bob.run("sed -i s/^4$/bob/ a; echo his > his")
    return ann, bob


def hook(workspace, name, script):
    workspace.put({f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"})
    (workspace.disk / ".git/hooks" / name).chmod(0o755)


@pytest.mark.parametrize("agents", [False, True], indirect=True, ids=["elsewhere", "in place"])
def test_every_kind_of_change_goes_with_its_owner(workspace, agents):
    ann, bob = agents
    ann.run(r"mv old new; rm gone; chmod +x tool; mv d f; printf '\0\1' > binary; ln -s a link; touch empty")
    bob.run("sed -i s/^5$/bob/ new; sed -i s/x/bob/ tool")
    before = snapshot(workspace.disk)
    ann.run("ccsfs commit -m one -m more")
    assert snapshot(workspace.disk) == before
    assert ann.run("git show --format= --name-status -M100%").split() == [
        *("M", "a", "A", "binary", "A", "empty", "R100", "d/e", "f/e", "D", "gone", "A", "link"),
        *("R100", "old", "new", "M", "tool"),
    ]
    assert ann.run("git show HEAD:a HEAD:tool") == numbered(30, l3="ann") + "x\n"
    assert ann.run("git log -1 --format=%B") == "one\n\nmore\n\nAgent: ann\n\n"
    assert ann.run("git reflog -1 --format=%gs") == "commit: one\n"
    assert ann.run("git status --porcelain").splitlines() == [" M a", " M new", " M tool", "?? his"]
    assert "--agent takes that of bob" in ann.fails("ccsfs commit -m again")
    ann.run("ccsfs commit --agent bob -m two")
    assert ann.run("git status --porcelain; ls -d .git/ccsfs* 2>/dev/null; true") == ""
    assert ".git/" not in ann.run("ccsfs log")
    ann.run("mkdir inner; echo x > inner/x; echo x > outer; ccsfs status; git init -q inner; ccsfs commit -m three")
    assert ann.run("git show --format= --name-only") == "outer\n"


def test_paths_and_what_others_have_staged(agents):
    ann, bob = agents
    bob.run("git add a his")
    ann.run("sed -i s/^20$/ann/ a; echo hers > d/hers; echo hers > hers; cd d; ccsfs commit -m one . ../a; cd ..")
    assert ann.run("git show :a") in (numbered(30, l3="ann", l4="bob", l20="ann"), numbered(30, l3="ann", l20="ann"))
    bob.run("sed -i s/^10$/bob/ a; git add a")
    ann.run("sed -i s/^25$/ann/ a; ccsfs commit -m two a")
    assert ann.run("git show :a") == numbered(30, l3="ann", l4="bob", l10="bob", l20="ann", l25="ann")
    assert ann.run("git status --porcelain").splitlines() == ["M  a", "A  his", "?? hers"]


def test_work_on_top_of_anothers_is_refused(agents):
    ann, _ = agents
    ann.run("cat a his; sed -i s/^bob$/both/ a; echo more >> his")
    said = ann.fails("ccsfs commit -m one")
    assert "a (line 4, with bob) and his (made or moved by bob)" in said
    ann.run(said.split("`")[1] + " -m both")
    assert ann.run("git status --porcelain; git log -1 --format=%b").split() == ["Agent:", "ann", "Agent:", "bob"]


def test_the_earlier_owner_commits_its_lines_as_it_left_them(agents):
    ann, bob = agents
    ann.run("cat a; sed -i s/^bob$/both/ a")
    bob.run("ccsfs commit -m his")
    assert bob.run("git show HEAD:a") == numbered(30, l4="bob")
    ann.run("ccsfs commit -m hers")
    assert ann.run("git status --porcelain") == ""


def test_a_line_in_anothers_new_block_builds_on_it(agents):
    ann, bob = agents
    ann.run(r"printf 'def f():\n    one\n' >> a")
    bob.run("echo '    two' >> a")
    assert "a (line 33, with ann)" in bob.fails("ccsfs commit -m his")
    ann.run("ccsfs commit -m hers")
    bob.run("ccsfs commit -m his")
    assert bob.run("git status --porcelain; git show HEAD~:a | tail -1") == "    one\n"


def test_a_branch_follows_the_work_and_not_head(workspace, agents):
    ann, bob = agents
    ann.run("echo draft > draft; ccsfs commit --branch hers -m one")
    assert "has all of this work" in ann.fails("ccsfs commit --branch hers -m again")
    bob.run("sed -i s/^bob$/4/ a; sed -i s/^15$/bob/ a; ccsfs commit -m his")
    ann.run("cat a; sed -i s/^ann$/anna/ a; mv draft final; ccsfs commit --branch hers -m two")
    assert ann.run("git show hers:a") == numbered(30, l3="anna")
    assert ann.run("git diff --name-only main...hers; git rev-list --count hers").split() == ["a", "final", "3"]
    assert ann.run("git status --porcelain -b").splitlines() == ["## main", " M a", "?? final"]
    assert "no name for a branch" in ann.fails("ccsfs commit --branch a..b -m one")


@pytest.mark.parametrize("agents", [False, True], indirect=True, ids=["elsewhere", "in place"])
def test_hooks_see_only_the_commit_and_their_fixes_come_back(workspace, agents):
    ann, bob = agents
    workspace.put({"deps/lib": "installed\n"})
    seen = workspace.outside / "seen"
    look = f"{{ pwd; git branch --show-current; git status --porcelain; cat deps/lib; grep -c bob a; }} > {seen}"
    hook(workspace, "pre-commit", f"{look}; grep -q 'x  y' a || exit 0; sed -i 's/x  y/x y/' a; exit 1")
    hook(workspace, "commit-msg", 'sed -i "1s/^/checked /" "$1"')
    ann.run("sed -i 's/^20$/x  y/' a")
    ann.fails("ccsfs commit --branch hers -m one")
    assert seen.read_text().splitlines() == [str(workspace.mountpoint), "hers", "M  a", "installed", "0"]
    assert ann.run("git branch; cat a") == "* main\n" + numbered(30, l3="ann", l4="bob", l20="x y")
    ann.run("ccsfs commit -m one")
    assert ann.run("git log -1 --format=%s; git show HEAD:a") == "checked one\n" + numbered(30, l3="ann", l20="x y")
    hook(workspace, "pre-commit", "echo made > made; git add made")
    bob.run("ccsfs commit -m two")
    assert bob.run("git status --porcelain; cat made") == "made\n"


def test_an_empty_hooks_path_turns_hooks_off_as_in_git(workspace, agents):
    hook(workspace, "pre-commit", "exit 1")
    agents[0].fails("ccsfs commit -m hers")
    said = agents[0].run("GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0= ccsfs commit -m hers")
    assert "1 file changed" in said


def test_two_at_once_both_land(workspace, agents):
    hook(workspace, "pre-commit", "sleep 0.3")
    for shell in agents:
        shell.send("ccsfs commit -m $CCSFS_AGENT")
    assert [shell.receive().code for shell in agents] == [0, 0]
    assert sorted(agents[0].run("git status --porcelain; git log --format=%s").split()) == ["ann", "bob", "start"]


def test_a_plain_commit_meanwhile_is_kept(workspace, agents):
    ann, bob = agents
    out = workspace.outside
    hook(workspace, "pre-commit", f"touch {out}/in; while ! test -e {out}/go; do sleep 0.02; done")
    ann.send("ccsfs commit -m ann")
    bob.run(f"while ! test -e {out}/in; do sleep 0.02; done; git add his; git commit -qnm bob; touch {out}/go")
    assert ann.receive().code == 0
    assert ann.run("git log --format=%s; git status --porcelain").splitlines() == ["ann", "bob", "start", " M a"]


def test_each_file_is_stored_as_git_would_add_it(workspace):
    workspace.mount({".gitattributes": "* text=auto\n*.up filter=up\nid ident\n"}, git=True)
    ann = workspace.shell("ann")
    ann.run("git config filter.up.clean 'tr a-z A-Z'; echo x > a.up; echo '$Id: 1 $' > id")
    ann.run(r"printf 'x\r\n' > crlf; printf 'data 1\nblob' > 'a \"b'; touch empty; ccsfs commit -m all")
    assert ann.run("git show HEAD:a.up HEAD:id HEAD:crlf; git status --porcelain") == "X\n$Id$\nx\n"


def test_filters_signing_the_template_and_a_detached_head(workspace):
    workspace.mount({"a": numbered(9), ".gitattributes": "a eol=crlf\n"}, git=True)
    ann, bob, out = workspace.shell("ann"), workspace.shell("bob"), workspace.outside
    ann.run(f"rm a; git checkout -q a; git checkout -q --detach; ssh-keygen -qN '' -t ed25519 -f {out}/key")
    ann.run(f"echo template > {out}/template; git config commit.template {out}/template")
    ann.run(f"git config gpg.format ssh; git config user.signingkey {out}/key; git config commit.gpgsign true")
    ann.run("sed -i s/^2/ann/ a")
    bob.run("sed -i s/^8/bob/ a")
    ann.run("GIT_EDITOR='sed -i 1s/$/-edited/' ccsfs commit")
    assert ann.run("git log -1 --format=%s; git show HEAD:a") == "template-edited\n" + numbered(9, l2="ann")
    assert "gpgsig" in ann.run("git cat-file commit HEAD")


def test_the_first_commit_and_no_repository(workspace):
    workspace.mount({"before": "x\n"})
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    assert "git init" in ann.fails("ccsfs commit -m one")
    bob.run("git init -q; echo his > his")
    ann.run("echo hers > hers; ccsfs commit -m one")
    assert ann.run("git ls-tree --name-only HEAD; git status --porcelain") == "hers\n?? before\n?? his\n"


@pytest.mark.parametrize("meanwhile", ["true", "sed -i s/^20$/cy/ a; git commit -qm cy a"])
def test_work_keeps_its_owners_through_a_stash(workspace, agents, meanwhile):
    ann, bob = agents
    workspace.environment["CCSFS_FORCE"] = "1"
    workspace.shell("cy").run(f"git stash -qu; {meanwhile}; git stash pop -q")
    ann.run("ccsfs commit -m hers")
    assert [line for line in ann.run("git show --format=").splitlines()[4:] if line[0] in "+-"] == ["-3", "+ann"]
    bob.run("ccsfs commit -m his")
    assert bob.run("git status --porcelain") == ""
