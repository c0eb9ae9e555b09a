"""The mount outlives its daemon, whether that dies, hangs or is restarted."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from forking import KEEPS_ON
from harness import NO_STREAMS, freeze, wait_until
from users import become_ordinary

NO_SLOW_SAVES = "from coordinator import tuning; tuning.STAGED_SECONDS = 3600.0"


@pytest.fixture
def kept(workspace):
    workspace.expect_in_log("the daemon has died|has not answered")

    def mount(files, patch="", **how):
        with workspace.patched_daemon(f"{KEEPS_ON}{NO_STREAMS}\n{NO_SLOW_SAVES}\n{patch}"):
            return workspace.mount(files, **how)

    return mount


def status(workspace):
    return json.loads(workspace.ccsfs("status", "--json", workspace.mountpoint).stdout)


def crash(workspace, meanwhile=lambda: None):
    """`meanwhile` runs while there is no daemon."""
    old, keeper = workspace.daemon.pid, workspace.daemon.keeper.pid
    freeze(keeper)
    os.kill(old, signal.SIGKILL)
    meanwhile()
    os.kill(keeper, signal.SIGCONT)
    wait_until(lambda: workspace.daemon.pid not in (None, old), 30)


def restart(workspace):
    old, result = workspace.daemon.pid, workspace.ccsfs("restart", workspace.mountpoint)
    assert result.returncode == 0, result.stderr
    assert f"process {workspace.daemon.pid} " in result.stdout and workspace.daemon.pid != old


@pytest.mark.parametrize("replace", [crash, restart])
def test_shells_readers_and_writers_go_on(kept, replace):
    files = {"d/e/plan.md": "one\n", "big": "x" * 300_000, "gone": "y" * 300_000, "log.md": "1\n"}
    workspace = kept(files | {f"many/{number:040}": "" for number in range(900)}, in_place=True)
    stale, peer, program = workspace.shell("stale"), workspace.shell("peer"), workspace.python("program")
    stale.run("cd d/e; cat plan.md")
    peer.run("cd d; sed -i s/one/two/ e/plan.md")
    program.run(
        "big, gone = open('big', 'rb', 0), open('gone', 'rb', 0); os.unlink('gone')\n"
        "log = open('log.md', 'a', 1); log.write('2\\n')\n"
        "new = open('new.md', 'w'); new.write('begun\\n'); new.flush()\n"
        "db = sqlite3.connect('a.db', isolation_level=None); db.execute('pragma journal_mode=wal')\n"
        "db.execute('create table t(x)')\n"
        "listing = os.scandir('many'); names = [next(listing).name for _ in range(10)]\n"
        "[os.unlink('many/' + name) for name in names]"
    )
    for _ in range(2):
        replace(workspace)
    assert "changed since" in stale.fails("echo mine > plan.md")
    assert stale.run("cat plan.md; echo mine > plan.md; pwd -P; ls ..") == f"two\n{workspace.folder}/d/e\ne\n"
    assert program.run("[len(big.read()), len(gone.read()), os.fstat(gone.fileno()).st_nlink]") == [300_000, 300_000, 0]
    assert program.run("names += [one.name for one in listing]; [len(names), len(set(names))]") == [900, 900]
    program.run("log.write('3\\n'); log.close(); new.write('ended\\n'); new.close()")
    assert program.run("db.execute('insert into t values (1)'); db.execute('select * from t').fetchall()") == [[1]]
    assert (workspace.on_disk("log.md"), workspace.on_disk("new.md")) == ("1\n2\n3\n", "begun\nended\n")
    report = status(workspace)
    assert report["foreign_edits"] == []
    assert report["daemon"] == {"pid": workspace.daemon.pid, "keeper": workspace.daemon.keeper.pid, "restarts": 2}


def test_a_save_that_a_crash_cuts_short_fails_and_leaves_the_last_version(kept):
    workspace = kept({"plan.md": "the whole version\n"})
    writer = workspace.python("a")
    writer.run("Path('plan.md').read_text(); fd = os.open('plan.md', os.O_WRONLY | os.O_TRUNC); os.write(fd, b'half')")
    crash(workspace)
    (reader := workspace.python("b")).send("Path('plan.md').read_text()")
    assert writer.errno("os.write(fd, b' and the rest')") == writer.errno("os.close(fd)") == "EIO"
    assert reader.receive() == ("the whole version\n", None)
    assert "plan.md was not saved" in writer.stderr()
    assert workspace.on_disk("plan.md") == "the whole version\n"
    assert writer.write("plan.md", "again\n") is None


def test_a_reader_just_after_a_lost_save_is_not_held_to_the_kernels_size(kept):
    patch = "from ccsfs.workspace.kernel import cache; cache._WRONG_SIZE_SECONDS = 3600"
    workspace = kept({"plan.md": "one\n", "other.md": "two\n"}, patch)
    writer, reader = workspace.python(), workspace.python()
    writer.run("Path('plan.md').read_text(); fd = os.open('plan.md', os.O_WRONLY | os.O_TRUNC)")
    crash(workspace)
    assert writer.errno("os.write(fd, b'x')") == writer.errno("os.close(fd)") == "EIO"
    assert reader.read("plan.md") == "one\n"
    mapping = "mmap.mmap(os.open({!r}, os.O_RDONLY), 0, prot=mmap.PROT_READ).close()"
    assert reader.errno(mapping.format("plan.md")) == "ENODEV"  # It has no pages.
    reader.run(mapping.format("other.md"))


def test_calls_wait_for_the_next_daemon_which_sees_what_changed_meanwhile(kept):
    workspace = kept({"d/changed": "one\n", "d/removed": "x", "d/later": "x"}, in_place=True)
    program, early = workspace.python("a"), workspace.python("b")
    look = "[sorted(os.listdir('d')), *(os.path.exists(n) and os.path.getsize(n) for n in names)]"
    program.run(f"names = 'd/changed', 'd/removed', 'd/new', 'd/later', 'd/latest'; {look}")

    def meanwhile():
        workspace.put({"d/changed": "longer\n", "d/new": "n", "ccsfs.toml": "a mistake"})
        (workspace.disk / "d/removed").unlink()
        early.send("Path('d/changed').write_text('unread')")

    workspace.expect_in_log("The last good settings stay")
    crash(workspace, meanwhile)
    assert early.receive()[1] == "EAGAIN"
    wait_until(lambda: program.run(look) == [["changed", "later", "new"], 7, False, 1, 1, False], 20)
    workspace.put({"d/later": "xyz", "d/latest": "ab"})
    wait_until(lambda: program.run(look) == [["changed", "later", "latest", "new"], 7, False, 1, 3, 2], 20)


def test_a_restart_fails_no_call_and_no_waiting_command(kept):
    workspace = kept({"a": "0", "b": "0", "c": "0"})
    workers, waiting = {name: workspace.python(name) for name in "ab"}, workspace.shell("waiting")
    waiting.run("cat c")
    waiting.send("ccsfs inbox --timeout 10m")
    for name, worker in workers.items():
        worker.send(
            "count = 0\n"
            f"while not os.path.exists({str(workspace.outside / 'enough')!r}):\n"
            f"    Path('{name}').write_text(str(count := int(Path('{name}').read_text()) + 1)); os.listdir()\n"
            f"    fd = os.open('{name}.new', os.O_CREAT | os.O_WRONLY, 0o444); time.sleep(0.02); os.write(fd, b'x')\n"
            f"    os.close(fd); os.unlink('{name}.new')\n"
            "count"
        )
    wait_until(lambda: all(workspace.on_disk(name) not in ("", "0") for name in workers), 30)
    restart(workspace)
    (workspace.outside / "enough").touch()
    for name, worker in workers.items():
        count, error = worker.receive()
        assert (str(count), error) == (workspace.on_disk(name), None)
    workspace.shell("a").run("cat c; echo hello > c")
    assert (outcome := waiting.receive()).code == 0 and "c " in outcome.output


def test_a_restart_gives_way_to_a_save_that_does_not_end(kept):
    workspace = kept({"plan.md": "one\n"}, "from ccsfs.daemon import handover; handover.PATIENCE_SECONDS = 0.1")
    writer, old = workspace.python("slow"), workspace.daemon.pid
    writer.run("Path('plan.md').read_text(); f = open('plan.md', 'w')")
    assert "slow is still saving plan.md" in workspace.ccsfs("restart", workspace.mountpoint).stderr
    writer.run("f.write('two'); f.close()")
    assert (workspace.daemon.pid, workspace.on_disk("plan.md")) == (old, "two")


def test_a_restart_comes_through_writers_that_always_wait_for_each_other(kept):
    workspace = kept({"count": "0"})
    workers = [workspace.python(f"w{number}") for number in range(5)]
    for worker in workers:
        worker.send(
            "saved = 0\n"
            f"while not os.path.exists({str(workspace.outside / 'enough')!r}):\n"
            "    try:\n"
            "        text = Path('count').read_text()\n"
            "        with open('count', 'w') as file: time.sleep(0.02); file.write(str(int(text) + 1))\n"
            "        saved += 1\n"
            "    except BlockingIOError: pass\n"
            "saved"
        )
    wait_until(lambda: int(workspace.on_disk("count") or 0) > 5, 30)
    restart(workspace)
    (workspace.outside / "enough").touch()
    counts, errors = zip(*(worker.receive() for worker in workers), strict=True)
    assert errors == (None,) * 5 and str(sum(counts)) == workspace.on_disk("count")


@pytest.mark.parametrize("patch", ["", "Watcher.catch_up = lambda _: trio.sleep_forever()"])
def test_a_view_holds_for_a_hard_link_that_is_first_looked_up_after_a_crash(kept, workspace, patch):
    workspace.put({"one/a": "first\n", "two/other": ""})
    os.link(workspace.disk / "one/a", workspace.disk / "two/b")
    kept({}, f"import trio; from ccsfs.workspace.kernel.watcher import Watcher; {patch}")
    alice, bob = workspace.python("alice"), workspace.python("bob")
    alice.read("one/a")
    bob.read("one/a")
    assert bob.write("one/a", "bob's\n") is None
    crash(workspace)
    status(workspace)
    workspace.shell().attempt(f"mount -i -o remount {workspace.mountpoint}")  # The kernel forgets its unused names.
    assert (alice.write("two/b", "x"), bob.write("two/b", "more\n")) == ("EAGAIN", None)


def test_a_rewrite_waits_for_a_reader_of_the_last_daemon(kept):
    workspace = kept({"plan.md": "one\n"})
    reader, writer = workspace.python("reader"), workspace.python("writer")
    writer.read("plan.md")
    reader.run("file = open('plan.md')")
    crash(workspace)
    writer.send("Path('plan.md').write_text('two')")
    wait_until(lambda: Path(f"/proc/{writer.process.pid}/wchan").read_text() == "request_wait_answer", 20)
    status(workspace)
    assert reader.run("text = file.read(); file.close(); text") == "one\n"
    assert writer.receive() == (3, None)


def test_what_reached_the_disk_just_before_the_death_is_no_foreign_edit(kept):
    patch = """
