"""Stale saves through a real mount: which call fails, what is left, and what the process is told."""

import os
import pty
import socket
import subprocess
import tty

import pytest
from harness import PYTHON

WAYS = [
    "printf 'ours\\n' > {f}",
    "printf 'ours\\n' | dd of={f} status=none",
    "printf 'ours\\n' | dd of={f} conv=notrunc status=none",
    "cp --remove-destination {new} {f}",
    "cp -b {new} {f}",
    "ln -sf /dev/null {f}",
    "tar -C {outside} -c new | tar -x --transform s/new/{f}/",
    "truncate -s 2 {f}",
    "rm {f}",
    "mv {f} elsewhere",
    f"{PYTHON} -c 'import os; os.truncate(\"{{f}}\", 0)'",
    'node -e \'fs.writeFileSync("{f}", "ours")\'',
]


@pytest.fixture
def behind(workspace):
    """A shell whose view of `notes` is stale."""
    workspace.mount({"notes": "old\n"})
    ours, theirs = workspace.shell("ours"), workspace.shell("theirs")
    ours.run("cat notes")
    theirs.run("echo newer > notes")
    return ours


def test_no_tool_gets_round_a_stale_view(workspace):
    names = [f"file{n}" for n in range(len(WAYS))]
    workspace.mount(dict.fromkeys(names, "old\n"))
    (workspace.outside / "new").write_text("ours\n")
    ours, theirs = workspace.shell(), workspace.shell()
    for name, way in zip(names, WAYS, strict=True):
        command = way.format(f=name, new=workspace.outside / "new", outside=workspace.outside)
        ours.run(f"cat {name}")
        theirs.run(f"echo newer > {name}")
        assert f"ccsfs: {name} changed since you read it (v1 to v2, by bash:{theirs.pid}," in ours.fails(command)
        assert workspace.on_disk(name) == "newer\n", way
        ours.run(f"cat {name} && {command}")


def test_a_refused_handle_stays_refused_and_the_size_is_right(workspace, behind):
    program = workspace.python()
    program.run("Path('notes').read_text(); fd = os.open('notes', os.O_WRONLY)")
    behind.run("cat notes; echo the newest > notes")
    assert program.errno("os.ftruncate(fd, 0)") == "EAGAIN"
    assert program.read("notes") == "the newest\n"
    assert program.errno("os.write(fd, b'x')") == "ESTALE"
    assert behind.run("stat -c %s notes; cat notes") == "11\nthe newest\n"


@pytest.mark.parametrize("tries", [1, 2])
def test_the_bytes_of_a_refused_write_do_not_stay_in_the_kernels_cache(workspace, behind, tries):
    program, reader = workspace.python(), workspace.python()
    program.run("Path('notes').read_text(); fd = os.open('notes', os.O_WRONLY)")
    behind.run("cat notes; echo the newest > notes; sleep 0.05")
    reader.run("held = os.open('notes', os.O_RDONLY)")
    for _ in range(tries):
        assert reader.read("notes") == "the newest\n"
        assert program.errno("os.write(fd, b'x')") == "ESTALE"
    assert reader.run("os.pread(held, 99, 0).decode()") == reader.read("notes") == "the newest\n"


def test_a_write_to_a_file_that_another_has_replaced_fails(workspace):
    workspace.mount({"notes": "old\n"})
    ours, theirs = workspace.python(), workspace.python()
    ours.run("fd = os.open('notes', os.O_RDWR); os.read(fd, 9)")
    assert theirs.replace("notes", "newer\n") is None
    assert ours.errno("os.pwrite(fd, b'ours', 0)") == "ESTALE"


def test_a_rename_of_equal_bytes_is_stale_too(workspace):
    workspace.mount({"count": "1"})
    one, two = workspace.python(), workspace.python()
    assert one.read("count") == two.read("count") == "1"
    assert [one.replace("count", "2"), two.replace("count", "2")] == [None, "EAGAIN"]


def test_a_foreign_edit_in_the_middle_of_a_save_survives(workspace):
    workspace.mount({"notes": "old\n"})
    program = workspace.python()
    program.run("f = open('notes', 'w'); f.write('ours'); f.flush()")
    workspace.put({"notes": "foreign\n"})
    assert program.errno("f.close()") == "ESTALE"
    assert program.read("notes") == workspace.on_disk("notes") == "foreign\n"


def test_a_file_made_behind_the_mount_is_somebodys_work(workspace):
    workspace.mount({"before": "old\n"})
    workspace.put({"after": "foreign\n"})
    workspace.put({"copied": "foreign\n"})
    os.utime(workspace.disk / "copied", (1, 1))
    (workspace.disk / "before").chmod(0o600)
    shell = workspace.shell()
    assert "by foreign" in shell.fails("rm after")
    assert "by foreign" in shell.fails("rm copied")
    shell.run("rm before; cat after; rm after")


