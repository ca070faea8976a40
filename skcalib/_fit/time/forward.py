"""Refit tables on the earlier part of a log, and keep what predicted the later part.

The log is cut into folds of one ``HORIZON`` each. Every fold of its second half is
predicted from all those before it, by tables that keep their cells and are fitted again
from zero. ``blend.py`` turns those predictions into a coefficient for each part of each
table, and the coefficients are applied to the parts of the whole log.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows
from skcalib._fit.backfit import LEVEL_DAMPING, Backfit, cell_of
from skcalib._fit.second_stage.folds import FOLD, HELD_OUT, OFFSET, UNIT, Folds
from skcalib._fit.second_stage.held_out import refit, restore_weights
from skcalib._fit.shrinkage import (
    CellSums,
    RowStatistics,
    estimate_cells,
)
from skcalib._fit.time.blend import HALF_LIVES, N_PARTS, Derivatives
from skcalib._fit.time.level import forecast_level
from skcalib._fit.time.panel import MAX_LAG, Panel
from skcalib._fit.time.stretches import (
    HORIZON,
    N_STRETCHES,
    STRETCH,
    recency,
    stretch_shares,
)
from skcalib._math.families import Family
from skcalib._math.sums import Keyed
from skcalib._model.tables import gather

#: Folds from this one on are validated. Earlier ones have too short a past to be like
#: the served model.
N_FOLDS, FIRST_VALIDATED = round(1 / HORIZON), 4
#: How far a second stage may move a logit, once later rows have confirmed it.
FORWARD_FOLDS_LIMIT = 2.0
#: How far each sweep of a refit moves the tables. The first is cautious, so that
#: correlated fields share an effect as they do in the served tables.
SWEEP_RATES = (0.5, 1.0)
#: Newton's steps that bring the level to its forecast.
N_LEVEL_STEPS = 3

#: For each table, its parts' shifts and slopes, in the shape (N_PARTS, 2, n_cells).
Parts = dict[int, np.ndarray]


def follow_time(
    fit: Backfit, tables: Sequence[int], dormant: Sequence[int] = ()
) -> Folds | None:
    """Change a fit's tables and level from the log's mean to their forecast.

    ``dormant`` tables correct nothing so far, and will only if they have drifted.
    Returns folds for a second stage, unless the log has too few times to validate.
    The rows' state no longer holds the fit afterwards.
    """
    source, shares = fit.source, stretch_shares(fit.source)
    if len(shares) < 2:
        return None
    fold_of = ((np.cumsum(shares) - shares) / HORIZON + 1e-6).astype(np.uint8)
    fold_of = fold_of.clip(max=N_FOLDS - 1)
    training = {
        fold: np.arange(N_FOLDS) < fold
        for fold in np.unique(fold_of[fold_of >= FIRST_VALIDATED]).tolist()
    }
    assign = partial(_assign_folds, fold_of)
    source.advance(assign)
    dormant = dormant if training else ()
    parts, totals = _split_into_parts(fit, [*tables, *dormant], shares)

    # The refits borrow the rows' state, and hand it back when they are done.
    source.advance(_set_aside)
    earlier, derivatives = {}, []
    for fold, mask in training.items():
        past = refit(fit, tables, mask, SWEEP_RATES)
        own, _ = _split_into_parts(past, list(parts), shares * mask[fold_of])
        past.refit_line()
        source.advance(restore_weights)
        earlier[fold] = past.shift, past.slope, own
        derivatives.append(_validate(fit, own, fold))
    source.advance(_take_back)

    if not training:
        _set_level(fit, shares)
        return None
    coefficients = Derivatives.join(derivatives).blend()
    for table, added in zip(parts, coefficients, strict=True):
        if table in dormant and not added[1:].any():
            added[0] = -1.0
        _set_table(fit, table, _blend(parts[table], added), totals[table])
    _set_level(fit, shares)

    source.advance(_clear_held_out)
    for fold, (shift, slope, own) in earlier.items():
        blended = dict(zip(own, map(_blend, own.values(), coefficients), strict=True))
        lines = (fit.shift, fit.slope), (shift, slope)
        source.advance(partial(_hold_out, fold, blended, *lines))
    _offset_shocks(fit)
    return Folds(assign, training, FORWARD_FOLDS_LIMIT, forward=True)


def _split_into_parts(
    fit: Backfit, tables: Sequence[int], shares: np.ndarray
) -> tuple[Parts, dict[int, CellSums]]:
    """Move each table to its lasting effect. Return its parts and its cells' sums."""
    parts, totals = {}, {}
    for table in tables:
        old, panel = fit.tables[table], Panel.of(fit, table)
        prior, lowest = fit.priors[table], fit.lowest_slope(table)
        estimate = estimate_cells(
            panel.lasting(), fit.family, prior, old.shift, old.slope, lowest
        )
        shift, slope, _ = fit.update(table, estimate)
        change = shift + slope * _mean_base(panel.totals)
        own = parts[table] = np.zeros((N_PARTS, 2, len(old.cells)))
        own[0] = fit.tables[table].shift, fit.tables[table].slope
        own[1:, 0] = [panel.drift(recency(shares, h), change) for h in HALF_LIVES]
        totals[table] = panel.totals
    return parts, totals


