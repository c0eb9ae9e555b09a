import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from coordinator.state.contents import Contents, digest_of
from coordinator.store.interface import Batch, Blob, Entry
from coordinator.store.sqlite import chains, packing, space
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.jobs import complete


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(str(tmp_path / "state.db"))) as opened:
        yield opened


def save(store, path, data, tail_of=None, with_content=True):
    last, digest = store.latest(path), digest_of(data)
    entry = Entry(path, last.number + 1 if last else 1, 0, "write", digest, len(data), 0o100644, 1.0)
    blob = Blob(digest, digest_of(tail_of), data[len(tail_of) :]) if tail_of else Blob(digest, None, data)
    store.write(Batch([entry], [blob] if with_content else []))
    return data


def pack(store):
    while packing.is_due(store):
        complete(packing.pack_some(store))


def edits(size, count, places=1):
    chance = random.Random(size)
    data = bytearray(chance.randbytes(size))
    for _ in range(count):
        for _ in range(places):
            at = chance.randrange(size - 8)
            data[at : at + 8] = chance.randbytes(9)
        yield bytes(data)


def stored_bytes(store):
    with store.reading() as db:
        return db.execute("SELECT sum(length(data)) FROM contents").fetchone()[0]


def longest_chain(store, versions):
    with store.reading() as db:
        return max(len(list(chains.links(db, digest_of(data)))) for data in versions)


def assert_read_back(store, versions):
    assert all(store.content(digest_of(data)) == data for data in versions)


def test_edits_become_deltas_in_short_chains(store):
    versions = [save(store, b"a", data) for data in edits(50_000, 300)]
    pack(store)
    assert_read_back(store, versions)
    assert stored_bytes(store) < 100_000
    assert longest_chain(store, versions) == packing.MOST_LINKS


def test_a_save_by_rename_is_a_delta_on_the_version_that_it_replaced(store):
    for number, data in enumerate(edits(50_000, 20)):
        save(store, b"tmp%d" % number, data)
        save(store, b"a", data, with_content=False)
    pack(store)
    assert stored_bytes(store) < 55_000


def test_a_large_file_with_scattered_edits_has_small_deltas_and_shorter_chains(store, monkeypatch):
    monkeypatch.setattr(packing, "MOST_CHAIN_BYTES", 16 << 20)
    versions = [save(store, b"a", data) for data in edits(5 << 20, 5, places=20)]
    pack(store)
    assert_read_back(store, versions)
    assert stored_bytes(store) < (5 << 20) + 100_000
    assert longest_chain(store, versions) == 4


def test_thousands_of_appends_read_back_through_few_links(store):
    versions = [save(store, b"log", b"start\n")]
    for number in range(2100):
        versions.append(save(store, b"log", versions[-1] + b"line %d\n" % number, tail_of=versions[-1]))
        if number % 700 == 0:
            pack(store)
    pack(store)
    assert_read_back(store, versions[::7])
    assert longest_chain(store, versions[-60:]) == 1 + 1 + 31 + 31
    assert stored_bytes(store) < 4 * len(versions[-1])


def test_content_that_is_packed_is_not_stored_again(store):
    save(store, b"a", b"text" * 100)
    pack(store)
    save(store, b"b", b"text" * 100)
    assert not packing.is_due(store)


def test_commits_go_on_between_the_steps_of_packing(store):
    first, second, third = edits(5000, 3)
    save(store, b"a", first)
    save(store, b"a", second)
    job = packing.pack_some(store)
    result = next(job)()
    save(store, b"a", second + b"more", tail_of=second)
    save(store, b"a", first)
    job.send(result)
    save(store, b"a", third)
    complete(job)
    pack(store)
    assert_read_back(store, [first, second, second + b"more", third])


def test_a_tail_without_its_base_is_dropped(store):
    save(store, b"a", b"lost and found", tail_of=b"lost")
    pack(store)
    assert not store.has_content(digest_of(b"lost and found"))


@pytest.mark.parametrize("damage", ["x'00'", "substr(data, 1, 2000) || x'0102' || substr(data, 2003)"])
def test_damaged_content_is_gone_and_never_other_bytes(store, damage):
    versions = [save(store, b"a", data) for data in edits(5000, 3)]
    pack(store)
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute(f"UPDATE packed SET data = CAST({damage} AS BLOB) WHERE base IS NULL")
    assert [Contents(store).get(digest_of(data)) for data in versions] == [None] * 3


def test_any_thread_can_read(store):
    versions = [save(store, b"a", data) for data in edits(5000, 40)]
    contents = Contents(store)
    with ThreadPoolExecutor(3) as threads:
        found = threads.map(contents.get_threadsafe, map(digest_of, versions * 5))
        pack(store)
        assert list(found) == versions * 5
    assert (contents.is_kept(digest_of(versions[0])), contents.is_kept(digest_of(b"other"))) == (True, False)


def test_freed_pages_go_back_to_the_disk(store, tmp_path):
    for data in edits(100_000, 100):
        save(store, b"a", data)
    pack(store)
    while space.has_free_pages(store):
        complete(space.release_some(store))
    assert store.empty_log()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 600_000