def test_force_replaces_anything(workspace, behind):
    behind.run("ccsfs run --force -- env -i /bin/sh -c 'echo forced > notes'")
    assert workspace.on_disk("notes") == "forced\n"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("f.truncate(0)", "EAGAIN"),
        ("os.fsync(f.fileno()); f.truncate(0)", "EAGAIN"),
        ("m = mmap.mmap(f.fileno(), 0); m[:4] = b'ours'; m.flush()", "ESTALE"),
    ],
    ids=range(3),
)
def test_an_append_lets_no_stale_change_through_the_same_handle(workspace, change, code):
    workspace.mount({"log": "old\n"})
    program = workspace.python()
    program.read("log")
    workspace.python().write("log", "theirs\n")
    program.run("f = open('log', 'a+b', 0); f.write(b'more\\n')")
    assert program.errno(change) == code
    assert workspace.on_disk("log") == "theirs\nmore\n"


def test_an_append_does_not_make_anothers_work_ones_own(workspace):
    workspace.mount()
    ours, theirs = workspace.shell(), workspace.shell()
    theirs.run("echo theirs > log")
    ours.run("echo ours >> log")
    assert "work that you have not read" in ours.fails("echo gone > log")


def test_moving_anothers_work_does_not_show_it(workspace):
    workspace.mount({"ours": "old\n"})
    ours, theirs = workspace.shell(), workspace.shell()
    theirs.run("echo theirs > one; echo theirs > two")
    ours.run("mv one moved; mv two ours")
    ours.fails("rm moved")
    ours.fails("rm ours")


def test_a_file_too_big_to_hash_is_guarded_by_its_stamp(workspace):
    workspace.mount({"big": b"x" * (17 << 20)})
    ours, theirs = workspace.shell(), workspace.shell()
    ours.run("head -c 1 big")
    theirs.run("chmod 600 big; touch big")
    ours.run("head -c 18000000 /dev/zero > big")
    theirs.run("echo more >> big")
    ours.fails("echo small > big")
    assert (workspace.disk / "big").stat().st_size == 18_000_005


def test_git_is_told_how_to_discard_work(workspace):
    workspace.mount({"app.py": "old\n"}, git=True)
    workspace.shell().run("echo uncommitted > app.py")
    person = workspace.shell()
    said = person.fails("git checkout -- app.py")
    assert "has changed nothing" in said
    assert "ccsfs run --force" in said
    person.run("ccsfs run --force -- git checkout -- app.py")
    assert workspace.on_disk("app.py") == "old\n"


class TestTheLineOnStderr:
    @pytest.fixture
    def refuse(self, workspace):
        workspace.mount()
        workspace.shell("theirs").run("echo theirs > 'a\x1b[2J'")

        def refuse(stderr):
            script = ["sh", "-c", "exec python -c 'import os\ntry: os.unlink(\"a\x1b[2J\")\nexcept OSError: exit(3)'"]
            done = subprocess.run(script, cwd=workspace.mountpoint, env=workspace.environment, stderr=stderr)
            assert done.returncode == 3
            return done.stderr

        return refuse

    def test_reaches_a_pipe_as_plain_text(self, refuse):
        assert refuse(subprocess.PIPE).startswith(b"ccsfs: a\\x1b[2J holds uncommitted work")

    def test_reaches_a_socket(self, refuse):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            refuse(theirs)
            assert ours.recv(7, socket.MSG_DONTWAIT) == b"ccsfs: "

    @pytest.mark.parametrize("full_screen", [False, True])
    def test_reaches_a_terminal_only_in_line_mode(self, refuse, full_screen):
        master, slave = pty.openpty()
        if full_screen:
            tty.setraw(slave)
        refuse(slave)
        os.write(slave, b"nothing")
        assert os.read(master, 7) == (b"nothing" if full_screen else b"ccsfs: ")
        os.close(master)
        os.close(slave)

    def test_never_goes_to_a_file(self, workspace, refuse):
        with open(workspace.outside / "errors", "w") as errors:
            refuse(errors)
        assert (workspace.outside / "errors").read_text() == ""

    def test_does_not_wait_for_a_full_pipe(self, refuse):
        ours, theirs = os.pipe()
        os.write(theirs, b"x" * 65536)
        refuse(theirs)
        assert os.read(ours, 1 << 17) == b"x" * 65536
        os.close(ours)
        os.close(theirs)

    def test_can_be_turned_off(self, workspace, refuse):
        workspace.shell().run("echo 'stderr = false' > ccsfs.toml")
        assert refuse(subprocess.PIPE) == b""


def test_opening_a_binary_file_to_read_and_write_shows_nothing(workspace):
    workspace.mount({"image": b"\0old"})
    program = workspace.python()
    program.read("image")
    workspace.shell().run("printf '\\0new' > image")
    assert program.errno("with open('image', 'r+b') as f: f.truncate(0)") == "EAGAIN"
    assert program.errno("with open('image', 'r+b') as f: f.read(); f.truncate(0)") is None
