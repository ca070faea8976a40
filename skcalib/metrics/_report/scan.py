"""Test every value of every field, and of every pair of fields, at one joint level.

This is a weighted Bonferroni test (Genovese, Roeder and Wasserman, Biometrika 2006).
Each segment has two one-sided tests, each test has a share of the level, and

    adjusted p-value = p-value / share.

The shares sum to 1, so overlap between segments can only make the test cautious. They
go to the tests that have a chance of finding something. Nothing here reads a row: all
comes from the sums of a :class:`SegmentSums`.
"""

from collections.abc import Container, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from skcalib.metrics._evidence import Totals
from skcalib.metrics._report.sums import (
    BY_SCORE,
    WHOLE_LOG,
    Grouping,
    Segments,
    SegmentSums,
)

#: How the level is split among the kinds of segment that are present.
BUDGET = {"whole": 0.05, "score": 0.05, "field": 0.77, "pair": 0.13}
#: The deciles of a column that also has ids get this part of a field's budget, since
#: they are few and large. More finds fainter trends, and less finds smaller ids.
DECILES_OF_IDS = 0.2
#: A test's share levels off beyond these many expected events. They are about where a
#: threefold error becomes visible, which takes more events if it makes them too few.
AMPLE_FOR_TOO_MANY, AMPLE_FOR_TOO_FEW = 5.0, 12.0
#: The weight of a slower decay, which keeps gross errors in tiny segments visible.
LONG_TAIL_WEIGHT = 0.02
#: An exact test of a few clicks uses only a part of its level, because counts are
#: whole. Among many tests, shortening each tail by this part of a click takes most of
#: that back. A half would use more than the level.
CONTINUITY = 1 / 3


class Settings(NamedTuple):
    """The parameters of an audit."""

    alpha: float
    tolerance: float
    pairs: bool
    n_segments: int


class Finding(NamedTuple):
    """One segment and its test. The p-value is adjusted, but not capped at 1."""

    log_p_value: float
    grouping: Grouping
    codes: tuple[int, ...]
    rows: float
    observed: float
    given_expected: float
    tested_expected: float
    #: Bounds on the true total, at the segment's own share of the level.
    low: float
    high: float


class ScanResult(NamedTuple):
    """What an audit found for one score."""

    log_p_value: float
    n_tested: int
    n_flagged: int
    findings: list[Finding]
    #: Whether the first finding stands for an error of the whole score, and the others
    #: for what is wrong beyond it.
    has_shared_error: bool


def scan_segments(
    sums: SegmentSums, settings: Settings, budget: float = 1
) -> ScanResult:
    """Find the worst segments, using the share ``budget`` of the level.

    An error of the whole score shows in every large segment. So where the whole log
    or a decile is flagged, the segments are scanned again with that error removed, and
    that account is given if it needs fewer findings and no one segment is the cause.
    The p-value is always that of the score as it was given.
    """
    given = _Scan(sums, settings, budget)
    if shared := given.flagged(WHOLE_LOG) + given.flagged(BY_SCORE):
        beyond = _Scan(sums.without_shared_error(), settings, budget)
        suspects = [f for i in range(1, len(sums.fields)) for f in beyond.flagged((i,))]
        shared = [f for f in shared if not any(_explains(sums, s, f) for s in suspects)]
        if shared and beyond.n_flagged + 1 < given.n_flagged:
            beyond.add_pairs()
            others = [f for f in sorted(beyond.findings) if f.grouping != WHOLE_LOG]
            return ScanResult(
                log_p_value=min(given.findings).log_p_value,
                n_tested=beyond.n_tested,
                n_flagged=beyond.n_flagged + 1,
                findings=[shared[0], *others][: settings.n_segments],
                has_shared_error=True,
            )
    given.add_pairs()
    findings = sorted(given.findings)[: settings.n_segments]
    return ScanResult(
        findings[0].log_p_value, given.n_tested, given.n_flagged, findings, False
    )


def _explains(sums: SegmentSums, segment: Finding, wider: Finding) -> bool:
    """Tell whether most of a wider error goes with the rows of one segment."""
    parts = sums.by(wider.grouping + segment.grouping)
    *outer, inner = parts.codes
    rest = inner != segment.codes[0]
    for codes, code in zip(outer, wider.codes, strict=True):
        rest &= codes == code
    observed, expected = parts.totals.observed[rest], parts.totals.expected[rest]
    gap, gap_of_rest = (
        wider.observed - wider.given_expected,
        np.sum(observed - expected),
    )
    # The relative error of the other rows is less than half of that of them all.
    return bool(
        np.sign(gap) * gap_of_rest * wider.given_expected
        < abs(gap) * expected.sum() / 2
    )


