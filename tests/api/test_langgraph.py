import asyncio
import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from threading import Barrier, Lock
from typing import TypedDict
from uuid import UUID

import pytest
from langgraph.config import get_config, get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import RetryPolicy
from scripted import QUIET

import ccsfs
from ccsfs.frameworks.langgraph import CoherentStore


@pytest.fixture
def root(workspace, monkeypatch):
    for variable, value in QUIET.items():
        monkeypatch.setenv(variable, value)
    return workspace.mount({".gitignore": "ignored/\n"}, git=True).mountpoint


@pytest.mark.parametrize("by_node", [False, True])
def test_of_two_parallel_nodes_one_goes_stale_and_runs_again(workspace, root, by_node):
    agent = (lambda: get_config()["metadata"]["langgraph_node"]) if by_node else None
    store = CoherentStore(root / "store", agent, agent_in_namespace=not by_node)
    both_have_read, heard = Barrier(2), []

    def node(name):
        def add_name(_):
            namespace = ("shared",) if by_node else (name, "shared")
            item = get_store().get(namespace, "plan")
            if not heard:
                both_have_read.wait()
            get_store().put(namespace, "plan", {"by": [*(item.value["by"] if item else []), name]})

        return add_name

    def retries(problem):
        heard.append(problem)
        return isinstance(problem, ccsfs.Stale)

    graph = StateGraph(TypedDict("State", {"task": str}))
    for name in "alice", "bob":
        graph.add_node(name, node(name), retry_policy=RetryPolicy(initial_interval=0, jitter=False, retry_on=retries))
        graph.add_edge(START, name)
    graph.compile(store=store).invoke({"task": "sign"})
    first, second = CoherentStore(root / "store", "reader").get(("shared",), "plan").value["by"]
    [stale] = heard
    assert ({first, second}, stale.author, stale.path) == ({"alice", "bob"}, first, "shared/plan.json")


@pytest.mark.parametrize("folder", ["store", "ignored", "node_modules"])
def test_only_what_was_seen_can_be_replaced(workspace, root, folder):
    store, alice, bob = CoherentStore(root / folder, agent_in_namespace=True), ("alice", "n"), ("bob", "n")
    store.batch([PutOp(alice, key, {"n": 0}) for key in "abc"])
    assert [item.key for item in store.search(bob, limit=2)] == ["a", "b"]
    asyncio.run(store.aput(alice, "b", {"n": 1}))
    assert [item.key for item in store.search(bob, filter={"n": 0})] == ["a", "c"]
    for value in {"n": 2}, {"n": 2}, None:
        with pytest.raises(ccsfs.Stale):
            store.batch([PutOp(bob, "a", {"n": 2}), PutOp(bob, "b", value)])
    assert store.get(bob, "a").value == {"n": 0}
    assert asyncio.run(store.aget(bob, "b")).value == {"n": 1}
    store.delete(bob, "b")
    store.put(bob, "b", {"n": 3})
    assert workspace.on_disk(f"{folder}/n/b.json") == '{\n "n": 3\n}\n'

    def count(name):
        for _ in range(5):
            while True:
                try:
                    store.put((name, "n"), "c", {"n": store.get((name, "n"), "c").value["n"] + 1})
                    break
                except ccsfs.Stale:
                    continue

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, "wxyz"))
    assert store.get(alice, "c").value == {"n": 20}


def test_one_user_does_not_get_anothers_memories(root):
    store, ann, bob = CoherentStore(root / "store"), ("ann", "memories"), ("bob", "memories")
    store.put(ann, "food", {"likes": "figs"})
    assert (store.get(bob, "food"), store.search(bob), store.list_namespaces(prefix=("bob",))) == (None, [], [])
    store.put(bob, "food", {"likes": "plums"})
    assert store.get(ann, "food").value == {"likes": "figs"}
    assert store.list_namespaces() == [item.namespace for item in store.search(())] == [ann, bob]


def test_items_that_were_stored_without_their_first_label_stay_reachable(workspace, root):
    """0.2.0 kept ("ann", "memories") in memories/."""
    workspace.put({"store/memories/food.json": '{\n "likes": "figs"\n}\n'})
    store, ann, value = CoherentStore(root / "store"), ("ann", "memories"), {"likes": "figs"}
    assert CoherentStore(root / "store", agent_in_namespace=True).get(ann, "food").value == value
    assert (store.get(ann, "food"), store.get(("memories",), "food").value) == (None, value)
    workspace.shell().run("cd store; mkdir ann && mv memories ann/")
    assert CoherentStore(root / "store").get(ann, "food").value == value


