"""Submodules, nested clones, reftables, filters, jj and generated files, each with the real tool."""

import subprocess
from pathlib import Path

import pytest
from test_shared_git import FILES, START, edit, refused_whole, text

TOOLS = Path(__file__).parents[2] / "build/git-tools/bin"
SUBMODULE = "git -c protocol.file.allow=always submodule -q"


def prepare(workspace, script, cwd=None):
    subprocess.run(["bash", "-ec", script], cwd=cwd or workspace.folder, env=workspace.environment, check=True)


@pytest.fixture
def new_tools(workspace):
    """For the daemon too."""
    assert (TOOLS / "jj").exists(), "run scripts/test once, to install build/git-tools"
    workspace.environment |= {
        "PATH": f"{TOOLS}:{workspace.environment['PATH']}",
        "XDG_CONFIG_HOME": str(workspace.outside),
        "JJ_USER": "Test",
        "JJ_EMAIL": "test@example.com",
    }


@pytest.fixture
def origin(workspace):
    """A repository outside the mount, with enough names for some to be listed on either side of `.git`."""
    script = "git init -q origin; cd origin; mkdir d; for n in {a..l} d/x; do test -d $n || echo text $n > $n; done"
    prepare(workspace, f"{script}; git add .; git commit -qm start", workspace.outside)
    return workspace.outside / "origin"


@pytest.mark.parametrize("first", ["clone/.git", "clone/.git/objects", "clone/.git/HEAD", "clone/.git/refs"])
def test_a_peers_clone_is_removed_whatever_goes_first(workspace, origin, first):
    workspace.mount(FILES, git=first.endswith(".git"))
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ben.run(f"git clone -q {origin} clone; cd clone; echo more >> a; git commit -qam more")
    ann.run(f"rm -rf {first} clone")
    assert not (workspace.disk / "clone").exists()


def test_a_removed_repository_still_guards_what_it_had_not_committed(workspace, origin):
    workspace.mount()
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ben.run(f"git clone -q {origin} clone; cd clone; {SUBMODULE} add {origin} inner; git commit -qm inner")
    ben.run("echo his >> a; echo his >> inner/b")
    assert "ben" in ann.fails("rm -rf clone/.git clone")
    assert ann.run("find clone -type f | sort").split() == ["clone/a", "clone/inner/b"]


@pytest.mark.parametrize("command", ["git submodule -q deinit -f inner", "git rm -qf inner"])
def test_a_submodule_goes_whole_or_not_at_all(workspace, origin, command):
    workspace.mount(FILES, git=True)
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ben.run(f"{SUBMODULE} add {origin} inner && git commit -qm inner && echo his >> inner/d/x")
    assert "ben" in refused_whole(workspace, ann, command)
    ben.run("git -C inner restore .")
    assert "ccsfs" not in ann.run(command)
    assert list(workspace.disk.glob("inner/*")) == []


def test_a_refused_clean_leaves_a_nested_repository_its_objects(workspace, origin):
    workspace.mount(FILES, git=True)
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ben.run(f"git clone -q {origin} clone; echo his > later")
    assert "ben" in refused_whole(workspace, ann, "git clean -qffd")
    ben.run("git -C clone fsck --full && rm later")
    ann.run("git clean -qffd")
    assert not (workspace.disk / "clone").exists()


@pytest.mark.parametrize(
    "start",
    [
        "git init -q --ref-format=reftable",
        "git init -q; git lfs install --local; git lfs track first middle",
    ],
)
def test_the_daemons_git_stays_out_of_the_mount(workspace, new_tools, start):
    workspace.put(FILES)
    prepare(workspace, f"{start}; git add .; git commit -qm start")
    workspace.mount(in_place=True)
    workspace.shell("ben").run("echo more | tee -a first middle; git commit -qam more; touch middle; echo his > new")
    workspace.remount()  # The kernel must look up `.git` again, and that waits for whoever removes a file beside it.
    ann = workspace.shell("ann")
    ann.run("rm first middle")
    assert "ben" in ann.fails("git clean -fq")
    ann.run("git restore .")
    assert workspace.on_disk("middle") == START + "more\n"


