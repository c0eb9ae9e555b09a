"""Messages, as agents send and take them on a real mount."""

import json
import re
import shlex

import pytest
from harness import wait_until
from hosts import DEAF, HASTY

from coordinator.state.contents import digest_of

SETTINGS = """
[messages]
"task@1" = "task.json"
"result@1" = { schema = "any.json", after = "task@1" }

[agents.worker]
sends_to = ["lead", "peer-*"]
"""
FILES = {
    "ccsfs.toml": SETTINGS,
    "task.json": '{"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}',
    "any.json": "{}",
}


def send(to, body, kind="task@1", options=""):
    return f"echo {shlex.quote(json.dumps(body))} | ccsfs send --to {to} --type {kind} {options}"


def inbox(shell, options=""):
    return [message["content"] for message in json.loads(shell.run(f"ccsfs inbox --json {options}"))["messages"]]


def program(workspace, name):
    actor = workspace.python(name)
    actor.run("import ccsfs; ws = ccsfs.Workspace()")
    return actor


def test_a_message_arrives_once_in_order_and_never_on_the_disk(workspace):
    lead, worker = workspace.mount(FILES).shell("lead"), workspace.shell("worker")
    sent = json.loads(lead.run(send("worker", {"n": 1, "say": "é\x1b[2J"}, options="--json")))["message"]
    lead.run(send("worker", {"n": 2}, options="--conversation ../a/b"))
    assert list(sent) == ["id", "type", "sender", "receiver", "conversation", "time", "spec", "content"]
    assert (sent["type"], sent["sender"], sent["receiver"]) == ("task@1", "lead", "worker")
    assert inbox(lead) == []
    text = worker.run("ccsfs inbox --peek")
    assert "\x1b" not in text
    assert 'message task@1 from lead in ../a/b: {"n": 2}\n' in text
    report = json.loads(worker.run("ccsfs inbox --json --limit 1"))
    assert (report["messages"], report["more_messages"]) == ([sent], 1)
    assert '{"n": 2}' in worker.run("cat .ccsfs/inbox")
    assert worker.run("ccsfs inbox") == ""
    assert sorted(path.name for path in workspace.disk.iterdir()) == sorted(FILES)


def test_rejections_say_why_and_are_recorded(workspace):
    lead, worker = workspace.mount(FILES).shell("lead"), workspace.shell("worker")
    conversation = lead.run(send("worker", {"n": 1})).strip()
    cases = {
        send("lead", {"n": "1"}): "`n` is not of type 'integer'",
        send("lead", {}, "task@2"): "which has task@1 and result@1",
        "echo '{' | ccsfs send --to lead --type task@1": "not valid JSON",
        """echo '{"n": 1, "x": 1e999}' | ccsfs send --to lead --type task@1""": "too large",
        "head -c 3000000 /dev/zero | ccsfs send --to lead --type task@1": "limit of 1 MiB",
        send("lead", 1, "result@1"): "task@1 must come before it, and it names no conversation",
        send("lead", 1, "result@1", "--conversation other"): "the conversation other has had none",
        send("boss", {"n": 1}): "worker may send only to lead and peer-*",
        "echo '{\"n\": 1}' | ccsfs run --force --as other -- ccsfs send --to boss --type task@1": "worker may send",
    }
    for command, words in cases.items():
        code, output = worker.attempt(command)
        assert (code, output.count("\n")) == (1, 1), output
        assert words in output
    why = worker.run("ccsfs why")
    assert why.startswith("Your message was refused")
    assert worker.run(re.search("`(ccsfs why --draft .*)`", why)[1]) == '{"n": 1}\n'
    assert "was not sent" in worker.run("ccsfs inbox --refusals")
    worker.run(send("peer-1", {"n": 1}))
    worker.run(
        f"printf '\\xef\\xbb\\xbf[1,\\r\\n2]' | ccsfs send --to lead --type result@1 --conversation {conversation}"
    )
    workspace.remount()
    lead = workspace.shell("lead")
    assert inbox(lead) == [[1, 2]]
    reasons = [refusal["reason"] for refusal in json.loads(lead.run("ccsfs status --json"))["refusals"]]
    assert sorted(reasons) == ["invalid"] * 7 + ["out of scope"] * 2
    status = lead.run("ccsfs status")
    assert re.search("task@1 for boss +worker +send: out of scope", status) and ".ccsfs/messages" not in status


