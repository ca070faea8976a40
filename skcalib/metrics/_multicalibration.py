"""The largest calibration error over segments, with no bins."""

import math
from itertools import chain, combinations

import numpy as np

from skcalib._base.parameters import check_choice, check_number
from skcalib._data.columns import TEMPORAL
from skcalib._data.fields import MISSING, Field
from skcalib._data.frames import VectorLike
from skcalib._data.views import Views
from skcalib._math.clusters import (
    clustered_importance,
    sum_with_mates,
    variance_of_clusters,
)
from skcalib._math.sampling import class_importance
from skcalib._math.sums import unique_inverse
from skcalib.metrics._inputs import Sample, cross
from skcalib.metrics._kuiper import RunningResiduals
from skcalib.metrics._outcomes import check_sample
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
        standard error that the whole log's click rate has without ``clusters``, which
        makes it a probability. ``"relative"`` gives the latter in percent of the rarer
        class's rate.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters, in any unit. See :ref:`guide-weights`.
    importance : float or array-like of shape (n_samples,), default=None
        The weight of one independent observation in each row. By default it is
        inferred from the rows and their weights.
    clusters : array-like of shape (n_samples,), default=None
        The user or session of each row. Rows of one cluster may move together, which
        raises :math:`\sigma`. So naming them can only lower the error, on any scale.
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
    weight = None if sample.stated_weight is None else sample.weight
    levels = [_keep_commonest(c, weight, max_values) for _, c in fields]
    if max_depth is None:
        made = np.cumsum([math.comb(len(levels), depth) for depth in (1, 2, 3)])
        max_depth = max(1, int((made <= MAX_COMBINATIONS).sum()))
    sigma, error = _worst_segment(sample, p, levels, min(max_depth, len(levels)))
    if scale == "sigma":
        return sigma
    if scale == "absolute" or not error:
        return error
    rate = float(np.average(sample.y, weights=sample.weight))
    return 100 * error / min(rate, 1 - rate) if 0 < rate < 1 else np.inf


def _worst_segment(
    sample: Sample, p: np.ndarray, levels: list[np.ndarray], max_depth: int
) -> tuple[float, float]:
    """Return the largest statistic in units of its noise, and as a probability.

    A *cell* is a combination of the levels of all the fields, so segments are unions
    of cells.
    """
    cell, levels = _finest_cells(levels, len(p))
    n_cells = int(cell.max()) + 1
    most_segments = math.prod(sorted(int(c.max()) + 1 for c in levels)[-max_depth:])
    # The sums by segment and band must take no more room than the rows.
    max_cuts = len(p) // min(most_segments, n_cells) // 2
    residual = sample.y - p
    residual *= sample.weight
    running = RunningResiduals(residual, p, cell, max_cuts)
    own, shared, clicks, others = _cell_sums(sample, p, cell, n_cells)

    whole_log = np.zeros(n_cells, dtype=np.intp)
    if not own.any():
        whole = float(running.ranges(whole_log, np.zeros(1))[0] / sample.weight.sum())
        return np.inf if whole else 0.0, whole
    # The worst segment is likeliest among the many small ones, and rules out others.
    subsets = (combinations(levels, depth) for depth in range(max_depth, 0, -1))
    sigma = 0.0
    for segment in chain(map(cross, chain.from_iterable(subsets)), [whole_log]):
        variance, extra, *counts = (
            np.bincount(segment, sums) for sums in (own, shared, clicks, others)
        )
        tested = (np.minimum(*counts) >= MIN_EXPECTED) | (segment is whole_log)
        to_beat = np.where(tested, sigma * np.sqrt(variance + extra), np.inf)
        if (ranges := running.ranges(segment, to_beat)).any():
            if sample.cluster is not None:
                seen = _seen_covariances(sample, residual, segment.take(cell))
                extra = np.maximum(extra, seen)
            with np.errstate(divide="ignore", invalid="ignore"):
                sigma = np.nanmax(ranges / np.sqrt(variance + extra), initial=sigma)
            if sigma == np.inf:
                break
    return float(sigma), float(sigma * np.sqrt(own.sum()) / sample.weight.sum())


def _cell_sums(
    sample: Sample, p: np.ndarray, cell: np.ndarray, n_cells: int
) -> np.ndarray:
    """Sum four statistics by cell.

    They are the variance of independent rows, what the clusters add to it, and the
    expected observations with a click and without.
    """
    y, weight, cluster = sample.y, sample.weight, sample.cluster
    typical = class_importance(y, weight, importance := sample.importance)
    if importance is None:
        importance = np.broadcast_to(1.0, len(p))
    own, shared, clicks, others = sums = np.zeros((4, n_cells))
    if cluster is not None:
        variance = variance_of_clusters(y, p, weight, importance, cluster)
        hessian = p * (1 - p)
        raised = clustered_importance(hessian, weight, importance, variance, cluster)
        np.add.at(shared, cell, weight * hessian * (raised - importance))
    for _, weight, score, at, factor in sample.blocks(p, cell, importance):
        np.add.at(clicks, at, weight / factor * score)
        np.add.at(others, at, weight / factor * (1 - score))
        # With the other label, a down-sampled row would have the other weight.
        mean = (
            factor if typical is None else (1 - score) * typical[1] + score * typical[0]
        )
        np.add.at(own, at, weight * score * (1 - score) * mean)
    return sums


def _seen_covariances(
    sample: Sample, residual: np.ndarray, segment: np.ndarray
) -> np.ndarray:
    """Sum the products of the residuals that share a cluster, in each segment.

    The clusters' common variance can say little of one that is far larger or stranger
    than the rest. With these products, one cluster alone is worth about one sigma.
    """
    assert sample.cluster is not None
    one = residual / sample.count
    mates = sum_with_mates(residual, sample.cluster, segment) - one
    return np.bincount(segment, residual * mates)


def _views(views: Views) -> list[Field]:
    """Add the quantile bins of a column whose commonest values would say little."""
    groups, bins = views.groups, views.coarse
    if bins is None or groups is bins:
        return [groups]
    ordered = groups.kind in TEMPORAL or len(groups.values) > MANY_VALUES
    return [groups, bins] if ordered else [groups]


def _keep_commonest(
    codes: np.ndarray, weight: np.ndarray | None, n_levels: int
) -> np.ndarray:
    """Renumber codes by falling weight, with one code for all the rarer ones."""
    total = np.bincount(codes, weight)
    total[MISSING] = -1
    # Rounding keeps the order of the additions from breaking a tie.
    rank = np.argsort(-total.astype(np.float32), kind="stable").argsort()
    level = np.minimum(rank + 1, n_levels)
    level[MISSING] = MISSING
    return level.astype(np.min_scalar_type(n_levels))[codes]


def _finest_cells(
    levels: list[np.ndarray], n_rows: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each row's combination of all fields, and each combination's levels."""
    cell = cross(levels) if levels else np.zeros(n_rows, dtype=np.intp)
    cells, cell = unique_inverse(cell, int(cell.max()) + 1)
    example = np.empty(len(cells), dtype=np.intp)
    example[cell] = np.arange(n_rows)
    return cell, [level.take(example) for level in levels]