class _Scan:
    """Tests the whole log and each single field at once, and the pairs on request.

    So that one fault is reported once, a pair counts only if its evidence beats that
    of both its values, and a bin of a column only if it beats every id in it.
    """

    def __init__(self, sums: SegmentSums, settings: Settings, budget: float) -> None:
        self.sums, self.settings = sums, settings
        self.findings: list[Finding] = []
        self.n_tested = self.n_flagged = 0
        ids_of, singles = sums.ids_of, [sums.by((i,)) for i in range(len(sums.fields))]
        varied = [i for i, segments in enumerate(singles) if len(segments.codes[0]) > 1]
        pairs = combinations(varied if settings.pairs else [], 2)
        self.pairs = [(i, j) for i, j in pairs if ids_of.get(j) != i]
        self.budgets = _budgets(varied, ids_of, self.pairs, budget)
        #: For each field, the least log p-value that each code accounts for.
        self.best = [np.full(field.size, np.inf) for field in sums.fields]

        self._test(WHOLE_LOG, sums.by(WHOLE_LOG), np.inf)
        for i in varied:
            if i in ids_of:
                ids, bins = sums.by((ids_of[i], i)).codes
                np.minimum.at(self.best[i], bins, self.best[ids_of[i]][ids])
                # A bin with one id in it is that id under a worse name.
                self.best[i][np.flatnonzero(np.bincount(bins) == 1)] = -np.inf
            (codes,) = singles[i].codes
            log_p = self._test((i,), singles[i], self.best[i][codes])
            self.best[i][codes] = np.minimum(self.best[i][codes], log_p)

    def add_pairs(self) -> None:
        """Test the pairs, and keep only the worst findings of all."""
        alpha, n_kept = self.settings.alpha, self.settings.n_segments
        for i, j in sorted(self.pairs, key=self.sums.finest):
            segments = self.sums.by((i, j))
            first, second = segments.codes
            to_beat = np.minimum(self.best[i][first], self.best[j][second])
            self.findings = sorted(self.findings)[:n_kept]
            if len(self.findings) == n_kept:
                # A pair matters only if it will be flagged or listed.
                limit = max(self.findings[-1].log_p_value, np.log(alpha))
                to_beat = np.minimum(to_beat, np.nextafter(limit, np.inf))
            self._test((i, j), segments, to_beat)

    def flagged(self, grouping: Grouping) -> list[Finding]:
        """Return a grouping's worst segment in a list, if it is flagged."""
        worst = sorted(f for f in self.findings if f.grouping == grouping)[:1]
        return [f for f in worst if f.log_p_value <= np.log(self.settings.alpha)]

    def _test(
        self, grouping: Grouping, segments: Segments, to_beat: float | np.ndarray
    ) -> np.ndarray:
        """Record a grouping's worst segments, and return all its log p-values."""
        totals, (alpha, tolerance, _, n_kept) = segments.totals, self.settings
        for_excess, for_deficit = self.budgets[grouping] * _shares(totals)
        excess = totals.has_excess
        # A test that has all of the level has no others to even out its steps.
        continuity = CONTINUITY * (1 - for_excess - for_deficit).clip(0)
        nearest_pcoc = np.where(excess, 1 - tolerance, 1 + tolerance)
        log_share = np.log(np.where(excess, for_excess, for_deficit))
        # Exact tails are slow, and few segments come near what they have to beat.
        floor = totals.log_tail_floor(nearest_pcoc, continuity)
        log_p = np.full(len(floor), np.inf)
        self.n_tested += len(log_p)
        if not len(near := np.flatnonzero(floor - log_share < to_beat)):
            return log_p
        log_p[near] = totals.take(near).log_tail(nearest_pcoc[near], continuity[near])
        log_p -= log_share
        log_p[log_p >= to_beat] = np.inf
        self.n_flagged += int((log_p <= np.log(alpha)).sum())

        worst = near[np.argsort(log_p[near], kind="stable")[:n_kept]]
        worst = worst[log_p[worst] < np.inf]
        kept = totals.take(worst)
        low = kept.lower_bound(alpha * for_excess[worst], continuity[worst])
        high = kept.upper_bound(alpha * for_deficit[worst], continuity[worst])
        self.findings += [
            Finding(
                log_p_value=log_p[at],
                grouping=grouping,
                codes=tuple(int(codes[at]) for codes in segments.codes),
                rows=totals.rows[at],
                observed=totals.observed[at],
                given_expected=segments.given_expected[at],
                tested_expected=totals.expected[at],
                low=least * totals.rows[at],
                high=most * totals.rows[at],
            )
            for at, least, most in zip(worst, low, high, strict=True)
        ]
        return log_p


def _budgets(
    varied: Sequence[int],
    deciles_of_ids: Container[int],
    pairs: Sequence[Grouping],
    budget: float,
) -> dict[Grouping, float]:
    """Split the budget among the kinds of grouping, and by weight within each kind."""
    kinds: dict[str, dict[Grouping, float]] = {
        "whole": {WHOLE_LOG: 1},
        "score": {BY_SCORE: 1} if 0 in varied else {},
        "field": {
            (i,): DECILES_OF_IDS if i in deciles_of_ids else 1 for i in varied if i
        },
        "pair": dict.fromkeys(pairs, 1),
    }
    unit = budget / sum(BUDGET[kind] for kind, weights in kinds.items() if weights)
    sizes = {kind: sum(weights.values()) for kind, weights in kinds.items()}
    return {
        grouping: unit * BUDGET[kind] * weight / sizes[kind]
        for kind, weights in kinds.items()
        for grouping, weight in weights.items()
    }


def _shares(totals: Totals) -> np.ndarray:
    """Return two rows that each sum to a half: for an excess, and for a deficit."""
    events = totals.expected_events.clip(1e-3, 1e9)
    cubed = events * events * events
    too_many, too_few = (
        cubed / (cubed + ample**3) + LONG_TAIL_WEIGHT * events / (events + ample)
        for ample in (AMPLE_FOR_TOO_MANY, AMPLE_FOR_TOO_FEW)
    )
    shares = np.where(
        totals.counts_non_clicks, [too_few, too_many], [too_many, too_few]
    )
    return np.asarray(shares / (2 * shares.sum(axis=1, keepdims=True)))
