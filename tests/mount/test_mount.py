"""The life of a mount: `ccsfs mount`, `ccsfs unmount`, and what they find in /proc."""

import os
import signal
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness import freeze, wait_until
from users import become_ordinary, enter_namespace

from coordinator.store import formats


def refusal(result):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
    return result.stderr


def succeeds(result):
    assert result.returncode == 0, result.stderr
    return result


def test_mount_in_place_work_and_unmount_from_one_shell(workspace):
    workspace.put({"plan.md": "one\n"})
    shell = workspace.shell(cwd=workspace.folder)
    output = shell.run("ccsfs mount . 7>&1 | cat")
    assert f"Mounted {workspace.folder} in place" in output
    assert f"bash:{shell.pid}" in output and 'run `cd "$PWD"`' in output
    assert stat.S_IMODE(workspace.state_folder.stat().st_mode) == 0o700
    assert shell.run('cd "$PWD"; cat plan.md; echo two > plan.md; stat -fc %T .').startswith("one\nfuse")
    assert f"run `cd / && ccsfs unmount {workspace.folder}`" in shell.fails("ccsfs unmount .")
    shell.run("cd /")
    succeeds(workspace.ccsfs("unmount", ".", cwd=workspace.folder))
    assert (workspace.mounts(), workspace.daemon_pids()) == ([], set())
    assert {path.name: path.read_text() for path in workspace.folder.iterdir()} == {"plan.md": "two\n"}


def test_a_folder_with_an_awkward_name(workspace):
    folder = workspace.outside / "a b,c\\d%41\n\x1bé\udcff"
    folder.mkdir()
    assert r"a b,c\d%41\n\x1bé\xff" in succeeds(workspace.ccsfs("mount", folder)).stdout
    assert [(mount.folder, mount.mountpoint) for mount in workspace.mounts()] == [(str(folder), str(folder))]
    succeeds(workspace.ccsfs("unmount", folder))


def test_the_detached_daemons_error_reaches_the_caller(workspace):
    workspace.put({"ccsfs.toml": "[[files\n"})
    assert "ccsfs.toml" in refusal(workspace.ccsfs("mount", workspace.folder))
    assert (workspace.mounts(), workspace.daemon_pids()) == ([], set())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_unmounts(workspace, number):
    workspace.mount(in_place=True).daemon.keeper.send_signal(number)
    assert (workspace.daemon.wait(), workspace.mounts()) == (0, [])


@pytest.mark.parametrize(
    ("hold", "phrase"),
    [
        ("f = open('sub/data', 'a')", "open for writing"),
        ("f = open('sub/data'); fcntl.flock(f, fcntl.LOCK_SH)", "locked"),
        ("f = open('sub/data'); fcntl.lockf(f, fcntl.LOCK_SH)", "locked"),
        (
            "fd = os.open('sub/data', os.O_RDWR); m = mmap.mmap(fd, 0); os.closerange(fd, fd + 2)",
            "mapped for writing",
        ),
    ],
)
def test_a_writer_underneath_stops_the_mount_and_is_named(workspace, hold, phrase):
    workspace.put({"sub/data": "bytes"})
    writer = workspace.python(cwd=workspace.folder)
    writer.run(hold)
    for paths in ([workspace.folder], [workspace.folder, workspace.mountpoint]):
        assert f":{writer.pid} has {workspace.folder}/sub/data {phrase}" in refusal(workspace.ccsfs("mount", *paths))
    assert workspace.mounts() == []


def test_readers_deleted_files_and_neighbours_do_not_stop_the_mount(workspace):
    workspace.put({"data": "bytes"})
    workspace.python(cwd=workspace.root).run(
        "a = open('folder/data'); m = mmap.mmap(a.fileno(), 0, prot=mmap.PROT_READ)\n"
        "b = open('folder/gone', 'w'); os.unlink('folder/gone'); c = open('folder.log', 'w')"
    )
    assert succeeds(workspace.ccsfs("mount", workspace.folder)).stderr == ""


def test_a_writer_in_a_container_is_found_through_its_bind_mount(workspace):
    contained = workspace.shell(cwd=workspace.root)
    enter_namespace(contained, "" if os.getuid() == 0 else "--map-root-user")
    contained.run("mount --bind folder outside && exec 5>outside/data")
    complaint = refusal(workspace.ccsfs("mount", workspace.folder))
    assert f"bash:{contained.pid} has {workspace.outside}/data open for writing" in complaint


