"""The size of the state, and expiry, through a mount."""

import contextlib
import os
import random
import sqlite3
import time

from harness import wait_until

from coordinator.state.contents import digest_of
from coordinator.store.sqlite import chains

EDITS = """
import random
chance = random.Random(1)
data = bytearray(chance.randbytes(50 << 10).hex().encode())
for number in range(1000):
    at = chance.randrange(len(data) - 20)
    data[at : at + 20] = chance.randbytes(10).hex().encode()
    Path({name!r}).write_bytes(data)
    os.rename({name!r}, "big")
"""


def state_bytes(workspace):
    return sum(file.lstat().st_blocks * 512 for file in workspace.state_folder.iterdir())


def database(workspace):
    return contextlib.closing(sqlite3.connect(workspace.state_folder / "state.db"))


def kept(workspace, *texts):
    with database(workspace) as db:
        db.execute("BEGIN")
        return [text for text in texts if chains.read(db, digest_of(text.encode())) == text.encode()]


def assert_all_edits_read_back(workspace):
    with database(workspace) as db:
        digests = {digest for (digest,) in db.execute("SELECT digest FROM journal WHERE size > 0")}
        assert len(digests) == 1000
        assert all(digest_of(chains.read(db, digest)) == digest for digest in digests)


def test_a_thousand_edits_soon_take_under_5_mib(workspace):
    workspace.mount().python().run(EDITS.format(name="big.new"))
    wait_until(lambda: state_bytes(workspace) < 5 << 20, 30)
    assert_all_edits_read_back(workspace)


def test_and_so_they_do_when_the_mount_ends_at_once(workspace):
    workspace.mount().python().run(EDITS.format(name="big"))
    workspace.stop()
    assert state_bytes(workspace) < 5 << 20
    assert_all_edits_read_back(workspace)


def test_a_version_expires_on_an_idle_mount_unless_it_is_in_view(workspace):
    workspace.mount({"ccsfs.toml": '[history]\nkeep = "2s"', "notes": "seen"})
    reader, writer = workspace.python(), workspace.python()
    reader.read("notes")
    writer.read("notes")
    for text in "passing", "present":
        assert writer.write("notes", text) is None
    wait_until(lambda: kept(workspace, "passing") == ["passing"])
    wait_until(lambda: kept(workspace, "seen", "passing", "present") == ["seen", "present"], 15)
    assert reader.write("notes", "stale") == "EAGAIN"


def test_what_expired_while_unmounted_goes_after_the_next_mount(workspace):
    workspace.mount().shell().run("echo old > notes; echo new > notes")
    workspace.stop()
    with database(workspace) as db, db:
        db.execute("UPDATE journal SET time = time - 8 * 24 * 3600")
    workspace.remount()
    wait_until(lambda: kept(workspace, "old\n", "new\n") == ["new\n"], 15)


def test_of_a_transaction_only_the_guarded_files_stay_for_good(workspace):
    shell = workspace.mount({".gitignore": "out/\n"}, git=True).shell()
    shell.run("ccsfs txn -- sh -c 'mkdir out node_modules; echo lib >node_modules/a; echo key >out/a; echo ours >b'")
    shell.fails("ccsfs txn -- sh -c 'truncate -s 17M big; false'")
    workspace.stop()
    with database(workspace) as db, db:
        db.execute("UPDATE journal SET time = time - 8 * 24 * 3600")
    (set_aside,) = workspace.state_folder.glob("unlanded/*")
    os.utime(set_aside, (0, 0))
    workspace.remount()
    wait_until(lambda: kept(workspace, "lib\n", "key\n", "ours\n") == ["ours\n"], 15)
    assert not set_aside.exists() and workspace.shell().run("cat out/a node_modules/a") == "key\nlib\n"


def test_a_change_whose_past_has_expired_is_not_taken_for_a_creation(workspace):
    workspace.mount({"found": "found\n", "edited": "old\n"}).shell("bob").run("echo made > made")
    workspace.shell("ann").run("cat made; mv found one; mv made two; echo new > edited")
    workspace.stop()
    with database(workspace) as db, db:
        db.execute("UPDATE journal SET time = time - 8 * 24 * 3600")
        db.execute("DELETE FROM views")
    workspace.remount()
    with database(workspace) as db:
        wait_until(lambda: db.execute("SELECT count(*) FROM journal").fetchone() == (3,), 15)
    shell = workspace.shell("bob")
    for command in "diff --agent ann", "undo --agent ann", "restore . --at 9d":
        assert shell.attempt(f"ccsfs {command}").output.count("has expired") == 3
    for path in "one", "edited":
        assert "has expired" in shell.fails(f"ccsfs diff {path}")
    assert shell.run("cat one two edited") == "found\nmade\nnew\n"


def test_a_second_purge_takes_what_the_first_had_to_leave(workspace):
    ann, bob = workspace.mount({"notes": "old\n"}).shell("ann"), workspace.shell("bob")
    ann.run("cat notes")
    bob.run("echo new > notes")
    ann.fails("echo secret > notes.tmp; mv notes.tmp notes")
    assert "also that of notes.tmp" in ann.run("ccsfs purge notes")
    ann.run("rm notes.tmp; ccsfs purge notes")
    assert kept(workspace, "secret\n") == []


def test_the_state_levels_off_at_its_size(workspace):
    workspace.mount({"ccsfs.toml": '[history]\nsize = "1MiB"'})
    versions = [random.Random(number).randbytes(100_000).hex() for number in range(80)]
    writer = workspace.python()
    writer.run("import random")
    writer.run("for n in range(80): Path('data').write_text(random.Random(n).randbytes(100_000).hex())")
    wait_until(lambda: state_bytes(workspace) < 4.5 * 2**20 and kept(workspace, *versions[:65]) == [], 20)
    assert kept(workspace, *versions[-8:]) == versions[-8:]


def test_the_log_is_emptied_after_a_reader_that_was_in_the_way(workspace):
    workspace.mount()
    with database(workspace) as db:
        db.execute("BEGIN")
        db.execute("SELECT * FROM journal").fetchall()
        workspace.python().run("for n in range(20): Path('data').write_text(os.urandom(50_000).hex())")
        time.sleep(2)
        assert (workspace.state_folder / "state.db-wal").stat().st_size > 1 << 20
    wait_until(lambda: (workspace.state_folder / "state.db-wal").stat().st_size < 512 << 10, 10)


def test_a_clock_that_jumps_ahead_prunes_nothing_and_lets_no_stale_write_through(workspace):
    jumped, pruned = workspace.outside / "jumped", workspace.outside / "pruned"
    patch = f"""
import os, time
from coordinator.state import retention
real, prune = time.time, retention.prune
time.time = lambda: real() + 8 * 24 * 3600 * os.path.exists("{jumped}")
def noted(*arguments):
    has_jumped = os.path.exists("{jumped}")
    result = yield from prune(*arguments)
    if has_jumped:
        open("{pruned}", "w").close()
    return result
retention.prune = noted
"""
    with workspace.patched_daemon(patch):
        workspace.mount({"plan": "one\n"})
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    ann.run("cat plan")
    bob.run("echo two > plan; echo old > gone; rm gone; echo work > new; ccsfs log")
    jumped.touch()
    assert "changed since" in ann.fails("echo stale > plan")
    assert "bob" in ann.fails("echo unread > new")
    wait_until(lambda: ann.run("ccsfs log") and pruned.exists(), 30)
    assert bob.run("ccsfs show plan@1; ccsfs show gone@1") == "one\nold\n"
