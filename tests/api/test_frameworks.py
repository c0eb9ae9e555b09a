"""The real packages, with scripted models. In each, bob goes stale, hears why, and redoes his edit.

Each test imports its framework. That takes seconds, which every worker would otherwise spend as it collects the tests.
"""

import asyncio
import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from checkout import CHECKOUT, SUPPORT
from harness import CCSFS
from scripted import BOTH_DONE, PLAN, QUIET, Editor

import ccsfs
from ccsfs.agents.tools.tool import tools_for

pytestmark = pytest.mark.time_limit(300)


@pytest.fixture
def agents():
    import agents

    agents.set_tracing_disabled(True)
    return agents


@pytest.fixture
def root(workspace, monkeypatch):
    contacts = []
    for variable, value in QUIET.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: contacts.append(host) or [])
    yield workspace.mount({"plan.md": PLAN}).mountpoint
    assert contacts == []


def apart(coroutine):
    with ThreadPoolExecutor() as pool:
        return pool.submit(asyncio.run, coroutine).result()


def assert_recovered(workspace, heard):
    _, _, refusal, _, written = heard
    assert "plan.md changed since you read it (v1 to v2, by alice" in refusal and "wrote plan.md v3" in written
    assert workspace.on_disk("plan.md") == BOTH_DONE


def test_crewai(workspace, root):
    python = CHECKOUT / "build/crewai/bin/python"
    assert python.exists(), "CrewAI needs an environment of its own, which scripts/test makes"
    places = {"HOME": str(workspace.outside), "XDG_DATA_HOME": str(workspace.outside), "PYTHONPATH": str(CHECKOUT)}
    environment = workspace.environment | QUIET | places
    ended = subprocess.run(
        [python, SUPPORT / "crew.py", root], env=environment, cwd=workspace.outside, input=b"", capture_output=True
    )
    assert ended.returncode == 0, ended.stderr.decode()
    report = json.loads(next(line for line in ended.stdout.splitlines() if line.startswith(b'{"heard"')))
    assert report["contacts"] == []
    assert_recovered(workspace, report["heard"])


def test_autogen(workspace, root):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core import FunctionCall
    from autogen_core.models import CreateResult, FunctionExecutionResultMessage, RequestUsage
    from autogen_ext.models.replay import ReplayChatCompletionClient

    from ccsfs.frameworks import autogen

    async def run(name, editor):
        class Model(ReplayChatCompletionClient):
            async def create(self, messages, **_):
                is_result = isinstance(messages[-1], FunctionExecutionResultMessage)
                call = editor.next_call(messages[-1].content[0].content if is_result else None)
                content = [FunctionCall("id", json.dumps(call[1]), call[0])] if call else "done"
                return CreateResult(finish_reason="stop", content=content, usage=RequestUsage(0, 0), cached=False)

        abilities = dict.fromkeys(("vision", "json_output", "structured_output"), False)
        model = Model([], {"function_calling": True, "family": "unknown", **abilities})
        tools = autogen.file_tools(name, root)
        assert tools[0].schema["parameters"]["required"] == ["path"] and all(tool.schema for tool in tools)
        await AssistantAgent(name, model, tools=tools, max_tool_iterations=9).run(task="Mark your step.")

    bob = Editor(5, lambda: apart(run("alice", Editor(1))))
    asyncio.run(run("bob", bob))
    assert_recovered(workspace, bob.heard)


def model_of(editor):
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(asked):
        results = [item["output"] for item in asked.input if item.get("type") == "function_call_output"]
        result = results[-1] if results else None
        call = editor.next_call(result[0]["text"] if isinstance(result, list) else result)
        return [function_call(*call, call_id=f"{id(editor)}-{len(results)}") if call else assistant_message("done")]

    return ScriptedModel([ModelStep(responder=respond)] * 5)


def notices_in(model):
    """For each call of the model: where in its input ccsfs says what."""
    return [
        {at: item["content"] for at, item in enumerate(call.input) if str(item.get("content")).startswith("[ccsfs]")}
        for call in model.calls
    ]


@pytest.mark.parametrize("streamed", [False, True])
def test_openai_agents_with_a_session_and_notices(workspace, root, agents, streamed):
    from ccsfs.frameworks.openai_agents import CoherentSession, NoticeHooks, file_tools

    async def run(name, editor):
        session, model = CoherentSession("team/1", name, root / "sessions"), model_of(editor)
        agent = agents.Agent(name, model=model, tools=file_tools(name, root))
        more = {"session": session, "hooks": NoticeHooks(root, [session])}
        if streamed:
            async for _ in agents.Runner.run_streamed(agent, f"{name}, mark your step.", **more).stream_events():
                pass
        else:
            await agents.Runner.run(agent, f"{name}, mark your step.", **more)
        return model, session

    bob = Editor(5, lambda: apart(run("alice", Editor(1))))
    model, session = asyncio.run(run("bob", bob))
    assert_recovered(workspace, bob.heard)
    first, second, third, *later = notices_in(model)
    [told] = third.values()
    assert first == second == {} and later == [third, third]
    assert "plan.md changed v2 by alice" in told and "changed the conversation team/1" in told
    items = asyncio.run(session.get_items())
    assert [item["content"][:3] for item in items if item.get("role") == "user"] == ["bob", "ali"]
    assert sum(item.get("type") == "function_call_output" for item in items) == 4 + 2