def test_overlapping_mounts_are_refused_whatever_the_state_home(workspace):
    workspace.mount({"sub/file": ""})
    (workspace.outside / "link").symlink_to(workspace.folder)
    for paths, phrase in [
        (["folder"], "already mounted at"),
        (["folder", "outside"], "already mounted at"),
        (["outside/link"], "already mounted at"),
        (["folder/sub"], "already part of"),
        (["mountpoint"], "already part of"),
        (["mountpoint/sub"], "already part of"),
        (["outside", "mountpoint/sub"], "already part of"),
        (["."], "contains the workspace"),
    ]:
        assert phrase in refusal(workspace.ccsfs("mount", *paths, XDG_STATE_HOME=workspace.root / "state2"))
    assert len(workspace.mounts()) == 1


@pytest.mark.parametrize("dead", [False, True])
def test_of_racing_mounts_one_wins(workspace, dead):
    workspace.put({"sub/file": ""})
    if dead:
        workspace.mount(in_place=True).kill()

    def mount(number, path):
        return workspace.ccsfs("mount", path, XDG_STATE_HOME=workspace.root / f"state{number}").returncode

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(mount, range(3), ["folder", "folder/sub", "folder"])) == [0, 1, 1]
    assert (len(workspace.mounts()), len(workspace.daemon_pids())) == (1, 2)


@pytest.mark.parametrize(
    ("paths", "phrase"),
    [
        (["nowhere"], "does not exist"),
        (["folder", "nowhere"], "does not exist"),
        (["folder/sub/file"], "is not a folder"),
        (["folder", "folder/sub"], "lies inside"),
        (["folder/sub", "folder"], "contains"),
        (["outside", "folder"], "is not empty"),
        (["."], "set XDG_STATE_HOME"),
    ],
)
def test_unfit_paths(workspace, paths, phrase):
    workspace.put({"sub/file": ""})
    assert phrase in refusal(workspace.ccsfs("mount", *paths))
    assert workspace.mounts() == [] and not (workspace.root / "state").exists()


@pytest.mark.parametrize("in_place", [False, True])
def test_a_dead_mount_is_replaced_while_a_shell_is_in_it(workspace, in_place):
    shell = workspace.mount({"plan.md": "one\n"}, in_place=in_place).shell()
    shell.run("stat .; exec 5>>log")
    workspace.kill()
    shell.fails("echo unguarded > plan.md")
    output = shell.run(f"ccsfs mount {workspace.folder} . 5>&-")
    assert f"bash:{shell.pid} (which ran this command) is still in the dead mount" in output
    assert shell.run('cd "$PWD"; cat plan.md') == "one\n"
    assert len(workspace.mounts()) == 1


def test_a_dead_mount_stays_while_the_new_one_is_refused(workspace):
    workspace.mount(in_place=True).kill()
    with open(workspace.disk / "data", "w"):
        assert "open for writing" in refusal(workspace.ccsfs("mount", workspace.folder))
    assert len(workspace.mounts()) == 1


def test_a_failure_after_a_dead_mount_is_cleared_says_that_the_folder_is_unguarded(workspace):
    workspace.mount(in_place=True).kill()
    workspace.put({"ccsfs.toml": "[[files\n"})
    result = workspace.ccsfs("mount", workspace.folder)
    assert result.returncode == 1 and "is unguarded until" in result.stderr


def test_a_stopped_daemon_is_not_dead_and_holds_up_no_other_mount(workspace):
    workspace.mount({"file": "text"}).python().run("f = open('file', 'a')")
    freeze(workspace.daemon.pid)
    assert "already mounted" in refusal(workspace.ccsfs("mount", workspace.folder, workspace.mountpoint))
    succeeds(workspace.ccsfs("mount", workspace.outside))


