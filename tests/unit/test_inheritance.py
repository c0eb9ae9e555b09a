"""What a daemon leaves in the keeper's memory, and what the next makes of it."""

import errno
import os
import random
import stat

import pytest

from ccsfs.workspace.backing import Backing
from ccsfs.workspace.kernel import handle_table, name_log
from ccsfs.workspace.kernel.handle_table import HandleTable, Progress, Row
from ccsfs.workspace.kernel.name_log import NameLog
from ccsfs.workspace.nodes import Folder, Nodes
from ccsfs.workspace.notes import Notes


@pytest.fixture
def files(monkeypatch):
    monkeypatch.setattr(name_log, "_FIRST_BYTES", 256)
    fds = [os.memfd_create("test") for _ in range(2)]
    yield fds
    for fd in fds:
        os.close(fd)


def name(number):
    return 1, number, 0, stat.S_IFREG, b"name%d" % number


def test_a_full_log_says_so_and_goes_on_in_the_other_file(files):
    log = NameLog(files)
    fitting = next(number for number in range(2, 100) if not log.add(*name(number)))
    assert list(NameLog(files).read()) == [name(number) for number in range(2, fitting)]
    log.begin_again([name(2)])
    assert log.add(*name(3))
    assert list(NameLog(files).read()) == [name(2), name(3)]
    assert os.fstat(files[0]).st_size == 0


@pytest.mark.parametrize("calls", range(5))
def test_a_death_while_the_log_begins_again_leaves_the_old_log_or_the_new(files, monkeypatch, calls):
    log, allowed = NameLog(files), iter(range(calls))
    log.add(*name(2))

    def dying(call):
        return lambda *arguments: (next(allowed), call(*arguments))

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        for call in os.ftruncate, os.pwrite:
            patch.setattr(os, call.__name__, dying(call))
        log.begin_again([name(3)])
    assert list(NameLog(files).read()) == [name(3 if calls == 4 else 2)]


def test_a_record_that_a_death_cut_short_is_skipped(files):
    NameLog(files).add(*name(2))
    first = os.pread(files[0], 256, 0).rstrip(b"\0")
    record = first[8:]
    for length in range(len(record)):
        os.pwrite(files[0], record[:length].ljust(100, b"\0"), len(first))
        log = NameLog(files)
        assert list(log.read()) == [name(2)]
        log.add(*name(3))
        assert list(NameLog(files).read()) == [name(2), name(3)]


def known(nodes):
    reached = (folder for folder in nodes.folders() if folder.prefix is not None)
    return {
        folder.prefix: (
            {name: (one.id, one.generation, one.format, sorted(one.paths())) for name, one in folder.children.items()}
        )
        for folder in reached
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_next_daemon_knows_each_name_that_the_last_knew(tmp_path, files, seed):
    choose, backing = random.Random(seed), Backing(str(tmp_path), os.open(tmp_path, os.O_RDONLY))
    nodes, device = Nodes(backing, NameLog(files), 0, {}), tmp_path.stat().st_dev
    for deaths in range(1, 30):
        for _ in range(choose.randrange(40)):
            folder = choose.choice([one for one in nodes.folders() if one.prefix is not None])
            entry, inode, step = choose.choice([b"a", b"b", b"c", b"d" * 9]), choose.randint(2, 30), choose.random()
            if step < 0.6:
                mode = stat.S_IFDIR if choose.random() < (0.9 if inode < 10 else 0.05) else stat.S_IFREG
                status = os.stat_result((mode, inode, device, choose.randint(1, 2), *[0] * 6))
                old = nodes.by_id.get(inode)
                if not (isinstance(old, Folder) and old.prefix and folder.prefix.startswith(old.prefix)):
                    nodes.attach(folder, entry, status).lookups += 1
            elif step < 0.8:
                nodes.unlink(folder, entry)
                nodes.note_missing(folder, entry)
            elif node := folder.children.get(entry):
                nodes.forget(node, node.lookups)
        missing = {folder.prefix: folder.missing for folder in nodes.folders() if folder.prefix is not None}
        before, nodes = known(nodes), Nodes(backing, NameLog(files), deaths, {})
        nodes.resume()
        nodes.has_moved_to = lambda *_: choose.random() < 0.5
        assert known(nodes) == before
        assert {folder.prefix: folder.missing for folder in nodes.folders()} == missing
    os.close(backing.fd)


def test_a_new_file_with_an_inherited_number_is_another_inode_to_the_kernel(tmp_path, files):
    backing = Backing(str(tmp_path), os.open(tmp_path, os.O_RDONLY))
    status = os.stat_result((stat.S_IFREG, 7, tmp_path.stat().st_dev, 1, *[0] * 6))
    first, second = Nodes(backing, NameLog(files), 0, {}), Nodes(backing, NameLog(files), 1, {})
    removed = first.attach(first.root, b"removed", status)
    second.resume()
    assert second.attach(second.root, b"new", status, is_new=True).generation != removed.generation
    assert list(second.root.children) == [b"new"]
    os.close(backing.fd)


@pytest.mark.parametrize("seed", range(5))
def test_the_next_daemon_has_each_open_handle_under_its_number(files, seed):
    choose, table, rows, most = random.Random(seed), HandleTable(files[0]), {}, 0
    for step in range(2000):
        number, chance = choose.choice([*rows, None]), choose.random()
        if chance < 0.4 or number is None:
            row = Row(choose.getrandbits(62), os.O_RDWR, step, choose.choice(list(Progress)), choose.random())
            number = table.add(*row)
            assert number not in rows
            rows[number], most = row, max(most, len(rows) + 1)
            assert 0 < number <= most
        elif chance < 0.8:
            table.remove(number)
            del rows[number]
        elif chance < 0.88:
            table.mark(number, progress := choose.choice(list(Progress)))
            rows[number] = rows[number]._replace(progress=progress)
        elif chance < 0.96:
            table.unsettle(number)
            rows[number] = rows[number]._replace(progress=max(rows[number].progress, Progress.ON_DISK))
        else:
            table = HandleTable(files[0])
            assert table.inherited == rows
            table.postpone_grants(2.0)
            rows = {number: row._replace(granted_at=row.granted_at + 2.0) for number, row in rows.items()}


def test_a_full_table_refuses_an_open_until_a_handle_is_released(files, monkeypatch):
    monkeypatch.setattr(handle_table, "_MOST_HANDLES", 4)
    row, table = Row(2, 0, 0, Progress.SETTLED, 0.0), HandleTable(files[0])
    assert [table.add(*row), table.add(*row)] == [1, 2]
    with pytest.raises(OSError, check=lambda problem: problem.errno == errno.ENFILE):
        (table := HandleTable(files[0])).add(*row)
    table.remove(1)
    assert table.add(*row) == 1


def test_shorter_notes_replace_longer_ones(files):
    Notes(files[0]).put("one", ["long" * 100])
    Notes(files[0]).put("other", [1])
    Notes(files[0]).put("one", [])
    assert [Notes(files[0]).get(name) for name in ("one", "other", "none")] == [[], [1], []]
