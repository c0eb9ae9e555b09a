"""The Python API in threads, forks and event loops, and its stream of changes."""

import asyncio
import random
import select
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from harness import wait_until
from test_api import agents, refused
from test_control import connect
from test_retention import database

import ccsfs
from ccsfs.features.history.routes.watch import PAGE_ENTRIES
from ccsfs.server.socket import MOST_CONNECTIONS


def add_one(data):
    return b"%d" % (int(data) + 1)


def told(changes):
    return [(change.event, change.path, change.agent) for change in changes]


def test_threads_lose_no_update_whether_or_not_they_share_an_object(workspace):
    everybody = agents(workspace.mount({"n": "0"}), "a", "b", "c") * 2
    with ThreadPoolExecutor(6) as pool:
        written = list(pool.map(lambda agent: agent.write_cas("n", add_one, attempts=1000), everybody * 40))
    assert workspace.on_disk("n") == "240" and len({one.version for one in written}) == 240


def test_publishes_allow_no_write_skew(workspace):
    """Each takes from its own account, if the two together can bear it."""
    workspace.mount({"a": "30", "b": "30"})

    def withdraw(name):
        [agent], rng, taken = agents(workspace, name), random.Random(name), 0
        while True:
            files = {path: agent.read(path) for path in "ab"}
            amount = min(rng.randint(1, 3), sum(int(file.data) for file in files.values()))
            if amount <= 0:
                return taken
            try:
                agent.atomic_publish({name: str(int(files[name].data) - amount)}, expected=files)
                taken += amount
            except ccsfs.Stale:
                pass

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(withdraw, "ab")) == 60
    assert int(workspace.on_disk("a")) + int(workspace.on_disk("b")) == 0


def test_a_fork_has_its_own_connection_and_is_judged_by_what_its_parent_read(workspace):
    program = workspace.mount({"a": "old", "n": "0"}, git=True).python()
    program.run("import ccsfs; ws = ccsfs.Workspace(agent='alice'); ws.read('a')")
    workspace.shell().run("echo new > a; git commit -qam new")
    program.run("""
def work():
    for _ in range(30):
        ws.write_cas('n', lambda data: str(int(data) + 1), attempts=1000)
if (pid := os.fork()) == 0:
    try:
        work()
        ws.write('a', 'from the old')
    except ccsfs.Stale as stale:
        os._exit(stale.seen_version + 10)
    finally:
        os._exit(0)
work()""")
    assert program.run("os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])") == 11
    assert (workspace.on_disk("a"), workspace.on_disk("n")) == ("new\n", "60")


async def count_together(workspace, library, gather):
    async def slowly(data):
        await library.sleep(0)
        return add_one(data)

    async def work(name):
        async with ccsfs.AsyncWorkspace(workspace.mountpoint, name) as agent:
            for _ in range(5):
                await agent.write_cas("n", slowly, attempts=1000)
            await agent.write(name, b"x" * 2_000_000)  # More than a socket's buffer.

    async def follow(_):
        assert [(await anext(changes)).version for _ in range(15)] == list(range(2, 17))

    changes = ccsfs.AsyncWorkspace(workspace.mountpoint).changes("n", after=0)
    await gather((follow, None), *((work, name) for name in "abc"))
    return changes


def test_asyncio(workspace):
    async def main():
        changes = await count_together(workspace, asyncio, lambda *jobs: asyncio.gather(*(f(x) for f, x in jobs)))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(changes), 0.05)
        agents(workspace, "late")[0].write_cas("n", add_one)
        assert (await anext(changes)).agent == "late"

    workspace.mount({"n": "0"})
    asyncio.run(main())


def test_trio(workspace):
    async def gather(*jobs):
        async with trio.open_nursery() as nursery:
            for job in jobs:
                nursery.start_soon(*job)

    async def main():
        changes = await count_together(workspace, trio, gather)
        with pytest.raises(trio.TooSlowError), trio.fail_after(0.05):
            await anext(changes)
        agents(workspace, "late")[0].write_cas("n", add_one)
        assert (await anext(changes)).agent == "late"

    workspace.mount({"n": "0"})
    trio.run(main)


