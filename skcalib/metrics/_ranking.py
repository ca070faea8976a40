"""Ranking quality within groups, such as users or auctions."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from skcalib._base.parameters import check_choice
from skcalib._data.frames import VectorLike
from skcalib._math.ranks import centred_ranks
from skcalib.metrics._outcomes import check_sample
from skcalib.metrics._types import Columns, Label


def group_auc(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    groups: Columns,
    group_weight: str = "impressions",
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
) -> float:
    """Return GAUC, the weighted mean of each group's ROC AUC.

    Tied scores get half credit, and groups with one class are left out. Grouped by
    position it is DPIN's PAUC, which gives no credit for knowing the position.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        Scores on any scale, or the output of ``predict_proba``.
    groups : array-like of shape (n_samples,), dataframe or dict of columns
        Each row's group. Several columns give a group for each combination.
    group_weight : {"impressions", "clicks", "uniform"}, default="impressions"
        How much each group counts in the mean.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Returns
    -------
    float
        Higher is better, and 0.5 is chance. NaN, with a warning, if no group has
        both classes.

    References
    ----------
    Zhu et al., "Optimized Cost per Click in Taobao Display Advertising", KDD 2017.

    Examples
    --------
    >>> from skcalib.metrics import group_auc
    >>> clicked, pctr = [1, 0, 1, 0, 0, 0], [0.9, 0.1, 0.1, 0.2, 0.3, 0.4]
    >>> user = ["u", "u", "v", "v", "v", "v"]
    >>> round(group_auc(clicked, pctr, groups=user), 4)
    0.3333
    >>> group_auc(clicked, pctr, groups=user, group_weight="uniform")
    0.5
    """
    sample = check_sample(y_true, sample_weight, pos_label)
    score, group = sample.scores(y_prob), sample.groups(groups, cut=False)
    blocks = sample.blocks(score, group, group=group)
    return _mean_auc([concordance(*block) for block in blocks], group_weight)


def ecpm_group_auc(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    groups: Columns,
    bids: VectorLike,
    revenue_weighted: bool = True,
    group_weight: str = "impressions",
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
) -> float:
    r"""Return how well eCPM, the bid times the probability, ranks within groups.

    With revenue :math:`c = y \cdot \mathrm{bid}`, each pair of a group's rows counts
    by :math:`|c_i - c_j|`. The group's score is the share of that total which eCPM
    puts in the right order, with half credit for ties. Groups whose rows all earn
    the same are left out.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click, or the output of ``predict_proba``.
    groups : array-like of shape (n_samples,), dataframe or dict of columns
        Each row's group. Several columns give a group for each combination.
    bids : array-like of shape (n_samples,)
        What a click on each row earns.
    revenue_weighted : bool, default=True
        If False, return :func:`group_auc` with eCPM as the score. That form does
        not reward calibration: dividing the true rate by the bid maximises it.
    group_weight : {"impressions", "clicks", "uniform"}, default="impressions"
        How much each group counts in the mean.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Returns
    -------
    float
        Higher is better, and 0.5 is chance. NaN, with a warning, if every group
        is left out.

    Examples
    --------
    The click that eCPM ranks first earns three times the one that it ranks last:

    >>> from skcalib.metrics import ecpm_group_auc
    >>> auction = {"groups": [7, 7, 7], "bids": [3, 1, 1]}
    >>> round(ecpm_group_auc([1, 0, 1], [0.2, 0.3, 0.1], **auction), 4)
    0.8333
    """
    sample = check_sample(y_true, sample_weight, pos_label)
    bid = sample.numbers(bids, "bids", low=0)
    p, group = sample.probabilities(y_prob), sample.groups(groups, cut=False)
    blocks = sample.blocks(p, group, bid, group=group)
    parts = [
        concordance(y, weight, bid * p, group, bid * y if revenue_weighted else None)
        for y, weight, p, group, bid in blocks
    ]
    return _mean_auc(parts, group_weight)


class Concordance(NamedTuple):
    """The AUC of each group whose outcomes differ, and its weighted totals."""

    auc: np.ndarray
    impressions: np.ndarray
    clicks: np.ndarray


def concordance(
    y: np.ndarray,
    weight: np.ndarray,
    score: np.ndarray,
    group: np.ndarray,
    revenue: np.ndarray | None = None,
) -> Concordance:
    """Compare the pairs of each group, weighted by revenue or else by the click.

    Summed over pairs, the gain in the right order less that in the wrong order is
    the sum over rows of gain times centred rank. So no pair is ever formed.
    """
    group, gain = group - group.min(), weight * y
    clicks, others = np.bincount(group, gain), np.bincount(group, weight - gain)
    if revenue is None:
        best = clicks * others
    else:
        gain = weight * revenue
        best = np.bincount(group, gain * centred_ranks(revenue, weight, group))
    net = np.bincount(group, gain * centred_ranks(score, weight, group))
    ranked = best > 0
    auc = ((1 + net[ranked] / best[ranked]) / 2).clip(0, 1)
    return Concordance(auc, (clicks + others)[ranked], clicks[ranked])


def _mean_auc(parts: list[Concordance], group_weight: str) -> float:
    check_choice(group_weight, "group_weight", ["impressions", "clicks", "uniform"])
    auc, impressions, clicks = np.concatenate(parts, axis=1)
    if not len(auc):
        message = "No group has rows with different outcomes, so its AUC is undefined."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return math.nan
    sizes = {"impressions": impressions, "clicks": clicks, "uniform": None}
    return float(np.average(auc, weights=sizes[group_weight]))
