"""Test a segment's total value against its predictions, and bound its true mean.

The total ``O`` of non-negative values, such as revenue, is treated as ``d`` times a
Poisson count with mean ``E / d``, where ``E`` is the predicted total and the dispersion
``d`` is the variance over the mean:

    P(at least O) = G(O / d, E / d),        P(at most O) = 1 - G(O / d + 1, E / d).

``G`` is the regularised lower incomplete gamma function. These are the gamma intervals
of Fay and Feuer (Statistics in Medicine, 1997), with two changes for heavy tails.

- ``d`` is the larger of the segment's own dispersion and that of the whole log. With
  its own, one whale counts as one event, and its p-value is Markov's bound ``E / O``.
  With the log's, a segment that happens to have no large value does not look precise.
- Most logs hold less than their due of the very largest values, because these are so
  rare. So a deficit is tested against ``E`` less the share that such values may hold.

No test can find a mean that rests on values far rarer than one in the whole log
(Bahadur and Savage, 1956).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammainc, gammaincc, gammainccinv, gammaincinv, kl_div

from skcalib._math.clusters import (
    cluster_variance,
    clustered_importance,
    pair_products,
    sum_with_mates,
)
from skcalib.metrics._evidence.totals import (
    PerSegment,
    Statistics,
    Totals,
    ratio_or,
)

#: This many of the largest values are capped before the log's dispersion is measured.
#: More make that figure steadier, and leave more of the total to the allowance below.
N_WHALES = 10
#: The true total above the cap may be this many times what was seen there, and more
#: under a heavy tail. More keeps false alarms down, and hides larger over-predictions.
WHALE_ALLOWANCE = 2.0
#: The allowance is infinite at a heaviness of 1, where the values have no mean.
MAX_HEAVINESS = 0.8
#: A tail is taken to be that heavy until shown otherwise, with the weight of this many
#: values. More is safer on logs with a handful of purchases, and finds less in them.
PRIOR_VALUES = 5


@dataclass(frozen=True)
class ValueTotals(Totals):
    """Adds each segment's dispersion, and the share that absent whales may hold."""

    dispersion: np.ndarray
    whale_share: np.ndarray

    @property
    def has_excess(self) -> np.ndarray:
        return self.observed > self.expected

    @property
    def expected_events(self) -> np.ndarray:
        return np.asarray(self.expected / self.dispersion)

    def log_tail(self, pcoc: PerSegment, continuity: PerSegment) -> np.ndarray:
        excess, events = self.has_excess, self.observed / self.dispersion
        mean = self.expected_events / pcoc * np.where(excess, 1, 1 - self.whale_share)
        mean = mean.clip(1e-300)
        tail = np.where(excess, gammainc(events, mean), gammaincc(events + 1, mean))
        # Chernoff's bound still ranks the tails that are too small for a float.
        return np.log(tail, out=-kl_div(events, mean), where=tail > 1e-300)

    def lower_bound(self, alpha: PerSegment, continuity: PerSegment = 0) -> np.ndarray:
        events = self.observed / self.dispersion
        mean = np.where(events > 0, gammaincinv(events.clip(1e-300), alpha), 0)
        return np.asarray(mean * self.dispersion / self.rows)

    def upper_bound(self, alpha: PerSegment, continuity: PerSegment = 0) -> np.ndarray:
        mean = gammainccinv(self.observed / self.dispersion + 1, alpha)
        with np.errstate(divide="ignore"):
            return np.asarray(
                mean * self.dispersion / self.rows / (1 - self.whale_share)
            )


class ValueNoise(NamedTuple):
    """What the whole log says of the noise: variance = dispersion * mean ** power."""

    power: float
    dispersion: float
    whale_share: float
    #: The variance of a cluster's own factor on the mean.
    cluster_variance: float = 0.0

    @classmethod
    def fit(
        cls,
        y: np.ndarray,
        mean: np.ndarray,
        weight: np.ndarray,
        importance: np.ndarray,
        cluster: np.ndarray | None,
    ) -> Self:
        """Estimate these by moments, around predictions with their level put right."""
        if not (informative := (y > 0) & (mean > 0)).any():
            # With no value in sight, one of any size may yet come.
            return cls(1.0, 1.0, 1.0)
        count = weight / importance
        power = 1 + _size_exponent(*(a[informative] for a in (y, mean, count)))
        # Values are ranked by what they add to a total, beside others of their mean.
        unit = mean.clip(mean[informative].min()) ** (power - 1) / importance
        cap, heaviness = _tail(y[y > 0] / unit[y > 0], count[y > 0])
        capped = np.minimum(y, cap * unit)
        # One more value at the cap stands for the tail that a few values cannot show.
        above_cap = weight @ (y - capped) + np.max(importance * capped)
        allowed = WHALE_ALLOWANCE / (1 - heaviness) * above_cap
        whale_share = allowed / (allowed + weight @ capped)
        level = (weight @ capped) / (weight @ mean)
        residual, heavy = capped - level * mean, weight * importance
        dispersion = (heavy @ residual**2) / (level * heavy @ mean**power)
        if cluster is None:
            return cls(power, dispersion, whale_share)
        pairs = (
            pair_products(values, weight, importance, cluster)
            for values in (residual, level * mean)
        )
        return cls(power, dispersion, whale_share, cluster_variance(*pairs))


