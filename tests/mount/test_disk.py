"""Names, attributes and special files work as on a disk."""

import os
import stat

import pytest
from harness import CCSFS, wait_until

RENAME = """
import ctypes
def rename(source, target, flags):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, source.encode(), -100, target.encode(), flags):
        raise OSError(ctypes.get_errno(), "rename")
NOREPLACE, EXCHANGE = 1, 2
"""


def test_symlinks(workspace):
    shell = workspace.mount({"f": "one\n"}).shell()
    shell.run("ln -s f s && echo two > s && ln -s /nowhere dangling && ln -sf dangling s && touch -h -d @5 s")
    assert shell.run("cat f; readlink s dangling; stat -c '%F %Y' s") == "two\ndangling\n/nowhere\nsymbolic link 5\n"


def test_modes_and_umask(workspace):
    shell = workspace.mount().shell()
    shell.run("umask 027; touch f g; mkdir d; mkfifo p; umask 0; touch open; chmod 4711 g; mkdir -m 3775 shared")
    assert shell.run("stat -c %a f d p open g shared").split() == ["640", "750", "640", "666", "4711", "3775"]
    assert stat.S_IMODE((workspace.disk / "g").stat().st_mode) == 0o4711


def test_owners(workspace):
    program = workspace.mount({"f": "one"}).python()
    owner = [1234, 5678] if os.geteuid() == 0 else [os.geteuid(), os.getegid()]
    program.run(f"os.chown('f', *{owner}); Path('f').write_text('two')")
    assert program.run("os.stat('f')[4:6]") == list((workspace.disk / "f").stat()[4:6]) == owner


@pytest.mark.parametrize("time_ns", [1_234_567_890_123_456_789, 1, -1_500_000_001, 2**32 * 10**9 + 7])
def test_times_to_the_nanosecond(workspace, time_ns):
    program = workspace.mount({"f": "one", "d/g": ""}).python()
    for name in "f", "d":
        program.run(f"os.utime({name!r}, ns=(5, {time_ns})); s = os.stat({name!r})")
        assert program.run("[s.st_atime_ns, s.st_mtime_ns]") == [5, time_ns]
        assert (workspace.disk / name).stat().st_mtime_ns == time_ns


def test_extended_attributes(workspace):
    program = workspace.mount({"f": "one"}).python()
    program.run("os.setxattr('f', 'user.a', b'\\0\\xff'); Path('f').write_text('two')")
    assert program.run("[os.listxattr('f'), os.getxattr('f', 'user.a').hex()]") == [["user.a"], "00ff"]
    assert program.errno("os.setxattr('f', 'user.a', b'', os.XATTR_CREATE)") == "EEXIST"
    assert program.errno("os.setxattr('f', 'user.b', b'', os.XATTR_REPLACE)") == "ENODATA"
    program.run("os.removexattr('f', 'user.a')")
    assert program.errno("os.getxattr('f', 'user.a')") == "ENODATA"


def test_inode_numbers_are_the_disks_and_last(workspace):
    numbers = "[os.stat(name).st_ino for name in ('d', 'd/f')] + [entry.inode() for entry in os.scandir('d')]"
    workspace.mount({"d/f": "one"})
    folder, file = ((workspace.disk / name).stat().st_ino for name in ("d", "d/f"))
    assert workspace.python().run(numbers) == [folder, file, file]
    workspace.remount()
    assert workspace.python().run(numbers) == [folder, file, file]


def test_a_reused_number_shows_nothing_of_its_last_file(workspace):
    program = workspace.mount().python()
    for number in range(20):
        path = workspace.disk / f"n{number}"
        if number % 3:
            path.write_text(f"{number:03}")
            assert program.read(path.name) == f"{number:03}"
            path.unlink()
        else:
            path.mkdir()
            assert program.run(f"os.listdir({path.name!r})") == []
            path.rmdir()


def test_a_folder_that_reuses_a_number_is_not_the_removed_one(workspace):
    program = workspace.mount().python()
    program.run(f"disk = {str(workspace.disk)!r}")
    program.run("""for n in range(30):
        os.mkdir(f'old{n}'); fd = os.open(f'old{n}', os.O_PATH); os.rmdir(f'{disk}/old{n}')
        os.mkdir(f'new{n}'); Path(f'new{n}/f').touch()
        assert not os.access('f', os.F_OK, dir_fd=fd)""")


def test_a_submount_has_numbers_of_its_own_that_last(workspace):
    shell = workspace.shell(cwd=workspace.root)
    shell.replace("unshare --user --map-root-user --mount")
    shell.run("for d in a b; do mkdir folder/$d; mount -t tmpfs none folder/$d; echo $d > folder/$d/f; done")
    shell.run(f"{CCSFS} mount folder mountpoint")
    numbers = shell.run("stat -c %i mountpoint/{.,a,b,a/f,b/f}").split()
    assert len(set(numbers)) == 5
    assert shell.run("cat mountpoint/?/f; mv mountpoint/a/f mountpoint/g; cat folder/g") == "a\nb\na\n"
    shell.run(f"{CCSFS} unmount mountpoint && {CCSFS} mount folder mountpoint")
    assert shell.run("stat -c %i mountpoint/b/f").split() == numbers[-1:]


