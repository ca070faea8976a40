"""Add one step of a stream, whose rows count as simultaneous, to its state.

The past gives each coefficient a prior (``memories``), the step is fitted under it
(``newton``), and the step's Newton sums join the decaying ones.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skcalib._engine.rows import Rows
from skcalib._fit.online.memories import (
    VOLATILITY_CLICKS,
    align_bands,
    fit_variances,
    remaining,
    smooth,
)
from skcalib._fit.online.newton import Prior, Term, newton_sums
from skcalib._fit.online.state import (
    FIRST_FIELD,
    GRADIENT,
    HESSIAN,
    LEVEL,
    PLAIN_LEVEL,
    PLAIN_SLOPE,
    SLOPE,
    STAND_IN,
    StreamState,
)
from skcalib._math.sums import unique_inverse

#: The slope turns about the mean score of about this many recent clicks.
CENTRE_CLICKS = 500.0
#: A step that holds this share of all that is remembered changes the prior variances
#: so much that it is fitted again with the new ones, this many times in all.
LARGE_SHARE, LARGE_ROUNDS = 0.2, 4
#: A value fills a step if it holds this much more of it than of all rows, in a step of
#: well over a few rows.
NEWCOMER_SHARE, FEW_ROWS = 0.3, 20
#: The prior variance that a new value gets on top of its field's, if it fills a step.
NEWCOMER_VARIANCE = 1.0
#: The least prior variance of a stand-in's cell, about whose clicks nothing is known.
STAND_IN_VARIANCE = 4.0


class Step(NamedTuple):
    """Rows that are fitted together, with their counts and their places on the clock.

    The codes of ``rows`` are their cells, from the stand-ins' term on. ``sampling`` is
    what the sampling of the labels adds to every logit.
    """

    rows: Rows
    counts: np.ndarray
    position: np.ndarray
    sampling: float


def learn_step(
    state: StreamState, step: Step, panel: np.ndarray, known: np.ndarray
) -> tuple[StreamState, np.ndarray, np.ndarray]:
    """Add a step to the state's arrays, given the panel's components before it.

    Also returns the step's sums in the panel's cells, and their new components.
    """
    rows, now = step.rows, max(state.clock, float(step.position[-1]))
    left = remaining(now - step.position, state.rates[-1:])[0]
    weight, is_real = rows.weighted(left), rows.codes[0] == STAND_IN
    state = _recentre(state, rows.score, weight * is_real, step.sampling, known)
    terms, own_cells = _terms(state, rows)
    cells, cuts = np.concatenate(own_cells), np.cumsum([*map(len, own_cells)])[:-1]

    past, term_of = state.read(cells, state.clock), state.term_of(cells)
    old_mean = state.field_mean(panel, known.sum(axis=0), state.clock)
    counts = np.concatenate([term.add_up(step.counts * left) for term in terms])
    state.counts[cells] = state.read_counts(cells, now) + counts
    state.stamps[cells] = now
    in_mean = np.isin(cells, panel) & (term_of >= FIRST_FIELD)
    of_rows = state.counts[cells] * in_mean / state.counts[LEVEL]
    # The step's rows change what the average row is, and so what the level was.
    mean_before = state.field_mean(panel, known.sum(axis=0), now)
    past[GRADIENT, :, LEVEL] += past[HESSIAN, :, LEVEL] * (mean_before - old_mean)
    aged = past * remaining(np.array([now - state.clock]), state.rates)
    share = _share_left(now - step.position, step.counts, state.rates)
    firm, panel_terms = np.zeros(len(cells)), state.term_of(panel)
    if len(state.rates) == 1:
        # A chosen half-life forgets nothing early, however surprising the step.
        past, firm = aged, aged[HESSIAN, 0].copy()
    # A new value that fills a step must not teach the level, or the level would hand
    # its error on to every later estimate of that value.
    excess = (
        counts / (counts[LEVEL] + FEW_ROWS) - state.counts[cells] / state.counts[LEVEL]
    )
    is_newcomer = (excess > NEWCOMER_SHARE) & (counts > state.counts[cells] / 2)
    if is_newcomer.any():
        firm[LEVEL] = 1e9  # The surprise is the newcomer's.
    is_large = counts[LEVEL] > LARGE_SHARE * state.counts[LEVEL]
    for _ in range(LARGE_ROUNDS if is_large else 1):
        components, variance = smooth(past, state.variances.take(term_of, axis=1))
        variance += NEWCOMER_VARIANCE * is_newcomer
        columns = np.array([components.sum(axis=0), variance, firm, of_rows])
        priors = [Prior(*part) for part in np.split(columns, cuts, axis=1)]
        sums = _fit_both_models(step, weight, mean_before, terms, priors)
        state.sums[cells] = align_bands(aged + sums[:, None] * share).transpose(2, 0, 1)
        of_panel = state.read(panel, now)
        variances, implied = fit_variances(
            of_panel, state.variances, state.volatility, panel_terms
        )
        variances[-1, STAND_IN] = max(variances[-1, STAND_IN], STAND_IN_VARIANCE)
        state = replace(state, variances=variances)
    # Late rows differ from the present, but do not show that it is moving.
    clicks = sums[HESSIAN, PLAIN_LEVEL] * (now > state.clock)
    kept = np.exp(-clicks / VOLATILITY_CLICKS)
    state = replace(state, volatility=kept * state.volatility + (1 - kept) * implied)
    known = smooth(of_panel, variances.take(panel_terms, axis=1)).components
    at = np.searchsorted(cells, panel).clip(max=len(cells) - 1)
    return replace(state, clock=now), sums[:, at] * (cells[at] == panel), known


def _terms(state: StreamState, rows: Rows) -> tuple[list[Term], list[np.ndarray]]:
    """Return the terms that the rows take part in, and their cells in each."""
    is_real = rows.codes[0] == STAND_IN
    line = [Term(None, None), Term(None, (rows.score - state.centre) * is_real)]
    terms, cells = line * 2, list(np.arange(STAND_IN)[:, None])
    for term, column in enumerate(rows.codes, STAND_IN):
        if term > STAND_IN or not is_real.all():
            seen, index = unique_inverse(column, int(state.offsets[term + 1]))
            terms.append(Term(index, 1.0 * ~is_real if term == STAND_IN else None))
            cells.append(seen)
    return terms, cells


def _fit_both_models(
    step: Step,
    weight: np.ndarray,
    field_mean: float,
    terms: list[Term],
    priors: list[Prior],
) -> np.ndarray:
    """Return the step's Newton sums, for the cells of all terms side by side."""
    score, y = step.rows.score + step.sampling, step.rows.y
    full, plain = (
        [LEVEL, SLOPE, *range(STAND_IN, len(terms))],
        slice(PLAIN_LEVEL, STAND_IN),
    )
    sums = newton_sums(
        score - field_mean,
        y,
        weight,
        [terms[t] for t in full],
        [priors[t] for t in full],
    )
    of_real = weight * (step.rows.codes[0] == STAND_IN)
    line = newton_sums(score, y, of_real, terms[plain], priors[plain])
    return np.hstack([*sums[:PLAIN_LEVEL], *line, *sums[PLAIN_LEVEL:]])


