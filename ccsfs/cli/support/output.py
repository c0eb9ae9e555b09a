"""Writing to stdout: reports, and the bytes of files."""

import json
import os
from collections.abc import Callable

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.text import printable, without_cr
from ccsfs.protocol.encoding import as_bytes, readable

if TYPE_CHECKING:
    from typing import TypeVar

    Reply = TypeVar("Reply")


def write_exactly(text: str) -> None:
    """Whatever the locale is, and with no buffer: when this returns, all of it has left the process."""
    rest = memoryview(as_bytes(text))
    while rest:
        rest = rest[os.write(1, rest) :]


def write_content(text: str, *, pages: bool = False, highlights: bool = False) -> None:
    """Exactly, except on a terminal, which gets escapes for control characters, UTF-8 for UTF-16 and LF for CRLF."""
    if os.isatty(1):
        text = printable(without_cr(readable(text)), keep="\n\t")
        print_text(text, pages=pages, highlights=highlights)
    else:
        write_exactly(text)


def print_text(text: str, *, pages: bool = False, highlights: bool = True) -> None:
    """Text for people, which must be printable. A terminal gets colour, and with `pages` the pager if it is long."""
    if os.isatty(1):
        from ccsfs.cli.support import terminal

        text = terminal.highlighted(text) if highlights else text
        if pages and terminal.paged(text):
            return
    print(text, end="", flush=True)


def print_report(report: "Reply", as_json: bool, render: "Callable[[Reply], str]", *, pages: bool = False) -> None:
    """Ends with one newline, unless the text is empty."""
    if as_json:
        print(json.dumps(report), flush=True)
    elif text := render(report):
        print_text(text.removesuffix("\n") + "\n", pages=pages)


def terminal_size() -> tuple[int | None, int | None]:
    """The width, and the height less a line for the prompt. None if stdout is no terminal."""
    columns, lines = os.get_terminal_size(1) if os.isatty(1) else (0, 0)
    return columns or None, lines - 1 if lines > 1 else None