import os
from ccsfs.workspace.handles import Handle
def write_through(self, offset, data, real=Handle.write_through):
    return real(self, offset, data) if data != b"last\\n" else (real(self, offset, data), os._exit(9))
def of(node, *rest, real=Handle.of):
    return os._exit(9) if node.name == b"new.md" and node.lookups == 0 else real(node, *rest)
Handle.write_through, Handle.of = write_through, staticmethod(of)
"""
    workspace = kept({"log.md": "first\n"}, patch)
    writer = workspace.python("a")
    writer.run("Path('log.md').read_text(); fd = os.open('log.md', os.O_WRONLY | os.O_APPEND)")
    assert writer.errno("os.write(fd, b'last\\n')") == writer.errno("open('new.md', 'w')") == "ECONNABORTED"
    wait_until((workspace.mountpoint / "new.md").exists)  # The kernel has it as missing until the next daemon's notice.
    assert writer.run("os.close(fd); [Path(name).read_text() for name in ('log.md', 'new.md')]") == [
        "first\nlast\n",
        "",
    ]
    report = status(workspace)
    assert (report["foreign_edits"], report["daemon"]["restarts"]) == ([], 2)


@pytest.mark.parametrize("last_step", ["Backing", "LiveTree"])
def test_the_names_of_a_rename_that_a_death_cut_short_lead_to_no_other_file(kept, last_step):
    patch = f"""
