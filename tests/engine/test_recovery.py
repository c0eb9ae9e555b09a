"""What recovery does with a transaction of which a crash has left the first half on the disk."""

import os
import time
from contextlib import closing

import pytest

from ccsfs.base.linux import proc
from ccsfs.engine.recovery import PARTIAL, recover
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.processes import BOOT
from coordinator.state.contents import digest_of
from coordinator.store.interface import Batch, Blob, Entry
from coordinator.store.sqlite.database import SqliteStore

OLD, NEW, MODE = b"old\n", b"new\n", 0o100644
BEFORE = {"a": OLD, "b": None, "c": OLD, "d": OLD, "e": None, "f": OLD}
LANDED = "a", "b", "c"


def version(name, number, cause, data):
    return Entry(name.encode(), number, 0, cause, digest_of(data), len(data), MODE, time.time(), "ann")


def put(path, data):
    """With a later time than any before."""
    now = time.time_ns()
    while not path.exists() or path.stat().st_mtime_ns <= now:
        path.write_bytes(data)
    path.chmod(MODE)


def contents(folder):
    return {name: (folder / name).read_bytes() if (folder / name).exists() else None for name in BEFORE}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder/.git/logs").mkdir(parents=True)
    return tmp_path / "folder"


@pytest.fixture(params=["same boot", "after a reboot"])
def store(request, tmp_path, folder):
    with closing(SqliteStore(str(tmp_path / "state.db"))) as store:
        present = [name for name, data in BEFORE.items() if data]
        for name in *present, ".git/logs/HEAD":
            put(folder / name, OLD)
        boot = proc.boot_id() if request.param == "same boot" else "another"
        blobs = [Blob(digest_of(data), None, data) for data in (OLD, NEW)]
        store.write(Batch([version(name, 1, "found", OLD) for name in present], blobs, facts={BOOT: boot}))
        store.mark_applied()
        store.write(Batch([version(name, 2, "transaction", NEW) for name in BEFORE]))
        for name in LANDED:
            put(folder / name, NEW)
        yield store


def recovered(folder, store):
    with closing(Backing(str(folder))) as backing:
        [finding] = recover(backing, store)
        assert recover(backing, store) == []
    return finding


def test_it_is_completed_in_a_tree_that_nobody_has_touched(folder, store):
    assert (
        recovered(folder, store) == "a crash cut short step 5 (transaction by ann); all its 6 changes have now landed."
    )
    assert (contents(folder), store.records(PARTIAL)) == (dict.fromkeys(BEFORE, NEW), [])


@pytest.mark.parametrize(
    ("work", "evidence"),
    [
        ({"f": b"edited\n"}, "f"),
        ({"f": None}, "f"),
        ({"a": OLD, "c": OLD}, "a"),
        ({"b": None}, "b"),
        ({".git/logs/HEAD": b"commit\n"}, ".git/HEAD"),
    ],
    ids=["edit", "rm", "git checkout", "git clean", "git commit"],
)
def test_nothing_is_written_over_a_tree_that_has_moved_on(folder, store, work, evidence):
    for name, data in work.items():
        put(folder / name, data) if data else os.unlink(folder / name)
    left = contents(folder)
    assert f"is left so, because {evidence} has changed since" in recovered(folder, store)
    assert (contents(folder), len(store.records(PARTIAL))) == (left, 1)


def test_it_is_dropped_if_all_of_it_has_been_taken_out(folder, store):
    put(folder / "a", OLD), os.unlink(folder / "b"), put(folder / "c", b"edited\n")
    assert "none of it is in the folder, so it is dropped" in recovered(folder, store)
    assert (contents(folder), store.latest(b"a").number) == (BEFORE | {"c": b"edited\n"}, 1)
