"""A version's lineage as a tree."""

from typing import TYPE_CHECKING

from ccsfs.base.text import printable
from ccsfs.protocol.text.layout import ago, by, counted

if TYPE_CHECKING:
    from ccsfs.protocol.lineage import LineageNode, LineageReply

GAPS = {
    "foreign": "it was edited behind the mount",
    "git": "git wrote it, from its own store",
    "ignored": "it is a derived file, which has no history",
    "scan": "the files that a search read are not all listed",
    "lost": "some reads were lost in a crash, or are known only to another host",
    "expired": "the records have expired",
    "unrecorded": "its inputs were not recorded",
}


def name(version: "LineageNode") -> str:
    message = version["message"]
    return f"message {message['type']} to {message['receiver']} ({message['id']})" if message else version["id"]


def warnings(version: "LineageNode") -> list[str]:
    present = version["present_version"]
    changed = [f"changed since: now v{present}" if present else "removed since"] if version["changed"] else []
    return changed + [f"incomplete: {GAPS[gap]}" for gap in version["gaps"]]


def render(report: "LineageReply") -> str:
    versions = {one["id"]: one for one in report["versions"]}
    is_forward = report["direction"] == "forward"
    below: dict[str, list[str]] = {key: [] if is_forward else one["inputs"] for key, one in versions.items()}
    for key, one in versions.items() if is_forward else ():
        for base in one["inputs"]:
            below[base].append(key)
    # Each is spelled out where it is nearest to a root, so that the tree is no deeper than the walk.
    home: dict[str, str | None] = dict.fromkeys(report["roots"])
    for key in (reached := list(home)):
        for other in below[key]:
            if other not in home:
                home[other] = key
                reached.append(other)
    lines: list[str] = []

    def add(key: str, lead: str, indent: str) -> None:
        lines.append(lead + _line(versions[key], report["now"]))
        branches = [*below[key], None] if versions[key]["more"] else below[key]
        for at, other in enumerate(branches, 1):
            fork, stem = ("`- ", "   ") if at == len(branches) else ("|- ", "|  ")
            if other is None:
                lines.append(f"{indent}{fork}... and more; raise --depth or --limit")
            elif home[other] == key:
                add(other, indent + fork, indent + stem)
            else:
                lines.append(f"{indent}{fork}{name(versions[other])}  (shown elsewhere)")

    for root in report["roots"]:
        add(root, "", "")
    if is_forward:
        lines.append(_summary(report, below))
    return "\n".join(map(printable, lines))


def _line(version: "LineageNode", now: float) -> str:
    parts = [name(version)]
    if version["cause"] == "found":
        parts.append("found")
    elif version["time"] is not None:
        parts.append(f"{by(version['agent']).strip()}, {ago(version['time'], now)}".removeprefix(", "))
    if version["command"]:
        parts.append(f"`{version['command'][:57]}...`" if len(version["command"]) > 60 else f"`{version['command']}`")
    if spec := version["spec"]:
        parts.append(f"spec {spec['name']} ({spec['digest'][:8]})")
    if version["reason"]:
        parts.append(f'"{version["reason"]}"')
    return "  ".join(parts + [f"[{warning}]" for warning in warnings(version)])


def _summary(report: "LineageReply", below: dict[str, list[str]]) -> str:
    """Counts the present versions that were built on one that has since changed."""
    reached = [one["id"] for one in report["versions"] if one["changed"] and one["id"] in report["roots"]]
    affected = set[str]()
    for key in reached:
        reached += (new := [other for other in below[key] if other not in affected])
        affected.update(new)
    count = sum(1 for one in report["versions"] if one["id"] in affected and not one["changed"])
    if count:
        return f"{counted(count, 'present version')} built on a version of {report['path']} that has since changed."
    if report["more"]:
        return "The walk was cut short, so there may be more."
    return f"Nothing present is known to be built on a version of {report['path']} that has since changed."
