"""What the store has accepted survives its process, whether SQLite has committed it or not."""

import random
import shutil

import pytest

from coordinator.contents import digest_of
from coordinator.redo import CAPACITY_BYTES
from coordinator.sqlite import SqliteStore
from coordinator.store import Batch, Blob, Conflict, Entry


def commit(store, number, data):
    entry = Entry(b"notes", number, 0, "write", digest_of(data), len(data), 0o100644, 1.0)
    return store.write(Batch([entry], [Blob(entry.digest, None, data)], views={b"notes": b"%d" % number}))


def after_a_crash(folder, copy):
    """The files as a killed process leaves them."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*-shm"))
    return SqliteStore(str(copy / "state.db"))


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
    assert store.content_aside(digest_of(b"text")) == b"text"