def test_a_message_that_cannot_be_printed_can_be_found(workspace):
    lead = workspace.mount(FILES).shell("lead")
    lead.run(send("lead", {"n": 1}))
    listing, showing = re.findall("`(.*?)`", lead.fails("ccsfs inbox > /dev/full"))
    path = json.loads(lead.run(listing))["versions"][0]["path"]
    assert json.loads(lead.run(showing.replace("PATH", path)))["content"] == {"n": 1}


def test_messages_survive_a_killed_daemon(workspace):
    lead = program(workspace.mount(FILES), "lead")
    lead.run("for n in range(5): ws.send('lead', 'task@1', {'n': n}, conversation=str(9 - n))")
    assert lead.run("[one.content['n'] for one in ws.inbox(limit=2).messages]") == [0, 1]
    workspace.kill()
    workspace.end_actors()
    (workspace.state_folder / "state.db-applied").write_bytes(b"")
    workspace.remount()
    assert inbox(workspace.shell("lead")) == [{"n": 2}, {"n": 3}, {"n": 4}]
    assert not (workspace.disk / ".ccsfs").exists()


@pytest.mark.parametrize("files_placed", [0, 1])
def test_a_step_that_a_crash_cuts_short_is_whole_or_undone(workspace, files_placed):
    patch = f"""
import os
from ccsfs.engine.apply import Applier
place, calls = Applier._place, iter(range(9))
Applier._place = lambda self, one: os._exit(9) if next(calls) == {files_placed} else place(self, one)
"""
    with workspace.patched_daemon(patch):
        workspace.mount(FILES)
    workspace.shell("lead").run(send("worker", {"n": 1}))
    step = f"ccsfs inbox > a; echo b > b; {send('lead', {'n': 2})}"
    workspace.shell("worker").fails(f"ccsfs txn -- sh -c {shlex.quote(step)}")
    workspace.daemon.wait()
    workspace.end_actors()
    workspace.remount()
    made = {path.name for path in workspace.disk.iterdir()} - set(FILES)
    outcome = made, inbox(workspace.shell("worker")), inbox(workspace.shell("lead"))
    assert outcome == (({"a", "b"}, [], [{"n": 2}]) if files_placed else (set(), [{"n": 1}], []))


def test_a_step_in_a_transaction_takes_effect_as_one(workspace):
    lead, worker = workspace.mount(FILES | {"plan": "1"}).shell("lead"), workspace.shell("worker")
    lead.run(send("worker", {"n": 1}, options="--conversation c"))
    step = f"ccsfs inbox > out; cat plan >> out; {send('lead', 'done', 'result@1', '--conversation c')}"
    assert worker.attempt(f"ccsfs txn -- sh -c {shlex.quote(step + '; exit 3')}").code == 3
    assert "read-only" in worker.fails(f"ccsfs txn --read-only -- sh -c {shlex.quote(send('lead', {'n': 1}))}")
    assert "task@1" in worker.run("ccsfs txn --read-only -- ccsfs inbox")
    began, go = workspace.outside / "began", workspace.outside / "go"
    worker.send(f"ccsfs txn -- sh -c {shlex.quote(f'{step}; touch {began}; until [ -e {go} ]; do sleep .02; done')}")
    wait_until(began.exists, 30)
    assert inbox(lead) == []
    lead.run(f"echo 2 > plan; touch {go}")
    assert worker.receive().code == 75
    assert (inbox(lead), workspace.on_disk("out")) == ([], None)
    worker.run(f"ccsfs txn -- sh -c {shlex.quote(step)}")
    last = json.loads(lead.run("ccsfs log --json --limit 3"))["versions"]
    assert {one["action"] for one in last} == {"sent", "taken", "created"}
    assert len({one["commit"] for one in last}) == 1
    assert (inbox(lead), inbox(worker)) == (["done"], [])
    assert "task@1 from lead" in workspace.on_disk("out")