def _blend(parts: np.ndarray, added: np.ndarray) -> np.ndarray:
    return np.asarray(parts[0] + np.tensordot(added, parts, 1))


def _mean_base(sums: CellSums) -> np.ndarray:
    return np.asarray(sums.hessian_base / (sums.hessian + 1e-300))


@dataclass(frozen=True)
class _Certain:
    """A prior that is sure of each cell's level and slope."""

    level: np.ndarray
    slope: np.ndarray

    def shrink_levels(
        self, sums: CellSums, family: Family, old_level: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        return self.level, np.zeros(len(self.level)), 0.0

    def shrink_slopes(
        self, gradient: np.ndarray, hessian: np.ndarray
    ) -> tuple[np.ndarray, float]:
        return self.slope, 0.0


def _set_table(fit: Backfit, table: int, values: np.ndarray, sums: CellSums) -> None:
    """Give a table these shifts and slopes, as far as its slopes' bound allows."""
    (shift, slope), lowest = values, fit.lowest_slope(table)
    prior = _Certain(shift + slope * _mean_base(sums), slope)
    estimate = estimate_cells(sums, fit.family, prior, shift, slope, lowest)
    fit.update(table, replace(estimate, sd=fit.estimates[table].sd))


def _set_level(fit: Backfit, shares: np.ndarray) -> None:
    """Move the global level to its forecast."""
    target = None
    for _ in range(N_LEVEL_STEPS):
        (raw,) = fit.source.sum(partial(_stretch_sums, fit.family))
        residual, hessian = raw["observed"] - raw["expected"], raw["hessian"] + 1e-12
        if target is None:
            importance = np.average(CellSums.of(raw).importance, weights=hessian)
            level = forecast_level(residual / importance, hessian / importance, shares)
            # The forecast is a rate, which a few steps turn into a shift of the logit.
            target = residual.sum() - level * hessian.sum()
        step = (residual.sum() - target) / (hessian.sum() + importance)
        fit.move_line(float(step.clip(-1, 1)), 0.0)


def _offset_shocks(fit: Backfit) -> None:
    """Add each stretch's own level to the offset, so that trees cannot learn it."""
    for _ in range(N_LEVEL_STEPS):
        (raw,) = fit.source.sum(partial(_held_out_sums, fit.family))
        sums = CellSums.of(raw)
        steps = (sums.residual / (sums.hessian + LEVEL_DAMPING)).clip(-1, 1)
        fit.source.advance(partial(_move_offset, steps))


def _validate(fit: Backfit, parts: Parts, fold: int) -> Derivatives:
    """Return the derivatives in one fold, whose prediction is in the rows' state."""
    sums, totals = fit.source.sum(partial(_validation_sums, fit.family, parts, fold))
    size = len(parts) * N_PARTS + 1
    products = sums["product"].reshape(-1, size + 1, size)
    products = products / CellSums.of(totals).importance.item()
    return Derivatives(products[:, 0], products[:, 1:])


def _validation_sums(
    family: Family, parts: Parts, fold: int, rows: Rows
) -> list[Keyed]:
    """Sum the residual and each part, times each part, by stretch. Then the totals."""
    rows = rows[np.flatnonzero(rows.state[FOLD] == fold)]
    statistics = RowStatistics(rows, family, np.zeros(len(rows.y)), slopes=False)
    observed, expected, hessian = (
        np.asarray(statistics.terms[name])
        for name in ("observed", "expected", "hessian")
    )
    columns = [_correction(t, values, rows) for t in parts for values in parts[t]]
    matrix = np.array([*columns, np.ones(len(rows.y))])
    weighted = np.vstack([observed - expected, matrix * hessian])
    stretch, size = rows.state[STRETCH], len(matrix) * len(weighted)
    present = np.unique(stretch).astype(np.intp)
    products = [weighted[:, stretch == s] @ matrix[:, stretch == s].T for s in present]
    keys = (present[:, None] * size + np.arange(size)).ravel()
    terms = {"n_blocks": None, "product": np.ravel(products)}
    everyone = np.zeros(len(rows.y), dtype=np.intp)
    return [
        Keyed(keys, N_STRETCHES * size, terms),
        Keyed(everyone, 1, statistics.terms),
    ]


def _correction(table: int, values: np.ndarray, rows: Rows) -> np.ndarray:
    shift, slope = (gather(each, cell_of(rows, table)) for each in values)
    return np.asarray(shift + slope * rows.state["base"])


def _stretch_sums(family: Family, rows: Rows) -> list[Keyed]:
    statistics = RowStatistics(rows, family, np.zeros(len(rows.y)), slopes=False)
    return [Keyed(rows.state[STRETCH], N_STRETCHES, statistics.terms)]


def _held_out_sums(family: Family, rows: Rows) -> list[Keyed]:
    current = rows.state[HELD_OUT] + rows.state[OFFSET]
    return _stretch_sums(family, rows.with_state(current=current))


def _move_offset(steps: np.ndarray, rows: Rows) -> Rows:
    return rows.with_state(**{OFFSET: rows.state[OFFSET] + steps[rows.state[STRETCH]]})


def _assign_folds(fold_of: np.ndarray, rows: Rows) -> Rows:
    stretch = rows.state[STRETCH]
    # Neighbouring stretches share shocks, so a second stage takes them as one unit.
    unit = stretch.astype(np.int64) // (MAX_LAG - 1)
    return rows.with_state(**{FOLD: fold_of[stretch], UNIT: unit})


def _set_aside(rows: Rows) -> Rows:
    return rows.with_state(set_aside=rows.state["current"])


def _take_back(rows: Rows) -> Rows:
    state = dict(rows.state)
    state["current"] = state.pop("set_aside")
    return replace(rows, state=state)


def _clear_held_out(rows: Rows) -> Rows:
    return rows.with_state(**dict.fromkeys((HELD_OUT, OFFSET), np.zeros(len(rows.y))))


def _hold_out(
    fold: int,
    tables: dict[int, np.ndarray],
    served: tuple[float, float],
    own: tuple[float, float],
    rows: Rows,
) -> Rows:
    """Record one fold's prediction by the tables of its past, for a second stage.

    It is put on the ``served`` global line. The fold's ``own`` goes into the offset.
    """
    state, base = rows.state, rows.state["base"]
    line = served[0] + served[1] * base
    total = line + sum(_correction(t, values, rows) for t, values in tables.items())
    offset = own[0] + own[1] * base - line
    found = {HELD_OUT: total, OFFSET: offset}
    inside = state[FOLD] == fold
    return rows.with_state(
        **{k: np.where(inside, v, state[k]) for k, v in found.items()}
    )
