"""Full disks, a damaged database and faults in the daemon: a true error, a living mount, and no harm."""

import os
import signal
import subprocess

import pytest
from harness import wait_until

OLD = "old line\n" * 100


@pytest.fixture
def small_disk(workspace):
    """Mounts 8 MiB of memory on a folder, as far as the workspace's own processes can see."""

    def mount(folder):
        folder.mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", folder], check=True)
        return folder

    return mount


def fill(folder):
    with pytest.raises(OSError, match="No space"), open(folder / "filler", "wb", 0) as filler:
        while True:
            filler.write(bytes(4096))


def test_a_full_disk_under_the_files(workspace, small_disk):
    disk = workspace.disk = small_disk(workspace.folder)
    workspace.mount({"notes": OLD})
    workspace.expect_in_log("notes was not saved: .*(is full|No space)")
    shell, program = workspace.shell(), workspace.python()
    program.run("f = open('notes', 'w'); f.write('new' * 9000); f.flush()")
    fill(disk)
    assert program.errno("f.close()") == "ENOSPC"
    assert "No space left on device" in shell.fails("printf '%09000d' 0 > notes")
    assert shell.run("cat notes") == workspace.on_disk("notes") == OLD
    (disk / "filler").unlink()
    assert program.write("notes", "new\n") is None
    assert "the disk under the workspace is full" in workspace.log()


def test_a_full_disk_under_the_state(workspace, small_disk):
    state = small_disk(workspace.root / "state")
    workspace.mount({"notes": OLD, "unread": OLD, "big": bytes(17 << 20)})
    workspace.expect_in_log("is full")
    shell = workspace.shell()
    shell.run("cat notes")
    fill(state)
    assert "ccsfs: notes was not saved: the disk under" in shell.fails("echo new > notes")
    assert "No space left on device" in shell.fails("seq 200000 > draft; mv draft notes")
    assert shell.run("cat notes unread; tail -n 1 draft") == OLD + OLD + "200000\n"
    shell.run("rm big")
    (state / "filler").unlink()
    shell.run("echo new > notes")
    assert workspace.on_disk("notes") == "new\n"


def test_a_database_that_is_damaged_while_mounted(workspace):
    workspace.mount({"notes": OLD, "unread": OLD})
    workspace.expect_in_log("state.db: ")
    shell, database = workspace.shell(), workspace.state_folder / "state.db"
    shell.run("echo new > notes")
    workspace.remount()
    shell = workspace.shell()
    with open(database, "r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (database.stat().st_size - 4096))
    assert workspace.python().write("notes", "newer\n") == "EIO"
    assert "Input/output error" in shell.fails("echo newer > notes")
    assert "Input/output error" in shell.fails("rm unread")
    assert shell.run("cat notes unread") == "new\n" + OLD
    assert "malformed" in workspace.log()


def test_a_damaged_database_stops_the_mount_and_names_the_remedy(workspace):
    workspace.mount({"notes": OLD})
    workspace.stop()
    (workspace.state_folder / "state.db").write_bytes(b"not a database" * 500)
    workspace.expect_in_log("not a database")
    done = workspace.ccsfs("mount", workspace.folder, workspace.mountpoint)
    assert done.returncode == 1
    assert f"move {workspace.state_folder} aside" in done.stderr


def test_an_exception_in_a_handler(workspace):
    fault = """
from ccsfs.engine import save
real = save.overwrite
save.overwrite = lambda fd, data, *rest: 1 / 0 if data == b"fault" else real(fd, data, *rest)
from ccsfs.workspace.backing import Backing
real_probe = Backing.probe
Backing.probe = lambda self, path: {}["no such key"] if path == b"cursed" else real_probe(self, path)
"""
    with workspace.patched_daemon(fault):
        workspace.mount({"notes": OLD})
    workspace.expect_in_log("ZeroDivisionError|KeyError")
    program = workspace.python()
    assert program.errno("os.stat('cursed')") == "EIO"
    assert program.write("notes", "fault") == "EIO"
    assert program.read("notes") == OLD
    assert program.write("notes", "new") is None
    wait_until(lambda: "ZeroDivisionError" in workspace.log() and "no such key" in workspace.log())


def test_a_stopped_reader_holds_nobody_up(workspace):
    workspace.mount({"notes": OLD})
    reader, writer = workspace.python(), workspace.python()
    reader.run("f = open('notes'); f.read(1)")
    os.kill(reader.pid, signal.SIGSTOP)
    assert [writer.write("notes", "new"), writer.replace("notes", "newer")] == [None, None]
