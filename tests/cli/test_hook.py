"""`ccsfs hook`, run by a program that reads and saves as the agents in `scripts/try-agents` were seen to."""

import json
import subprocess
import sys

import pytest
from harness import CCSFS

from ccsfs.agents.hooks import DIALECTS

PLAN = "".join(f"step {number}: open\n" for number in range(1, 10))

TOOLS = """
def hook(agent, given):
    command = f"ccsfs hook {agent} || true"
    done = subprocess.run(command, shell=True, input=json.dumps(given), capture_output=True, text=True)
    assert not done.stderr, done.stderr
    return done.stdout

def carry_out(tool, given):
    if tool == "Bash":
        wrapped = f"eval {shlex.quote(given['command'])} </dev/null && pwd >/dev/null"
        return subprocess.run(["bash", "-c", wrapped], capture_output=True).returncode == 0
    path = Path(given["file_path"])
    old = path.read_text() if path.exists() else None
    if tool != "Read":
        try:
            path.write_text(given["content"] if tool == "Write" else old.replace(given["old"], given["new"]))
        except OSError:
            return False
    return True
"""


def done(text, *steps):
    for step in steps:
        text = text.replace(f"step {step}: open", f"step {step}: done")
    return text


class Conversation:
    """Each tool gives what the hooks have told the model."""

    def __init__(self, host, subagent=None, session="s"):
        self.host, self.subagent, self.session = host, subagent, session

    def hook(self, event, tool="", given=None):
        message = {"hook_event_name": event, "session_id": self.session, "tool_name": tool, "tool_input": given}
        message |= {"agent_id": self.subagent, "agent_type": "worker"} if self.subagent else {}
        answer = self.host.run(f"hook('claude-code', {message!r})")
        told = json.loads(answer)["hookSpecificOutput"] if answer else {"hookEventName": event}
        assert told["hookEventName"] == event and told.get("permissionDecision", "deny") == "deny"
        return told.get("permissionDecisionReason") or told.get("additionalContext", "")

    def prompt(self, text):
        message = {"hook_event_name": "UserPromptSubmit", "session_id": self.session, "prompt": text}
        message |= {"agent_id": self.subagent} if self.subagent else {}
        return self.host.run(f"hook('claude-code', {message!r})")

    def finish(self, tool, given):
        worked = self.host.run(f"carry_out({tool!r}, {given!r})")
        return self.hook("PostToolUse" if worked else "PostToolUseFailure", tool, given)

    def use(self, tool, **given):
        return self.hook("PreToolUse", tool, given) or self.finish(tool, given)

    def read(self, **lines):
        return self.use("Read", file_path="plan.md", **lines)

    def write(self, content, path="plan.md"):
        return self.use("Write", file_path=path, content=content)

    def edit(self, step):
        return self.use("Edit", file_path="plan.md", old=f"step {step}: open", new=f"step {step}: done")

    def run(self, command):
        return self.use("Bash", command=command)


def start(workspace, name=None):
    host = workspace.python(name)
    host.run(f"import json, shlex\n{TOOLS}")
    return host


@pytest.fixture
def host(workspace):
    return start(workspace.mount({"plan.md": PLAN}))


def bob_does(workspace, step):
    workspace.shell("bob").run(f"sed -i 's/step {step}: open/step {step}: done/' plan.md")


@pytest.mark.parametrize("name", [None, "alice"])
def test_a_stale_save_is_explained_with_its_diff_until_the_file_is_read(workspace, name):
    agent = Conversation(start(workspace.mount({"plan.md": PLAN}), name))
    assert agent.read() == ""
    bob_does(workspace, 2)
    for _ in range(2):
        told = agent.write(done(PLAN, 8))
        assert "plan.md changed since you read it (v1 to v2, by bob" in told and "+step 2: done" in told
    assert workspace.ccsfs("why", "--draft", cwd=workspace.mountpoint).stdout == done(PLAN, 8)
    assert agent.read() == agent.write(done(PLAN, 2, 8)) == ""
    assert workspace.on_disk("plan.md") == done(PLAN, 2, 8)


def test_a_notice_comes_once_and_an_edit_may_go_on_top_but_shows_nothing(workspace, host):
    agent = Conversation(host)
    agent.read()
    bob_does(workspace, 2)
    assert agent.hook("UserPromptSubmit") == "plan.md changed v2 by bob\n"
    assert agent.run("grep -c step plan.md; false") == ""
    agent.edit(6)
    assert "refused" in agent.write(done(PLAN, 6, 8))
    assert workspace.on_disk("plan.md") == done(PLAN, 2, 6)


