"""One smooth curve for all rows: Platt's line plus a correction.

The curve is piecewise linear in the logit, with these heights at its quantile knots::

    height[k] = shift + slope * x[k] + step[1] + ... + step[k]
    step[k] ~ Normal(0, prior_sd**2 * interval[k])

That is a Bayesian P-spline with a first-order random walk (Lang and Brezger, "Bayesian
P-Splines", 2004). Instead of sampling ``prior_sd``, the fits under several values of
it are averaged by their marginal likelihood, in Laplace's approximation.
"""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtri

from skcalib._fit.histogram import Histogram
from skcalib._fit.platt import fit_platt
from skcalib._fit.stand_ins import find_stand_ins
from skcalib._math.newton import minimize
from skcalib._model.curves import Curves, Knots, interpolate

#: Where the knots stand, as quantiles of the score: evenly, and closer in the tails.
KNOT_QUANTILES = np.array(
    [0.002, 0.01, 0.025, *np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.998]
)
#: Prior standard deviations of the correction's change over all the knots, in logits.
PRIOR_SDS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8)
#: No segment is flatter than this share of Platt's slope, so none ties its scores.
MIN_SLOPE = 0.02
#: Prior standard deviation of the slope per standard deviation of the score. It is
#: wide, and only matters where a few rows are separable.
SLOPE_PRIOR_SD = 10.0
#: Beyond the scores seen, Platt's slope holds for this many logits of output. After
#: that it is at most 1, so that a steep curve does not saturate and tie its scores.
LINE_REACH = 8.0
#: A fitted curve differs from a simpler one if a chi-squared test with this many
#: degrees of freedom says so, at this level. A higher level keeps more curves that are
#: only noise.
CURVE_PARAMETERS, CURVE_SIGNIFICANCE = 3, 0.01


def fit_global_curve(histogram: Histogram) -> Knots:
    """Fit a smooth curve to the real scores, and give each stand-in its own rate."""
    stand_ins = find_stand_ins(histogram)
    x, y = stand_ins.insert(fit_smooth_curve(stand_ins.real))
    return x, y - histogram.offset


def fit_smooth_curve(histogram: Histogram) -> Knots:
    """Fit a strictly increasing curve that bends as much as the evidence supports."""
    slope, shift, _ = fit_platt(histogram)
    x = histogram.quantiles(KNOT_QUANTILES)
    if len(x) < 2:
        x = histogram.quantiles(np.array([0.0, 1.0]))
    if len(x) < 2:
        x = np.append(x, x + max(1.0, abs(x[0])))
        return x, slope * x + shift

    score, weight, observed = histogram.pooled(1000)
    basis, y, family = _basis(score, x), observed / weight, histogram.family
    line = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    # A step's variance follows both the share of the rows and the share of the range
    # that its segment covers, so the curve may bend among dense rows and across a gap.
    interval = (1 / (len(x) - 1) + np.diff(x) / np.ptp(x)) / 2
    walk = np.tri(len(x), len(x) - 1, -1) * np.sqrt(interval)
    precision = np.array([1e-6, SLOPE_PRIOR_SD**-2, *np.ones(len(x) - 1)])
    # The parameters are the line's two, then the steps in units of their prior.
    theta = np.zeros(len(precision))
    theta[0] = family.best_constant(y, weight)
    fits, evidence = [], []
    for prior_sd in (0, *PRIOR_SDS):
        to_heights = np.hstack([line, prior_sd * walk])
        design = basis @ to_heights

        def objective(
            theta: np.ndarray, design: np.ndarray = design
        ) -> tuple[float, np.ndarray, np.ndarray]:
            loss, gradient, by_row = family.loss_terms(design @ theta, y, weight)
            hessian = (design.T * by_row) @ design + np.diag(precision)
            prior = precision * theta
            return loss + prior @ theta / 2, gradient @ design + prior, hessian

        theta, loss, hessian = minimize(objective, theta, 1e-9 + 1e-13 * weight.sum())
        fits.append(to_heights @ theta)
        evidence.append(-loss - np.linalg.slogdet(hessian)[1] / 2)
        # The next prior is twice as wide, so halved steps start it at the same curve.
        theta = np.append(theta[:2], theta[2:] / 2)

    # Half of the prior belief is that a straight line is right.
    log_odds = np.array(evidence) - np.log([1, *[len(PRIOR_SDS)] * len(PRIOR_SDS)])
    heights = np.average(fits, axis=0, weights=np.exp(log_odds - log_odds.max()))
    least = MIN_SLOPE * min(slope, max(np.ptp(heights), 1e-4) / np.ptp(x))
    heights = make_increasing(x, heights, np.abs(basis).T @ weight, least)
    return _extend((x, heights), histogram.score[0], histogram.score[-1], slope)


def supported_share(
    histogram: Histogram, fitted: Curves, simpler: Curves, n_tests: int = 1
) -> float:
    """Return how much of a curve's departure from a simpler one the rows support.

    That is ``1 - critical value / likelihood-ratio statistic``, and 0 if the test does
    not reject. Its level is shared among ``n_tests`` curves. A curve that forecasts a
    new level departs by fitting the past worse, which counts too.
    """
    score, weight = histogram.score, histogram.weight
    y, offset = histogram.observed / weight, histogram.offset
    loss, simpler_loss = (
        histogram.family.loss_terms(curves.apply(score) + offset, y, weight)[0]
        for curves in (fitted, simpler)
    )
    critical = chdtri(CURVE_PARAMETERS, CURVE_SIGNIFICANCE / n_tests)
    return float(1 - critical / max(2 * abs(simpler_loss - loss), critical))


def _extend(knots: Knots, low: float, high: float, slope: float) -> Knots:
    """Carry a curve on with Platt's ``slope``, beyond the scores that were seen.

    The outermost segments rest on few rows, so their own slopes are mostly noise.
    """
    margin = 0.01 * (high - low)
    x = np.r_[low - margin, knots[0], high + margin]
    y = interpolate(knots, x)
    span = max(1, high - low)
    steps = np.array([LINE_REACH / slope if slope > 1 else span, span])
    run, rise = np.cumsum(steps), np.cumsum(steps * [slope, min(slope, 1)])
    return (
        np.r_[x[0] - run[::-1], x, x[-1] + run],
        np.r_[y[0] - rise[::-1], y, y[-1] + rise],
    )


def make_increasing(
    x: np.ndarray, y: np.ndarray, weight: np.ndarray, min_slope: float
) -> np.ndarray:
    """Return the nearest heights whose slope is everywhere at least ``min_slope``."""
    ramp = min_slope * (x - x[0])
    return np.asarray(isotonic_regression(y - ramp, weights=weight).x + ramp)


def _basis(score: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Write each score as a mix of the two knots of its segment."""
    left = np.searchsorted(x[1:-1], score, side="right")
    share = (score - x[left]) / np.diff(x)[left]
    basis = np.zeros((len(score), len(x)))
    basis[np.arange(len(score)), left] = 1 - share
    basis[np.arange(len(score)), left + 1] = share
    return basis