def test_a_moved_folder_has_its_new_parent(workspace):
    shell = workspace.mount({"a/d/f": "", "b/g": ""}).shell()
    shell.run("cd a/d && mv ../d ../../b/")
    parent = str((workspace.disk / "b").stat().st_ino)
    assert shell.run("stat -c %i ..").strip() == parent
    assert [parent, ".."] in [line.split() for line in shell.run("ls -ai").splitlines()]
    assert shell.run("pwd -P").strip() == str(workspace.mountpoint / "b/d")


def test_rename_without_replacing(workspace):
    program = workspace.mount({"f": "f", "g": "g", "d/x": "x", "e/y": "y"}).python()
    program.run(RENAME)
    for source, target in "fg", "de", "fd", "df":
        assert program.errno(f"rename({source!r}, {target!r}, NOREPLACE)") == "EEXIST"
    program.run("rename('f', 'h', NOREPLACE); rename('d', 'c', NOREPLACE)")
    assert [workspace.on_disk(name) for name in ("f", "g", "h", "c/x")] == [None, "g", "f", "x"]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [("f", "g", {"f": "g", "g": "f"}), ("d", "e", {"d/y": "y", "e/x": "x"}), ("f", "d", {"d": "f", "f/x": "x"})],
)
def test_exchange(workspace, one, other, expected):
    files = {"f": "f", "g": "g", "d/x": "x", "e/y": "y"}
    program = workspace.mount(files).python()
    program.run(f"{RENAME}\n[Path(name).read_text() for name in {list(files)}]")
    assert program.errno(f"rename({one!r}, 'absent', EXCHANGE)") == "ENOENT"
    program.run(f"rename({one!r}, {other!r}, EXCHANGE)")
    assert {name: workspace.on_disk(name) for name in expected} == expected
    for name in expected:
        assert program.write(name, "saved") is None
        assert program.read(name) == "saved"


def test_fifos_and_sockets(workspace):
    program = workspace.mount().python()
    assert workspace.shell().run("mkfifo p; echo through > p & cat p") == "through\n"
    program.run("from socket import *; server, client = socket(AF_UNIX), socket(AF_UNIX); server.bind('s')")
    assert (
        program.run("server.listen(); client.connect('s'); client.send(b'hi'); server.accept()[0].recv(2)") == "b'hi'"
    )
    assert (workspace.disk / "s").is_socket()
    assert program.run("os.rename('s', 'p'); os.unlink('p'); os.listdir()") == []


def test_names_that_are_not_utf8_are_listed_and_guarded(workspace):
    name = os.fsdecode(b"\xff\n/caf\xe9")
    alice, bob = workspace.mount({name: "one"}, git=True).python("alice"), workspace.python("bob")
    assert alice.run("os.listdir(b'\\xff\\n')[0].hex()") == b"caf\xe9".hex()
    assert alice.read(name) == bob.read(name) == "one"
    assert bob.write(name, "two") is None
    assert alice.write(name, "three") == "EAGAIN"
    workspace.remount()
    assert workspace.python("alice").write(name, "three") == "EAGAIN"


@pytest.mark.parametrize("git", [False, True])
def test_a_path_longer_than_path_max_is_guarded(workspace, git):
    alice, bob = workspace.mount(git=git).python("alice"), workspace.python("bob")
    alice.run("for _ in range(40): os.mkdir('d' * 255); os.chdir('d' * 255)")
    bob.run("for _ in range(40): os.chdir('d' * 255)")
    assert alice.write("f", "one") is None
    assert bob.write("f", "blind") == "EAGAIN"
    assert bob.read("f") == "one"
    assert bob.replace("f", "two") is None
    assert alice.write("f", "three") == "EAGAIN"
    assert alice.errno("os.mkdir('d' * 256)") == "ENAMETOOLONG"
    workspace.shell("bob").run("rm -r ddd*")


def test_statvfs_is_the_disks(workspace):
    found, disk = workspace.mount().python().run("tuple(os.statvfs('.'))"), os.statvfs(workspace.disk)
    assert [found[0], found[1], found[2], found[9]] == [disk.f_bsize, disk.f_frsize, disk.f_blocks, disk.f_namemax]


def test_a_program_runs_as_soon_as_it_is_written(workspace):
    shell = workspace.mount().shell()
    script = "for p in true false true; do cp $(type -P $p) tool; ./tool; echo $?; done"
    assert shell.run(script).split() == ["0", "1", "0"]
    assert shell.run("for n in 1 2; do printf '#!/bin/sh\\necho %s' $n > s; chmod +x s; ./s; done") == "1\n2\n"


def test_a_folder_that_is_removed_while_someone_stands_in_it(workspace):
    program = workspace.mount().python()
    program.run("os.mkdir('d'); os.chdir('d'); os.rmdir('../d'); os.mkdir('../e')")
    assert program.run("[os.listdir(), os.stat('.').st_nlink]") == [[], 0]
    assert program.write("f", "x") == "ENOENT"


def test_a_link_made_behind_the_mount_is_counted(workspace):
    program = workspace.mount({"f": "one"}).python()
    assert program.run("os.stat('f').st_nlink") == 1
    os.link(workspace.disk / "f", workspace.disk / "g")
    wait_until(lambda: program.run("os.stat('f').st_nlink") == 2)


def test_a_file_opens_for_neither_reading_nor_writing(workspace):
    workspace.mount({"notes": "text\n"})
    assert workspace.python().errno("os.close(os.open('notes', os.O_WRONLY | os.O_RDWR))") is None
