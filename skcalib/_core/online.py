"""Learn a batch of a stream, step by step.

Each step is fitted given the past (``online_step``), and its Newton sums join the
decaying ones from which every coefficient is estimated (``memories``). The steps also
serve as a backtest of how long a correction lasts (``horizon``).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skcalib._core.cells import unique_inverse
from skcalib._core.clock import place
from skcalib._core.horizon import add_mixture_terms, backtest, mixture_terms
from skcalib._core.log import Rows
from skcalib._core.memories import (
    align_bands,
    fit_variances,
    remaining,
    smooth,
)
from skcalib._core.online_stand_ins import admit_stand_ins, stand_in_codes
from skcalib._core.online_step import Prior, Term, newton_sums
from skcalib._core.stream import (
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
from skcalib._core.timeline import cut_steps, implied_times, rows_so_far

#: Larger logits are learned from as if they had this size.
LARGEST_SCORE = 50.0
#: The slope turns about the mean score of about this many recent clicks.
CENTRE_CLICKS = 500.0
#: The backtest of whole predictions starts at this many steps of a batch at most, and
#: reads this many rows of each label. More of either is more exact, and slower.
ORIGINS, BACKTEST_ROWS = 8, 4096
#: A step that holds this share of all that is remembered changes the prior variances
#: so much that it is fitted again with the new ones, this many times in all.
LARGE_SHARE, LARGE_ROUNDS = 0.2, 4
#: A value fills a step if it holds this much more of it than of all rows, in a step of
#: well over a few rows.
NEWCOMER_SHARE, FEW_ROWS = 0.3, 20
#: The prior variance that a new value gets on top of its field's, if it fills a step.
NEWCOMER_VARIANCE = 1.0
#: The half-life, in rows, of the record of how each label is weighted.
LABEL_HALF_LIFE = 1000.0
#: The least prior variance of a stand-in's cell, about whose clicks nothing is known.
STAND_IN_VARIANCE = 4.0


class _Step(NamedTuple):
    """Rows that are fitted together, with their counts and their places on the clock.

    ``sampling`` is what the sampling of the labels adds to every logit.
    """

    rows: Rows
    count: np.ndarray
    position: np.ndarray
    sampling: float


def learn(
    state: StreamState,
    sources: Sequence[np.ndarray],
    rows: Rows,
    times: np.ndarray | None = None,
) -> StreamState:
    """Return the state after a batch, whose codes are as in ``state.recode(sources)``.

    The clock shows time if there are ``times`` and one memory, and counts rows if not.
    """
    count = rows.weighted(np.ones(len(rows.y)))
    if rows.importance is not None:
        count = count / rows.importance
    state, rows, sampling = _as_sampled(state, rows, count)
    # The steps write to this copy.
    state = admit_stand_ins(state, rows, sampling).recode(sources)
    if times is None:
        position = state.clock + rows_so_far(implied_times(rows, count), count)
    else:
        order = np.argsort(times, kind="stable")
        rows, count = rows[order], count[order]
        state, position = place(state, times[order], count)
    rows = _with_cells(state, rows)
    added = np.sum([np.bincount(c, count, len(state.values)) for c in rows.codes], 0)
    panel = state.panel(added)
    # The next batch is expected to be about as large as the last few.
    size = float(count.sum())
    state = replace(state, horizon=float(np.sqrt(size * (state.horizon or size))))

    parts = cut_steps(position, rows.y, count)
    origins = parts[:: max(4, -(-len(parts) // ORIGINS))] if len(sources) else []
    sample, sampled = _sample(rows)
    edges, known, found = [state.clock], [state.posterior(panel).components], []
    mixture = np.zeros(2)
    for part in parts:
        if part in origins:
            later = sampled[sample >= part.start]
            mixture += _judge_fields(state, later, sampling, panel) / len(origins)
        step = _Step(rows[part], count[part], position[part], sampling)
        state, sums, components = _learn_step(state, step, panel, known[-1])
        edges.append(state.clock)
        known.append(components)
        found.append(sums)
    if len(state.rates) > 1:
        steps = np.array(edges), np.array(known[:-1]), np.array(found)
        state = replace(
            state,
            losses=backtest(state.losses, state.rates, *steps, state.term_of(panel)),
            mixture_sums=add_mixture_terms(
                state.mixture_sums, mixture, size, state.horizon
            ),
        )
    touched = np.union1d(panel, np.flatnonzero(added))
    state.values[touched] = state.forecast(touched)
    return replace(state, count=state.count + size)


def _as_sampled(
    state: StreamState, rows: Rows, count: np.ndarray
) -> tuple[StreamState, Rows, float]:
    """Trade each label's mean importance for a shift of the logit, and return it too.

    The corrections are the same either way (King and Zeng, 2001), but heavy rows
    make them noisy. The new weights add up to the effective number of rows.
    """
    label, weight = rows.y.astype(np.intp), rows.weighted(np.ones(len(count)))
    added = [np.bincount(label, w, 2) for w in (count, weight, weight**2 / count)]
    left = 2 ** -min(count.sum() / LABEL_HALF_LIFE, 200)
    counts, weights, squares = label_sums = state.label_sums * left + np.array(added)
    seen = counts > 0
    mean = np.where(seen, weights, weights.sum()) / np.where(seen, counts, counts.sum())
    design_effect = (squares / mean**2).sum() / counts.sum()
    rows = replace(rows, weight=weight / (mean * design_effect)[label], importance=None)
    return replace(state, label_sums=label_sums), rows, float(np.log(mean[0] / mean[1]))


def _with_cells(state: StreamState, rows: Rows) -> Rows:
    """Replace stand-in scores, and give the rows their cell in each term as codes."""
    stand_in = stand_in_codes(state, rows.score)
    score = rows.score.clip(-LARGEST_SCORE, LARGEST_SCORE)
    score[stand_in > 0] = state.substitutes[stand_in[stand_in > 0] - 1]
    starts = state.offsets[STAND_IN:-1]
    cells = [
        at + codes for at, codes in zip(starts, [stand_in, *rows.codes], strict=True)
    ]
    return replace(rows, score=score, codes=cells)


def _sample(rows: Rows) -> tuple[np.ndarray, Rows]:
    """Return evenly spaced rows of each label with real scores, weighted for all."""
    chosen, weights = [], []
    for label in (0, 1):
        at = np.flatnonzero((rows.y == label) & (rows.codes[0] == STAND_IN))
        weight = rows.weighted(np.ones(len(rows.y)))[at]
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
    cells, index = np.unique(np.concatenate([panel, *rows.codes]), return_inverse=True)
    values = state.forecast(cells)[index]
    of_panel, of_rows = values[: len(panel)], values[len(panel) :]
    fields = of_rows.reshape(len(rows.codes), len(rows.y)).sum(axis=0)
    fields -= state.field_mean(panel, of_panel, state.clock)
    score, x = rows.score + sampling, rows.score - state.centre
    plain = score + values[PLAIN_LEVEL] + values[PLAIN_SLOPE] * x
    full = score + values[LEVEL] + values[SLOPE] * x + fields
    return mixture_terms(plain, full, rows.y, rows.weighted(np.ones(len(x))))


def _learn_step(
    state: StreamState, step: _Step, panel: np.ndarray, known: np.ndarray
) -> tuple[StreamState, np.ndarray, np.ndarray]:
    """Add a step to the state's arrays, given the panel's components before it.

    Also returns the step's sums in the panel's cells, and their new components.
    """
    rows, now = step.rows, max(state.clock, float(step.position[-1]))
    left = remaining(now - step.position, state.rates[-1:])[0]
    weight, is_real = rows.weighted(left), rows.codes[0] == STAND_IN
    state = _recentre(state, rows.score, weight * is_real, step.sampling, known)
    line = [Term(None, None), Term(None, (rows.score - state.centre) * is_real)]
    terms, own_cells = line * 2, list(np.arange(STAND_IN)[:, None])
    for term, column in enumerate(rows.codes, STAND_IN):
        if term > STAND_IN or not is_real.all():
            seen, index = unique_inverse(column, int(state.offsets[term + 1]))
            terms.append(Term(index, 1.0 * ~is_real if term == STAND_IN else None))
            own_cells.append(seen)
    cells, cuts = np.concatenate(own_cells), np.cumsum([*map(len, own_cells)])[:-1]

    past, term_of = state.read(cells, state.clock), state.term_of(cells)
    old_mean = state.field_mean(panel, known.sum(axis=0), state.clock)
    counts = np.concatenate([term.add_up(step.count * left) for term in terms])
    state.counts[cells] = state.read_counts(cells, now) + counts
    state.stamps[cells] = now
    in_mean = np.isin(cells, panel) & (term_of >= FIRST_FIELD)
    of_rows = state.counts[cells] * in_mean / state.counts[LEVEL]
    # The step's rows change what the average row is, and so what the level was.
    mean_before = state.field_mean(panel, known.sum(axis=0), now)
    past[GRADIENT, :, LEVEL] += past[HESSIAN, :, LEVEL] * (mean_before - old_mean)
    aged = past * remaining(np.array([now - state.clock]), state.rates)
    share = _share_left(now - step.position, step.count, state.rates)
    firm, panel_terms = np.zeros(len(cells)), state.term_of(panel)
    if len(state.rates) == 1:
        # A chosen half-life forgets nothing early, however surprising the step.
        past, firm = aged, aged[HESSIAN, 0]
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
        variances = fit_variances(of_panel, state.variances, panel_terms)
        variances[-1, STAND_IN] = max(variances[-1, STAND_IN], STAND_IN_VARIANCE)
        state = replace(state, variances=variances)
    known = smooth(of_panel, variances.take(panel_terms, axis=1)).components
    at = np.searchsorted(cells, panel).clip(max=len(cells) - 1)
    return replace(state, clock=now), sums[:, at] * (cells[at] == panel), known


def _fit_both_models(
    step: _Step,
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
