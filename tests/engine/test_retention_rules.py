import math
import random
from contextlib import closing, suppress

import pytest
from quick_tier import seeds
from scripted_workspace import ScriptedWorkspace

from ccsfs.features.history import turns
from ccsfs.simulator.workspace import Crashed
from coordinator.rules.model import NOTHING, Act, Cause, Content, Reason
from coordinator.state import retention
from coordinator.state.contents import digest_of
from coordinator.state.journal import Change
from coordinator.store.interface import Limits
from coordinator.store.sqlite import packing
from coordinator.store.sqlite.jobs import complete

DAY = 24 * 3600
WEEK = Limits(7 * DAY, 1 << 30)


class Keeper(ScriptedWorkspace):
    """A workspace with upkeep. "w" is a program that stays."""

    def __init__(self, folder):
        super().__init__(folder)
        self.spawn("w")

    @property
    def store(self):
        return self.coordinator.store

    def pack(self):
        while packing.is_due(self.store):
            complete(packing.pack_some(self.store))

    def pruning(self, limits=WEEK):
        self.sweep()
        return retention.prune(self.coordinator, self.store, limits, self.now().time)

    def prune(self, limits=WEEK):
        return complete(self.pruning(limits))

    def set(self, path, text):
        """By a command that leaves no view."""
        self.run(None, "commit", path, text, Cause.REMOVE if text is None else Cause.WRITE)
        return text

    def grow(self, path, tail):
        file, before = self.file(path), self.disk[path].encode()
        whole = before + tail.encode()
        content = Content(digest_of(whole), len(whole), 0o100644, tail.encode(), file.version.digest)
        self.disk[path] += tail
        self.committer.record(self.agents["w"], [Change(file, content, Cause.APPEND, seen=False, before=before)])

    def draft(self, who, path, text):
        refusal = self.coordinator.refuse(
            self.agents[who], self.file(path), Act.OVERWRITE, Reason.STALE, self.now().time
        )
        self.coordinator.store_refusal(refusal, text.encode())

    def kept(self, *texts):
        found = [self.store.content(digest_of(text.encode())) for text in texts]
        assert all(data in (None, text.encode()) for data, text in zip(found, texts, strict=True))
        assert [self.store.has_content(digest_of(text.encode())) for text in texts] == [d is not None for d in found]
        return [text for data, text in zip(found, texts, strict=True) if data is not None]

    def rows(self, *tables):
        with self.store.reading() as db:
            return [db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]


@pytest.fixture
def w(tmp_path):
    with closing(Keeper(tmp_path)) as simulated:
        yield simulated


