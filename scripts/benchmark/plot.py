"""Draws each row's times on one logarithmic axis, as SVG."""

import math

from benchmark.figures import duration
from benchmark.report import Report
from ccsfs.base.svg import dot, picture, text

_COLOURS = {
    "disk": "#777777",
    "bindfs": "#0072b2",
    "fuse-overlayfs": "#009e73",
    "agent-coherence": "#cc79a7",
    "ccsfs": "#d55e00",
}
_WIDTH, _LEFT, _RIGHT, _TOP, _PITCH = 960, 290, 925, 76, 26


def _dot(x: float, y: float, system: str) -> str:
    return dot(x, y, _COLOURS[system], 5 if system == "ccsfs" else 3.5)


def svg(report: Report) -> str:
    times = [time for _, figures in report.rows for figure in figures.values() for time in figure.values("seconds")]
    low, high = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1
    bottom = _TOP + _PITCH * len(report.rows)

    def x(seconds: float) -> float:
        return _LEFT + (math.log10(seconds) - low) / (high - low) * (_RIGHT - _LEFT)

    shapes = [text(12, 20, "Time, less is better. Dots are medians; lines span the rounds.")]
    for place, system in enumerate(name for name in report.versions if name in _COLOURS):
        shapes += [_dot(_LEFT + 130 * place, 40, system), text(_LEFT + 10 + 130 * place, 44, system)]
    for top in range(_TOP, bottom, 2 * _PITCH):
        shapes.append(f'<rect y="{top}" width="{_WIDTH}" height="{_PITCH}" fill="#f3f3f3"/>')
    for seconds in (10.0**power for power in range(low, high + 1)):
        shapes.append(f'<path d="M{x(seconds):.1f} {_TOP}V{bottom}" stroke="#ccc"/>')
        shapes += [text(x(seconds), y, duration(seconds), "middle") for y in (_TOP - 6, bottom + 16)]
    for number, (row, figures) in enumerate(report.rows):
        middle = _TOP + _PITCH * (number + 0.5)
        shapes.append(text(_LEFT - 12, middle + 4, row.title.replace("`", ""), "end"))
        for system, rise in zip(_COLOURS, (-8, -4, 4, 8, 0), strict=True):
            if system in figures and (values := figures[system].values("seconds")):
                span = f"M{x(min(values)):.1f} {middle + rise}H{x(max(values)):.1f}"
                shapes.append(f'<path d="{span}" stroke="{_COLOURS[system]}" stroke-width="1.5"/>')
                shapes.append(_dot(x(figures[system].median()), middle + rise, system))
    return picture(_WIDTH, bottom + 28, shapes)
