"""Loss families: all that a fit needs to know about its kind of target.

A model predicts ``z``, and the family's link turns that into the target's mean::

                mean      observed O           expected E           Hessian H
    Binomial    expit(z)  y                    mean                 mean * (1 - mean)
    Tweedie     exp(z)    y * mean**(1-p) / d  mean**(2-p) / d      E

Here ``p`` is the Tweedie power and ``d`` the dispersion, so that the variance of ``y``
is ``d * mean**p``. In both families the loss has the gradient ``E - O`` in ``z``, and
``O - E`` has the variance ``H``. So ``O`` counts *events*: clicks, or amounts of value
that tell as much as one click does. See McCullagh and Nelder, "Generalized Linear
Models" (1989), chapter 9.

Each family also gives the conjugate posterior of a cell's level. Under a prior with
standard deviation ``s``, the cell's prediction is multiplied by

    (O + a) / (E + a),    where a = 1 / s**2.

That is exact for counts under a gamma prior (:class:`GammaPoisson`), and the limit for
rare clicks under a beta prior (:class:`BetaBinomial`). ``_fit/shrinkage.py`` learns
``s`` from the data.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy.special import expit, exprel, gammaln, logit

TINY = 1e-12
#: One row is taken to supply at most this share of what is known about its cell. The
#: leave-one-out correction grows without bound as that share nears 1.
MAX_LEVERAGE = 0.9
#: A value's residual has no bound, and the correction is only linear. So it may change
#: the logarithm of a prediction by this much at most.
MAX_LEFT_OUT = 1.0


class Conjugate(Protocol):
    """The likelihood of some cells' levels, under priors that are conjugate to it.

    ``prior_sds`` is a column of standard deviations. Results have a row for each.
    """

    def evidence(self, prior_sds: np.ndarray) -> np.ndarray:
        """Return each cell's log Bayes factor against a level of 0."""

    def posterior(self, prior_sds: np.ndarray, mixture: np.ndarray) -> np.ndarray:
        """Return the levels and their variances, given each prior's mixture weight.

        A variance is how far one row moves the level, per unit of its residual.
        """

    def log_likelihood_ratio(self, levels: np.ndarray) -> np.ndarray:
        """Return how much better than 0 each row of ``levels`` fits all the cells."""


