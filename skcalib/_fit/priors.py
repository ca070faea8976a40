"""Posterior levels and slopes of sibling cells, averaged over a grid of priors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, gammaln, logit

#: Prior standard deviations of a cell's level, in logits, and of its slope.
LEVEL_PRIOR_SDS = np.array([0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0])[:, None]
SLOPE_PRIOR_SDS = np.array([0.03, 0.06, 0.12, 0.25, 0.5, 1.0])[:, None]
#: The heavy-tailed priors give this share of the cells a wide prior of their own, which
#: is this row of LEVEL_PRIOR_SDS.
OUTLIER_SHARE, OUTLIER_PRIOR = 0.005, 5
#: Out-of-fold scores are low in the fold that holds a cell's clicks, which biases the
#: slope's gradient by about -1. This extra variance keeps that from counting as
#: evidence. It also covers the gradient's heavy tails where clicks are few.
SLOPE_GRADIENT_NOISE = 2.0
#: Cells are taken this many at a time, so that a grid of them stays in the cache.
CHUNK = 2**12
TINY = 1e-12


def shrink_levels(
    sums: np.ndarray, old_level: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Shrink each cell's rate towards the one that the other tables predict.

    ``sums`` holds the cells' weights, clicks, expected clicks and Hessians, taken
    with ``old_level`` in place. Returns the levels, their variances, and the log Bayes
    factor against no correction.

    One family of priors gives all cells one scale. A second lets a few be outliers,
    so that a single broken value is not shrunk as if it were like its siblings.
    """
    chunks = [Trials.of(sums[:, part], old_level[part]) for part in _parts(old_level)]
    families = [_families(chunk.evidence()) for chunk in chunks]
    share, evidence = weigh_priors(np.sum([total for total, _ in families], axis=0))
    plain, mixed = np.split(share[:, None], [len(LEVEL_PRIOR_SDS)])
    posteriors = []
    for chunk, (_, outlier) in zip(chunks, families, strict=True):
        weight = np.repeat(plain, outlier.shape[1], axis=1)
        weight[: OUTLIER_PRIOR - 1] += (mixed * (1 - outlier))[1:]
        weight[OUTLIER_PRIOR] += mixed[:, 0] @ outlier
        posteriors.append(chunk.posterior(weight))
    level, variance = np.hstack(posteriors)
    return level, variance, evidence


