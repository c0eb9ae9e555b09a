"""A known agent without hooks. The mount sees its process read, and cannot tell what its model was shown."""

import pytest

PLAN = "".join(f"step {number}: open\n" for number in range(1, 10))
BOBS = PLAN.replace("2: open", "2: bob")
OLD_BUFFER, BOTH = (text.replace("8: open", "8: alice") for text in (PLAN, BOBS))


def mount(workspace, tool_read_seconds=0):
    tuning = "from coordinator import tuning; tuning.REAL_LOOK_SECONDS = tuning.RETRY_SECONDS = 0"
    with workspace.patched_daemon(f"{tuning}; tuning.TOOL_READ_SECONDS = {tool_read_seconds}"):
        workspace.mount({"plan.md": PLAN}, git=True)


def start(workspace):
    agent = workspace.python()
    answer = r"import sys; os.set_inheritable(answers := int(sys.argv[1]), True); os.write(answers, b'{}\n')"
    agent.run(f"{answer}; os.execv(sys.executable, ['opencode', *sys.orig_argv[1:]])")
    return agent


def bob_edits(workspace):
    bob = workspace.shell("bob")
    bob.run("sed -i 's/2: open/2: bob/' plan.md")
    bob.end()


def test_its_own_read_is_only_a_look_until_it_has_been_refused(workspace):
    mount(workspace)
    agent = start(workspace)
    agent.read("plan.md")
    bob_edits(workspace)
    agent.read("plan.md"), agent.read("plan.md")
    assert agent.write("plan.md", OLD_BUFFER) and workspace.on_disk("plan.md") == BOBS
    agent.read("plan.md")
    assert agent.write("plan.md", OLD_BUFFER) is None


def test_it_may_revert_a_change_if_it_has_read_only_the_present_version(workspace):
    mount(workspace)
    bob_edits(workspace)
    agent = start(workspace)
    agent.read("plan.md")
    assert agent.write("plan.md", OLD_BUFFER) is None


@pytest.mark.parametrize("save", ["write", "replace"])
def test_it_may_have_resumed_an_ended_run_and_have_an_old_buffer(workspace, save):
    mount(workspace)
    before = start(workspace)
    before.read("plan.md")
    before.end()
    bob_edits(workspace)
    after = start(workspace)
    after.read("plan.md")
    assert getattr(after, save)("plan.md", BOTH) is None
    after.read("plan.md")
    assert getattr(after, save)("plan.md", OLD_BUFFER.replace("6: open", "6: alice"))
    assert workspace.on_disk("plan.md") == BOTH


def test_a_new_run_may_take_back_what_the_last_one_did(workspace):
    mount(workspace)
    for text in BOBS, PLAN:
        agent = start(workspace)
        agent.read("plan.md")
        assert agent.write("plan.md", text) is None
        agent.end()


def test_its_command_holds_no_second_buffer(workspace):
    mount(workspace)
    agent = start(workspace)
    agent.read("plan.md"), agent.read("plan.md")
    assert agent.write("plan.md", BOBS) is None
    assert agent.run(f"subprocess.run(['sh', '-c', 'cat > plan.md'], input={OLD_BUFFER!r}, text=True).returncode") == 0


def edit(agent, old, new):
    return agent.write("plan.md", agent.read("plan.md").replace(old, new))


def test_its_edit_tool_shows_it_nothing_that_it_could_then_save_over(workspace):
    mount(workspace, tool_read_seconds=600)
    agent = start(workspace)
    agent.read("plan.md")
    bob_edits(workspace)
    remembered = PLAN
    for step in 5, 7, 9:  # Beside these, bob's change is too small a part to tell an old buffer by.
        assert edit(agent, f"{step}: open", f"{step}: alice") is None
        remembered = remembered.replace(f"{step}: open", f"{step}: alice")
    for _ in range(2):  # A save tool reads the file after a refusal too.
        agent.read("plan.md")
        assert agent.write("plan.md", remembered + "step 10: open\n") and "2: bob" in workspace.on_disk("plan.md")


def test_its_edit_tool_shows_it_nothing_that_it_could_then_discard(workspace):
    mount(workspace, tool_read_seconds=600)
    bob_edits(workspace)
    agent = start(workspace)
    assert edit(agent, "8: open", "8: alice") is None
    assert agent.run("subprocess.run(['git', 'restore', 'plan.md']).returncode") != 0
    assert workspace.on_disk("plan.md") == BOTH


def test_git_discards_a_peers_line_only_after_the_remedy_has_shown_it(workspace):
    def run(command):
        output = "stdout=subprocess.PIPE, stderr=subprocess.STDOUT"
        return agent.run(f"subprocess.run({command!r}, shell=True, text=True, {output}).stdout")

    mount(workspace)
    bob_edits(workspace)
    agent = start(workspace)
    agent.read("plan.md")
    for _ in range(2):
        assert "`ccsfs reacquire plan.md`" in run("git restore plan.md")
        run("sed -n 8,9p plan.md")
    assert workspace.on_disk("plan.md") == BOBS
    assert "2: bob" in run("ccsfs reacquire plan.md")
    assert run("git restore plan.md") == "" and workspace.on_disk("plan.md") == PLAN


@pytest.mark.parametrize("save", ["write", "replace"])
def test_its_own_read_does_not_let_it_replace_a_peers_only_line_until_it_has_been_refused(workspace, save):
    mount(workspace)
    agent = start(workspace)
    agent.read("plan.md")
    bob_edits(workspace)
    for lands in False, True:
        agent.read("plan.md")
        assert (getattr(agent, save)("plan.md", PLAN.replace("2: open", "2: alice")) is None) is lands
