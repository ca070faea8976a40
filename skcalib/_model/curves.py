"""Piecewise-linear curves, stored side by side in flat arrays."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from skcalib._data.bins import search_edges
from skcalib._data.fields import CachesLookups

#: The knots of one curve: at least two, with ascending x.
Knots: TypeAlias = tuple[np.ndarray, np.ndarray]


def interpolate(knots: Knots, at: np.ndarray) -> np.ndarray:
    """Evaluate one curve. Its first and last segments go on for ever."""
    return Curves.pack([knots]).apply(at)


def straight_line(slope: float, shift: float) -> Knots:
    """Return the knots of ``slope * x + shift``, for a positive slope."""
    return np.array([0, 1 / slope]), np.array([shift, shift + 1.0])


def invert(knots: Knots) -> Knots:
    """Return the inverse of a strictly increasing curve."""
    return knots[1], knots[0]


def compose(outer: Knots, inner: Knots | None) -> Knots:
    """Return ``outer(inner(x))``. ``inner`` strictly increases, or is None for x."""
    if inner is None:
        return outer
    bends = interpolate(invert(inner), outer[0])
    # A knot within rounding of another would give its segment an arbitrary slope.
    distinct = ~np.isclose(bends[:, None], inner[0], rtol=1e-10, atol=1e-13).any(axis=1)
    x = np.union1d(inner[0], bends[distinct])
    return x, interpolate(outer, interpolate(inner, x))


@dataclass(frozen=True, eq=False)
class Curves(CachesLookups):
    """Curve ``c`` has the knots ``offsets[c]:offsets[c + 1]`` of ``x`` and ``y``.

    Each has two or more, and its first and last segments go on for ever.
    """

    offsets: np.ndarray
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def pack(cls, curves: Sequence[Knots]) -> Self:
        """Store the curves under the numbers 0, 1, ..."""
        xs, ys = zip(*curves, strict=True)
        offsets = np.cumsum([0, *map(len, xs)])
        return cls(offsets, np.concatenate(xs), np.concatenate(ys))

    @classmethod
    def line(cls, slope: float = 1.0, shift: float = 0.0) -> Self:
        """Return a single straight line."""
        return cls.pack([straight_line(slope, shift)])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def knots(self, curve: int) -> Knots:
        """Return the knots of one curve."""
        part = slice(self.offsets[curve], self.offsets[curve + 1])
        return self.x[part], self.y[part]

    @cached_property
    def slopes(self) -> np.ndarray:
        """The slope after each knot, which means nothing at a curve's last."""
        run = self.x[1:] - self.x[:-1]
        run[self.offsets[1:-1] - 1] = np.inf
        return (self.y[1:] - self.y[:-1]) / run

    def apply(self, at: np.ndarray, curve: np.ndarray | None = None) -> np.ndarray:
        """Evaluate each row's curve, or curve 0 for all."""
        start = search_edges(self.x[1 : self.offsets[1] - 1], at, "right")
        if curve is not None and len(own := np.flatnonzero(curve != 0)):
            start[own] = self._bisect(at[own], curve[own])
        run = at - self.x.take(start)
        return self.y.take(start) + self.slopes.take(start) * run

    def apply_one(self, at: float, curve: int = 0) -> float:
        """Do as :meth:`apply` does, for one number."""
        x, y, offsets = self.x, self.y, self.offsets
        first, last = offsets.item(curve), offsets.item(curve + 1) - 1
        i = bisect_right(x, at, first + 1, last) - 1
        slope = (y.item(i + 1) - y.item(i)) / (x.item(i + 1) - x.item(i))
        return float(y.item(i) + slope * (at - x.item(i)))

    def _bisect(self, at: np.ndarray, curve: np.ndarray) -> np.ndarray:
        """Find each row's segment in its own curve, all rows in step."""
        start, last = self.offsets.take(curve), self.offsets.take(curve + 1) - 2
        for bit in reversed(range(int((last - start).max()).bit_length())):
            trial = np.minimum(start + (1 << bit), last)
            start = np.where(self.x.take(trial) <= at, trial, start)
        return start
