"""The daemon's own commits, by way of `undo`: all or nothing, whatever is open, fails or dies."""

import re
import shutil
import time

import pytest
from harness import wait_until
from trees import snapshot, story

FILES = {"a": "old a\n" * 50, "b": "old b\n", "d/c": "old c\n", "d/e": "old e\n", "m": "moves\n"}
CHANGES = "echo new > a; chmod 400 a; echo new > b; rm -r d; mv m n; echo new > z"

# Runs `action` in the daemon before the step of that number.
AT_STEP = """
import errno, os, time
from ccsfs.engine import apply
steps = apply.Applier.steps
def interrupted(self, placements):
    for number, (path, step) in enumerate(steps(self, placements)):
        def run():
            if number == {number}:
                {action}
            step()
        yield path, run
apply.Applier.steps = interrupted
"""
DIE = "os.kill(os.getpid(), 9)"


def changed(workspace, number, action):
    """Returns the tree before and after the changes."""
    with workspace.patched_daemon(AT_STEP.format(number=number, action=action)):
        workspace.mount(FILES)
    before = snapshot(workspace.disk)
    workspace.shell("ann").run(CHANGES)
    return before, snapshot(workspace.disk)


@pytest.mark.parametrize("number", [0, 3, 6])
def test_a_failing_disk_leaves_all_as_it_was(workspace, number):
    _, after = changed(workspace, number, "raise OSError(errno.ENOSPC, 'No space left')")
    shell = workspace.shell("bob")
    log = story(shell)
    assert "(No space left), so nothing was changed" in shell.fails("ccsfs undo --agent ann")
    assert (snapshot(workspace.disk), story(shell)) == (after, log)
    assert story(shell, "b")[-1] == ("b", "ann", "edited")


def test_an_edit_behind_the_mount_at_the_last_moment_stops_it(workspace):
    _, after = changed(workspace, 2, f"open('{workspace.disk}/b', 'w').write('foreign\\n')")
    assert workspace.shell("bob").attempt("ccsfs undo --agent ann").code == 75
    assert snapshot(workspace.disk) == after | {"b": (after["b"][0], b"foreign\n")}


@pytest.mark.parametrize("number", [0, 1, 3, 6])
def test_a_commit_that_the_daemons_death_cuts_short_is_completed(workspace, number):
    before, after = changed(workspace, number, DIE)
    workspace.shell("bob").fails("ccsfs undo --agent ann")
    workspace.daemon.wait()
    workspace.remount()
    assert snapshot(workspace.disk) == (before if number else after)
    shell = workspace.shell("cy")
    assert [agent for _, agent, _ in story(shell, "b")] == [None, "ann", "bob"][: 3 if number else 2]


def test_unmount_completes_it_too_and_a_torn_file(workspace):
    before, _ = changed(workspace, 3, DIE)
    workspace.shell("bob").fails("ccsfs undo --agent ann")
    workspace.daemon.wait()
    workspace.put({"d/c": "old"})
    assert "(undo by bob); all its 8 changes have now landed." in workspace.ccsfs("unmount", workspace.folder).stderr
    assert snapshot(workspace.disk) == before


def test_a_commit_is_left_partial_in_a_tree_that_has_moved_on_and_the_check_says_so(workspace):
    _, after = changed(workspace, 3, DIE)
    workspace.shell("bob").fails("ccsfs undo --agent ann")
    workspace.daemon.wait()
    workspace.put({"b": "mended\n"})
    left = snapshot(workspace.disk)
    workspace.remount()
    assert snapshot(workspace.disk) == left
    remedy = re.search("is left so, because b has changed since.* `(ccsfs undo .*)`", workspace.log())[1]
    shell = workspace.shell("bob")
    assert "breaks NoPartialPublish: a crash cut it short" in shell.fails("ccsfs replay --check")
    shell.run(f"{remedy} --except b")
    assert snapshot(workspace.disk) == after | {"b": left["b"]}


def test_a_rewrite_keeps_the_inode_and_its_links(workspace):
    shell = workspace.mount({"a": "one\n"}).shell("ann")
    inode = (workspace.disk / "a").stat().st_ino
    assert shell.run("ln a b; echo two > a; cat b; ccsfs restore a@1 >/dev/null; cat a b") == "two\none\none\n"
    assert (workspace.disk / "a").stat().st_ino == inode
    assert "foreign" not in shell.run("ccsfs log b")


def test_a_file_that_is_being_written_is_not_touched(workspace):
    workspace.mount({"a": "one\n"})
    writer = workspace.python("ann")
    writer.run("file = open('a', 'w'); file.write('two'); file.flush(); os.fsync(file.fileno())")
    code, output = workspace.shell("bob").attempt("ccsfs restore a@1")
    assert (code, workspace.on_disk("a")) == (75, "two")
    assert "is being written" in output


