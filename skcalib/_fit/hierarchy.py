"""Fit an increasing curve to each group of a hierarchy, from coarse to fine.

For a row in the groups ``g``, one at each depth::

    logit = base + sum over g of (shift[g] + slope[g] * base)

Shifts and slopes are shrunk (``shrinkage.py``), and the slopes are bounded so that the
sum increases with ``base``. That is the global curve of the score, unless one of the
groups has a *shape*: a smoothed isotonic regression of its own (``sir.py``). See Deng
et al., "Calibrating User Response Predictions in Online Advertising" (2020).

The fields come finest first. Table 0 holds the coarsest field, and each later table
divides the cells of the one before. A fit leaves each row's calibrated logit in
``Rows.state["output"]``.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np
from scipy.special import chdtrc, expit

from skcalib._data.bins import search_edges
from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import (
    MAX_SWEEPS,
    MIN_SLOPE,
    Backfit,
    Split,
    cell_of,
    count_cells,
    locate,
)
from skcalib._fit.columns import ColumnFields
from skcalib._fit.global_curve import fit_smooth_curve
from skcalib._fit.histogram import MIDDLE_BIN, Axis, Histogram, score_histogram
from skcalib._fit.shrinkage import INDEPENDENT, CellEstimates, CellSums, RowStatistics
from skcalib._fit.sir import blended_sir, plain_sir
from skcalib._fit.stand_ins import StandIns, find_stand_ins
from skcalib._fit.time.forward import follow_time
from skcalib._fit.trends import Trends
from skcalib._math.families import BINOMIAL
from skcalib._math.sums import Keyed, Sums, sum_by
from skcalib._model.curves import Curves, Knots, interpolate
from skcalib._model.maps import CalibrationMap
from skcalib._model.tables import Cells, Grid, LookupTable

#: A group may get its own shape from this many rows of its rarer label.
SHAPE_EVENTS = 100
#: Shapes are fitted on this many quantile bins of the score.
SHAPE_BINS = 512
#: A group whose slope fell below this share of its curve's has no order to shape.
MIN_SHAPE_SLOPE = 0.2


def fit_hierarchy(
    source: RowSource,
    sizes: Sequence[int],
    columns: Sequence[ColumnFields],
    min_size: float,
    timed: bool = False,
) -> CalibrationMap:
    """Give each group a shrunken level and slope, and large ones a shape.

    The first fields are the groups of ``columns``, the finest first. The tables of the
    hierarchy come first in the map, and those of any trends after them. If the rows
    are ``timed``, the levels and slopes are a forecast.
    """
    stand_ins = find_stand_ins(score_histogram(source))
    histogram = stand_ins.real
    curve = fit_smooth_curve(histogram)
    curve = blended_sir(curve, *histogram.pooled(SHAPE_BINS)) or curve
    served = curve[0], curve[1] - histogram.offset
    fitted = CalibrationMap(Curves.pack([served]))
    if sizes or timed:
        # Stand-in rows tell of their groups like any other, at the score of their rate.
        source.advance(partial(_impute_scores, stand_ins, curve))
        fitted = _fit_groups(source, served, sizes, columns, min_size, histogram, timed)
        source.advance(_restore_scores)
    if not len(stand_ins.logit):
        return fitted
    curves = [fitted.curves.knots(c) for c in range(len(fitted.curves))]
    levelled = Curves.pack(stand_ins.level_off_each(curve, curves))
    return _adopt(source, replace(fitted, curves=levelled))


def _adopt(source: RowSource, fitted: CalibrationMap) -> CalibrationMap:
    """Bring the rows' output up to date with a changed map, and return the map."""
    source.advance(partial(_evaluate, fitted))
    return fitted


def _evaluate(fitted: CalibrationMap, rows: Rows) -> Rows:
    _, output = fitted.evaluate(rows.score, _cells(rows, len(fitted.tables)))
    return rows.with_state(output=output)


def _output_is_current(rows: Rows) -> Rows:
    return rows.with_state(output=rows.state["current"])


def _impute_scores(stand_ins: StandIns, curve: Knots, rows: Rows) -> Rows:
    imputed = stand_ins.impute(curve, rows.score)
    return replace(rows.with_state(logged_score=rows.score), score=imputed)


def _restore_scores(rows: Rows) -> Rows:
    return replace(rows, score=rows.state["logged_score"])


def _fit_groups(
    source: RowSource,
    curve: Knots,
    sizes: Sequence[int],
    columns: Sequence[ColumnFields],
    min_size: float,
    histogram: Histogram,
    timed: bool,
) -> CalibrationMap:
    """Fit the groups on top of the global ``curve``."""
    fit = _NestedBackfit(source, Curves.pack([curve]))
    tables = [
        fit.add(cells) for cells in _nest(source, sizes[: len(columns)], min_size)
    ]
    trends = Trends(fit, sizes, min_size)
    for table, column in zip_longest(tables, reversed(columns)):
        if table is None:  # All the groups at this depth are too small.
            trends.try_column(column)
            continue
        estimate, _ = fit.estimate(table)
        if trends.try_column(column, rival=estimate.evidence):
            estimate, _ = fit.estimate(table)
        fit.update(table, estimate)
    for _ in range(1, MAX_SWEEPS):
        fit.refit_line()
        # The tables come last, so that their slopes' lower bounds hold at the end.
        stale = trends.tables + tables
        trends.try_postponed()
        if not fit.sweep(stale):
            break
    fitted = fit.to_map()
    source.advance(_output_is_current)
    for table in tables:
        fitted = _add_shapes(source, fitted, table, fit.events[table], histogram)
    return _forecast(fit, fitted, trends.tables + tables) if timed else fitted


