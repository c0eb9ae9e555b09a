"""OpenFiles that meet: who waits, who sees what, and who is refused."""

import json
import os
import time

import pytest
from harness import NO_STREAMS, wait_until


def test_a_reader_waits_for_a_rewrite_and_sees_it_whole(workspace):
    workspace.mount({"state": "old"})
    writer, reader = workspace.python(), workspace.python()
    reader.read("state")
    writer.run("f = open('state', 'w'); f.write('first half'); f.flush()")
    assert workspace.on_disk("state") == "old"
    reader.send("Path('state').read_text()")
    time.sleep(0.05)
    writer.run("f.write(', second half'); f.close()")
    assert reader.receive() == ("first half, second half", None)


def test_a_rewrite_waits_for_an_open_reader(workspace):
    workspace.mount({"state": "old"})
    writer, reader = workspace.python(), workspace.python()
    writer.read("state")
    reader.run("f = open('state')")
    writer.send("Path('state').write_text('new')")
    time.sleep(0.05)
    assert reader.run("text = f.read(); f.close(); text") == "old"
    assert writer.receive() == (3, None)


def test_a_reader_that_never_closes_refuses_nobody(workspace):
    workspace.mount({"state": "old"})
    workspace.python().run("f = open('state')")
    assert workspace.python().write("state", "new") is None


@pytest.mark.parametrize("mode", ["r", "a"])
def test_a_rewrite_does_not_wait_for_those_who_wait_for_its_lock(workspace, mode):
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount({"state": "old"})
    holder, waiter = workspace.python(), workspace.python()
    for program in holder, waiter:
        program.run(f"f = open('state', {mode!r})")
    holder.run("fcntl.flock(f, fcntl.LOCK_EX)")
    waiter.send("fcntl.flock(f, fcntl.LOCK_EX); Path('state').read_text()")
    holder.run("Path('state').write_text('new'); f.close()")
    assert waiter.receive() == ("new", None)


def test_a_lock_file_that_was_created_for_reading_keeps_no_reader_waiting(workspace):
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount()
    workspace.python().run("fcntl.flock(os.open('lock', os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX)")
    assert workspace.shell().attempt("flock -n lock true").code == 1


def test_a_stream_reaches_the_disk_and_readers_see_it_grow(workspace):
    workspace.mount({"out": "old"})
    server, other = workspace.python(), workspace.python()
    server.run("f = open('out', 'w', buffering=1); print('one', file=f)")
    assert other.read("out") == workspace.on_disk("out") == "one\n"
    server.run("print('two', file=f)")
    assert other.read("out") == "one\ntwo\n"
    assert other.errno("os.unlink('out')") == "EAGAIN"
    assert "out is being written by" in other.stderr()
    server.run("f.close()")
    assert other.errno("os.unlink('out')") is None


def test_a_process_and_its_children_use_its_open_file_freely(workspace):
    workspace.mount({"out": "old\n"})
    shell = workspace.shell()
    assert shell.run("exec 3> out; echo one >&3; cat out; echo two >> out; cat out; rm out") == "one\none\ntwo\n"


def test_appenders_that_stay_open_do_not_exclude_each_other(workspace):
    workspace.mount({"log": "0\n"})
    one, two = workspace.python(), workspace.python()
    for program in one, two:
        program.run("f = open('log', 'a', buffering=1)")
    for number, program in enumerate([one, two, one, two], 1):
        program.run(f"print({number}, file=f)")
    assert one.read("log") == "0\n1\n2\n3\n4\n"
    assert one.write("log", "") == "EAGAIN"


def test_waiters_do_not_starve_the_holder(workspace):
    workspace.mount({"state": "old"})
    writer, readers = workspace.python(), workspace.python()
    readers.run("from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor(150)")
    writer.run("f = open('state', 'w')")
    readers.run("reads = [pool.submit(Path('state').read_text) for _ in range(150)]")
    writer.run("f.write('new'); f.close()")
    assert readers.run("sorted({read.result() for read in reads})") == ["new"]


def test_an_idle_mount_uses_no_cpu(workspace):
    workspace.mount({"state": "old"})
    workspace.shell().run("cat state; echo new > state; ls")

    def wakeups():
        with open(f"/proc/{workspace.daemon.pid}/schedstat") as figures:
            return figures.read().split()[2]

    def stays_asleep():
        before = wakeups()
        time.sleep(1.2)
        return wakeups() == before

    wait_until(stays_asleep, 20)


@pytest.mark.parametrize("save", ["Path('count').write_text(text)", "own.write_text(text); own.rename('count')"])
def test_loops_that_fight_over_a_file_take_turns(workspace, save):
    with workspace.patched_daemon(
        "from ccsfs.engine import retry_queue; retry_queue.TURN_SECONDS = retry_queue._OPEN_SECONDS = 0.5"
    ):
        workspace.mount({"count": "0"})
    workers = [workspace.python() for _ in range(6)]
    for worker in workers:
        worker.run("own = Path(f'count.{os.getpid()}'); saved = refused = 0")
    for worker in workers:
        worker.send(
            "while saved < 60:\n"
            "    text = str(int(Path('count').read_text()) + 1)\n"
            f"    try: {save}; saved += 1\n"
            "    except BlockingIOError: refused += 1\n"
            "refused"
        )
    refusals = sum(worker.receive()[0] for worker in workers)
    assert workspace.on_disk("count") == "360"
    assert refusals < 120


