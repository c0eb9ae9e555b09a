"""Saves, open files, mappings and locks work as on a disk."""

import os

import pytest
from harness import wait_until

MIB = 1 << 20
TEXT = "".join(f"line {number}\n" for number in range(1000))


def settle(workspace):
    """A `release` is served before any later request."""
    workspace.shell().run("stat -f .")


def test_a_save_keeps_inode_mode_and_links(workspace):
    workspace.put({"f": "one\n"})
    (workspace.disk / "f").chmod(0o751)
    os.link(workspace.disk / "f", workspace.disk / "g")
    before = (workspace.disk / "f").stat()
    workspace.mount().shell().run("echo second > f")
    assert (workspace.disk / "f").stat()[:4] == before[:4]
    assert workspace.on_disk("g") == "second\n"


@pytest.mark.parametrize(
    "save",
    [
        "Path('f').write_text('two'); s = os.stat('f')",
        "f = open('f', 'wb', 0); f.write(b'two'); s = os.fstat(f.fileno()); time.sleep(0.02); f.close()",
        "f = open('f', 'r+b', 0); f.write(b't'); s = os.fstat(f.fileno()); time.sleep(0.02); f.close()",
        "f = open('f', 'wb', 0); s = os.fstat(f.fileno()); time.sleep(0.02); f.close()",
        "f = open('f', 'wb', 0); f.write(b'two'); os.utime('f', (5, 5)); f.close(); s = os.stat('f'); assert s[8] == 5",
        "os.system(': > f'); s = os.stat('f')",
        "os.system('cp -p old f'); s = os.stat('old')",
        "os.truncate('f', 2); s = os.stat('f')",
    ],
)
def test_the_mtime_does_not_move_after_close(workspace, save):
    program = workspace.mount({"f": "one\n", "old": "older\n"}).python()
    seen = program.run(f"{save}; s.st_mtime_ns")
    settle(workspace)
    assert program.run("os.stat('f').st_mtime_ns") == (workspace.disk / "f").stat().st_mtime_ns == seen


@pytest.mark.parametrize("mode", ["r+b", "w+b"])
@pytest.mark.parametrize("end", ["os.unlink('f')", "os.rename('g', 'f')"])
def test_an_open_file_outlives_its_name(workspace, mode, end):
    program = workspace.mount({"f": "one", "g": "other"}).python()
    program.run(f"f = open('f', {mode!r}, 0); fd = f.fileno(); f.write(b'two'); {end}; f.write(b' more')")
    program.run("os.fchmod(fd, 0o600); os.fsync(fd); s = os.fstat(fd)")
    assert program.run("[s.st_nlink, s.st_size, s.st_mode & 0o777]") == [0, 8, 0o600]
    assert program.run("open(f'/proc/self/fd/{fd}').read()") == "two more"
    program.run("f.close()")
    assert workspace.on_disk("f") == (None if "unlink" in end else "other")


def test_an_open_file_outlives_a_foreign_removal(workspace):
    program = workspace.mount({"f": "one"}).python()
    program.run("f = open('f')")
    (workspace.disk / "f").unlink()
    wait_until(lambda: not program.run("os.path.exists('f')"))
    assert program.run("[f.read(), open(f'/proc/self/fd/{f.fileno()}').read()]") == ["one", "one"]


def test_a_save_follows_its_folder(workspace):
    program = workspace.mount({"d/f": "one"}).python()
    program.run("f = open('d/f', 'wb', 0); f.write(b'two'); os.rename('d', 'e'); f.write(b' more'); f.close()")
    assert workspace.on_disk("e/f") == "two more"


@pytest.mark.parametrize("content", [TEXT, "\0" + TEXT], ids=["text", "binary"])
def test_two_processes_share_a_mapping_and_write_after_close(workspace, content):
    alice, bob = workspace.mount({"f": content}).python("alice"), workspace.python("bob")
    for program in alice, bob:
        # Python's own mapping keeps a duplicate of the descriptor, which is closed here too.
        program.run("fd = os.open('f', os.O_RDWR); m = mmap.mmap(fd, 0); os.closerange(fd, fd + 2)")
    expected = bytearray(content.encode())
    for turn, (writer, reader) in enumerate([(alice, bob), (bob, alice)] * 2):
        at = 10 + 2000 * turn
        expected[at : at + 4] = b"turn"
        writer.run(f"m[{at}:{at + 4}] = b'turn'; m.flush()")
        assert reader.run(f"m[{at}:{at + 4}].decode()") == "turn"
    expected[20:24] = b"last"
    alice.run("m[20:24] = b'last'; m.close()")
    bob.run("m.close()")
    workspace.assert_on_disk("f", expected.decode())


