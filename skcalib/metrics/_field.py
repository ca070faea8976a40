"""Calibration errors over the values of a field."""

import numpy as np

from skcalib._base.parameters import check_number
from skcalib._data.frames import VectorLike
from skcalib.metrics._outcomes import read_model
from skcalib.metrics._types import Columns, Label


def field_ece(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    groups: Columns,
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
    kind: str = "auto",
) -> float:
    r"""Return the mean gap between predicted and observed rates over a field's values.

    .. math:: \frac1n \sum_z \Big| \sum_{i \in z} (y_i - p_i) \Big|

    Small groups add noise to it, so compare models only on the same rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks, or non-negative values.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click or the output of ``predict_proba``, or
        the predicted values.
    groups : array-like of shape (n_samples,), dataframe or dict of columns
        Each row's group. Several columns give a group for each combination.
        Fractions are cut at their deciles, and so are numbers and dates that hardly
        repeat, such as a timestamp.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    pos_label : label, default=None
        The label of a click. String labels need it.
    kind : {"auto", "probability", "value"}, default="auto"
        Whether ``y_true`` holds clicks, or values such as revenue. ``"auto"`` takes it
        for values if it has a fraction or more than two distinct numbers.

    Returns
    -------
    float
        Lower is better.

    References
    ----------
    Pan et al., "Field-aware Calibration", WWW 2020.

    Examples
    --------
    >>> from skcalib.metrics import field_ece
    >>> site = ["a", "a", "b", "b"]
    >>> round(field_ece([1, 0, 0, 0], [0.3, 0.3, 0.1, 0.1], groups=site), 4)
    0.15
    """
    sample, p = read_model(y_true, y_prob, sample_weight, pos_label, kind)
    return sample.mean_absolute_gap(p, sample.groups(groups))


def field_rce(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    groups: Columns,
    epsilon: float = 0.01,
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
    kind: str = "auto",
) -> float:
    r"""Return the mean relative calibration error over a field's values.

    .. math:: \frac1n \sum_z n_z
        \frac{|\sum_{i \in z} (y_i - p_i)|}{\sum_{i \in z} (y_i + \epsilon)}

    This is Pan et al.'s form. Some later papers drop :math:`\epsilon` and the groups
    with no clicks, and their figures are not comparable.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks, or non-negative values.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click or the output of ``predict_proba``, or
        the predicted values.
    groups : array-like of shape (n_samples,), dataframe or dict of columns
        Each row's group. Several columns give a group for each combination.
        Fractions are cut at their deciles, and so are numbers and dates that hardly
        repeat, such as a timestamp.
    epsilon : float, default=0.01
        Added to each row's label. Lower it if the click rate is not well above it.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    pos_label : label, default=None
        The label of a click. String labels need it.
    kind : {"auto", "probability", "value"}, default="auto"
        Whether ``y_true`` holds clicks, or values such as revenue. ``"auto"`` takes it
        for values if it has a fraction or more than two distinct numbers.

    Returns
    -------
    float
        Lower is better.

    References
    ----------
    Pan et al., "Field-aware Calibration", WWW 2020.

    Examples
    --------
    >>> from skcalib.metrics import field_rce
    >>> site = ["a", "a", "b", "b"]
    >>> round(field_rce([1, 0, 0, 0], [0.3, 0.3, 0.1, 0.1], groups=site), 4)
    5.1961
    """
    check_number(epsilon, "epsilon", 0, above=True)
    sample, p = read_model(y_true, y_prob, sample_weight, pos_label, kind)
    rows, observed, expected = sample.totals(p, sample.groups(groups)).values
    error = np.abs(observed - expected) / (observed + epsilon * rows)
    return float(np.average(error, weights=rows))
