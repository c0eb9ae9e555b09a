"""`ccsfs replay` as text."""

import shlex

from ccsfs.base.text import listed, printable
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.layout import by, counted

_MOST_REMARKS = 50
_FAULTS = {
    "MonotonicVersion": "{this} comes after {previous}",
    "SingleWriter": "{this} was written on after {previous} had been made",
    "NoLostUpdate": "{this} replaced {previous}, which its writer had not seen",
    "NoPartialPublish": "{this} was stored apart from the rest of its step, after {previous}",
}


def render_export(report: Report) -> str:
    things = f"{counted(report['files'], 'file')} and {counted(len(report['messages']), 'pending message')}"
    lines, unknown = [f"Wrote {things} to {report['folder']}, as of step {report['step']}."], report["unknown"]
    lines += (f"{one['path']} {one['text']}." for one in unknown[:_MOST_REMARKS])
    if len(unknown) > _MOST_REMARKS:
        lines.append(f"... and {len(unknown) - _MOST_REMARKS:,} more; --json lists them all.")
    return "\n".join(map(printable, lines))


def render_check(report: Report) -> str:
    if (violation := report["violation"]) and violation["cut_short"]:
        step = violation["step"]
        return printable(
            f"Step {step} breaks {violation['invariant']}: a crash cut it short, and {_version(violation)} has not "
            f"landed. `ccsfs diff --step {step}` shows all of it."
        )
    if violation:
        previous = violation["previous"]
        fault = _FAULTS[violation["invariant"]].format(this=_version(violation), previous=_version(previous))
        show = shlex.join(["ccsfs", "show", "--", f"{previous['path']}@{previous['version']}"])
        lines = [
            f"Step {violation['step']} breaks {violation['invariant']}: {fault}.",
            f"In the workspace's root, `{show}` prints the earlier one.",
        ]
        return "\n".join(map(printable, lines))
    lines = [
        f"{listed(report['invariants'])} hold over {counted(report['steps'], 'step')}.",
        f"Of {counted(report['versions'], 'version')}, {report['confirmed']:,} replaced what the writer had seen.",
    ]
    if report["overrides"]:
        lines[-1] += f" {report['overrides']:,} replaced something else, by force or as the settings allow."
    return "\n".join(lines)


def _version(entry: Report) -> str:
    return f"{entry['path']} v{entry['version']}{by(entry['agent'])}"