def test_a_mapping_of_a_handle_that_appends_writes_in_place(workspace):
    program = workspace.mount({"f": TEXT}).python()
    program.run("f = open('f', 'a+b', 0); f.write(b'1'); m = mmap.mmap(f.fileno(), 0)")
    program.run("m[:4] = b'LINE'; m[-1:] = b'2'; m.close(); f.write(b'3'); f.close()")
    workspace.assert_on_disk("f", "LINE" + TEXT[4:] + "23")


def test_msync_puts_a_text_file_on_the_disk(workspace):
    program = workspace.mount({"f": TEXT}).python()
    program.run("f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:4] = b'LINE'; m.flush()")
    assert workspace.on_disk("f") == "LINE" + TEXT[4:]


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_excludes_until_its_holder_ends(workspace, lock):
    alice, bob = workspace.mount({"f": "one"}).python("alice"), workspace.python("bob")
    take = f"f = open('f', 'r+'); fcntl.{lock}(f, fcntl.LOCK_EX | fcntl.LOCK_NB)"
    alice.run(take)
    assert bob.errno(take) == "EAGAIN"
    alice.end()
    assert bob.errno(take) is None


def test_shells_take_turns_under_a_lock_file(workspace):
    workspace.mount({"count": "0\n"})
    shells = [workspace.shell(name) for name in ("alice", "bob", "carol")]
    for shell in shells:
        shell.send("for _ in {1..8}; do (flock 9; read n < count; echo $((n + 1)) > count) 9>lock; done")
    assert [shell.receive() for shell in shells] == [(0, "")] * 3
    workspace.assert_on_disk("count", "24\n")


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_lasting_handles_take_turns_under_a_lock(workspace, lock):
    workspace.mount({"count": "0"})
    programs = [workspace.python(name) for name in ("alice", "bob")]
    for program in programs:
        program.run("fd = os.open('count', os.O_RDWR)")
    for program in programs:
        program.send(f"""for _ in range(60):
            fcntl.{lock}(fd, fcntl.LOCK_EX)
            os.pwrite(fd, b'%d' % (int(os.pread(fd, 10, 0)) + 1), 0)
            fcntl.{lock}(fd, fcntl.LOCK_UN)
            time.sleep(0.001)""")
    assert [program.receive() for program in programs] == [(None, None)] * 2
    workspace.end_actors()
    workspace.assert_on_disk("count", "120")


@pytest.mark.parametrize("size", [8 * MIB, 64 * MIB])
@pytest.mark.parametrize("before", [None, "text\n", "dense\n" * 200_000], ids=["new", "small", "dense"])
def test_sparse_files_stay_sparse(workspace, before, size):
    program = workspace.mount({"f": before} if before else {}).python()
    program.run(f"f = open('f', 'wb', 0); f.write(b'a'); f.seek({size // 8}); f.write(b'b'); f.truncate({size})")
    program.run("f.close(); f = open('f', 'r+b', 0); f.write(b'c'); f.close()")
    assert (workspace.disk / "f").read_bytes() == b"c" + bytes(size // 8 - 1) + b"b" + bytes(size - size // 8 - 1)
    assert program.run("os.stat('f').st_blocks") * 512 < MIB // 4


def test_a_database_handle_writes_after_a_truncation_that_is_still_staged(workspace):
    program = workspace.mount({"f": b"\0old"}).python()
    program.run("fd = os.open('f', os.O_RDWR); os.pwrite(fd, b'O', 1); f = open('f', 'wb'); os.pwrite(fd, b'new', 0)")
    program.run("f.close(); os.close(fd)")
    workspace.assert_on_disk("f", "new")


def test_a_truncation_to_the_old_size_cuts_what_is_staged(workspace):
    program = workspace.mount({"f": "one"}).python()
    program.run("f = open('f', 'wb', 0); f.write(b'longer'); os.truncate('f', 3); f.close()")
    workspace.assert_on_disk("f", "lon")


def test_a_program_that_reads_a_derived_file_while_it_writes_it_is_not_stale(workspace):
    program = workspace.mount({"f.o": "one"}).python()
    program.run("f = open('f.o', 'ab', 0); Path('f.o').read_text(); f.write(b' two'); f.close()")
    assert program.write("f.o", "three") is None


def test_a_save_survives_its_folders_move_to_an_untouched_place(workspace):
    program = workspace.mount({"d/f": "one", "node_modules/x": ""}).python()
    program.run("f = open('d/f', 'wb', 0); f.write(b'two'); os.rename('d', 'node_modules/d')")
    program.run("os.rename('node_modules/d/f', 'node_modules/g'); f.write(b' more'); f.close()")
    assert workspace.on_disk("node_modules/g") == "two more"