def _forecast(
    fit: Backfit, shaped: CalibrationMap, tables: Sequence[int]
) -> CalibrationMap:
    """Follow the time with the levels and slopes of a fit, and keep its shapes."""
    old_shift = fit.shift
    follow_time(fit, tables)
    pairs = zip(fit.to_map().tables, shaped.tables, strict=True)
    curves = replace(shaped.curves, y=shaped.curves.y + fit.shift - old_shift)
    forecast = [replace(new, curve=old.curve) for new, old in pairs]
    return _adopt(fit.source, CalibrationMap(curves, forecast))


def fit_plain_hierarchy(
    source: RowSource, sizes: Sequence[int], min_size: float, bin_size: float
) -> CalibrationMap:
    """Give each group of at least ``min_size`` rows its own unshrunken curve."""
    nested: list[Cells] = []
    for cells in _nest(source, sizes, min_size):
        source.advance(partial(locate, len(nested), cells))
        nested.append(cells)
    counts = [1, *map(len, nested)]
    curves = [
        plain_sir(g["raw"] / g["weight"], g["weight"], g["clicks"], bin_size)
        for sums, n in zip(
            source.sum(partial(_score_sums, counts)), counts, strict=True
        )
        for g in _by_group(sums, 2 * MIDDLE_BIN, np.arange(n))
    ]
    tables = [
        LookupTable.neutral(cells, first + np.arange(len(cells)))
        for cells, first in zip(nested, np.cumsum(counts), strict=False)
    ]
    return _adopt(source, CalibrationMap(Curves.pack(curves), tables, scale="identity"))


def summarize_groups(source: RowSource, fitted: CalibrationMap) -> list[np.ndarray]:
    """Return each group's rows, clicks, raw and calibrated expected clicks."""
    sizes = [len(table.cells) for table in fitted.tables]
    sums = source.sum(partial(_group_sums, sizes, fitted.scale)) if sizes else []
    return [each.dense(size).values for each, size in zip(sums, sizes, strict=True)]


class _NestedBackfit(Backfit):
    """A backfit of nested tables in which every group's slope stays positive."""

    def __init__(self, source: RowSource, curves: Curves) -> None:
        super().__init__(source, curves, BINOMIAL)
        #: For each table, the rows of the rarer label in each cell.
        self.events: dict[int, np.ndarray] = {}

    def estimate(self, table: int) -> tuple[CellEstimates, CellSums]:
        estimate, sums = super().estimate(table)
        self.events[table] = np.minimum(sums.observed, sums.weight - sums.observed)
        return estimate, sums

    def lowest_slope(self, table: int) -> np.ndarray | float:
        if self.priors[table] is not INDEPENDENT:
            return super().lowest_slope(table)
        _, above = _inherited(self.tables, table, "slope")
        return MIN_SLOPE - self.slope - above


def _nest(source: RowSource, sizes: Sequence[int], min_size: float) -> Iterator[Cells]:
    """Yield each depth's groups. The caller locates the rows in one before the next."""
    n_parents = 1
    for table, field in enumerate(reversed(range(len(sizes)))):
        grid = Grid(np.arange(n_parents), np.arange(sizes[field]))
        cells = count_cells(source, Split(table - 1, field, grid), min_size)
        if not (n_parents := len(cells)):
            return
        yield cells