EDITS_BOBS_LINE = PLAN.replace("2: open", "2: done, and checked")


def overtaken(workspace, *conversations):
    for conversation in conversations:
        conversation.read()
    bob_does(workspace, 2)


def test_the_read_tool_is_a_look(workspace, host):
    overtaken(workspace, agent := Conversation(host))
    assert agent.read() == agent.write(EDITS_BOBS_LINE) == ""
    assert workspace.on_disk("plan.md") == EDITS_BOBS_LINE


def test_the_read_tool_is_not_the_change_itself(workspace, host):
    overtaken(workspace, agent := Conversation(host))
    for _ in range(2):
        agent.read()
        assert "saved from an older copy" in agent.write(done(PLAN, 8))
    assert agent.run("ccsfs reacquire plan.md") == agent.write(done(PLAN, 8)) == ""


@pytest.mark.parametrize("save", [EDITS_BOBS_LINE, ""], ids=["edits", "empties"])
@pytest.mark.parametrize("has_read", [True, False])
def test_a_read_of_some_lines_is_a_glance_and_after_a_refusal_a_look(workspace, host, has_read, save):
    agent = Conversation(host)
    overtaken(workspace, *[agent] * has_read)
    agent.read(offset=7)
    assert "a change that you have not read" in agent.write(save)
    assert agent.read(limit=3) == agent.write(EDITS_BOBS_LINE) == ""
    assert workspace.on_disk("plan.md") == EDITS_BOBS_LINE


def test_a_search_by_the_process_is_a_glance_at_most(workspace, host):
    overtaken(workspace, agent := Conversation(host))
    host.read("plan.md")
    agent.hook("PostToolUse", "Grep", {"pattern": "step 8"})
    for one in agent, Conversation(host, "aaaa"):
        assert "refused" in one.write(EDITS_BOBS_LINE)
    assert workspace.on_disk("plan.md") == done(PLAN, 2)


@pytest.mark.parametrize("save", [EDITS_BOBS_LINE, done(PLAN, 8)], ids=["edit", "old buffer"])
@pytest.mark.parametrize("meanwhile", ["true", "grep -c step plan.md"])
def test_a_subagent_knows_nothing_by_its_siblings_look(workspace, host, meanwhile, save):
    first, second, command = Conversation(host, "aaaa"), Conversation(host, "bbbb"), {"command": meanwhile}
    first.run("cat plan.md")
    bob_does(workspace, 2)
    first.hook("PreToolUse", "Bash", command)
    declined = {"file_path": "plan.md", "content": done(PLAN, 2, 5)}
    assert second.read() == second.hook("PreToolUse", "Write", declined) == ""
    second.hook("PostToolUseFailure", "Write", declined)
    first.finish("Bash", command)
    assert "refused" in first.write(save)
    assert workspace.on_disk("plan.md") == done(PLAN, 2)


@pytest.mark.parametrize("name", [None, "team"])
def test_a_glance_does_not_let_a_subagent_change_its_siblings_lines(workspace, name):
    host = start(workspace.mount({"plan.md": PLAN}), name)
    first, second = Conversation(host, "aaaa"), Conversation(host, "bbbb")
    assert first.read() == first.write(done(PLAN, 2)) == second.read(offset=7) == ""
    assert "a change that you have not read" in second.write(EDITS_BOBS_LINE)


def test_a_command_that_is_not_recognised_answers_a_refusal(workspace, host):
    agent = Conversation(host)
    bob_does(workspace, 2)
    host.read("plan.md")
    assert "refused" in agent.write(EDITS_BOBS_LINE)
    agent.hook("PreToolUse", "Bash", {"command": "show the plan"})
    host.run("subprocess.getoutput('cat plan.md')")
    agent.hook("PostToolUse", "Bash", {"command": "show the plan"})
    assert agent.write(EDITS_BOBS_LINE) == ""


