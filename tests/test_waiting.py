"""Handles that meet: who waits, who sees what, and who is refused."""

import time

from harness import wait_until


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


def test_a_stream_reaches_the_disk_and_readers_see_it_grow(workspace):
    workspace.mount({"out": "old"})
    server, other = workspace.python(), workspace.python()
    server.run("f = open('out', 'w', buffering=1); print('one', file=f)")
    wait_until(lambda: workspace.on_disk("out") == "one\n")
    assert other.read("out") == "one\n"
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
