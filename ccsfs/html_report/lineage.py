"""The lineage of a run's outputs: how much of it is complete, and its graph."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Final

from ccsfs.html_report.figures import Counted
from ccsfs.html_report.run import Run
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import Cause, Spec
from coordinator.state.lineage import Node, Origin

MOST_STEPS: Final = 1_000_000
"""Versions and inputs to follow. An agent that reads n files and writes n gives n² of them."""

MOST_DRAWN: Final = 20_000
MOST_INPUTS: Final = 24


class LineageGraph:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._origins: dict[Node, Origin] = {}
        self._steps_left = MOST_STEPS
        rows = [one.row for one in reversed(run.changes) if one.row.file is not None and one.row.exists]
        made = list(map(Node.of, rows[:MOST_DRAWN]))
        newest = map(Node.of, {row.file: row for row in reversed(rows)}.values())
        self._outputs = [node for node in sorted(newest, key=_age)[::-1] if not self._has_changed(node)]
        self._follow(self._outputs)
        self._follow(made)
        self.numbers = self._choose(made)
        """The place in the graph of each version that is in it."""

    def _follow(self, roots: Iterable[Node]) -> None:
        for root in roots:
            waiting = [root]
            while waiting and self._steps_left > 0:
                if (node := waiting.pop()) not in self._origins:
                    self._origins[node] = origin = self._run.lineage.origin(node)
                    self._steps_left -= 1 + len(origin.inputs)
                    waiting += origin.inputs

    def _choose(self, made: list[Node]) -> dict[Node, int]:
        """The newest versions and their inputs, then what those were made from."""
        chosen: dict[Node, None] = {}
        waiting = list(made)
        for node in waiting:
            if len(chosen) + MOST_INPUTS >= MOST_DRAWN:
                break
            inputs = [one for one in self._inputs(node) if one not in chosen]
            chosen.update(dict.fromkeys([node, *inputs]))
            waiting += inputs
        return {node: at for at, node in enumerate(sorted(chosen, key=_age))}

    def _inputs(self, node: Node) -> list[Node]:
        inputs = self._origins[node].inputs if node in self._origins else []
        return inputs if len(inputs) <= MOST_INPUTS else sorted(inputs, key=_age)[-MOST_INPUTS:]

    def _has_changed(self, node: Node) -> bool:
        if node.message:
            return False
        history = self._run.history
        last = history.last(node.row.file if node.row else history.file_at(node.path))
        return last is not None and last.number > node.number and last.digest != node.digest

    def figures(self) -> tuple[Report, Counted]:
        """An output's lineage is complete if no version in it, however far back, has a gap."""
        users: dict[Node, list[Node]] = defaultdict(list)
        with_gap: dict[str, list[Node]] = defaultdict(list)
        for node, origin in self._origins.items():
            for gap in origin.gaps:
                with_gap[gap].append(node)
        for node, origin in self._origins.items() if with_gap or self._steps_left <= 0 else ():
            for one in origin.inputs:
                users[one].append(node)

        def outputs_on(nodes: list[Node]) -> set[Node]:
            reached = set(nodes)
            for node in nodes:
                nodes += (new := [one for one in users.get(node, ()) if one not in reached])
                reached.update(new)
            return reached.intersection(self._outputs)

        affected = {gap: outputs_on(nodes) for gap, nodes in with_gap.items()}
        incomplete = set[Node]().union(*affected.values())
        unjudged = outputs_on([node for node in {*users, *self._outputs} if node not in self._origins]) - incomplete
        complete = set(self._outputs) - incomplete - unjudged
        counted = {"complete_outputs": complete, "unjudged_outputs": unjudged, "gaps": incomplete}
        return {
            "outputs": len(self._outputs),
            "complete_outputs": len(complete),
            "unjudged_outputs": len(unjudged),
            "gaps": dict(Counter({gap: len(nodes) for gap, nodes in affected.items() if nodes}).most_common()),
        }, {key: [node.row for node in nodes if node.row] for key, nodes in counted.items()}

    def graph(self) -> list[Report]:
        return list(map(self._described, self.numbers))

    def _described(self, node: Node) -> Report:
        row, origin = node.row, self._origins.get(node)
        inputs = [self.numbers[one] for one in self._inputs(node) if one in self.numbers]
        spec = Spec.parse(row.spec) if row else None
        return {
            "path": as_text(node.path),
            "version": node.number,
            "message": node.message._asdict() if node.message else None,
            "agent": (row and row.agent) or None,
            "spec": spec and {"digest": spec.digest.hex(), "name": spec.name},
            "inputs": inputs,
            "more": origin is None or len(inputs) < len(origin.inputs),
            "gaps": sorted(origin.gaps) if origin else [],
            "changed": self._has_changed(node),
        }


def _age(node: Node) -> int:
    """What was found may reach the journal after what was made from it."""
    return node.row.id if node.row and node.row.cause != Cause.FOUND else 0
