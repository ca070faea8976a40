r"""Estimate drifting coefficients from sums that decay at several rates.

For each half-life, a coefficient keeps the two sums of a Newton step: the Hessian
``H``, and ``G``, the gradient at zero, so that ``G / H`` is its estimate over that
memory. The differences between neighbouring memories divide the past into bands of
age, from 0, the newest, to K, the oldest. The coefficient takes a random step from
each band to the next newer one::

    theta[K] ~ Normal(0, v[K])
    theta[k] ~ Normal(theta[k + 1], v[k])
    G[k] / H[k] ~ Normal(theta[k], 1 / H[k])

This is the local level model (Durbin and Koopman, 2012, chapter 2) on a logarithmic
axis of age, and a two-pass Kalman smoother solves it. The posterior mean of a step is
a *component*: the part of the coefficient that is about as old as its band. Their sum
is the coefficient now. The cells of a term share the prior variances ``v``, which
maximise the marginal likelihood, so a band in which nothing changed gets none.

A steady drift moves too little within a short band to be noticed there. So a term also
has a *volatility*, the variance that it has lately gained for each unit of ``H``, and
as in a random walk ``volatility * H[k]`` is added to each ``v[k]`` but the oldest.

Arrays have the shape (memories, cells), with the longest memory last.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

#: The half-lives of "auto", in rows.
HALF_LIVES = 64.0 * 4.0 ** np.array([0, 1, 2, 3, 4, 5, 6, 7, 9, 11])
#: A prior variance is set this many standard errors below its estimate. More leaves a
#: calibrated stream more alone, and follows a small drift later.
CAUTION = 3.0
#: The chi-square at which newer rows contradict each band. Less follows a change
#: sooner, and more often takes noise for one, which costs more the more rows the band
#: holds. The two newest are left out, since a restless stream always refutes them.
REFUTED = {2: 1.5, 3: 1.5, 4: 3.0, 5: 5.0, 6: 5.0, 7: 5.0, 8: 5.0}
#: A prior variance of this size is believed on the evidence of thin cells. More learns
#: rare ids sooner, and more often takes a few lucky clicks for a change.
TYPICAL_VARIANCE = 0.07
#: The volatility is a mean over about this many clicks. More is steadier, and leaves
#: the estimates noisy for longer after a single jump.
VOLATILITY_CLICKS = 500.0
#: Added to a memory's ``H``, so that one of a few clicks implies no great volatility.
FEW_CLICKS = 10.0
#: What a band's variance has beyond this is a jump, which says nothing of a drift.
DRIFT_VARIANCE = 0.03
#: The largest prior variance, which allows steps of about ten in the logit.
LARGEST_VARIANCE = 100.0


class Posterior(NamedTuple):
    """Each cell's components, and the variance of their sum."""

    components: np.ndarray
    variance: np.ndarray


