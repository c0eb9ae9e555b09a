"""Writing to stdout: reports, and the bytes of files."""

import json
import os
from collections.abc import Callable
from typing import TypeVar

from ccsfs.base.text import printable
from ccsfs.protocol.encoding import as_bytes

Reply = TypeVar("Reply")


def write_exactly(text: str) -> None:
    """Whatever the locale is, and with no buffer: when this returns, all of it has left the process."""
    rest = memoryview(as_bytes(text))
    while rest:
        rest = rest[os.write(1, rest) :]


def write_content(text: str, *, hide_cr: bool = False) -> None:
    """Exactly, except on a terminal, which gets escapes for control characters and, with `hide_cr`, LF for CRLF."""
    if os.isatty(1):
        text = printable(text.replace("\r\n", "\n") if hide_cr else text, keep="\n\t")
    write_exactly(text)


def print_report(report: Reply, as_json: bool, render: Callable[[Reply], str]) -> None:
    """Ends with one newline, unless the text is empty."""
    if text := json.dumps(report) if as_json else render(report):
        print(text.removesuffix("\n"), flush=True)


def terminal_size() -> tuple[int | None, int | None]:
    """The width, and the height less a line for the prompt. None if stdout is no terminal."""
    columns, lines = os.get_terminal_size(1) if os.isatty(1) else (0, 0)
    return columns or None, lines - 1 if lines > 1 else None
