"""What the tests of clicks and of values have in common.

A segment has an *excess* if more was observed than predicted, and otherwise a
*deficit*. Each of the two has a one-sided test.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self, TypeAlias

import numpy as np

#: Named statistics, each with an entry for every row or for every segment.
Statistics: TypeAlias = Mapping[str, np.ndarray]
#: One number for all the segments, or one for each.
PerSegment: TypeAlias = float | np.ndarray


@dataclass(frozen=True)
class Totals(ABC):
    """Weighted sums, with an entry for each segment."""

    rows: np.ndarray
    observed: np.ndarray
    expected: np.ndarray

    @property
    @abstractmethod
    def has_excess(self) -> np.ndarray:
        """Whether more was observed than predicted."""

    @property
    @abstractmethod
    def expected_events(self) -> np.ndarray:
        """The mean of a Poisson count that would be as informative."""

    @property
    def counts_non_clicks(self) -> np.ndarray:
        """Whether the rare events are the non-clicks, of which an excess has few."""
        return np.zeros(len(self.rows), dtype=bool)

    @abstractmethod
    def log_tail(self, pcoc: PerSegment, continuity: PerSegment) -> np.ndarray:
        """Return the log of the one-sided p-value, if the true PCOC were ``pcoc``.

        ``continuity`` is the part of one event by which a discrete tail is shortened.
        Zero gives the exact test, and a half is close to the mid-p value.
        """

    def log_tail_floor(self, pcoc: PerSegment, continuity: PerSegment) -> np.ndarray:
        """Return a quick lower bound on :meth:`log_tail`, which rules segments out."""
        return np.full(len(self.rows), -np.inf)

    @abstractmethod
    def lower_bound(self, alpha: PerSegment, continuity: PerSegment = 0) -> np.ndarray:
        """Return the true mean at which an excess has the p-value ``alpha``."""

    @abstractmethod
    def upper_bound(self, alpha: PerSegment, continuity: PerSegment = 0) -> np.ndarray:
        """Return the true mean at which a deficit has the p-value ``alpha``."""

    def take(self, segments: np.ndarray) -> Self:
        """Return the totals of the segments at some positions."""
        return type(self)(*(getattr(self, f.name)[segments] for f in fields(self)))


def ratio_or(top: np.ndarray, bottom: np.ndarray, default: float) -> np.ndarray:
    """Divide where both are positive, and give ``default`` elsewhere."""
    out = np.full(len(top), default, dtype=np.float64)
    return np.divide(top, bottom, out=out, where=(top > 0) & (bottom > 0))
