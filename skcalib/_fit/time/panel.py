"""One table's residuals by cell and stretch of time: its shocks and its drift.

The summed residual ``R`` of a cell in one stretch, with Hessian ``H``, is modelled as::

    R / H = error of the cell's level + u + e + noise

``u`` is a shock to all rows of the stretch, and ``e`` one to this cell alone. The other
cells tell what ``u`` was, up to a variance ``v``, so it is taken out. What remains has
the variance ``1 / H + v + var(e)``, and generalised least squares weights it by::

    1 / (1 + H (v + var(e)))

So a thousand rows of one day count for less than a thousand spread over a month. The
variances are found by the method of moments. A shock may span several stretches, so
they include the covariances of neighbours, as a long-run variance does. Shocks have
heavy tails too, so the weight of a short, outlying spell falls further.
"""

from dataclasses import dataclass, fields
from functools import partial
from typing import Self

import numpy as np

from skcalib._engine.rows import Rows
from skcalib._fit.backfit import Backfit, cell_of
from skcalib._fit.shrinkage import CellSums, RowStatistics
from skcalib._fit.time.stretches import HORIZON, N_STRETCHES, STRETCH
from skcalib._math.families import Family
from skcalib._math.sums import Keyed, Sums
from skcalib._model.tables import gather

#: Stretches up to this far apart may share a shock. What lasts longer is drift.
MAX_LAG = 3
#: A stretch further than this many standard deviations from the rest is an outlier.
#: Less would also discount ordinary busy days, which are part of the mean.
OUTLIER_DISTANCE = 4.0
#: The least prior standard deviation of a cell's drift, in logits. Forward validation
#: scales the drift as a whole, so this only says how much less small cells move.
DRIFT_PRIOR_SD = 0.3

_SUMS = [f.name for f in fields(CellSums) if f.name not in ("importance", "has_slopes")]


def shock_variance(
    residual: np.ndarray, hessian: np.ndarray, position: np.ndarray | None = None
) -> float:
    """Return the variance of the shocks, or their long-run variance.

    The latter needs ascending positions, which differ by the lag within one series.
    """
    variance = max(0.0, (residual**2 - hessian).sum() / (hessian @ hessian + 1))
    if position is None:
        return float(variance)
    covariance, total = variance, variance
    for lag in range(1, MAX_LAG + 1):
        pairs = np.flatnonzero(position[lag:] - position[:-lag] == lag)
        found = residual[pairs] @ residual[pairs + lag]
        found /= hessian[pairs] @ hessian[pairs + lag] + 1
        # Covariances fall with the lag. Holding them to that removes most noise.
        covariance = min(max(found, 0.0), covariance)
        total += 2 * covariance
    return float(total)


def outlier_weight(
    residual: np.ndarray,
    hessian: np.ndarray,
    variance: float,
    cell: np.ndarray,
    stretch: np.ndarray,
) -> np.ndarray:
    """Return less than 1 for outliers that lie in one brief spell of their cell.

    Outliers that last are a change, and those that recur are part of the mean.
    """
    # Counts of a few events have a long tail, for which the last two terms allow.
    spread = hessian * (1 + variance * hessian) + np.abs(residual) / 2 + 1
    weight = np.maximum(residual**2 / spread / OUTLIER_DISTANCE**2, 1) ** -2
    outlying, total = weight < 1, np.bincount(cell, hessian)
    first, last = np.full(len(total), N_STRETCHES), np.zeros(len(total), dtype=int)
    np.minimum.at(first, cell[outlying], stretch[outlying])
    np.maximum.at(last, cell[outlying], stretch[outlying])
    # A shock seldom starts or ends with a stretch, so its neighbours hold part of it.
    least = np.ones(len(total))
    np.minimum.at(least, cell[outlying], weight[outlying])
    in_spell = (stretch >= first[cell] - 1) & (stretch <= last[cell] + 1)
    weight = np.where(in_spell, least[cell], 1)
    brief = last - first + 1 < HORIZON * N_STRETCHES
    brief &= np.bincount(cell, hessian * (1 - weight)) < 2 * HORIZON * total
    return np.where(brief[cell], weight, 1)


