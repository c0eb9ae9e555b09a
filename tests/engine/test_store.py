import errno
import itertools
import sqlite3
from contextlib import closing

import pytest
from store_contract import StoreContract, entry

from coordinator.store.formats import FORMAT
from coordinator.store.interface import Batch, Unreachable
from coordinator.store.sqlite import database
from coordinator.store.sqlite.database import SqliteStore


def test_unapplied_commits_are_found_again_with_what_they_replace(path):
    with closing(SqliteStore(str(path))) as store:
        store.write(Batch([entry(b"a", 1)]))
        store.mark_applied()
        sequence = store.write(Batch([entry(b"a", 2), entry(b"b", 1)]))
    with closing(SqliteStore(str(path))) as store:
        assert store.unapplied() == [(sequence, [(entry(b"a", 1), entry(b"a", 2)), (None, entry(b"b", 1))])]
        store.mark_applied()
        assert store.unapplied() == []


@pytest.mark.parametrize("limit_pages", [1, 8192])
def test_no_commit_can_reset_the_log_while_a_checkpoint_starts(path, monkeypatch, limit_pages):
    """SQLite's WAL-reset bug. The header's salt changes when the log is reset."""
    monkeypatch.setattr(database, "_LIMIT_LOG", f"PRAGMA wal_autocheckpoint = {limit_pages}")
    salts, numbers, log = [], itertools.count(1), path.with_name(f"{path.name}-wal")

    def commit():
        store.write(Batch([entry(b"a", next(numbers))]))
        with store.writing():
            return log.read_bytes()[16:24]

    def before(statement):
        if "wal_checkpoint" in statement:
            salts.append({log.read_bytes()[16:24], commit(), commit()})

    with closing(SqliteStore(str(path))) as store:
        store._side.set_trace_callback(before)
        for _ in range(3):
            store.sync()
        store._side.set_trace_callback(None)
        store.sync()
        synced = log.read_bytes()
        store.sync()
        assert log.read_bytes() == synced
    assert [len(found) for found in salts] == [1, 1, 1]


def test_an_unknown_format_is_refused(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(Unreachable, match=f"has format {FORMAT + 1}") as raised:
        SqliteStore(str(path))
    assert raised.value.errno == errno.EPROTO


@pytest.mark.parametrize("intact_bytes", [0, 4096])
def test_a_damaged_file_is_unreachable(path, intact_bytes):
    SqliteStore(str(path)).close()
    whole = path.read_bytes()
    path.write_bytes(whole[:intact_bytes].ljust(len(whole), b"\xff"))
    with pytest.raises(Unreachable) as raised:
        SqliteStore(str(path))
    assert raised.value.errno == errno.EIO


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


class TestSqlite(StoreContract):
    @pytest.fixture
    def store(self, path):
        with closing(SqliteStore(str(path))) as opened:
            yield opened