def test_the_rules_hold_with_reftables(workspace, new_tools):
    workspace.environment["GIT_DEFAULT_REF_FORMAT"] = "reftable"
    workspace.mount(FILES, git=True, in_place=True)
    assert (workspace.disk / ".git/reftable").is_dir()
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    edit(ann, "first", 2, "ann"), edit(ben, "middle", 2, "ben")
    assert "ben" in refused_whole(workspace, ann, "git stash -q")
    assert "work by ben" in refused_whole(workspace, ann, "git commit -qam both")
    ann.run("git commit -qam both && git reset -q HEAD~")
    workspace.shell("cat").run("git restore middle")  # Only the reflog leads to it.
    ben.run("git switch -qc side")
    assert "ben has switched the branch from main to side" in ann.fails("git commit -qm hers first")
    ann.run("git commit -qm hers first && git worktree add -q linked main")
    ben.run("rm linked/first")


@pytest.mark.parametrize("options", ["", "--ref-format=reftable", "--ref-format=reftable --object-format=sha256"])
def test_the_maker_of_a_stash_is_known(workspace, new_tools, options):
    workspace.put(FILES)
    prepare(workspace, f"git init -q {options}; git add .; git commit -qm start")
    workspace.mount()
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    edit(ben, "middle", 2, "ben"), ben.run("git stash -q -m $(seq -s, 300)")
    edit(ann, "first", 2, "ann"), ann.run("git stash -q && git stash pop -q")
    assert "stash was made by ben" in refused_whole(workspace, ann, "git stash pop -q")
    ann.run("git stash pop -q")
    ben.run("git stash -q -- middle")
    assert "stash was made by ben" in refused_whole(workspace, ann, "git stash clear")
    assert ann.run("git stash list | wc -l; git stash clear; git stash list") == "1\n"


@pytest.mark.parametrize("required", ["true", "false"])
def test_a_filter_need_not_be_on_the_daemons_path(workspace, required):
    (workspace.outside / "swap-case").write_text("#!/bin/sh\nexec tr a-zA-Z A-Za-z\n")
    (workspace.outside / "swap-case").chmod(0o755)
    workspace.mount({".gitattributes": "*.txt filter=swap\n"}, git=True)
    workspace.environment["PATH"] += f":{workspace.outside}"
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ben.run("for key in clean smudge; do git config filter.swap.$key swap-case; done")
    ben.run(f"git config filter.swap.required {required}")
    ben.run("for n in a b c; do echo text $n > $n.txt; done; git add .; git commit -qm texts")
    ann.run("rm a.txt && git checkout -q .")
    ben.run("rm a.txt && git checkout -q .")
    ann.run("git switch -q --detach HEAD~ && git switch -q main")
    workspace.expect_in_log("swap-case")
    ben.run("echo text z > b.txt")
    assert "ben" in ann.fails("rm *.txt")
    assert [path.name for path in workspace.disk.glob("*.txt")] == ["b.txt"]


@pytest.fixture(params=["--colocate", "--no-colocate"])
def jj_pair(workspace, new_tools, request):
    """Ben has made two commits."""
    workspace.mount(FILES, in_place=True)
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ben.run(f"jj git init {request.param} && jj commit -m one && jj bookmark create one -r @-")
    ben.run("echo two >> first; echo two > new; jj commit -m two")
    return ann, ben


def test_jj_replaces_what_is_committed(workspace, jj_pair):
    ann, ben = jj_pair
    ann.run("jj new one")
    assert (workspace.on_disk("first"), workspace.on_disk("new")) == (START, None)
    edit(ben, "middle", 2, "ben")
    ben.run("jj restore")
    assert workspace.on_disk("middle") == START


def test_a_snapshot_is_no_commit_and_a_refused_jj_has_changed_nothing(workspace, jj_pair):
    ann, ben = jj_pair
    edit(ann, "first", 2, "ann"), edit(ben, "middle", 2, "ben")
    ann.run("jj bookmark create draft && jj status")
    state = "jj op log --no-graph -T id; jj log -T commit_id; jj diff --git"
    before = ann.run(state)
    for command in ("jj restore", "jj new one", "jj abandon"):
        said = ann.fails(command)
        assert "by ben" in said and "has changed nothing" in said
        assert ann.run(state) == before
    assert "ben" in ann.fails("rm middle")
    assert workspace.on_disk("middle") == text(r2="ben")
    ann.run("cat middle && jj restore")
    assert workspace.on_disk("middle") == START


