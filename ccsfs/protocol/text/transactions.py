"""Why a transaction did not commit, and the listings of cuts and checkpoints."""

import time
from collections.abc import Iterator

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.text import listed, printable
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.layout import ago, counted

if TYPE_CHECKING:
    from ccsfs.protocol.transactions import Conflict

_USES = {"read": "read", "wrote": "written", "listed": "listed", "found": "found", "missing": "found missing"}


def conflict(conflicts: "list[Conflict]") -> str:
    def named(one: "Conflict") -> str:
        change = f"now v{one['version']} by {one['agent']}" if one["agent"] else ""
        facts = "; ".join(filter(None, (_USES.get(one["use"]), change)))
        return f"{one['path'] or '.'}{facts and f' ({facts})'}"

    files = listed(map(named, conflicts))
    if conflicts[0]["use"] == "unseen":
        return f"nothing landed, because the transaction would replace work that you have not read: {files}. Read it."
    return f"nothing landed, because what the transaction rests on has changed: {files}. Run it again."


def kept_work(outcome: Report) -> Iterator[str]:
    if paths := outcome.get("drafts"):
        remedy = "`ccsfs why PATH` shows one, and `ccsfs merge PATH` lands it"
        yield f"its work on {listed(paths)} is kept as drafts: {remedy}."
    if aside := outcome.get("set_aside"):
        files = listed(aside["paths"])
        yield f"its work on {files} is kept in {printable(aside['folder'])}; copy from there what you need."
    if dropped := outcome.get("dropped"):
        changes = listed(f"{one['path']} was {one['change']}" for one in dropped)
        yield f"these changes of it have not landed either: {changes}."


def render_kept(report: Report) -> str:
    text = f"Kept {counted(report['files'], 'file')} as {report['name']}; browse them under {report['root']}.\n"
    if names := report["not_kept"]:
        text += f"Too big or unreadable, and so only listed: {listed(names)}.\n"
    return text


def render_checkpoints(report: Report) -> str:
    found, now = report["checkpoints"], time.time()
    width = max((len(one["name"]) for one in found), default=0)
    lines = (
        f"{one['name']:{width}}  {counted(one['files'], 'file')}, by {printable(one['agent'])}, {ago(one['time'], now)}"
        for one in found
    )
    return "\n".join(lines) + "\n" if found else "There are no checkpoints; `ccsfs checkpoint keep NAME` makes one.\n"


def render_files(report: Report) -> str:
    """As `ccsfs show` takes them."""
    return "".join(
        f"{printable(one['path'])}{'@' + str(one['version']) if one['version'] else ''}\n" for one in report["files"]
    )
