"""A request that has to wait runs again from the start, so it must not have acted yet."""

import errno
import json

import pyfuse3
import pytest
import trio
import trio.testing
from harness import wait_until

from ccsfs.base import retry
from ccsfs.fuse.loop import RequestLoop
from ccsfs.fuse.operations import Operations, Tree

CHECKED = {
    "ccsfs.toml": '[[files]]\nmatch = "conf/*.json"\nschema = "schema.json"\n',
    "schema.json": json.dumps({"type": "object"}),
}

# A commit of the daemon's own holds its files until the folder is removed.
SLOW_PUBLISH = """
import os, trio
from ccsfs.engine import batch
check = batch._Batch.check
async def held(self):
    await check(self)
    self._parts.barrier.paths.add(b"conf/a.json")
    os.mkdir("{folder}")
    while os.path.exists("{folder}"):
        await trio.sleep(0.01)
batch._Batch.check = held
"""

# Attempt n of a request has to wait at the nth place where one can.
WAIT_EVERYWHERE = """
import trio
from ccsfs.base import retry
from ccsfs.fuse.live import LiveTree
from ccsfs.fuse.operations import REQUESTS
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.processes import Processes
passes = None
def attempt(method):
    def counted(*arguments):
        global passes
        passes = call.answers.get("waits", 0) if (call := retry.current_call()) else 0
        try:
            return method(*arguments)
        finally:
            passes = None
    return counted
async def wait(call):
    call.answers["waits"] = call.answers.get("waits", 0) + 1
    await trio.lowlevel.checkpoint()
def waiting(method):
    def may_wait(*arguments, **named):
        global passes
        if passes == 0:
            raise retry.Retry(wait)
        if passes:
            passes -= 1
        return method(*arguments, **named)
    return may_wait
for name in REQUESTS:
    if hasattr(LiveTree, name):
        setattr(LiveTree, name, attempt(getattr(LiveTree, name)))
Inspector.file, Processes.agent = waiting(Inspector.file), waiting(Processes.agent)
"""


def test_a_folder_is_renamed_once_while_a_publish_holds_an_open_checked_file(workspace):
    held = workspace.outside / "held"
    with workspace.patched_daemon(SLOW_PUBLISH.format(folder=held)):
        workspace.mount(CHECKED | {"conf/a.json": "{}", "old/f": "f\n", "b": "one\n"})
    ann, editor, mover = workspace.shell("ann"), workspace.python(), workspace.python()
    editor.run("file = open('conf/a.json', 'r+')")
    ann.send("echo two > b; ccsfs restore b@1")
    wait_until(held.exists, 30)
    mover.send("os.rename('old', 'new')")
    wait_until((workspace.disk / "new").exists)
    held.rmdir()
    assert (mover.receive(), ann.receive().code) == ((None, None), 0)


@pytest.fixture
def waiting(workspace):
    with workspace.patched_daemon(WAIT_EVERYWHERE):
        return workspace.mount(CHECKED | {"f": "one\n"})


def test_every_change_is_made_once_wherever_its_request_waits(waiting):
    waiting.shell().run(
        "set -eC; mkdir d e; echo a > d/a; echo b >> d/a; ln d/a d/hard; ln -s a d/soft; mkfifo d/pipe; chmod 600 d/a;"
        "mv d moved; mv moved/a a; rm moved/hard moved/pipe; rmdir e; cat f; echo three >| f; truncate -s 2 f; sync f;"
        "mkdir conf; echo {} > conf/a.json; echo '{ }' >| conf/a.json; echo {} > t; mv t conf/b.json"
    )
    found = {str(path.relative_to(waiting.disk)) for path in waiting.disk.rglob("*")} - set(CHECKED)
    assert found == {"a", "f", "moved", "moved/soft", "conf", "conf/a.json", "conf/b.json"}
    assert [waiting.on_disk(path) for path in ("a", "f", "conf/a.json")] == ["a\nb\n", "th", "{ }\n"]


def test_an_open_file_comes_under_a_schema_with_its_folder_wherever_the_rename_waits(waiting):
    python = waiting.python()
    waiting.shell().run("mkdir draft; echo {} > draft/a.json")
    python.run("fd = os.open('draft/a.json', os.O_RDWR); os.read(fd, 9); os.rename('draft', 'conf')")
    python.run("os.pwrite(fd, b'[]', 0)")
    python.send("os.close(fd)")
    assert (python.receive()[1], waiting.on_disk("conf/a.json")) == ("EINVAL", "{}\n")


@pytest.mark.parametrize("command", ["/bin/echo [] > conf/new.json", ": > conf/new.json"])
def test_an_invalid_new_file_goes_again_wherever_its_close_waits(waiting, command):
    waiting.shell().run(f"mkdir conf; {command} || true")
    wait_until(lambda: not (waiting.disk / "conf/new.json").exists())


class Following(Tree):
    """Each request's number is noted after its success."""

    def __init__(self):
        self.followed, self.resume = [], trio.Event()

    def _follow(self, number):
        async def note():
            self.followed.append(number)

        retry.after_success(note)

    def flush(self, number):
        self._follow(number)

    def release(self, number):
        self._follow(number)
        raise OSError(errno.EIO, "failed")

    def fsync(self, number):
        if not retry.current_call():
            self._follow(number)
        retry.answer("synced", self.resume.wait)


async def test_what_follows_success_belongs_to_its_request():
    tree = Following()
    operations = Operations([tree], RequestLoop(lambda: None), None)
    with pytest.raises(pyfuse3.FUSEError):
        await operations.release(1)
    await retry.run(lambda: tree.flush(2))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(operations.fsync, 3)
        await trio.testing.wait_all_tasks_blocked()
        await operations.flush(4)
        assert tree.followed == [4]
        tree.resume.set()
    assert tree.followed == [4, 3]
