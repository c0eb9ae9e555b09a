"""The daemon's death, at chosen points and at random ones."""

import os
import runpy
import signal
import subprocess
import sys
import time

import pytest
from checkout import CHECKOUT
from harness import NO_STREAMS, freeze, wait_until

OLD, NEW = "old line\n" * 900, "the new line\n" * 900

# The daemon ends itself after that many of the bytes that it writes for one commit.
DIES_WHILE_WRITING = """
import os
from ccsfs.workspace import sparse
from ccsfs.workspace import overwrite
left = {count}
def write_all(fd, data, offset):
    global left
    left -= os.pwrite(fd, data[:left], offset)
    if not left:
        os.kill(os.getpid(), 9)
overwrite.write_all = sparse.write_all = write_all
"""


def crash(workspace):
    workspace.kill()
    workspace.remount()


@pytest.mark.parametrize(("count", "expected"), [(0, OLD), (100, NEW), (5000, NEW), (len(NEW), NEW)], ids=range(4))
def test_a_commit_that_is_cut_short_leaves_one_whole_version(workspace, count, expected):
    with workspace.patched_daemon(DIES_WHILE_WRITING.format(count=count)):
        workspace.mount({"notes": OLD})
    assert workspace.python("a").write("notes", NEW) in ("ENOTCONN", "ECONNABORTED")
    workspace.daemon.wait()
    workspace.remount()
    reader = workspace.python("b")
    assert reader.read("notes") == expected
    assert "foreign" not in workspace.ccsfs("status", workspace.mountpoint / "notes").stdout


def test_a_repair_by_hand_is_a_foreign_edit(workspace):
    with workspace.patched_daemon(DIES_WHILE_WRITING.format(count=5000)):
        workspace.mount({"notes": OLD})
    workspace.python("a").write("notes", NEW)
    workspace.daemon.wait()
    workspace.put({"notes": "mended\n"})
    workspace.remount()
    assert "by a and foreign" in workspace.shell("b").fails("rm notes")
    assert workspace.on_disk("notes") == "mended\n"


@pytest.mark.parametrize("first", ["pass", "os.unlink('notes')", "os.rename('notes', 'notes.old')"])
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_rewrite_in_progress_leaves_the_last_whole_version(workspace, first, ending):
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount({"notes": OLD})
    workspace.python().run(f"{first}; f = open('notes', 'w'); f.write('half'); f.flush()")
    workspace.daemon.send_signal(ending)
    workspace.daemon.wait()
    workspace.remount()
    assert workspace.on_disk("notes") == OLD


def test_what_was_closed_or_synced_or_streamed_is_never_rolled_back(workspace):
    workspace.mount(dict.fromkeys(["closed", "synced", "stream", "appended"], "old\n"))
    program = workspace.python()
    program.run("stream = open('stream', 'wb', 0); stream.write(b'one\\n')")
    assert workspace.python().read("stream") == "one\n"
    program.run("stream.write(b'two\\n'); Path('closed').write_text('new\\n')")
    program.run("synced = open('synced', 'wb', 0); synced.write(b'new\\n'); os.fsync(synced.fileno())")
    program.run("appended = open('appended', 'ab', 0); appended.write(b'new\\n')")
    crash(workspace)
    found = [workspace.on_disk(name) for name in ("closed", "synced", "stream", "appended")]
    assert found == ["new\n", "new\n", "one\ntwo\n", "old\nnew\n"]


def test_neither_a_slow_writer_nor_a_pause_of_the_daemon_makes_a_stream(workspace):
    workspace.mount(dict.fromkeys(["slow", "followed", "quick"], OLD))
    writer, reader, follower = workspace.python(), workspace.python(), workspace.python()
    follower.run("followed = open('followed')")
    writer.run("files = [open(name, 'wb', 0) for name in ('slow', 'followed')]; [f.write(b'half') for f in files]")
    wait_until(lambda: workspace.on_disk("followed") == "half", 30)
    assert workspace.on_disk("slow") == OLD
    reader.read("quick")
    writer.run("quick = open('quick', 'wb', 0); quick.write(b'half')")
    freeze(workspace.daemon.pid)
    reader.send("Path('quick').read_text()")
    time.sleep(1.1)
    writer.send("quick.write(b' and whole'); quick.close()")
    workspace.daemon.send_signal(signal.SIGCONT)
    assert (reader.receive(), writer.receive()) == (("half and whole", None), (None, None))
    crash(workspace)
    assert workspace.on_disk("slow") == OLD


def test_nothing_is_written_while_the_daemon_is_dead(workspace):
    workspace.mount({"notes": "old\n"}, in_place=True)
    program = workspace.python()
    program.read("notes")
    workspace.kill()
    assert program.write(str(workspace.folder / "notes"), "new\n") == "ENOTCONN"
    assert program.write(str(workspace.folder / "other"), "new\n") == "ENOTCONN"


def test_a_program_that_outlives_the_daemon_keeps_its_views(workspace):
    workspace.mount({"stale": "old\n", "own": "old\n"})
    program = workspace.python()
    program.read("stale"), program.read("own")
    workspace.shell().run("echo theirs > stale; echo theirs > own")
    program.read("own")
    assert program.write("own", "ours\n") is None
    crash(workspace)
    program.run(f"os.chdir({str(workspace.mountpoint)!r})")
    assert program.write("stale", "ours\n") == "EAGAIN"
    assert program.write("own", "ours again\n") is None


