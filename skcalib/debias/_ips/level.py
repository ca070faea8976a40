r"""Decide, from out-of-fold logits, how much of a fit the weights should touch.

Weights on a whole fit remove the bias of a misspecified model, but cost a flexible one
more in variance than they remove. The level is a single number, which the weighted log
can afford. With weights v, it is the root a(v) of

    sum_i v_i (y_i - sigmoid(s_i + a)) = 0.

The correction is a(v) - a(1), not a(v): an estimator may miss the logged click rate on
purpose, as one that allows for late conversions or for dropped non-clicks does. It is
shrunk by the positive-part factor 1 - variance / correction^2 (James and Stein,
"Estimation with Quadratic Loss", 1961), so that weights which are noise move little.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skcalib._fit.boosted_logit import level_shift
from skcalib._math.link import to_probability
from skcalib.debias._auction.price_effect import MarketPosition, PriceEffect

#: How many standard errors the weights need to move a level that the price has already
#: corrected. Fewer would trade the price model's bias for the weights' noise.
STANDARD_ERRORS_AFTER_PRICE = 2.0
#: How many standard errors the price's effect needs in a log without prices. Fewer
#: would extrapolate noise more often, and more would leave a real bias in place.
STANDARD_ERRORS_WITHOUT_PRICES = 2.5


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's click, its given weight, and the number of impressions in it."""

    y: np.ndarray
    weight: np.ndarray
    count: np.ndarray


class Correction(NamedTuple):
    """Two ways to correct a fit.

    ``shift`` is added to the logits of an unweighted fit. ``factor`` multiplies the
    weights of a fully weighted one.
    """

    shift: float
    factor: np.ndarray


def find_correction(
    logit: np.ndarray,
    labels: Labels,
    inverse_propensity: np.ndarray,
    position: MarketPosition | None,
) -> Correction:
    """Correct for the propensity, and for the price where there is a market."""
    y, weight, count = labels.y, labels.weight, labels.count
    if position is None:
        shift = _level_change(logit, labels, weight, weight * inverse_propensity, 1.0)
        return Correction(shift, inverse_propensity)
    effect = PriceEffect.fit(logit, position, y, count)
    priced = weight * effect.label_weight(y, position.beaten)
    factor = inverse_propensity * effect.label_weight(y, position.restored)
    for_price = level_shift(logit, y, priced) - level_shift(logit, y, weight)
    rest = _level_change(
        logit, labels, priced, weight * factor, STANDARD_ERRORS_AFTER_PRICE
    )
    if not position.is_priced:
        # The weights are judged against the whole effect, and only then is it shrunk.
        # They favour low bids, so they would turn any that is left into a worse level.
        needed = STANDARD_ERRORS_WITHOUT_PRICES**2
        shrunk = for_price * (1 - needed / max(effect.z_score**2, needed))
        for_price, factor = shrunk, factor * np.exp((shrunk - for_price) * y)
    return Correction(for_price + rest, factor)


def _level_change(
    logit: np.ndarray,
    labels: Labels,
    before: np.ndarray,
    after: np.ndarray,
    standard_errors: float,
) -> float:
    """Return how far the level moves between two sets of weights, shrunk for noise."""
    old, new = (level_shift(logit, labels.y, weight) for weight in (before, after))
    p = to_probability(logit + old)
    hessian = p * (1 - p)
    influence = after / (after @ hessian) - before / (before @ hessian)
    change, noise = new - old, standard_errors**2 * _variance(influence, p, labels)
    return change - noise / change if change**2 > noise else 0.0


def loss_advantage(
    challenger: np.ndarray, default: np.ndarray, labels: Labels, weight: np.ndarray
) -> float:
    """Return by how many standard errors some logits have the lower weighted log loss.

    Both are taken at their best level.
    """
    challenger, default = (
        z + level_shift(z, labels.y, weight) for z in (challenger, default)
    )
    sign = 1 - 2 * labels.y
    gain = np.logaddexp(0, sign * default) - np.logaddexp(0, sign * challenger)
    influence = weight * (challenger - default)
    variance = _variance(influence, to_probability(default), labels)
    return float(weight @ gain / np.sqrt(variance)) if variance else 0.0


def _variance(influence: np.ndarray, p: np.ndarray, labels: Labels) -> float:
    """Return the variance of ``influence @ y``, if rows are clicked with chance p.

    Squared residuals understate it when the heaviest rows happen to hold no click, and
    p (1 - p) does when they happen to hold one. So the larger of the two is taken.
    """
    squares = influence**2 / labels.count
    return float(max(squares @ (p * (1 - p)), squares @ (labels.y - p) ** 2))
