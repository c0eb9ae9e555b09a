"""What inotify on the mount hears, and how the kernel's caches stay fresh."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import CCSFS, Daemon, children_of, freeze, thread_states, wait_until

from ccsfs.base.linux import notifier_child

LISTENER = """
import ctypes, select, struct
libc = ctypes.CDLL(None)
queue = libc.inotify_init()
KINDS = {2: "modify", 4: "attrib", 8: "close", 64: "from", 128: "to", 256: "create", 512: "delete", 1024: "self"}
heard = []
def watch(path):
    assert libc.inotify_add_watch(queue, path.encode(), sum(KINDS)) > 0
def listen():
    while select.select([queue], [], [], 0)[0]:
        data = os.read(queue, 65536)
        while data:
            _, mask, _, length = struct.unpack_from("iIII", data)
            name, data = data[16 : 16 + length].rstrip(b"\\0").decode(), data[16 + length :]
            heard.extend(f"{kind} {name}{'/' * (mask >> 30)}" for bit, kind in KINDS.items() if mask & bit)
    return heard
"""


class Listener:
    def __init__(self, workspace, *paths):
        self._workspace, self._marks = workspace, 0
        self.program = workspace.python()
        self.program.run(LISTENER)
        for path in ".", *paths:
            self.program.run(f"watch({path!r})")

    def heard(self):
        """The events since the last call. They come in order, so a last one shows that the others are through."""
        self._marks += 1
        (self._workspace.disk / f"mark{self._marks}").mkdir()
        wait_until(lambda: f"attrib mark{self._marks}/" in self.program.run("listen()"))
        return [event for event in self.program.run("all, heard = heard, []; all") if " mark" not in event]


def status_of(path):
    status = path.lstat()
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def notifier_of(workspace):
    return children_of(workspace.daemon.keeper.pid)[0]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_every_save_is_heard_once(workspace):
    listener, writer = Listener(workspace.mount({"f": "one\n"})), workspace.python()
    for code, events in [
        ("Path('f').write_text('two')", ["modify f", "close f"]),
        ("Path('t').write_text('3')", ["create t", "modify t", "close t"]),
        ("os.rename('t', 'f')", ["from t", "to f"]),
        ("os.chmod('f', 0o600)", ["attrib f"]),
        ("os.mkdir('d'); os.rmdir('d')", ["create d/", "delete d/"]),
        ("os.unlink('f')", ["delete f"]),
    ]:
        writer.run(code)
        assert listener.heard() == events


@pytest.mark.parametrize("in_place", [False, True])
def test_foreign_edits_are_heard_and_their_events_change_nothing(workspace, in_place):
    listener, disk = Listener(workspace.mount({"f": "one\n", "sub/g": "g"}, in_place=in_place), "sub"), workspace.disk
    for change, name, events in [
        (lambda: (disk / "f").write_text("two\n"), "f", {"modify f", "close f"}),
        (lambda: (disk / "sub/new").write_text("x"), "sub/new", {"create new", "modify new", "close new"}),
        (lambda: (disk / "f").chmod(0o600), "f", {"attrib f"}),
        (lambda: (disk / "d").mkdir(), "d", {"create d/", "attrib d/"}),
        (lambda: (disk / "s").symlink_to("f"), "s", {"create s", "attrib s"}),
        (lambda: (disk / "f").rename(disk / "h"), "h", {"delete f", "create h", "modify h", "close h"}),
        (lambda: (disk / "d").rename(disk / "e"), "e", {"delete d/", "create e/", "attrib e/"}),
        (lambda: (disk / "e").rmdir(), "h", {"delete e/"}),
        (lambda: (disk / "sub/g").unlink(), "sub", {"delete g"}),
    ]:
        change()
        before = status_of(disk / name)
        assert set(listener.heard()) == events
        assert status_of(disk / name) == before
    assert listener.heard() == []
    assert listener.program.run("[Path('h').read_text(), os.listdir('sub'), os.path.exists('f')]") == [
        "two\n",
        ["new"],
        False,
    ]


def test_a_watcher_of_one_file_hears_of_its_edit_and_its_end(workspace):
    listener = Listener(workspace.mount({"f": "one\n"}), "f")
    workspace.put({"f": "two\n"})
    assert "modify " in listener.heard()
    (workspace.disk / "f").unlink()
    assert "self " in listener.heard()


def test_a_version_that_is_put_back_is_heard(workspace):
    old = "".join(f"line {number}\n" for number in range(30))
    new = old + "".join(f"added {number}\n" for number in range(10))
    editor = workspace.mount({"f": old}).python("editor")
    editor.read("f")
    workspace.shell("other").run(f"cat f >/dev/null; printf %s '{new}' > f")
    listener = Listener(workspace)
    editor.read("f")
    assert editor.errno(f"os.unlink('f'); Path('t').write_text({old + 'mine'!r}); os.rename('t', 'f')") == "EAGAIN"
    assert [event for event in listener.heard() if event.endswith(" f")] == [
        "delete f",
        "create f",
        "modify f",
        "close f",
    ]
    assert listener.program.read("f") == new


def test_an_open_file_and_its_mapping_show_a_foreign_edit(workspace):
    reader = workspace.mount({"f": "one"}).python()
    assert reader.run("f = open('f', 'rb'); m = mmap.mmap(f.fileno(), 3, prot=1); m[:].decode()") == "one"
    with open(workspace.disk / "f", "r+") as file:
        file.write("two")
    wait_until(lambda: reader.run("m[:].decode()") == "two")


def test_a_name_that_moved_goes_even_if_the_new_one_is_looked_up_first(workspace):
    program = workspace.mount({"f0": "x"}).python()
    program.run(f"disk = {str(workspace.disk)!r}; os.stat('f0')")
    program.run("for n in range(50): os.rename(f'{disk}/f{n}', f'{disk}/f{n + 1}'); os.stat(f'f{n + 1}')")
    wait_until(lambda: program.run("[n for n in range(51) if os.path.exists(f'f{n}')]") == [50])


def test_a_process_goes_on_in_a_folder_that_moved_behind_the_mount(workspace):
    program = workspace.mount({"d/f": "x"}).python(cwd=workspace.mountpoint / "d")
    listener = Listener(workspace)
    (workspace.disk / "d").rename(workspace.disk / "e")
    listener.heard()
    assert program.read("f") == "x"
    assert program.run("os.getcwd()") == str(workspace.mountpoint / "e")


def test_a_folder_that_is_made_anew_behind_the_mount_is_watched_anew(workspace):
    program, folder = workspace.mount({"d/f": "x"}).python(), workspace.disk / "d"
    for round_number in range(5):
        assert not program.run("os.path.exists('d/g')")
        for path in folder.iterdir():
            path.unlink()
        folder.rmdir()
        workspace.put({"d/g": "x" * round_number})
        wait_until(lambda: program.run("os.path.exists('d/g')"))
        (folder / "g").unlink()
        wait_until(lambda: not program.run("os.path.exists('d/g')"))


def test_the_mount_is_right_after_the_queue_of_events_overflows(workspace):
    program = workspace.mount({"d/edited": "1", "d/removed": "1", "a": "", "b": ""}).python()
    look = "[os.path.getsize('d/edited'), os.path.exists('d/removed'), os.path.exists('d/made')]"
    assert program.run(look) == [1, True, False]
    freeze(workspace.daemon.pid)
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
        os.utime(workspace.disk / "ab"[number % 2])
    workspace.put({"d/edited": "22", "d/made": ""})
    (workspace.disk / "d/removed").unlink()
    workspace.daemon.send_signal(signal.SIGCONT)
    wait_until(lambda: program.run(look) == [2, False, True])


@pytest.mark.parametrize("limit", ["max_inotify_watches", "max_inotify_instances"])
def test_the_mount_is_right_without_watches(workspace, limit):
    workspace.put({"d/edited": "1", "d/removed": "1"})
    shell = workspace.shell(cwd=workspace.root)
    shell.replace("unshare --user --map-root-user --mount")
    shell.run(f"echo 0 > /proc/sys/user/{limit} && {CCSFS} mount folder mountpoint")
    look = "cd mountpoint/d; stat -c %s edited; for f in removed made; do test -e $f; echo $?; done; cd ../.."
    assert shell.run(look).split() == ["1", "0", "1"]
    workspace.put({"d/edited": "22", "d/made": ""})
    (workspace.disk / "d/removed").unlink()
    wait_until(lambda: shell.run(look).split() == ["2", "1", "0"])
    assert "cannot be watched" in workspace.log()


def test_an_idle_mount_never_wakes(workspace):
    listener = Listener(workspace.mount({"f": "one"}))
    workspace.put({"f": "two"})
    listener.heard()
    processes = [Path(f"/proc/{pid}/status") for pid in (workspace.daemon.pid, notifier_of(workspace))]

    def switches():
        return [line for status in processes for line in status.read_text().splitlines() if "ctxt_switches" in line]

    def sleeps_through():
        before = switches()
        time.sleep(0.7)
        return switches() == before

    wait_until(sleeps_through)


def test_killing_the_daemon_ends_the_mount_while_a_notice_waits_for_a_lock(workspace):
    """The lock is the folder's, held by a `mkdir` that the stopped daemon never takes."""
    program, notifier = workspace.mount({"f": "x"}).python(), notifier_of(workspace)
    program.run("os.stat('f')")
    freeze(notifier)
    (workspace.disk / "f").unlink()
    wait_until(lambda: not program.run("os.path.exists('f')"))
    assert workspace.ccsfs("status", workspace.mountpoint).returncode == 0  # The notice has been handed over by then.
    program.run("os.stat('.')")
    freeze(workspace.daemon.pid)
    program.send("os.mkdir('d')")
    wait_until(lambda: Path(f"/proc/{program.pid}/wchan").read_text() == "request_wait_answer")
    os.kill(notifier, signal.SIGCONT)
    wait_until(lambda: "D" in thread_states(notifier))
    workspace.kill()
    assert program.receive()[1] in ("ENOTCONN", "ECONNABORTED")
    wait_until(lambda: has_ended(notifier))