def test_a_crash_locks_no_agent_out_of_its_own_files(workspace):
    """Each has a stored view of an earlier state of its file, and none reads it."""
    with workspace.patched_daemon(
        NO_STREAMS + "; from ccsfs.daemon import maintenance; maintenance.PERIOD_SECONDS = 99"
    ):
        workspace.mount({"s.json": "0\n"})
    shell, program = workspace.shell("ann"), workspace.python()
    shell.run("echo 1 > moved.tmp; echo 1 > written.tmp; rm written.tmp")
    program.run("Path('own').write_text('1')")
    program.run("Path('s.json').read_text(); Path('s.json.tmp').write_text('1'); Path('s.json').read_text()")
    shell.fails("ccsfs purge nothing --yes")  # It stores the views.
    shell.run("mv moved.tmp moved; date > written.tmp")
    shell.run("echo 1 > again.tmp; mv again.tmp again; exec 3> again.tmp")
    program.run("os.replace('s.json.tmp', 's.json'); os.unlink('own')")
    program.run("begun = [open(name, 'wb', 0) for name in ('s.json.tmp', 'own')]; [f.write(b'half') for f in begun]")
    crash(workspace)
    assert [workspace.on_disk(name) for name in ("again.tmp", "own", "s.json.tmp")] == ["", "1", "half"]
    shell.run('cd "$PWD"; echo 2 > moved.tmp && echo 2 > written.tmp && echo 2 > again.tmp')
    program.run(f"os.chdir({str(workspace.mountpoint)!r})")
    assert [program.write(name, "2\n") for name in ("s.json.tmp", "own")] == [None] * 2


def test_unmount_puts_back_a_file_that_was_removed_for_a_save(workspace):
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount({"notes": OLD})
    workspace.python().run("os.unlink('notes'); f = open('notes', 'w'); f.write('half'); f.flush()")
    workspace.kill()
    assert workspace.ccsfs("unmount", workspace.folder).returncode == 0
    assert workspace.on_disk("notes") == OLD


def test_a_view_is_stale_after_an_edit_made_while_nothing_was_mounted(workspace):
    workspace.mount({"notes": "old\n"})
    workspace.shell("a").run("cat notes")
    workspace.stop()
    workspace.put({"notes": "foreign\n"})
    workspace.remount()
    assert "(v1 to v2, by foreign" in workspace.shell("a").fails("echo ours > notes")


@pytest.mark.parametrize(
    ("ending", "written", "expected"),
    [(signal.SIGKILL, "half", OLD), (signal.SIGTERM, "", OLD), (signal.SIGTERM, "output", "output")],
    ids=range(3),
)
@pytest.mark.parametrize("first", ["pass", "os.unlink('notes')", "os.rename('notes', 'notes.old')"])
def test_a_writer_that_is_killed_leaves_no_half_save(workspace, first, ending, written, expected):
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount({"notes": OLD})
    writer = workspace.python()
    writer.run(f"{first}; f = open('notes', 'w'); f.write({written!r}); f.flush()")
    os.kill(writer.pid, ending)
    writer.process.wait()
    assert workspace.python().read("notes") == expected


@pytest.mark.parametrize("death", ["signal.raise_signal(signal.SIGTERM)", "os.abort()"])
def test_a_writer_that_dies_of_its_own_signal_does_not_empty_the_file(workspace, death):
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount({"notes": OLD})
    writer = workspace.python()
    writer.run("import resource, signal; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))")
    writer.send(f"f = open('notes', 'w'); {death}")
    writer.process.wait()
    assert workspace.python().read("notes") == OLD


@pytest.mark.time_limit(180)
def test_a_short_soak_loses_nothing(workspace):
    soak = [sys.executable, CHECKOUT / "scripts/soak", "--kills", "24", "--keeper-kills", "1"]
    done = subprocess.run([*soak, "--in", workspace.outside], env=workspace.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 lost, 0 torn" in done.stdout


def soak_transfers(workspace, *arguments):
    script = CHECKOUT / "scripts/soak-transfers"
    command = [sys.executable, script, *arguments, "--in", workspace.outside]
    return subprocess.run(command, env=workspace.environment, capture_output=True, text=True)


@pytest.mark.time_limit(240)
def test_a_short_soak_of_transfers_keeps_the_total(workspace):
    done = soak_transfers(workspace, "--transfers", "100", "--kills", "3")
    assert done.returncode == 0 and done.stdout.startswith("3 kills"), done.stdout + done.stderr


@pytest.mark.time_limit(240)
def test_the_soak_of_transfers_fails_if_commits_are_not_validated(workspace):
    with workspace.patched_daemon("from coordinator.rules import transactions; transactions.conflicts = lambda *_: []"):
        done = soak_transfers(workspace, "--transfers", "100", "--kills", "0")
    assert done.returncode == 1 and "does not match the books" in done.stdout, done.stdout + done.stderr


def test_the_banks_check_finds_a_torn_a_lost_and_a_refused_transfer():
    bank = runpy.run_path(CHECKOUT / "scripts/soaking/bank.py")["Bank"](2, ["ann"])
    before, after = bank.opening_files(), {"accounts/0": "95\n", "accounts/1": "105\n"}
    after["books/ann"] = "7 accounts/0 accounts/1 5\n"
    for outcome, allowed in {"acknowledged": [after], "refused": [before], "unknown": [before, after]}.items():
        for tree in before, after, *(before | {path: after[path]} for path in after):
            assert bool(bank.faults(tree.get, {"ann": [("7", outcome)]})) == (tree not in allowed)
