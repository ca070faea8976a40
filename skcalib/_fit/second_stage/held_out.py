"""Sample rows, each with the logit of tables that were fitted without its fold.

Trees that learnt from the tables' own fit would trust them too far, since every row has
drawn its cells towards its label. So the tables keep their cells, and their values are
fitted again from zero. Starting from the full fit would be faster, but it would leave
a trace of the held-out labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from skcalib._data.observations import HASH_BITS, hash_rows
from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import Backfit
from skcalib._fit.second_stage.folds import (
    FOLD,
    HELD_OUT,
    KEY,
    OFFSET,
    UNIT,
    Folds,
    Totals,
)
from skcalib._fit.shrinkage import INDEPENDENT, Prior
from skcalib._math.families import Binomial, Family
from skcalib._math.sums import Keyed, Sums
from skcalib._model.curves import Curves
from skcalib._model.tables import Cells

#: The sample holds about this many observations of each label at most. More finds
#: weaker effects, in more time. Where clicks are rare, it keeps them all.
SAMPLE_PER_LABEL = 2**16
#: A held-out row keeps this share of its weight. That is far too little to tell its
#: label by, and it leaves no cell empty.
HELD_OUT_WEIGHT = 1e-12
#: Numbers are rounded to this step, which hides the order in which they were summed.
STEP = 2.0**-16

_OWN_WEIGHT = "own weight"


@dataclass(frozen=True)
class Sample:
    """Held-out rows in an order of their own, with the copies of each merged.

    ``count`` is the number of observations, and so is ``weight`` where all of them
    matter equally. ``base`` is the global curve's output, and ``total`` that of the
    refitted tables. The labels were sampled at unequal rates, by the log and then
    here, which adds ``offset`` to the logit of ``y``.
    """

    y: np.ndarray
    weight: np.ndarray
    count: np.ndarray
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
    priors: dict[int, Prior],
    family: Family,
    folds: Folds,
    totals: Totals,
) -> Sample:
    """Refit the tables for each held-out fold, and sample that fold.

    Only the tables in ``priors`` correct anything. The source is left with each row's
    cell in all of them.
    """
    shares = _sampled_shares(family, folds, totals)
    located, parts = Backfit(source, curves, family), []
    for table, cells in enumerate(tables):
        located.add(cells, priors.get(table, INDEPENDENT))
    for fold, training in folds.training.items():
        if not folds.forward:
            # One sweep will do, since ``main_effects`` makes up for what it leaves.
            refit(located, list(priors), training, rates=[1.0])
            source.advance(restore_weights)
        parts += source.sum(partial(_sampled_rows, fold, shares))
    return _read_sample(parts)


def refit(
    fit: Backfit, tables: Sequence[int], training: np.ndarray, rates: Sequence[float]
) -> Backfit:
    """Fit some tables again from zero, to the rows of the ``training`` folds.

    Each sweep moves the tables by one of the ``rates``. Only the training rows count in
    the source's sums, until :func:`restore_weights`.
    """
    fit.source.advance(partial(_scale_weights, np.where(training, 1, HELD_OUT_WEIGHT)))
    fit = fit.restart(fit.source)
    for rate in rates:
        fit.sweep(tables, rate)
        fit.refit_line()
    return fit


def restore_weights(rows: Rows) -> Rows:
    """Give the rows the weights that they had before :func:`refit`."""
    return replace(rows, weight=rows.state.get(_OWN_WEIGHT))


def _sampled_shares(family: Family, folds: Folds, totals: Totals) -> np.ndarray:
    """Return the shares of the held-out rows to sample: of label 0, and of others."""
    n_positive = totals.n_positive
    if not isinstance(family, Binomial):
        # Only a logit can allow for unequal rates by an offset.
        n_positive = totals.n_observations / 2
    by_label = np.array([totals.n_observations - n_positive, n_positive])
    held_out = by_label * len(folds.training) / folds.n_folds
    return np.exp(round_off(np.log(np.minimum(SAMPLE_PER_LABEL / held_out, 1))))


def _scale_weights(shares: np.ndarray, rows: Rows) -> Rows:
    """Multiply the weights by each fold's share, and keep the rows' own aside."""
    if rows.weight is not None:
        rows = rows.with_state(**{_OWN_WEIGHT: rows.weight})
    return replace(rows, weight=rows.weighted(shares.take(rows.state[FOLD])))


def _sampled_rows(fold: int, shares: np.ndarray, rows: Rows) -> list[Keyed]:
    """Sum a fold's sampled rows under keys that only copies share."""
    limits = shares.take((rows.y > 0).astype(np.intp)) * 2.0**HASH_BITS
    rows = rows[np.flatnonzero((rows.state[FOLD] == fold) & (rows.state[KEY] < limits))]
    state, count = rows.state, rows.observations()
    weight = rows.as_drawn().weights()
    # Copies agree in these, so dividing their sums by the count gives them back.
    shared = {
        "y": rows.y,
        "base": state["base"],
        "total": state.get(HELD_OUT, state["current"]),
        "offset": np.log(rows.sampling * shares[1] / shares[0]) + state.get(OFFSET, 0),
        "fold": fold,
        "unit": state[UNIT] % 2**32,  # A float could not hold all of its digits.
        **{f"code {field}": codes for field, codes in enumerate(rows.codes)},
    }
    sums = {"count": count, "weight": weight, "squares": weight**2 / count}
    sums |= {name: count * values for name, values in shared.items()}
    key = hash_rows([state[KEY], state[UNIT], rows.y, *rows.codes])
    return [Keyed(key, 2**HASH_BITS, sums)]


def _read_sample(parts: Sequence[Sums]) -> Sample:
    sums = {name: np.hstack([part[name] for part in parts]) for name in parts[0].names}
    count, weight = sums["count"], sums["weight"]
    # The weights add up to Kish's effective sample size.
    weight = weight * weight.sum() / (sums["squares"].sum() or 1)
    codes = [values for name, values in sums.items() if name.startswith("code")]
    sample = Sample(
        y=(sums["y"] / count).astype(np.float32).astype(float),
        weight=weight.astype(np.float32).astype(float),
        count=round_off(count),
        base=round_off(sums["base"] / count),
        total=round_off(sums["total"] / count),
        offset=round_off(sums["offset"] / count),
        fold=np.rint(sums["fold"] / count).astype(np.int64),
        unit=np.rint(sums["unit"] / count).astype(np.int64),
        codes=np.rint(np.array(codes) / count).astype(np.int64),
    )
    return sample[np.lexsort((sample.y, sample.total, sample.base, sample.unit))]