def test_the_mount_stays_fresh_without_its_notifier(workspace):
    workspace.expect_in_log("the notifier failed")
    program, notifier = workspace.mount().python(), notifier_of(workspace)
    os.kill(notifier, signal.SIGKILL)
    wait_until(lambda: has_ended(notifier))
    for name in "fg":
        assert not program.run(f"os.path.exists({name!r})")
        workspace.put({name: "x"})
        wait_until(lambda name=name: program.run(f"os.path.exists({name!r})"))


def test_the_notifier_does_nothing_to_a_folder_that_is_not_the_mount(tmp_path):
    (tmp_path / "f").write_text("x")
    with pytest.raises(OSError):  # The folder has no such attribute as the mount proves itself with.
        notifier_child._raise_events(bytes(tmp_path), b"secret", b"f", 0o100000, ["remove"])
    assert (tmp_path / "f").read_text() == "x"


SAVE_BY_DAEMON = """
import signal, sys, trio
from ccsfs.cli import main; from ccsfs.workspace.kernel import cache
run = cache.KernelCache.run
async def change_at_signal(cache):
    with trio.open_signal_receiver(signal.SIGUSR1) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run, cache)
            print("ready", flush=True)
            async for _ in signals:
                exec(sys.stdin.readline())
                cache.changed(sys.stdin.readline().strip().encode())
                await cache.fresh()
                print("fresh", flush=True)
cache.KernelCache.run = change_at_signal
main(["mount", "--foreground", *sys.argv[1:]])
"""


def test_what_the_daemon_changes_itself_shows_at_once_and_is_heard(workspace):
    workspace.put({"f": "one"})
    workspace.state_folder.mkdir(parents=True)
    command = [sys.executable, "-P", "-c", SAVE_BY_DAEMON, workspace.folder, workspace.mountpoint]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    daemon = subprocess.Popen(command, env=workspace.environment, **pipes)
    workspace.daemon = Daemon(daemon)
    assert daemon.stdout.readline() == "ready\n"
    listener = Listener(workspace)
    look = "os.path.exists({0!r}) and [os.path.getsize({0!r}), Path({0!r}).read_text()]"
    for name, change, expected, event in [
        ("f", "write_text('three')", [5, "three"], "modify f"),
        ("g", "write_text('new')", [3, "new"], "modify g"),
        ("f", "unlink()", False, "delete f"),
    ]:
        listener.program.run(look.format(name))
        daemon.stdin.write(f"import pathlib; pathlib.Path({str(workspace.folder / name)!r}).{change}\n{name}\n")
        workspace.daemon.send_signal(signal.SIGUSR1)
        assert daemon.stdout.readline() == "fresh\n"
        assert listener.program.run(look.format(name)) == expected
        assert listener.heard().count(event) == 1
