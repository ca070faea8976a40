"""The largest calibration error over segments, with no bins."""

from collections.abc import Iterator
from itertools import combinations
from math import comb

import numpy as np

from skcalib._base.parameters import check_choice, check_number
from skcalib._data.columns import TEMPORAL
from skcalib._data.fields import MISSING, Field
from skcalib._data.frames import VectorLike
from skcalib._data.views import Views
from skcalib._math.clusters import clustered_importance, variance_of_clusters
from skcalib._math.ranks import sort_within_groups
from skcalib._math.sampling import class_importance
from skcalib.metrics._inputs import Sample, check_sample, cross
from skcalib.metrics._kuiper import kuiper_ranges
from skcalib.metrics._types import Columns, Label

#: A segment needs this many expected rows of each class for its noise to be normal.
MIN_EXPECTED = 5
#: The default depth makes at most this many combinations of fields.
MAX_COMBINATIONS = 300
#: Whole numbers with more distinct values than this are also cut at their quantiles.
MANY_VALUES = 1000


def multicalibration_error(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    groups: Columns | None = None,
    max_depth: int | None = None,
    max_values: int = 3,
    scale: str = "absolute",
    sample_weight: VectorLike | None = None,
    importance: VectorLike | None = None,
    clusters: VectorLike | None = None,
    negative_rate: float = 1.0,
    pos_label: Label | None = None,
) -> float:
    r"""Return the Kuiper calibration statistic of the worst segment.

    Sort a segment's rows by score, pool ties, and take the range :math:`K` of the
    running sum of :math:`y - p`. Its noise is :math:`\sigma^2 = \sum p (1 - p)`.
    The worst segment has the largest :math:`K / \sigma`.

    The segments are the whole log and each combination of the values of a few
    fields, if it expects 5 rows of each class. To look at rare values one by one,
    or to get a p-value, use :func:`calibration_report`.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click, or the output of ``predict_proba``.
    groups : dataframe, dict of columns or array-like, default=None
        The fields that make the segments. None measures the whole log only.
    max_depth : int, default=None
        The most fields in a combination. None is 3 for up to 12 fields, 2 for up
        to 24, and 1 beyond.
    max_values : int, default=3
        How many levels a field keeps: its commonest values and one for the rest, or
        quantile bins of fractions. Dates, and whole numbers with over 1000 values,
        are used in both ways. Missing values are one more level.
    scale : {"absolute", "relative", "sigma"}, default="absolute"
        ``"sigma"`` is :math:`K / \sigma`. ``"absolute"`` multiplies that by the
        standard error of the whole log's click rate, which makes it a probability.
        ``"relative"`` gives the latter in percent of the rarer class's rate.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters, in any unit. See :ref:`guide-weights`.
    importance : float or array-like of shape (n_samples,), default=None
        The weight of one independent observation in each row. By default it is
        inferred from the rows and their weights.
    clusters : array-like of shape (n_samples,), default=None
        The user or session of each row. Rows of one cluster may move together.
    negative_rate : float, default=1.0
        The share of the non-clicks that the log kept.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Returns
    -------
    float
        Lower is better.

    References
    ----------
    "Measuring multi-calibration", arXiv:2506.11251.

    Examples
    --------
    >>> from skcalib.metrics import multicalibration_error
    >>> round(multicalibration_error([0, 1, 0], [0.2, 0.4, 0.6]), 4)
    0.2
    >>> round(multicalibration_error([0, 1, 0], [0.2, 0.4, 0.6], scale="sigma"), 4)
    0.75
    """
    check_choice(scale, "scale", ["absolute", "relative", "sigma"])
    check_number(max_values, "max_values", 2, integer=True)
    if max_depth is not None:
        check_number(max_depth, "max_depth", 1, integer=True)
    sample = check_sample(y_true, sample_weight, pos_label, negative_rate)
    p = sample.probabilities(y_prob)
    fields = [] if groups is None else sample.fields(groups, max_values, _views)
    sample = sample.with_evidence([p, *(c for _, c in fields)], importance, clusters)
    whole_log = np.zeros(len(p), dtype=np.intp)
    order, in_order, _ = sort_within_groups(p, whole_log)
    levels = [_keep_commonest(c, sample.weight, max_values) for _, c in fields]
    y, weight, variance = sample.y, sample.weight, _variances(sample, p)
    count = weight if sample.importance is None else weight / sample.importance
    residual = (weight * (y - p)).take(order)
    distinct = np.append(True, in_order[1:] != in_order[:-1])
    tie = None if distinct.all() else np.cumsum(distinct, dtype=np.uint32)

    whole = kuiper_ranges(residual, tie, whole_log)[0]
    noise = np.sqrt(variance.sum())
    sigma = whole / noise if noise else np.inf if whole else 0.0
    # Only the running sums need the rows: the rest is summed once, by finest cell.
    cell, cell_levels = _finest_cells(levels, len(p))
    sums = [np.bincount(cell, s) for s in (variance, count * p, count * (1 - p))]
    cell = _narrow(cell).take(order)
    for segment in _segmentations(cell_levels, max_depth):
        spread, clicks, others = (np.bincount(segment, s) for s in sums)
        if (large := np.minimum(clicks, others) >= MIN_EXPECTED).any() and noise:
            ranges = kuiper_ranges(residual, tie, _narrow(segment).take(cell))
            with np.errstate(divide="ignore", invalid="ignore"):
                sigma = np.nanmax(ranges / np.sqrt(spread), where=large, initial=sigma)
    if scale == "sigma":
        return float(sigma)
    error = (sigma * noise if noise else whole) / weight.sum()
    if scale == "absolute" or not error:
        return float(error)
    rarer = min(weight @ y, weight @ (1 - y)) / weight.sum()
    return float(100 * error / rarer) if rarer else np.inf


