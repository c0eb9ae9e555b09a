"""`ccsfs restore` and `ccsfs undo` as text."""

import time

from ccsfs.base.text import printable
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.layout import ago, counted

_MOST_CHANGES = 20
_COMMAND_CHARACTERS = 60


def render_restore(report: Report) -> str:
    subject = report["path"] or "the workspace"
    if report["version"]:
        subject += f" to version {report['version']}"
    elif wipe := report["wipe"]:
        command = f"`{wipe['command'][:_COMMAND_CHARACTERS]}`" if wipe["command"] else "the deletion"
        subject += f" to before {command} ({wipe['agent']}, {ago(wipe['time'], time.time())})"
    return _render(report, "restore", "Restored", subject)


def render_checkpoint(report: Report) -> str:
    return _render(report, "restore", "Restored", f"{report['path'] or 'the workspace'} to {report['name']}")


def render_undo(report: Report) -> str:
    subject = f"the changes by {report['agent']}" if report["agent"] else f"step {report['undone_commit']}"
    if turn := report["turn"]:
        subject = f'turn {turn["turn"]} of {report["agent"] or turn["agent"]} ("{turn["prompt"]}")'
    return _render(report, "undo", "Undid", subject)


def _render(report: Report, verb: str, past_tense: str, subject: str) -> str:
    changes = report["changes"]
    if report["conflicts"]:
        lines, changes = [f"Cannot {verb} {subject}:"], []
    elif not changes:
        lines = [f"Nothing needs to change to {verb} {subject}." if not report["lost"] else "Nothing was changed."]
    else:
        lines = [f"{f'Would {verb}' if report['dry_run'] else past_tense} {subject}: {_amount(changes)}."]
    shown = changes if report["dry_run"] else changes[:_MOST_CHANGES]
    for change in shown:
        lines.append(f"  {change['action']:8}  {change['from'] + ' -> ' if change['from'] else ''}{change['path']}")
    if len(shown) < len(changes):
        lines.append(f"  and {len(changes) - len(shown):,} more")
    remarks = report["conflicts"] or report["left"] + report["lost"]
    lines += (f"  {remark['path']} {remark['text']}." for remark in remarks)
    if (kept := report.get("committed")) and not report["conflicts"]:
        lines.append(f"The committed changes to {counted(kept, 'file')} stay. To undo those too, give --since TIME.")
    if report["commit"]:
        lines.append(f"To take this back: ccsfs undo --step {report['commit']}")
    return "\n".join(map(printable, lines))


def _amount(changes: list[Report]) -> str:
    folders = sum(change["path"].endswith("/") for change in changes)
    counts = (len(changes) - folders, "file"), (folders, "folder")
    return " and ".join(counted(number, thing) for number, thing in counts if number)
