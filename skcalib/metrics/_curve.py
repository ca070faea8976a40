"""Predicted and observed means by bin, for the reports and the plots."""

from typing import NamedTuple, Self

import numpy as np

from skcalib._math.sums import Keyed
from skcalib.metrics._evidence import Totals
from skcalib.metrics._inputs import Sample


class RateCurve(NamedTuple):
    """One model's rates in each bin that has rows, and bounds on the true rate."""

    bins: np.ndarray
    rows: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, bins: np.ndarray, totals: Totals, alpha: float) -> Self:
        """Take the bins that have rows, and their totals."""
        return cls(
            bins=bins,
            rows=totals.rows,
            predicted=totals.expected / totals.rows,
            observed=totals.observed / totals.rows,
            low=totals.lower_bound(alpha / 2),
            high=totals.upper_bound(alpha / 2),
        )

    def pcoc(self) -> np.ndarray:
        """Return three rows: the PCOC of each bin, and its lower and upper bounds."""
        return over(self.predicted, np.array([self.observed, self.high, self.low]))


def over(predicted: float | np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return predicted over observed. Predicting nothing and seeing nothing is 1."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratios = predicted / observed
    return np.where(np.isnan(ratios), 1, ratios)


def rate_curve(
    sample: Sample, p: np.ndarray, bins: np.ndarray, alpha: float
) -> RateCurve:
    """Sum a model's rows by bin. The sample's evidence must have been settled."""
    evidence = sample.evidence(p)
    sums = Keyed(bins, int(bins.max()) + 1, evidence.terms(bins)).sum()
    named = dict(zip(sums.names, sums.values, strict=True))
    return RateCurve.of(sums.keys, evidence.totals(named), alpha)