@pytest.mark.parametrize("removal", ["rm plan.md", "mv plan.md old.md"])
@pytest.mark.parametrize("second", ["tool", "shell"])
@pytest.mark.parametrize("first", ["tool", "shell"])
def test_save_once_more_is_said_once(workspace, host, removal, first, second):
    agent, sibling = Conversation(host), Conversation(host, "aaaa")
    saves = {"tool": lambda: agent.write("mine\n"), "shell": lambda: agent.run("echo mine > plan.md")}
    agent.read()
    workspace.shell("bob").run(removal)
    assert "save once more" in saves[first]() and workspace.on_disk("plan.md") is None
    assert "save once more" in sibling.write("other\n")
    assert saves[second]() == "" and workspace.on_disk("plan.md") == "mine\n"


PARALLEL_EDITS = """
import threading, time

def replace(step, hooks_first):
    call = {"tool_name": "replace", "tool_input": {"file_path": "plan.md", "old_string": f"{step}: open"}}
    hook("gemini", call | {"hook_event_name": "BeforeTool"})
    if hooks_first:
        both.wait()
    text = Path("plan.md").read_text()
    try:
        both.wait(None if hooks_first else 0.5)
    except threading.BrokenBarrierError:
        pass
    with saving:
        Path("plan.md").read_text()  # Gemini CLI looks for the file's line ends.
        try:
            Path("plan.md").write_text(text.replace(f"{step}: open", f"{step}: done"))
            saved.append(step)
        except OSError:
            pass
    hook("gemini", call | {"hook_event_name": "AfterTool"})

def edit_at_once(hooks_first):
    calls = [threading.Thread(target=replace, args=(step, hooks_first)) for step in (2, 8)]
    [call.start() for call in calls], [call.join() for call in calls]
    return saved

both, saving, saved = threading.Barrier(2), threading.Lock(), []
"""


@pytest.mark.parametrize("hooks_first", [False, True])
def test_the_second_of_two_parallel_edits_waits_for_the_first_or_is_refused(workspace, hooks_first):
    with workspace.patched_daemon("" if hooks_first else "import ccsfs.features.hooks.hook as h; h._TURN_SECONDS = 7"):
        host = start(workspace.mount({"plan.md": PLAN}))
    host.run(PARALLEL_EDITS)
    saved = host.run(f"edit_at_once({hooks_first})")
    assert len(saved) == (1 if hooks_first else 2) and workspace.on_disk("plan.md") == done(PLAN, *saved)


EDITS_OF_NOTES = {
    "claude-code": ("PreToolUse", "Edit", {"file_path": "notes.md"}),
    "codex": ("PreToolUse", "apply_patch", {"command": "*** Begin Patch\n*** Update File: notes.md\n*** End Patch"}),
    "gemini": ("BeforeTool", "replace", {"file_path": "notes.md"}),
    "opencode": ("before", "edit", {"filePath": "notes.md"}),
}


@pytest.mark.parametrize("dialect", EDITS_OF_NOTES)
def test_an_edit_is_put_off_once_for_the_diff_of_another_file_that_was_read(workspace, dialect):
    host = start(workspace.mount({"plan.md": PLAN, "notes.md": "notes\n"}))
    Conversation(host).read()
    event, tool, given = EDITS_OF_NOTES[dialect]
    call = {"hook_event_name": event, "session_id": "s", "tool_name": tool, "tool_input": given}
    bob_does(workspace, 2)
    answer = host.run(f"hook({dialect!r}, {call!r})")
    assert "+step 2: done" in answer and ('"deny"' in answer or '"refused": true' in answer)
    bob_does(workspace, 3)
    assert host.run(f"hook({dialect!r}, {call!r})") == ""
    assert Conversation(host).run("true") == "plan.md changed v3 by bob\n"
    answer = host.run(f"hook({dialect!r}, {call!r})")
    assert "+step 3: done" in answer and "+step 2: done" not in answer
    assert [host.run(f"hook({dialect!r}, {call!r})") for _ in range(2)] == ["", ""]
    assert "changed since you read it" in Conversation(host).write(done(PLAN, 8))


def test_an_edit_is_put_off_once_for_a_file_that_is_gone(workspace, host):
    agent = Conversation(host)
    agent.read()
    workspace.shell("bob").run("rm plan.md")
    assert "plan.md deleted" in agent.write("1", "notes.md") and workspace.on_disk("notes.md") is None
    assert agent.write("1", "notes.md") == agent.write("2", "notes.md") == ""


