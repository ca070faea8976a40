"""Predicted and observed click rates by bin, for the report and the plots."""

from typing import NamedTuple, Self

import numpy as np

from skcalib.metrics._inputs import Sample
from skcalib.metrics._segments import Totals, rate_interval


class RateCurve(NamedTuple):
    """One model's rates in each bin that has rows, and bounds on the true rate."""

    bins: np.ndarray
    rows: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_totals(
        cls, bins: np.ndarray, totals: Totals, alpha: float | np.ndarray
    ) -> Self:
        """Take rates of sums. Each bin's interval is missed at most ``alpha``."""
        rates = totals.expected / totals.rows, totals.clicks / totals.rows
        return cls(bins, totals.rows, *rates, *rate_interval(totals, alpha))

    def pcoc(self) -> np.ndarray:
        """Return three rows: the PCOC of each bin, and its lower and upper bounds."""
        rates = np.array([self.observed, self.high, self.low])
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratios = self.predicted / rates
        # Predicting no clicks and seeing none is right.
        return np.where(np.isnan(ratios), 1, ratios)


def rate_curve(
    sample: Sample, p: np.ndarray, bins: np.ndarray, alpha: float
) -> RateCurve:
    """Sum a model's rows by bin. The sample's evidence must have been settled."""
    return RateCurve.from_totals(*sample.evidence(p).by(bins), alpha)