def _share_left(age: np.ndarray, count: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return the share of a step that each memory holds, beside the slowest."""
    total = np.cumsum(count)
    quantiles = np.searchsorted(total, (np.arange(32) + 0.4999) / 32 * total[-1])
    shares = remaining(age[quantiles], rates - rates[-1])
    return np.asarray(shares.mean(axis=1, keepdims=True))


def _recentre(
    state: StreamState,
    score: np.ndarray,
    weight: np.ndarray,
    sampling: float,
    known: np.ndarray,
) -> StreamState:
    """Move the slopes' pivot towards the rows, and the levels to make up for it."""
    values = known[:, :STAND_IN].sum(axis=0)
    x = score - state.centre
    p = expit(score + sampling + values[PLAIN_LEVEL] + values[PLAIN_SLOPE] * x)
    hessian = weight * (p * (1 - p) + 1e-12)
    past = min(state.sums[PLAIN_LEVEL, HESSIAN, -1], CENTRE_CLICKS)
    move = float((hessian * x).sum() / (hessian.sum() + past or 1))
    for level, slope in [(LEVEL, SLOPE), (PLAIN_LEVEL, PLAIN_SLOPE)]:
        state.sums[level, GRADIENT] += state.sums[level, HESSIAN] * values[slope] * move
    return replace(state, centre=state.centre + move)
