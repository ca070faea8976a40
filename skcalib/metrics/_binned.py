"""Calibration errors over bins of the score."""

import numpy as np

from skcalib._base.parameters import check_choice, check_number
from skcalib._data.frames import VectorLike, as_array
from skcalib._math.ranks import quantile_bins, score_bins
from skcalib._math.sums import sum_by
from skcalib.metrics._inputs import Sample
from skcalib.metrics._outcomes import check_classes, check_sample
from skcalib.metrics._types import Columns, Label


def expected_calibration_error(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    n_bins: int = 10,
    strategy: str = "quantile",
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
) -> float:
    r"""Return the mean gap between predicted and observed rates over score bins.

    .. math:: \mathrm{ECE} = \frac1n \sum_b \Big| \sum_{i \in b} (y_i - p_i) \Big|

    With two classes, :math:`p` is the probability of a click. With more, it is that
    of the top label, and :math:`y` says whether that label is right.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
        The predicted probability of a click, or the output of ``predict_proba``.
    n_bins : int, default=10
        The number of bins.
    strategy : {"quantile", "uniform"}, default="quantile"
        Bins of equal weight, which keep tied scores together, or of equal width.
        Rare clicks need the former: equal widths put them all in one bin.
    labels : array-like of shape (n_classes,), default=None
        The class of each column of a multiclass ``y_prob``. By default they are
        the sorted labels of ``y_true``, or 0, 1, ... if it lacks some.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Returns
    -------
    float
        Lower is better.

    References
    ----------
    Naeini et al., "Obtaining Well Calibrated Probabilities Using Bayesian Binning",
    AAAI 2015.

    Examples
    --------
    >>> from skcalib.metrics import expected_calibration_error
    >>> expected_calibration_error([0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5], n_bins=2)
    0.375
    """
    check_number(n_bins, "n_bins", 1, integer=True)
    check_choice(strategy, "strategy", ["quantile", "uniform"])
    y_prob = as_array(y_prob)
    if y_prob.ndim == 2 and y_prob.shape[1] > 2:
        sample = check_classes(y_true, sample_weight, y_prob.shape[1], labels)
        sample, p = sample.top_label(sample.predictions(y_prob))
    else:
        sample = check_sample(y_true, sample_weight, pos_label)
        p = sample.probabilities(y_prob)
    bins = score_bins(p, sample.weight, n_bins, strategy)
    return sample.mean_absolute_gap(p, bins)


def cal_n(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    n_bins: int = 10,
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
) -> float:
    r"""Return Cal-N, the root mean square relative error over N bins of the score.

    A bin's error is :math:`\max(\mathrm{PCOC}, 1 / \mathrm{PCOC}) - 1`. The bins
    have equal weight. Where tied scores make them unequal, each counts by its weight.

    A bin with no clicks would have an infinite error. It is given half a click, or
    its expected clicks if those are fewer.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click, or the output of ``predict_proba``.
    n_bins : int, default=10
        N, the number of bins.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Returns
    -------
    float
        Lower is better.

    References
    ----------
    Deng et al., "Calibrating User Response Predictions in Online Advertising", 2020.

    Examples
    --------
    Errors that cancel in the PCOC show in Cal-2:

    >>> from skcalib.metrics import cal_n, pcoc
    >>> clicked, pctr = [1, 1, 0, 0, 0, 1, 1, 1, 0, 0], [0.2] * 5 + [0.8] * 5
    >>> round(pcoc(clicked, pctr), 4), round(cal_n(clicked, pctr, n_bins=2), 4)
    (1.0, 0.7454)
    """
    sample = check_sample(y_true, sample_weight, pos_label)
    check_number(n_bins, "n_bins", 1, integer=True)
    p = sample.probabilities(y_prob)
    cells = sample.totals(p, quantile_bins(p, sample.weight, n_bins))
    return _mean_cal_n(sample, [p], np.zeros_like(cells.keys), cells.values)


def gc_n(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    groups: Columns,
    n_bins: int = 10,
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
) -> float:
    """Return GC-N, the mean of each group's :func:`cal_n`, weighted by its rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click, or the output of ``predict_proba``.
    groups : array-like of shape (n_samples,), dataframe or dict of columns
        Each row's group. Several columns give a group for each combination, and
        quantities are cut at their deciles: see :ref:`guide-fields`.
    n_bins : int, default=10
        N, the number of bins within each group.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Returns
    -------
    float
        Lower is better. Bins with few clicks add noise to it, so keep N small
        where the groups are.

    References
    ----------
    Deng et al., "Calibrating User Response Predictions in Online Advertising", 2020.

    Examples
    --------
    >>> from skcalib.metrics import gc_n
    >>> gc_n([1, 0, 1, 0], [0.5, 0.5, 0.25, 0.25], groups=["a", "a", "b", "b"])
    0.5
    """
    sample = check_sample(y_true, sample_weight, pos_label)
    check_number(n_bins, "n_bins", 1, integer=True)
    p, group = sample.probabilities(y_prob), sample.groups(groups)
    parts = [_by_bin(n_bins, *block) for block in sample.blocks(p, group, group=group)]
    owners, totals = (np.concatenate(part, -1) for part in zip(*parts, strict=True))
    return _mean_cal_n(sample, [p, group], owners, totals)


def _by_bin(
    n_bins: int, y: np.ndarray, weight: np.ndarray, p: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the group of each bin, and its rows, clicks and expected clicks."""
    group = group - (first := group.min())
    bins = quantile_bins(p, weight, n_bins, group if group.any() else None)
    cells = sum_by(group * n_bins + bins, [weight, weight * y, weight * p])
    return first + cells.keys // n_bins, cells.values


def _weight_of_a_click(sample: Sample) -> float:
    """Return the mean weight of one observed click, or of any row if there is none."""
    if sample.importance is None:
        return 1.0
    rows = sample.y > 0 if sample.y.any() else slice(None)
    return float(sample.weight[rows].sum() / sample.count[rows].sum())


def _mean_cal_n(
    sample: Sample, columns: list[np.ndarray], owner: np.ndarray, totals: np.ndarray
) -> float:
    """Take the rows' scores and any groups, then each bin's group and totals."""
    rows, clicks, expected = totals
    if not clicks.all():
        half_click = _weight_of_a_click(sample.with_evidence(columns)) / 2
        clicks = np.where(clicks > 0, clicks, np.minimum(expected, half_click))
    gap, least = np.abs(clicks - expected), np.minimum(clicks, expected)
    with np.errstate(divide="ignore", over="ignore"):
        squared = (gap / np.where(gap > 0, least, 1)) ** 2
    group_rows, group_squared = (np.bincount(owner, s) for s in (rows, rows * squared))
    return float(np.sqrt(group_rows * group_squared).sum() / rows.sum())
