"""Test a segment's clicks against its scores, and bound its true click rate.

A segment's clicks are a sum of unequal coin flips. With rare clicks that sum is far
from normal, so its tails come from the binomial law with the same mean, which are at
least as heavy (Hoeffding, 1956). With ``k`` successes and ``f`` failures,

    P(at least k successes) = I(rate; k, f + 1),

where ``I`` is the regularised incomplete beta function. Solving that for the rate gives
the Clopper-Pearson bounds. Both counts are first divided by a dispersion: above 1 where
importance weights or clusters add noise, and below 1 where unequal scores remove some.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, rel_entr

from skcalib._math.clusters import (
    clustered_importance,
    sum_with_mates,
    variance_of_clusters,
)
from skcalib._math.sampling import class_importance
from skcalib.metrics._evidence.totals import (
    PerSegment,
    Statistics,
    Totals,
    ratio_or,
)

#: Rates are kept this far from 0 and 1, so that every tail has a finite logarithm.
MARGIN = 1e-15


@dataclass(frozen=True)
class ClickTotals(Totals):
    """Adds the binomial sample that would be as informative as each segment."""

    successes: np.ndarray
    failures: np.ndarray
    #: The click rate of that sample if the scores are right.
    null_rate: np.ndarray
    #: How many times down-sampling has raised the odds of a click in that sample.
    sampling_odds: np.ndarray

    @property
    def has_excess(self) -> np.ndarray:
        return self.successes >= self.null_rate * (self.successes + self.failures)

    @property
    def expected_events(self) -> np.ndarray:
        rarer = np.minimum(self.null_rate, 1 - self.null_rate)
        return np.asarray((self.successes + self.failures) * rarer)

    @property
    def counts_non_clicks(self) -> np.ndarray:
        return self.null_rate > 0.5

    def _excess(self, pcoc: PerSegment) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the count of the label in excess, the other's, and its null rate."""
        true_rate = scale_odds(self.null_rate, 1 / self.sampling_odds) / pcoc
        rate = scale_odds(true_rate.clip(MARGIN, 1 - MARGIN), self.sampling_odds)
        # A deficit of clicks is an excess of the other rows.
        excess = self.has_excess
        many = np.where(excess, self.successes, self.failures)
        rest = np.where(excess, self.failures, self.successes)
        return many, rest, np.where(excess, rate, 1 - rate)

    def log_tail(self, pcoc: PerSegment, continuity: PerSegment) -> np.ndarray:
        (many, rest, rate), size = self._excess(pcoc), self.successes + self.failures
        tail = betainc(many + continuity, rest + 1 - continuity, rate)
        # Chernoff's bound still ranks the tails that are too small for a float.
        chernoff = -rel_entr(many, size * rate) - rel_entr(rest, size * (1 - rate))
        return np.log(tail, out=chernoff, where=tail > 1e-300)

    def log_tail_floor(self, pcoc: PerSegment, continuity: PerSegment) -> np.ndarray:
        # I(x; a, b) is a series of positive terms, and this is the first of them.
        many, rest, rate = self._excess(pcoc)
        a, b = many + continuity, rest + 1 - continuity
        with np.errstate(divide="ignore"):
            term = a * np.log(rate) + b * np.log1p(-rate)
        term += _stirling(a + b) - _stirling(a + 1) - _stirling(b)
        term -= (1 / (a + 1) + 1 / b) / 12
        # The rest allows for rounding in that difference.
        return np.asarray(term - 1e-9 * (a + b))

    def lower_bound(self, alpha: PerSegment, continuity: PerSegment = 0) -> np.ndarray:
        rate = _least_rate(self.successes, self.failures, alpha, continuity)
        return scale_odds(rate, 1 / self.sampling_odds)

    def upper_bound(self, alpha: PerSegment, continuity: PerSegment = 0) -> np.ndarray:
        rate = 1 - _least_rate(self.failures, self.successes, alpha, continuity)
        return scale_odds(rate, 1 / self.sampling_odds)