def shrink_slopes(
    gradient: np.ndarray, hessian: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return slopes under a normal prior and likelihood, and the log Bayes factor."""
    gradient, hessian = discount_slopes(gradient, hessian)
    variances, parts = SLOPE_PRIOR_SDS**2, _parts(gradient)
    totals = np.zeros(len(variances))
    for part in parts:
        ratio = hessian[part] * variances
        gain = gradient[part] ** 2 * variances / (1 + ratio)
        totals += (gain - np.log1p(ratio)).sum(axis=1)
    weight, evidence = weigh_priors(totals / 2)
    factors = [weight @ (variances / (1 + hessian[p] * variances)) for p in parts]
    return gradient * np.concatenate(factors), evidence


def discount_slopes(
    gradient: np.ndarray, hessian: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Scale the slopes' gradients and Hessians to allow for SLOPE_GRADIENT_NOISE."""
    signal_share = hessian / (hessian + SLOPE_GRADIENT_NOISE)
    return gradient * signal_share, hessian * signal_share


@dataclass(frozen=True)
class Trials:
    """Cells as binomial trials of their rarer label, under beta priors.

    For rare clicks a prior multiplies the prediction by (O + a) / (E + a), with O
    clicks observed, E expected and a = 1 / prior variance. ``gain`` is how many trials
    a row is worth, and is negative where the events are non-clicks.
    """

    events: np.ndarray
    trials: np.ndarray
    prior: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(cls, sums: np.ndarray, old_level: np.ndarray) -> Self:
        count, observed, expected, hessian = sums
        flip = expected > count / 2
        events = np.where(flip, count - observed, observed).clip(0, count)
        rate = (np.where(flip, count - expected, expected) / count).clip(TINY)
        # Rows of unlike rates vary less than rows of one rate, as if there were more.
        gain = (count * rate * (1 - rate) / (hessian + TINY * count)).clip(1, 100)
        signed = np.where(flip, -gain, gain)
        prior = expit((logit(rate) - old_level / signed).clip(-30, 30))
        return cls(events * gain, count * gain, prior, signed)

    def strength(self) -> np.ndarray:
        """Return the trials that each prior is worth in each cell."""
        return self.gain**2 / (self.prior * (1 - self.prior)) / LEVEL_PRIOR_SDS**2

    def evidence(self) -> np.ndarray:
        """Return each cell's log Bayes factor under each prior."""
        strength, hit = self.strength(), np.flatnonzero(self.events)
        evidence = _log_rising(strength * (1 - self.prior), self.trials - self.events)
        evidence -= _log_rising(strength, self.trials)
        a = strength.take(hit, axis=1) * self.prior[hit]
        evidence[:, hit] += _log_rising(a, self.events[hit])
        return evidence

    def log_likelihood_ratio(self, levels: np.ndarray) -> np.ndarray:
        """Return how much better than no correction each row of levels fits."""
        start = logit(self.prior)
        shift = levels / self.gain
        rise = np.logaddexp(0, start + shift) - np.logaddexp(0, start)
        return np.asarray(shift @ self.events - rise @ self.trials)

    def posterior(self, weight: np.ndarray) -> np.ndarray:
        """Return the levels and their variances, given each prior's weight."""
        step = (weight / (self.strength() + self.trials)).sum(axis=0)
        rate = self.prior + step * (self.events - self.prior * self.trials)
        rate, gain = rate.clip(TINY, 1 - TINY), np.abs(self.gain)
        # The variance is how far one row moves the logit, per unit of its residual. In
        # a cell with an event, it is measured on that event, which moves it the most.
        leverage = (gain * step / rate).clip(0, 0.9)
        leverage = leverage * np.minimum(self.events / gain, 1) + TINY
        variance = gain**2 * step / (rate * (1 - rate))
        variance = variance * -np.log1p(-leverage) / leverage
        return np.array([self.gain * (logit(rate) - logit(self.prior)), variance])


def _parts(values: np.ndarray) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, len(values), CHUNK)]


def _families(evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every prior's total evidence, and each cell's chance to be an outlier."""
    narrow = np.vstack([np.zeros(evidence.shape[1]), evidence[: OUTLIER_PRIOR - 1]])
    odds = evidence[OUTLIER_PRIOR] - narrow + logit(OUTLIER_SHARE)
    ratio = np.exp(np.minimum(odds, 40))
    tailed = narrow + np.log1p(ratio) + np.maximum(odds - 40, 0)
    ordinary = evidence.shape[1] * np.log1p(-OUTLIER_SHARE)
    totals = np.append(evidence.sum(axis=1), tailed.sum(axis=1) + ordinary)
    return totals, ratio / (1 + ratio)


def weigh_priors(evidence: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the priors' posterior weights, and their joint log Bayes factor.

    Half of the prior belief is that nothing differs, so the weights sum below 1.
    """
    shares = evidence - np.log(len(evidence))
    total = float(np.logaddexp.reduce(shares))
    return np.exp(shares - np.logaddexp(total, 0)), total


def _log_rising(x: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Return log(gamma(x + n) / gamma(x) / x**n).

    Errors add up over millions of cells. Stirling's series is faster than a difference
    of log-gammas and keeps its digits for huge ``x``, so only small ``x`` uses those.
    """
    top = x + n
    tails = top / (12 * top**2 + 0.4) - x / (12 * x**2 + 0.4)
    result = (top - 0.5) * np.log1p(n / x) - n + tails
    small = np.flatnonzero(x < 6)
    x, top = x.take(small), top.take(small)
    result.put(small, gammaln(top) - gammaln(x) - (top - x) * np.log(x))
    return result
