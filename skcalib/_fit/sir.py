"""Smoothed isotonic regression: bin, merge the bins that fall, and join the rest.

``plain_sir`` follows Deng et al., "Calibrating User Response Predictions in Online
Advertising" (2020). ``blended_sir`` departs from it: it chooses the number of bins,
works on the logit, and returns ``parent + share * (own - parent)``. With ``k`` merged
bins that lower the deviance by ``gain``, ``share = 1 - k / gain`` (James-Stein).
"""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc, expit, logit

from skcalib._math.families import BINOMIAL
from skcalib._model.curves import Knots, interpolate

#: A plain curve stays this far from 0 and 1 at its knots.
FLOOR = 1e-6
#: A shape is tried with these numbers of bins, given this many events for each.
BIN_COUNTS, EVENTS_PER_BIN = (4, 8, 16, 32, 64, 128, 256), 10
#: A shape is kept where chance would fit as well less often than this.
SIGNIFICANCE = 0.002
#: The parent's curve keeps at least this share, so that the blend never goes flat.
PARENT_SHARE = 0.02


def plain_sir(
    p: np.ndarray, weight: np.ndarray, clicks: np.ndarray, bin_size: float
) -> Knots:
    """Return the published curve through distinct ascending probabilities ``p``.

    Knots stand at the mid-range of each merged bin, with anchors at (0, 0) and (1, 1).
    A lone bin multiplies by clicks over expected clicks instead.
    """
    before = np.cumsum(weight) - weight
    last_bin = max(0, weight.sum() / bin_size + 1e-9 - 1) // 1
    starts = _starts(np.minimum((before / bin_size + 1e-9) // 1, last_bin))
    starts, rate = _merge_violators(starts, weight, clicks)
    if len(starts) == 1:
        factor = max(clicks.sum() / (weight @ p), FLOOR)
        if factor <= 1:
            return np.array([0.0, 1.0]), np.array([0, factor])
        top = min(max(0.99, (1 + rate[0]) / 2), 1 - FLOOR)
        return np.array([0, top / factor, 1]), np.array([0, top, 1])
    middle = (p[starts] + p[np.append(starts[1:], len(p)) - 1]) / 2
    middle, distinct = np.unique(middle.clip(1e-300, 1 - 1e-15), return_index=True)
    rate = rate.clip(min(FLOOR, rate[1] / 2), max(1 - FLOOR, (1 + rate[-2]) / 2))
    return np.r_[0, middle, 1], np.r_[0, rate[distinct], 1]


def blended_sir(
    parent: Knots, score: np.ndarray, weight: np.ndarray, clicks: np.ndarray
) -> Knots | None:
    """Return a group's own curve on the logit, or None if its parent's fits as well.

    The number of bins is chosen by Akaike's criterion, with one degree of freedom for
    each merged bin. The blend with the parent is James and Stein's.
    """
    before, y = interpolate(parent, score), clicks / weight
    loss, _, hessian = BINOMIAL.loss_terms(before, y, weight)
    expected = weight * expit(before)
    # Bins hold equal shares of rows and information together, so that neither the many
    # low scores nor the few high ones, which hold the clicks, are left without a knot.
    mass = (weight / weight.sum() + hessian / max(hessian.sum(), 1e-300)) / 2
    rank = np.cumsum(mass) - mass / 2 + 1e-9
    events = min(clicks.sum(), (weight - clicks).sum())
    best: tuple[float, float, Knots] | None = None
    for n_bins in (n for n in BIN_COUNTS if n * EVENTS_PER_BIN <= events):
        bins = _starts((rank * n_bins) // 1)
        merged, _ = _merge_violators(bins, weight, clicks)
        n, observed, predicted = (
            np.add.reduceat(a, merged) for a in (weight, clicks, expected)
        )
        prior = (predicted / n).clip(1e-12, 1 - 1e-12)
        # Half an event at the parent's rate keeps a bin without clicks finite.
        rate = (observed + 0.5 / (1 - prior)) / (n + 0.5 / (prior * (1 - prior)))
        # Two sets of knots compete. One knot for each merged bin suits a curve that
        # rises steadily, and one for each original bin suits a curve with plateaus.
        middle = _means(score, mass, merged)
        sloped = middle, interpolate(parent, middle) + logit(rate) - logit(prior)
        owner = np.searchsorted(merged, bins, side="right") - 1
        for x, heights in sloped, (_means(score, mass, bins), logit(rate)[owner]):
            knots = x, np.maximum.accumulate(heights)
            after = before + _departure(knots, parent, score)
            gain = 2 * (loss - BINOMIAL.loss_terms(after, y, weight)[0])
            akaike_gain = gain - 2 * len(merged)
            real = akaike_gain > 0 and chdtrc(len(merged), gain) < SIGNIFICANCE
            if real and (best is None or akaike_gain > best[0] + 1e-6):
                best = akaike_gain, min(1 - len(merged) / gain, 1 - PARENT_SHARE), knots
    if best is None:
        return None
    _, share, knots = best
    x = np.union1d(parent[0], knots[0])
    x = x[np.append(True, np.diff(x) > 1e-9 * np.ptp(x))]
    x = np.r_[x[0] - np.ptp(x), x, x[-1] + np.ptp(x)]
    return x, interpolate(parent, x) + share * _departure(knots, parent, x)


def _departure(knots: Knots, parent: Knots, at: np.ndarray) -> np.ndarray:
    """Return a curve less its parent, held constant beyond the curve's own knots."""
    at = at.clip(knots[0][0], knots[0][-1])
    return np.asarray(np.interp(at, *knots) - interpolate(parent, at))


def _starts(labels: np.ndarray) -> np.ndarray:
    """Return where each run of equal labels starts."""
    return np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))


def _means(values: np.ndarray, weight: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values * weight, starts) / np.add.reduceat(weight, starts)


def _merge_violators(
    starts: np.ndarray, weight: np.ndarray, clicks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Merge bins until their rates strictly rise. Returns their starts and rates."""
    size = np.add.reduceat(weight, starts)
    rate = isotonic_regression(np.add.reduceat(clicks, starts) / size, weights=size).x
    rises = np.append(True, np.diff(rate) > 1e-12 * rate[1:])
    return starts[rises], rate[rises]
