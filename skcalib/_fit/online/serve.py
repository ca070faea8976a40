"""Turn a stream's state into the map that is served until the next update.

Rows that are close in time share passing shocks, such as the day's weather, so a
restless stream holds less evidence than its rows suggest. A term's *dispersion* is the
chi-square of a typical step against its forecast, which is 1 in a calm stream
(Wedderburn, 1974). Each term is then shrunk towards zero, as in James and Stein (1961),
by the factor::

    S / (S + noise),    S = sum(H * value**2) over its cells,
    noise = SHOCK_CAUTION * (dispersion - 1) * min(1, horizon / rows so far)

A model that learns again soon follows the shocks, so for it they are no noise.
"""

from itertools import pairwise

import numpy as np

from skcalib._fit.online.horizon import mixture_weight
from skcalib._fit.online.state import (
    FIRST_FIELD,
    HESSIAN,
    LEVEL,
    SAME_SCORE,
    SLOPE,
    STAND_IN,
    StreamState,
)
from skcalib._fit.platt import default_slope
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap
from skcalib._model.tables import Cells, LookupTable

#: The slope stays above this, so that the order of the scores is kept.
LEAST_SLOPE = 0.01
#: A term is halved at three standard errors, since shocks also outlast a step. More
#: keeps a restless stream nearer its raw score, and corrects a lasting error less.
SHOCK_CAUTION = 9.0


def to_map(state: StreamState, dispersion: np.ndarray) -> CalibrationMap:
    """Return a line, a table of shifts for each field, and one of stand-ins."""
    panel = state.panel()
    values = _shrink(state, panel, dispersion)
    weight = mixture_weight(state.mixture_sums, state.horizon)
    full, plain = values[:STAND_IN].reshape(2, 2)
    level, slope = weight * full + (1 - weight) * plain
    slope, hessian = max(1 + slope, LEAST_SLOPE), state.sums[:, HESSIAN, -1]
    if hessian[SLOPE] <= SAME_SCORE**2 * hessian[LEVEL]:
        # Every score was the same, so the rows say nothing of the slope.
        slope = default_slope(level)
    shift = -weight * state.field_mean(panel, values[panel], state.clock)
    tables = []
    for field, (start, stop) in enumerate(pairwise(state.offsets[FIRST_FIELD:])):
        # An id that has no cell is served as the average id.
        shifts = weight * values[start:stop]
        mean = shifts.mean()
        shift += mean
        cells = Cells.of_codes(field, np.arange(len(shifts)))
        tables.append(LookupTable(cells, shifts - mean, np.zeros(len(cells))))
    line = Curves.line(slope, level + shift + (1 - slope) * state.centre)
    if not len(state.stand_ins):
        return CalibrationMap(line, tables)
    # Each stand-in has a narrow bin of scores, whose slope of -1 cancels the line.
    order = np.argsort(state.stand_ins)
    edges = (state.stand_ins[order, None] + [-SAME_SCORE, SAME_SCORE]).ravel()
    own = state.values[STAND_IN + 1 : state.offsets[FIRST_FIELD]]
    logit = state.substitutes + own + state.values[LEVEL] + shift
    cells = Cells.of_codes(len(tables), np.arange(1, len(edges), 2))
    tables.append(LookupTable(cells, logit[order], -np.ones(len(order))))
    return CalibrationMap(line, tables, edges)


def _shrink(
    state: StreamState, panel: np.ndarray, dispersion: np.ndarray
) -> np.ndarray:
    """Return the cells' values, less what passing shocks could explain."""
    noise = SHOCK_CAUTION * (dispersion - 1) * state.reach
    hessian = state.sums[panel, HESSIAN, -1]
    signal = np.bincount(state.term_of(panel), hessian * state.values[panel] ** 2)
    factor = 1 - noise / (signal + noise + 1e-100)
    return np.asarray(state.values * factor.repeat(np.diff(state.offsets)))
