"""`ccsfs log` as text."""

import re
import time
from collections.abc import Sequence

from ccsfs.base.text import printable, without_cr
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.layout import table

_OWN_COMMAND = re.compile(r"^\S*python\S* \S*/ccsfs ")
_HEAD = ("version", "step", "turn", "time", "agent", "change", "bytes", "mode", "command")
_SAID_BY_THE_ACTION = ("found", "foreign", "write", "append", "move", "remove", "mode", "move folder", "discard")


def render(report: Report, width: int | None) -> str:
    rows, turns = [_HEAD, *map(_row, report["versions"])], report["turns"]
    if not turns:
        rows = [row[:2] + row[3:] for row in rows]
    lines = _table(rows, width) if report["versions"] else ["No versions."]
    if any("patch" in version or "no_patch" in version for version in report["versions"]):
        lines[1:] = (line + _patch(version) for line, version in zip(lines[1:], report["versions"], strict=True))
    if report["more"]:
        lines.append("There are older versions; --limit 0 lists them all.")
    if turns:
        prompts = [(str(one["turn"]), _time(one["time"]), one["agent"], one["prompt"]) for one in turns]
        lines += "", *_table([("turn", "time", "agent", "prompt"), *prompts], width)
    return "\n".join(lines)


def _patch(version: Report) -> str:
    if "no_patch" in version:
        return f"\nThe patch is left out: {version['no_patch']}.\n"
    return "\n" + printable(without_cr(version.get("patch", "")), keep="\n\t")


def _table(rows: Sequence[tuple[str, ...]], width: int | None) -> list[str]:
    return [line.removeprefix("  ") for line in table(rows, width)]


def _time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _row(version: Report) -> tuple[str, ...]:
    command = _OWN_COMMAND.sub("ccsfs ", version["command"] or "")
    name = f"{version['path']}@{version['version']}" if version["version"] else f"{version['path']}/"
    return (
        f"message {version['message']['id']}" if "message" in version else name,
        str(version["commit"] or "-"),
        str(version["turn"] or "-"),
        _time(version["time"]),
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
    if version.get("in_trash"):
        parts.append("in the trash")
    elif version["kept"] is False:
        parts.append("not kept: over 16 MiB" if version["too_big"] else "not kept")
    return ", ".join(parts)
