"""Draws the comparison: tokens, and re-reads avoided, as the rate of writes rises."""

import math
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from ccsfs.base.svg import dot, picture, text
from ccsfs.protocol.encoding import Report

_COLOURS: Final = {
    "lazy": "#d55e00",
    "eager": "#0072b2",
    "lease": "#009e73",
    "access_count": "#cc79a7",
    "broadcast": "#444444",
}
_SOLID, _DASHED = "none", "6 4"
_WIDTH, _HEIGHT, _TOP, _BOTTOM, _PANEL = 960, 460, 96, 410, 380
_TOKEN_TICKS: Final = 40_000, 100_000, 200_000, 500_000, 1_000_000, 2_500_000


class _Line(NamedTuple):
    strategy: str
    dashes: str
    values: list[float]


def svg(report: Report) -> str:
    rates = report["rates"]
    costs = [_Line(name, _DASHED, [rate["paper"][name]["tokens"] for rate in rates]) for name in rates[0]["paper"]]
    avoided = []
    for name in reversed(_COLOURS):  # The default is drawn last, on top.
        costs.append(_Line(name, _SOLID, [rate["ccsfs"][name]["with_diffs"]["tokens"] for rate in rates]))
        avoided.append(_Line(name, _SOLID, [rate["ccsfs"][name]["rereads_avoided"] for rate in rates]))
    across = [rate["write_rate"] for rate in rates]
    shapes = [
        text(
            12,
            20,
            f"Solid: ccsfs, with diffs of {report['diff_tokens']:,} tokens. Dashed: the paper's, with whole files.",
        ),
        *_panel(
            80,
            "Tokens a run, on a logarithmic scale",
            across,
            costs,
            {tick: f"{tick:,}" for tick in _TOKEN_TICKS},
            math.log,
        ),
        *_panel(550, "Re-reads avoided", across, avoided, {n / 4: f"{n / 4:.0%}" for n in range(5)}, float),
    ]
    for place, (name, colour) in enumerate(_COLOURS.items()):
        shapes += dot(86 + 120 * place, 44, colour, 5), text(96 + 120 * place, 48, name)
    return picture(_WIDTH, _HEIGHT, shapes)


def _panel(
    left: int,
    title: str,
    across: list[float],
    lines: list[_Line],
    ticks: dict[float, str],
    scale: Callable[[float], float],
) -> Iterator[str]:
    low, high = scale(min(ticks)), scale(max(ticks))

    def y(value: float) -> float:
        return _BOTTOM - (scale(value) - low) / (high - low) * (_BOTTOM - _TOP)

    yield text(left, _TOP - 14, title)
    yield text(left + _PANEL / 2, _BOTTOM + 38, "V, the share of actions that write", "middle")
    for tick, label in ticks.items():
        yield f'<path d="M{left} {y(tick):.1f}h{_PANEL}" stroke="#ccc"/>'
        yield text(left - 8, y(tick) + 4, label, "end")
    for quarter in range(5):
        yield text(left + _PANEL * quarter / 4, _BOTTOM + 18, f"{quarter / 4:g}", "middle")
    for strategy, dashes, values in lines:
        # Broadcast differs from lazy only by a few notices, and would vanish under it.
        colour, width = _COLOURS[strategy], 4.5 if (strategy, dashes) == ("broadcast", _SOLID) else 1.75
        points = " ".join(f"{left + _PANEL * x:.1f},{y(value):.1f}" for x, value in zip(across, values, strict=True))
        style = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
        yield f'<polyline points="{points}" {style}/>'