def remaining(age: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return what is left at each age, with a row for each rate."""
    return np.exp2(np.maximum(-rates[:, None] * np.maximum(age, 0), -200))


def smooth(sums: np.ndarray, variances: np.ndarray) -> Posterior:
    """Return the posterior, from ``G`` and ``H`` stacked and the prior variances."""
    (_, hessian), newer = _bands(sums, variances)
    components = np.empty_like(hessian)
    mean, variance = np.zeros((2, hessian.shape[1]))
    for k in reversed(range(len(hessian))):
        gradient, precision = newer[:, k]
        step = variances[k]
        components[k] = step * (gradient - precision * mean) / (1 + precision * step)
        mean += components[k]
        variance += step
        variance /= 1 + hessian[k] * variance
    return Posterior(components, variance)


def fit_variances(
    sums: np.ndarray, variances: np.ndarray, volatility: np.ndarray, term: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Improve the prior variances (memories, terms), given each cell's ``term``.

    The cells are in the order of their terms, and every term has some. Also returns the
    volatility that these sums alone imply for each term. Each band takes two steps of
    Fisher scoring. The oldest goes first, so that what can be explained as lasting is.
    """
    sizes = np.bincount(term)
    by_term = partial(np.add.reduceat, indices=np.cumsum(sizes) - sizes, axis=-1)
    clicks = by_term(sums[1])
    in_band = np.diff(clicks, axis=0, prepend=0)
    # The walk's part is left out of the fit, where it would hide a lasting jump.
    walk = (volatility * in_band).clip(0, DRIFT_VARIANCE)
    walk[-1] = 0
    variances = (variances - walk).clip(0)
    # A step up from an empty band cannot be told from that band's own, older step.
    variances[:-1] *= in_band[1:] > 0
    (gradient, hessian), newer = _bands(sums, variances.repeat(sizes, axis=1))
    mean, variance = np.zeros((2, len(term)))
    for k in reversed(range(len(hessian))):
        squares = (newer[0, k] - newer[1, k] * mean) ** 2
        for _ in range(2):
            total = variance + variances[k].repeat(sizes)
            moments = by_term(_scoring_moments(squares, newer[1, k], total))
            variances[k] = _scoring_step(variances[k], *moments)
        variance += variances[k].repeat(sizes)
        variance /= 1 + hessian[k] * variance
        mean += variance * (gradient[k] - hessian[k] * mean)
    implied = variances.clip(max=DRIFT_VARIANCE) / (clicks + FEW_CLICKS)
    return variances + walk, implied[:-1].max(axis=0, initial=0)


def _scoring_moments(
    squares: np.ndarray, hessian: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Return each cell's share of the arguments of ``_scoring_step``.

    ``squares`` are the squared gradients at the prior's mean, and ``variance`` is the
    prior's.
    """
    shrink = 1 / (1 + hessian * variance)
    precision, shrink_squared = hessian * shrink, shrink * shrink
    # A cell that expects few clicks has heavy tails, and so counts less.
    tails = shrink_squared * shrink
    weight = precision / (precision + tails / 2 + 1e-12)
    expected = weight * precision
    observed = weight * squares * shrink_squared
    return np.array(
        [observed, expected, expected * precision, expected * weight * tails]
    )


def _scoring_step(
    variance: np.ndarray,
    observed: np.ndarray,
    expected: np.ndarray,
    information: np.ndarray,
    kurtosis: np.ndarray,
) -> np.ndarray:
    """Return the variances after a cautious step of Fisher scoring.

    ``observed`` is a weighted sum of squared residuals, and ``expected`` its mean under
    ``variance``. Its own variance is ``2 * information + kurtosis``.
    """
    information, expected = information + 1e-12, expected + 1e-12
    observed = observed / (1 + CAUTION * np.sqrt(2 * information) / expected)
    estimate = variance + (observed - expected) / information
    # Without this, three clicks where one was due could give any variance.
    estimate /= 1 + kurtosis / (information * TYPICAL_VARIANCE) ** 2
    # Scoring overshoots where a few cells are far busier than the others.
    return np.asarray(np.minimum(np.maximum(estimate, variance / 3), LARGEST_VARIANCE))


def align_bands(sums: np.ndarray) -> np.ndarray:
    """Hand a band's rows to the next older one, where the newer rows contradict them.

    After a jump the band then gathers only new rows, and need not wait for the old
    ones to fade. Nothing is lost, since the longest memory keeps every row.
    """
    sums = sums.copy()
    for k in range(min(REFUTED), sums.shape[1] - 1):
        (newer, own), (band, other) = sums[:, k - 1], sums[:, k] - sums[:, k - 1]
        contrast = (newer * other - band * own) ** 2
        refuted = contrast > REFUTED[k] * own * other * (own + other)
        sums[:, k] = np.where(refuted, sums[:, k - 1], sums[:, k])
    return sums


def _bands(sums: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each band's sums, and those with what all newer bands say about it."""
    bands = sums.copy()
    bands[:, 1:] -= sums[:, :-1]
    np.maximum(bands[1], 0, out=bands[1])
    newer = bands.copy()
    for k in range(1, bands.shape[1]):
        newer[:, k] += newer[:, k - 1] / (1 + variances[k - 1] * newer[1, k - 1])
    return bands, newer
