"""Measures of a whole log, with no bins or groups."""

import math

import numpy as np
from sklearn.utils import check_random_state

from skcalib._base.parameters import check_number
from skcalib._data.frames import VectorLike
from skcalib._math.view_error import sampled_view_error
from skcalib.metrics._inputs import Sample
from skcalib.metrics._loss import over_entropy, row_log_loss
from skcalib.metrics._outcomes import check_sample, read_model
from skcalib.metrics._types import Label

#: The most rows into which sampled views unpack an aggregated log.
MAX_UNPACKED_ROWS = 50_000_000


def pcoc(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
    kind: str = "auto",
) -> float:
    r"""Return predicted clicks over observed clicks, :math:`\sum p / \sum y`.

    Errors of opposite sign cancel, so a PCOC of 1 does not prove calibration.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks, or non-negative values.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click or the output of ``predict_proba``, or
        the predicted values.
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
        1 is best, and more is over-prediction. With no clicks it is infinite,
        unless none were predicted.

    Examples
    --------
    >>> from skcalib.metrics import pcoc
    >>> pcoc([0, 0, 0, 1], [0.25, 0.25, 0.5, 0.5])
    1.5
    >>> pcoc([0, 0, 12.5, 37.5], [5, 5, 10, 20])
    0.8
    """
    sample, p = read_model(y_true, y_prob, sample_weight, pos_label, kind)
    sums = [(weight @ p, weight @ y) for y, weight, p in sample.blocks(p)]
    expected, observed = map(float, np.sum(sums, axis=0))
    return expected / observed if observed else math.inf if expected else 1.0


def normalized_entropy(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
) -> float:
    """Return the log loss, divided by that of always predicting the click rate.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click, or the output of ``predict_proba``.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Returns
    -------
    float
        Lower is better, and above 1 is worse than a constant. It is infinite if
        all labels are the same.

    References
    ----------
    He et al., "Practical Lessons from Predicting Clicks on Ads at Facebook", 2014.

    Examples
    --------
    >>> from skcalib.metrics import normalized_entropy
    >>> round(normalized_entropy([0, 0, 0, 1], [0.1, 0.1, 0.2, 0.6]), 3)
    0.42
    """
    sample = check_sample(y_true, sample_weight, pos_label)
    sums = [
        (weight @ row_log_loss(y, p), weight @ y, weight @ (1 - y))
        for y, weight, p in sample.blocks(sample.probabilities(y_prob))
    ]
    loss, *class_totals = np.sum(sums, axis=0)
    return over_entropy(loss / sum(class_totals), np.array(class_totals))


def mdce(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    bin_size: float = 1000,
    n_views: int | None = None,
    random_state: int | np.random.RandomState | None = None,
    sample_weight: VectorLike | None = None,
    pos_label: Label | None = None,
) -> float:
    r"""Return the multi-view calibration error of MBCT, also called MVCE.

    A view shuffles the rows, cuts them into equal bins, and takes the mean of
    :math:`|\bar p - \bar y|` over the bins. MDCE is the root mean square of the views.

    It depends only on the overall bias and the variance of the residuals. A
    perfect model scores above 0, and errors by segment barely move it: use
    :func:`field_ece` or :func:`calibration_report` for those.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The clicks.
    y_prob : array-like of shape (n_samples,) or (n_samples, 2)
        The predicted probability of a click, or the output of ``predict_proba``.
    bin_size : float, default=1000
        The least number of observations in a bin. Those left over are spread over
        the bins.
    n_views : int, default=None
        How many views to draw. None gives the expected value of a view in closed
        form, which takes a bin's mean residual to be normal.
    random_state : int, RandomState instance or None, default=None
        Seeds the views.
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
    Huang et al., "MBCT: Tree-Based Feature-Aware Binning for Individual Uncertainty
    Calibration", WWW 2022.

    Examples
    --------
    >>> from skcalib.metrics import mdce
    >>> clicked = [1] * 1000 + [0] * 9000
    >>> round(mdce(clicked, [0.1] * 10_000), 4), round(mdce(clicked, [0.2] * 10_000), 4)
    (0.0072, 0.1)
    """
    check_number(bin_size, "bin_size", 1)
    sample = check_sample(y_true, sample_weight, pos_label)
    p = sample.probabilities(y_prob)
    # A bin's size is an effective number of observations, in any unit of weight.
    sample = sample.with_evidence([p])
    weight, importance = sample.weight, sample.importance
    n_rows = weight.sum()
    if importance is not None:
        n_rows *= n_rows / (weight @ importance)
    n_bins = max(1, int(n_rows / bin_size + 1e-9))
    if n_views is None:
        return _expected_view_error(sample, p, n_rows, n_bins)
    check_number(n_views, "n_views", 1, integer=True)
    count = sample.count
    if count.sum() > max(MAX_UNPACKED_ROWS, len(weight)):
        raise ValueError(
            f"sample_weight stands for {n_rows:.3g} rows, and sampled views "
            f"shuffle at most {MAX_UNPACKED_ROWS:,}. Use n_views=None."
        )
    # The rows that a weight stands for fall into different bins.
    copies = np.ceil(count - 1e-9).clip(1).astype(np.intp)
    residual, weight = (p - sample.y).repeat(copies), (weight / copies).repeat(copies)
    rng = check_random_state(random_state)
    shuffles = (rng.permutation(len(weight)) for _ in range(n_views))
    return sampled_view_error(residual, weight, shuffles, n_bins)


def _expected_view_error(
    sample: Sample, p: np.ndarray, n_rows: float, n_bins: int
) -> float:
    """Return the mean absolute residual of a random bin, taking it to be normal."""
    sums = [
        (weight.sum(), weight @ (p - y), weight @ (p - y) ** 2)
        for y, weight, p in sample.blocks(p)
    ]
    total, residuals, squares = map(float, np.sum(sums, axis=0))
    bias = abs(residuals / total)
    if n_bins == 1 or (variance := squares / total - bias**2) <= 0:
        return bias
    # A bin is drawn without replacement, which takes 1 / n_bins off its variance.
    noise = math.sqrt(variance * (n_bins - 1) / (n_rows - 1))
    z = bias / noise / math.sqrt(2)
    return noise * math.sqrt(2 / math.pi) * math.exp(-z * z) + bias * math.erf(z)
