r"""Learn from the won auctions how the click rate changes with the market price.

Let u be a price's quantile among the prices of similar auctions. Over all auctions u is
uniform, whatever the market, but a bid that wins with chance w sees only u < w. On the
wins we fit

    logit P(click | s, m, u) = a + b s + b' s^2 + e m + e' m^2 + c u + d u^2,

where s is an out-of-fold logit, and m is the part of w that is no luck. Bidders bid
more on likelier clicks, so without m, whatever the estimator missed of their score
would pass for an effect of the price. Averaging over u in (0, 1), and over u in (0, w),
gives a row's click rate in the whole market and in the part that the log covers.
Weighting each label by the ratio of the two turns the second into the first.

This follows Heckman ("Sample Selection Bias as a Specification Error", Econometrica,
1979), with two departures. The selection variable is observed on the wins. And it
enters as a quantile, not as a normal score, so that the effect stays bounded at prices
that no bid reached.

Given w, the price itself is luck, so m is w. A first-price log shows only that u < w.
The means of u and u^2 below w then stand in for them, and m is the w that the features
predict. That asks whether luckier bids win likelier clicks, which is weak evidence.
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
#: The prior standard deviation of e and e'. A smaller one leaves more of what the
#: estimator missed to c and d, and a larger one leaves them less evidence. With prices,
#: m holds the bid's luck too, which is fair evidence. Without, m holds none.
CONTROL_WITH_PRICES, CONTROL_WITHOUT_PRICES = 0.5, 3.0
#: The number of Gauss-Legendre nodes in an average over prices.
N_NODES = 6


class MarketPosition(NamedTuple):
    """Where each impression stands among the prices of similar auctions, from 0 to 1.

    The quantile of its own price lies between ``low`` and ``high``, which differ where
    prices tie or were not logged. ``beaten`` is the share of prices that its bid beats,
    and ``restored`` the share that it stands for once it has its inverse propensity.
    ``usual`` is what ``beaten`` would be without luck: the m of the module's formula.
    """

    low: np.ndarray
    high: np.ndarray
    beaten: np.ndarray
    restored: np.ndarray
    usual: np.ndarray

    @property
    def is_priced(self) -> bool:
        """Whether the log tells more of a price than that the bid beat it."""
        return bool(self.low.any() or (self.high != self.beaten).any())


@dataclass(frozen=True, eq=False)
class PriceEffect:
    """Each row's logit at its market's lowest price, and the coefficients c and d.

    ``z_score`` is the mean logit's rise from the wins to the whole market, in posterior
    standard deviations.
    """

    cheapest_logit: np.ndarray
    coefficients: np.ndarray
    z_score: float

    @classmethod
    def fit(
        cls,
        logit: np.ndarray,
        position: MarketPosition,
        y: np.ndarray,
        count: np.ndarray,
    ) -> Self:
        """Find the posterior mode. ``count`` is the number of impressions in a row."""
        design = _design(logit - np.average(logit, weights=count), position)
        control = CONTROL_WITH_PRICES if position.is_priced else CONTROL_WITHOUT_PRICES
        # The unit priors on b and b' only matter where the logit is all but constant.
        deviations = [np.inf, 1, 1, control, control, *PRIOR_STANDARD_DEVIATIONS]
        precision = np.array(deviations) ** -2

        def objective(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            loss, gradient, hessian = BINOMIAL.loss_terms(theta @ design, y, count)
            return (
                loss + precision @ theta**2 / 2,
                design @ gradient + precision * theta,
                np.array([design @ (row * hessian) for row in design])
                + np.diag(precision),
            )

        start = np.zeros(len(design))
        start[0] = to_logit(np.average(y, weights=count))
        theta, _, hessian = minimize(objective, start, 1e-9)
        effect, covariance = theta[-2:], np.linalg.inv(hessian)[-2:, -2:]
        # Over the whole market, u and its square have the means 1/2 and 1/3.
        rise = [1 / 2, 1 / 3] - np.average(design[-2:], axis=1, weights=count)
        z_score = rise @ effect / max(np.sqrt(rise @ covariance @ rise), 1e-300)
        return cls(theta @ design - effect @ design[-2:], effect, float(z_score))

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


def _design(logit: np.ndarray, position: MarketPosition) -> np.ndarray:
    """Return the module's seven terms as rows. u is uniform between its two bounds."""
    low, high, usual = position.low, position.high, position.usual - 0.5
    design = np.ones((7, len(logit)))
    design[1], design[2], design[3], design[4] = logit, logit**2, usual, usual**2
    design[5], design[6] = (low + high) / 2, (low**2 + low * high + high**2) / 3
    return design