class Family(Protocol):
    """A link and a loss. ``z`` is a prediction on the link's scale."""

    @property
    def has_known_variance(self) -> bool:
        """Whether the mean settles the variance, or the residuals must show it."""

    def mean(self, z: np.ndarray) -> np.ndarray:
        """Return the target's mean: the inverse of the link."""

    def left_out_mean(
        self, z: np.ndarray, y: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """Return the mean at ``z - variance * (O - E)``: without the row itself."""

    def best_constant(self, y: np.ndarray, weight: np.ndarray) -> float:
        """Return the one ``z`` that fits all the rows best."""

    def in_events(self, values: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Turn ``y`` into O, ``mean`` into E, or their difference into O - E."""

    def hessian(self, mean: np.ndarray) -> np.ndarray:
        """Return the expected second derivative of the loss in ``z``."""

    def n_events(self, weight: float, total: float) -> float:
        """Return how many events rows of this weight and sum of ``y`` hold."""

    def loss_terms(
        self, z: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the summed loss, and its gradient and Hessian in each row's ``z``."""

    def conjugate(
        self,
        weight: np.ndarray,
        observed: np.ndarray,
        expected: np.ndarray,
        hessian: np.ndarray,
        level: np.ndarray,
    ) -> Conjugate:
        """Return the likelihood of cells whose sums were taken at this ``level``."""


@dataclass(frozen=True)
class Binomial:
    """Clicks, with the logit link and the log loss."""

    has_known_variance = True

    def mean(self, z: np.ndarray) -> np.ndarray:
        # This is expit, in a third of its time.
        odds = np.minimum(z, 700)
        np.exp(odds, out=odds)
        return np.divide(odds, odds + 1, out=odds)

    def left_out_mean(
        self, z: np.ndarray, y: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        mean = self.mean(z)
        return self.mean(z - variance * (y - mean)) if variance.any() else mean

    def best_constant(self, y: np.ndarray, weight: np.ndarray) -> float:
        return float(np.log(weight @ y) - np.log(weight @ (1 - y)))

    def in_events(self, values: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return values

    def hessian(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def n_events(self, weight: float, total: float) -> float:
        return min(total, weight - total)

    def loss_terms(
        self, z: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        tail = np.exp(-np.abs(z))
        loss = weight @ (np.log1p(tail) + z.clip(0) - y * z)
        return float(loss), weight * (expit(z) - y), weight * tail / (1 + tail) ** 2

    def conjugate(
        self,
        weight: np.ndarray,
        observed: np.ndarray,
        expected: np.ndarray,
        hessian: np.ndarray,
        level: np.ndarray,
    ) -> Conjugate:
        return BetaBinomial.of(weight, observed, expected, hessian, level)


BINOMIAL = Binomial()


@dataclass(frozen=True)
class Tweedie:
    """Values of at least 0, with the log link and half the deviance over dispersion.

    ``power`` lies between 1, which is Poisson's loss, and 2, which is the gamma loss.
    """

    power: float
    dispersion: float = 1.0
    has_known_variance = False

    def mean(self, z: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(z, -300, 300))

    def left_out_mean(
        self, z: np.ndarray, y: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        mean = self.mean(z)
        change = variance * self.in_events(y - mean, mean)
        return np.asarray(mean * np.exp(-change.clip(-MAX_LEFT_OUT, MAX_LEFT_OUT)))

    def best_constant(self, y: np.ndarray, weight: np.ndarray) -> float:
        return float(np.log(weight @ y / weight.sum()))

    def in_events(self, values: np.ndarray, mean: np.ndarray) -> np.ndarray:
        scale = np.maximum(mean, 1e-150) ** (self.power - 1) * self.dispersion
        return np.asarray(values / scale)

    def hessian(self, mean: np.ndarray) -> np.ndarray:
        return mean ** (2 - self.power) / self.dispersion

    def n_events(self, weight: float, total: float) -> float:
        return float(weight * (total / weight) ** (2 - self.power) / self.dispersion)

    def loss_terms(
        self, z: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        mean, p = self.mean(z), self.power
        observed, expected = (
            weight * self.in_events(y, mean),
            weight * self.hessian(mean),
        )
        loss = weight @ self.half_deviance(z, y) / self.dispersion
        return float(loss), expected - observed, (p - 1) * observed + (2 - p) * expected

    def half_deviance(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each row's loss at a dispersion of 1. It is 0 where the mean is ``y``.

        At power 2 a zero has an infinite deviance, so a constant is left out of it.
        """
        a, b = 2 - self.power, 1 - self.power
        positive = np.where(y > 0, y, 1.0)
        # With exprel(x) = (exp(x) - 1) / x, one formula covers powers 1 and 2 too.
        gap = np.clip(z - np.log(positive), -600, 600)
        loss = positive**a * gap * (exprel(a * gap) - exprel(b * gap))
        return np.where(y > 0, loss, self.mean(z) ** a / a if a else z)

    def conjugate(
        self,
        weight: np.ndarray,
        observed: np.ndarray,
        expected: np.ndarray,
        hessian: np.ndarray,
        level: np.ndarray,
    ) -> Conjugate:
        return GammaPoisson(observed, expected * np.exp(-level), weight)


@dataclass(frozen=True)
class GammaPoisson:
    """Cells as Poisson counts, whose multipliers have gamma priors with mean 1.

    ``expected`` is the count at a level of 0, and ``n_rows`` the cell's observations.
    """

    observed: np.ndarray
    expected: np.ndarray
    n_rows: np.ndarray

    def evidence(self, prior_sds: np.ndarray) -> np.ndarray:
        a = np.repeat(prior_sds**-2.0, len(self.observed), axis=1)
        shrunk = (self.observed + a) * np.log1p(self.expected / a)
        return np.asarray(_log_rising(a, self.observed) - shrunk + self.expected)

    def posterior(self, prior_sds: np.ndarray, mixture: np.ndarray) -> np.ndarray:
        # (O + a) / (E + a) is 1 + (O - E) / (E + a), which is averaged over the priors.
        step = (mixture / (self.expected + prior_sds**-2.0)).sum(axis=0)
        multiplier = (1 + step * (self.observed - self.expected)).clip(TINY)
        variance = step / multiplier
        # Leaving out a row removes one event where those are rare, and otherwise an
        # equal share of the cell's information.
        share = (step * self.expected / self.n_rows.clip(1)).clip(0, MAX_LEVERAGE)
        growth = np.maximum(_event_growth(variance, self.observed), 1 / (1 - share))
        return np.array([np.log(multiplier), variance * growth])

    def log_likelihood_ratio(self, levels: np.ndarray) -> np.ndarray:
        rise = np.expm1(np.minimum(levels, 300))
        return np.asarray(levels @ self.observed - rise @ self.expected)


@dataclass(frozen=True)
class BetaBinomial:
    """Cells as binomial trials of their rarer label, whose rates have beta priors.

    ``prior_rate`` is the rate at a level of 0. Rows with unlike rates vary less than
    rows with one rate, as if there were more of them, so each row counts as
    ``trials_per_row``. ``sign`` is -1 where the events are the non-clicks.
    """

    events: np.ndarray
    trials: np.ndarray
    prior_rate: np.ndarray
    trials_per_row: np.ndarray
    sign: np.ndarray

    @classmethod
    def of(
        cls,
        weight: np.ndarray,
        observed: np.ndarray,
        expected: np.ndarray,
        hessian: np.ndarray,
        level: np.ndarray,
    ) -> Self:
        """Match the mean and variance of cells whose sums were taken at ``level``."""
        flip = expected > weight / 2
        events = np.where(flip, weight - observed, observed).clip(0, weight)
        rate = (np.where(flip, weight - expected, expected) / weight).clip(TINY)
        per_row = (weight * rate * (1 - rate) / (hessian + TINY * weight)).clip(1, 100)
        sign = np.where(flip, -1.0, 1.0)
        prior_rate = expit((logit(rate) - sign * level / per_row).clip(-30, 30))
        return cls(events * per_row, weight * per_row, prior_rate, per_row, sign)

    def prior_trials(self, prior_sds: np.ndarray) -> np.ndarray:
        """Return the number of trials that each prior is worth in each cell."""
        rate = self.prior_rate
        return self.trials_per_row**2 / (rate * (1 - rate)) / prior_sds**2

    def evidence(self, prior_sds: np.ndarray) -> np.ndarray:
        prior, hit = self.prior_trials(prior_sds), np.flatnonzero(self.events)
        evidence = _log_rising(prior * (1 - self.prior_rate), self.trials - self.events)
        evidence -= _log_rising(prior, self.trials)
        a = prior.take(hit, axis=1) * self.prior_rate[hit]
        evidence[:, hit] += _log_rising(a, self.events[hit])
        return evidence

    def posterior(self, prior_sds: np.ndarray, mixture: np.ndarray) -> np.ndarray:
        # A prior worth n trials gives (events + n * prior_rate) / (trials + n).
        step = (mixture / (self.prior_trials(prior_sds) + self.trials)).sum(axis=0)
        rate = self.prior_rate + step * (self.events - self.prior_rate * self.trials)
        rate, per_row = rate.clip(TINY, 1 - TINY), self.trials_per_row
        variance = per_row**2 * step / (rate * (1 - rate))
        variance *= _event_growth(per_row * step / rate, self.events / per_row)
        level = self.sign * per_row * (logit(rate) - logit(self.prior_rate))
        return np.array([level, variance])

    def log_likelihood_ratio(self, levels: np.ndarray) -> np.ndarray:
        start = logit(self.prior_rate)
        shift = levels / (self.sign * self.trials_per_row)
        rise = np.logaddexp(0, start + shift) - np.logaddexp(0, start)
        return np.asarray(shift @ self.events - rise @ self.trials)


def _event_growth(leverage: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Return how much further than linearly a level falls when an event is left out.

    An event that supplies the share ``leverage`` of a cell's rate takes the level down
    by ``-log(1 - leverage)``. A cell without events needs no such correction.
    """
    leverage = leverage.clip(0, MAX_LEVERAGE) * np.minimum(events, 1) + TINY
    return np.asarray(-np.log1p(-leverage) / leverage)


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