def _size_exponent(y: np.ndarray, mean: np.ndarray, count: np.ndarray) -> float:
    """Return the slope of log value on log prediction, among the positive values.

    It is 0 if a higher prediction means more purchases, and 1 if it means larger ones.
    """
    x = np.log(mean) - np.average(np.log(mean), weights=count)
    log_y = np.log(y) - np.average(np.log(y), weights=count)
    # The added 1 settles the slope at 0 where the predictions hardly vary.
    return float(np.clip((count * x) @ log_y / (count @ x**2 + 1), 0, 1))


def _tail(size: np.ndarray, count: np.ndarray) -> tuple[float, float]:
    """Return the size that only the whales exceed, and how heavy the tail is.

    The latter is Hill's estimate (Annals of Statistics, 1975) of one over the Pareto
    index: the mean logarithm of the largest sizes, over the least of them.
    """
    order = np.argsort(-size)
    size, count = size[order], count[order]
    rank, n_tail = np.cumsum(count), np.sqrt(count.sum())
    ends = np.searchsorted(rank, np.array([min(N_WHALES, n_tail), n_tail]) + 1e-6)
    cap, start = size[ends.clip(max=len(size) - 1)]
    logs = count @ np.log(np.maximum(size / start, 1))
    heaviness = (logs + PRIOR_VALUES * MAX_HEAVINESS) / (n_tail + PRIOR_VALUES)
    return float(cap), min(float(heaviness), MAX_HEAVINESS)


class ValueEvidence:
    """The terms of rows with a non-negative value."""

    def __init__(
        self,
        y: np.ndarray,
        mean: np.ndarray,
        weight: np.ndarray,
        importance: np.ndarray | None,
        cluster: np.ndarray | None = None,
        noise: ValueNoise | None = None,
    ) -> None:
        self.y, self.mean, self.weight, self.cluster = y, mean, weight, cluster
        self.importance = np.ones(len(y)) if importance is None else importance
        self.noise = noise or ValueNoise.fit(y, mean, weight, self.importance, cluster)
        heavy = weight * self.importance
        self.fixed_terms = {
            "rows": weight,
            "observed": weight * y,
            "expected": weight * mean,
            "variance": heavy * self.noise.dispersion * mean**self.noise.power,
            "squares": heavy * (y - mean) ** 2,
            "products": heavy * y * (y - mean),
        }

    def terms(self, segment: np.ndarray) -> Statistics:
        """Return what each row adds to its segment's sums, ``rows`` first."""
        terms, mean, weight = self.fixed_terms, self.mean, self.weight
        if (cluster := self.cluster) is None:
            return terms
        shared = clustered_importance(
            mean, weight, self.importance, self.noise.cluster_variance, cluster, segment
        )
        residual = weight * (self.y - mean)
        of_cluster = sum_with_mates(residual, cluster, segment)
        return terms | {
            "variance": terms["variance"]
            + terms["expected"] * (shared - self.importance),
            "squares": residual * of_cluster,
            "products": terms["observed"] * of_cluster,
        }

    def totals(self, sums: Statistics) -> ValueTotals:
        """Take the sums of :meth:`terms` by segment."""
        observed, expected = sums["observed"], sums["expected"]
        larger = np.maximum(observed, expected)
        dispersion = np.maximum.reduce(
            [
                ratio_or(sums["variance"], expected, 0),
                ratio_or(sums["squares"], larger, 0),
                # Unlike the squares, this does not fall when large values are too few.
                ratio_or(sums["products"], observed, 0),
                # Values that equal their predictions still differ by rounding.
                1e-12 * larger + 1e-300,
            ]
        )
        whale_share = np.full(len(observed), self.noise.whale_share)
        return ValueTotals(sums["rows"], observed, expected, dispersion, whale_share)