def noise(seed, size=3000):
    return random.Random(seed).randbytes(size // 2).hex()


def after_survey(job):
    """Takes a job to where its survey is made, and returns the rest of it."""
    while not (work := next(job)):
        pass
    result = work()

    def finish():
        answer = result
        with suppress(StopIteration):
            while True:
                step = job.send(answer)
                answer = step() if step else None

    return finish


def test_turns_expire_and_their_numbers_do_not_come_again(w):
    for age in 8 * DAY, DAY:
        turns.begin(w.store, "w", "a prompt", w.now().time - age)
    assert w.prune() == pytest.approx(w.now().time + 6 * DAY, abs=60)
    turns.begin(w.store, "w", "a prompt", w.now().time)
    with w.store.history() as history:
        assert [turn.number for turn in turns.Turns(history).all] == [2, 3]


def test_age_counts_from_when_a_version_was_replaced(w):
    w.set("a", "old")
    w.wait(30 * DAY)
    assert w.prune() == math.inf
    w.set("a", "new")
    replaced_at = w.store.latest(b"a").time
    w.wait(6.9 * DAY)
    assert w.prune() == replaced_at + 7 * DAY
    assert w.kept("old", "new") == ["old", "new"]
    w.wait(0.2 * DAY)
    w.prune()
    assert (w.kept("old", "new"), w.rows("journal")) == (["new"], [1])
    assert w.coordinator.contents.get(digest_of(b"old")) is None


def test_a_found_file_with_an_old_date_gets_its_week(w):
    w.disk["a"] = "found"
    w.wait(30 * DAY)
    w.set("a", None)
    w.wait(6 * DAY)
    w.prune()
    assert w.kept("found") == ["found"]


def test_the_state_empties_once_all_is_deleted_and_old(w):
    w.set("d/a", "one")
    w.set("e/a", "displaced")
    w.set("e/a", None)
    w.move_folder("d", "e")
    w.spawn("p")
    w.draft("p", "e/a", "draft")
    w.exit("p")
    w.set("e/a", None)
    w.wait(8 * DAY)
    w.prune()
    w.prune()
    assert w.rows("journal", "files", "contents", "refusals") == [0, 0, 0, 0]
    assert (list(w.coordinator.refusals), w.prune()) == ([], math.inf)


def test_a_view_keeps_its_content_and_the_numbers_going(w):
    w.set("a", "seen")
    w.read("w", "a")
    w.set("a", "unseen")
    w.set("a", None)
    w.restart()
    w.wait(30 * DAY)
    w.prune()
    assert w.kept("seen", "unseen") == ["seen"]
    w.set("a", "again")
    assert w.store.latest(b"a").number == 4


def test_a_read_copy_goes_with_its_last_view_and_is_stored_again_when_replaced(w):
    w.disk["a"] = "read"
    w.spawn("reader")
    w.read("reader", "a")
    w.prune()
    assert w.kept("read") == ["read"]
    w.exit("reader")
    w.prune()
    assert w.kept("read") == []
    w.set("a", "new")
    assert w.kept("read") == ["read"]


def test_size_takes_the_oldest_first_and_spares_drafts_their_bases_and_the_present(w):
    base = w.set("b", noise("base"))
    w.spawn("p")
    w.read("p", "b")
    w.set("b", "other")
    w.draft("p", "b", "draft")
    w.exit("p")
    versions = [w.set("a", noise(number, 20_000)) for number in range(10)]
    w.pack()
    w.prune(Limits(7 * DAY, 36_000))
    assert w.kept(*versions) == versions[-4:]
    w.prune(Limits(7 * DAY, 1))
    assert w.kept(*versions, base, "draft") == [versions[-1], base, "draft"]


def test_a_deleted_derived_file_is_kept_for_a_day(w):
    w.disk["out/a"] = "built"
    w._commit("w", [Change(w.file("out/a"), NOTHING, Cause.DISCARD, seen=False, before=b"built")])
    w.wait(0.9 * DAY)
    w.prune()
    assert w.kept("built") == ["built"]
    w.wait(0.2 * DAY)
    w.prune()
    assert w.rows("journal", "files", "contents") == [0, 0, 0]


def test_what_builds_on_expired_content_outlives_it(w):
    versions = [w.set("a", noise(0) + str(number)) for number in range(100)]
    w.wait(8 * DAY)
    versions += [w.set("a", noise(0) + str(number)) for number in range(100, 200)]
    w.pack()
    w.prune()
    assert w.kept(*versions) == versions[99:]
    with w.store.reading() as db:
        assert db.execute("SELECT count(*) FROM packed WHERE base IS NULL").fetchone() == (1,)


def test_a_commit_may_come_to_rely_on_content_that_is_about_to_go(w):
    versions = [w.set("a", noise(0) + str(number)) for number in range(4)]
    w.set("a", None)
    w.pack()
    w.wait(8 * DAY)
    finish = after_survey(w.pruning())
    w.set("a", versions[2])
    w.grow("a", "tail")
    finish()
    assert w.kept(versions[2], versions[2] + "tail", versions[3]) == [versions[2], versions[2] + "tail"]
    assert w.store.latest(b"a").number == 7


def test_the_sequence_goes_on_after_the_whole_journal_has_expired(w):
    w.set("a", "one")
    w.set("a", None)
    w.store.mark_applied()
    w.wait(8 * DAY)
    w.prune()
    w.restart()
    w.crashes_after = 1
    with pytest.raises(Crashed):
        w.set("b", "two")
    assert [sequence for sequence, _ in w.store.unapplied()] == [3]


@pytest.mark.parametrize("seed", seeds(25, quick=5))
def test_whatever_happens_content_reads_back_or_is_gone_and_what_is_needed_stays(w, seed):
    chance, paths = random.Random(seed), ["a", "b", "c"]
    everything, present, seen, replaced_at = {noise(0)}, {}, {}, {}
    w.spawn("reader")

    def change():
        path, step = chance.choice(paths), chance.choice(["edit", "edit", "append", "append", "revert", "remove"])
        before = w.disk.get(path)
        if step == "append" and before:
            w.grow(path, f"{chance.random()}\n")
        elif step == "remove":
            before and w.set(path, None)
        else:
            w.set(
                path,
                chance.choice(sorted(everything)) if step == "revert" else f"{chance.random()}{before or noise(0)}",
            )
        if before != w.disk.get(path):
            present[path] = w.disk.get(path)
            everything.update(filter(None, [present[path]]))
            replaced_at[before] = w.now().time

    def purge(path):
        found, scrubbed = complete(retention.purge(w.coordinator, w.store, path.encode()))
        gone = {text for text in everything if digest_of(text.encode()) in found.digests}
        assert scrubbed and w.kept(*gone) == []
        assert found.shared_with or w.disk.get(path) in {None, *gone}
        for other in paths:
            for held in present, seen:
                if held.get(other) in gone:
                    assert other in {path, *purged} or other.encode() in found.names
                    del held[other]
        for text in gone:
            replaced_at.pop(text, None)
        purged.add(path)

    purged = set()
    for _ in range(120):
        step, path = chance.choice(["change"] * 8 + ["read", "pack", "wait", "prune", "rare"]), chance.choice(paths)
        if step == "change":
            change()
        elif step == "read" and present.get(path):
            w.read("reader", path)
            seen[path] = present[path]
        elif step == "pack":
            w.pack()
        elif step == "wait":
            w.wait(4 * DAY)
        elif step == "prune":
            limits = chance.choice([WEEK, WEEK, Limits(7 * DAY, 3000)])
            if limits != WEEK:
                replaced_at.clear()
            finish = after_survey(w.pruning(limits))
            change()
            finish()
        elif step == "rare":
            purge(path) if chance.random() < 0.5 else w.restart()
        if step != "change":
            young = [text for text, time in replaced_at.items() if w.now().time - time < 6 * DAY]
            assert {*present.values(), *seen.values(), *young} - {None} <= set(w.kept(*everything))
