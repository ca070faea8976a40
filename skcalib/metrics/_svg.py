"""Draw the plots of the HTML reports as inline SVG, with no plotting library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np

from skcalib.metrics._curve import RateCurve
from skcalib.metrics._labels import WORDS, log_limits, one_line, round_ticks, tick_label
from skcalib.metrics._types import Outcome

#: Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE, RED, GREEN, GREY = *COLOURS[:3], "#999999"
WIDTH = 760


class Bar(NamedTuple):
    """One line of an interval plot."""

    name: str
    value: float
    low: float
    high: float
    colour: str


@dataclass(frozen=True)
class _Axis:
    """Maps values in ``[low, high]`` to pixels, and pins the rest to its ends."""

    low: float
    high: float
    start: float
    end: float
    log: bool = True

    def __call__(self, value: float) -> float:
        points = np.array([self.low, self.high, min(max(value, self.low), self.high)])
        low, high, at = np.log(points) if self.log else points
        return round(float(np.interp(at, (low, high), (self.start, self.end))), 1)

    def ticks(self) -> list[float]:
        if self.log:
            return round_ticks(self.low, self.high)
        # They are 1, 2 or 5 times a power of ten apart, whichever gives at most eight.
        span = self.high - self.low
        steps = 10 ** np.floor(np.log10(span / 8)) * np.array([1, 2, 5, 10])
        step = steps[span / steps <= 8][0]
        return list(step * np.arange(np.ceil(self.low / step), self.high / step) + 0)


def interval_plot(
    title: str, bars: Sequence[Bar], limits: Sequence[float], label: str, *, log: bool
) -> str:
    """Draw estimates with their intervals: ratios about 1 if ``log``, else about 0."""
    left = 340 if log else 220
    x, bottom = _Axis(limits[0], limits[1], left, WIDTH - 20, log), 22 * len(bars) + 8
    parts = [_line(x(int(log)), 0, x(int(log)), bottom, 'class="ideal"')]
    for tick in x.ticks():
        parts.append(_line(x(tick), 0, x(tick), bottom, 'class="grid"'))
        parts.append(_text(x(tick), bottom + 16, f"{tick:.4g}"))
    for i, (name, value, low, high, colour) in enumerate(bars):
        at = 22 * i + 14
        parts += [
            _text(x.start - 10, at + 4, name, "end"),
            _line(x(low), at, x(high), at, f'stroke="{colour}" stroke-width="2"'),
            _dot(x(value), at, colour, pinned=not x.low <= value <= x.high),
        ]
    parts.append(_text((x.start + x.end) / 2, bottom + 36, label))
    return _figure(title, bottom + 44, parts)


def reliability_plot(curves: Mapping[str, RateCurve], outcome: Outcome) -> str:
    """Draw observed against predicted rates, with a band for each model."""
    rates = np.hstack([[*c.predicted, *c.observed, *c.high] for c in curves.values()])
    least, most = log_limits(rates)
    x, y = _Axis(least, most, 70, 470), _Axis(least, most, 350, 10)
    parts = [_line(x.start, y.start, x.end, y.end, 'class="ideal"')]
    for tick in x.ticks():
        label = tick_label(tick, outcome)
        parts += [
            _line(x(tick), y.start, x(tick), y.end, 'class="grid"'),
            _line(x.start, y(tick), x.end, y(tick), 'class="grid"'),
            _text(x(tick), y.start + 16, label),
            _text(x.start - 6, y(tick) + 4, label, "end"),
        ]
    for i, (name, curve) in enumerate(curves.items()):
        colour, across = COLOURS[i % len(COLOURS)], [x(p) for p in curve.predicted]
        low, seen, high = (
            [f"{at},{y(rate)}" for at, rate in zip(across, values, strict=True)]
            for values in (curve.low, curve.observed, curve.high)
        )
        # The band of a constant score has no width, and shows only by its outline.
        band, outline = (
            " ".join(low + high[::-1]),
            f'stroke="{colour}" stroke-width="2"',
        )
        parts += [
            f'<polygon points="{band}" fill="{colour}" {outline} opacity=".2"/>',
            f'<polyline points="{" ".join(seen)}" fill="none" stroke="{colour}"/>',
            *(
                _dot(at, y(rate), colour, pinned=not rate)
                for at, rate in zip(across, curve.observed, strict=True)
            ),
            _dot(x.end + 24, 20 + 20 * i, colour),
            _text(x.end + 34, 24 + 20 * i, one_line(name, 36), "start"),
        ]
    mean = WORDS[outcome].mean
    parts += [
        _text(270, 388, f"Predicted {mean}"),
        '<g transform="rotate(-90)">' + _text(-180, 12, f"Observed {mean}") + "</g>",
    ]
    return _figure("Reliability diagram", 396, parts)


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" {style}/>'


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def _dot(x: float, y: float, colour: str, *, pinned: bool = False) -> str:
    fill = "none" if pinned else colour
    return f'<circle cx="{x}" cy="{y}" r="3.5" fill="{fill}" stroke="{colour}"/>'


def _figure(title: str, height: float, parts: list[str]) -> str:
    size = f'viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
    return f'<svg role="img" aria-label="{title}" {size}>{"".join(parts)}</svg>'
