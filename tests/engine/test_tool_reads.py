"""A known agent without hooks, whose tools read a file just before they save it."""

from contextlib import closing

import pytest

from ccsfs.base import retry
from ccsfs.simulator.workspace import SimulatedWorkspace
from coordinator import tuning
from coordinator.rules.model import Reason

PLAN = "".join(f"step {number}: open\n" for number in range(30))
LONG = 2 * tuning.TOOL_READ_SECONDS


@pytest.fixture
def w(tmp_path):
    with closing(SimulatedWorkspace(tmp_path)) as simulated:
        simulated.disk["plan"] = PLAN
        simulated.spawn("bob", is_top=True)
        start(simulated, "ann", "gemini")
        simulated.read("ann", "plan")
        simulated.wait(LONG)
        yield simulated


def start(w, who, product):
    w.spawn(who, is_top=True, product=product)


def done(text, step, who):
    return text.replace(f"step {step}: open", f"step {step}: {who}")


def edit(w, who, step):
    assert w.edit(who, "plan", done(w.disk["plan"], step, who)) is None


def test_a_read_stays_a_glance_however_long_its_save_takes(w):
    edit(w, "bob", 2)
    w.read("ann", "plan")
    assert w.verdict("ann", "plan") is None
    w.wait(LONG)
    assert w.write("ann", "plan", PLAN) is Reason.UNREAD_CHANGE


@pytest.mark.parametrize(("waited", "reason"), [(0, None), (LONG, Reason.UNREAD_CHANGE)])
def test_a_wait_for_the_daemon_makes_no_look_of_a_read(w, monkeypatch, waited, reason):
    edit(w, "bob", 2)
    w.read("ann", "plan")
    w.wait(LONG)
    call = retry.Call()
    call.arrived -= waited
    with monkeypatch.context() as patch:
        patch.setattr(retry, "current_call", lambda: call if waited else None)
        assert w.verdict("ann", "plan.tmp") is None
    assert w.write("ann", "plan", PLAN) is reason


def test_its_own_edits_since_do_not_hide_an_old_buffer(w):
    edit(w, "bob", 2)
    remembered = PLAN
    for step in 10, 15, 20:
        edit(w, "ann", step)
        remembered = done(remembered, step, "ann")
    w.read("ann", "plan")
    w.wait(LONG)
    assert w.write("ann", "plan", done(remembered, 25, "ann")) is Reason.OLD_BUFFER


@pytest.mark.parametrize("line", ["step 2: open", "step 2: ann", ""])
def test_after_a_look_it_may_still_change_a_peers_line(w, line):
    edit(w, "bob", 2), edit(w, "ann", 10)
    w.read("ann", "plan")
    w.wait(LONG)
    assert w.write("ann", "plan", w.disk["plan"].replace("step 2: bob", line)) is None


def test_the_ends_of_other_products_do_not_make_it_forget_an_ended_run(w):
    w.exit("ann")
    for step in range(tuning.OLDER_VERSIONS + 1):
        start(w, "cyd", "codex")
        edit(w, "cyd", step)
        w.exit("cyd")
    start(w, "ann", "gemini")
    w.read("ann", "plan")
    w.wait(tuning.REAL_LOOK_SECONDS)
    assert w.write("ann", "plan", done(PLAN, 25, "ann")) is Reason.OLD_BUFFER
