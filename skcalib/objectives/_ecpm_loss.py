"""Log loss plus a cost-weighted pairwise loss on bid x pCTR, with its derivatives.

With the eCPM ``e = value * p``, and pairs in which the upper row earned more::

    loss = sum(weight * logloss) + sum(weight_of_pair * hinge(e[upper] - e[lower]))

The hinge is ``max(margin - lead, 0)``, or its smooth, logistic form.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from skcalib._math.families import BINOMIAL


def cost_pairs(
    session: np.ndarray, cost: np.ndarray, max_pairs: int, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the costlier and the cheaper row of each pair within a session.

    A session with more than ``max_pairs`` gives a stratified sample of that many.
    Pairs are numbered and never listed, so a long session costs only its rows.
    """
    order = np.lexsort((cost, session))
    opens_session = np.append(True, np.diff(session[order]) != 0)
    opens_cost = opens_session | np.append(True, np.diff(cost[order]) != 0)
    position = np.arange(len(order))
    first = np.maximum.accumulate(position * opens_session)
    n_cheaper = np.maximum.accumulate(position * opens_cost) - first
    before = np.cumsum(n_cheaper) - n_cheaper

    starts = np.flatnonzero(opens_session)
    n_pairs = np.add.reduceat(n_cheaper, starts)
    n_kept = n_pairs.clip(max=max_pairs)
    owner = np.repeat(np.arange(len(starts)), n_kept)
    stratum = np.arange(len(owner)) - (np.cumsum(n_kept) - n_kept)[owner]
    stride = n_pairs[owner] / n_kept[owner]
    low, high = (np.rint(k * stride).astype(np.int64) for k in (stratum, stratum + 1))
    number = before[starts[owner]] + rng.randint(low, high, len(low), np.int64)
    upper = np.searchsorted(before, number, side="right") - 1
    return order[upper], order[first[upper] + number - before[upper]]


@dataclass(frozen=True, eq=False)
class ECPMObjective:
    """The summed loss of a log, as a function of its rows' logits.

    ``value`` is the bid divided by the log's mean eCPM. Pair ``k`` asks that row
    ``upper[k]`` lead row ``lower[k]``, with the weight ``weight_of_pair[k]``.
    """

    y: np.ndarray
    weight: np.ndarray
    value: np.ndarray
    upper: np.ndarray
    lower: np.ndarray
    weight_of_pair: np.ndarray
    margin: float
    hinge: bool

    @classmethod
    def build(
        cls,
        y: np.ndarray,
        weight: np.ndarray,
        bid: np.ndarray,
        cost: np.ndarray,
        pairs: tuple[np.ndarray, np.ndarray],
        *,
        pair_weight: float,
        margin: float,
        hinge: bool,
    ) -> Self:
        """Scale bids and costs so that neither one's unit matters.

        The pairs together weigh ``pair_weight`` times the rows that lead one, which
        keeps the two terms in balance at any click rate and session length.
        """
        upper, lower = pairs
        weight_of_pair = (cost[upper] - cost[lower]) * weight[upper] * weight[lower]
        if len(upper):
            total = pair_weight * weight[np.unique(upper)].sum()
            weight_of_pair *= total / weight_of_pair.sum()
        mean_ecpm = np.average(bid, weights=weight) * np.average(y, weights=weight)
        value = bid / (mean_ecpm or 1.0)
        return cls(y, weight, value, upper, lower, weight_of_pair, margin, hinge)

    def loss(self, logit: np.ndarray) -> float:
        """Return the pointwise term plus the pairwise one."""
        lead, margin = self._lead(self.value * expit(logit)), self.margin
        if self.hinge:
            pairwise = (margin - lead).clip(0)
        else:
            pairwise = margin * np.logaddexp(0, -lead / margin)
        pointwise = np.logaddexp(0, logit) - self.y * logit
        return float(self.weight @ pointwise + self.weight_of_pair @ pairwise)

    def derivatives(self, logit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient, and a positive stand-in for the Hessian's diagonal.

        A pair's true Hessian is negative for its upper row. The size of its gradient
        stands in for it, so that a pair alone never moves a logit by more than 1.
        """
        p = BINOMIAL.mean(logit)
        lead = self._lead(self.value * p)
        active = lead < self.margin if self.hinge else expit(-lead / self.margin)
        slope = self.weight_of_pair * active
        up, down = (
            np.bincount(rows, slope, len(p)) for rows in (self.upper, self.lower)
        )
        variance = p * (1 - p)
        gradient = self.weight * (p - self.y) + self.value * variance * (down - up)
        return gradient, variance * (self.weight + self.value * (down + up))

    def _lead(self, ecpm: np.ndarray) -> np.ndarray:
        return np.asarray(ecpm.take(self.upper) - ecpm.take(self.lower))
