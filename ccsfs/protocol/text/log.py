"""`ccsfs log` as text."""

import re
import time

from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.layout import table

_OWN_COMMAND = re.compile(r"^\S*python\S* \S*/ccsfs ")
_HEAD = ("version", "step", "time", "agent", "change", "bytes", "mode", "command")
_SAID_BY_THE_ACTION = ("found", "foreign", "write", "append", "move", "remove", "mode", "move folder", "discard")


def render(report: Report, width: int | None) -> str:
    if not report["versions"]:
        return "No versions."
    lines = [line.removeprefix("  ") for line in table([_HEAD, *map(_row, report["versions"])], width)]
    if report["more"]:
        lines.append("There are older versions; --limit 0 lists them all.")
    return "\n".join(lines)


def _row(version: Report) -> tuple[str, ...]:
    command = _OWN_COMMAND.sub("ccsfs ", version["command"] or "")
    name = f"{version['path']}@{version['version']}" if version["version"] else f"{version['path']}/"
    return (
        f"message {version['message']['id']}" if "message" in version else name,
        str(version["commit"] or "-"),
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(version["time"])),
        version["agent"] or "-",
        _change(version),
        "-" if version["size"] is None else f"{version['size']:,}",
        "link" if version["type"] == "symlink" else (version["mode"] or "-").removeprefix("0"),
        f"({version['reason']}) {command}" if version["reason"] else command,
    )


def _change(version: Report) -> str:
    parts = [f"{version['action']} {version['other_path']}" if version["other_path"] else version["action"]]
    if message := version.get("message"):
        parts = [f"{'sent' if version['action'] == 'sent' else 'took'} {message['type']} for {message['receiver']}"]
    elif version["cause"] not in _SAID_BY_THE_ACTION:
        parts[0] += f" ({version['cause']})"
    if version["path_then"] != version["path"]:
        parts.append(f"as {version['path_then']}")
    if version["forced"]:
        parts.append("forced")
    if version["kept"] is False:
        parts.append("not kept: over 16 MiB" if version["too_big"] else "not kept")
    return ", ".join(parts)