COUNTS_WAITS = """
from ccsfs.workspace import grant_queue
wait = grant_queue._wait
async def counted(node, call, *rest):
    if not any(waiter.call is call for waiter in node.queue):
        with open({record!r}, "a") as record:
            record.write(".")
    await wait(node, call, *rest)
grant_queue._wait = counted
"""


@pytest.mark.parametrize(("threads", "others_read"), [(1, False), (1, True), (40, False)])
def test_an_open_succeeds_however_often_its_file_is_replaced_while_it_waits(workspace, threads, others_read):
    """The kernel makes an open anew after one ESTALE, and hands a second one to the program."""
    record = workspace.outside / "waits"
    record.touch()
    with workspace.patched_daemon(NO_STREAMS + COUNTS_WAITS.format(record=str(record))):
        workspace.mount({"state": "one"})
    writer, reader = workspace.python(), workspace.python()
    reader.run(f"from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor({threads})")
    writer.run("first = open('state', 'w'); first.write('one'); first.flush()")
    reader.run(f"reads = [pool.submit(Path('state').read_text) for _ in range({threads})]")
    wait_until(lambda: record.stat().st_size == threads, 30)
    assert writer.replace("state", "two") is None
    writer.run("second = open('state', 'w'); second.write('two'); second.flush(); first.close()")
    wait_until(lambda: record.stat().st_size > threads, 30)
    assert writer.replace("state", "three") is None
    if others_read:
        assert reader.read("state") == "three"
    writer.run("second.close()")
    assert set(reader.run("[read.result() for read in reads]")) <= {"one", "two", "three"}


def test_threads_whose_reads_overlap_let_a_rewrite_in(workspace):
    workspace.put({"f": "0\n"})
    with workspace.patched_daemon(NO_STREAMS + "; tuning.RELEASE_SECONDS = 3600.0"):
        workspace.mount()
    readers, writer = workspace.python(), workspace.python()
    readers.run(
        "seen = set()\n"
        "def read(pause):\n"
        "    while '5\\n' not in seen:\n"
        "        with open('f') as file:\n"
        "            time.sleep(pause)\n"
        "            seen.add(file.read())\n"
        "threads = [threading.Thread(target=read, args=[number / 997]) for number in (11, 13, 17, 19)]\n"
        "[thread.start() for thread in threads]"
    )
    for number in range(1, 6):
        assert writer.write("f", f"{number}\n") is None
    assert "" not in readers.run("[thread.join() for thread in threads]; list(seen)")


def test_a_reader_may_open_again_what_a_rewrite_waits_for_it_to_close(workspace):
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount({"state": "old"})
    writer, reader = workspace.python(), workspace.python()
    reader.run("f = open('state')")
    writer.send("Path('state').write_text('new')")
    assert reader.run("time.sleep(0.02); text = Path('state').read_text(); f.close(); text") == "old"
    assert writer.receive() == (3, None)


def test_a_long_search_takes_no_more_views_but_keeps_its_grants_and_its_lineage(workspace):
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount({f"tree/{number}": f"{number}\n" for number in range(1010)})
    shell, writer = workspace.shell("searcher"), workspace.python("writer")
    # Its last match is more than a pipe holds, so it stops with that file open.
    writer.write("last", "match\n" * 50_000)
    gate = workspace.outside / "gate"
    shell.send(f"grep -h ^ tree/* last | (head -n 1011 > /dev/null; touch {gate}; sleep 0.5; cat) > out")
    wait_until(gate.exists, 30)
    status = json.loads(workspace.ccsfs("status", "--json", workspace.mountpoint / "tree").stdout)
    assert len(status["grants"]) <= 1000
    assert writer.write("last", "") is None
    assert shell.receive().code == 0
    assert workspace.on_disk("out").count("match") > 45_000
    assert "scan" in json.loads(shell.run("ccsfs lineage --json out"))["versions"][0]["gaps"]


# While the marker is there, the file is replaced behind the mount after each lookup of it.
REPLACED_AT_LOOKUP = """
import itertools, os
from ccsfs.fuse.live import LiveTree
lookup, numbers = LiveTree.lookup, itertools.count(1)
def overtaken(self, parent, name, context):
    found = lookup(self, parent, name, context)
    if name == b"state" and context.pid != self._notifier and os.path.exists("{marker}"):
        with open("{disk}/next", "w") as file:
            file.write(f"version {{next(numbers)}}")
        os.link("{disk}/state", f"{marker}{{next(numbers)}}")  # So that no inode number is used again.
        os.rename("{disk}/next", "{disk}/state")
    return found
LiveTree.lookup = overtaken
"""


def test_a_read_succeeds_however_often_its_file_is_replaced_behind_the_mount(workspace):
    marker = workspace.outside / "replacing"
    with workspace.patched_daemon(REPLACED_AT_LOOKUP.format(marker=marker, disk=workspace.disk)):
        workspace.mount({"state": "version 0"})
    marker.touch()
    reader = workspace.python()

    def reads_a_replaced_version():
        workspace.put({"next": "version 0"})
        os.rename(workspace.disk / "next", workspace.disk / "state")  # The kernel may have the name.
        assert reader.run("os.stat('state').st_size") >= len("version 0")
        text = reader.read("state")
        return text not in ("version 0", workspace.on_disk("state"))

    for _ in range(5):
        wait_until(reads_a_replaced_version, 30)
    marker.unlink()
    assert reader.write("state", "from an older version") == "EAGAIN"
    workspace.put({"next": "last"})
    os.rename(workspace.disk / "next", workspace.disk / "state")
    assert reader.read("state") == "last"