def _stirling(x: np.ndarray) -> np.ndarray:
    """Return what lies below ``log(gamma(x))`` by less than ``1 / (12 x)``."""
    return np.asarray((x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2)


def _least_rate(
    count: np.ndarray, rest: np.ndarray, alpha: PerSegment, continuity: PerSegment
) -> np.ndarray:
    shape = np.where(count > 0, count + continuity, 1)
    return np.where(count > 0, betaincinv(shape, rest + 1 - continuity, alpha), 0)


def scale_odds(p: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    """Return the probabilities whose odds are ``factor`` times those of ``p``."""
    return np.asarray(factor * p / (factor * p + (1 - p)))


class ClickNoise(NamedTuple):
    """Each label's importance under down-sampling, and the clusters' variance."""

    class_importance: np.ndarray | None
    cluster_variance: float = 0.0


class ClickEvidence:
    """The terms of rows with a click or none.

    Importance that follows the label comes from down-sampling. The test then runs
    on the rows that were kept, against the rate that the scores imply for those.
    """

    def __init__(
        self,
        y: np.ndarray,
        p: np.ndarray,
        weight: np.ndarray,
        importance: np.ndarray | None,
        cluster: np.ndarray | None = None,
        noise: ClickNoise | None = None,
    ) -> None:
        terms = {"rows": weight, "observed": weight * y, "expected": weight * p}
        self.sampling_odds = 1.0
        self.noise = noise or ClickNoise(class_importance(y, weight, importance))
        if (typical := self.noise.class_importance) is not None:
            self.sampling_odds = typical[0] / typical[1]
            p, own = scale_odds(p, self.sampling_odds), typical[y.astype(np.intp)]
            weight, importance = weight / own, np.maximum(importance / own, 1)
            terms["kept_rows"] = weight
            terms["kept_observed"], terms["kept_expected"] = weight * y, weight * p
        self.y, self.p, self.weight, self.cluster = y, p, weight, cluster
        self.importance = 1.0 if importance is None else importance
        terms["variance"] = weight * p * (1 - p)
        if cluster is not None or importance is not None:
            terms["squares"] = weight * (y - p) ** 2
        if cluster is not None and noise is None:
            variance = variance_of_clusters(y, p, weight, self.importance, cluster)
            self.noise = ClickNoise(typical, variance)
        if cluster is None and importance is not None:
            terms["weighted_variance"] = terms["variance"] * importance
            terms["weighted_squares"] = terms["squares"] * importance
        self.fixed_terms = terms

    def terms(self, segment: np.ndarray) -> Statistics:
        """Return what each row adds to its segment's sums, ``rows`` first."""
        if (cluster := self.cluster) is None:
            return self.fixed_terms
        p, weight = self.p, self.weight
        importance = clustered_importance(
            p * (1 - p),
            weight,
            self.importance,
            self.noise.cluster_variance,
            cluster,
            segment,
        )
        residual = weight * (self.y - p)
        return self.fixed_terms | {
            "weighted_variance": self.fixed_terms["variance"] * importance,
            # Summed over a segment, this gives its clusters' squared residuals.
            "weighted_squares": residual * sum_with_mates(residual, cluster, segment),
        }

    def totals(self, sums: Statistics) -> ClickTotals:
        """Take the sums of :meth:`terms` by segment."""
        reported = ("rows", "observed", "expected")
        rows, clicks, expected = (sums.get(f"kept_{n}", sums[n]) for n in reported)
        rate, variance = (expected / rows).clip(MARGIN, 1 - MARGIN), sums["variance"]
        # Bernstein's term keeps the tail heavy where the variance alone is tiny.
        allowed = variance + np.abs(clicks - expected) / 3
        dispersion = ratio_or(allowed, rows * rate * (1 - rate), 1).clip(max=1)
        if "squares" in sums:
            # One heavy click makes a longer tail than the mean weight would suggest.
            squares = np.maximum(sums["squares"], variance)
            dispersion *= np.maximum(
                ratio_or(sums["weighted_variance"], variance, 1),
                ratio_or(sums["weighted_squares"], squares, 1),
            )
        return ClickTotals(
            rows=sums["rows"],
            observed=sums["observed"],
            expected=sums["expected"],
            successes=clicks / dispersion,
            failures=(rows - clicks).clip(0) / dispersion,
            null_rate=rate,
            sampling_odds=np.full(len(rows), self.sampling_odds),
        )