def _narrow(codes: np.ndarray) -> np.ndarray:
    """Return codes in their smallest type, which is far quicker to gather and sort."""
    return codes.astype(np.min_scalar_type(codes.max()))


def _variances(sample: Sample, p: np.ndarray) -> np.ndarray:
    """Return what each row adds to the variance of a sum of weighted residuals."""
    y, weight, hessian = sample.y, sample.weight, p * (1 - p)
    factor: np.ndarray | float = 1.0 if sample.importance is None else sample.importance
    shared: np.ndarray | float = 0.0
    if (cluster := sample.cluster) is not None:
        variance = variance_of_clusters(y, p, weight, factor, cluster)
        shared = (
            clustered_importance(hessian, weight, factor, variance, cluster) - factor
        )
    if (typical := class_importance(y, weight, sample.importance)) is not None:
        # With the other label, a down-sampled row would have the other weight.
        factor = (1 - p) * typical[1] + p * typical[0]
    return np.asarray(weight * hessian * (factor + shared))


def _views(views: Views) -> list[Field]:
    """Add the quantile bins of a column whose commonest values would say little."""
    groups, bins = views.groups, views.coarse
    if bins is None or groups is bins:
        return [groups]
    ordered = groups.kind in TEMPORAL or len(groups.values) > MANY_VALUES
    return [groups, bins] if ordered else [groups]


def _keep_commonest(codes: np.ndarray, weight: np.ndarray, n_levels: int) -> np.ndarray:
    """Renumber codes by falling weight, with one code for all the rarer ones."""
    total = np.bincount(codes, weight)
    total[MISSING] = -1
    # Rounding keeps the order of the additions from breaking a tie.
    rank = np.argsort(-total.astype(np.float32), kind="stable").argsort()
    level = np.minimum(rank + 1, n_levels)
    level[MISSING] = MISSING
    return level.astype(np.min_scalar_type(n_levels)).take(codes)


def _finest_cells(
    levels: list[np.ndarray], n_rows: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each row's combination of all fields, and each combination's levels."""
    cell = cross([np.zeros(n_rows, dtype=np.intp), *levels])
    example = np.empty(cell.max() + 1, dtype=np.intp)
    example[cell] = np.arange(n_rows)
    return cell, [level.take(example) for level in levels]


def _segmentations(
    levels: list[np.ndarray], max_depth: int | None
) -> Iterator[np.ndarray]:
    """Yield the segment of each cell, for every combination of a few fields."""
    if max_depth is None:
        made = np.cumsum([comb(len(levels), depth) for depth in (1, 2, 3)])
        max_depth = max(1, int((made <= MAX_COMBINATIONS).sum()))
    for depth in range(1, min(max_depth, len(levels)) + 1):
        for columns in combinations(levels, depth):
            yield cross(columns)
