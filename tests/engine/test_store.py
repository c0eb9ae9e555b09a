import errno
import sqlite3
from contextlib import closing

import pytest
from store_contract import StoreContract, entry

from coordinator.store.formats import FORMAT
from coordinator.store.interface import Batch, Unreachable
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
