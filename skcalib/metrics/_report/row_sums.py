"""Sum rows that are in memory by segment, for the scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skcalib._data.fields import Field
from skcalib._math.sums import sum_by
from skcalib.metrics._evidence import Evidence
from skcalib.metrics._inputs import Sample
from skcalib.metrics._report.scan import Grouping, Segments
from skcalib.metrics._report.shared_error import GRID_STEPS, LINKS, SharedError


@dataclass(frozen=True)
class RowSums:
    """One score of a sample, and the rows' codes in each field."""

    sample: Sample
    score: np.ndarray
    fields: Sequence[Field]
    codes: Sequence[np.ndarray]
    #: Each row's weight times the score as it was given, if ``score`` is not that.
    given_expected: np.ndarray | None = None

    @cached_property
    def evidence(self) -> Evidence:
        """The terms that each row adds to its segment."""
        return self.sample.evidence(self.score)

    def by(self, grouping: Grouping) -> Segments:
        """Sum the rows by the codes of some fields."""
        sizes = [self.fields[i].size for i in grouping]
        keys = np.zeros(len(self.score), dtype=np.int64)
        for i, size in zip(grouping, sizes, strict=True):
            keys *= size
            keys += self.codes[i]
        given = {} if self.given_expected is None else {"given": self.given_expected}
        cells, sums = self.evidence.sums(keys, **given)
        return Segments(
            codes=np.unravel_index(cells, sizes) if grouping else (),
            totals=self.evidence.totals(sums),
            given_expected=sums.get("given", sums["expected"]),
        )

    def without_shared_error(self) -> Self:
        """Return the same log, with the score's overall level and slope put right."""
        sample, link = self.sample, LINKS[self.sample.outcome]
        with np.errstate(divide="ignore"):
            linked = link.apply(self.score)
        # A score that claims certainty lies on no line, and stays as it is.
        if not (finite := np.isfinite(linked)).any():
            return self
        linked, weight, y = linked[finite], sample.weight[finite], sample.y[finite]
        step = np.floor(linked * GRID_STEPS).astype(np.intp)
        sums = sum_by(step - step.min(), [weight, weight * y, weight * linked])
        rows, observed, linked_sum = sums.values
        error = SharedError.fit(link, linked_sum / rows, rows, observed)
        score = self.score.copy()
        score[finite] = error.remove(link, linked)
        return replace(self, score=score, given_expected=sample.weight * self.score)
