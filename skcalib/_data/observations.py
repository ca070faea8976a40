"""Tell how many independent observations stand behind weighted or repeated rows.

A weight of 100 may be 100 impressions, or one that was kept from 100, or a bid. Three
equal rows may be three impressions, or one that a join copied. Rates are the same
either way, but the evidence is not. This module is the only place that guesses.

Rows that agree on all that a model reads form a *cell*. The rows of one cell and one
label are *merged*, and only their total weight ``W`` is looked at, so weight 3 equals
three copies. A merged row holds

    count = max(1, W / unit)

observations, and ``importance = W / count`` is the weight of each. The unit is found
in two steps:

1. Counts are whole multiples of a unit, which may differ by label if one label was
   down-sampled. So the unit starts as the totals' greatest common divisor.
2. A cell of n observations with click rate p holds both labels with probability
   ``1 - p**n - (1 - p)**n``. If far fewer cells are *mixed* than that predicts, of
   all or of the small ones, the unit grows until the numbers agree. With no mixed
   cell, every count becomes 1.

Merging hides one case. If rows repeat, so that the log was not grouped, and their
weights could not be counts, then each row before merging is one observation.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy.optimize import brentq

Key = TypeVar("Key")

#: The reading looks at this many cells, chosen by hash. More would only cost time.
SAMPLE_CELLS = 2**15
#: A pattern among fewer values than this may be chance, or a made-up example.
MIN_REPEATS = 20
#: This many cells that hold one unit and nothing else attest it. Made-up examples have
#: round counts, but no such cells.
MIN_SINGLES = 5
#: Cells of one label are no sign of copies in a log of fewer cells than the first
#: number, or than the second if the cells mostly share their scores.
FEW_CELLS, FEW_SCORED_CELLS = 30, 500
#: A prediction is refuted if what was seen differs from it by more than this factor.
#: Segments differ in their rates, so true counts miss it by a factor of up to about 2.
TOLERANCE = 4.0
#: A common divisor is sought among this many of the lightest totals, and may go this
#: many times into the lightest.
N_LIGHTEST, MAX_MULTIPLE = 32, 2**13
#: Click rates are taken within this many bands of the score.
N_BANDS = 16
#: The cells below each of these sizes are searched for copies. A low limit finds light
#: copying, and a higher one has more cells to judge.
SIZE_LIMITS = (2.5, 4.5, 8.5, 32.5)
#: Hashes have this many bits, which leaves room in an int64 for a label.
HASH_BITS = 62
#: Rows are hashed this many at a time, so that they stay in the cache.
HASH_BLOCK = 2**15


def hash_rows(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return integers that are equal where rows of numbers are, and otherwise random.

    They are the same on every machine, and so can choose a sample of a whole cluster.
    """
    vectors = [vector for values in columns for vector in np.atleast_2d(values.T)]
    hashes = np.zeros(len(vectors[0]), dtype=np.uint64)
    for start in range(0, len(hashes), HASH_BLOCK):
        state = hashes[start : start + HASH_BLOCK]
        for vector in vectors:
            part = vector[start : start + HASH_BLOCK]
            if part.dtype.kind == "f":  # Adding 0.0 turns -0.0 into 0.0.
                part = np.add(part, 0.0, dtype=np.float64).view(np.uint64)
            np.add(state, part, out=state, dtype=np.uint64, casting="unsafe")
            state ^= state >> np.uint64(29)
            state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(32)
        state *= np.uint64(0x94D049BB133111EB)
        state >>= np.uint64(64 - HASH_BITS)
    return hashes.view(np.int64)


