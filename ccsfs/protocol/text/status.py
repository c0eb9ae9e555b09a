"""`ccsfs status` as text."""

from collections import namedtuple
from collections.abc import Iterator, Mapping

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.text import age, printable
from ccsfs.protocol.text import claims, hosts, merge, observe_mode, work
from ccsfs.protocol.text.layout import ago, by, counted, table

if TYPE_CHECKING:
    from typing import Any

    from ccsfs.protocol.status import AgentRow, FileRow, GrantRow, InvalidFile, StatusReply, VersionRow
    from ccsfs.protocol.why import RefusalRow, ReplacementRow

MOST_ROWS = 10
"""Of one section, in a summary."""

_HEIGHT = 40
_COMMAND_CHARACTERS = 50
_CAUSES = {
    "write": "written",
    "append": "appended",
    "remove": "deleted",
    "mode": "mode set",
    "foreign": "changed",
    "merge": "merged",
}
_OBSTACLES = {"busy": "held", "claimed": "held", "gated": "held", "fenced": "lost", "invalid": "", "out of scope": ""}


class _Section(namedtuple("_Section", "title total rows")):
    __slots__ = ()
    title: str
    total: int
    rows: list[list[str]]


def render(report: "StatusReply", width: int | None = None, height: int | None = None) -> str:
    """A summary fits `height` lines, 40 unless told. The report on one file is whole, unless a height is given."""
    head = [printable(line) for line in _head(report)]
    sections = [section for section in _sections(report) if section.total]
    if not sections and not report["file"]:
        head.append("No grants, writes, refusals or foreign edits.")
    shown = [len(section.rows) for section in sections]
    spaced = True
    if height or not report["file"]:
        room = (height or _HEIGHT) - sum(1 + (len(line) - 1) // width if width else 1 for line in head) - 1
        spaced = 2 * len(sections) + sum(min(count, 3) for count in shown) <= room
        room -= len(sections) * (1 + spaced)
        while sum(shown) > max(room, 0):
            shown[max(reversed(range(len(shown))), key=shown.__getitem__)] -= 1
    lines, is_cut = head, False
    for (title, total, rows), count in zip(sections, shown, strict=True):
        is_cut = is_cut or count < total
        lines += [""] * spaced + [f"{title} ({count} of {total:,})" if count < total else title]
        lines += table(rows[:count], width)
    if is_cut:
        lines.append("`ccsfs status PATH` narrows this, and --json has every row.")
    return "".join(f"{line}\n" for line in lines)


def _head(report: "StatusReply") -> Iterator[str]:
    totals = report["totals"]
    if report["file"]:
        yield from _about_file(report["file"], report["now"])
    else:
        grants = totals["shared"] + totals["exclusive"] + totals["invalid"]
        place = f"{report['mountpoint']}/{report['path']}".removesuffix("/")
        yield f"{place}: {counted(totals['agents'], 'agent')}, {counted(grants, 'grant')}, {totals['invalid']:,} stale"
    if report["readers"]:
        yield f"Only reading: {', '.join(f'{label} ({count:,})' for label, count in report['readers'].items())}"
    if report["settings_problem"]:
        yield f"{report['settings_problem']} The last good settings stay."
    for problem in report["schema_problems"]:
        yield f"Saves are refused while {problem}."
    if shared := report.get("shared"):
        yield from hosts.lines(shared, report["now"])
    yield from observe_mode.lines(report.get("observed"), report["now"])


def _about_file(file: "FileRow", now: float) -> Iterator[str]:
    facts = [f"v{file['version']}"] if file["version"] else []
    if file["exists"]:
        facts += [counted(file["size"] or 0, "byte"), *["binary"] * file["binary"]]
    if file["version"]:
        facts.append(_change(file) + ("" if file["cause"] == "found" else f" {ago(file['time'] or 0, now)}"))
    elif not file["exists"]:
        facts.append("no such file")
    yield f"{file['path']}: {', '.join(facts)}"
    yield f"Class: {file['class']} ({file['class_reason']})"
    if file["exists"] and file["authors"] and file["authors"] != [file["agent"]]:
        yield f"Holds the work of {', '.join(file['authors'])}"


def _change(version: "VersionRow") -> str:
    if version["cause"] == "found":
        return "as first seen" if version["exists"] else "gone"
    # A save by way of a temporary file has another path too, but is no move.
    if version["other_path"] and (version["cause"] == "move" or not version["exists"]):
        action = f"moved {'from' if version['exists'] else 'to'} {version['other_path']}"
    else:
        cause = version["cause"] or ""
        action = _CAUSES.get(cause, cause) if version["exists"] else "deleted"
    return action + by(version["agent"])


def _sections(report: "StatusReply") -> Iterator[_Section]:
    now, totals, one_file = report["now"], report["totals"], report["file"] is not None

    def listed(title: str, key: str, rows: list[list[str]]) -> _Section:
        return _Section(title, totals[key], rows)

    def versions(rows: list["VersionRow"]) -> list[list[str]]:
        return [[*path(row), f"v{row['version']}", _change(row), ago(row["time"] or 0, now)] for row in rows]

    def path(row: "Mapping[str, Any]") -> list[str]:
        address = row.get("address")
        return [] if one_file else [f"{address['type']} for {address['receiver']}" if address else row["path"]]

    stale = [[*path(grant), *_stale(grant, now)] for grant in report["grants"] if grant["mode"] == "INVALID"]
    held = [[*path(grant), *_held(grant)] for grant in report["grants"] if grant["mode"] != "INVALID"]
    owners, readers = report["work"] or [], [row for row in report["agents"] if row["agent"] in report["readers"]]
    rows = work.status_rows(owners)[len(owners) * one_file :]
    yield _Section("Uncommitted work", sum(len(owner["files"]) + (not one_file) for owner in owners), rows)
    if not one_file:
        agents = [_agent(agent, now) for agent in report["agents"] if agent not in readers]
        yield _Section("Agents", totals["agents"] - len(report["readers"]), agents)
    yield listed(
        "Against their schema", "invalid_files", [[*path(row), _invalid(row)] for row in report["invalid_files"]]
    )
    yield listed("Claims", "claims", [claims.row(claim, now) for claim in report["claims"]])
    yield listed("Waiting for a claim", "waiting", [claims.row(claim, now) for claim in report["waiting"]])
    yield listed("Reclaimed", "reclaims", [claims.row(claim, now) for claim in report["reclaims"]])
    for title, rows in hosts.sections(report["shared"], now) if "shared" in report else ():
        yield _Section(title, len(rows), rows)
    unlisted_stale = sum(row["invalid"] for row in readers)
    yield _Section("Stale", totals["invalid"] - unlisted_stale, stale)
    yield listed("Refusals", "refusals", [[*path(row), *_refusal(row, now)] for row in report["refusals"]])
    yield listed("Replaced unseen", "replacements", [[*path(row), *_lost(row, now)] for row in report["replacements"]])
    grants = totals["exclusive"] + totals["shared"] - (sum(report["readers"].values()) - unlisted_stale)
    yield _Section("Grants", grants, held if one_file else held[:MOST_ROWS])
    yield listed("Recent versions" if one_file else "Last writers", "writes", versions(report["writes"]))
    if not one_file:
        yield listed("Foreign edits", "foreign_edits", versions(report["foreign_edits"]))


def _agent(agent: "AgentRow", now: float) -> list[str]:
    modes = {"exclusive": agent["exclusive"], "shared": agent["shared"], "stale": agent["invalid"]}
    command = agent["command"] or ""
    return [
        agent["agent"] + " (you)" * agent["is_caller"],
        ", ".join(f"{count:,} {mode}" for mode, count in modes.items() if count) or "no grants",
        f"wrote {ago(agent['wrote_at'], now)}" if agent["wrote_at"] else "",
        command if len(command) <= _COMMAND_CHARACTERS else f"{command[: _COMMAND_CHARACTERS - 3]}...",
    ]


def _invalid(file: "InvalidFile") -> str:
    return f"{'the foreign edit ' * file['foreign']}{file['problem']}"


def _held(grant: "GrantRow") -> list[str]:
    lasted = f"for {age(grant['age_seconds'])}{', open' * grant['open']}"
    return [grant["agent"], grant["mode"], f"v{grant['version']}", lasted]


def _stale(grant: "GrantRow", now: float) -> list[str]:
    present = f"v{grant['present_version']}" if grant["exists"] else "deleted"
    seen = f"v{grant['version']} for {age(grant['age_seconds'])}"
    return [grant["agent"], "INVALID", seen, f"now {present}{by(grant['changed_by'])}, {ago(grant['changed_at'], now)}"]


def _refusal(refusal: "RefusalRow", now: float) -> list[str]:
    if refusal["address"]:
        return [refusal["agent"], f"send: {refusal['reason']}", "", ago(refusal["time"], now)]
    draft = f", {merge.command(refusal['path'])}" if refusal["can_merge"] else ""
    draft = f", merged into v{refusal['merged_version']}" if refusal["merged_version"] else f", draft kept{draft}"
    cause = _OBSTACLES.get(refusal["reason"], f"v{refusal['version']}")
    return [
        refusal["agent"],
        f"{refusal['act']}: {refusal['reason']}",
        cause and cause + by(refusal["changed_by"]),
        ago(refusal["time"], now) + draft * refusal["has_draft"],
    ]


def _lost(replacement: "ReplacementRow", now: float) -> list[str]:
    work = f"v{replacement['version']} of {', '.join(replacement['authors'])}".removesuffix(" of ")
    return [work, f"replaced by {replacement['replaced_by']}", ago(replacement["time"], now)]