def _inherited(
    tables: Sequence[LookupTable], table: int, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Sum ``shift`` or ``slope`` down to each cell: with its own, and without."""
    above = np.zeros(len(tables[table].cells))
    if table:
        above = _inherited(tables, table - 1, name)[0][tables[table].cells.parents]
    return above + getattr(tables[table], name), above


def _cells(rows: Rows, n_tables: int) -> list[np.ndarray]:
    return [cell_of(rows, table) for table in range(n_tables)]


def _by_group(sums: Sums, stride: int, groups: np.ndarray) -> Iterator[Sums]:
    """Yield each group's sums by score bin, from keys ``group * stride + bin``."""
    bounds = np.searchsorted(sums.keys, [groups * stride, (groups + 1) * stride])
    return (sums.select(slice(start, stop)) for start, stop in bounds.T)


def _click_terms(rows: Rows) -> dict[str, np.ndarray | None]:
    clicks, raw = rows.weighted(rows.y), rows.weighted(BINOMIAL.mean(rows.score))
    return {"weight": rows.weight, "clicks": clicks, "raw": raw}


def _score_sums(counts: Sequence[int], rows: Rows) -> Iterator[Keyed]:
    bins = Axis().bin_of(rows.score)
    statistics = _click_terms(rows)
    groups = [np.zeros(1, dtype=np.int64), *_cells(rows, len(counts) - 1)]
    for group, n in zip(groups, counts, strict=True):
        keys = group.astype(np.int64) * (2 * MIDDLE_BIN) + bins
        yield Keyed(keys, (n + 1) * 2 * MIDDLE_BIN, statistics)


def _group_sums(sizes: Sequence[int], scale: str, rows: Rows) -> Iterator[Keyed]:
    output = rows.state["output"]
    proba = BINOMIAL.mean(output) if scale == "logit" else output
    statistics = _click_terms(rows) | {"calibrated": rows.weighted(proba)}
    for table, size in enumerate(sizes):
        yield Keyed(cell_of(rows, table), size + 1, statistics)


def _shape_sums(table: int, large: Cells, edges: np.ndarray, rows: Rows) -> list[Keyed]:
    """Sum the rows of the ``large`` groups by group and bin of the score."""
    rank = large.find(None, cell_of(rows, table))
    kept, stride = np.flatnonzero(rank < len(large)), len(edges) + 1
    state = {"current": rows.state["output"]}
    rows = replace(rows, importance=rows.own_importance, codes=(), state=state)[kept]
    keys = rank.take(kept).astype(np.int64) * stride + search_edges(edges, rows.score)
    statistics = RowStatistics(rows.with_state(base=rows.score), BINOMIAL, np.zeros(1))
    return [statistics.by(keys, len(large) * stride)]


def _add_shapes(
    source: RowSource,
    fitted: CalibrationMap,
    table: int,
    events: np.ndarray,
    histogram: Histogram,
) -> CalibrationMap:
    """Give their own curves to the groups of one table whose residuals bend."""
    tables, cells = list(fitted.tables), fitted.tables[table].cells
    above = tables[table - 1].curve if table else np.zeros(1, dtype=np.int64)
    assert above is not None
    curve = above[cells.parents]
    tables[table] = replace(tables[table], curve=curve)
    # Shapes are fitted with any down-sampling left in, which raises the logits.
    shift = _inherited(tables, table, "shift")[0] + histogram.offset
    edges = histogram.edges(SHAPE_BINS)
    slope = 1 + _inherited(tables, table, "slope")[0]
    large = np.flatnonzero(
        (events >= SHAPE_EVENTS * (1 - 1e-9)) & (slope >= MIN_SHAPE_SLOPE)
    )
    if not len(large):
        return replace(fitted, tables=tables)

    statistics = partial(_shape_sums, table, Cells.of_codes(0, large), edges)
    (sums,) = source.sum(statistics)
    curves = [fitted.curves.knots(c) for c in range(len(fitted.curves))]
    bent = np.flatnonzero(_bends(sums, len(edges) + 1, len(large)))
    groups = _by_group(sums, len(edges) + 1, bent)
    for cell, values in zip(large[bent], groups, strict=True):
        x, y = curves[curve[cell]]
        if own := _own_shape((x, shift[cell] + slope[cell] * y), values):
            curve[cell] = len(curves)
            curves.append((own[0], (own[1] - shift[cell]) / slope[cell]))
    if len(curves) == len(fitted.curves):
        return replace(fitted, tables=tables)
    return _adopt(source, replace(fitted, curves=Curves.pack(curves), tables=tables))


def _bends(sums: Sums, stride: int, n_groups: int) -> np.ndarray:
    """Mark the groups worth a shape, by a lenient chi-squared test of them all."""
    scaled = CellSums.of(sums)
    group, bins = np.divmod(sums.keys, stride)
    bent = np.zeros(n_groups, dtype=bool)
    for n_bins in (8, 32, 128):
        coarse = group * n_bins + bins * n_bins // stride
        pooled = sum_by(coarse, [None, scaled.residual, scaled.hessian])
        _, residual, variance = pooled.values
        owner = pooled.keys // n_bins
        square = np.bincount(owner, residual**2 / (variance + 1e-3), n_groups)
        bent |= chdtrc(np.bincount(owner, minlength=n_groups), square) < 0.05
    return bent


def _own_shape(parent: Knots, sums: Sums) -> Knots | None:
    """Fit a shape to one group's bins, net of the corrections of its subgroups."""
    total = Sums(sums.keys[:1], sums.values.sum(axis=1, keepdims=True), sums.names)
    importance = CellSums.of(total).importance
    sums = sums.select(sums["hessian"] > 1e-200)
    score, hessian = (
        sums["hessian_base"] / sums["hessian"],
        sums["hessian"] / importance,
    )
    residual = (sums["observed"] - sums["expected"]) / importance
    # Each bin is replaced by rows on the group's own curve that have the same residual
    # and Hessian. That takes the subgroups' corrections out of it.
    p = expit(interpolate(parent, score)).clip(1e-12, 1 - 1e-12)
    weight = hessian / (p * (1 - p))
    clicks = (weight * p + residual).clip(0, weight)
    return blended_sir(parent, score, weight, clicks)
