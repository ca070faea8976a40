"""Estimate the distribution of delays from the conversions that have arrived.

A conversion is in the log only if its delay is at most its row's age, so the delays
seen are too short: they are right-truncated. Lynden-Bell's product limit undoes that.
It is Kaplan-Meier in reversed time,

    F(t) = product over delays s > t of (1 - n(s) / R(s)),

where n(s) conversions have the delay s, and R(s) have delay <= s <= age. It reads no
unconverted row, so a conversion rate that drifts does not bias it. F is 1 at the
longest delay seen, since a log says nothing of delays beyond its own length.

Unlike the paper, this keeps R(s) from falling below the square root of the number of
conversions. Otherwise one long delay among the few oldest rows could halve all of F.

Lynden-Bell, "A Method of Allowing for Known Observational Selection in Small Samples
Applied to 3CR Quasars", MNRAS, 1971.
"""

import numpy as np

#: Steps of F are merged up to this height. Less would only make a larger model.
RESOLUTION = 1e-3


def product_limit(
    delay: np.ndarray, age: np.ndarray, count: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the delays at which F steps up, and its value from each of them on."""
    delays, index = np.unique(delay, return_inverse=True)
    n_at = np.bincount(index, count)
    n_up_to = np.cumsum(n_at)
    first_unseen = np.searchsorted(delays, age, side="right")
    too_young = np.cumsum(np.bincount(first_unseen, count, len(delays) + 1))[:-1]
    at_risk = np.maximum(n_up_to - too_young, np.minimum(n_up_to, count.sum() ** 0.5))
    # Where no shorter delay is at risk, half an observation keeps F above zero.
    hazard = n_at / np.maximum(at_risk, n_at + 0.5)
    share = np.append(np.cumprod(1 - hazard[:0:-1])[::-1], 1.0)
    # A merged step stands at its first delay, so no conversion comes before its step.
    _, first = np.unique(np.ceil(share / RESOLUTION), return_index=True)
    return delays[first], share[np.append(first[1:], len(share)) - 1]
