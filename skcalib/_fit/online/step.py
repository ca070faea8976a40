"""Add one step of a stream, whose rows count as simultaneous, to its state.

The past gives each coefficient a prior (``memories``), the step is fitted under it
(``newton``), and the step's Newton sums join the decaying ones.
"""

from dataclasses import replace
from itertools import pairwise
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

    The codes of ``rows`` are those of the stand-ins' term, 0 for a real score, and then
    the fields'. ``sampling`` is what the sampling of the labels adds to every logit.
    """

    rows: Rows
    counts: np.ndarray
    position: np.ndarray
    sampling: float


def learn_step(
    state: StreamState, step: Step, panel: np.ndarray, values: np.ndarray
) -> tuple[StreamState, np.ndarray, np.ndarray]:
    """Add a step to the state's arrays, given the panel's values before it.

    Also returns the step's sums in the panel's cells, and their new components.
    """
    rows, now = step.rows, max(state.clock, float(step.position[-1]))
    left = remaining(now - step.position, state.rates[-1:])[0]
    weight, is_real = rows.weighted(left), rows.codes[0] == 0
    state = _recentre(state, rows.score, weight * is_real, step.sampling, values)
    terms, own_cells = _terms(state, rows)
    cells, edges = np.concatenate(own_cells), np.cumsum([0, *map(len, own_cells)])
    term_of, panel_terms = state.term_of(cells), state.term_of(panel)
    at = np.searchsorted(cells, panel).clip(max=len(cells) - 1)
    in_step = cells[at] == panel

    past = state.read(cells, state.clock)
    old_mean = state.field_mean(panel, values, state.clock)
    by_row = step.counts * left
    counts = np.concatenate([term.add_up(by_row) for term in terms])
    state.counts[cells] = totals = state.read_counts(cells, now) + counts
    state.stamps[cells] = now
    # The step's rows change what the average row is, and so what the level was.
    field_mean = state.field_mean(panel, values, now)
    past[GRADIENT, :, LEVEL] += past[HESSIAN, :, LEVEL] * (field_mean - old_mean)
    in_mean, of_all_rows = at[in_step & (panel_terms >= FIRST_FIELD)], 0 * counts
    of_all_rows[in_mean] = totals[in_mean] / totals[LEVEL]
    aged = past * remaining(np.array([now - state.clock]), state.rates)
    share_left = _share_left(now - step.position, step.counts, state.rates)

    least_precision = np.zeros(len(cells))
    if is_fixed := len(state.rates) == 1:
        # A chosen half-life forgets nothing early, however surprising the step.
        past, least_precision = aged, aged[HESSIAN, 0].copy()
    is_newcomer = _fills_step(counts, totals)
    if is_newcomer.any():
        # The surprise is the newcomer's. Otherwise the level would take it, and hand
        # that error on to every later estimate of the newcomer.
        least_precision[LEVEL] = np.inf

    levels, before = [LEVEL, PLAIN_LEVEL], aged[:, 0, [LEVEL, PLAIN_LEVEL]]
    n_rounds = LARGE_ROUNDS if counts[LEVEL] > LARGE_SHARE * totals[LEVEL] else 1
    for i in range(n_rounds):
        if is_fixed and i:
            # Its past counts as rows, so the latest fit is where their sums must hold.
            fitted = state.components(np.array(levels))[0]
            pivot = state.centre + step.sampling
            aged[:, 0, levels] = _expand_at(before, pivot, values[levels], fitted)
        components, variance = smooth(past, state.variances.take(term_of, axis=1))
        variance += NEWCOMER_VARIANCE * is_newcomer
        columns = components.sum(axis=0), variance, least_precision, of_all_rows
        priors = [Prior(*(c[a:b] for c in columns)) for a, b in pairwise(edges)]
        sums = _fit_both_models(step, weight, field_mean, terms, priors)
        updated = align_bands(aged + sums[:, None] * share_left)
        state.sums[cells] = updated.transpose(2, 0, 1)
        of_panel = state.read(panel, now)
        variances, implied = fit_variances(
            of_panel, state.variances, state.volatility, panel_terms
        )
        variances[-1, STAND_IN] = max(variances[-1, STAND_IN], STAND_IN_VARIANCE)
        state = replace(state, variances=variances)

    # Late rows differ from the present, but do not show that it is moving.
    clicks = sums[HESSIAN, PLAIN_LEVEL] * (now > state.clock)
    kept = np.exp(-clicks / VOLATILITY_CLICKS)
    volatility = kept * state.volatility + (1 - kept) * implied
    components = smooth(of_panel, variances.take(panel_terms, axis=1)).components
    state = replace(state, volatility=volatility, clock=now)
    return state, sums[:, at] * in_step, components


def _fills_step(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Mark the new values that fill a step, from its rows and from all rows by cell."""
    excess = counts / (counts[LEVEL] + FEW_ROWS) - totals / totals[LEVEL]
    return np.asarray((excess > NEWCOMER_SHARE) & (counts > totals / 2))


def _expand_at(
    sums: np.ndarray, pivot: float, old: np.ndarray, new: np.ndarray
) -> np.ndarray:
    """Return the levels' ``G`` and ``H`` at ``new``, given those at ``old``.

    The sums are a quadratic expansion of the log likelihood, which holds only nearby.
    Their rows are taken to be binomial with the score ``pivot``, so that two batches
    give the weighted mean of their click rates however far apart those are.
    """
    p, q = expit(np.clip([pivot + old, pivot + new], -20, 20))
    n_rows = sums[HESSIAN] / (p * (1 - p))
    gradient = sums[GRADIENT] - sums[HESSIAN] * old + n_rows * (p - q)
    hessian = n_rows * q * (1 - q)
    return np.array([gradient + hessian * new, hessian])


def _terms(state: StreamState, rows: Rows) -> tuple[list[Term], list[np.ndarray]]:
    """Return the terms that the rows take part in, and their cells in each."""
    is_real = rows.codes[0] == 0
    line = [Term(None, None), Term(None, (rows.score - state.centre) * is_real)]
    terms, cells = line * 2, list(np.arange(STAND_IN)[:, None])
    for term, codes in enumerate(rows.codes, STAND_IN):
        if term > STAND_IN or not is_real.all():
            start, stop = state.offsets[term : term + 2].tolist()
            seen, index = unique_inverse(codes, stop - start)
            terms.append(Term(index, 1.0 * ~is_real if term == STAND_IN else None))
            cells.append(start + seen)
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
    plain = slice(PLAIN_LEVEL, STAND_IN)
    sums = newton_sums(
        score - field_mean,
        y,
        weight,
        terms[: plain.start] + terms[plain.stop :],
        priors[: plain.start] + priors[plain.stop :],
    )
    of_real = weight * (step.rows.codes[0] == 0)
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
    values: np.ndarray,
) -> StreamState:
    """Move the slopes' pivot towards the rows, and the levels to make up for it."""
    x = score - state.centre
    p = expit(score + sampling + values[PLAIN_LEVEL] + values[PLAIN_SLOPE] * x)
    hessian = weight * (p * (1 - p) + 1e-12)
    past = min(state.sums[PLAIN_LEVEL, HESSIAN, -1], CENTRE_CLICKS)
    move = float((hessian * x).sum() / (hessian.sum() + past or 1))
    for level, slope in [(LEVEL, SLOPE), (PLAIN_LEVEL, PLAIN_SLOPE)]:
        state.sums[level, GRADIENT] += state.sums[level, HESSIAN] * values[slope] * move
    return replace(state, centre=state.centre + move)