def test_a_message_reaches_a_model_once_though_a_call_fails(workspace, root, agents):
    from agents.testing import ModelStep, ScriptedModel, assistant_message

    from ccsfs.frameworks.openai_agents import NoticeHooks

    workspace.put({"ccsfs.toml": '[messages]\n"task@1" = "any.json"\n', "any.json": "{}"})
    ccsfs.Workspace(root, "alice").send("bob", "task@1", "sum")
    hooks = NoticeHooks(root)

    def fail(_):
        raise ConnectionError

    def run(task, respond=lambda _: [assistant_message("done")]):
        model = ScriptedModel([ModelStep(responder=respond)])
        asyncio.run(agents.Runner.run(agents.Agent("bob", model=model), task, hooks=hooks))
        return "".join(notices_in(model)[0].values())

    with pytest.raises(ConnectionError):
        run("Begin.", fail)
    assert (run("Go on.").count('"sum"'), run("Go on.")) == (1, "")


def test_openai_agents_through_its_mcp_client(workspace, root, agents):
    from agents.mcp import MCPServerStdio

    async def run():
        command = {"command": CCSFS, "args": ["mcp", str(root)], "env": {"CCSFS_AGENT": "bob"}}
        async with MCPServerStdio(command, client_session_timeout_seconds=50) as server:
            await agents.Runner.run(agents.Agent("bob", model=model_of(bob), mcp_servers=[server]), "Mark your step.")

    alice = ccsfs.Workspace(root, "alice")
    bob = Editor(5, lambda: alice.write_cas("plan.md", lambda old: old.replace(b"1: open", b"1: done")))
    asyncio.run(run())
    assert_recovered(workspace, bob.heard)


@pytest.mark.parametrize(("path", "theirs"), [("plan.md", None), ("state.log", "new"), ("node_modules/a", "new")])
def test_a_model_that_only_retries_stays_refused(workspace, path, theirs):
    workspace.mount({".gitignore": "*.log", path: "old"}, git=True)
    alice = ccsfs.Workspace(workspace.mountpoint, "alice")
    tools = {tool.name: tool for tool in tools_for("bob", workspace.mountpoint)}

    def bob(tool, **more):
        return asyncio.run(tools[f"swg_{tool}"].call({"path": path, **more})).facts.get("reason")

    assert bob("read") is None
    alice.read(path)
    alice.atomic_publish({path: theirs})
    assert [bob("write", content="mine") for _ in range(3)] == ["stale_view"] * 3
    assert asyncio.run(tools["swg_publish"].call({"files": [{"path": path, "content": "mine"}]})).failed
    assert "once more" not in asyncio.run(tools["swg_write"].call({"path": path, "content": "mine"})).text
    assert (bob("reacquire"), bob("write", content="mine")) == (None if theirs else "file_not_found", None)
    assert workspace.on_disk(path) == "mine"


def test_a_session_loses_no_item(workspace, root):
    from ccsfs.frameworks.openai_agents import CoherentSession

    def said(*texts):
        return [{"role": "user", "content": text} for text in texts]

    async def run():
        alice, bob = CoherentSession("s", "alice", root), CoherentSession("s", "bob", root)
        assert (await alice.get_items(), await alice.pop_item()) == ([], None)
        await asyncio.gather(*(one.add_items(said(f"{one.agent}{n}\u2028")) for n in range(5) for one in (alice, bob)))
        for remove in alice.pop_item, alice.clear_session:
            with pytest.raises(ccsfs.Stale, match="get_items"):
                await remove()
        assert len(await alice.get_items()) == 10 and not await alice.is_stale() and await bob.is_stale()
        await alice.add_items(said("a", "b"))
        assert [await alice.pop_item()] == said("b")
        assert (await bob.get_items(1), await bob.get_items(0)) == (said("a"), [])
        with pytest.raises(ccsfs.Stale):
            await CoherentSession("s", "bob", root).clear_session()
        assert [await CoherentSession("s", "alice", root).pop_item()] == said("a")
        await bob.get_items()
        await bob.clear_session()
        assert await alice.get_items() == []

        workspace.put({"s.jsonl": '\ufeff{"role": "user", "content": "x"}\r\n\r\n{"role": "user", "content": "y"}'})
        await bob.add_items(said("z"))
        assert await bob.get_items() == said("x", "y", "z")
        workspace.put({"s.jsonl": "{"})
        with pytest.raises(ccsfs.Rejected, match="not JSON"):
            await bob.get_items()

    asyncio.run(run())
