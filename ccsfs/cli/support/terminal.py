"""Colour and the pager. Only a command whose stdout is a terminal imports this."""

import os
import re
import sys

from ccsfs.cli.support import watchdog

_BOLD, _RED, _GREEN, _CYAN = "1", "31", "32", "36"
_PATCH_HEADS = "diff --git ", "--- ", "+++ "
_NO_SUCH_PROGRAM = 127


def highlighted(text: str) -> str:
    """Patches get git's colours, and the heading of an indented list is bold. The text must be printable."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb":
        return text
    lines, shown, in_hunk = text.split("\n"), [], False
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        in_hunk = line.startswith("@@ ") or (in_hunk and line.startswith((" ", "+", "-", "\\")))
        if in_hunk:
            style = {"@": _CYAN, "+": _GREEN, "-": _RED}.get(line[0])
        else:
            is_heading = re.match(r"\S", line) and following.startswith("  ")
            style = _BOLD if is_heading or line.startswith(_PATCH_HEADS) else None
        shown.append(f"\x1b[{style}m{line}\x1b[m" if style else line)
    return "\n".join(shown)


def paged(text: str) -> bool:
    """Shows the text in the pager, unless it fits the screen, or there is no pager or nobody to work it."""
    command = os.environ.get("CCSFS_PAGER", os.environ.get("PAGER", "less"))
    columns, rows = os.get_terminal_size(1)
    if command in ("", "cat") or not (rows and columns and os.isatty(0)) or os.environ.get("TERM", "dumb") == "dumb":
        return False
    if sum(len(line) // columns + 1 for line in text.split("\n", rows)) < rows:
        return False
    import shutil
    import signal
    import subprocess

    if command == "less" and not shutil.which(command):
        return False
    watchdog.stop()
    sys.stdout.flush()
    data, environment = text.encode(sys.stdout.encoding, "backslashreplace"), {"LESS": "FRX", **os.environ}
    earlier = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the pager.
    try:
        return subprocess.run(command, shell=True, input=data, env=environment).returncode != _NO_SUCH_PROGRAM
    finally:
        signal.signal(signal.SIGINT, earlier)
