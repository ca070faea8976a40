"""The parts of inline SVG plots, which need no plotting library."""

import math
from dataclasses import dataclass
from html import escape

#: Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
WIDTH = 760


@dataclass(frozen=True)
class LogAxis:
    """Maps values in ``[low, high]`` to pixels, and pins the rest to its ends."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        part = math.log(min(max(value, self.low), self.high) / self.low)
        part /= math.log(self.high / self.low)
        return round(self.start + part * (self.end - self.start), 1)


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" {style}/>'


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def dot(x: float, y: float, colour: str, *, pinned: bool = False) -> str:
    fill = "none" if pinned else colour
    return f'<circle cx="{x}" cy="{y}" r="3.5" fill="{fill}" stroke="{colour}"/>'


def figure(title: str, height: float, parts: list[str]) -> str:
    size = f'viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
    return f'<svg role="img" aria-label="{title}" {size}>{"".join(parts)}</svg>'
