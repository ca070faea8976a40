r"""Learn from the won auctions how the click rate changes with the market price.

Let u be a price's quantile among the prices of similar auctions. Over all auctions u is
uniform, whatever the market, but a bid that wins with chance w sees only u < w. On the
wins we fit

    logit P(click | s, u) = a + b s + b' s^2 + c u + d u^2,

where s is an out-of-fold logit. Its square keeps a bend that the estimator missed from
passing for an effect of the price. Averaging over u in (0, 1), and over u in (0, w),
gives a row's click rate in the whole market and in the part that the log covers.
Weighting each label by the ratio of the two turns the second into the first.

This follows Heckman ("Sample Selection Bias as a Specification Error", Econometrica,
1979), with two departures. The selection variable is observed on the wins. And it
enters as a quantile, not as a normal score, so that the effect stays bounded at prices
that no bid reached.

A first-price log shows only that u < w. The means of u and u^2 below w then stand in
for them, which asks whether higher bids win likelier clicks. That is weak evidence.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from skcalib._math.families import BINOMIAL
from skcalib._math.link import to_logit
from skcalib._math.newton import minimize

#: The prior standard deviations of c and d. Larger ones follow a few clicks further,
#: and their noise too. d has the larger, as prices rise fastest in their top quantiles.
PRIOR_STANDARD_DEVIATIONS = (0.75, 2.0)
#: Without prices, c and d are shrunk to 0 unless their Wald statistic passes this, the
#: 99% point of its null distribution. A lower one extrapolates noise more often.
WALD_WITHOUT_PRICES = 9.2
#: The number of Gauss-Legendre nodes in an average over prices.
N_NODES = 6


class MarketPosition(NamedTuple):
    """Where each impression stands among the prices of similar auctions, from 0 to 1.

    The quantile of its own price lies between ``low`` and ``high``, which differ where
    prices tie or were not logged. ``beaten`` is the share of prices that its bid beats,
    and ``restored`` the share that it stands for once it has its inverse propensity.
    """

    low: np.ndarray
    high: np.ndarray
    beaten: np.ndarray
    restored: np.ndarray


@dataclass(frozen=True, eq=False)
class PriceEffect:
    """Each row's logit at its market's lowest price, and the coefficients c and d."""

    cheapest_logit: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def fit(
        cls,
        logit: np.ndarray,
        position: MarketPosition,
        y: np.ndarray,
        count: np.ndarray,
    ) -> Self:
        """Find the posterior mode. ``count`` is the number of impressions in a row."""
        centred = logit - np.average(logit, weights=count)
        low, high = position.low, position.high
        mean, mean_square = (low + high) / 2, (low**2 + low * high + high**2) / 3
        design = np.array([np.ones(len(y)), centred, centred**2, mean, mean_square])
        # The unit priors on b and b' only matter where the logit is all but constant.
        precision = np.array([np.inf, 1, 1, *PRIOR_STANDARD_DEVIATIONS]) ** -2

        def objective(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            loss, gradient, hessian = BINOMIAL.loss_terms(theta @ design, y, count)
            return (
                loss + precision @ theta**2 / 2,
                design @ gradient + precision * theta,
                (design * hessian) @ design.T + np.diag(precision),
            )

        start = np.array([to_logit(np.average(y, weights=count)), 0, 0, 0, 0])
        theta, _, hessian = minimize(objective, start, 1e-9)
        effect = theta[-2:]
        if (high == position.beaten).all() and not low.any():
            wald = effect @ np.linalg.solve(np.linalg.inv(hessian)[-2:, -2:], effect)
            effect = effect * (1 - WALD_WITHOUT_PRICES / max(wald, WALD_WITHOUT_PRICES))
        return cls(theta @ design - effect @ design[-2:], effect)

    def label_weight(self, y: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Return weights that extend labels from ``share`` of the market to all."""
        return np.asarray(self._likelihood(y, 1.0) / self._likelihood(y, share))

    def _likelihood(self, y: np.ndarray, share: np.ndarray | float) -> np.ndarray:
        """Return the chance of each label in the cheapest ``share`` of its market."""
        nodes, weights = np.polynomial.legendre.leggauss(N_NODES)
        linear, quadratic = self.coefficients
        sign, total = 2 * y - 1, np.zeros(len(y))
        for node, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            quantile = share * node
            logit = self.cheapest_logit + quantile * (linear + quadratic * quantile)
            total += weight * expit(sign * logit)
        return total.clip(np.finfo(float).tiny)