def test_no_edit_is_put_off_for_a_change_of_layout(workspace, host):
    agent = Conversation(host)
    agent.read()
    workspace.shell("bob").run("sed -i 's/: /:  /' plan.md")
    assert agent.write("1", "notes.md") == "plan.md changed v2 by bob\n" and workspace.on_disk("notes.md") == "1"
    workspace.shell("bob").run("sed -i 's/2:  open/2: done/' plan.md")
    assert "+step 2: done" in agent.write("2", "notes.md") and workspace.on_disk("notes.md") == "1"


def test_observe_mode_puts_no_edit_off(workspace):
    overtaken(workspace, agent := Conversation(start(workspace.mount({"plan.md": PLAN}, flags=["--observe"]))))
    assert agent.write("1", "notes.md") == "plan.md changed v2 by bob\n" and workspace.on_disk("notes.md") == "1"


@pytest.mark.parametrize(("path", "words"), [("plan.md", "scope"), ("docs/list.json", "was not saved")])
def test_a_write_scope_and_a_schema_deny_the_call(workspace, path, words):
    settings = '[agents.alice]\nwrites = ["docs/"]\n[[files]]\nmatch = "docs/*.json"\nschema = "list.schema.json"\n'
    workspace.mount({"ccsfs.toml": settings, "list.schema.json": '{"type": "array"}'})
    told = Conversation(start(workspace, "alice")).hook("PreToolUse", "Write", {"file_path": path, "content": "{}"})
    assert words in told


def test_a_change_between_the_hook_and_the_save_is_refused_by_the_mount_and_explained(workspace, host):
    lead, agent = Conversation(host), Conversation(host, "aaaa")
    given = {"file_path": "plan.md", "content": done(PLAN, 8)}
    agent.read()
    assert agent.hook("PreToolUse", "Write", given) == ""
    bob_does(workspace, 2)
    assert "+step 2: done" in agent.finish("Write", given)
    assert lead.run("true") == "" and workspace.on_disk("plan.md") == done(PLAN, 2)


@pytest.mark.parametrize("name", [None, "team"])
def test_subagents_in_one_process_have_views_of_their_own(workspace, name):
    host = start(workspace.mount({"plan.md": PLAN}), name)
    lead, first, second = Conversation(host), Conversation(host, "aaaa"), Conversation(host, "bbbb")
    assert lead.read() == first.read() == second.read() == first.write(done(PLAN, 2)) == ""
    assert lead.run("true").endswith("/worker-aaaa\n")
    assert "/worker-aaaa" in second.write(done(PLAN, 8))
    assert "+step 2: done" in second.run("echo mine > plan.md")
    assert first.run("true") == "" and workspace.on_disk("plan.md") == done(PLAN, 2)
    assert second.run("cat plan.md") == second.run("sed -i 's/8: open/8: done/' plan.md") == ""
    assert "+step 8: done" in first.write(done(PLAN, 2, 5))
    assert first.write("notes\n", "notes.md") == ""
    assert "work that you have not read" in second.write("mine\n", "notes.md")
    assert "plan.md changed v3 by" in lead.write("final\n", "notes.md") and lead.write("final\n", "notes.md") == ""
    assert workspace.on_disk("notes.md") == "final\n"


def test_the_main_conversation_may_discard_its_subagents_work_but_not_save_over_it(workspace):
    host = start(workspace.mount({"plan.md": PLAN}, git=True))
    lead, worker = Conversation(host), Conversation(host, "aaaa")
    assert lead.read() == worker.read() == worker.write(done(PLAN, 2)) == ""
    assert "refused" in lead.write(done(PLAN, 8))
    assert lead.run("git checkout plan.md") == "" and workspace.on_disk("plan.md") == PLAN


def test_a_draft_from_the_hook_can_be_merged(workspace, host):
    agent = Conversation(host)
    agent.read()
    bob_does(workspace, 2)
    assert "ccsfs merge plan.md" in agent.write(done(PLAN, 8))
    agent.run("ccsfs merge plan.md")
    assert "refused" in agent.write(done(PLAN, 8, 9))
    assert workspace.on_disk("plan.md") == done(PLAN, 2, 8)


def test_a_save_that_waits_for_consent_cannot_bury_a_siblings(workspace, host):
    first, second = Conversation(host, "aaaa"), Conversation(host, "bbbb")
    given = {"file_path": "plan.md", "content": done(PLAN, 8)}
    assert first.read() == second.read() == first.hook("PreToolUse", "Write", given) == ""
    assert second.write(done(PLAN, 2)) == second.read() == ""
    assert "refused" in first.finish("Write", given)
    assert workspace.on_disk("plan.md") == done(PLAN, 2)