def test_racing_consumers_get_each_message_once(workspace):
    lead = program(workspace.mount(FILES), "lead")
    lead.run("for n in range(60): ws.send('worker', 'task@1', {'n': n})")
    plain = "while some := ws.inbox(limit=2).messages: got += [one.content['n'] for one in some]"
    stepwise = """
while True:
    with ws.transaction() as step:
        if not (some := step.inbox(limit=1).messages):
            break
        step.write(f"done/{some[0].id}", "x")
        step.send("lead", "result@1", some[0].content["n"], conversation=some[0].conversation)
    got.append(some[0].content["n"])
"""
    lead.run("os.mkdir('done')")
    workers = [program(workspace, "worker") for _ in range(3)]
    for worker, loop in zip(workers, (stepwise, stepwise, plain), strict=True):
        worker.send(f"got = []\n{loop}\ngot")
    first, second, third = (worker.receive()[0] for worker in workers)
    assert sorted(first + second + third) == list(range(60))
    assert sorted(lead.run("[one.content for one in ws.inbox(limit=99).messages]")) == sorted(first + second)
    assert len(list((workspace.disk / "done").iterdir())) == len(first + second)


def test_a_wait_ends_with_a_message_and_with_one_that_is_given_back(workspace):
    holder, waiter = program(workspace.mount(FILES), "worker"), workspace.shell("worker")
    waiter.send("ccsfs inbox --wait --peek")
    holder.run("ws.send('lead', 'task@1', {'n': 0})")
    workspace.shell("lead").run(send("worker", {"n": 1}))
    assert '{"n": 1}' in waiter.receive().output
    holder.run("block = ws.transaction(); step = block.__enter__()")
    assert holder.run("len(step.inbox().messages), len(step.inbox().messages)") == [1, 0]
    assert inbox(waiter) == []
    waiter.send("ccsfs inbox --wait")
    holder.run("time.sleep(0.3); block.__exit__(KeyError, KeyError(), None)")
    assert '{"n": 1}' in waiter.receive().output


def test_a_hook_tells_of_messages_and_takes_none(workspace):
    lead = workspace.mount(FILES).shell("lead")
    lead.run(send("lead", {"n": 1}))
    event = json.dumps({"hook_event_name": "UserPromptSubmit", "session_id": "s"})
    assert "You have 1 message" in lead.run(f"echo '{event}' | ccsfs hook claude-code")
    lead.run("ccsfs hook aider")
    assert inbox(lead) == [{"n": 1}]


def test_an_unnamed_sender_can_be_answered(workspace):
    asker, worker = program(workspace.mount(FILES), None), program(workspace, "lead")
    asker.run("ws.send('lead', 'task@1', {'n': 1})")
    worker.run("(task,) = ws.inbox().messages; ws.send(task.sender, 'result@1', None, conversation=task.conversation)")
    assert asker.run("[(one.sender, one.content) for one in ws.inbox().messages]") == [["lead", None]]


def test_history_commands_pass_over_messages(workspace):
    settings = SETTINGS + '[[files]]\nmatch = "*"\nstrategy = "broadcast"\n'
    lead = workspace.mount(FILES | {"ccsfs.toml": settings, "old": "x"}).shell("lead")
    lead.run(f"echo 1 > a; rm old; {send('lead', {'n': 1})}; ccsfs inbox")
    lead.run("ccsfs txn -- sh -c " + shlex.quote(f"echo 2 > b; {send('worker', {'n': 2})}"))
    assert ".ccsfs" not in lead.run("ccsfs status; ccsfs diff --agent lead; ccsfs run --as other -- ccsfs inbox")
    log = lead.run("ccsfs log")
    assert "sent task@1 for worker" in log
    assert "took task@1 for lead" in log
    sent = json.loads(lead.run("ccsfs log --json .ccsfs/messages"))["versions"][0]
    assert json.loads(lead.run(f"ccsfs show {sent['path']}@1"))["content"] == {"n": 2}
    lead.run("ccsfs restore .; test -e old; ccsfs undo --agent lead; ccsfs restore .@1; ccsfs replay --check")
    assert {path.name for path in workspace.disk.iterdir()} == {*FILES, "old", "a"}
    assert (inbox(workspace.shell("worker")), inbox(lead)) == ([{"n": 2}], [])