@pytest.mark.parametrize("agent", ["writer", None])
def test_parallel_runs_of_one_node_lose_no_update(root, agent):
    store, both_have_read, tries = CoherentStore(root / "store", agent), Barrier(2), []

    def count(_):
        item = store.get(("n",), "count")
        tries.append(item)
        if len(tries) <= 2:
            both_have_read.wait()
        with turn:
            store.put(("n",), "count", {"n": item.value["n"] + 1})

    turn, graph = Lock(), StateGraph(TypedDict("State", {"task": str}))
    store.put(("n",), "count", {"n": 0})
    graph.add_node("count", count, retry_policy=RetryPolicy(initial_interval=0, jitter=False, retry_on=ccsfs.Stale))
    graph.add_edge(START, "count")
    graph.compile().batch([{"task": "a"}, {"task": "b"}])
    assert (store.get(("n",), "count").value, len(tries)) == ({"n": 2}, 3)


def test_many_names_hold_few_sockets(root):
    store, before = CoherentStore(root, agent_in_namespace=True), len(os.listdir("/proc/self/fd"))
    for number in range(150):
        store.get((f"run-{number}", "n"), "key")
    assert len(os.listdir("/proc/self/fd")) - before < 75


def test_bad_input(workspace, root):
    with pytest.raises(ccsfs.BadRequest, match="only one"):
        CoherentStore(root, "me", agent_in_namespace=True)
    store = CoherentStore(root, agent_in_namespace=True)
    workspace.put({"n/list.json": "[]", "n/cut.json": "{", "n/saved.json": '\ufeff{"a":\r\n1}'})
    assert store.get(("me", "n"), "saved").value == {"a": 1}
    for key in "list", "cut":
        with pytest.raises(ccsfs.Rejected, match=f"n/{key}.json"):
            store.get(("me", "n"), key)
    with pytest.raises(ccsfs.BadRequest, match="names no agent"):
        store.search(())
    with pytest.raises(TypeError, match="cannot hold a set"):
        store.put(("me", "n"), "set", {"a": {1}})
    with pytest.raises(ccsfs.BadRequest, match="too long"):
        store.put(("me", "n"), "k" * 5000, {})
    with pytest.warns(UserWarning, match="`query` neither selects nor ranks"):
        assert store.search(("me", "none"), query="anything") == []


def test_one_agent_gets_the_answers_of_langgraphs_own_store(root):
    stores, chance = (CoherentStore(root / "store", "me"), InMemoryStore()), random.Random(1)
    labels, keys = ["a", "b", "a/b", "%41", "é"], ["k", "", "..", "../k", ".hidden", "k.json", "a", "%2F", "\n"]
    labels, keys = [*labels, "long" * 70], [*keys, "k" * 250, "k" * 251, "k" * 60 + ".%/😀" * 29, "long" * 70]
    when = datetime(2026, 1, 2, 3, 4, 5, 6, UTC)
    others = [
        when,
        when.replace(tzinfo=None),
        when.date(),
        when.time(),
        UUID(int=7),
        Decimal("1.10"),
        "10",
        {"$date": "x"},
    ]
    filters = [{"other": when}, {"other": UUID(int=7)}, {"text": {"$gt": 9}}]
    filters += [None, {"n": 1}, {"n": {"$gt": 0, "$lte": 2}}, {"n": {"$ne": 1}}, {"deep": {"list": [1]}}, {"no": None}]

    def same(ask):
        ours, theirs = (ask(store) for store in stores)
        assert ours == theirs
        return ours

    found = 0
    for step in range(60):
        namespace, key = tuple(chance.choices(labels, k=chance.randint(1, 2))), keys[step % len(keys)]
        number, wanted, depth = chance.randrange(5), filters[step // 5 % len(filters)], chance.choice([None, 1])
        value = {"n": number, "deep": {"list": [number]}, "other": chance.choice(others), "text": str(number * 5)}
        put = PutOp(namespace, key, value if number < 4 else None)
        same(lambda store, put=put: store.batch([put]))
        same(lambda store, put=put: getattr(store.get(put.namespace, put.key), "value", None))
        if step % 5 < 4:  # A search lists every folder.
            continue
        found += len(
            same(
                lambda store, prefix=namespace[:1], wanted=wanted: sorted(
                    (item.namespace, item.key) for item in store.search(prefix, filter=wanted, limit=99)
                )
            )
        )
        # InMemoryStore also lists namespaces that are empty.
        held = {item.namespace for item in stores[1].search((), limit=99)}
        listed = stores[0].list_namespaces(suffix=namespace[-1:], max_depth=depth)
        assert listed == sorted({one[:depth] for one in held if one[-1] == namespace[-1]})
    pages = [item for offset in range(0, 60, 15) for item in stores[0].search((), limit=15, offset=offset)]
    assert {item.key for item in pages} == set(keys) and all(
        one in [item.value["other"] for item in pages] for one in others
    )
    assert found > 15 and pages == stores[0].search((), limit=99)