def test_a_claim_from_a_conversations_shell_is_its_processes(workspace, host):
    agent, other = Conversation(host), Conversation(start(workspace))
    assert agent.read() == agent.run("ccsfs claim plan.md") == agent.write(done(PLAN, 2)) == ""
    assert "claimed" in other.hook("PreToolUse", "Edit", {"file_path": "plan.md"})
    assert workspace.on_disk("plan.md") == done(PLAN, 2)


def test_an_agent_alone_hears_nothing(workspace):
    agent = Conversation(start(workspace.mount({"plan.md": PLAN}, git=True)))
    told = [agent.read(), agent.edit(1), agent.run("sed -i 's/2: open/2: done/' plan.md"), agent.write(done(PLAN, 3))]
    agent.host.run("subprocess.run(['sed', '-i', 's/4: open/4: done/', 'plan.md']).returncode")  # A formatter.
    told += agent.write(done(PLAN, 5)), agent.run("git checkout plan.md"), agent.write(done(PLAN, 6))
    told += agent.run("rm plan.md"), agent.write(done(PLAN, 7)), agent.run("echo a > n.md"), agent.write("b", "n.md")
    assert not any(told) and (workspace.on_disk("plan.md"), workspace.on_disk("n.md")) == (done(PLAN, 7), "b")


def test_conversations_outlast_a_crash_and_end_with_their_process(workspace, host):
    first, second = Conversation(host, "aaaa"), Conversation(host, "bbbb")
    assert first.read() == second.read() == first.write(done(PLAN, 2)) == ""
    workspace.kill()
    said = host.run("""subprocess.getoutput('''echo '{"hook_event_name": "PostToolUse"}' | ccsfs hook; echo $?''')""")
    assert "has died" in json.loads(said[:-1])["hookSpecificOutput"]["additionalContext"] and said.endswith("}0")
    workspace.remount()
    host.run(f"os.chdir({str(workspace.mountpoint)!r})")
    assert "refused" in second.write(done(PLAN, 8))
    assert second.read() == second.write(done(PLAN, 2, 8)) == ""
    host.end()
    assert "worker" not in str(json.loads(workspace.ccsfs("status", "--json", workspace.mountpoint).stdout)["grants"])


@pytest.mark.parametrize(
    ("on_stale", "result"), [("allow", done(PLAN, 8)), ("merge", done(PLAN, 2, 8))], ids=["a", "m"]
)
def test_the_workspaces_policy_holds(workspace, on_stale, result):
    workspace.mount({"plan.md": PLAN, "ccsfs.toml": f'[[files]]\nmatch = "*.md"\non_stale = "{on_stale}"\n'})
    agent = Conversation(start(workspace))
    agent.read()
    bob_does(workspace, 2)
    assert "refused" not in agent.write(done(PLAN, 8))
    assert workspace.on_disk("plan.md") == result


def test_each_agent_gets_the_answer_in_its_own_form(workspace):
    workspace.mount({"plan.md": PLAN})
    patch = "*** Begin Patch\n*** Delete File: plan.md\n*** End Patch"
    calls = {
        "codex": {"hook_event_name": "PreToolUse", "tool_name": "apply_patch", "tool_input": {"command": patch}},
        "gemini": {"hook_event_name": "BeforeTool", "tool_name": "write_file", "tool_input": {"file_path": "plan.md"}},
        "opencode": {"hook_event_name": "before", "tool_name": "write", "tool_input": {"filePath": "plan.md"}},
        "cursor": {"hook_event_name": "postToolUse", "workspace_roots": [str(workspace.mountpoint)]},
        "aider": {},
    }
    hosts = {agent: start(workspace) for agent in calls}
    for host in hosts.values():
        host.read("plan.md")
    bob_does(workspace, 2)
    assert hosts["aider"].run("hook('aider', {})") == ""
    assert hosts["aider"].write("plan.md", "mine") == hosts["cursor"].write("plan.md", "mine") == "EAGAIN"
    answers = {agent: hosts[agent].run(f"hook({agent!r}, {given!r})") for agent, given in calls.items()}
    assert all("+step 2: done" in answer for answer in answers.values())
    assert answers.pop("aider").startswith("ccsfs: ")
    forms = {agent: json.loads(answer) for agent, answer in answers.items()}
    assert forms["codex"]["hookSpecificOutput"]["permissionDecision"] == forms["gemini"]["decision"] == "deny"
    assert forms["opencode"]["refused"] and list(forms["cursor"]) == ["additional_context"]


