"""What the history cannot hold comes back too: repositories, databases' logs and large files."""

import os
import random
import tempfile

import pytest
from harness import wait_until
from trees import ask, snapshot
from users import become_ordinary

from ccsfs.workspace.copying import copy

BIG = 17 << 20
REPOSITORY = "git init -q r; cd r; echo x > f; git add f; git commit -qm x; cd .."


def big(path, text):
    """A command that makes a large file quickly."""
    return f"echo {text} > {path}; truncate -s {BIG} {path}"


def start_of(workspace, path):
    assert (workspace.disk / path).stat().st_size == BIG
    with (workspace.disk / path).open("rb") as file:
        return file.readline(20).strip().decode()


def in_trash(workspace):
    return [path for path in workspace.state_folder.glob("trash/*") if path.suffix != ".paths"]


def test_a_repository_comes_back_whole_after_a_kill(workspace):
    shell = workspace.mount({"noise": random.Random(1).randbytes(200_000)}).shell("ann")
    shell.run(f"{REPOSITORY}; cd r; cp ../noise .; git add noise; git commit -qm y; git gc -q; {big('big', 'one')}")
    shell.run("git remote add origin $(printf 'https://me:%s%s@example.com' pass word)")
    shell.run("ln big same; ln -s ../../f .git/hooks/link; chmod 700 .git/info; git stash -q -u -- f; cd ..")
    assert in_trash(workspace) == []
    before, inode = snapshot(workspace.disk), (workspace.disk / "r/big").stat().st_ino
    shell.run("rm -rf r")
    workspace.kill()
    workspace.remount()
    shell = workspace.shell("ann")
    assert "Would restore" in shell.run("ccsfs restore r --dry-run; test ! -e r")
    step = ask(shell, "restore r")["commit"]
    assert snapshot(workspace.disk) == before
    assert shell.run("stat -c '%i %h' r/big r/same") == f"{inode} 2\n" * 2
    assert in_trash(workspace) == []
    assert shell.run("git -C r fsck --strict --no-dangling; git -C r log --format=%s") == "y\nx\n"
    assert "Nothing needs to change" in shell.run("ccsfs restore r")
    assert ".git/" not in shell.run(f"ccsfs diff --step {step}; ccsfs status")
    assert "me:password" not in shell.run("ccsfs report --json")
    shell.run(f"ccsfs replay --to {step} ../outside/then")
    assert sorted(os.listdir(workspace.outside / "then/r")) == ["big", "f", "noise", "same"]


def test_an_ordinary_user_gets_back_files_that_may_not_be_written_or_read(workspace):
    shell = workspace.shell(cwd=workspace.root)
    if os.getuid() == 0:
        become_ordinary(shell, workspace)
    shell.run(f"ccsfs mount folder && cd folder && {REPOSITORY}; {big('r/big', 'one')}; chmod 0 r/big")
    assert shell.run("rm -rf r; ccsfs restore r >/dev/null; stat -c %a r/big; chmod 400 r/big") == "0\n"
    shell.run("git -C r fsck --strict && cd .. && ccsfs unmount folder")
    assert start_of(workspace, "r/big") == "one"


def test_a_repository_that_is_there_gets_no_old_ref(workspace):
    shell = workspace.mount().shell("ann")
    shell.run(f"{REPOSITORY}; rm -rf r; ccsfs restore r; then=$(date +%s.%N); cd r")
    shell.run("echo y > f; git commit -qam y; git gc -q; cd ..; ccsfs restore r --at $then")
    assert shell.run("git -C r log --format=%s; cat r/f") == "y\nx\nx\n"
    head = shell.run("git -C r rev-parse HEAD; rm -rf r/.git; git init -q r").strip()
    assert "for the rest, restore r/.git" in shell.run("ccsfs restore r")
    shell.run(f"git -C r cat-file -e {head}; ! git -C r rev-parse -q --verify HEAD")
    assert shell.run("ccsfs restore r/.git >/dev/null; git -C r log --format=%s") == "y\nx\n"


