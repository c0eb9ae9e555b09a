"""What the store has accepted survives its process, whether SQLite has committed it or not."""

import contextlib
import random
import resource
import shutil

import pytest

from coordinator.state.contents import digest_of
from coordinator.store.interface import Batch, Blob, Conflict, Entry, Unreachable
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.redo import CAPACITY_BYTES


def commit(store, number, data):
    entry = Entry(b"notes", number, 0, "write", digest_of(data), len(data), 0o100644, 1.0)
    return store.write(Batch([entry], [Blob(entry.digest, None, data)], views={b"notes": b"%d" % number}))


def after_a_crash(folder, copy):
    """The files as a killed process leaves them."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*-shm"))
    return SqliteStore(str(copy / "state.db"))


@contextlib.contextmanager
def no_room():
    """No file of this process can be written to."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def store(tmp_path):
    (tmp_path / "live").mkdir()
    store = SqliteStore(str(tmp_path / "live/state.db"))
    yield store
    store.close()


@pytest.mark.parametrize("seed", range(3))
def test_every_accepted_commit_is_there_after_a_crash(store, tmp_path, seed):
    choose, saved = random.Random(seed), []
    for number in range(1, 60):
        saved.append(choose.randbytes(choose.choice([10, 10, 4096, CAPACITY_BYTES // 5, CAPACITY_BYTES + 1])))
        assert commit(store, number, saved[-1]) == number
        if choose.random() < 0.2:
            with pytest.raises(Conflict):
                commit(store, number, b"too late")
        if choose.random() < 0.1:
            store.sync()
        if number % 10 == 9:
            survivor = after_a_crash(tmp_path / "live", tmp_path / str(number))
            assert (survivor.latest(b"notes").number, survivor.views()) == (number, [(b"notes", b"%d" % number)])
            assert [survivor.content(digest_of(data)) for data in saved] == saved
            assert survivor.content(digest_of(b"too late")) is None
            assert commit(survivor, number + 1, b"next") == number + 1
            survivor.close()


def test_a_record_that_was_cut_short_ends_the_log(store, tmp_path):
    for number in 1, 2:
        commit(store, number, b"text %d" % number)
    log = tmp_path / "live/state.db-redo"
    whole = log.read_bytes()
    log.write_bytes(whole[:-3])
    survivor = after_a_crash(tmp_path / "live", tmp_path / "copy")
    assert survivor.latest(b"notes").number == 1
    survivor.close()


def test_a_reader_in_another_connection_sees_the_latest_commit(store):
    commit(store, 1, b"text")
    assert store.content_threadsafe(digest_of(b"text")) == b"text"


@pytest.mark.parametrize("in_database", [False, True])
def test_a_commit_that_is_withdrawn_on_a_full_disk_stays_withdrawn(store, tmp_path, in_database):
    commit(store, 1, b"text")
    sequence = commit(store, 2, b"never on the disk")
    if in_database:
        store.sync()
    with pytest.raises(Unreachable), no_room():
        store.withdraw(sequence)
    assert store.latest(b"notes").number == 1
    commit(store, 2, b"next")
    survivor = after_a_crash(tmp_path / "live", tmp_path / "copy")
    assert survivor.latest(b"notes").digest == digest_of(b"next")
    survivor.close()


def test_a_log_that_a_power_cut_left_ahead_of_the_database_is_given_up(store, tmp_path):
    commit(store, 1, b"text")
    sequence = commit(store, 2, b"never on the disk")
    store.sync()
    shutil.copytree(tmp_path / "live", tmp_path / "synced")
    store.withdraw(sequence)
    commit(store, 2, b"next")
    shutil.copy(tmp_path / "live/state.db-redo", tmp_path / "synced")
    survivor = after_a_crash(tmp_path / "synced", tmp_path / "copy")
    assert survivor.latest(b"notes").digest == digest_of(b"never on the disk")
    commit(survivor, 3, b"after the cut")
    again = after_a_crash(tmp_path / "copy", tmp_path / "again")
    assert again.latest(b"notes").digest == digest_of(b"after the cut")
    again.close()
    survivor.close()
