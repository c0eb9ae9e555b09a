"""`--turn` of `log`, `diff` and `undo`."""

import re

from test_hook import PLAN, Conversation, bob_does, done, start
from trees import ask, story


def steps_in(patch):
    return [int(step) for step in re.findall(r"(?m)^\+step (\d): done", patch)]


def test_a_turn_has_what_followed_its_prompt_also_after_a_restart(workspace):
    host = start(workspace.mount({"plan.md": PLAN}, git=True), "ann")
    main, helper, other = Conversation(host), Conversation(host, "a1b2"), Conversation(host, session="t")
    main.prompt("Do steps 1 and 3")
    main.edit(1)
    other.prompt("Do step 7")  # Labelled ann/2, as a sub-agent might be.
    other.edit(7)
    helper.prompt("Not a turn")
    helper.edit(3)
    bob_does(workspace, 9)
    main.prompt("Do step 5")
    main.edit(5)
    workspace.remount()
    lead = workspace.shell("lead")
    log = ask(lead, "log")
    assert [version["turn"] for version in log["versions"]] == [3, None, 1, 2, 1]
    assert [(turn["turn"], turn["agent"]) for turn in log["turns"]] == [(3, "ann"), (1, "ann"), (2, "ann/2")]
    assert re.search(r"(?m)^1 .* ann +Do steps 1 and 3$", lead.run("ccsfs log plan.md"))
    assert [agent for _, agent, _ in story(lead, "--turn 1")] == ["ann", "ann/agent-a1b2"]
    asked = "--turn 1", "--turn 2", "--agent ann --turn", "--agent ann/2 --turn", "--agent ann/agent-a1b2 --turn 1"
    assert [steps_in(lead.run(f"ccsfs diff {one}")) for one in asked] == [[1, 3], [7], [5], [7], [3]]
    said = lead.run("ccsfs undo --turn 1")
    assert said.startswith('Undid turn 1 of ann ("Do steps 1 and 3"): 1 file.')
    assert workspace.on_disk("plan.md") == done(PLAN, 5, 7, 9)
    assert "Nothing needs" in lead.run("ccsfs undo --turn 1")

    host = start(workspace, "ann")
    main = Conversation(host)
    main.prompt("Take that back")
    for _ in range(2):
        main.run("ccsfs undo --turn")
        assert workspace.on_disk("plan.md") == done(PLAN, 7, 9)
    assert ask(lead, "log --turn 4")["turns"][0]["prompt"] == "Take that back"
    api = workspace.python("lead")
    assert steps_in(api.run("import ccsfs; ws = ccsfs.Workspace(); ws.diff(turn=2)")) == [7]
    assert api.run("ws.undo(agent='ann/2', turn='last').paths") == ["plan.md"]
    assert workspace.on_disk("plan.md") == done(PLAN, 9)

    for wrong, cause in {
        "undo": "give --agent NAME, --turn or --step",
        "undo --turn": "you have had no turns; give --agent NAME: ann and ann/2 had some",
        "undo --turn 9": "no turn 9",
        "log --turn 0": "nor a number from 1 up",
        "undo --turn plan.md": "put paths before --turn",
        "diff --agent bob --turn 1": "turn 1 is ann's",
        "log --step 1 --turn 1": "choose one",
    }.items():
        assert cause in lead.fails(f"ccsfs {wrong}")


def test_only_a_prompts_first_words_are_stored_without_secrets(workspace):
    host, shell = start(workspace.mount({"plan.md": PLAN})), workspace.shell()
    host.read("plan.md")
    bob_does(workspace, 2)
    prompts = "\n Log in with password=hunter2\x1b now\nsecond line", "x" * 70 + " ghp_" + "hunter2" * 5 + " and more"
    for prompt in prompts:
        given = {"hook_event_name": "beforeSubmitPrompt", "prompt": prompt}
        assert host.run(f"hook('cursor', {given!r})") == ""
    assert "plan.md changed v2" in host.run("hook('cursor', {'hook_event_name': 'postToolUse'})")
    kept = [ask(shell, f"log --turn {number}")["turns"][0]["prompt"] for number in (1, 2)]
    assert kept == ["Log in with password=*** now", "x" * 70 + " *** and …"]
    stored = b"".join(path.read_bytes() for path in workspace.state_folder.glob("state.db*"))
    assert b"Log in" in stored and b"hunter2" not in stored and b"second line" not in stored
    shell.run("ccsfs purge . --yes")
    assert not any(b"Log in" in path.read_bytes() for path in workspace.state_folder.glob("state.db*"))
