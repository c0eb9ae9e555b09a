import time
from contextlib import closing

import pytest

from ccsfs.base.linux import proc
from ccsfs.workspace.clock import JumpLog
from coordinator.rules import ages
from coordinator.store.sqlite.database import SqliteStore

DAY = 24 * 3600.0


class Machine:
    def __init__(self, store, monkeypatch):
        self.time, self.uptime, self.boot = 1000 * DAY, DAY, "first"
        self._store, self._patch = store, monkeypatch.setattr
        self._patch(time, "time", lambda: self.time)
        self._patch(time, "clock_gettime", lambda _: self.uptime)
        self._patch(proc, "boot_id", lambda: self.boot)
        self.start_daemon()

    def start_daemon(self):
        self._patch(ages, "jumps", JumpLog(self._store).jumps)

    def wait(self, days):
        self.time, self.uptime = self.time + days * DAY, self.uptime + days * DAY

    def has_expired(self, made_at):
        return ages.is_older(made_at, self.time, 7 * DAY)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    with closing(SqliteStore(str(tmp_path / "state.db"))) as store:
        yield Machine(store, monkeypatch)


@pytest.mark.parametrize("when", ["mounted", "unmounted", "at a reboot"])
def test_the_time_that_a_clock_skips_ages_nothing(machine, when):
    made_at = machine.time
    machine.wait(2)
    machine.start_daemon()
    machine.time += 8 * DAY
    if when == "at a reboot":
        machine.boot, machine.uptime = "second", 0
    if when != "mounted":
        machine.start_daemon()
    assert not machine.has_expired(made_at)
    machine.wait(4.9)
    machine.start_daemon()
    assert not machine.has_expired(made_at)
    machine.wait(0.2)
    assert machine.has_expired(made_at)


@pytest.mark.parametrize("days", [8, -8])
def test_what_was_made_before_or_under_a_wrong_clock_outlasts_its_correction(machine, days):
    before = machine.time
    machine.time += days * DAY
    machine.start_daemon()
    meanwhile = machine.time
    machine.time -= days * DAY
    machine.start_daemon()
    machine.wait(6.9)
    assert not machine.has_expired(before) and not machine.has_expired(meanwhile)
    machine.wait(8.2)
    assert machine.has_expired(before) and machine.has_expired(meanwhile)
