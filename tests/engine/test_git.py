import functools
import os
import subprocess
import time

import pytest
import trio

from ccsfs.base import retry
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.git import Git, objects, runner


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    (home / ".gitconfig").write_text(
        "[user]\nname = a\nemail = a@example.org\n[init]\ndefaultBranch = main\n[protocol.file]\nallow = always\n"
    )
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


@pytest.fixture
def repo(tmp_path):
    sh(tmp_path, "git init -q repo; cd repo; echo one > f; git add f; git commit -qm one")
    return tmp_path / "repo"


@pytest.fixture
def children(monkeypatch):
    """The command of each git that is started to answer a question."""
    commands, start = [], runner.Runner._start
    monkeypatch.setattr(runner.Runner, "_start", lambda *args: commands.append(args[1]) or start(*args))
    monkeypatch.setattr(objects, "_IDLE_SECONDS", 60)
    return commands


def sh(folder, script):
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, capture_output=True)


def git_of(folder, mountpoint=None):
    return Git(Backing(str(folder)), mountpoint)


async def committed(git, data, path=b"f"):
    return await retry.run(lambda: git.committed(path, data))


async def test_many_questions_share_few_children_which_then_end(repo, children, monkeypatch):
    git = git_of(repo)
    for number in range(50):
        path = b"new%d" % number
        assert not await committed(git, b"caf\xc3\xa9 %d\n" % number, path)
        assert await retry.run(functools.partial(git.at_head, path)) == b""
    assert await retry.run(lambda: git.at_head(b"f")) == b"one\n"
    assert len(children) == 4
    sh(repo, "echo two > f; git commit -qam two")
    monkeypatch.setattr(objects, "_IDLE_SECONDS", 0)
    assert await retry.run(lambda: git.at_head(b"f")) == b"two\n"
    assert not await committed(git, b"three\n")
    with trio.fail_after(30):
        while git.pids:
            await trio.sleep(0.01)


COMMIT = "echo two > f; git commit -qam two"
CONFLICT = "git checkout -qb side; echo s > f; git commit -qam s; git checkout -q main; echo m > f; git commit -qam m"
AUTOSTASH = f"echo g > g; git add g; git commit -qm g; {CONFLICT}; echo two > g"
MERGE = "git checkout -qb side; echo s > s; git add s; git commit -qm s; git checkout -q main; git merge --no-ff side"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        pytest.param("echo two > f", False, id="only on disk"),
        pytest.param(f"{MERGE}; echo two > f; git add f", False, id="staged"),
        pytest.param(COMMIT, True, id="HEAD"),
        pytest.param(f"{COMMIT}; echo 3 > f; git commit -qam 3", True, id="older commit"),
        pytest.param(f"git checkout -qb b; {COMMIT}; git checkout -q main; rm -r .git/logs", True, id="branch"),
        pytest.param(f"{COMMIT}; git tag -am t t; git reset --hard @~; rm -r .git/logs", True, id="tag"),
        pytest.param(f"{COMMIT}; git reset --hard @~", True, id="reflog"),
        pytest.param(f"{COMMIT}; git reset --hard @~; rm -r .git/logs", False, id="unreachable"),
        pytest.param("echo two > f; git stash", False, id="stash"),
        pytest.param(f"{AUTOSTASH}; ! git rebase --autostash side", False, id="autostash"),
        pytest.param("echo two > f; git update-ref refs/tool/1 $(git stash create)", False, id="a tool's snapshot"),
        pytest.param(f"git worktree add --detach ../w; cd ../w; {COMMIT}", True, id="worktree's HEAD"),
        pytest.param(f"git worktree add -d ../w; cd ../w; {COMMIT}; git reset @~", True, id="worktree's reflog"),
        pytest.param(
            f"{CONFLICT}; ! git merge side; {COMMIT}; echo 3 > f; git commit -qam 3", True, id="resolved in a merge"
        ),
    ],
)
async def test_where_content_counts_as_committed(repo, script, expected, caplog):
    git = git_of(repo)
    assert not await committed(git, b"two\n")
    sh(repo, script)
    assert await committed(git, b"two\n") is expected
    assert caplog.messages == []


@pytest.mark.parametrize("command", ["rebase", "rebase --apply", "merge"])
def test_an_autostash_is_found(repo, command):
    git = git_of(repo)
    assert not git.has_autostash(b"f")
    sh(repo, f"{AUTOSTASH}; ! git {command} --autostash side")
    assert git.has_autostash(b"f")


async def test_a_repository_without_commits(tmp_path, caplog):
    sh(tmp_path, "git init -q; echo one > f; git add f")
    assert not await committed(git_of(tmp_path), b"one\n")
    assert caplog.messages == []


def test_outside_a_repository_the_answer_is_at_hand(tmp_path):
    git = git_of(tmp_path)
    assert (git.committed(b"a/f", b"one\n"), git.unmerged(b"a/f")) == (False, False)