def test_undo_brings_back_what_was_there_before(workspace):
    workspace.mount().shell("ann").run(f"{REPOSITORY}; {big('r/big', 'one')}; {big('model', 'old')}")
    before, bob = snapshot(workspace.disk), workspace.shell("bob")
    bob.run(f"mkdir scratch; cd scratch; {REPOSITORY}; cd ..; rm -rf scratch")
    bob.run(f"{big('model.tmp', 'new')}; ccsfs run --force -- sh -c 'mv model.tmp model; mv r/big r/moved; rm -rf r'")
    step = ask(bob, "undo --agent bob")["commit"]
    assert snapshot(workspace.disk) == before
    assert "r/.git/ is a repository, and stays" in bob.run(f"ccsfs undo --step {step}")
    assert start_of(workspace, "model") == "new"


def test_a_large_file_that_a_rename_or_a_restore_replaces_is_kept(workspace):
    shell = workspace.mount({".gitignore": "data/\n", "data/.keep": ""}, git=True).shell("ann")
    for path in "guarded", "data/derived":
        shell.run(f"{big(path, 'one')}; {big('new', 'two')}; mv new {path}")
        for text in "one", "two":
            shell.run(f"ccsfs restore {path}")
            assert start_of(workspace, path) == text
    assert not (workspace.disk / ".ccsfs").exists()


def test_a_large_file_with_hard_links_comes_and_goes(workspace):
    shell = workspace.mount().shell("ann")
    shell.run(f"{big('a', 'one')}; ln a b; echo two > b; ccsfs restore a; head -c1 a; echo three > a; ccsfs restore b")
    assert start_of(workspace, "b") == "one"
    shell.run(f"echo small > c; ln c d; {big('new', 'two')}; cp new c; ccsfs restore c")
    assert ((workspace.disk / "c").read_text(), start_of(workspace, "d")) == ("small\n", "two")
    shell.run("ln d e; ccsfs run --as bob --force -- sh -c 'echo gone > d'; ccsfs undo --agent bob")
    assert start_of(workspace, "d") == start_of(workspace, "e") == "two"


def test_a_large_file_that_is_overwritten_in_place_is_kept(workspace):
    overwrites = {
        "redirected": "echo two > $f",
        "copied": f"{big('new', 'two')}; cp new $f",
        "emptied": "truncate -s 0 $f",
        "linked": "ln $f link; rm link; echo two > $f",
    }
    shell = workspace.mount({"text": b"one\n" + b"x" * (BIG - 4)}).shell("ann")
    shell.run("head -c1 text; echo two | dd of=text conv=notrunc status=none; ccsfs restore text")
    assert start_of(workspace, "text") == "one"
    for path, overwrite in overwrites.items():
        shell.run(f"f={path}; {big(path, 'one')}; {overwrite}; ccsfs restore $f")
        assert start_of(workspace, path) == "one"
    shell.run("ln copied same; echo two > same; ccsfs restore copied")
    assert (start_of(workspace, "copied"), (workspace.disk / "same").read_text()) == ("one", "two\n")
    shell.run("ccsfs restore same; ln redirected both; echo two > both; ccsfs restore both redirected")
    assert {start_of(workspace, path) for path in ("same", "both", "redirected")} == {"one"}
    assert shell.run("stat -c %h both") == "2\n"
    shell.run("echo gone > emptied")
    workspace.kill()
    workspace.remount()
    shell = workspace.shell("ann")
    shell.run("ccsfs restore emptied; ccsfs purge --yes .; echo more >> emptied")
    assert (workspace.disk / "emptied").stat().st_size == BIG + len("more\n")
    assert in_trash(workspace) == []


def test_a_refused_overwrite_of_a_large_file_copies_nothing(workspace):
    ann, bob = workspace.mount({"text": b"one\n" + b"x" * (BIG - 4)}).shell("ann"), workspace.shell("bob")
    ann.run("head -c1 text")
    bob.run("echo more >> text")
    ann.run("if echo two > text || echo two | dd of=text conv=notrunc status=none; then false; fi")
    assert (workspace.disk / "text").stat().st_size == BIG + len("more\n")
    assert in_trash(workspace) == []