def test_the_opencode_plugin_refuses_and_explains_a_failed_tool(workspace):
    workspace.mount({"plan.md": PLAN})
    script = """
        import fs from "node:fs"
        import { execSync } from "node:child_process"
        const hooks = await (await import(process.argv[1])).Ccsfs({ directory: process.cwd() })
        const call = (tool, callID) => ({ tool, callID, sessionID: "s", args: { filePath: "plan.md" } })
        const before = (input) => hooks["tool.execute.before"](input, input)
        const parts = [{ type: "text", text: "attached", synthetic: true }, { type: "text", text: "Do step 1" }]
        await hooks["chat.message"]({ sessionID: "s" }, { parts })
        await before(call("read", "1"))
        fs.readFileSync("plan.md")
        await hooks["tool.execute.after"](call("read", "1"), { output: "" })
        await before(call("write", "2"))
        execSync("ccsfs run --as bob -- sed -i 's/2: open/2: done/' plan.md")
        try { fs.writeFileSync("plan.md", "mine") } catch {}
        const part = { id: "p", type: "tool", callID: "2", state: { status: "error", error: "failed" } }
        const messages = [{ parts: [part] }]
        for (const _ of [1, 2]) await hooks["experimental.chat.messages.transform"]({}, { messages })
        const refusal = await before(call("write", "3")).catch((error) => error.message)
        console.log(JSON.stringify([part.state.error, refusal]))
    """
    workspace.ccsfs("setup", "opencode", workspace.outside)
    plugin = (workspace.outside / ".opencode/plugins/ccsfs.js").rename(workspace.outside / "plugin.mjs")
    command = ["node", "--input-type=module", "-e", script, str(plugin)]
    told = json.loads(workspace.python().run(f"subprocess.check_output({command!r}, text=True)"))
    assert [text.count("+step 2: done") for text in told] == [1, 1]
    assert "Do step 1" in workspace.shell().run("ccsfs log --turn 1")


def test_bad_input_never_breaks_the_agent(workspace, host):
    write = {"hook_event_name": "PreToolUse", "tool_name": "Write"}
    paths = [None, 7, "", "\0", ".ccsfs/status", "/", "plan.md/x", "n" * 5000, "\ud800"]
    inputs = ["", "[" * 100_000, "null", "{}", json.dumps(write | {"agent_id": 7}), json.dumps(write | {"cwd": []})]
    inputs += [json.dumps(write | {"tool_input": {"file_path": path, "content": "\ud800"}}) for path in paths]
    for given in inputs:
        run = f"subprocess.run(['ccsfs', 'hook'], input={given!r}, capture_output=True, text=True)"
        assert host.run(f"done = {run}; done.returncode, done.stdout, 'Traceback' in done.stderr") == [0, "", False]


