"""Phrases and tables that the reports share."""

from collections.abc import Iterator, Sequence

from ccsfs.base.text import age, printable, without_cr

_LINE_CHARACTERS = 1000
_CELL_CHARACTERS = 60
_NARROWEST_CELL = 12
_INDENT = "  "


def ago(time: float, now: float) -> str:
    return f"{age(now - time)} ago"


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def by(agent: str | None) -> str:
    return f" by {agent}" if agent else ""


def excerpt(text: str, most_lines: int, remedy: str) -> Iterator[str]:
    lines = without_cr(text).removesuffix("\n").split("\n", most_lines) if text else []
    for line in lines[:most_lines]:
        yield line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}... ({remedy})"
    if len(lines) > most_lines:
        left = lines[-1].count("\n") + 1
        yield f"... and {counted(left, 'more line')}; {remedy}."


def table(rows: Sequence[Sequence[str]], width: int | None = None) -> list[str]:
    """Aligned lines. With a width, the widest columns lose the middle of their cells until a line fits."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if width:
        while max(widths, default=0) > _NARROWEST_CELL and sum(widths) + len(_INDENT) * len(widths) > width:
            widths[widths.index(max(widths))] -= 1
        cells = [list(map(_shortened, row, widths)) for row in cells]
    else:
        widths = [min(one, _CELL_CHARACTERS) for one in widths]
    return [(_INDENT + _INDENT.join(map(str.ljust, row, widths))).rstrip() for row in cells]


def _shortened(cell: str, width: int) -> str:
    head = (width - 3) // 3
    return cell if len(cell) <= width else f"{cell[:head]}...{cell[head + 3 - width :]}"