def test_a_large_file_is_no_foreign_edit_after_a_remount(workspace):
    shell = workspace.mount().shell("ann")
    shell.run("; ".join(big(path, "one") for path in ("renamed", "restored", "linked", "touched", "edited")))
    shell.run(f"{big('new', 'two')}; mv new renamed; rm restored; ccsfs restore restored; ln linked link")
    shell.run(f"touch -d 2001-01-01 touched edited; chmod 600 touched; ccsfs txn -- sh -c '{big('landed', 'one')}'")
    workspace.end_actors()
    workspace.stop()
    with (workspace.disk / "edited").open("r+") as file:  # Only its ctime tells.
        file.write("two")
    times = (workspace.disk / "touched").stat()
    os.utime(workspace.disk / "edited", ns=(times.st_atime_ns, times.st_mtime_ns))
    shell = workspace.mount().shell("ann")
    shell.run("head -qc1 *")
    assert [one["path"] for one in ask(shell, "log")["versions"] if one["cause"] == "foreign"] == ["edited"]
    shell.run("ccsfs restore renamed")
    assert start_of(workspace, "renamed") == "one"


def test_a_database_comes_back_with_its_log_and_with_no_other(workspace):
    server, shell = workspace.mount({"d/notes": "x"}).python("ann"), workspace.shell("ann")
    count = "db = sqlite3.connect('d/app.db'); n = db.execute('SELECT count(*) FROM t').fetchone()[0]; db.close(); n"
    server.run(
        "live = sqlite3.connect('d/app.db', isolation_level=None)\n"
        "live.executescript('CREATE TABLE t (x); PRAGMA journal_mode = WAL; INSERT INTO t VALUES (1), (2)')"
    )
    assert "journal" not in shell.run("ccsfs log")
    shell.run("ccsfs run --force -- rm -r d; ccsfs restore d")
    assert sorted(os.listdir(workspace.disk / "d")) == ["app.db", "app.db-wal", "notes"]
    shell.run("rm d/app.db*; ccsfs restore d/app.db")
    server.run("live.close()")
    shell.run("cp d/app.db-wal ../outside/log")
    assert server.run(count) == 2
    assert "d/app.db-wal is left out" in shell.run("cp ../outside/log d/app.db-wal; rm d/app.db-wal; ccsfs restore d")
    assert not (workspace.disk / "d/app.db-wal").exists()


def test_a_removed_file_that_is_still_open_or_linked(workspace):
    shell, writer = workspace.mount().shell("ann"), workspace.python("ann")
    shell.run(f"{big('open', 'one')}; {big('a', 'linked')}; ln a b; ln a c")
    writer.run("fd = os.open('open', os.O_RDWR); os.unlink('open'); os.pwrite(fd, b'two', 0)")
    assert writer.run("os.fstat(fd).st_nlink") == 0
    assert "comes back with what was written to it after" in shell.run("ccsfs restore open")
    writer.run("os.pwrite(fd, b'not', 0); os.close(fd)")
    assert start_of(workspace, "open") == "two"
    assert shell.run("rm a b; stat -c %h c; rm c; ccsfs restore a >/dev/null; stat -c %h a") == "1\n1\n"
    shell.run("ccsfs restore b")
    assert start_of(workspace, "b") == "linked"
    shell.run("touch -r b ../outside/time; rm a; echo more >> ../folder/b; touch -r ../outside/time ../folder/b")
    assert "comes back with what was written to it after" in shell.run("ccsfs restore a")


async def test_a_write_during_a_copy_shows_in_its_time(tmp_path):
    (source := tmp_path / "source").write_text("one")
    os.utime(source, (1, 1))
    with source.open() as old, (tmp_path / "target").open("w") as new:
        await copy(old.fileno(), new.fileno(), lambda: bool(source.write_text("two")))
    assert (tmp_path / "target").stat().st_mtime == source.stat().st_mtime


def test_caches_products_and_housekeeping_stay_out(workspace):
    shell = workspace.mount({".gitignore": "build/\n"}, git=True).shell("ann")
    shell.run(f"mkdir build; {big('build/big', 'x')}; {big('x.o', 'x')}; rm -r build x.o")
    for folder in "node_modules", ".venv":
        shell.run(f"mkdir {folder}; cd {folder}; {REPOSITORY}; {big('big', 'x')}; cd ..; rm -rf {folder}")
    shell.run("git branch b; git commit -q --allow-empty -m y; git gc -q; git branch -qD b; git repack -qad")
    shell.run("git clone -q . ../outside/o; git fetch -q ../outside/o; touch .git/index.lock; rm .git/index.lock")
    assert in_trash(workspace) == []
    assert [one["path"] for one in ask(shell, "log")["versions"] if ".git/" in one["path"]] == []