import os, trio
from ccsfs.fuse.live import LiveTree
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.kernel.watcher import Watcher
{last_step}.rename = lambda *arguments, real={last_step}.rename: (real(*arguments), os._exit(9))
KernelCache.expire_names = Watcher.catch_up = lambda *_: trio.sleep_forever()  # The calls come before any notice.
"""
    workspace = kept({"plan.md": "one\n"}, patch)
    writer = workspace.python("a")
    writer.run("Path('plan.md').read_text(); Path('next').write_text('two\\n')")
    assert writer.errno("os.rename('next', 'plan.md')") == "ECONNABORTED"
    writer.run("[Path(f'other{number}').write_text('other') for number in range(20)]")  # One gets the old number.
    assert writer.read("plan.md") == "two\n"
    assert writer.write("next", "half") is None
    assert (workspace.on_disk("plan.md"), workspace.on_disk("next")) == ("two\n", "half")


@pytest.mark.parametrize("name", ["", "CCSFS_AGENT=inner"])
def test_a_transactions_command_lands_nothing_after_its_daemon_has_died(kept, name):
    workspace = kept({"a": "one\n", "log": "x"})
    shell, live, outside = workspace.shell("alice"), workspace.mountpoint, workspace.outside
    (outside / "script").write_text(
        f"trap '' TERM; read line < /dev/fd/3; echo x >&3; touch {outside}/begun\n"
        f"until [ -e {outside}/go ]; do sleep 0.02; done\n"
        f"echo x > relative; echo x > {live}/absolute; echo x >> {live}/a\n"
    )
    shell.send(f"ccsfs txn --no-namespace -- env {name} bash {outside}/script 3>> log")
    wait_until((outside / "begun").exists, 30)
    for _ in range(2):
        crash(workspace)
    (outside / "go").touch()
    outcome = shell.receive()
    assert outcome.code != 0 and "absolute was reached in the live workspace" in outcome.output
    assert (sorted(os.listdir(workspace.disk)), workspace.on_disk("a")) == (["a", "log"], "one\n")
    shell.run("echo x > afterwards")


def test_an_ordinary_users_read_only_file_can_be_written_to_its_end(workspace):
    workspace.expect_in_log("the daemon has died")
    shell = workspace.shell(cwd=workspace.root)
    if os.getuid() == 0:
        become_ordinary(shell, workspace)
    shell.run("ccsfs mount folder; cd folder; umask 277; exec 3> frozen; umask 022; echo one >&3")
    os.kill(old := json.loads(shell.run("ccsfs status --json"))["daemon"]["pid"], signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{old}"), 30)
    assert shell.run("echo two >&3; exec 3>&-; cat frozen; stat -c %a frozen") == "one\ntwo\n400\n"
    shell.run("cd ..; ccsfs unmount folder")


def test_a_daemon_that_hangs_is_replaced(kept):
    workspace = kept({"plan.md": "one\n"}, "keeper.HANG_SECONDS = 1")
    reader = workspace.python()
    reader.run("1")
    freeze(workspace.daemon.pid)
    assert reader.read("plan.md") == "one\n"
    assert "has not answered for 1 s" in workspace.log()
    freeze(workspace.daemon.pid)
    restart(workspace)


def test_no_daemon_is_started_once_the_state_is_deleted(kept, capfd):
    workspace = kept({"plan.md": "one\n"})
    shutil.rmtree(workspace.state_folder)
    workspace.daemon.send_signal(signal.SIGKILL)
    assert workspace.daemon.wait(30) == 1
    assert "its state was deleted" in capfd.readouterr().err


def test_a_daemon_that_dies_again_and_again_leaves_a_dead_mount_that_says_why(kept):
    workspace = kept({"plan.md": "one\n"}, "keeper.MOST_DEATHS_IN_TEST = 2", in_place=True)
    writer = workspace.python()
    crash(workspace)
    workspace.daemon.send_signal(signal.SIGKILL)
    assert workspace.daemon.wait(30) == 1
    assert writer.write("plan.md", "unguarded\n") in ("ENOTCONN", "ECONNABORTED")
    assert "has died 2 times" in workspace.ccsfs("status", workspace.folder).stderr


def test_a_release_that_cannot_take_over_leaves_the_mount_as_it_is(kept):
    patch = "from ccsfs.daemon.holdings import Holdings; Holdings.to_json = lambda _: b'{}'"
    workspace = kept({"plan.md": "one\n"}, patch)
    old = workspace.daemon.pid
    assert "cannot run this ccsfs" in workspace.ccsfs("restart", workspace.mountpoint).stderr
    assert (workspace.python().read("plan.md"), workspace.daemon.pid) == ("one\n", old)