@pytest.mark.parametrize(
    ("script", "data"),
    [
        ("git config core.autocrlf true", b"one\r\n"),
        ("echo 'f eol=crlf' > .gitattributes", b"one\r\n"),
        ("echo 'f filter=low' > .gitattributes; git config filter.low.clean 'tr A-Z a-z'", b"ONE\n"),
    ],
)
async def test_content_is_compared_after_filters(repo, script, data):
    git = git_of(repo)
    (repo / "f").write_bytes(data)
    assert (await committed(git, data), await committed(git, None)) == (False, False)
    sh(repo, script)
    assert (await committed(git, data), await committed(git, None)) == (True, True)
    assert not await committed(git, None, b"missing")


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
@pytest.mark.parametrize(("then", "most"), [("", 1), ("git rm -qr .; git commit -qm gone", 5)])
async def test_many_files_of_one_commit_share_their_children(tmp_path, children, algorithm, then, most):
    sh(tmp_path, f"git init -q --object-format={algorithm} r; cd r; seq 200 | split -l1; git add .; git commit -qm a")
    sh(tmp_path / "r", then)
    git = git_of(tmp_path / "r")
    for number in range(1, 201):
        assert await committed(git, b"%d\n" % number)
    assert len(children) == most
    assert not await committed(git, b"0\n")
    assert len(children) == max(most, 3)


async def test_each_file_is_asked_of_its_own_repository(repo, caplog):
    sh(repo, "git init -q ../lib; cd ../lib; echo lib > f; git add f; git commit -qm lib")
    sh(repo, "git submodule add ../lib sub; git worktree add w; cd w; echo w > f; git commit -qam w")
    git = git_of(repo)
    repo.rename(repo.with_name("elsewhere"))  # As under a mount, its absolute paths no longer lead to it.
    assert [await committed(git, b"lib\n", path) for path in (b"f", b"sub/f", b"w/f")] == [False, True, False]
    assert [await committed(git, b"w\n", path) for path in (b"f", b"sub/f", b"w/f")] == [True, False, True]
    assert caplog.messages == []


async def test_git_does_not_move_to_a_configured_work_tree(repo, caplog):
    sh(repo, "git init -q a/b; cd a/b; echo one > f; git add f; git commit -qm one; echo 'f text' > .gitattributes")
    sh(repo, "git -C a/b config core.worktree /nowhere/at/all")
    assert await committed(git_of(repo), b"one\r\n", b"a/b/f")
    assert caplog.messages == []


async def test_a_worktree_made_through_another_mountpoint(repo, tmp_path):
    sh(repo, f"git worktree add w; echo gitdir: {tmp_path}/mount/.git/worktrees/w > w/.git")
    assert await committed(git_of(repo, str(tmp_path / "mount")), b"one\n", b"w/f")


async def test_the_repository_may_lie_outside_the_workspace(repo):
    sh(repo, "mkdir sub; echo '* text' > .gitattributes; git worktree add ../w")
    assert await committed(git_of(repo / "sub"), b"one\r\n")
    assert await committed(git_of(repo.parent / "w"), b"one\n")


async def test_a_partial_clone_fetches_nothing(repo, caplog):
    sh(repo, f"{COMMIT}; git config uploadpack.allowFilter true; git clone --filter=blob:none file://$PWD ../clone")
    packs = sorted((repo.parent / "clone/.git/objects/pack").iterdir())
    git = git_of(repo.parent / "clone")
    assert (await committed(git, b"two\n"), await committed(git, b"one\n")) == (True, False)
    assert (sorted((repo.parent / "clone/.git/objects/pack").iterdir()), caplog.messages) == (packs, [])


async def test_unmerged(repo):
    git = git_of(repo)
    for script, expected in [(CONFLICT, False), ("! git merge side", True), ("git add f", False)]:
        sh(repo, script)
        assert await retry.run(lambda: (git.unmerged(b"f"), git.unmerged(b"g"))) == (expected, False)


async def test_concurrent_askers_share_one_load(repo, children):
    git = git_of(repo)
    async with trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(retry.run, lambda: git.unmerged(b"f"))
    assert len(children) == 1


async def test_the_daemons_environment_and_the_workspaces_programs_are_not_used(repo, monkeypatch):
    sh(repo, "mkdir bin; printf '#!/bin/sh\\ntouch ran' > bin/git; chmod +x bin/git; git config core.fsmonitor bin/git")
    monkeypatch.setenv("PATH", f"{repo}/bin:bin:{os.environ['PATH']}")
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", "/nowhere")
    git = git_of(repo)
    assert await committed(git, b"one\n")
    assert not await retry.run(lambda: git.unmerged(b"f"))
    assert not (repo / "ran").exists()


async def test_a_filter_runs_as_the_repositorys_owner(repo):
    owner = os.geteuid() or 4321
    sh(repo, f"echo {owner} > f; git commit -qam id; echo 'f filter=id' > .gitattributes")
    sh(repo, f"git config filter.id.clean 'id -u'; chown -R {owner} .")
    assert await committed(git_of(repo), b"anything")


@pytest.mark.parametrize(
    ("script", "complaint"),
    [(None, "git is not installed"), ("echo broken >&2; exit 1", "broken"), ("/bin/sleep 60", "no answer in 0.3 s")],
)
async def test_without_a_working_git_nothing_is_committed(repo, tmp_path, monkeypatch, caplog, script, complaint):
    if script:
        (tmp_path / "git").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(runner, "TIMEOUT_SECONDS", 0.3 if "answer" in complaint else 30)
    git, started = git_of(repo), time.monotonic()
    assert [await committed(git, b"one\n", b"f%d" % number) for number in range(20)] == [False] * 20
    assert time.monotonic() - started < 5
    assert [complaint in message for message in caplog.messages] == [True]
    assert git.pids == set()
    caplog.clear()
