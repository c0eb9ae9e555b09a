"""`ccsfs replay --to` as text."""

from ccsfs.base.text import printable
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.layout import counted

_MOST_REMARKS = 50


def render(report: Report) -> str:
    things = f"{counted(report['files'], 'file')} and {counted(len(report['messages']), 'pending message')}"
    lines, unknown = [f"Wrote {things} to {report['folder']}, as of step {report['step']}."], report["unknown"]
    lines += (f"{one['path']} {one['text']}." for one in unknown[:_MOST_REMARKS])
    if len(unknown) > _MOST_REMARKS:
        lines.append(f"... and {len(unknown) - _MOST_REMARKS:,} more; --json lists them all.")
    return "\n".join(map(printable, lines))
