"""Estimate the distribution of delays from the conversions that have arrived.

A conversion is in the log only if its delay is at most its row's age, so the delays
seen are too short: they are right-truncated. Lynden-Bell's product limit undoes that.
It is Kaplan-Meier in reversed time,

    F(t) = product over delays s > t of (1 - n(s) / R(s)),

where n(s) conversions have the delay s, and R(s) have delay <= s <= age. It reads no
unconverted row, so a conversion rate that drifts does not bias it. F is 1 at the
longest delay seen, since a log says nothing of delays beyond its own length.

There are two departures from the paper:

- R(s) is kept from falling below the square root of the number of conversions.
  Otherwise one long delay among the few oldest rows could halve all of F.
- With times in whole days, a row of age 3 has seen only part of the delays of 3: about
  half if both were rounded, and all if the log ends at midnight. That part, the *tie
  share*, is learned from how often a delay equals its row's age.

Lynden-Bell, "A Method of Allowing for Known Observational Selection in Small Samples
Applied to 3CR Quasars", MNRAS, 1971.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skcalib.debias._delay.times import with_slack

#: Steps of F are merged up to this height. Less would only make a larger model.
RESOLUTION = 1e-3
#: The tie shares that are tried. The last says that ties are complete.
TIE_SHARES = np.linspace(0.02, 1, 50)
#: Ties are taken as complete unless the Bayes factor against that is above this. More
#: would leave small logs of rounded times with too few conversions.
TIE_EVIDENCE = 3.0


@dataclass(frozen=True, eq=False)
class PooledDelays:
    """A step function that is ``shares[i]`` from ``delays[i]`` on, and 0 before."""

    delays: np.ndarray
    shares: np.ndarray
    #: The least gap between two delays, such as a day. An age less than this beyond a
    #: step ties with it, and gets ``tie_share`` of its height.
    unit: float
    tie_share: float

    @classmethod
    def fit(cls, delay: np.ndarray, age: np.ndarray, count: np.ndarray) -> Self:
        """Learn from the conversions, each of which is ``count`` observations."""
        delays, own = np.unique(delay, return_inverse=True)
        size = len(delays)
        unit = float(np.diff(delays).min()) if size > 1 else 0.0
        last, tied = _last_step(delays, unit, age)
        n_at = np.bincount(own, count)
        n_up_to = np.cumsum(n_at)
        too_young = np.cumsum(np.bincount(last + 1, count, size + 1))[:-1]
        n_shorter = n_up_to - n_at - too_young
        tied_at = np.bincount(last, count * (tied & (own == last)), size)
        tied_shorter = np.bincount(last, count * (tied & (own < last)), size)
        tie_share = _fit_tie_share(n_at, n_shorter, tied_at, tied_shorter)

        at_risk = n_at + n_shorter - (1 - tie_share) * tied_shorter
        at_risk = np.maximum(at_risk, np.minimum(n_up_to, count.sum() ** 0.5))
        # Where no shorter delay is at risk, half an observation keeps F above zero.
        hazard = n_at / np.maximum(at_risk, n_at + 0.5)
        shares = np.append(np.cumprod(1 - hazard[:0:-1])[::-1], 1.0)
        # A merged step stands at its first delay, so no conversion precedes its step.
        _, first = np.unique(np.ceil(shares / RESOLUTION), return_index=True)
        ends = np.append(first[1:], size) - 1
        return cls(delays[first], shares[ends], unit, tie_share)

    def share(self, age: np.ndarray) -> np.ndarray:
        """Return the share of conversions that has arrived by each age."""
        last, tied = _last_step(self.delays, self.unit, age)
        shares = np.append(0, self.shares)
        unseen = tied * (1 - self.tie_share) * np.diff(shares)[last]
        return np.asarray(shares[last + 1] - unseen)


def _last_step(
    delays: np.ndarray, unit: float, age: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the last delay that each age has reached, or -1, and whether they tie."""
    age = with_slack(age)
    last = np.searchsorted(delays, age, side="right") - 1
    return last, (last >= 0) & (age < delays[last] + unit)


def _fit_tie_share(
    n_at: np.ndarray,
    n_shorter: np.ndarray,
    tied_at: np.ndarray,
    tied_shorter: np.ndarray,
) -> float:
    """Compare the rows whose age ties with a delay with the rows that are older.

    The two kinds should divide the conversions at that delay as they divide those at
    shorter delays, once the tied rows' part is multiplied by the tie share.
    """
    older = n_shorter - tied_shorter
    both = (tied_shorter > 0) & (older > 1e-9)
    odds = np.outer(TIE_SHARES, tied_shorter[both] / older[both])
    log_likelihood = np.log(odds) @ tied_at[both] - np.log1p(odds) @ n_at[both]
    likelihood = np.exp(log_likelihood - log_likelihood.max())
    if likelihood.mean() <= TIE_EVIDENCE * likelihood[-1]:
        return 1.0
    return float(np.average(TIE_SHARES, weights=likelihood))