@dataclass(frozen=True)
class Panel:
    """The ``sums`` of each pair of a ``cell`` and a ``stretch`` that has rows.

    They are net of the shocks to whole stretches, and weighted as described above, but
    for the weight of outliers, which is ``ordinary``. ``totals`` has each cell's plain
    sums, and ``variance`` is that of the shocks to single cells.
    """

    cell: np.ndarray
    stretch: np.ndarray
    sums: dict[str, np.ndarray]
    ordinary: np.ndarray
    totals: CellSums
    variance: float

    @classmethod
    def of(cls, fit: Backfit, table: int) -> Self:
        """Sum the residuals of a fit by the cells of one of its tables."""
        variances = fit.variances[table]
        (raw,) = fit.source.sum(partial(_panel_sums, fit.family, table, variances))
        cell, stretch = np.divmod(raw.keys, N_STRETCHES)
        # The last cell holds the rows that are in none. They too tell of the shocks.
        n_cells = len(variances)
        by_cell = np.array([np.bincount(cell, row, n_cells + 1) for row in raw.values])
        totals = CellSums.of(Sums(np.arange(n_cells), by_cell[:, :-1], raw.names))
        importance = np.append(totals.importance, totals.importance.mean())[cell]
        sums = {name: raw[name] / importance for name in _SUMS}

        hessian, expected = sums["hessian"], sums["expected"]
        shock, unknown = _shared_shocks(sums["observed"] - expected, hessian, stretch)
        sums["expected"] = np.maximum(expected + hessian * shock, expected / 100)
        sums["residual_base"] -= sums["hessian_base"] * shock
        residual = sums["observed"] - sums["expected"]

        # A cell's own fit has taken up this share of the residual of each stretch.
        leverage = (hessian * gather(variances, cell) * importance).clip(0, 1)
        free, position = hessian * (1 - leverage), raw.keys + MAX_LAG * cell
        variance = shock_variance(residual, free, position)
        sums = {k: v / (1 + (unknown + variance) * hessian) for k, v in sums.items()}
        of_one = shock_variance(residual, free)
        ordinary = outlier_weight(residual, hessian, of_one, cell, stretch)
        return cls(cell, stretch, sums, ordinary, totals, variance)

    def lasting(self) -> CellSums:
        """Return each cell's sums, as evidence of an effect that outlasts shocks."""
        totals = {name: self._total(v * self.ordinary) for name, v in self.sums.items()}
        return CellSums(self.totals.importance, True, **totals)

    def drift(self, recency: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Return how far each cell has lately been from its level.

        ``recency`` weights the stretches. The levels have moved by ``change`` since
        the residuals were summed.
        """
        observed, expected, hessian = (
            self._total(recency[self.stretch] * self.ordinary * self.sums[name])
            for name in ("observed", "expected", "hessian")
        )
        residual = observed - expected - hessian * change
        # This is Halley's step: it takes the Hessian halfway, as a large step needs.
        skewness = 2 * hessian / (expected + 1e-300) - 1
        hessian = np.maximum(hessian + skewness.clip(-1, 1) * residual / 2, hessian / 2)
        # Cells that have varied much over time may also have drifted further.
        return np.asarray(
            residual / (hessian + 1 / (DRIFT_PRIOR_SD**2 + self.variance))
        )

    def _total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell, values, len(self.totals.weight) + 1)[:-1]


def _shared_shocks(
    residual: np.ndarray, hessian: np.ndarray, stretch: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``u`` and ``v`` for each pair of a cell and a stretch."""
    total, information = np.bincount(stretch, residual), np.bincount(stretch, hessian)
    variance = shock_variance(total, information, np.arange(len(total)))
    shock = variance * total / (1 + variance * information)
    of_others = (information[stretch] - hessian).clip(0)
    return shock[stretch], variance / (1 + variance * of_others)


def _panel_sums(
    family: Family, table: int, variance: np.ndarray, rows: Rows
) -> list[Keyed]:
    cell, size = cell_of(rows, table).astype(np.intp), len(variance) + 1
    others = rows.state["variance"] - gather(variance, cell)
    terms = RowStatistics(rows, family, others).by(cell, size).statistics
    return [Keyed(cell * N_STRETCHES + rows.state[STRETCH], size * N_STRETCHES, terms)]
