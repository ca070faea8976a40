"""Temperature scaling of three or more classes.

The model is ``softmax(slope * log(p + smoothing) + shift)``, fitted by maximum
likelihood (Guo et al., "On Calibration of Modern Neural Networks", 2017). The paper has
no ``smoothing``. It learns what a probability of exactly 0 means, such as a class that
no tree voted for, and is 0 unless the lowest score is tied.

A whole row may be a stand-in too, such as "class 0 for certain" after a timeout. Those
are found by the two-class model of ``stand_ins``, applied to the top class.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import chdtrc, expit

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.histogram import MIDDLE_BIN, Axis, Histogram, score_histogram
from skcalib._fit.platt import INTERCEPT_SIGNIFICANCE, MAX_SHARPNESS, MIN_SHARPNESS
from skcalib._fit.stand_ins import find_stand_ins
from skcalib._math.link import to_log
from skcalib._math.newton import minimize
from skcalib._math.sums import Keyed
from skcalib._model.maps import SoftmaxMap, smooth_logits

#: The prior precision of a class's intercept, which keeps an absent class finite.
SHIFT_PRECISION = 0.01
#: The range in which the logarithm of the smoothing is sought, and how finely.
LOG_SMOOTHING_BOUNDS, LOG_SMOOTHING_TOLERANCE = (-40.0, 0.0), 0.05
#: The prior on the smoothing counts as this many rows whose own class scored 0. It
#: keeps a zero from meaning "never" where no such row was seen.
PRIOR_ZEROS = 0.5
#: A lowest score other than 0 is tried as a floor if this share of the rows has it.
#: The search takes about ten fits, which untied scores are spared.
MIN_TIED_SHARE = 0.001
#: A gain in log-likelihood that one parameter rarely makes by chance.
CLEAR_GAIN = 4.0
#: Misleading stand-ins weigh this share of the other rows at most. More would predict
#: them better, and bend the fit for all the others.
STAND_IN_SHARE = 0.001


class _Fit(NamedTuple):
    map: SoftmaxMap
    loss: float
    bounded: bool


def fit_softmax(
    source: RowSource, n_classes: int, intercept: bool | None
) -> tuple[SoftmaxMap, bool]:
    """Fit a positive slope, and shifts if ``intercept``: with None, if they are needed.

    Also returns whether the slope stopped at its lower bound.
    """
    # The priors count in observations, so the weights must too, whatever their unit.
    (sums,) = source.sum(_weight_moments)
    total, squares = sums["weight"].item(), sums["weight_importance"].item()
    if total != squares:
        source.advance(partial(_scale_weights, total / squares))
    _limit_stand_ins(source)
    (lowest,) = source.sum(_lowest_scores)
    weight = lowest["weight"]
    has_zeros = lowest.keys[0] == Axis().bin_of(to_log(np.zeros(1)))[0]
    is_tied = weight[0] > max(1, MIN_TIED_SHARE * weight.sum())

    def fit(with_shifts: bool) -> _Fit:
        plain = _fit_line(source, n_classes, with_shifts, 0.0)
        if not (has_zeros or is_tied):
            return plain
        smoothed = _fit_smoothing(source, n_classes, with_shifts)
        # An exact 0 is smoothed unless that is clearly worse. Any other tie may be a
        # real score, and is smoothed only if that is clearly better.
        gain = plain.loss - smoothed.loss
        return smoothed if gain > (-CLEAR_GAIN if has_zeros else CLEAR_GAIN) else plain

    best = fit(bool(intercept))
    if intercept is None and _levels_are_wrong(source, best.map):
        best = fit(True)
    return best.map, best.bounded


def _limit_stand_ins(source: RowSource) -> None:
    """Cut the weight of stand-ins that are surer than most rows, yet more wrong."""
    stand_ins = find_stand_ins(score_histogram(source, _top_class))
    real, found = stand_ins.real, stand_ins.found
    is_surer = found.score > real.quantiles(np.array([0.5]))
    is_worse = expit(stand_ins.logit) < real.observed.sum() / real.weight.sum()
    misleading = found[is_surer & is_worse]
    allowed = STAND_IN_SHARE * real.weight.sum()
    if misleading.weight.sum() > allowed:
        source.advance(
            partial(_scale_bins, misleading, allowed / misleading.weight.sum())
        )


def _top_class(rows: Rows) -> Rows:
    """View each row as binary: the lead of its top class, and whether that is right."""
    top = np.arange(len(rows.y)), rows.score.argmax(axis=1)
    others = rows.score.copy()
    others[top] = -np.inf
    lead = rows.score[top] - others.max(axis=1)
    return replace(rows, score=lead, y=(top[1] == rows.y).astype(np.float64))


def _scale_bins(histogram: Histogram, factor: float, rows: Rows) -> Rows:
    inside = np.isin(histogram.axis.bin_of(_top_class(rows).score), histogram.bins)
    return _scale_weights(np.where(inside, factor, 1), rows)


def _fit_smoothing(source: RowSource, n_classes: int, intercept: bool) -> _Fit:
    """Find the most probable smoothing, with the slope and shifts fitted for each."""
    fits: dict[float, _Fit] = {}

    def profile(log_smoothing: float) -> float:
        fitted = _fit_line(source, n_classes, intercept, float(np.exp(log_smoothing)))
        fits[log_smoothing] = fitted
        return fitted.loss - PRIOR_ZEROS * log_smoothing

    options = {"xatol": LOG_SMOOTHING_TOLERANCE}
    best = minimize_scalar(profile, bounds=LOG_SMOOTHING_BOUNDS, options=options)
    return fits[best.x]


def _fit_line(
    source: RowSource, n_classes: int, intercept: bool, smoothing: float
) -> _Fit:
    """Fit the slope and any shifts, at a given smoothing."""
    source.advance(partial(_below_top, smoothing))
    (sums,) = source.sum(_gap_moments)
    weight, square = sums["weight"].item(), sums["gap_squared"].item()
    gap_size = float(np.sqrt(square / weight / n_classes))
    size = 1 + n_classes * intercept
    precision = np.append(0, np.full(size - 1, SHIFT_PRECISION))

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        loss, gradient, hessian = (
            sums["total"] for sums in source.sum(partial(_terms, theta[0], theta[1:]))
        )
        hessian = hessian.reshape(size, size) + np.diag(precision)
        prior = precision * theta
        return loss.item() + prior @ theta / 2, gradient + prior, hessian

    def given_slope(shift: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        loss, gradient, hessian = objective(np.append(slope, shift))
        return loss, gradient[1:], hessian[1:, 1:]

    theta, tolerance = np.append(1.0, np.zeros(size - 1)), 1e-8 * weight
    loss = weight * np.log(n_classes)
    if gap_size:
        theta[0] = min(1, 20 / gap_size)
        theta, loss, _ = minimize(objective, theta, tolerance)
    lowest = MIN_SHARPNESS / max(1, gap_size)
    slope = float(np.clip(theta[0], lowest, MAX_SHARPNESS / (gap_size or 1)))
    shift = theta[1:] if intercept else np.zeros(n_classes)
    if intercept and (slope != theta[0] or not gap_size):
        shift, loss, _ = minimize(given_slope, shift, tolerance)
    fitted = SoftmaxMap(slope, shift - shift.mean(), smoothing)
    return _Fit(fitted, loss, bool(theta[0] < lowest))


def _levels_are_wrong(source: RowSource, fitted: SoftmaxMap) -> bool:
    """Compare each class's count with the expected one, by a chi-squared test."""
    (sums,) = source.sum(partial(_class_residuals, fitted))
    residual, variance = sums["residual"], sums["variance"]
    # The added row keeps one case of a very rare class from deciding the test.
    statistic = (residual**2 / (variance + 1)).sum()
    return bool(chdtrc(len(residual), statistic) < INTERCEPT_SIGNIFICANCE)


