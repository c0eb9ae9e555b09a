"""`ccsfs why` as text."""

import shlex
from collections.abc import Iterator

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.text import printable
from ccsfs.protocol.advice import from_folder
from ccsfs.protocol.encoding import readable
from ccsfs.protocol.text import merge
from ccsfs.protocol.text.layout import ago, counted, excerpt

if TYPE_CHECKING:
    from ccsfs.protocol.why import Explanation, ReplacementRow, WhyReply

_CHANGE_LINES = 200
_DRAFT_LINES = 20
_REPLACEMENTS = 10
_WHATEVER_THE_VERSION = "busy", "old buffer", "claimed", "gated", "fenced", "invalid", "out of scope"
_ACTS = {
    "overwrite": "save of",
    "append": "append to",
    "create": "creation of",
    "remove": "removal of",
    "move": "move of",
}
_NO_TEXT = {
    "binary": "The file is binary, so there is no diff.",
    "too big": "The file is too big to keep, so there is no diff.",
    "not kept": "That version's content was not kept, so there is no diff.",
    "secret": "The file is a secret, so there is no diff here.",
    "withheld": "Only the mount's owner is shown diffs and drafts.",
}


def render(report: "WhyReply", folder: str = "") -> str:
    """`folder` is the reader's current folder."""
    refusal = report["refusal"]
    if refusal:
        outcome = (from_folder(line, folder) for line in _outcome(refusal))
        paragraphs = [_what(refusal, report["now"]), _change(refusal), _draft(refusal, folder), outcome]
    else:
        paragraphs = [iter([f"No write {'to ' + report['path'] if report['path'] else 'here'} has been refused."])]
    paragraphs.append(_replacements(report["replacements"], report["now"]))
    texts = ("".join(printable(line, keep="\t") + "\n" for line in paragraph) for paragraph in paragraphs)
    return "\n".join(filter(None, texts))


def _what(refusal: "Explanation", now: float) -> Iterator[str]:
    result = "merged" if refusal["reason"] == "merged" else "refused"
    subject = "message" if refusal["address"] else f"{_ACTS[refusal['act']]} {refusal['path']}"
    action = f"{subject} was {result} {ago(refusal['time'], now)}"
    if refusal["own"]:
        yield f"Your {action}:"
    else:
        yield f"You have no refusal here; the latest is {refusal['agent']}'s."
        yield f"Its {action}:"
    yield f"  {refusal['message']}"
    if refusal["command"]:
        yield f"  Command: {refusal['command']}"


def _change(refusal: "Explanation") -> Iterator[str]:
    change = refusal["change"]
    if change is None:
        return
    if change["kind"] in _NO_TEXT:
        yield _NO_TEXT[change["kind"]]
    elif change["kind"] == "diff":
        yield "The change that the save would have undone:" if refusal["reason"] == "old buffer" else "What changed:"
    elif change["kind"] == "file":
        if change["base_kept"] is False:
            yield "The older content was not kept, so there is no diff."
        yield f"What v{change['to_version']} holds:" if change["text"] else f"v{change['to_version']} is empty."
    yield from excerpt(change["text"] or "", _CHANGE_LINES, "`ccsfs why --json` has all")


def _draft(refusal: "Explanation", folder: str) -> Iterator[str]:
    if (draft := refusal["draft"]) and not refusal["merged_version"]:
        command = from_folder(f"`ccsfs why --draft {shlex.quote(printable(refusal['path']))}`", folder)
        yield f"The draft, the {counted(draft['size'], 'byte')} that had arrived, is kept; {command} prints it."
        if not draft["binary"]:
            text = readable(draft["text"] or "")
            yield from (f"  {line}" for line in excerpt(text, _DRAFT_LINES, "--draft has all"))


def _outcome(refusal: "Explanation") -> Iterator[str]:
    who = "you have" if refusal["own"] else f"{refusal['agent']} has"
    if refusal["resolution"] == "merged":
        yield f"Resolved: the draft was merged into v{refusal['merged_version']}."
    elif refusal["resolution"] == "saved":
        yield f"Resolved: {who} saved the file since."
    elif refusal["resolution"] == "read":
        redo = "" if refusal["merged_version"] else ", so the edit can be redone on it"
        yield f"Resolved: {who} seen the present version since{redo}."
    else:
        known = refusal["merged_version"] or refusal["version"]
        if refusal["present_version"] > known and refusal["reason"] not in _WHATEVER_THE_VERSION:
            yield f"The file has changed again since, to v{refusal['present_version']}."
        yield f"Next{'' if refusal['own'] else ', for ' + refusal['agent']}: {refusal['next_step']}"
    if refusal["can_merge"]:
        yield f"Or run {merge.command(refusal['path'])}: the draft merges with the present version without a conflict."


def _replacements(replacements: list["ReplacementRow"], now: float) -> Iterator[str]:
    for one in replacements[:_REPLACEMENTS]:
        yield (
            f"Your work in {one['path']} (v{one['version']}) was replaced unseen by {one['replaced_by']}, "
            f"{ago(one['time'], now)}."
        )
    if len(replacements) > _REPLACEMENTS:
        yield f"... and {len(replacements) - _REPLACEMENTS:,} more; `ccsfs why --json` has all."
