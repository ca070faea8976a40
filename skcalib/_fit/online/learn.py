"""Learn a batch of a stream, step by step.

The rows are put in order and cut into steps, which are learned one after another
(``step``). On the way they serve as a backtest of how long a correction lasts
(``horizon``).
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from skcalib._engine.rows import Rows
from skcalib._fit.online.clock import place
from skcalib._fit.online.horizon import (
    add_mixture_terms,
    backtest,
    find_dispersion,
    mixture_terms,
)
from skcalib._fit.online.stand_ins import admit_stand_ins, stand_in_codes
from skcalib._fit.online.state import (
    LEVEL,
    PLAIN_LEVEL,
    PLAIN_SLOPE,
    SLOPE,
    STAND_IN,
    StreamState,
)
from skcalib._fit.online.step import Step, learn_step
from skcalib._fit.online.timeline import cut_steps, implied_times, rows_so_far
from skcalib._fit.online.weights import as_sampled
from skcalib._math.sums import unique_inverse

#: Larger logits are learned from as if they had this size.
LARGEST_SCORE = 50.0
#: The backtest of whole predictions starts at this many steps of a batch at most, and
#: reads this many rows of each label. More of either is more exact, and slower.
ORIGINS, BACKTEST_ROWS = 8, 4096


def learn(
    state: StreamState,
    sources: Sequence[np.ndarray],
    rows: Rows,
    times: np.ndarray | None = None,
) -> tuple[StreamState, np.ndarray]:
    """Return the state after a batch, and each term's dispersion in it (see ``serve``).

    The rows' codes are as in ``state.recode(sources)``. The clock shows time if there
    are ``times`` and one memory, and counts rows if not.
    """
    count = rows.observations()
    state, rows, sampling = as_sampled(state, rows, count)
    # The steps write to this copy.
    state = admit_stand_ins(state, rows, sampling).recode(sources)
    if times is None:
        position = state.clock + rows_so_far(implied_times(rows, count), count)
    else:
        order = np.argsort(times, kind="stable")
        rows, count = rows[order], count[order]
        state, position = place(state, times[order], count)
    rows = _with_stand_ins(state, rows)
    sizes = np.diff(state.offsets[STAND_IN:])
    added = np.concatenate(
        [np.zeros(STAND_IN), *map(np.bincount, rows.codes, repeat(count), sizes)]
    )
    panel = state.panel(added)
    # The next batch is expected to be about as large as the last few.
    size = float(count.sum())
    state = replace(state, horizon=float(np.sqrt(size * (state.horizon or size))))

    parts = cut_steps(position, rows.y, count)
    is_backtested = len(state.rates) > 1
    stride = max(4, -(-len(parts) // ORIGINS))
    origins = parts[::stride] if is_backtested and len(sources) else []
    sample, sampled = _sample(rows)
    # The panel's components before each step, and the step's own sums.
    components = np.empty((len(parts) + 1, len(state.rates), len(panel)))
    components[0] = state.components(panel)
    edges, sums = [state.clock], np.empty((len(parts), 2, len(panel)))
    mixture = []
    for i, part in enumerate(parts):
        if part in origins:
            later = sampled[sample >= part.start]
            mixture.append(_judge_fields(state, later, sampling, panel))
        step = Step(rows[part], count[part], position[part], sampling)
        state, sums[i], components[i + 1] = learn_step(
            state, step, panel, components[i].sum(axis=0)
        )
        edges.append(state.clock)
    state, term = replace(state, count=state.count + size), state.term_of(panel)
    dispersion = np.ones(len(state.volatility))
    if is_backtested:
        steps = np.array(edges), components[:-1], sums
        state = replace(
            state,
            losses=backtest(state.losses, state.rates, *steps, term),
            mixture_sums=add_mixture_terms(
                state.mixture_sums, mixture, size, state.horizon
            ),
        )
        # Late rows differ from the present, but do not show that it is restless.
        timely = np.flatnonzero(np.diff(edges))
        dispersion = find_dispersion(components[timely], sums[timely], term)
    touched = np.union1d(panel, np.flatnonzero(added))
    state.values[touched] = state.forecast(touched)
    return state, dispersion


def _with_stand_ins(state: StreamState, rows: Rows) -> Rows:
    """Replace stand-in scores, and put their term's codes before the fields'."""
    stand_in = stand_in_codes(state, rows.score)
    score = rows.score.clip(-LARGEST_SCORE, LARGEST_SCORE)
    score[stand_in > 0] = state.substitutes[stand_in[stand_in > 0] - 1]
    return replace(rows, score=score, codes=[stand_in, *rows.codes])


def _sample(rows: Rows) -> tuple[np.ndarray, Rows]:
    """Return evenly spaced rows of each label with real scores, weighted for all."""
    chosen, weights = [], []
    for label in (0, 1):
        at = np.flatnonzero((rows.y == label) & (rows.codes[0] == 0))
        weight = rows.weights()[at]
        if (total := weight.sum()) > BACKTEST_ROWS:
            marks = np.floor(np.cumsum(weight) / total * BACKTEST_ROWS + 0.4999)
            weight = np.diff(marks, prepend=0) * total / BACKTEST_ROWS
        chosen.append(at[weight > 0])
        weights.append(weight[weight > 0])
    at = np.concatenate(chosen)
    return at, replace(rows[at], weight=np.concatenate(weights))


def _judge_fields(
    state: StreamState, rows: Rows, sampling: float, panel: np.ndarray
) -> np.ndarray:
    """Predict later rows with and without the fields, for the mixture weight."""
    of_rows = np.add(rows.codes, state.offsets[STAND_IN:-1, None]).ravel()
    cells, index = unique_inverse(np.append(panel, of_rows), len(state.values))
    values = state.forecast(cells)[index]
    of_panel, of_rows = values[: len(panel)], values[len(panel) :]
    fields = of_rows.reshape(len(rows.codes), len(rows.y)).sum(axis=0)
    fields -= state.field_mean(panel, of_panel, state.clock)
    score, x = rows.score + sampling, rows.score - state.centre
    plain = score + values[PLAIN_LEVEL] + values[PLAIN_SLOPE] * x
    full = score + values[LEVEL] + values[SLOPE] * x + fields
    return mixture_terms(plain, full, rows.y, rows.weights())
