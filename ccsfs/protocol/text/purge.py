"""`ccsfs purge` as text."""

from typing import TYPE_CHECKING

from ccsfs.base.text import listed, printable
from ccsfs.protocol.text.layout import counted

if TYPE_CHECKING:
    from ccsfs.protocol.history import PurgeReply


def render(report: "PurgeReply") -> str:
    path, verb = report["path"], "Would purge" if report["dry_run"] else "Purged"
    if report["versions"] or report["drafts"]:
        lines = [f"{verb} {counted(report['versions'], 'version')} and {counted(report['drafts'], 'draft')} of {path}."]
    elif report["contents"]:
        lines = [f"{verb} what was kept of {path} when it was read."]
    elif report["shared_with"]:
        lines = [f"No content belongs to {path} alone."]
    else:
        lines = [f"No content of {path} is kept."]
    if report["other_names"] and report["contents"]:
        lines.append(f"That includes its earlier names and temporary files: {listed(report['other_names'], 10)}.")
    if report["shared_with"]:
        lines.append(
            f"Identical content stays, because it is also that of {listed(report['shared_with'], 10)}. "
            "To remove it, purge that too."
        )
    if report["exists"]:
        lines.append(
            f"{path} itself is untouched. Reading it stores no purged content again, but changing or deleting it "
            "does: if it still holds a secret, take that out and purge once more."
        )
    if report.get("in_database"):
        lines.append(
            "That goes for the database and every host, but for what a shared file holds now. "
            "PostgreSQL's own log, free pages and backups may hold traces."
        )
    return "\n".join(map(printable, lines))