def test_a_commit_by_jj_that_holds_anothers_work_is_refused_once(workspace, jj_pair):
    ann, ben = jj_pair
    edit(ann, "first", 2, "ann"), edit(ben, "middle", 2, "ben")
    ann.run("jj commit -m hers first")
    before = ann.run("jj op log --no-graph -T id")
    assert "work by ben" in ann.fails("jj commit -m his")
    assert ann.run("jj op log --no-graph -T id") == before
    assert "ben" in ann.fails("rm middle")
    ann.run("jj commit -m his && rm middle")


def test_a_leads_workspace_is_not_its_work(workspace, new_tools):
    workspace.mount({f"main/{path}": content for path, content in FILES.items()})
    lead, worker = workspace.shell("lead"), workspace.shell("worker")
    lead.run("cd main; jj git init && jj commit -m start && jj workspace add ../side")
    worker.run("cd side; echo new > first; rm middle; jj commit -m mine; echo more >> sub/last; jj status")
    assert (workspace.on_disk("side/first"), workspace.on_disk("side/middle")) == ("new\n", None)
    assert "worker" in lead.fails("rm -rf ../side/.jj ../side")
    assert lead.run("find ../side -type f").split() == ["../side/sub/last"]


NEXT_ENV = """/// <reference types="next" />
import "./.next/{}/routes.d.ts";

// NOTE: This file should not be edited
"""
ROUTE_TREE = """/* eslint-disable */

// @ts-nocheck

// This file was automatically generated by TanStack Router.
// You should NOT make any changes in this file as it will be overwritten.
export const routes = "{}"
"""
OLD_ROUTE_TREE = "// This file is auto-generated by TanStack Router\nexport const routes = '{}'\n"


def test_git_restores_what_a_server_generates_and_the_server_writes_it_again(workspace):
    shapes = {"next-env.d.ts": NEXT_ENV, "routeTree.gen.ts": ROUTE_TREE, "old.gen.ts": OLD_ROUTE_TREE}
    workspace.mount({path: shape.format("built") for path, shape in shapes.items()} | {"plain": "one\n"}, git=True)
    server, ann = workspace.python("server"), workspace.shell("ann")
    for path, shape in shapes.items():
        for save in (server.write, server.replace, server.write):
            assert save(path, shape.format("dev")) is None
            ann.run(f"git restore {path}")
            assert workspace.on_disk(path) == shape.format("built")
    assert server.write("next-env.d.ts", NEXT_ENV.format("dev")) is None
    ann.run("git rm -qf next-env.d.ts")  # As between git's removal and its new file.
    assert server.write("next-env.d.ts", NEXT_ENV.format("dev")) is None
    assert server.write("plain", "two\n") is None
    assert "server" in ann.fails("git restore plain")


WATCHER = """
failures, done = [], threading.Event()
def watch():
    while not done.wait(0.001):
        try:
            if not (path.exists() and path.read_text() == wanted):
                path.write_text(wanted)
        except FileNotFoundError:
            pass
        except OSError as problem:
            failures.append(problem)
watcher = threading.Thread(target=watch)
watcher.start()
"""


def test_a_server_may_write_its_file_again_at_once(workspace):
    workspace.mount({"routeTree.gen.ts": ROUTE_TREE.format("built")}, git=True)
    server, ann = workspace.python("server"), workspace.shell("ann")
    server.run(f"path, wanted = Path('routeTree.gen.ts'), {ROUTE_TREE.format('dev')!r}\n{WATCHER}")
    # As on a disk, git fails with "File exists" if the server comes between its removal and its new file.
    rounds = "for n in {1..20}; do until grep -qs dev routeTree.gen.ts; do sleep 0.01; done; git restore .; done"
    assert "ccsfs" not in ann.attempt(rounds).output
    workspace.assert_on_disk("routeTree.gen.ts", ROUTE_TREE.format("dev"))
    assert server.run("done.set(); watcher.join(); failures") == [], server.stderr()


def test_a_refused_clean_leaves_jj_its_store(workspace, new_tools):
    workspace.mount(FILES)
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ben.run("jj git init --colocate && jj commit -m one && echo his > new")
    assert "ben" in refused_whole(workspace, ann, "git clean -qxfd")


@pytest.mark.parametrize("start", ["git init --ref-format=reftable && git add .", "jj git init --no-colocate && jj st"])
def test_before_the_first_commit_all_is_work(workspace, new_tools, start):
    workspace.mount(in_place=True)
    ann, ben = workspace.shell("ann"), workspace.shell("ben")
    ben.run(f"echo his > new && {start}")
    assert "ben" in ann.fails("rm new")