def test_a_purge_takes_what_a_message_said(workspace):
    lead = workspace.mount(FILES).shell("lead")
    (workspace.outside / "body").write_text('{"n": 1, "key": "hunter2-hunter2"}')
    lead.run(f"ccsfs send --to lead --type task@1 --conversation c < {workspace.outside}/body")
    lead.fails(f"ccsfs send --to lead --type no@1 --conversation c < {workspace.outside}/body")
    lead.run("ccsfs purge .ccsfs/messages/c --yes")
    assert not any(b"hunter2" in path.read_bytes() for path in workspace.state_folder.iterdir() if path.is_file())
    assert lead.run("ccsfs inbox") == "message task@1 from lead in c: (purged)\n"


def test_the_envelope_names_the_spec(workspace):
    lead = workspace.mount(FILES | {"spec.md": "Be brief."}).shell("lead")
    lead.run(f"ccsfs run --spec spec.md -- sh -c {shlex.quote(send('lead', {'n': 1}))}")
    assert json.loads(lead.run("ccsfs inbox --json"))["messages"][0]["spec"] == digest_of(b"Be brief.").hex()


def test_messages_reach_other_hosts_in_order_and_are_taken_once(cluster):
    a = cluster.host().join(FILES)
    lead = program(a, "lead")
    lead.run("for n in range(6): ws.send('worker', 'task@1', {'n': n}, conversation=str(9 - n))")
    b = cluster.host().join(patch=DEAF)
    here, there = program(a, "worker"), program(b, "worker")
    take = "[one.content['n'] for one in {}.inbox(limit=2).messages]"
    there.run("block = ws.transaction(); step = block.__enter__()")
    assert there.run(take.format("step")) == [0, 1]
    assert here.run(take.format("ws")) == [0, 1]
    there.run("step.send('lead', 'result@1', 'twice', conversation='9')")
    assert there.run("import pytest; pytest.raises(ccsfs.Stale, block.__exit__, None, None, None).typename") == "Stale"
    assert here.run(take.format("ws")) == [2, 3]
    assert there.run(take.format("ws")) == [4, 5]
    there.run("ws.send('lead', 'result@1', 'once', conversation='4')")
    assert lead.run("[one.content for one in ws.inbox(wait=20).messages]") == ["once"]
    assert here.run(take.format("ws")) == []
    assert a.tree() == b.tree()
    assert sorted(b.tree()) == sorted(FILES)


def test_a_taking_that_the_database_never_heard_of_leaves_the_message_pending(cluster):
    patch = """
from ccsfs.engine import batch
import os, trio
commit = batch._Batch.commit
async def commit_late(self):
    if os.path.exists(hold := os.environ["PYTHONPATH"] + "/hold"):
        open(hold + "ing", "w").close()
        while os.path.exists(hold):
            await trio.sleep(0.02)
    return await commit(self)
batch._Batch.commit = commit_late
"""
    a = cluster.host().join(FILES, patch=HASTY + patch)
    a.expect_in_log("cut off from the workspace")
    lead = a.shell("lead")
    lead.run(f"{send('lead', {'n': 1})}; touch {a.outside}/hold")
    lead.send("ccsfs inbox")
    wait_until((a.outside / "holding").exists, 30)
    a.wire.cut()
    (a.outside / "hold").unlink()
    assert lead.receive().code == 1
    a.mend()
    assert inbox(lead) == [{"n": 1}]


def test_a_body_given_as_an_argument_is_not_waited_for_on_stdin(workspace):
    code, output = workspace.mount().shell().attempt("""ccsfs send --to a --type t@1 '{"n": 1}'""")
    assert code == 2 and "give its JSON on stdin" in output
