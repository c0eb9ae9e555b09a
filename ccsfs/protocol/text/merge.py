"""`ccsfs merge` as text."""

import shlex
from collections.abc import Iterator

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.text import printable
from ccsfs.protocol.advice import from_folder
from ccsfs.protocol.text.layout import ago, counted, excerpt

if TYPE_CHECKING:
    from ccsfs.protocol.files import MergeReply

_CONFLICTS = 10
_PASSAGE_LINES = 40
_SIDES = {"base": "What you had read", "draft": "Your draft", "present": "The file now"}


def command(path: str) -> str:
    return f"`ccsfs merge {shlex.quote(printable(path))}`"


def render(report: "MergeReply", folder: str) -> str:
    """The diff is exact. `folder` is the reader's current folder."""
    lines = _merged(report) if report["merged"] else _unmerged(report, folder)
    head = "".join(printable(line, keep="\t") + "\n" for line in lines)
    return head + _diff(report)


def _diff(report: "MergeReply") -> str:
    return report["change"]["text"] or "" if report["change"] else ""


def _merged(report: "MergeReply") -> Iterator[str]:
    when = ago(report["refused_at"], report["now"])
    yield f"{report['path']}: your draft of {when} is merged into v{report['version']}."
    if not report["whole"]:
        yield "The save was refused part-way: whatever it would have added after the file's last line is missing."
    if report["refused_again"]:
        yield "A later change of yours was refused before any bytes had arrived, and is not part of this."
    if _diff(report):
        yield "Read the file again before your next save. It differs from your draft by this:"


def _unmerged(report: "MergeReply", folder: str) -> Iterator[str]:
    path, conflicts = report["path"], report["conflicts"]
    yield f"{path} stays at v{report['version']}: your draft was not merged, because {report['obstacle']}."
    for number, conflict in enumerate(conflicts[:_CONFLICTS], 1):
        yield from ("", f"Conflict {number} of {len(conflicts):,}")
        for side, title in _SIDES.items():
            line, text = conflict[side]["line"], conflict[side]["text"]
            yield f"  {title}, from line {line}:" if text else f"  {title}: nothing before line {line}."
            passage = excerpt(text, _PASSAGE_LINES, "--json has all")
            yield from (f"    {one}" for one in passage)
    if len(conflicts) > _CONFLICTS:
        yield f"... and {counted(len(conflicts) - _CONFLICTS, 'more conflict')}; --json has all."
    yield ""
    showing = from_folder(f"`ccsfs why --draft {shlex.quote(path)}`", folder)
    yield f"Next: Read the file again, then redo your edit. {showing} prints the draft."
