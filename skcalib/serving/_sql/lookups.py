"""Lay out a fitted map as flat tables, in each of which a row finds at most one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap
from skcalib._model.steps import Groups, StepCurves

#: Stands for infinity, for which SQL has no literal.
FAR = 1e308

Columns = dict[str, np.ndarray]


class Buckets(NamedTuple):
    """Cuts an axis at ``floor(clip(x, low, high) * scale)``, with no rounding."""

    low: float
    high: float
    scale: float

    def of(self, x: np.ndarray) -> np.ndarray:
        """Return each value's bucket."""
        return np.floor(x.clip(self.low, self.high) * self.scale).astype(np.int64)


def cell_tables(fitted: CalibrationMap) -> Iterator[tuple[tuple[int, ...], Columns]]:
    """Yield fields, and cells keyed by their codes as ``code_0``, ``code_1``, ...

    Tables that only add, and do so on the same fields, are summed into one join.
    """
    summed: dict[tuple[int, ...], list[tuple[np.ndarray, ...]]] = {}
    for i, table in enumerate(fitted.tables):
        fields, codes = zip(*sorted(fitted.path(i), key=lambda p: p[0]), strict=True)
        if table.curve is not None and table.curve.any():
            values = {"shift": table.shift, "slope": table.slope, "curve": table.curve}
            yield fields, _keyed(np.array(codes)) | values
        elif table.shift.any() or table.slope.any():
            part = np.array(codes), table.shift, table.slope
            summed.setdefault(fields, []).append(part)
    for fields, parts in summed.items():
        keys, shift, slope = map(np.hstack, zip(*parts, strict=True))
        if len(parts) > 1:
            keys, index = np.unique(keys, axis=1, return_inverse=True)
            shift, slope = (np.bincount(index.ravel(), v) for v in (shift, slope))
        yield fields, _keyed(keys) | {"shift": shift, "slope": slope}


def _keyed(codes: np.ndarray) -> Columns:
    return {f"code_{i}": column.astype(np.int64) for i, column in enumerate(codes)}


def group_tables(groups: Groups) -> Iterator[Columns]:
    """Yield the groups of each level, coarsest first, keyed by parent and code."""
    parent, code = np.divmod(groups.keys, groups.width)
    rows = np.flatnonzero(parent == 0)
    while len(rows):
        yield {"parent": parent[rows], "code": code[rows], "curve": rows + 1}
        rows = np.flatnonzero(np.isin(parent, rows + 1))


def line_segments(curves: Curves) -> tuple[Buckets, Columns]:
    """Return pieces that are ``y + slope * (at - x)`` from ``low`` to ``high``."""
    starts = np.delete(np.arange(len(curves.x)), curves.offsets[1:] - 1)
    x = curves.x[starts]
    values = {"x": x, "y": curves.y[starts], "slope": curves.slopes[starts]}
    return _segments(np.diff(curves.offsets) - 1, x, values)


def step_segments(curves: StepCurves) -> tuple[Buckets, Columns]:
    """Return pieces that are ``y`` from ``low`` to ``high``."""
    first = curves.offsets[:-1]
    values = {"y": np.insert(curves.y, first, curves.start)}
    return _segments(np.diff(curves.offsets) + 1, np.insert(curves.x, first, 0), values)


def _segments(
    counts: np.ndarray, starts: np.ndarray, values: Columns
) -> tuple[Buckets, Columns]:
    """List each piece under every bucket that it touches.

    An engine then finds a row's piece by a hash join, and not by trying them all.
    """
    low = starts.astype(np.float64)
    low[np.cumsum(counts) - counts] = -FAR
    high = np.append(np.where(low[1:] == -FAR, FAR, low[1:]), FAR)
    buckets = _choose_buckets(low[low > -FAR], len(counts))
    first = buckets.of(low)
    spans = buckets.of(high) - first + 1
    piece = np.repeat(np.arange(len(low)), spans)
    bucket = np.arange(len(piece)) + (first + spans - np.cumsum(spans))[piece]
    curve = np.repeat(np.arange(len(counts)), counts)
    columns = {"curve": curve, "low": low, "high": high} | values
    return buckets, {"bucket": bucket} | {n: c[piece] for n, c in columns.items()}


def _choose_buckets(knots: np.ndarray, n_curves: int) -> Buckets:
    """Aim at a few pieces in a bucket, so that the table grows by a fraction."""
    low, high = np.quantile(knots, [0.01, 0.99]).tolist() if len(knots) else (0.0, 0.0)
    width = max(high - low, 1e-6 * abs(high), 1e-12) * 2 * n_curves / (len(knots) + 1)
    return Buckets(low, high, 2.0 ** -int(np.ceil(np.log2(width))))
