"""A known agent without hooks, whose tools read a file just before they save it."""

from contextlib import closing

import pytest
from scripted_workspace import ScriptedWorkspace

from ccsfs.base import retry
from coordinator import tuning
from coordinator.rules import knowledge
from coordinator.rules.agents import Role
from coordinator.rules.conversations import ToolAction
from coordinator.rules.model import Cause, Reason

PLAN = "".join(f"step {number}: open\n" for number in range(30))
LONG = 2 * tuning.TOOL_READ_SECONDS


@pytest.fixture
def w(tmp_path):
    with closing(ScriptedWorkspace(tmp_path)) as simulated:
        simulated.disk["plan"] = PLAN
        simulated.spawn("bob", is_top=True)
        start(simulated, "ann", "gemini")
        simulated.read("ann", "plan")
        simulated.wait(LONG)
        yield simulated


def start(w, who, product):
    w.spawn(who, is_top=True, product=product)
    w.agents[who].note_wide_read(0, w.now().time)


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


def look(w, who="ann"):
    """Its read tool may have shown the whole file, or a few lines."""
    w.read(who, "plan")
    w.wait(LONG)


def cat(w, who="ann"):
    w.run(who, "read", "plan", shows=True)


@pytest.mark.parametrize("line", ["step 2: open", "step 2: ann", ""])
@pytest.mark.parametrize("proof", [cat, lambda w: edit(w, "bob", 20)], ids=["a sure look", "it keeps a later line"])
def test_after_a_look_it_may_still_change_a_peers_line(w, line, proof):
    edit(w, "bob", 2), edit(w, "ann", 10), proof(w), look(w)
    assert w.write("ann", "plan", w.disk["plan"].replace("step 2: bob", line)) is None


def test_after_a_presumed_look_it_may_revert_a_peers_change(w):
    edit(w, "bob", 2), edit(w, "ann", 10), look(w)
    assert w.write("ann", "plan", done(PLAN, 10, "ann")) is None


def test_a_presumed_look_does_not_excuse_a_save_that_keeps_none_of_a_peers_change(w):
    edit(w, "bob", 2), look(w)
    assert w.write("ann", "plan", done(PLAN, 2, "ann")) is Reason.OLD_BUFFER
    w.read("ann", "plan")
    w.wait(tuning.REAL_LOOK_SECONDS)
    assert w.write("ann", "plan", done(PLAN, 2, "ann")) is None


@pytest.mark.parametrize("reads_first", [look, lambda w: None], ids=["an old buffer", "a stale view"])
def test_its_own_reads_around_a_refused_command_do_not_let_the_same_save_in(w, reads_first):
    def save(text):
        return w.run("ann", "write", "plan", text, role=Role.SHELL)

    edit(w, "bob", 2), reads_first(w)
    for _ in range(3):
        assert save(done(PLAN, 8, "ann")) in (Reason.OLD_BUFFER, Reason.STALE)
        look(w), w.wait(tuning.REAL_LOOK_SECONDS), look(w)
    assert save(done(w.disk["plan"], 8, "ann")) is None


@pytest.mark.parametrize("reads", [look, lambda w: w.git.commit()], ids=["a few lines", "nothing, after a commit"])
def test_a_resumed_run_cannot_drop_a_line_that_a_peer_has_added_beside_its_own(w, reads):
    remembered = PLAN + "".join(f"step {number}: ann\n" for number in range(30, 34))
    assert w.edit("ann", "plan", remembered) is None
    assert w.edit("bob", "plan", remembered.replace("31: ann\n", "31: ann\nstep 40: ann\n")) is None
    w.exit("ann"), start(w, "ann", "gemini"), reads(w)
    save = remembered.replace("31: ann\n", "31: ann\nstep 50: ann\n")
    assert w.run("ann", "write", "plan", save, role=Role.SHELL) is Reason.OLD_BUFFER


def test_a_save_from_memory_does_not_bring_back_what_a_peer_has_discarded(w):
    w.git.commit()
    start(w, "cyd", "codex")
    edit(w, "bob", 2)
    w.run("cyd", "read", "plan")
    remembered = done(done(w.disk["plan"], 10, "cyd"), 20, "cyd")
    w.spawn("git", "bob", Role.GIT)
    assert w.remove("git", "plan") is w.write("git", "plan", PLAN) is None
    w.exit("git")
    assert w.run("cyd", "edit", "plan", done(PLAN, 10, "cyd")) is None
    assert w.run("cyd", "write", "plan", remembered, role=Role.SHELL) is Reason.OLD_BUFFER


def discard(w):
    return w.run("ann", "remove", "plan", role=Role.GIT)