def test_an_open_database_is_not_touched(workspace):
    python, shell = workspace.mount().python("ann"), workspace.shell("bob")
    python.run("db = sqlite3.connect('app.db'); db.execute('create table t (x)'); db.close()")
    python.run("db = sqlite3.connect('app.db'); db.execute('insert into t values (1)'); db.commit()")
    for command in "undo --agent ann", "restore app.db":
        assert "a database that is open" in shell.fails(f"ccsfs {command}")
    python.run("db.close()")
    wait_until(lambda: shell.attempt("ccsfs restore app.db").code == 0)
    assert python.run("sqlite3.connect('app.db').execute('select * from t').fetchall()") == []


def test_other_files_are_served_meanwhile_and_its_own_wait(workspace):
    slow = "import os, time\nfrom ccsfs.engine import batch\nimport trio\nplace = batch._Batch._apply\n"
    slow += f"async def held(self):\n    os.mkdir('{workspace.outside}/begun')\n"
    slow += f"    while os.path.exists('{workspace.outside}/begun'):\n        await trio.sleep(0.01)\n"
    with workspace.patched_daemon(slow + "    await place(self)\nbatch._Batch._apply = held\n"):
        workspace.mount({"a": "one\n", "other": "one\n"})
    ann, reader, writer = workspace.shell("ann"), workspace.python("bob"), workspace.python("cy")
    ann.send("echo two > a; ccsfs restore a")
    wait_until((workspace.outside / "begun").exists)
    reader.send("Path('a').read_text()")
    assert writer.write("other", "two\n") is None
    (workspace.outside / "begun").rmdir()
    assert (reader.receive(), ann.receive().code) == (("one\n", None), 0)


def test_a_save_during_a_commit_that_fails_is_not_taken_back_after_a_crash(workspace):
    begun = workspace.outside / "begun"
    failing = f"import os, trio\nfrom ccsfs.engine import batch\nasync def held(self):\n    os.mkdir('{begun}')\n"
    failing += f"    while os.path.exists('{begun}'):\n        await trio.sleep(0.01)\n    raise OSError(5, 'Broken')\n"
    with workspace.patched_daemon(failing + "batch._Batch._apply = held\n"):
        workspace.mount({"a": "one\n", "other": "one\n"})
    ann = workspace.shell("ann")
    ann.send("echo two > a; ccsfs restore a")
    wait_until(begun.exists, 30)
    assert workspace.python("cy").write("other", "acknowledged\n") is None
    begun.rmdir()
    assert "nothing was changed" in ann.receive().output
    workspace.kill()
    workspace.put({"other": "one\n"})  # Now the disk looks as if the save had never reached it.
    workspace.remount()
    assert workspace.shell("bob").run("ccsfs show other@2") == "acknowledged\n"


@pytest.mark.parametrize("path", ["z", "n", "d/c", "a"])
def test_taking_steps_back_spares_an_edit_behind_the_mount(workspace, path):
    action = f"open('{workspace.disk}/{path}', 'w').write('foreign\\n'); raise OSError(errno.EIO, 'I/O error')"
    with workspace.patched_daemon(AT_STEP.format(number="len(list(steps(self, placements))) - 1", action=action)):
        workspace.mount({"a": "old a\n", "d/c": "old c\n", "m": "moves\n", "zz": "old\n"})
    workspace.shell("ann").run("echo new > a; rm d/c; mv m n; echo new > z; echo new > zz")
    assert "nothing was changed" in workspace.shell("bob").fails("ccsfs undo --agent ann")
    assert workspace.on_disk(path) == "foreign\n"


def test_a_last_edit_that_leaves_the_stamp_as_it_was_stops_it_too(workspace):
    coarse_clock = "from ccsfs.workspace import backing; backing.stamp = lambda status: status.st_size\n"
    action = f"open('{workspace.disk}/a', 'w').write('own\\n')"
    with workspace.patched_daemon(coarse_clock + AT_STEP.format(number=0, action=action)):
        workspace.mount({"a": "one\n"})
    assert workspace.shell("ann").attempt("echo two > a; ccsfs restore a@1").code == 75
    assert workspace.on_disk("a") == "own\n"


def test_recovery_spares_an_edit_that_is_made_while_it_works(workspace):
    before, _ = changed(workspace, 3, DIE)
    workspace.shell("bob").fails("ccsfs undo --agent ann")
    workspace.daemon.wait()
    with workspace.patched_daemon(AT_STEP.format(number=0, action=f"open('{workspace.disk}/b', 'w').write('late')")):
        workspace.remount()
    assert snapshot(workspace.disk) == before | {"b": (before["b"][0], b"late")}


