"""Calibration errors over the values of a field."""

from typing import Any

import numpy as np

from skcalib._base.parameters import check_number
from skcalib.metrics._inputs import check_sample


def field_ece(
    y_true: Any,
    y_prob: Any,
    *,
    groups: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    r"""Return the mean gap between predicted and observed rates over a field's values.

    .. math:: \frac1n \sum_z \Big| \sum_{i \in z} (y_i - p_i) \Big|

    Small groups add noise to it, so compare models only on the same rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click, or the output of ``predict_proba``.
    groups : array-like of shape (n_samples,), dataframe or dict of columns
        Each row's group. Several columns give a group for each combination.
        Fractions are cut at their deciles, and so are numbers and dates that hardly
        repeat, such as a timestamp.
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
    Pan et al., "Field-aware Calibration", WWW 2020.

    Examples
    --------
    >>> from skcalib.metrics import field_ece
    >>> site = ["a", "a", "b", "b"]
    >>> round(field_ece([1, 0, 0, 0], [0.3, 0.3, 0.1, 0.1], groups=site), 4)
    0.15
    """
    sample = check_sample(y_true, sample_weight, pos_label)
    return sample.mean_absolute_gap(sample.probabilities(y_prob), sample.groups(groups))


def field_rce(
    y_true: Any,
    y_prob: Any,
    *,
    groups: Any,
    epsilon: float = 0.01,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    r"""Return the mean relative calibration error over a field's values.

    .. math:: \frac1n \sum_z n_z
        \frac{|\sum_{i \in z} (y_i - p_i)|}{\sum_{i \in z} (y_i + \epsilon)}

    This is Pan et al.'s form. Some later papers drop :math:`\epsilon` and the groups
    with no clicks, and their figures are not comparable.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click, or the output of ``predict_proba``.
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
    sample = check_sample(y_true, sample_weight, pos_label)
    p = sample.probabilities(y_prob)
    rows, clicks, expected = sample.totals(p, sample.groups(groups)).values
    error = np.abs(clicks - expected) / (clicks + epsilon * rows)
    return float(np.average(error, weights=rows))
