"""The state that each released format left must open whole. make_format_fixture.py tells what is in it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from checkout import SUPPORT

from coordinator.rules.model import ABSENT, DAWN, Now, Reason
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.store import formats
from coordinator.store.interface import Unreachable
from coordinator.store.sqlite import packing
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.jobs import complete


def numbers(last):
    return b"".join(b"%d\n" % number for number in range(1, last + 1))


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


@pytest.fixture(params=range(1, formats.FORMAT + 1))
def path(request, tmp_path):
    return str(shutil.copy(SUPPORT / "formats" / f"{request.param}.db", tmp_path / "state.db"))


def test_it_opens_whole(path):
    with closing(SqliteStore(path)) as store:
        coordinator = Coordinator(store, Now(store.latest(b"last").time, DAWN))
        get, plan = coordinator.contents.get, coordinator.files.get(b"plan")
        present = {b"log": b"one\ntwo\n", b"link": b"plan", b"new/b": b"moved\n", b"last": b"raw\ntail\n"}
        assert {name: get(store.latest(name).digest) for name in present} == present
        assert (store.latest(b"log").mode, store.latest(b"gone").digest) == (0o100755, ABSENT)
        assert (plan.version.number, plan.version.label, get(plan.version.digest)) == (3, "alice", numbers(201))
        views = {holder.name: get(view.digest) for holder, view in plan.views.items()}
        assert views == {"alice": numbers(201), "bob": numbers(200)}
        (refusal,) = coordinator.refusals
        assert (refusal.path, refusal.reason, get(refusal.draft)) == (b"plan", Reason.STALE, b"draft\n")
        assert (get(digest_of(b"secret\n")), store.was_purged(digest_of(b"secret\n"))) == (None, True)
        assert query(path, "SELECT DISTINCT form FROM contents ORDER BY 1") == [(0,), (1,), (2,)]
        complete(packing.pack_some(store))
        assert all(get(digest) is not None for (digest,) in query(path, "SELECT digest FROM contents"))
        assert [get(digest_of(text)) for text in (b"found\n", b"gone\n")] == [b"found\n", b"gone\n"]


def test_once_opened_it_has_the_tables_of_a_new_state(path, tmp_path):
    """A change to the schema needs a new format, with its migration and its fixture."""
    shape = (
        "SELECT entry.type, entry.name, field.name, field.type, field.'notnull', field.pk "
        "FROM sqlite_master AS entry LEFT JOIN pragma_table_info(entry.name) AS field ORDER BY 2, 3"
    )
    new = str(tmp_path / "new.db")
    for one in path, new:
        SqliteStore(one).close()
    assert query(path, shape) == query(new, shape)


def test_migrations_run_in_order_and_as_one(path, monkeypatch):
    SqliteStore(path).close()
    present = formats.FORMAT
    monkeypatch.setattr(formats, "FORMAT", present + 2)
    monkeypatch.setitem(formats.MIGRATIONS, present, lambda db: db.execute("CREATE TABLE added (one)"))
    monkeypatch.setitem(formats.MIGRATIONS, present + 1, lambda db: db.execute("INSERT INTO missing VALUES (1)"))
    with pytest.raises(Unreachable):
        SqliteStore(path)
    assert query(path, "PRAGMA user_version") == [(present,)]
    monkeypatch.setitem(formats.MIGRATIONS, present + 1, lambda db: db.execute("INSERT INTO added VALUES (1)"))
    SqliteStore(path).close()
    assert query(path, "PRAGMA user_version") + query(path, "SELECT * FROM added") == [(present + 2,), (1,)]


@pytest.mark.parametrize("expired", [None, "first", "middle", "last"])
def test_no_step_from_before_what_format_1_let_expire_counts_as_retained(tmp_path, expired):
    path = str(shutil.copy(SUPPORT / "formats" / "1.db", tmp_path / "state.db"))
    entries = query(path, "SELECT id, sequence FROM journal ORDER BY id")
    Path(f"{path}-applied").write_bytes(entries[-1][0].to_bytes(8, "little"))
    at = {"first": 0, "middle": len(entries) // 2, "last": -1}.get(expired)
    if expired:
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("DELETE FROM journal WHERE id = ?", entries[at][:1])
    with closing(SqliteStore(path)) as store:
        horizon = store.fact(formats.HORIZON)
    if expired:
        assert entries[at][1] <= int(horizon) <= entries[at][0] + 1
    else:
        assert horizon is None
