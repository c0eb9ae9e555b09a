"""A version's lineage for other programs: DOT, Mermaid and W3C PROV-JSON. Arrows lead from an input to its output."""

import json
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import quote

from ccsfs.base.text import printable
from ccsfs.protocol.encoding import Report, as_bytes
from ccsfs.protocol.text.lineage import name, warnings

if TYPE_CHECKING:
    from ccsfs.protocol.lineage import LineageNode, LineageReply

_LINE_CHARACTERS = 1000  # Graphviz takes no string of more than 16 KiB.


def _labels(report: "LineageReply") -> Iterator[tuple[str, "LineageNode", list[str]]]:
    """Nodes go by numbers, so that no user's text is ever an identifier."""
    for at, version in enumerate(report["versions"]):
        spec, more = version["spec"], version["more"] and "and more"
        lines = name(version), version["agent"], spec and f"spec {spec['name']}", version["reason"]
        shown = [printable(line)[:_LINE_CHARACTERS] for line in (*lines, *warnings(version), more) if line]
        yield f"n{at}", version, shown


def _edges(report: "LineageReply") -> Iterator[tuple[str, str]]:
    nodes = {version["id"]: f"n{at}" for at, version in enumerate(report["versions"])}
    return ((nodes[base], nodes[version["id"]]) for version in report["versions"] for base in version["inputs"])


def dot(report: "LineageReply") -> str:
    lines = ["digraph lineage {", "  rankdir=LR;", "  node [shape=box];"]
    for node, version, label in _labels(report):
        text = r"\n".join(line.replace("\\", "\\\\").replace('"', r"\"").replace("&", "&amp;") for line in label)
        style = ", shape=note" * bool(version["message"]) + ", color=red" * version["changed"]
        lines.append(f'  {node} [label="{text}"{style}{", style=dashed" * bool(version["gaps"])}];')
    return "\n".join([*lines, *(f"  {base} -> {node};" for base, node in _edges(report)), "}"])


def mermaid(report: "LineageReply") -> str:
    lines = ["flowchart LR"]
    for node, version, label in _labels(report):
        # Mermaid reads Markdown, HTML and its own directives in a label, but not in a character's code.
        text = "<br>".join(re.sub(r"[^\w ,/]|_", lambda found: f"#{ord(found[0])};", line) for line in label)
        lines.append(f'  {node}(["{text}"])' if version["message"] else f'  {node}["{text}"]')
        style = ["stroke:red"] * version["changed"] + ["stroke-dasharray:4"] * bool(version["gaps"])
        lines += [f"  style {node} {','.join(style)}"] * bool(style)
    return "\n".join([*lines, *(f"  {base} --> {node}" for base, node in _edges(report))])


def prov(report: "LineageReply") -> str:
    """A version is an entity, its making an activity, and a spec the plan of that activity's agent."""
    document: dict[str, Report] = {"prefix": {"ccsfs": "urn:ccsfs:"}}

    def add(kind: str, key: str | None, attributes: Report) -> str:
        records = document.setdefault(kind, {})
        key = key or f"_:{kind}{len(records)}"
        records[key] = {field: value for field, value in attributes.items() if value is not None}
        return key

    for version in report["versions"]:
        entity = add("entity", _qualified("version", version["id"]), _entity(version))
        if not version["agent"]:
            continue
        facts: Report = {"ccsfs:cause": version["cause"], "prov:endTime": _instant(version["time"] or 0)}
        facts |= {f"ccsfs:{field}": version[field] for field in ("command", "reason", "commit", "scope")}
        activity = add("activity", _qualified("making", version["id"]), _valid(facts))
        agent = add("agent", _qualified("agent", version["agent"]), _valid({"prov:label": version["agent"]}))
        plan = None
        if spec := version["spec"]:
            kind = {"$": "prov:Plan", "type": "prov:QUALIFIED_NAME"}
            plan = add("entity", _qualified("spec", spec["digest"]), {"prov:type": kind, "prov:label": spec["name"]})
        add("wasGeneratedBy", None, {"prov:entity": entity, "prov:activity": activity})
        add("wasAttributedTo", None, {"prov:entity": entity, "prov:agent": agent})
        add("wasAssociatedWith", None, {"prov:activity": activity, "prov:agent": agent, "prov:plan": plan})
        for base in (_qualified("version", key) for key in version["inputs"]):
            add("used", None, {"prov:activity": activity, "prov:entity": base})
            add("wasDerivedFrom", None, {"prov:generatedEntity": entity, "prov:usedEntity": base})
    return json.dumps(document, indent=1)


def _entity(version: "LineageNode") -> Report:
    facts = {f"ccsfs:{field}": version[field] for field in ("path", "version", "digest", "changed", "complete", "more")}
    return _valid({"prov:label": name(version), **facts, "ccsfs:gaps": " ".join(version["gaps"]) or None})


def _valid(attributes: Report) -> Report:
    """Other programs take no stand-ins for bytes."""
    return {field: printable(value) if isinstance(value, str) else value for field, value in attributes.items()}


def _qualified(kind: str, key: str) -> str:
    return f"ccsfs:{kind}/{quote(as_bytes(key), safe='/@')}"


def _instant(seconds: float) -> str:
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{int(seconds % 1 * 1e6):06}Z"
