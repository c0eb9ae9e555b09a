"""The tests that every store must pass."""

import errno

import pytest

from coordinator.rules.model import Cause
from coordinator.store.interface import Batch, Blob, Conflict, Entry


def entry(path, number, part=0):
    return Entry(path, number, part, Cause.WRITE.value, b"digest %d" % number, 1, 0o100644, 1.0)


class StoreContract:
    """A subclass supplies the `store` fixture, with its state in `tmp_path`."""

    def test_a_batch_that_conflicts_leaves_nothing(self, store):
        store.write(Batch([entry(b"d/a", 1)]))
        entries, blobs = [entry(b"b", 1), entry(b"e/a", 1)], [Blob(b"x", None, b"text")]
        with pytest.raises(Conflict) as raised:
            store.write(Batch(entries, blobs, [(b"d", b"e")], {b"b": b"[]"}, facts={"f": "1"}))
        assert raised.value.errno == errno.EAGAIN
        assert (store.latest(b"b"), store.content(b"x"), store.views(), store.fact("f")) == (None, None, [], None)
        assert store.latest(b"d/a") == entry(b"d/a", 1)
        assert store.write(Batch([entry(b"b", 1)])) == 2

    def test_the_latest_is_the_last_part_of_the_highest_number(self, store):
        store.write(Batch([entry(b"a", 1), entry(b"a", 2), entry(b"a", 2, part=1)]))
        assert store.latest(b"a") == entry(b"a", 2, part=1)

    def test_a_withdrawn_commit_frees_its_numbers_and_spares_later_ones(self, store):
        store.write(Batch([entry(b"a", 1)]))
        sequence = store.write(Batch([entry(b"a", 2), entry(b"b", 1)]))
        store.write(Batch([entry(b"c", 1)]))
        store.withdraw(sequence)
        assert [store.latest(name) for name in (b"a", b"b", b"c")] == [entry(b"a", 1), None, entry(b"c", 1)]
        assert store.write(Batch([entry(b"a", 2)])) == 5

    def test_appended_content_is_put_together_or_missing(self, store):
        store.write(Batch(blobs=[Blob(b"1", None, b"a"), Blob(b"2", b"1", b"b"), Blob(b"4", b"3", b"d")]))
        assert (store.content(b"2"), store.content(b"4")) == (b"ab", None)

    @pytest.mark.parametrize(
        "source, target", [(b"src", b"lib"), (b"\xff\xc3", "é%_".encode()), (b"a/\xe2\x82", b"\x80")]
    )
    def test_a_folder_takes_its_histories_and_views_and_nothing_beside_it(self, store, source, target):
        inside, beside = [b"/a", b"/deep/\xfe\xc3"], [b"", b".txt", b"0", b"2/a"]
        paths = [source + rest for rest in inside + beside]
        store.write(Batch([entry(name, 1) for name in paths], views={source + b"/a": b"moved"}))
        store.write(Batch([entry(target + b"/a", 7), entry(target + b"/b", 8)], views={target + b"/a": b"displaced"}))
        store.write(Batch(folder_moves=[(source, target)]))
        assert [store.latest(target + rest).number for rest in [*inside, b"/b"]] == [1, 1, 8]
        assert [name for name in paths if store.latest(name)] == [source + rest for rest in beside]
        assert store.views() == [(target + b"/a", b"moved")]

    def test_the_newest_refusals_come_oldest_first(self, store):
        store.write(Batch(refusals=[(n, 1.0, None, b"%d" % n) for n in (1, 2, 3)]))
        assert store.refusals(2) == [b"2", b"3"]

    def test_its_files_are_for_the_owner_only(self, store, tmp_path):
        store.write(Batch([entry(b"a", 1)]))
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