def _cells_and_labels(
    columns: Iterable[np.ndarray], y: np.ndarray, score: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's cell, its label as 0 or 1, and what its click rate follows.

    More than two classes are read two at a time, each pair in cells of its own.
    """
    label = y.view(np.uint8) if y.dtype == bool else y.astype(np.intp)
    pair = label >> 1
    cell = hash_rows([pair, *([] if score is None else [score]), *columns])
    if score is None or score.ndim > 1:
        # The hash ranks the cells of a pair at random, and keeps them distinct.
        score = pair + cell / 2.0 ** (HASH_BITS + 1)
    return cell, label & 1, score


def count_distinct(values: np.ndarray) -> int:
    """Count distinct numbers by sorting, which is quicker than np.unique's hashing."""
    ordered = np.sort(values)
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + (len(values) > 0)


def weight_bins(weight: np.ndarray) -> np.ndarray:
    """Number weights by their leading bits: 1024 bins to each doubling."""
    return weight.astype(np.float64, copy=False).view(np.int64) >> 42


class Census(NamedTuple):
    """The sums from which weights are read. Labels are 0 and 1."""

    #: Shape (2, n_cells): each merged row's total weight, and its number of rows.
    weight: np.ndarray
    n_rows: np.ndarray
    #: Each cell's score, or whatever else tells cells of unlike rates apart.
    score: np.ndarray
    #: For each label, the weights that single rows have, and how many rows have each.
    row_weights: list[tuple[np.ndarray, np.ndarray]]

    @property
    def is_fine(self) -> bool:
        """Whether the cells are so small that hardly any holds two impressions.

        If the score alone makes such cells, the fields are left out of them. Copies
        then meet even where a join has given each another value in some column.
        """
        n_cells = len(self.score)
        return n_cells >= FEW_SCORED_CELLS and self.weight.all(axis=0).mean() < 0.01

    @property
    def is_small(self) -> bool:
        """Whether there are too few cells for their labels to show anything.

        A made-up example has a few scores, and often cells that are all of one label.
        """
        if (n_cells := len(self.score)) >= FEW_SCORED_CELLS:
            return False
        n_scores = count_distinct(self.score)
        return n_cells < (FEW_CELLS if 4 * n_scores > n_cells else FEW_SCORED_CELLS)


class CellSample(NamedTuple):
    """The rows of the cells with the lowest hashes.

    An entry stands for ``n_rows`` rows of about equal weight, and ``weight`` is their
    total. The lowest cells of a log are among the lowest of each block, so one pass
    will do.
    """

    cell: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    score: np.ndarray
    n_rows: np.ndarray

    @classmethod
    def of(
        cls,
        codes: Sequence[np.ndarray],
        y: np.ndarray,
        weight: np.ndarray,
        score: np.ndarray | None,
    ) -> Self:
        """Sample one block, whose cells are the rows with equal score and codes."""
        cell, label, band = _cells_and_labels(codes, y, score)
        at = _rows_of_lowest_cells(cell)
        return cls(cell[at], label[at], weight[at], band[at], np.ones(len(at)))

    def compact(self) -> Self:
        """Drop the cells beyond the sample, and add up rows of about equal weight."""
        cells, rank = np.unique(self.cell, return_inverse=True)
        kept = np.flatnonzero(rank < SAMPLE_CELLS)
        cell, label, weight, score, n_rows = (part[kept] for part in self)
        keys = weight_bins(weight / n_rows) * 2 * len(cells) + 2 * rank[kept] + label
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        weight, n_rows = np.bincount(index, weight), np.bincount(index, n_rows)
        return type(self)(cell[first], label[first], weight, score[first], n_rows)

    def to_census(self) -> Census:
        """Return the census that the rows themselves would give."""
        cells, index = np.unique(self.cell, return_inverse=True)
        kept, size = index < SAMPLE_CELLS, min(len(cells), SAMPLE_CELLS)
        _, label, weight, score, n_rows = (part[kept] for part in self)
        merged = label.astype(np.intp) * size + index[kept]
        totals = (np.bincount(merged, a, 2 * size) for a in (weight, n_rows))
        cell_score = np.zeros(size)
        cell_score[index[kept]] = score
        own = [label == 0, label == 1]
        row_weights = [(weight[at] / n_rows[at], n_rows[at]) for at in own]
        total_weight, total_rows = (total.reshape(2, -1) for total in totals)
        return Census(total_weight, total_rows, cell_score, row_weights)


def choose_cells(
    by_score: Census, keys: Iterable[Key], take: Callable[[list[Key]], Census]
) -> tuple[Census, list[Key]]:
    """Return the census to read, and the keys that make its cells beside the score.

    Only if the score does not tell rows apart are the ``keys`` consumed, and given to
    ``take`` for a second census.
    """
    if by_score.is_fine or not (listed := list(keys)):
        return by_score, []
    return take(listed), listed


def _rows_of_lowest_cells(cell: np.ndarray) -> np.ndarray:
    """Return the rows of the SAMPLE_CELLS lowest hashes, and of a few more."""
    share = 1.1 * SAMPLE_CELLS / max(len(cell), 1)
    while share < 1:
        rows = np.flatnonzero(cell < int(share * 2**HASH_BITS))
        if (n_cells := count_distinct(cell[rows])) >= SAMPLE_CELLS:
            return rows
        # Hashes are uniform, so the cells below a limit grow in proportion to it.
        share *= 1.1 * SAMPLE_CELLS / max(n_cells, 1)
    return np.arange(len(cell))


@dataclass(frozen=True)
class Reading:
    """How a log's weights turn into observations."""

    #: For each label, the weight of one observation.
    unit: np.ndarray
    #: Whether the unit counts rows, whatever their weight.
    by_row: bool = False
    #: Whether a merged row may weigh less than the unit, and so is one observation.
    needs_totals: bool = False

    @classmethod
    def of(cls, census: Census) -> Self:
        """Read a log from its census."""
        weight, n_rows, small = census.weight, census.n_rows, census.is_small
        unit, is_count = _common_unit(weight, small)
        # A log may group its non-clicks, and still list each click.
        repeats = (n_rows[weight.sum(axis=1).argmax()] - 1).clip(0).sum()
        by_row = repeats >= MIN_REPEATS and not (
            is_count and _could_be_counts(census, unit)
        )
        if by_row:
            weight = n_rows
            unit, is_count = _common_unit(weight, small)
        # Where every row weighs 1, counting rows and adding weights are the same.
        by_row = by_row and not np.array_equal(census.weight, n_rows)
        if small and _is_whole(weight):
            return cls(unit, by_row)
        growth = _growth_of_unit(weight / unit[:, None], census.score, is_count)
        return cls(unit * growth, by_row, growth > 1)

    @property
    def is_plain(self) -> bool:
        """Whether the weights are counts as they stand."""
        return not (self.by_row or self.needs_totals) and bool((self.unit == 1).all())

    def n_observations(self, census: Census) -> float:
        """Return the number of observations in the cells of a census."""
        total = census.n_rows if self.by_row else census.weight
        count = total / self.unit[:, None]
        return float(
            (np.maximum(count, total > 0) if self.needs_totals else count).sum()
        )

    def importance(
        self,
        codes: Sequence[np.ndarray],
        y: np.ndarray,
        weight: np.ndarray,
        score: np.ndarray | None,
    ) -> np.ndarray:
        """Return the weight of one observation in each row.

        The arguments are as in the census. With ``needs_totals``, all the rows of a
        cell must be given together.
        """
        unit = self.unit.take(y.astype(np.intp) & 1)
        if self.needs_totals:
            cell, label, _ = _cells_and_labels(codes, y, score)
            merged = np.unique(2 * cell + label, return_inverse=True)[1]
            total = np.bincount(merged, None if self.by_row else weight)
            unit = np.minimum(unit, total.take(merged))
        return unit * weight if self.by_row else unit


def _common_unit(total: np.ndarray, small: bool) -> tuple[np.ndarray, bool]:
    """Return each label's unit, and whether the totals are whole multiples of it."""
    present = total[total > 0]
    whole = _is_whole(present)
    alone = total * (total[::-1] == 0) * (not (small and whole))
    # Weights of 1 and more are taken at face value, unless a divisor is well attested.
    shared = _attested(present, alone)
    own = [_attested(t[t > 0], a) for t, a in zip(total, alone, strict=True)]
    fallback = shared or (
        1.0 if whole else min(1.0, _divisor(present) or present.min())
    )
    unit = np.array([value or fallback for value in own])
    if whole and total.all():
        # Real cells do not all have round sizes. Those of a made-up example do.
        sizes = np.rint(total / unit[:, None]).sum(axis=0).clip(max=2**62)
        unit = unit if np.gcd.reduce(sizes.astype(np.int64)) == 1 else np.ones(2)
    return unit, bool(whole or shared or all(own))


def _is_whole(values: np.ndarray) -> bool:
    return bool((np.abs(values - (whole := values.round())) <= 1e-9 * whole).all())


def _attested(total: np.ndarray, alone: np.ndarray) -> float | None:
    """Return a divisor of many different totals, or one that several cells weigh."""
    if len(total) < MIN_SINGLES or (unit := _divisor(total)) is None:
        return None
    varied = count_distinct(np.rint(total / unit)) >= MIN_REPEATS
    return unit if varied or np.sum(np.rint(alone / unit) == 1) >= MIN_SINGLES else None


def _divisor(total: np.ndarray) -> float | None:
    """Return the greatest common divisor of floats, to single precision."""
    lightest = total.min()
    ratios = np.unique((total / lightest).clip(max=1e30).astype(np.float32))
    multiples = np.arange(1.0, MAX_MULTIPLE + 1)
    for ratio in ratios[1:N_LIGHTEST].tolist():
        scaled = multiples * ratio
        error = np.abs(scaled - np.rint(scaled))
        multiples = multiples[error < np.minimum(3e-7 * scaled, 3e-3)]
        if not len(multiples):
            return None
    return float(lightest / multiples[0])


def _could_be_counts(census: Census, unit: np.ndarray) -> bool:
    """Tell whether rows may be the counts of cells finer than the model's own.

    In such a log, a row of n non-clicks has a twin row of clicks with probability
    ``1 - exp(-n * odds)``, and the clicks beyond the first make that twin heavier.
    """
    counts = census.weight.sum(axis=1) / unit
    rare = int(counts.argmin())
    if all(count_distinct(weight_bins(w)) <= 1 for w, _ in census.row_weights):
        return False
    weight, n_rows = census.row_weights[1 - rare]
    clicks = weight / unit[1 - rare] * counts[rare] / counts[1 - rare]
    twins = n_rows @ -np.expm1(-clicks)
    n_rare = census.n_rows[rare].sum()
    too_few_twins = _refuted(n_rare, twins)
    too_light = _refuted(counts[rare] - n_rare, counts[rare] - twins)
    # Where nearly every row should have a twin, so must those of the busy cells.
    rarer_count = (census.weight / unit[:, None]).min(axis=0)
    busy = census.n_rows[:, rarer_count > 5 * census.n_rows.max(axis=0)]
    lone = max(1 - twins / n_rows.sum(), 0.03) * busy.max(axis=0).sum()
    unpaired = _refuted(lone, np.abs(busy[0] - busy[1]).sum())
    return not (too_few_twins or too_light or unpaired)


def _refuted(observed: float, expected: float) -> bool:
    """Tell whether a count is far too low. The 2 keeps chance from deciding it."""
    return bool(TOLERANCE * (observed + 2) < expected)


def _growth_of_unit(count: np.ndarray, score: np.ndarray, is_count: bool) -> float:
    """Return the factor on the unit at which the mixed cells are as many as expected.

    Totals that look like counts are left so, unless the mixed cells refute that. Busy
    cells are mixed whether or not their rows are copies, so the small ones are also
    judged alone.
    """
    size = count.sum(axis=0)
    # Cells of one observation can never be mixed, and usually they are nearly all.
    several = np.flatnonzero(size > 1.5)
    if is_count and not len(several):
        return 1.0
    # A cell's rate is that of its band's cells of about its size or less, since rare
    # ids may have another rate than common ones. A few cells are not divided so finely.
    limits = SIZE_LIMITS if len(size) >= FEW_SCORED_CELLS else ()
    band = np.searchsorted(np.quantile(score, np.arange(1, N_BANDS) / N_BANDS), score)
    group = band + N_BANDS * np.searchsorted(limits, size)
    totals = np.array(
        [np.bincount(group, c, N_BANDS * (len(limits) + 1)) for c in count]
    )
    totals = totals.reshape(2, -1, N_BANDS).cumsum(axis=1).reshape(2, -1)
    in_band = totals[:, group[several]]
    rate, size = in_band / in_band.sum(axis=0), size[several]
    mixed, n_mixed = np.asarray(count[:, several].all(axis=0)), count.all(axis=0).sum()

    def chance_mixed(log_growth: float) -> np.ndarray:
        n = (size / np.exp(log_growth)).clip(1)
        return np.asarray(1 - (rate**n).sum(axis=0))

    chance = chance_mixed(0)
    judged = (size < limit for limit in (*limits, np.inf))
    if is_count and not any(_refuted(mixed[at].sum(), chance @ at) for at in judged):
        return 1.0
    if not n_mixed:
        return np.inf
    if chance.sum() <= n_mixed:
        return 1.0
    most = np.log(size.max())
    log_growth = brentq(lambda g: chance_mixed(g).sum() - n_mixed, 0, most)
    return float(np.exp(log_growth))