def test_unmount_names_who_keeps_it_busy_then_waits_for_the_daemon(workspace):
    workspace.mount({"file": "text"})
    shell, reader = workspace.shell(), workspace.python(cwd="/")
    reader.run(f"f = open('{workspace.mountpoint}/file')")
    complaint = refusal(workspace.ccsfs("unmount", workspace.mountpoint))
    assert f"bash:{shell.pid} stands in {workspace.mountpoint}" in complaint
    assert f":{reader.pid} has {workspace.mountpoint}/file open" in complaint
    workspace.end_actors()
    succeeds(workspace.ccsfs("unmount", workspace.folder, XDG_STATE_HOME=workspace.outside))
    assert (workspace.daemon.poll(), workspace.mounts()) == (0, [])
    assert "is not in a ccsfs mount" in refusal(workspace.ccsfs("unmount", workspace.mountpoint))


def test_unmount_ends_an_idle_copy_in_another_namespace_and_names_one_in_use(workspace):
    sandbox = workspace.mount({"file": "text"}).shell(cwd=workspace.root)
    for is_used in True, False:
        sandbox.replace("unshare --user --map-root-user --mount")
        sandbox.run(f"cd {workspace.mountpoint if is_used else '/'}")
        result = workspace.ccsfs("unmount", workspace.mountpoint)
        assert (f"the mount namespace of bash:{sandbox.pid}" in result.stderr, result.returncode) == (is_used, is_used)
        if is_used:
            workspace.remount()
            sandbox = workspace.shell(cwd=workspace.root)
    assert workspace.daemon.wait(30) == 0


def test_unmount_clears_a_dead_mount_from_inside(workspace):
    shell = workspace.mount({"plan.md": "one\n"}, in_place=True).shell()
    workspace.kill()
    assert 'run `cd "$PWD"`' in shell.run("ccsfs unmount .")
    assert shell.run('cd "$PWD"; cat plan.md') == "one\n"
    assert workspace.mounts() == []


def test_a_lazily_unmounted_daemon_keeps_its_workspace(workspace):
    workspace.mount().shell().run(f"fusermount3 -uz {workspace.mountpoint}")
    assert f"`kill {workspace.daemon.keeper.pid}`" in refusal(workspace.ccsfs("mount", workspace.folder))


def test_an_ordinary_user_mounts_recovers_and_unmounts(workspace):
    workspace.put({"plan.md": "one\n"})
    shell = workspace.shell(cwd=workspace.root)
    if os.getuid() == 0:
        become_ordinary(shell, workspace)
    shell.run("ccsfs mount folder")
    assert "already mounted" in shell.fails("ccsfs mount folder mountpoint")
    shell.run("cd folder; ccsfs run --as a cat plan.md; ccsfs run --as b sh -c 'cat plan.md; echo two > plan.md'")
    shell.fails("ccsfs run --as a sh -c 'echo stale > plan.md'")
    workspace.kill_daemons()
    wait_until(lambda: not workspace.daemon_pids())
    assert "dead mount" in shell.run("ccsfs mount .")
    assert 'cd "$PWD"' in shell.run("ccsfs status")
    assert shell.run('cd "$PWD"; cat plan.md') == "two\n"
    assert "stands in it" in shell.fails("ccsfs unmount .")
    shell.run("cd ..; ccsfs unmount folder; ! mountpoint -q folder")
    assert workspace.daemon_pids() == set()


def test_a_mount_below_a_repository_s_top_says_how_git_can_find_it(workspace):
    shell = workspace.shell(cwd=workspace.root)
    shell.run("git init -q folder; mkdir folder/part")
    assert "set GIT_DISCOVERY_ACROSS_FILESYSTEM=1" in shell.run("ccsfs mount folder/part")
    assert shell.run("GIT_DISCOVERY_ACROSS_FILESYSTEM=1 git -C folder/part rev-parse --show-prefix") == "part/\n"
    assert "GIT_DISCOVERY" not in shell.run("ccsfs unmount folder/part; ccsfs mount folder")


def test_a_newer_format_stops_the_mount_and_is_left_as_it_is(workspace):
    workspace.mount().stop()
    database = workspace.state_folder / "state.db"
    with closing(sqlite3.connect(database)) as db:
        db.execute(f"PRAGMA user_version = {formats.FORMAT + 1}")
    before = database.read_bytes()
    workspace.expect_in_log("has format")
    done = workspace.ccsfs("mount", workspace.folder, workspace.mountpoint)
    assert (done.returncode, database.read_bytes()) == (1, before)
    assert "use the ccsfs that wrote it, or a later one" in done.stderr
