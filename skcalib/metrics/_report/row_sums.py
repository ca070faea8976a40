"""Sum rows that are in memory by segment, for the scan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skcalib._data.fields import Field
from skcalib._math.sums import Keyed, Sums
from skcalib.metrics._evidence import Evidence, Noise
from skcalib.metrics._inputs import Sample
from skcalib.metrics._report.scan import Grouping, Segments
from skcalib.metrics._report.shared_error import GRID_STEPS, LINKS, SharedError

#: The logarithm and the logit of a float lie within this of zero.
MAX_LINKED = 750


@dataclass(frozen=True)
class RowSums:
    """One score of a sample, and the rows' codes in each field."""

    sample: Sample
    score: np.ndarray
    fields: Sequence[Field]
    codes: Sequence[np.ndarray]
    #: Each row's weight times the score as it was given, if ``score`` is not that.
    given_expected: np.ndarray | None = None
    #: That of the whole table, if these rows are one block of it.
    noise: Noise | None = None

    @cached_property
    def evidence(self) -> Evidence:
        """The terms that each row adds to its segment."""
        return self.sample.evidence(self.score, self.noise)

    def by(self, grouping: Grouping) -> Segments:
        """Sum the rows by the codes of some fields."""
        return self.segments(grouping, self.terms(grouping).sum())

    def terms(self, grouping: Grouping) -> Keyed:
        """Return each row's segment in a grouping, and what it adds to the sums."""
        sizes = [self.fields[i].size for i in grouping]
        first = self.codes[grouping[0]] if grouping else np.zeros(len(self.score))
        keys = first.astype(np.int64)
        for i, size in zip(grouping[1:], sizes[1:], strict=True):
            keys *= size
            keys += self.codes[i]
        given = {} if self.given_expected is None else {"given": self.given_expected}
        return Keyed(keys, math.prod(sizes), {**self.evidence.terms(keys), **given})

    def segments(self, grouping: Grouping, sums: Sums) -> Segments:
        """Take the sums of :meth:`terms`, over these rows or a whole table's."""
        sizes = [self.fields[i].size for i in grouping]
        named = {name: sums[name] for name in sums.names}
        return Segments(
            codes=np.unravel_index(sums.keys, sizes) if grouping else (),
            totals=self.evidence.totals(named),
            given_expected=named.get("given", named["expected"]),
        )

    def without_shared_error(self) -> Self:
        """Return the same rows, with the score's overall level and slope put right."""
        return self.without(self.shared_error(self.grid_terms().sum()))

    def grid_terms(self) -> Keyed:
        """Return what each row adds to its step of the linked score's grid."""
        finite, linked = self._linked
        weight, y = self.sample.weight[finite], self.sample.y[finite]
        step = np.floor((linked + MAX_LINKED) * GRID_STEPS).astype(np.intp)
        terms = {"rows": weight, "observed": weight * y, "linked": weight * linked}
        return Keyed(step, 2 * MAX_LINKED * GRID_STEPS, terms)

    def shared_error(self, sums: Sums) -> SharedError:
        """Fit the error to the sums of :meth:`grid_terms`."""
        link, rows = LINKS[self.sample.outcome], sums["rows"]
        return SharedError.fit(link, sums["linked"] / rows, rows, sums["observed"])

    def without(self, error: SharedError) -> Self:
        """Return the same rows, with an error removed from the score."""
        (finite, linked), score = self._linked, self.score.copy()
        score[finite] = error.remove(LINKS[self.sample.outcome], linked)
        return replace(
            self, score=score, given_expected=self.sample.weight * self.score
        )

    @cached_property
    def _linked(self) -> tuple[np.ndarray, np.ndarray]:
        """Mark and link the scores. One that claims certainty lies on no line."""
        with np.errstate(divide="ignore"):
            linked = LINKS[self.sample.outcome].apply(self.score)
        finite = np.isfinite(linked)
        return finite, linked[finite]
