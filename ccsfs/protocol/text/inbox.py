"""`ccsfs inbox` as text. A model pays for every word of it."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ccsfs.base.text import listed, printable, without_cr
from ccsfs.protocol.text import merge
from ccsfs.protocol.text.layout import by, counted, excerpt

if TYPE_CHECKING:
    from ccsfs.protocol.inbox import InboxReply, NoticeRow
    from ccsfs.protocol.why import Explanation

_REFUSAL_DIFF_LINES = 80
_REFUSAL_DIFF_BYTES = 6000


def render(report: "InboxReply", again: str = "run `ccsfs inbox` again") -> str:
    """Empty if there is nothing to tell."""
    lines = [line for refusal in report["refusals"] for line in _refusal(refusal)]
    if report["refusals_left_out"]:
        lines.append(f"... and {counted(report['refusals_left_out'], 'more refusal')}; `ccsfs status` lists them.")
    if problem := report.get("settings_problem"):
        lines.append(f"ccsfs: {problem}")
    for switch in report.get("branches", ()):  # An older daemon has none.
        folder = switch["git_folder"].removesuffix("/.git")
        where = "" if folder == ".git" else f" of {folder}"
        lines.append(f"branch{where} switched from {switch['old']} to {switch['new']}{by(switch['agent'])}")
    lines += _notices(report["notices"])
    if report["more"]:
        lines.append(f"... and {report['more']:,} more; {again}.")
    for message in report["messages"]:
        content = "(purged)" if message.get("purged") else json.dumps(message["content"], ensure_ascii=False)
        lines.append(f"message {message['type']} from {message['sender']} in {message['conversation']}: {content}")
    if report["more_messages"] and report["messages"]:
        lines.append(f"... and {counted(report['more_messages'], 'more message')}; {again}.")
    elif report["more_messages"]:
        lines.append(f"You have {counted(report['more_messages'], 'message')}; run `ccsfs inbox`.")
    return "".join(printable(line, keep="\t") + "\n" for line in lines)


def _notices(notices: list["NoticeRow"]) -> Iterator[str]:
    """Those of one event and author share a line, and those in one folder a line that names it once."""
    heads = [_head(notice) for notice in notices]
    counts = Counter(heads)
    lines: dict[tuple[str, str] | int, list[NoticeRow]] = {}
    for place, (head, notice) in enumerate(zip(heads, notices, strict=True)):
        lines.setdefault(place if head is None else head if counts[head] > 1 else (head[0], ""), []).append(notice)
    for key, shared in lines.items():
        if isinstance(key, int) or len(shared) == 1:
            yield from _notice(shared[0])
        else:
            action, folder = key
            files = ", ".join(f"{one['path'].removeprefix(folder)} v{one['version']}" for one in shared)
            yield f"{action}{folder and ' in '}{folder}: {files}"


def _head(notice: "NoticeRow") -> tuple[str, str] | None:
    """What it may have in common with others. A path that could be misread in a list gets a line of its own."""
    path = notice["path"]
    if notice["diff"] or notice["event"] in ("expired", "moved") or ", " in path or ": " in path:
        return None
    return notice["event"] + by(listed(notice["agents"])), path[: path.rfind("/") + 1]


def _notice(notice: "NoticeRow") -> Iterator[str]:
    path, event = notice["path"], notice["event"]
    if event == "expired":
        yield f"{path} expired: read v{notice['version']} again"
    elif event == "moved":
        yield f"{path} moved to {notice['other_path']}{by(notice['agent'])}"
    else:
        yield f"{path} {event} v{notice['version']}{by(listed(notice['agents']))}"
    if notice["diff"]:
        yield from _hunks(notice["diff"]).removesuffix("\n").split("\n")


def _refusal(refusal: "Explanation") -> Iterator[str]:
    outcome = "" if refusal["reason"] == "merged" else "Your change was refused: "
    yield f"ccsfs: {outcome}{refusal['message']} {refusal['next_step']}"
    if refusal["can_merge"]:
        yield f"Or run {merge.command(refusal['path'])}: your draft merges without a conflict."
    if (change := refusal["change"]) and change["kind"] == "diff":
        yield "What changed:"
        diff, remedy = _hunks(change["text"] or ""), "read the file for the rest"
        totals = itertools.accumulate(map(size, excerpt(diff, _REFUSAL_DIFF_LINES, remedy)))
        yield from excerpt(
            diff, min(_REFUSAL_DIFF_LINES, sum(total <= _REFUSAL_DIFF_BYTES for total in totals)), remedy
        )


def size(text: str) -> int:
    """In bytes as it is shown, which are no fewer than anybody's count of its characters."""
    return len(printable(text, keep="\n\t").encode())


def _hunks(diff: str) -> str:
    """Without the two lines that name the file again, and with the CR of a CRLF left out."""
    return without_cr(diff.split("\n", 2)[-1])
