"""`ccsfs lineage`: what a version was made from, or what was built on it."""

import contextlib
import time
from http import HTTPStatus
from typing import Final

import trio
from msgspec import Struct

from ccsfs.base import pacing
from ccsfs.features.history import versions
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text, pack_content
from ccsfs.protocol.lineage import LineageGraph, LineageNode, LineageReply, LineageRequest, SpecReply, SpecRequest
from ccsfs.workspace.processes import Processes
from coordinator.rules.model import ABSENT, Spec
from coordinator.state.coordinator import Coordinator
from coordinator.state.lineage import Graph, Lineage, Node
from coordinator.store.history import Filter, History

_DEPTH: Final = 10
_VERSIONS: Final = 200


class Lineages(Struct, eq=False):
    _coordinator: Coordinator
    _processes: Processes
    _workers: Workers

    @Route("GET", "/lineage")
    async def report(self, request: Request[LineageRequest]) -> LineageReply:
        asked = request.arguments
        path, number, forward = as_bytes(asked["path"]), asked.get("version"), asked.get("forward")
        depth, most = asked.get("depth") or _DEPTH, asked.get("limit") or _VERSIONS

        def work(worker: Worker) -> LineageReply:
            worker.settle()
            chosen = versions.version(worker, path, number)
            as_of = trio.from_thread.run(store_reads, self._coordinator, self._processes)
            with worker.history() as history:
                lineage, root = Lineage(history, as_of), _node_of(history, chosen, number is None)
                if forward:
                    graph = lineage.forwards(root, number is None, depth, most)
                else:
                    graph = lineage.backwards(root, depth, most)
            return {"path": as_text(path), "direction": "forward" if forward else "backward", **describe(worker, graph)}

        return await self._workers.run(work)

    @Route("GET", "/spec", reads_all=True)
    async def spec(self, request: Request[SpecRequest]) -> SpecReply:
        found = Spec.parse(f"{request.arguments['digest']} ")
        if found is None:
            raise Problem("the digest is not 32 hexadecimal digits; take it from `ccsfs lineage --json`.")
        digest, contents = found.digest, self._coordinator.contents
        data = await pacing.in_thread(lambda: contents.get_threadsafe(digest))
        if data is None:
            message = "that spec's content is not kept: it was purged, or has expired; look for your own copy."
            raise Problem(message, HTTPStatus.GONE)
        return {"digest": digest.hex(), **pack_content(data)}


async def store_reads(coordinator: Coordinator, processes: Processes) -> float:
    """Returns the time up to which the store has them all, for `Lineage`."""
    trails, began = coordinator.trails, time.time()
    processes.reap()
    for _ in trails.batches():
        await trio.lowlevel.checkpoint()
    return began


def _node_of(history: History, chosen: versions.Chosen, is_latest: bool) -> Node:
    """Of a file that is gone, or a message that was taken, the last version with content."""
    row = versions.numbered(history, chosen.path, chosen.number)
    if is_latest and row and row.file and not row.exists:
        row = next((one for one in history.of_file(row.file, Filter()) if one.exists), row)
    return Node.of(row) if row else Node(chosen.path, chosen.number, chosen.content.digest)


def describe(worker: Worker, graph: Graph) -> LineageGraph:
    """It looks at the disk for each path, so call it outside `history()`."""
    for path in {node.path for node in graph.nodes if not node.message}:
        with contextlib.suppress(OSError):  # Then nothing is said about changes to it.
            worker.look([path])
    ids, taken = dict[Node, str](), set[str]()
    for node in graph.nodes:
        name = f"{as_text(node.path)}@{node.number}"
        ids[node] = f"{name}#{len(ids)}" if name in taken else name  # A path may have had several histories.
        taken.add(name)
    specs = {node: Spec.parse(node.row.spec) for node in graph.nodes if node.row}
    lacking = worker.lacking(one.digest for one in specs.values() if one)
    described: list[LineageNode] = []
    for node, origin in graph.nodes.items():
        row, found, governing = node.row, worker.found.get(node.path), specs.get(node)
        present = found.version if found else None
        is_same = present is None or (present.digest == node.digest if node.digest else present.number == node.number)
        described.append(
            {
                "id": ids[node],
                "path": as_text(node.path),
                "version": node.number,
                "message": node.message._asdict() if node.message else None,
                "digest": None if node.digest in (ABSENT, b"?") else node.digest.hex(),
                "cause": row.cause if row else None if node.gap else "found",
                "commit": row.commit if row else None,
                "time": row.time if row else None,
                "agent": row.agent if row and row.agent else None,
                "command": row.shown_command if row else None,
                "reason": row.reason if row else None,
                "spec": {
                    "digest": governing.digest.hex(),
                    "name": governing.name,
                    "kept": governing.digest not in lacking,
                }
                if governing
                else None,
                "inputs": [ids[one] for one in origin.inputs],
                "scope": origin.scope,
                "complete": not origin.gaps,
                "gaps": sorted(origin.gaps),
                "changed": not is_same,
                "present_version": present.number if present and present.digest != ABSENT else None,
                "more": node in graph.cut,
            }
        )
    return {
        "now": time.time(),
        "roots": [ids[root] for root in graph.roots],
        "versions": described,
        "complete": not graph.cut and not any(origin.gaps for origin in graph.nodes.values()),
        "more": bool(graph.cut),
    }