def test_the_trash_is_bounded_and_what_it_lacks_is_named(workspace):
    shell = workspace.mount({"ccsfs.toml": '[history]\ntrash_size = "40MiB"\n'}).shell("ann")
    shell.run(f"mkdir d; {big('d/1', 1)}; {big('d/2', 2)}; {big('d/3', 3)}; rm d/1 d/2 d/3")
    wait_until(lambda: len(in_trash(workspace)) == 2)
    assert "d/1 cannot be brought back: content over 16 MiB" in shell.fails("ccsfs restore d")
    assert sorted(os.listdir(workspace.disk / "d")) == ["2", "3"]
    assert "in the trash" in shell.run("rm d/2 d/3; ccsfs log d/2")
    assert "Would purge 2 versions" in shell.run("ccsfs purge d/2 --dry-run")
    assert "Purged 2 versions" in shell.run("ccsfs purge d/2")
    assert [path.read_bytes()[:1] for path in in_trash(workspace)] == [b"3"]
    shell.run("echo 'trash_keep = \"1s\"' >> ccsfs.toml")
    wait_until(lambda: os.listdir(workspace.state_folder / "trash") == [], 20)


def test_a_refused_git_command_gives_large_files_and_repositories_back(workspace):
    workspace.mount({"z": "one\n"}, git=True)
    ann = workspace.shell("ann")
    ann.run(f"{big('big', 'one')}; git add big; git commit -qm big; {big('big', 'two')}; {big('loose', 'x')}")
    ann.run(REPOSITORY)
    workspace.shell("bob").run("cat z; echo work > z; echo work > zz")
    before = {path: found for path, found in snapshot(workspace.disk).items() if not path.startswith(".git")}
    for command in "git reset -q --hard", "git clean -qffd":
        assert "has changed nothing" in ann.fails(command)
        ann.run("cat .git/HEAD")  # An open waits until all is back.
        assert {path: found for path, found in snapshot(workspace.disk).items() if path in before} == before


@pytest.fixture
def state_elsewhere(workspace):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert os.stat(folder).st_dev != workspace.folder.stat().st_dev
        (workspace.root / "state").symlink_to(folder)
        yield
        workspace.kill_daemons()


def test_a_state_on_another_filesystem_gets_copies(workspace, state_elsewhere):
    no_copy = "import trio; from ccsfs.workspace import trash; trash.copy = lambda *_: trio.sleep_forever()\n"
    large_disk = "from ccsfs.workspace import trash; trash.free_bytes = lambda _: 1 << 40\n"
    with workspace.patched_daemon(no_copy + large_disk):
        shell = workspace.mount().shell("ann")
    shell.run(f"{big('a', 'one')}; {big('b', 'two')}; chmod 640 b; rm a b; ccsfs restore a")
    assert shell.run("ls -A") == "a\n"
    workspace.kill()
    with workspace.patched_daemon(large_disk):
        workspace.remount()
    wait_until(lambda: not (workspace.disk / ".ccsfs").exists(), 20)
    assert workspace.shell("ann").run("ccsfs restore b >/dev/null; stat -c %a b") == "640\n"
    assert [start_of(workspace, name) for name in sorted(os.listdir(workspace.disk))] == ["one", "two"]
    assert (workspace.disk / "b").stat().st_blocks < 1000
    assert in_trash(workspace) == []


def test_a_death_in_a_restore_loses_neither_file(workspace):
    death = "import os; from ccsfs.engine import apply; apply.Applier._set_file = lambda *_: os._exit(9)"
    with workspace.patched_daemon(death):
        shell = workspace.mount().shell("ann")
    shell.fails(f"{big('f', 'one')}; {big('new', 'two')}; mv new f; ccsfs restore f")
    workspace.end_actors()
    workspace.kill()
    workspace.remount()
    assert os.listdir(workspace.disk) == ["f"]
    assert {start_of(workspace, "f"), *(path.read_bytes()[:3].decode() for path in in_trash(workspace))} == {
        "one",
        "two",
    }