def test_the_stream_tells_of_every_way_to_change_a_file(workspace):
    [alice], shell = agents(workspace.mount({"d/a": "a", "other": "o"}), "alice"), workspace.shell("bob")
    everything, some = alice.changes(wait=0), alice.changes("d/a", wait=0)
    commit = alice.atomic_publish({"d/a": "A", "other": None}, why="tidy").commit
    first, second = everything
    assert (first.commit, first.why, first.version, second.commit) == (commit, "tidy", 2, commit)
    shell.run("echo x >> d/a; mv d e")
    workspace.put({"e/a": "behind"})
    alice.read("e/a")
    assert told(everything) == [("written", "d/a", "bob"), ("moved folder", "e", "bob"), ("written", "e/a", "foreign")]
    assert told(some) == [("written", "d/a", "alice"), ("written", "d/a", "bob"), ("moved folder", "e", "bob")]


def test_the_stream_wakes_and_resumes_anywhere_even_after_a_crash(workspace):
    [alice] = agents(workspace.mount({"d/a": "a"}), "alice")
    changes = alice.changes()
    mover = threading.Timer(0.1, workspace.shell().run, ["mv d e"])
    mover.start()
    assert next(changes).other_path == "d"
    mover.join()
    names = [f"file{number}" for number in range(PAGE_ENTRIES + 5)]
    alice.atomic_publish(dict.fromkeys(names, "x"))
    seen = [next(changes).path for _ in range(3)]
    workspace.kill()
    workspace.remount()
    assert seen + [change.path for change in alice.changes(after=changes.cursor, wait=0)] == names
    assert [change.path for change in alice.changes(names[-1], after=0, wait=0)] == names[-1:]


def test_the_stream_hears_of_a_foreign_edit_in_a_folder_that_the_kernel_never_saw(workspace):
    [alice] = agents(workspace.mount({"d/e/a": "a"}), "alice")
    alice.read("d/e/a")
    changes = alice.changes()
    threading.Timer(0.1, workspace.put, [{"d/e/a": "behind"}]).start()
    assert told([next(changes)]) == [("written", "d/e/a", "foreign")]


def test_the_stream_owns_up_to_what_the_history_has_lost(workspace):
    [alice] = agents(workspace.mount(), "alice")
    for number in range(3):
        alice.write("a", str(number))
    workspace.stop()
    with database(workspace) as db, db:
        db.execute("DELETE FROM journal WHERE number < 3")  # As expiry does.
    workspace.remount()
    assert told(alice.changes(after=0, wait=0)) == [("gap", "", None), ("written", "a", "alice")]
    assert told(alice.changes(after=10**6, wait=0)) == [("gap", "", None)]


def test_an_idle_connection_that_made_way_is_opened_again_and_a_waiting_one_stays(workspace):
    alice, bob = agents(workspace.mount({"a": "a"}), "alice", "bob")
    alice.read("a")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, bob.changes())
        crowd = [connect(workspace) for _ in range(MOST_CONNECTIONS + 10)]
        assert b" 408 " in crowd[0].recv(100)
        assert alice.write("a", "b").version == waiting.result().version == 2
    for connection in crowd:
        connection.close()


def test_a_handler_that_waits_ends_when_its_client_leaves(workspace):
    with workspace.patched_daemon("from ccsfs.server import socket; socket.MOST_WAITING = 1"):
        [alice] = agents(workspace.mount(), "alice")

    def has_room():
        try:
            return alice.request("GET", "/watch")
        except ccsfs.Unavailable:
            return False

    # `has_room` takes the only place while it asks, so it must not ask before a waiter has that place.
    with connect(workspace) as one, connect(workspace) as other:
        for waiter in one, other:
            waiter.sendall(b"GET /watch?wait=inf HTTP/1.1\r\nHost: x\r\n\r\n" * 2)
        [turned_away] = wait_until(lambda: select.select([one, other], [], [], 0)[0], 30)
        assert b" 503 " in turned_away.recv(100)
        assert not has_room()
    wait_until(has_room)


def test_a_write_without_an_answer_is_not_sent_again(workspace):
    code = "import os; from ccsfs.workspace.kernel.cache import KernelCache; KernelCache.fresh = lambda _: os._exit(1)"
    with workspace.patched_daemon(code):
        [alice] = agents(workspace.mount({"n": "0"}), "alice")
    refused(ccsfs.Unconfirmed, alice.write_cas, "n", add_one)
    workspace.kill()
    workspace.remount()
    assert alice.read("n").text == "1"