def test_a_claim_that_is_broken_after_the_check_stops_it(workspace):
    slow = "import os, trio\nfrom ccsfs.engine import batch\ncheck = batch._Batch.check\n"
    slow += f"async def held(self):\n    await check(self)\n    os.mkdir('{workspace.outside}/checked')\n"
    slow += f"    while os.path.exists('{workspace.outside}/checked'):\n        await trio.sleep(0.01)\n"
    with workspace.patched_daemon(slow + "batch._Batch.check = held\n"):
        workspace.mount({"a": "one\n"})
    ann = workspace.shell("ann")
    ann.send("ccsfs claim a; echo two > a; ccsfs restore a@1")
    wait_until((workspace.outside / "checked").exists, 30)
    workspace.shell("bob").run("ccsfs release --break a")
    (workspace.outside / "checked").rmdir()
    assert (ann.receive().code, workspace.on_disk("a")) == (75, "two\n")


def test_between_two_of_its_files_not_even_the_kernels_cache_shows_an_old_one(workspace):
    begun = workspace.outside / "begun"
    pausing = "import trio\nfrom ccsfs.base.pacing import Pacer\nasync def pause(self):\n"
    pausing += f"    while os.path.exists('{begun}'):\n        await trio.sleep(0.01)\nPacer.yield_if_due = pause\n"
    with workspace.patched_daemon(AT_STEP.format(number=0, action=f"os.mkdir('{begun}')") + pausing):
        workspace.mount({"a": "undone\n", "b": "undone\n"})
    ann, looks = workspace.shell("ann"), ("os.stat('b').st_size", "len(os.pread(held, 9, 0))", "len(open('b').read())")
    ann.run("echo x > a; echo x > b")
    readers = {workspace.python(): look for look in looks}
    for reader, look in readers.items():
        assert reader.run(f"held = os.open('b', os.O_RDONLY); {look}") == 2
    ann.send("ccsfs undo --agent ann")
    wait_until(begun.exists)
    assert (workspace.on_disk("a"), workspace.on_disk("b")) == ("undone\n", "x\n")
    for reader, look in readers.items():
        reader.send(look)
    time.sleep(0.1)
    begun.rmdir()
    assert [reader.receive() for reader in readers] == [(7, None)] * 3
    assert ann.receive().code == 0


# Three files count as many, and a thread keeps the store for as long as the marker is there.
HOLDS_THE_STORE = """
import os, threading, time
from ccsfs.base import pacing
pacing.SLICE_ITEMS = 2
pacing.slices.__defaults__ = (2,)
from coordinator.store.sqlite.database import SqliteStore
commit = SqliteStore._commit
def held(self):
    if self._lender not in (None, threading.get_ident()) and os.path.exists("{marker}"):
        open("{marker}/held", "w").close()
        while os.path.exists("{marker}"):
            time.sleep(0.01)
    commit(self)
SqliteStore._commit = held
"""


def test_reads_go_on_and_writes_wait_while_a_large_commit_or_a_purge_has_the_store(workspace):
    marker = workspace.outside / "marker"
    commands = "ccsfs txn -- sed -i s/old/new/ d/a d/b d/c", "ccsfs undo --agent ann", "ccsfs purge --yes d"
    with workspace.patched_daemon(HOLDS_THE_STORE.format(marker=marker)):
        workspace.mount(dict.fromkeys(["d/a", "d/b", "d/c", "0", "1", "2", "e/log", "f/saved"], "old\n"))
    ann, reader, appender, saver = workspace.shell("ann"), *(workspace.python() for _ in range(3))
    appender.run("log = open('e/log', 'ab', 0); log.write(b'first\\n')")
    for number, command in enumerate(commands):
        saver.run(f"saved = open('f/saved', 'wb', 0); saved.write(b'{number}')")
        marker.mkdir()
        ann.send(command)
        wait_until((marker / "held").exists, 30)
        appender.send("log.write(b'more\\n')"), saver.send("saved.close()")
        assert reader.read(str(number)) == "old\n"
        assert workspace.on_disk("e/log").count("more") == number and workspace.on_disk("f/saved") != str(number)
        shutil.rmtree(marker)
        assert (ann.receive().code, appender.receive(), saver.receive()) == (0, (5, None), (None, None))
        assert {workspace.on_disk(f"d/{name}") for name in "abc"} == {"old\n" if number else "new\n"}
    conflict = f"cat 0 1 2; echo new > d/a; echo behind > {workspace.disk}/0"
    assert ann.attempt(f"ccsfs txn -- sh -c '{conflict}'").code == 75
    assert workspace.on_disk("d/a") == "old\n"