@pytest.mark.parametrize("refused", [discard, lambda w: w.write("ann", "plan", "new")], ids=["git", "a save"])
@pytest.mark.parametrize("reads", [look, lambda w: w.run("ann", "read", "plan")], ids=["its own", "sed -n"])
@pytest.mark.parametrize("remedy", [cat, lambda w: w.run("ann", "reacquire", "plan")], ids=["cat", "reacquire"])
def test_git_discards_a_peers_work_only_after_a_sure_look(w, refused, reads, remedy):
    w.git.commit()
    edit(w, "bob", 2)
    assert refused(w) is Reason.STALE
    reads(w), edit(w, "ann", 10)
    assert discard(w) is Reason.UNREAD_CHANGE
    remedy(w), edit(w, "ann", 12), w.restart()
    assert discard(w) is None


def test_a_read_after_gits_refusal_is_still_a_glance(w):
    w.git.commit()
    edit(w, "bob", 2)
    assert discard(w) is Reason.STALE
    w.run("ann", "read", "plan")
    assert w.write("ann", "plan", "new") is Reason.UNREAD_CHANGE


def test_the_process_that_resumes_a_conversation_has_its_looks(w):
    conversations = w.coordinator.conversations
    edit(w, "bob", 2)
    first, file = conversations.get(w.agents["ann"], "session", None), w.file("plan")
    conversations.shown(first, file, file.version, ToolAction.READ, w.now().time)
    edit(w, "bob", 20), w.exit("ann"), start(w, "ann", "gemini")
    assert conversations.get(w.agents["ann"], "session", None) is first
    assert w.edit("ann", "plan", w.disk["plan"].replace("step 2: bob", "step 2: ann")) is None


@pytest.mark.parametrize(("who", "is_loop"), [("bob", True), ("ann", False)])
@pytest.mark.parametrize("is_refused", [False, True])
def test_only_an_unknown_program_that_has_just_tried_to_save_is_a_loop(w, who, is_loop, is_refused):
    def is_looping():
        return knowledge.is_looping(w.agents[who], w.file("plan"), w.now().time)

    w.read(who, "plan")
    assert not is_looping()
    w.refuse(who, "plan", Reason.STALE) if is_refused else edit(w, who, 2)
    assert is_looping() is is_loop
    w.wait(tuning.RETRY_SECONDS)
    assert not is_looping()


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


def test_git_does_not_bring_back_a_line_that_a_peer_has_committed_and_then_removed(w):
    assert w.edit("bob", "plan", PLAN + "step 30: bob\n") is None
    w.git.commit()
    assert w.edit("bob", "plan", PLAN) is None
    edit(w, "ann", 10)
    assert discard(w) is Reason.UNREAD_CHANGE


def git_writes(w, who, *texts):
    w.spawn("git", who, Role.GIT)
    for text in texts:
        w.commit("git", "plan", None, Cause.REMOVE), w.commit("git", "plan", text)
    w.exit("git")


def test_a_save_from_before_its_own_pull_is_an_old_buffer(w):
    edit(w, "ann", 10)
    mine, pulled = w.disk["plan"], done(w.disk["plan"], 2, "upstream")
    git_writes(w, "ann", PLAN, done(PLAN, 2, "upstream"), pulled)
    look(w)
    assert w.write("ann", "plan", done(mine, 2, "ann")) is Reason.OLD_BUFFER
    assert w.edit("ann", "plan", done(pulled, 20, "ann")) is None


def test_it_may_redo_what_its_own_git_has_discarded(w):
    w.git.commit()
    edit(w, "ann", 10)
    mine = w.disk["plan"]
    git_writes(w, "ann", PLAN)
    assert w.write("ann", "plan", done(mine, 20, "ann")) is None


def test_an_autostash_does_not_refresh_a_conversation_that_has_read_the_last_commit(w):
    conversations, file = w.coordinator.conversations, w.file("plan")
    w.agents["model"] = conversations.get(w.agents["ann"], "session", None)
    conversations.shown(w.agents["model"], file, file.version, ToolAction.READ, w.now().time)
    edit(w, "bob", 2)
    git_writes(w, "model", PLAN, w.disk["plan"])
    assert w.verdict("model", "plan") is Reason.STALE


@pytest.mark.parametrize(("formatter", "reason"), [("ann", None), ("bob", Reason.OLD_BUFFER)])
def test_a_save_may_undo_the_layout_of_its_own_formatter_only(w, formatter, reason):
    edit(w, "bob", 2), cat(w), look(w)
    remembered = w.disk["plan"]
    assert w.run(formatter, "edit", "plan", remembered.replace(": ", ":  ")) is None
    git_writes(w, "bob", PLAN, w.disk["plan"])  # A stash and its pop.
    look(w)
    assert w.write("ann", "plan", done(remembered, 20, "ann")) is reason


def test_the_edit_of_a_conversation_may_quote_a_line_that_a_peer_has_brought_back(w):
    conversations, file = w.coordinator.conversations, w.file("plan")
    conversations.shown(conversations.get(w.agents["ann"], "session", None), file, file.version, ToolAction.READ, 0)
    w.git.commit()
    edit(w, "bob", 2), edit(w, "ann", 10), git_writes(w, "bob", done(PLAN, 10, "ann")), look(w)
    assert w.edit("ann", "plan", done(w.disk["plan"], 2, "ann")) is None
