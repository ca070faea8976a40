"""Sum one score's rows by segment. The scan sees a log only through these sums."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from skcalib._data.columns import Column
from skcalib._data.fields import MISSING, N_BINS, Field
from skcalib._math.ranks import quantile_cuts
from skcalib._math.sums import Keyed, Sums
from skcalib.metrics._evidence import Evidence, Noise, Totals
from skcalib.metrics._inputs import Sample
from skcalib.metrics._report.shared_error import LINKS, SharedError, grid_terms

#: The positions of the fields that cut the rows: none, one or two.
Grouping: TypeAlias = tuple[int, ...]
#: The groupings that keep all the rows together, and that cut them by the score.
WHOLE_LOG: Grouping = ()
BY_SCORE: Grouping = (0,)


class Segments(NamedTuple):
    """The segments of one grouping that have rows."""

    #: For each field of the grouping, each segment's code.
    codes: tuple[np.ndarray, ...]
    totals: Totals
    #: What the score predicted as it was given, before any shared error was removed.
    given_expected: np.ndarray


def score_deciles(name: str, score: np.ndarray, weight: np.ndarray) -> Field:
    """Return a score's deciles, or a bin for each of its values if they are fewer."""
    # The first rows are nearly always enough to show that they are more.
    if len(np.unique(score[:1000])) > N_BINS or len(few := np.unique(score)) > N_BINS:
        cuts = np.unique(quantile_cuts(score, weight, N_BINS))
        return Field(name, "float", cuts[cuts > score.min()], binned=True)
    return Field(name, "float", few[1:], binned=True)


@dataclass(frozen=True)
class ScoredRows:
    """Rows with one score, and their codes in each field."""

    sample: Sample
    score: np.ndarray
    #: The score's deciles, then the fields. A column's deciles follow its ids.
    fields: Sequence[Field]
    codes: Sequence[np.ndarray]
    #: That of the whole table, if these rows are one block of it.
    noise: Noise | None = None
    #: Each row's weight times the score as it was given, if ``score`` is not that.
    given_expected: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        sample: Sample,
        score: np.ndarray,
        deciles: Field,
        fields: Sequence[tuple[Field, np.ndarray]],
        noise: Noise | None = None,
    ) -> Self:
        """Take the score's deciles, and the other fields with the rows' codes."""
        decile = deciles.values.searchsorted(score, "right")
        decile += 1
        others = [entry for entry in fields if entry[0].name != deciles.name]
        scanned, codes = zip((deciles, decile), *others, strict=True)
        return cls(sample, score, scanned, codes, noise)

    @cached_property
    def evidence(self) -> Evidence:
        """The terms that each row adds to its segment."""
        return self.sample.evidence(self.score, self.noise)

    def terms(self, grouping: Grouping) -> Keyed:
        """Return each row's segment in a grouping, and what it adds to the sums."""
        sizes = [self.fields[i].size for i in grouping]
        keys = _keys([self.codes[i] for i in grouping], sizes, len(self.score))
        given = {} if self.given_expected is None else {"given": self.given_expected}
        return Keyed(keys, math.prod(sizes), {**self.evidence.terms(keys), **given})

    def without(self, error: SharedError) -> Self:
        """Return the same rows, with an error removed from the score."""
        given = self.sample.weight * self.score
        return replace(self, score=error.remove(self.score), given_expected=given)


def _keys(codes: Sequence[np.ndarray], sizes: Sequence[int], n_rows: int) -> np.ndarray:
    """Do as ``np.ravel_multi_index`` does, without its checks and for no codes too."""
    keys = codes[0].astype(np.int64) if codes else np.zeros(n_rows, dtype=np.int64)
    for column, size in zip(codes[1:], sizes[1:], strict=True):
        keys *= size
        keys += column
    return keys


class SegmentSums:
    """The sums of rows in memory. A larger table overrides the last two methods."""

    def __init__(self, rows: ScoredRows) -> None:
        self.rows, self.fields = rows, rows.fields
        names = [field.name for field in self.fields]
        #: Where the deciles of a column stand among the fields, and where its ids do.
        self.ids_of = {
            i: i - 1 for i in range(2, len(names)) if names[i] == names[i - 1]
        }
        self._kept: dict[Grouping, tuple[Sums, tuple[np.ndarray, ...]]] = {}

    def by(self, grouping: Grouping) -> Segments:
        """Sum the rows by the codes of some fields."""
        finest = self.finest(grouping)
        if finest not in self._kept:
            # Single fields are asked for again, but of the pairs only the latest.
            self._kept = {g: kept for g, kept in self._kept.items() if len(g) < 2}
            sums = self.sum(lambda rows: rows.terms(finest))
            self._kept[finest] = sums, self._codes(finest, sums)
        sums, codes = self._kept[finest]
        if finest != grouping:
            sums = self._merge(sums, dict(zip(finest, codes, strict=True)), grouping)
            codes = self._codes(grouping, sums)
        named = dict(zip(sums.names, sums.values, strict=True))
        totals = self.rows.evidence.totals(named)
        return Segments(codes, totals, named.get("given", named["expected"]))

    def finest(self, grouping: Grouping) -> Grouping:
        """Return the grouping whose sums give this one's, which saves a pass.

        The sums of a column's ids add up to those of its deciles, unless a cluster may
        span several ids.
        """
        if self.rows.sample.cluster is not None:
            return grouping
        return tuple(dict.fromkeys(self.ids_of.get(i, i) for i in grouping)) or BY_SCORE

    def _codes(self, grouping: Grouping, sums: Sums) -> tuple[np.ndarray, ...]:
        sizes = [self.fields[i].size for i in grouping]
        return np.unravel_index(sums.keys, sizes) if grouping else ()

    def _merge(
        self, sums: Sums, codes: dict[int, np.ndarray], grouping: Grouping
    ) -> Sums:
        columns = [
            codes[i] if i in codes else self._decile_of_id[i][codes[self.ids_of[i]]]
            for i in grouping
        ]
        sizes = [self.fields[i].size for i in grouping]
        keys = _keys(columns, sizes, len(sums.keys))
        return replace(sums, keys=keys).to_keyed(math.prod(sizes)).sum()

    @cached_property
    def _decile_of_id(self) -> dict[int, np.ndarray]:
        tables = {}
        for i, at in self.ids_of.items():
            ids, deciles = self.fields[at], self.fields[i]
            column = Column(ids.name, ids.kind, ids.values, np.arange(len(ids.values)))
            tables[i] = np.hstack([MISSING, deciles.encode(column), deciles.unseen])
        return tables

    def without_shared_error(self) -> "SegmentSums":
        """Return the same log, with the score's overall level and slope put right."""
        link = LINKS[self.rows.sample.outcome]
        sums = self.sum(lambda rows: grid_terms(link, rows.sample, rows.score))
        return self.without(SharedError.fit(link, sums))

    def sum(self, terms: Callable[[ScoredRows], Keyed]) -> Sums:
        """Add up some terms over all the rows."""
        return terms(self.rows).sum()

    def without(self, error: SharedError) -> "SegmentSums":
        """Return the same log, with an error removed from the score."""
        return SegmentSums(self.rows.without(error))