@pytest.mark.parametrize("agent", DIALECTS)
def test_outside_a_mount_it_is_silent_and_imports_little(tmp_path, agent):
    given = {"hook_event_name": next(reversed(DIALECTS[agent].events), ""), "cwd": str(tmp_path)}
    command = [sys.executable, "-X", "importtime", CCSFS, "hook", agent]
    done = subprocess.run(command, input=json.dumps(given), cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert (done.returncode, done.stdout) == (0, "") and "ccsfs:" not in done.stderr
    assert "json" in imported and not imported & {"trio", "msgspec", "yaml", "coordinator", "shutil", "hashlib"}
    assert "argparse" not in imported


def log_of(workspace, *arguments):
    return workspace.shell().run(" ".join(["ccsfs log", *arguments]))


@pytest.mark.parametrize("subagent", [None, "a1b2"])
@pytest.mark.parametrize("remounts", [False, True])
def test_a_conversation_keeps_its_label_views_and_work_across_a_restart(workspace, host, subagent, remounts):
    before, label = Conversation(host, subagent), f":{host.pid}/worker-a1b2" if subagent else f":{host.pid}"
    assert before.read() + before.write("draft\n", "own.md") + before.run("echo made > made.md") == ""
    host.end()
    bob_does(workspace, 2)
    workspace.shell().run("git init -q; git add plan.md; git commit -qm bob")
    if remounts:
        workspace.remount()
    after = Conversation(start(workspace), subagent)
    assert "+step 2: done" in after.write(done(PLAN, 5))
    assert after.write("final\n", "own.md") + after.run("rm made.md") == ""
    assert [workspace.on_disk(name) for name in ("plan.md", "own.md", "made.md")] == [done(PLAN, 2), "final\n", None]
    assert [log_of(workspace, name).count(label) for name in ("own.md", "made.md")] == [2, 2]


def test_a_conversation_that_is_not_running_holds_nothing(workspace, host):
    Conversation(host).read()
    host.end()
    assert f":{host.pid}" not in workspace.shell().run("ccsfs status")


@pytest.mark.parametrize("name", [None, "alice"])
def test_live_conversations_have_labels_of_their_own_and_their_agent_s_includes_them(workspace, name):
    host = start(workspace.mount(), name)
    label = name or host.run("Path('/proc/self/comm').read_text().strip()") + f":{host.pid}"
    Conversation(host).write("text\n", "0.md")
    Conversation(host, session="another").write("text\n", "1.md")
    Conversation(host, "one-a1b2").write("text\n", "2.md")
    Conversation(host, "two-a1b2").write("text\n", "3.md")
    authors = [next(word for word in log_of(workspace, f"{n}.md").split() if word.startswith(label)) for n in range(4)]
    assert (authors[0], len(set(authors))) == (label, 4)
    assert all(f"{n}.md" in log_of(workspace, "--agent", label) for n in range(4))
    workspace.shell().run(f"ccsfs undo --agent {authors[3]}")
    assert [workspace.on_disk(f"{n}.md") for n in range(4)] == ["text\n"] * 3 + [None]


def test_a_mistake_in_the_settings_is_told_to_whoever_saved_it(workspace, host):
    agent, shell, entry = Conversation(host), workspace.shell("bob"), "[[files]]\nclass = 'derived'\nmatch = "
    told = agent.write(f"{entry}'*.a, *.b'", "ccsfs.toml")
    assert "ccsfs.toml: [[files]] entry 1: the pattern '*.a, *.b' cannot be used" in told and "was saved" in told
    assert agent.run("true") == shell.run("ccsfs inbox") == ""
    for save in r"sed -i 's/, /;/' ccsfs.toml", "cat ccsfs.toml; echo 'x = 1' >> ccsfs.toml":
        assert "the last good settings stay" in shell.run(f"{{ {save}; }} 2>&1")
    assert "was saved" in shell.run("ccsfs inbox") and shell.run("ccsfs inbox") == ""
    assert shell.run("echo 'stderr = true' 2>&1 > ccsfs.toml; ccsfs inbox") == ""
    workspace.expect_in_log("The last good settings stay")


@pytest.mark.parametrize("edits", [False, True])
def test_an_answer_fits_claude_codes_limit_and_the_rest_comes_next(workspace, edits):
    names = [f"{number}.md" for number in range(5)]
    eager = "[[files]]\nmatch = '*.md'\nstrategy = 'eager'\n"
    workspace.mount({"ccsfs.toml": eager} | dict.fromkeys(names, "line\n" * 3000))
    agent = Conversation(start(workspace))
    for name in names:
        agent.use("Read", file_path=name)
    workspace.shell("bob").run('for n in 0 1 2 3 4; do seq -f "é $n %g" $((n ? 350 : 1000)) >> $n.md; done')
    answers = [agent.write(str(turn), "new") if edits else agent.run("true") for turn in range(4)]
    assert max(map(len, answers)) < 10_000 and "0.md changed" in "".join(answers)
    assert ["".join(answers).count(f"+é {number} 350\n") for number in range(5)] == [0, 1, 1, 1, 1]


def test_refusals_that_do_not_fit_one_answer_come_with_the_next(workspace):
    names = [f"{number}.md" for number in range(3)]
    agent = Conversation(start(workspace.mount(dict.fromkeys(names, "line\n"))))
    for name in names:
        agent.use("Read", file_path=name)
    workspace.shell("bob").run("for n in 0 1 2; do seq -f %0500g 60 >> $n.md; done")
    answers = [agent.run("for n in 0 1 2; do echo x > $n.md; done"), agent.run("true"), agent.run("true")]
    assert max(map(len, answers)) < 10_000
    assert ["".join(answers).count(f"refused: {name}") for name in names] == [1, 1, 1]


def test_broadcasts_that_do_not_fit_one_answer_come_once_with_the_next(workspace):
    agent = Conversation(start(workspace.mount({"ccsfs.toml": "[[files]]\nmatch = '*.md'\nstrategy = 'broadcast'"})))
    assert agent.run("true") == ""
    workspace.shell("bob").run("for name in $(seq -f %0250g.md 45); do echo > $name; done")
    answers = [agent.run("true") for _ in range(3)]
    assert max(map(len, answers)) < 10_000
    assert {"".join(answers).count(f"{number:0250}.md") for number in range(1, 46)} == {1}


def copilot_does(host, dialect, tool, given, work, **fields):
    """As Copilot CLI calls its hooks. Gives their answers."""

    def hook(event):
        message = {"hook_event_name": event, "session_id": "s", "tool_name": tool, "tool_input": given, **fields}
        return host.run(f"hook({dialect!r}, {message!r})")

    if denial := hook("PreToolUse"):
        return denial
    host.run(work)
    return hook("PostToolUse")


@pytest.mark.parametrize(
    ("dialect", "reader", "fields"),
    [
        ("copilot", "Read", {"timestamp": "t"}),
        ("claude-code", "Read", {"timestamp": "t"}),
        ("claude-code", "Read", {}),
        ("claude-code", "view", {}),
    ],
)
def test_an_agent_with_other_tools_than_its_hook_knows_is_not_refused(workspace, host, dialect, reader, fields):
    bob_does(workspace, 2)
    copilot_does(host, dialect, reader, {"path": "plan.md"}, "Path('plan.md').read_text()", **fields)
    given = {"command": "echo new > plan.md"}
    assert copilot_does(host, dialect, "Bash", given, f"carry_out('Bash', {given!r})", **fields) == ""
    assert workspace.on_disk("plan.md") == "new\n"


def test_copilot_and_cline_get_their_answers_where_they_look(workspace, host):
    copilot_does(host, "copilot", "Read", {"path": "plan.md"}, "Path('plan.md').read_text()")
    bob_does(workspace, 2)
    patch = "*** Begin Patch\n*** Add File: plan.md\n+new\n*** End Patch"
    denial = json.loads(copilot_does(host, "copilot", "Edit", patch, "None"))["hookSpecificOutput"]
    assert denial["permissionDecision"] == "deny" and "+step 2: done" in denial["permissionDecisionReason"]
    editor = start(workspace)
    editor.read("plan.md")
    bob_does(workspace, 3)
    answer = json.loads(copilot_does(editor, "copilot", "read_file", {"filePath": "a"}, "None", tool_use_id="1"))
    assert (
        answer["additionalContext"]
        == answer["hookSpecificOutput"]["additionalContext"]
        == "plan.md changed v3 by bob\n"
    )
    bob_does(workspace, 4)
    given = {"workspaceRoots": [str(workspace.mountpoint)], "hookName": "tool_result", "postToolUse": {}}
    assert json.loads(editor.run(f"hook('cline', {given!r})")) == {
        "cancel": False,
        "contextModification": "plan.md changed v4 by bob\n",
    }


def test_clines_sessions_in_one_process_have_views_of_their_own_and_no_call_is_denied(workspace, host):
    def does(session, name, given, work):
        common, tool = {"sessionContext": {"rootSessionId": session}}, {"id": "1", "name": name, "input": given}
        assert host.run(f"hook('cline', {common | {'preToolUse': {}, 'tool_call': tool}!r})") == ""
        host.run(work)
        return host.run(f"hook('cline', {common | {'postToolUse': {}, 'tool_result': tool}!r})")

    def saves(session, text):
        given = {"command": f"printf '{text}' > plan.md"}
        return does(session, "run_commands", {"commands": [given["command"]]}, f"carry_out('Bash', {given!r})")

    for session in "one", "two":
        does(session, "read_files", {"files": [{"path": "plan.md"}]}, "Path('plan.md').read_text()")
    assert saves("one", done(PLAN, 2)) == ""
    assert "+step 2: done" in json.loads(saves("two", done(PLAN, 8)))["contextModification"]
    does("two", "apply_patch", {"input": "*** Begin Patch\n*** Delete File: plan.md\n*** End Patch"}, "None")
    assert workspace.on_disk("plan.md") == done(PLAN, 2)
