"""Random work against a plain folder as the model, and commits that are watched or cut short."""

import os
import random
import shutil

import pytest
from checkout import SUPPORT
from sessions import Caller
from trees import snapshot

SEEDS = int(os.environ.get("CCSFS_TEST_SEEDS", 15))
FILES = {"a": "a", "b": "bb", "d/a": "da", "d/e/b": "deb", "e/a": "ea"}

WORK = """
import random
from ccsfs.base.linux import syscalls
sys.path.insert(0, SUPPORT)
from trees import snapshot

def shown(root):
    return {path: [mode, data and data.decode()] for path, (mode, data) in snapshot(Path(root)).items()}

def work(root, seed, steps, links=False):
    chance, outcomes = random.Random(seed), []
    def name():
        known = [*snapshot(Path(root)), ""]
        path = chance.choice(sorted(known))
        path = path if path and chance.random() < 0.6 else os.path.join(os.path.dirname(path), chance.choice("abde"))
        return os.path.join(root, path)
    def put(path, how):
        with open(path, how, opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW, 0o644)) as file:
            file.write(str(chance.random())[: chance.randrange(9)])
    acts = [
        lambda: put(name(), "w"), lambda: put(name(), "a"), lambda: put(name(), "r+"), lambda: put(name(), "x"),
        lambda: os.rename(name(), name()), lambda: os.rename(name(), name()), lambda: os.unlink(name()),
        lambda: os.mkdir(name()), lambda: os.rmdir(name()), lambda: os.symlink("nowhere", name()),
        lambda: os.chmod(name(), chance.choice([0o700, 0o755])), lambda: os.truncate(name(), 1),
        lambda: syscalls.rename(-100, name().encode(), -100, name().encode(), 2),
        lambda: links and os.link(name(), name(), follow_symlinks=False),
    ]
    for _ in range(steps):
        try:
            outcomes.append(chance.choice(acts)() and None)
        except OSError as problem:
            outcomes.append(problem.errno)
    return outcomes
None
"""


def worker(workspace):
    caller = Caller(workspace)
    caller.python.run(WORK.replace("SUPPORT", repr(str(SUPPORT))))
    return caller


@pytest.mark.time_limit(180)
def test_cuts_stand_still_under_any_work(workspace):
    caller, cuts = worker(workspace.mount(FILES)), []
    run, chance = caller.python.run, random.Random(1)
    for seed in range(SEEDS):
        cuts.append((caller.begin(read_only=True), run(f"shown({str(workspace.disk)!r})")))
        if seed % 3:
            run(f"work('.', {seed}, 15, links=True)")
        else:
            session = caller.begin()
            run(f"shown({session.root!r}), work({session.root!r}, {seed}, 15)")
            assert "error" not in (answer := session.commit()), answer
        if len(cuts) > 3:
            session, expected = cuts.pop(chance.randrange(3))
            assert run(f"shown({session.root!r})") == expected, seed
            session.ask("abort")


@pytest.mark.time_limit(180)
def test_a_view_and_its_commit_match_a_plain_folder(workspace):
    caller, model = worker(workspace.mount(FILES)), str(workspace.outside / "model")
    shutil.copytree(workspace.disk, model)
    run = caller.python.run
    for seed in range(SEEDS):
        session = caller.begin()
        assert run(f"work({session.root!r}, {seed}, 12)") == run(f"work({model!r}, {seed}, 12)"), seed
        expected = run(f"shown({model!r})")
        assert run(f"shown({session.root!r})") == expected, seed
        assert "error" not in (answer := session.commit()), (seed, answer)
        assert run("shown('.')") == run(f"shown({str(workspace.disk)!r})") == expected, seed


# Commits take their time between files, and the kernel hears late of names that it must drop.
SLOW = """
import trio
from ccsfs.workspace.kernel.notifier import Notifier
from ccsfs.base import pacing
pacing.Pacer.yield_if_due = lambda self: trio.sleep(0.002)
notify = Notifier.notify
async def late(self, notices):
    await trio.sleep(0.02)
    await notify(self, notices)
Notifier.notify = late
"""

