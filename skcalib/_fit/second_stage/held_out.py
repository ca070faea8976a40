"""Sample rows, each with the logit of tables that were fitted without its fold.

Trees that learnt from the tables' own fit would trust them too far, since every row has
drawn its cells towards its label. So the tables keep their cells, and their values are
fitted again from zero. Starting from the full fit would be faster, but it would leave
a trace of the held-out labels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from skcalib._data.observations import HASH_BITS, hash_rows
from skcalib._engine.rows import Rows, RowSource, Statistics
from skcalib._fit.backfit import Backfit
from skcalib._fit.second_stage.folds import (
    FOLD,
    KEY,
    UNIT,
    Folds,
    Totals,
    observations,
)
from skcalib._fit.smooth import SmoothPrior
from skcalib._math.sums import Keyed, Sums
from skcalib._model.curves import Curves
from skcalib._model.tables import Cells

#: The sample holds about this many observations of each label at most. More finds
#: weaker effects, in more time. Where clicks are rare, it keeps them all.
SAMPLE_PER_LABEL = 2**16
#: How far each sweep of a refit moves the tables. The first is cautious, so that
#: correlated fields share an effect. More sweeps hardly change the trees.
SWEEP_RATES = (0.5, 1.0)
#: A held-out row keeps this share of its weight. That is far too little to tell its
#: label by, and it leaves no cell empty.
HELD_OUT_WEIGHT = 1e-12
#: Numbers are rounded to this step, which hides the order in which they were summed.
STEP = 2.0**-16

_SHARE = "share of weight"


@dataclass(frozen=True)
class Sample:
    """Held-out rows in an order of their own, with the copies of each merged.

    ``weight`` counts observations where all matter equally. The labels were sampled
    at unequal rates, by the log and then here, so ``y`` has the logit ``total +
    offset``. ``total`` is the refitted tables' logit, and ``base`` the global curve's.
    """

    y: np.ndarray
    weight: np.ndarray
    base: np.ndarray
    total: np.ndarray
    offset: np.ndarray
    fold: np.ndarray
    unit: np.ndarray
    codes: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[..., rows] for values in vars(self).values()))


def round_off(values: np.ndarray) -> np.ndarray:
    """Round to a multiple of ``STEP``."""
    return np.asarray(np.rint(values / STEP) * STEP)


def sample_held_out(
    source: RowSource,
    curves: Curves,
    tables: Sequence[Cells],
    priors: dict[int, SmoothPrior | None],
    folds: Folds,
    totals: Totals,
) -> Sample:
    """Refit the tables for each held-out fold, and sample that fold.

    Only the tables in ``priors`` correct anything. The source is left with each row's
    cell in all of them.
    """
    held_out = np.array([totals.non_clicks, totals.clicks])
    held_out *= len(folds.training) / folds.n_folds
    rates = round_off(np.minimum(SAMPLE_PER_LABEL / held_out, 1) ** 0.25) ** 4
    parts = []
    for fold, training in folds.training.items():
        fit = Backfit(_TrainingRows(source, training), curves)
        for table, cells in enumerate(tables):
            fit.add(cells, priors.get(table))
        for rate in SWEEP_RATES:
            fit.sweep(list(priors), rate)
            fit.refit_line()
        parts += source.sum(partial(_sampled_rows, fold, rates))
    return _read_sample(np.hstack([part.values for part in parts]))


class _TrainingRows:
    """A source in whose sums only some folds count. Steps still reach every row."""

    def __init__(self, source: RowSource, training: np.ndarray) -> None:
        self.source = source
        source.advance(partial(_set_shares, np.where(training, 1, HELD_OUT_WEIGHT)))

    def sum(self, statistics: Statistics) -> list[Sums]:
        return self.source.sum(partial(_with_shares, statistics))

    def advance(self, step: Callable[[Rows], Rows]) -> None:
        self.source.advance(step)


def _set_shares(shares: np.ndarray, rows: Rows) -> Rows:
    return rows.with_state(**{_SHARE: shares.take(rows.state[FOLD])})


def _with_shares(statistics: Statistics, rows: Rows) -> list[Keyed]:
    return list(statistics(replace(rows, weight=rows.weighted(rows.state[_SHARE]))))


def _sampled_rows(fold: int, rates: np.ndarray, rows: Rows) -> list[Keyed]:
    """Sum a fold's sampled rows under keys that only copies share."""
    limits = rates.take((rows.y > 0).astype(np.intp)) * 2.0**HASH_BITS
    rows = rows[np.flatnonzero((rows.state[FOLD] == fold) & (rows.state[KEY] < limits))]
    state, ones = rows.state, np.ones(len(rows.y))
    count = observations(rows)
    weight = rows.as_drawn().weighted(ones)
    offset = np.log(rows.sampling * rates[1] / rates[0])
    # A float holds a unit exactly only if it is cut short.
    alike = [rows.y, state["base"], state["logit"], offset * ones, fold * ones]
    alike += [state[UNIT] >> (HASH_BITS - 32), *rows.codes]
    key = hash_rows([state[KEY], state[UNIT], rows.y, *rows.codes])
    sums = [count, weight, weight**2 / count, *(count * values for values in alike)]
    return [Keyed(key, 2**HASH_BITS, sums)]


def _read_sample(sums: np.ndarray) -> Sample:
    count, weight, weighted_importance = sums[:3]
    y, base, total, offset = round_off(sums[3:7] / count)
    whole = np.rint(sums[7:] / count).astype(np.int64)
    # This is Kish's effective sample size: unequal weights make for fewer rows.
    weight = weight * weight.sum() / (weighted_importance.sum() or 1)
    weight = weight.astype(np.float32).astype(np.float64)
    sample = Sample(y, weight, base, total, offset, whole[0], whole[1], whole[2:])
    return sample[np.lexsort((y, total, base, sample.unit))]
