"""Fade the recent part of a correction, by as much as it fades while it is served.

A model is served unchanged until its next update. A storm that began this morning
says much about the next hour and little about next month, but a new page layout
stays. So a component of half-life ``h`` is served at the share ``h / (h + T)``, and
each term chooses its fading time ``T`` by a rolling-origin backtest (Tashman, 2000):
how would the components of earlier steps have done on later ones, at this horizon?

A second backtest, on whole predictions, weighs the model that has the fields against
one that has none. It sees what the first cannot: that ids are replaced by new ones,
and that terms which offset each other stop doing so.
"""

from collections.abc import Sequence
from itertools import pairwise, starmap

import numpy as np
from scipy.special import expit, softmax

#: The horizons that are backtested, in rows.
HORIZONS = 64.0 * 4.0 ** np.arange(12)
#: The fading times that are tried, in rows. Zero keeps every component whole.
FADING_TIMES = np.append(0, 64.0 * 4.0 ** np.arange(12))
#: Each backtest's result counts half after this many horizons. More is steadier, and
#: slower to notice that the stream has changed its habits.
BACKTEST_HALF_LIFE, MIXTURE_HALF_LIFE = 64.0, 16.0
#: The precision of the prior that the fields deserve their whole weight.
MIXTURE_PRECISION = 8.0
#: A batch is taken to have had this many calm steps besides its own. More keeps a batch
#: of a few steps from passing for restless, and from being found so when it is.
CALM_STEPS = 4


def served_shares(
    rates: np.ndarray, losses: np.ndarray, horizon: float, reach: float
) -> np.ndarray:
    """Return the share of each component to serve, in the shape (memories, terms).

    ``losses`` are the backtests' log losses: (terms, horizons, fading times). ``reach``
    is the horizon as a share of the stream so far.
    """
    # Where the backtest cannot tell, what is far shorter than the horizon fades.
    prior = np.where(2 * horizon > FADING_TIMES, 1, 1 / (1 + FADING_TIMES))
    # Beyond half the stream it has hardly an origin with both a past and a future. It
    # is then as likely that no change lasts at all.
    prior[-1] += max(2 * reach - 1, 0) * prior.sum()
    weights = softmax(np.log(prior) - losses[:, _nearest(horizon)], axis=1)
    return np.einsum("fk,tf->kt", _shares(rates), weights)


def backtest(
    losses: np.ndarray,
    rates: np.ndarray,
    edges: np.ndarray,
    components: np.ndarray,
    sums: np.ndarray,
    term: np.ndarray,
) -> np.ndarray:
    """Add a batch to the backtests' losses, for the horizons that it can judge.

    Step ``s`` runs from ``edges[s]`` to ``edges[s + 1]`` on the clock. For some cells,
    ``components`` (steps, memories, cells) is what was known before each step, and
    ``sums`` (steps, 2, cells) is the step's own ``G`` and ``H``. To second order,
    serving ``b`` costs ``H b**2 / 2 - G b``.
    """
    span, n_steps = edges[-1] - edges[0], len(sums)
    losses = losses * np.exp2(-span / BACKTEST_HALF_LIFE / HORIZONS)[:, None]
    # Nothing is seen of what happens within a step, or long after the batch.
    judged = slice(_nearest(span / n_steps), _nearest(span) + 2)
    # The last update is anywhere up to one horizon before a step, and no earlier than
    # the batch. ``chance[h, s, u]`` is that it came at step s, as seen from step u.
    horizons = HORIZONS[judged, None, None]
    later = ((edges[:-1] - edges[1:-1, None]) / horizons).clip(0, 1)
    chance = -np.diff(later, axis=1, prepend=1, append=0)
    shares, starts = _shares(rates), np.searchsorted(term, range(len(losses) + 1))
    for t, cells in enumerate(starmap(slice, pairwise(starts))):
        served = shares @ components[..., cells]
        flat = chance @ sums[..., cells].reshape(n_steps, -1)
        # Each is (steps, cells, horizons).
        gradient, hessian = flat.reshape(len(flat), n_steps, 2, -1).transpose(
            2, 1, 3, 0
        )
        loss = served**2 @ hessian / 2 - served @ gradient
        losses[t, judged] += loss.sum(axis=0).T
    return np.asarray(losses - losses.min(axis=2, keepdims=True))


def find_dispersion(
    components: np.ndarray, sums: np.ndarray, term: np.ndarray
) -> np.ndarray:
    """Return how many times noisier than independent rows each term's steps have been.

    The arguments are as in :func:`backtest`. The median over the steps leaves out a
    single jump, and the steps that it takes to learn it.
    """
    gradient, hessian = sums.transpose(1, 0, 2)
    residual = gradient - hessian * components.sum(axis=1)
    starts = np.flatnonzero(np.diff(term, prepend=-1))
    observed, expected, squares = (
        np.add.reduceat(part, starts, axis=1)
        for part in (residual**2, hessian, hessian**2)
    )
    expected += 1e-100
    # The median of a chi-square over its mean (Wilson and Hilferty, 1931).
    median = (1 - 2 / 9 * np.minimum(squares / expected**2, 1)) ** 3
    calm = np.zeros((CALM_STEPS, len(starts)))
    ratios = np.vstack([observed / expected / median, calm])
    return np.asarray(np.maximum(np.median(ratios, axis=0), 1))


def mixture_weight(sums: np.ndarray, horizon: float) -> float:
    """Return the weight of the model with the fields, from each horizon's sums."""
    gradient, hessian = sums[_nearest(horizon)] + MIXTURE_PRECISION
    return float(np.clip(gradient / hessian, 0, 1))


def mixture_terms(
    plain: np.ndarray, full: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return ``G`` and ``H`` of the mixture weight, from both models' logits."""
    p, difference = expit((plain + full) / 2), full - plain
    hessian = (weight * p * (1 - p) * difference**2).sum()
    return np.array([(weight * (y - p) * difference).sum() + hessian / 2, hessian])


def add_mixture_terms(
    sums: np.ndarray, origins: Sequence[np.ndarray], size: float, horizon: float
) -> np.ndarray:
    """Add the terms of a batch of ``size`` rows to the sums of its horizon.

    Where the origins disagree, the stream has changed its habits before and may do so
    while it is served. An even mixture has the least to lose then, so the best weight
    moves towards a half by up to two of its standard deviations over the origins, less
    what chance explains (DerSimonian and Laird, 1986).
    """
    sums = sums * np.exp2(-size / MIXTURE_HALF_LIFE / HORIZONS)[:, None]
    if origins:
        gradient, hessian = np.transpose(origins) + MIXTURE_PRECISION
        mean = gradient.sum() / hessian.sum()
        variance = np.average((gradient / hessian - mean) ** 2, weights=hessian)
        limit = 2 * np.sqrt(max(variance - 1 / hessian.mean(), 0))
        move = np.clip(0.5 - mean, -limit, limit)
        gradient, hessian = np.mean(origins, axis=0)
        sums[_nearest(horizon)] += gradient + move * hessian, hessian
    return sums


def _shares(rates: np.ndarray) -> np.ndarray:
    """Return each component's share, by fading time. The oldest never fades."""
    return 1 / (1 + FADING_TIMES[:, None] * (rates - rates[-1]))


def _nearest(horizon: float) -> int:
    return int(np.abs(np.log(HORIZONS) - np.log1p(horizon)).argmin())
