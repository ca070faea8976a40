"""Test a segment's clicks against its scores, and bound its true click rate.

A segment's clicks are a sum of unequal coin flips. With rare clicks that sum is far
from normal, so its tails come from the binomial law with the same mean, which are at
least as heavy (Hoeffding, 1956). Counts are first divided by a dispersion: above 1
where importance weights or clusters add noise, and below 1 where very unequal scores
remove some.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, rel_entr

from skcalib._math.clusters import (
    clustered_importance,
    sum_with_mates,
    variance_of_clusters,
)
from skcalib._math.sampling import class_importance
from skcalib._math.sums import sum_by


class Totals(NamedTuple):
    """An entry for each segment: its weighted sums, then the evidence in them."""

    rows: np.ndarray
    clicks: np.ndarray
    expected: np.ndarray
    #: The clicks and other rows of an equally informative binomial sample.
    hits: np.ndarray
    misses: np.ndarray
    #: The click rate of that sample if the scores are right.
    null_rate: np.ndarray
    #: How many times down-sampling has raised the odds of a click in that sample.
    odds: np.ndarray


class Evidence:
    """Turns the rows of any segments into :class:`Totals`.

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
    ) -> None:
        self.terms = [weight, weight * y, weight * p]
        self.odds, self.first_tested = 1.0, 0
        if (typical := class_importance(y, weight, importance)) is not None:
            self.odds, own = typical[0] / typical[1], typical[y.astype(np.intp)]
            p = self.odds * p / (self.odds * p + 1 - p)
            weight, importance = weight / own, np.maximum(importance / own, 1)
            self.terms += [weight, weight * y, weight * p]
            self.first_tested = 3
        self.y, self.p, self.weight, self.cluster = y, p, weight, cluster
        self.importance = 1.0 if importance is None else importance
        variance = weight * p * (1 - p)
        self.terms.append(variance)
        if cluster is not None:
            self.cluster_variance = variance_of_clusters(
                y, p, weight, self.importance, cluster
            )
        elif importance is not None:
            squared = weight * (y - p) ** 2
            self.terms += [variance * importance, squared, squared * importance]

    def by(self, segment: np.ndarray) -> tuple[np.ndarray, Totals]:
        """Return the segments that have rows, and their totals."""
        terms = self.terms
        if self.cluster is not None:
            p, weight, residual = self.p, self.weight, self.y - self.p
            importance = clustered_importance(
                p * (1 - p),
                weight,
                self.importance,
                self.cluster_variance,
                self.cluster,
                segment,
            )
            # Summed over a segment, the last term is its clusters' squared residuals.
            together = sum_with_mates(weight * residual, self.cluster, segment)
            squares = weight * residual**2, weight * residual * together
            terms = [*terms, terms[-1] * importance, *squares]
        sums = sum_by(segment, terms)
        return sums.keys, self._totals(sums.values)

    def _totals(self, sums: np.ndarray) -> Totals:
        """Take sums of ``terms``, with a column for each segment."""
        rows, clicks, expected, variance, *reweighted = sums[self.first_tested :]
        rate = (expected / rows).clip(1e-15, 1 - 1e-15)
        # Bernstein's term keeps the tail heavy where the variance alone is tiny.
        allowed = variance + np.abs(clicks - expected) / 3
        dispersion = _ratio(allowed, rows * rate * (1 - rate)).clip(max=1)
        if reweighted:
            # One heavy click makes a longer tail than the mean weight would suggest.
            heavy_variance, squared, heavy_squared = reweighted
            seen = _ratio(heavy_squared, np.maximum(squared, variance))
            dispersion *= np.maximum(_ratio(heavy_variance, variance), seen)
        hits, misses = clicks / dispersion, (rows - clicks).clip(0) / dispersion
        odds = np.full(len(rows), self.odds)
        return Totals(sums[0], sums[1], sums[2], hits, misses, rate, odds)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.ones(len(top)), where=(top > 0) & (bottom > 0))


def log_p_values(totals: Totals) -> np.ndarray:
    """Return the log of each segment's two-sided p-value, which never underflows."""
    size = totals.hits + totals.misses
    # Too few clicks are too many of the other rows.
    few = totals.hits < totals.null_rate * size
    many = np.where(few, totals.misses, totals.hits)
    rest = np.where(few, totals.hits, totals.misses)
    rate = np.where(few, 1 - totals.null_rate, totals.null_rate)
    tail = betainc(many, rest + 1, rate)
    chernoff = -rel_entr(many, size * rate) - rel_entr(rest, size * (1 - rate))
    return np.log(2 * tail, out=chernoff, where=tail > 1e-300).clip(max=0)


def rate_interval(
    totals: Totals, alpha: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Clopper-Pearson bounds on each true click rate, at level ``alpha``."""

    def least_share(some: np.ndarray, rest: np.ndarray) -> np.ndarray:
        return betaincinv(np.where(some > 0, some, 1), rest + 1, alpha / 2) * (some > 0)

    low = least_share(totals.hits, totals.misses)
    high = 1 - least_share(totals.misses, totals.hits)
    low, high = (rate / (rate + totals.odds * (1 - rate)) for rate in (low, high))
    return low, high