WATCH = """
def watch(ways, last):
    newest = 0
    while newest < last:
        for name, way in ways.items():
            if (seen := way(newest)) is not None:
                if seen < newest:
                    return f"{name} showed {seen} after {newest}"
                newest = seen
def made(newest):
    return next((number for number in (newest + 1, newest) if os.path.exists(f"made/{number}")), -1)
def removed(newest):
    return -1 if os.path.exists(f"gone/{newest}") else None
held = os.open("held", os.O_RDONLY)
WAYS = {
    "stat": {"a": lambda _: os.stat("a").st_size, "z": lambda _: os.stat("z").st_size},
    "read": {"a": lambda _: len(Path("a").read_bytes()), "z": lambda _: len(Path("z").read_bytes())},
    "handle": {"a": lambda _: os.stat("a").st_size, "held": lambda _: len(os.pread(held, 99, 0))},
    "names": {"a": lambda _: os.stat("a").st_size, "made": made, "removed": removed},
    "listing": {"a": lambda _: os.stat("a").st_size, "made": lambda _: len(os.listdir("made")) - 1},
}
None
"""


def test_no_reader_sees_a_new_member_and_then_an_old_one(workspace):
    rounds = 5
    files = {"a": "", "held": "", "z": "", "made/0": ""} | {f"gone/{number}": "" for number in range(1, rounds + 1)}
    with workspace.patched_daemon(SLOW + "from coordinator import tuning; tuning.WAIT_SECONDS = 0.05"):
        writer = Caller(workspace.mount(files))
    readers = []
    for way in "stat", "read", "handle", "names", "listing":
        readers.append(reader := workspace.python())
        reader.run(WATCH)
        reader.send(f"watch(WAYS[{way!r}], {rounds})")
    for number in range(1, rounds + 1):
        changes = dict.fromkeys(("a", "held", "z"), "x" * number) | {f"made/{number}": "", f"gone/{number}": None}
        assert "error" not in (answer := writer.begin().commit(changes)), answer
    assert [reader.receive() for reader in readers] == [(None, None)] * len(readers)


DIE = """
import os, sys
from pathlib import Path
from ccsfs.workspace.backing import Backing
from ccsfs.engine import apply; from ccsfs.engine import batch
left = [0]
def dying(original):
    def call(*arguments):
        result = original(*arguments)
        left[0] -= 1
        if left[0] == 0:
            os._exit(9)
        return result
    return call
place = batch._Batch._apply
async def counted(self):
    left[0] = int(Path(FUSE_FILE).read_text())
    await place(self)
    left[0] = 0
batch._Batch._apply = counted
Backing.rename = dying(Backing.rename)
apply.Applier._place = dying(apply.Applier._place)
"""


@pytest.mark.parametrize("steps", [2, 7, 8])
def test_a_crash_in_mid_publish_is_completed(workspace, steps):
    (count := workspace.outside / "steps").write_text(str(steps))
    files, model = FILES | {"large": b"1" * (17 << 20)}, workspace.outside / "model"
    with workspace.patched_daemon(DIE.replace("FUSE_FILE", repr(str(count)))):
        shell = workspace.mount(files).shell()
    shutil.copytree(workspace.disk, model)
    script = "echo new > a; rm b; mv e f; printf 2 | dd of=large conv=notrunc status=none; ln -s a z; echo z > zz"
    shell.run(f"(cd {model}; {script})")
    before = snapshot(workspace.disk)
    assert "all has landed or nothing" in shell.fails(f"ccsfs txn -- sh -c '{script}'")
    workspace.daemon.wait()
    assert snapshot(workspace.disk) not in (before, snapshot(model))
    workspace.remount()
    assert snapshot(workspace.disk) == snapshot(model)
    assert "foreign" not in workspace.shell().run("head -qc1 a large zz f/a; ccsfs log .")
