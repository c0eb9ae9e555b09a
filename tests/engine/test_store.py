import errno
import sqlite3
import uuid
from contextlib import closing

import pytest
from database import BlockingClient

from coordinator.rules.model import Cause
from coordinator.store.formats import FORMAT
from coordinator.store.interface import Batch, Blob, Conflict, Entry, Unreachable
from coordinator.store.postgres.commits import SharedCommit, Tree
from coordinator.store.postgres.connection import Address
from coordinator.store.postgres.replica import Replica, Undecided
from coordinator.store.sqlite.database import SqliteStore


def entry(path, number, part=0):
    return Entry(path, number, part, Cause.WRITE.value, b"digest %d" % number, 1, 0o100644, 1.0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


class ThroughPostgres(Replica):
    """A host's store that answers for versions and content from what the database has got of them."""

    def __init__(self, path, url):
        super().__init__(path)
        self.postgres = BlockingClient(Address(url), uuid.uuid4().hex, str(uuid.uuid4()))
        self.postgres.enrol("host")
        self.describe, self._blobs = self._describe, {}

    def _describe(self, batch):
        moves = [
            Entry(new, 0, 0, Cause.MOVE_FOLDER.value, b"", 0, 0, 1.0, other_path=old) for old, new in batch.folder_moves
        ]
        commit = SharedCommit(uuid.uuid4().bytes, "host", moves + batch.entries)
        self._blobs[commit.id] = batch.blobs
        return Undecided(commit, commit.footprint())

    def _offer(self):
        for one in list(self.outbox.values()):
            answer = self.postgres.exchange(self.position, None, False, [one], self._blobs[one.commit.id])
            assert answer.accepted == 1
            self.advance(answer.last, one.commit.id, Batch())

    def latest(self, path):
        self._offer()
        tree = Tree()
        for one in self.postgres.journal():
            tree.add(one.commit)
        return tree.entries.get(path)

    def content(self, digest):
        self._offer()
        return next((blob.data for blob in self.postgres.contents([digest])), None)

    def close(self):
        self.postgres.close()
        super().close()


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, path):
    is_shared = request.param == "postgresql"
    opened = (
        ThroughPostgres(str(path), request.getfixturevalue("database").url) if is_shared else SqliteStore(str(path))
    )
    with closing(opened):
        yield opened


def test_a_batch_that_conflicts_leaves_nothing(store):
    store.write(Batch([entry(b"d/a", 1)]))
    entries, blobs = [entry(b"b", 1), entry(b"e/a", 1)], [Blob(b"x", None, b"text")]
    with pytest.raises(Conflict) as raised:
        store.write(Batch(entries, blobs, [(b"d", b"e")], {b"b": b"[]"}, facts={"f": "1"}))
    assert raised.value.errno == errno.EAGAIN
    assert (store.latest(b"b"), store.content(b"x"), store.views(), store.fact("f")) == (None, None, [], None)
    assert store.latest(b"d/a") == entry(b"d/a", 1)
    assert store.write(Batch([entry(b"b", 1)])) == 2


def test_the_latest_is_the_last_part_of_the_highest_number(store):
    store.write(Batch([entry(b"a", 1), entry(b"a", 2), entry(b"a", 2, part=1)]))
    assert store.latest(b"a") == entry(b"a", 2, part=1)


def test_a_withdrawn_commit_frees_its_numbers_and_spares_later_ones(store):
    store.write(Batch([entry(b"a", 1)]))
    sequence = store.write(Batch([entry(b"a", 2), entry(b"b", 1)]))
    store.write(Batch([entry(b"c", 1)]))
    store.withdraw(sequence)
    assert [store.latest(name) for name in (b"a", b"b", b"c")] == [entry(b"a", 1), None, entry(b"c", 1)]
    assert store.write(Batch([entry(b"a", 2)])) == 5


def test_unapplied_commits_are_found_again_with_what_they_replace(path):
    with closing(SqliteStore(str(path))) as store:
        store.write(Batch([entry(b"a", 1)]))
        store.mark_applied()
        sequence = store.write(Batch([entry(b"a", 2), entry(b"b", 1)]))
    with closing(SqliteStore(str(path))) as store:
        assert store.unapplied() == [(sequence, [(entry(b"a", 1), entry(b"a", 2)), (None, entry(b"b", 1))])]
        store.mark_applied()
        assert store.unapplied() == []


def test_appended_content_is_put_together_or_missing(store):
    store.write(Batch(blobs=[Blob(b"1", None, b"a"), Blob(b"2", b"1", b"b"), Blob(b"4", b"3", b"d")]))
    assert (store.content(b"2"), store.content(b"4")) == (b"ab", None)


@pytest.mark.parametrize("source, target", [(b"src", b"lib"), (b"\xff\xc3", "é%_".encode()), (b"a/\xe2\x82", b"\x80")])
def test_a_folder_takes_its_histories_and_views_and_nothing_beside_it(store, source, target):
    inside, beside = [b"/a", b"/deep/\xfe\xc3"], [b"", b".txt", b"0", b"2/a"]
    paths = [source + rest for rest in inside + beside]
    store.write(Batch([entry(name, 1) for name in paths], views={source + b"/a": b"moved"}))
    store.write(Batch([entry(target + b"/a", 7), entry(target + b"/b", 8)], views={target + b"/a": b"displaced"}))
    store.write(Batch(folder_moves=[(source, target)]))
    assert [store.latest(target + rest).number for rest in [*inside, b"/b"]] == [1, 1, 8]
    assert [name for name in paths if store.latest(name)] == [source + rest for rest in beside]
    assert store.views() == [(target + b"/a", b"moved")]


def test_the_newest_refusals_come_oldest_first(store):
    store.write(Batch(refusals=[(n, 1.0, None, b"%d" % n) for n in (1, 2, 3)]))
    assert store.refusals(2) == [b"2", b"3"]


def test_its_files_are_for_the_owner_only(store, path):
    store.write(Batch([entry(b"a", 1)]))
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}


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