def _totals(*arrays: np.ndarray | float) -> list[Keyed]:
    return [Keyed.totals(total=np.ravel(array)) for array in arrays]


def _weight_moments(rows: Rows) -> list[Keyed]:
    weight = rows.weights()
    squares = weight * rows.importances()
    return [Keyed.totals(weight=weight.sum(), weight_importance=squares.sum())]


def _scale_weights(factor: float | np.ndarray, rows: Rows) -> Rows:
    weight, importance = factor * rows.weights(), factor * rows.importances()
    return replace(rows, weight=weight, importance=importance)


def _lowest_scores(rows: Rows) -> list[Keyed]:
    """Count the rows by their lowest score, in fine bins."""
    bins = Axis().bin_of(rows.score.min(axis=1))
    return [Keyed(bins, 2 * MIDDLE_BIN, {"weight": rows.weight})]


def _below_top(smoothing: float, rows: Rows) -> Rows:
    """Keep each logit's gap to the row's largest, whose exponential cannot overflow."""
    logits = smooth_logits(rows.score, smoothing)
    return rows.with_state(gap=logits - logits.max(axis=1, keepdims=True))


def _gap_moments(rows: Rows) -> list[Keyed]:
    gap, weight = rows.state["gap"], rows.weights()
    squared = weight @ np.einsum("ij,ij->i", gap, gap)
    return [Keyed.totals(weight=weight.sum(), gap_squared=squared)]


def _class_residuals(fitted: SoftmaxMap, rows: Rows) -> list[Keyed]:
    """Sum each class's observed less expected count, and the variance of that."""
    p, weight = fitted.apply(rows.score), rows.weights()
    residual = -p
    residual[np.arange(len(p)), rows.y] += 1
    variance = (weight * rows.importances()) @ residual**2
    return [Keyed.totals(residual=weight @ residual, variance=variance)]


def _terms(slope: float, shift: np.ndarray, rows: Rows) -> list[Keyed]:
    """Sum the loss, gradient and Hessian, in the slope and then in any shifts."""
    gap, n_rows = rows.state["gap"], len(rows.y)
    weight, label = rows.weights(), (np.arange(n_rows), rows.y)
    odds = slope * gap
    if len(shift):
        odds += shift
    if len(shift) or slope < 0:
        odds -= odds.max(axis=1, keepdims=True)
    own = odds[label]
    np.exp(odds, out=odds)
    total, moment = odds.sum(axis=1), odds * gap
    mean = moment.sum(axis=1) / total
    variance = np.einsum("ij,ij->i", moment, gap) / total - mean**2
    loss, gradient = weight @ (np.log(total) - own), weight @ (mean - gap[label])
    if not len(shift):
        return _totals(loss, gradient, weight @ variance)
    p = odds / total[:, None]
    expected, cross = weight @ p, weight @ (p * (gap - mean[:, None]))
    block = np.diag(expected) - (p.T * weight) @ p
    hessian = np.block([[weight @ variance, cross], [cross[:, None], block]])
    observed = np.bincount(rows.y, weight, len(shift))
    return _totals(loss, np.append(gradient, expected - observed), hessian)
