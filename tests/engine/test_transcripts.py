"""The rules, each as a short story. Two terminals, alice and bob, share plan.md."""

import pytest
from scripted_workspace import ScriptedWorkspace

from coordinator import tuning
from coordinator.rules import staleness
from coordinator.rules.agents import Role
from coordinator.rules.model import Act, Cause, Reason

PLAN = "plan.md"
MINUTE, DAY = 60, 24 * 3600


@pytest.fixture
def w(tmp_path):
    simulated = ScriptedWorkspace(tmp_path)
    simulated.disk[PLAN] = "first"
    simulated.spawn("alice", role=Role.PROMPT)
    simulated.spawn("bob", role=Role.PROMPT)
    simulated.spawn("editor")
    yield simulated
    simulated.close()


def test_an_agent_with_too_many_views_is_stale_on_whatever_has_changed_since(w, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_VIEWS", 2)
    w.disk.update(dict.fromkeys("abcd", "text"))
    w.read("editor", PLAN, "a", "b", "c", "d")
    assert len(w.agents["editor"].views) == 2
    w.edit("bob", PLAN, "bob's")
    w.git.committed_texts.add("bob's")
    assert w.write("editor", PLAN, "mine") is Reason.STALE
    assert w.write("editor", "a", "mine") is None
    assert w.edit("editor", PLAN, "mine") is None


def test_a_read_of_what_a_program_has_itself_written_unread_is_a_look(w):
    w.read("editor", PLAN)
    w.edit("bob", PLAN, "bob's")
    w.commit("editor", PLAN, "in a transaction", Cause.TRANSACTION)
    assert w.edit("editor", PLAN, "mine") is None


def test_a_read_right_after_a_save_from_a_glance_is_a_look(w):
    w.run("editor", "read", PLAN)
    w.edit("bob", PLAN, "first\nbob's\n")
    w.run("editor", "read", PLAN)
    assert w.write("editor", PLAN, "first\nbob's\nmine\n") is None
    assert w.edit("editor", PLAN, "all new") is None


def test_a_program_that_reads_what_it_has_reacquired_holds_a_buffer(w):
    w.reacquire("editor", PLAN)
    w.read("editor", PLAN)
    w.edit("bob", PLAN, "bob's")
    w.run("editor", "read", PLAN)
    assert w.verdict("editor", PLAN) is Reason.STALE


class TestWhoseView:
    def test_1_its_own_view_comes_before_its_ancestors(self, w):
        w.read("alice", PLAN)
        w.edit("bob", PLAN, "bob's")
        assert w.run("alice", "write", PLAN, "mine") is Reason.STALE
        assert w.run("alice", "edit", PLAN, "mine") is None

    @pytest.mark.parametrize("in_person, outcome", [(True, None), (False, Reason.STALE)])
    def test_1_a_farther_ancestor_counts_if_it_has_since_written_in_person(self, w, in_person, outcome):
        w.spawn("shell", "editor", Role.PROMPT)
        w.run("shell", "read", PLAN)
        w.write("editor", PLAN, "second") if in_person else w.run("editor", "write", PLAN, "second")
        assert w.run("shell", "write", PLAN, "third") is outcome

    def test_2_views_pass_up_and_last_a_day(self, w):
        w.run("alice", "read", PLAN)
        w.edit("bob", PLAN, "bob's")
        w.wait(DAY - MINUTE)
        assert w.verdict("alice", PLAN) is Reason.STALE
        w.wait(2 * MINUTE)
        assert w.verdict("alice", PLAN) is None

    def test_2_init_keeps_no_views(self, w):
        w.spawn("init", role=Role.INIT)
        w.run("init", "edit", PLAN, "second")
        assert w.file(PLAN).views == {}
        assert w.write("bob", PLAN, "third") is Reason.UNREAD_WORK

    @pytest.mark.parametrize("files, outcome", [(tuning.SCAN_FILES, None), (tuning.SCAN_FILES + 1, Reason.UNREAD_WORK)])
    def test_3_a_scan_passes_up_only_what_it_wrote(self, w, files, outcome):
        others = [f"{n}.py" for n in range(files - 1)]
        w.disk.update(dict.fromkeys(others, "pass"))
        w.write("bob", PLAN, "bob's")
        w.spawn("lint", "alice")
        w.read("lint", PLAN, *others)
        w.write("lint", "0.py", "fixed")
        w.exit("lint")
        w.edit("bob", "0.py", "bob's")
        assert (w.verdict("alice", PLAN), w.verdict("alice", "0.py")) == (outcome, Reason.STALE)

    @pytest.mark.parametrize("role, outcome", [(Role.GIT, Reason.UNREAD_WORK), (Role.GIT_PATCH, None)])
    def test_3_git_reads_count_only_for_a_patch(self, w, role, outcome):
        w.write("bob", PLAN, "bob's")
        assert w.run("alice", "edit", PLAN, "first", role=role) is outcome

    def test_4_a_child_refreshes_a_buffer_only_after_a_refusal(self, w):
        w.read("editor", PLAN)
        w.edit("bob", PLAN, "bob's")
        w.run("editor", "read", PLAN)
        w.run("editor", "edit", PLAN, "bob's, formatted")
        assert w.write("editor", PLAN, "mine") is Reason.STALE
        w.run("editor", "read", PLAN)
        assert w.write("editor", PLAN, "mine") is None

    def test_4_or_by_writing_on_top_of_it(self, w):
        w.read("editor", PLAN)
        w.spawn("script", "editor", Role.SHELL)
        for text in "second", "third":
            w.run("script", "edit", PLAN, text)
        w.exit("script")
        assert w.write("editor", PLAN, "mine") is None

    def test_4_a_run_of_writes_does_not_cover_what_others_wrote_and_reverted(self, w):
        w.spawn("child", "editor")
        w.edit("child", PLAN, "second")
        w.edit("bob", PLAN, "a try")
        w.read("editor", PLAN)
        w.write("bob", PLAN, "second")
        assert w.write("child", PLAN, "third") is None
        w.exit("child")
        assert w.verdict("editor", PLAN) is Reason.STALE

    def test_4_holds_for_a_handle_that_outlives_its_opener(self, w):
        w.read("editor", PLAN)
        w.edit("bob", PLAN, "bob's")
        w.run("editor", "read", PLAN)
        w.commit("command", PLAN, "bob's, formatted")
        assert w.verdict("editor", PLAN) is Reason.STALE

    def test_4_a_long_lived_shell_is_like_a_finished_child(self, w):
        w.spawn("shell", "editor", Role.PROMPT)
        w.read("editor", PLAN)
        w.run("shell", "edit", PLAN, "second")
        assert w.write("editor", PLAN, "third") is None
        w.edit("bob", PLAN, "bob's")
        w.read("shell", PLAN)
        assert w.write("editor", PLAN, "mine") is Reason.STALE
        w.read("shell", PLAN)
        assert w.write("editor", PLAN, "mine") is None

    @pytest.mark.parametrize("chmod", [False, True])
    def test_5_parallel_workers_are_kept_apart(self, w, chmod):
        w.spawn("worker", "alice", Role.SHELL)
        w.run("alice", "write", PLAN, "one")
        if chmod:
            w.run("alice", "chmod", PLAN)
        assert w.run("worker", "write", PLAN, "two") is Reason.PARALLEL
        w.run("worker", "read", PLAN)
        assert w.run("worker", "write", PLAN, "two") is None

    def test_5_what_an_ancestor_saw_in_person_counts(self, w):
        w.spawn("worker", "alice")
        w.run("alice", "write", PLAN, "one")
        w.read("alice", PLAN)
        assert w.write("worker", PLAN, "two") is None

    def test_6_a_name_keeps_its_views_and_shares_none(self, w):
        w.run("alice", "read", PLAN, name="bot")
        w.edit("alice", PLAN, "alice's")
        assert w.run("alice", "write", PLAN, "bot's", name="bot") is Reason.STALE
        assert w.run("bob", "edit", PLAN, "bot's", name="bot") is None
        assert w.verdict("alice", PLAN) is Reason.STALE

    def test_6_a_name_does_not_join_parallel_workers(self, w):
        w.spawn("worker", "alice", name="bot")
        w.run("alice", "write", PLAN, "one", name="bot")
        assert w.write("worker", PLAN, "two") is Reason.PARALLEL


class TestWhatIsRefused:
    @pytest.fixture
    def stale(self, w):
        w.read("alice", PLAN)
        w.read("editor", PLAN)
        w.edit("bob", PLAN, "bob's")

    @pytest.mark.parametrize("act", [Act.OVERWRITE, Act.REMOVE, Act.MOVE])
    def test_a_stale_view_until_it_reads_again(self, w, stale, act):
        assert w.verdict("alice", PLAN, act) is Reason.STALE
        w.read("alice", PLAN)
        assert w.verdict("alice", PLAN, act) is None

    def test_only_content_makes_a_view_stale(self, w, stale):
        w.write("bob", PLAN, "first")
        w.chmod("bob", PLAN)
        assert w.verdict("alice", PLAN) is None

    def test_force_is_inherited_and_recorded(self, w, stale):
        w.spawn("forced", "alice", forced=True)
        assert staleness.buries_work(w.agents["forced"], w.file(PLAN), w.now().time, w.judge.facts)
        assert w.run("forced", "write", PLAN, "mine") is None
        assert w.coordinator.store.latest(PLAN.encode()).forced

    def test_an_append_refreshes_nothing_and_may_not_follow_a_refusal(self, w, stale):
        assert w.append("alice", PLAN, "+") is None
        assert w.write("alice", PLAN, "part one") is Reason.STALE
        assert w.append("alice", PLAN, "part two") is Reason.STALE

    def test_a_refusal_no_longer_stands_once_the_file_is_read_again(self, w, stale):
        assert w.write("alice", PLAN, "mine") is Reason.STALE
        w.run("alice", "read", PLAN)
        w.append("bob", PLAN, "+")
        assert w.append("alice", PLAN, "+") is None

    def test_exclusive_creation_and_empty_files(self, w, stale):
        w.remove("bob", PLAN)
        assert w.verdict("editor", PLAN, Act.CREATE) is None
        w.write("bob", PLAN, "")
        assert w.verdict("editor", PLAN) is None

    def test_git_may_replace_what_it_has_or_what_is_unmerged(self, w, stale):
        w.spawn("git", "alice", Role.GIT)
        assert (w.verdict("git", PLAN), w.verdict("git", PLAN, Act.MOVE)) == (Reason.STALE, None)
        w.git.unmerged_paths = {PLAN}
        assert w.verdict("git", PLAN) is None
        w.git.unmerged_paths, w.git.committed_texts = set(), {"bob's"}
        assert (w.verdict("git", PLAN), w.verdict("alice", PLAN)) == (None, Reason.STALE)

    def test_a_move_with_no_view_carries_the_authorship(self, w):
        w.write("bob", PLAN, "bob's")
        assert w.move("alice", PLAN, "old.md") is None
        assert w.remove("alice", "old.md") is Reason.UNREAD_WORK

    @pytest.mark.parametrize("reader", ["editor", "alice"])
    def test_a_reader_re_creates_a_deleted_file_at_the_second_try(self, w, stale, reader):
        w.remove("bob", PLAN)
        assert [w.write(reader, PLAN, "mine") for _ in range(2)] == [Reason.DELETED, None]

    def test_the_backup_after_a_refused_move_is_no_read(self, w, stale):
        assert w.move("editor", PLAN, "plan.md~") is Reason.STALE
        assert [w.edit("editor", PLAN, "mine") for _ in range(2)] == [Reason.STALE, None]

    def test_a_derived_file_refuses_only_a_reader_in_person_and_once(self, w):
        w.disk["out/app"] = "first"
        w.read("editor", "out/app")
        w.run("alice", "read", "out/app")
        assert w.write("bob", "out/app", "second") is None
        assert w.verdict("alice", "out/app") is None
        assert [w.write("editor", "out/app", "third") for _ in range(2)] == [Reason.STALE, None]
        assert w.coordinator.store.latest(b"out/app") is None


class TestWork:
    def test_outside_a_repository_it_lasts_a_day(self, w):
        w.run("bob", "write", PLAN, "bob's")
        w.wait(DAY - MINUTE)
        assert w.verdict("alice", PLAN) is Reason.UNREAD_WORK
        w.wait(2 * MINUTE)
        assert w.verdict("alice", PLAN) is None

    def test_a_name_is_at_work_while_any_of_its_processes_writes(self, w):
        w.run("bob", "write", PLAN, "bot's", name="bot")
        w.wait(40 * MINUTE)
        w.spawn("server", "bob", name="bot")
        w.write("server", "other.md", "more")
        assert w.verdict("alice", PLAN) is Reason.UNREAD_WORK

    def test_it_ends_with_a_git_commit_and_not_with_its_author(self, w):
        w.write("bob", PLAN, "bob's")
        w.write("editor", "notes.md", "notes")
        w.git.committed_texts = {"bob's"}
        w.exit("editor")
        w.wait(2 * DAY)
        assert (w.verdict("alice", PLAN), w.verdict("alice", "notes.md")) == (None, Reason.UNREAD_WORK)
        assert w.verdict("alice", "notes.md", Act.REMOVE) is None

    def test_a_foreign_edit_is_work(self, w):
        w.foreign(PLAN, "behind")
        assert w.verdict("alice", PLAN) is Reason.UNREAD_WORK

    def test_an_append_keeps_the_earlier_authors(self, w):
        w.write("bob", PLAN, "bob's")
        w.append("alice", PLAN, "+")
        assert w.verdict("alice", PLAN) is Reason.UNREAD_WORK

    def test_a_descendant_is_not_someone_else(self, w):
        w.spawn("server", "alice")
        w.write("server", PLAN, "second")
        assert (w.verdict("alice", PLAN), w.verdict("bob", PLAN)) == (None, Reason.UNREAD_WORK)

    def test_nor_is_ones_name_or_a_launched_agent_that_has_ended(self, w):
        w.spawn("bot", "alice", name="bot")
        w.write("bot", PLAN, "bot's")
        assert w.run("bob", "verdict", PLAN, name="bot") is None
        assert w.run("alice", "verdict", PLAN) is Reason.UNREAD_WORK
        w.exit("bot")
        assert (w.run("alice", "verdict", PLAN), w.verdict("bob", PLAN)) == (None, Reason.UNREAD_WORK)


class TestOldBuffer:
    @pytest.fixture(autouse=True)
    def behind(self, w):
        w.read("editor", PLAN)
        w.run("alice", "read", PLAN)
        w.wait(10)
        w.edit("bob", PLAN, "bob's")
        w.read("editor", PLAN)

    def test_a_read_is_a_real_look_after_two_seconds(self, w):
        assert w.older_texts("editor", PLAN, "first") == ["first"]
        w.wait(2)
        assert w.older_texts("editor", PLAN, "first") == []

    def test_a_childs_rewrite_is_never_one(self, w):
        w.run("alice", "edit", PLAN, "bob's, formatted")
        w.wait(10)
        assert w.older_texts("alice", PLAN, "first") == ["first"]

    def test_nor_is_an_edit_tools_read_and_rewrite(self, w):
        w.write("editor", PLAN, "bob's, with a line changed")
        w.read("editor", PLAN)
        w.wait(10)
        w.read("editor", PLAN)
        assert w.older_texts("editor", PLAN, "first") == ["first"]
        w.wait(2)
        assert w.older_texts("editor", PLAN, "first") == []

    def test_nor_are_reads_that_go_on_without_a_pause(self, w):
        def poll():
            for _ in range(20):
                w.read("editor", PLAN)
                w.wait(0.2)

        poll()
        w.wait(10)
        assert w.older_texts("editor", PLAN, "first") == ["first"]
        w.read("editor", PLAN)
        w.wait(2)
        poll()
        assert w.older_texts("editor", PLAN, "first") == []

    def test_a_read_right_after_a_refusal_is_one(self, w):
        w.refuse("editor", PLAN, Reason.OLD_BUFFER)
        w.read("editor", PLAN)
        w.read("editor", PLAN)
        w.wait(2)
        assert w.older_texts("editor", PLAN, "first") == []

    def test_removing_the_file_first_does_not_help(self, w):
        w.remove("editor", PLAN)
        assert w.older_texts("editor", PLAN, "first") == ["first"]

    def test_a_program_that_read_only_the_present_version_is_exempt(self, w):
        w.spawn("sed", "alice")
        w.read("sed", PLAN)
        assert w.older_texts("sed", PLAN, "first") == []

    def test_so_is_a_save_after_reacquire(self, w):
        w.run("editor", "reacquire", PLAN)
        assert w.older_texts("editor", PLAN, "first") == []

    @pytest.mark.parametrize("pause, older", [(0, []), (5, ["first"])])
    def test_so_is_a_loop_that_reads_again_at_once(self, w, pause, older):
        w.refuse("editor", PLAN, Reason.OLD_BUFFER)
        assert w.verdict("editor", PLAN) is Reason.OLD_BUFFER
        w.wait(pause)
        w.read("editor", PLAN)
        assert (w.verdict("editor", PLAN), w.older_texts("editor", PLAN, "first")) == (None, older)

    def test_a_refusal_does_not_bind_a_worker_that_has_read_for_itself(self, w):
        w.run("alice", "read", PLAN)
        w.spawn("worker", "alice")
        w.read("worker", PLAN)
        w.run("alice", "refuse", PLAN, Reason.OLD_BUFFER)
        assert (w.verdict("alice", PLAN), w.verdict("worker", PLAN)) == (Reason.OLD_BUFFER, None)

    def test_the_old_buffer_check_after_a_refusal_survives_a_restart(self, w):
        w.save_views()
        w.refuse("editor", PLAN, Reason.OLD_BUFFER)
        w.wait(10)
        w.restart()
        assert w.older_texts("editor", PLAN, "first") == ["first"]


class TestRestart:
    def test_a_crash_keeps_stale_views_and_the_writers_own(self, w):
        w.read("editor", PLAN)
        w.edit("bob", PLAN, "bob's")
        w.restart(crash=True)
        assert (w.verdict("editor", PLAN), w.verdict("bob", PLAN)) == (Reason.STALE, None)

    @pytest.mark.parametrize("child_is_stored", [False, True])
    def test_a_crash_does_not_credit_a_buffer_with_a_childs_write(self, w, child_is_stored):
        w.read("editor", PLAN)
        w.spawn("formatter", "editor")
        if child_is_stored:
            w.read("formatter", PLAN)
        w.edit("bob", PLAN, "bob's")
        w.save_views()
        w.edit("formatter", PLAN, "bob's, formatted")
        w.exit("formatter")
        w.restart(crash=True)
        assert w.verdict("editor", PLAN) is Reason.STALE

    def test_a_process_keeps_its_parent_when_ancestors_have_ended(self, w):
        w.spawn("login", "bob")
        w.spawn("shell", "login", Role.SHELL)
        w.read("shell", PLAN)
        w.save_views()
        w.exit("login")
        w.exit("bob")
        w.spawn("child", "shell")
        w.write("child", "other.md", "text")
        w.restart()
        assert w.agents["child"].parent is w.agents["shell"]

    def test_a_workers_append_does_not_become_its_parents_own(self, w):
        w.spawn("worker", "alice")
        w.run("alice", "append", PLAN, "+")
        w.sweep()
        assert w.coordinator.files.count == 0
        assert w.verdict("worker", PLAN) is Reason.UNREAD_WORK


class TestFolders:
    def test_a_file_that_its_folder_takes_back_to_its_old_name_keeps_its_owner(self, w):
        w.write("bob", "old/x", "bob's")
        w.move("bob", "old/x", "new/x")
        w.move_folder("new", "old")
        assert w.write("alice", "old/x", "mine") is Reason.UNREAD_WORK
        assert w.write("bob", "old/x", "bob's again") is None

    def test_views_and_authorship_follow(self, w):
        w.edit("alice", "src/a", "alice's")
        w.edit("bob", "src/a", "bob's")
        w.move_folder("src", "lib")
        assert [w.verdict(who, "lib/a") for who in ("alice", "bob", "editor")] == [
            Reason.STALE,
            None,
            Reason.UNREAD_WORK,
        ]

    @pytest.mark.parametrize("forgotten", [False, True])
    def test_a_folder_takes_the_place_of_a_longer_history(self, w, forgotten):
        for text in "one", "two", "three":
            w.write("editor", "lib/a", text)
        w.run(None, "edit", "lib/a", None)
        w.run(None, "write", "new/a", "new")
        w.sweep() if forgotten else w.save_views()
        w.move_folder("new", "lib")
        w.restart(crash=True)
        version = w.file("lib/a").version
        assert (version.number, version.cause) == (1, Cause.WRITE)
        assert w.verdict("editor", "lib/a") is Reason.STALE

    @pytest.mark.parametrize("depth", [1, 2])
    @pytest.mark.parametrize("name", ["a", "other"])
    def test_a_running_childs_removal_counts_for_the_buffer_above_it(self, w, depth, name):
        w.disk[f"new/{name}"] = "new"
        w.write("editor", "lib/a", "one")
        w.spawn("1", "editor")
        w.spawn("2", "1")
        if depth == 2:
            w.write("1", "lib/a", "two")
        w.remove(str(depth), "lib/a")
        w.move_folder("new", "lib")
        assert [w.verdict(who, "lib/a") for who in ("editor", "1", "2")] == [None] * 3

    def test_but_not_if_it_removed_a_version_that_the_buffer_lacks(self, w):
        w.disk["new/a"] = "new"
        w.write("editor", "lib/a", "one")
        w.edit("bob", "lib/a", "bob's")
        w.spawn("child", "editor")
        w.read("child", "lib/a")
        w.remove("child", "lib/a")
        w.move_folder("new", "lib")
        assert w.verdict("editor", "lib/a") is Reason.STALE


class TestGrowth:
    def test_short_commands_and_their_temporary_files_leave_nothing(self, w):
        for n in range(50):
            w.run("editor", "write", f"{n}.tmp", "text")
            w.save_views()
            w.run("editor", "remove", f"{n}.tmp")
        w.wait(11 * MINUTE)
        w.sweep()
        store = w.coordinator.store
        assert (w.coordinator.files.count, list(store.views()), len(list(store.agents()))) == (0, [], 1)

    def test_a_name_is_forgotten_with_its_last_view(self, w):
        w.run("alice", "read", PLAN, name="once")
        w.spawn("server", "alice", name="idle")
        w.wait(DAY + MINUTE)
        w.sweep()
        assert {key for key in w.coordinator.agents.running if key[0] == "@"} == {"@foreign", "@idle"}

    def test_a_script_that_starts_its_successor_keeps_a_short_lineage(self, w):
        w.spawn("0", "alice", name="bot")
        for n in range(200):
            w.spawn(str(n + 1), str(n))
            w.exit(str(n))
        agent, depth = w.agents["200"], 0
        assert agent.runs_under(w.agents["alice"])
        while agent := agent.parent:
            depth += 1
        assert depth == tuning.ENDED_ANCESTORS + 1


@pytest.mark.parametrize("is_swept", [False, True])
def test_a_refusal_that_was_answered_does_not_stand_again_when_the_view_expires(w, is_swept):
    w.run("alice", "read", PLAN)
    w.run("bob", "edit", PLAN, "bob's")
    assert w.run("alice", "write", PLAN, "alice's") is Reason.STALE
    assert w.run("alice", "append", PLAN, "more") is Reason.STALE
    w.run("alice", "read", PLAN)
    w.read("editor", PLAN)
    w.wait(DAY + MINUTE)
    if is_swept:
        w.sweep()
    w.run("bob", "edit", PLAN, "bob's again")
    assert w.run("alice", "append", PLAN, "more") is None


def test_work_from_the_last_moment_before_a_crash_is_still_its_authors(w):
    w.run("alice", "read", PLAN)
    w.run("editor", "write", PLAN, "the editor's")
    w.restart(crash=True)
    assert w.run("bob", "write", PLAN, "bob's") is Reason.UNREAD_WORK
