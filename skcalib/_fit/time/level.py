"""Forecast the overall level from its course over the stretches of a log.

The forecast is the long-run level, in which a brief outlier hardly counts, plus a share
of the recent departure from it::

    forecast = long run + share * (recent mean - long run)

The memory of the recent mean and the share are found by regression on a rolling origin:
from each earlier stretch, how much of that departure was still there over the next
``HORIZON``? The share is shrunk to 0 where so few origins could show it by chance.
"""

import numpy as np
from scipy.special import chdtri

from skcalib._fit.time.panel import is_brief, outlier_weight, shock_variance
from skcalib._fit.time.stretches import HORIZON, recency

#: The memories that are tried for the recent mean, as shares of the log.
HALF_LIVES = (1 / 32, 1 / 16, 1 / 8)
#: The first origin has this share of the log behind it.
FIRST_ORIGIN = 0.25
#: The standard errors that a departure's persistence needs. Fewer would follow more of
#: a true change, and also a season that is about to end.
EVIDENCE = 2.0
#: A steady trend leaves the recent mean behind, so the share may be a little above 1.
MAX_SHARE = 1.25


def forecast_level(
    residual: np.ndarray, hessian: np.ndarray, shares: np.ndarray
) -> float:
    """Return the level to serve, in units of residual per Hessian.

    The arguments have an entry for each stretch, in order.
    """
    level, long_run = residual / hessian, _long_run(residual, hessian, shares)
    ends = np.cumsum(shares) - 1e-9
    origins = np.flatnonzero((ends >= FIRST_ORIGIN) & (ends <= 1 - HORIZON))
    if len(origins) < 2:
        return long_run
    centred = residual - hessian * residual.sum() / hessian.sum()
    weight = hessian / (1 + shock_variance(centred, hessian) * hessian)
    past = np.arange(len(shares)) <= origins[:, None]
    ahead = ~past & (ends - shares < ends[origins, None] + HORIZON - 1e-9)
    so_far = _means(level, weight * past)
    outcome = _means(level, weight * ahead) - so_far
    # The horizons of nearby origins overlap, so only this many are independent.
    n_independent = ahead.any(axis=0).sum() / ahead.sum(axis=1).mean()
    best, forecast = EVIDENCE**2, long_run
    for half_life in HALF_LIVES:
        memory = weight * recency(shares, half_life)
        departure = _means(level, memory * past) - so_far
        share = departure @ outcome / (departure @ departure + 1e-12)
        share = share.clip(0, MAX_SHARE)
        left = outcome - share * departure
        z_squared = n_independent * (outcome @ outcome / (left @ left + 1e-12) - 1)
        if z_squared > best:
            best, share = z_squared, share * (1 - EVIDENCE**2 / z_squared)
            forecast = long_run + share * (_means(level, memory) - long_run)
    return float(forecast)


def _long_run(residual: np.ndarray, hessian: np.ndarray, shares: np.ndarray) -> float:
    """Return the mean level, without any brief outliers."""
    level = residual / hessian
    distance = level - np.median(level)
    # Medians give the variance of ordinary stretches, whatever the outliers do.
    variance = np.median(distance**2) / chdtri(1, 0.5) - np.median(1 / hessian)
    ordinary = outlier_weight(hessian * distance, hessian, max(variance, 0))
    brief = is_brief(shares @ (1 - ordinary))
    return float(_means(level, hessian * ordinary if brief else hessian))


def _means(level: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights @ level / weights.sum(axis=-1))
