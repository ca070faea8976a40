"""Forecast the overall level from its course over the stretches of a log.

With ``t`` the share of the log that lies before it, a stretch shows the level::

    R / H = mean + drift(t) + shock + noise
    cov(drift(t), drift(t')) = drift_sd**2 * exp(-|t - t'| / memory)

The shocks are independent, and the noise has the variance ``1 / H``. The forecast is
the posterior mean of ``mean + drift`` over the next ``HORIZON``, so a departure fades
as fast as earlier ones did. The settings on a grid are averaged by their marginal
likelihood, which is the product of their forecasts of each stretch from those before.
See Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006).

Each setting is also tried with one brief spell of far larger shocks. Otherwise only a
wild drift could explain an outage on the last day, and the forecast would follow it.

Real levels also swing back, as seasons do, which this model cannot know. So the
forecast's departure from the long-run mean is shrunk by the non-negative garrote.
"""

from itertools import product

import numpy as np
from scipy.special import chdtri, softmax

from skcalib._fit.time.stretches import HORIZON

#: The memories that are tried, as shares of the log. The longest is a random walk.
MEMORIES = (1 / 48, 1 / 16, 1 / 6, 1 / 2, 2, 8)
#: The standard deviations that are tried for the drift and for the shocks.
PRIOR_SDS = (0.0, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0)
#: A stretch joins a spell of outliers from this many standard deviations.
SPELL_DISTANCE = 2.5
#: The forecast's own standard errors by which it must differ from the long-run level.
#: Fewer would follow more of a true change, and also a season that is about to turn.
EVIDENCE = 0.7


def forecast_level(
    residual: np.ndarray, hessian: np.ndarray, shares: np.ndarray
) -> float:
    """Return the level to serve, in units of residual per Hessian.

    The arguments have an entry for each stretch, in order.
    """
    level, noise, time = residual / hessian, 1 / hessian, np.cumsum(shares) - shares / 2
    grid = product(MEMORIES, PRIOR_SDS, PRIOR_SDS, (0, 1))
    memory, drift_sd, shock_sd, has_spell = np.array(list(grid)).T
    rate, variance = 1 / memory[:, None], drift_sd[:, None] ** 2
    lags = np.abs(time[:, None] - time)
    covariance = variance[..., None] * np.exp(-rate[..., None] * lags)
    spell = _spell_variances(level, noise)
    shocks = shock_sd[:, None] ** 2 + np.outer(has_spell, spell)
    covariance += np.eye(len(time)) * (noise + shocks)[:, None]
    # The mean drift over the horizon covaries so with each stretch, and with itself.
    span = rate * HORIZON
    ahead = variance * np.exp(-rate * (1 - time)) * -np.expm1(-span) / span
    own = (variance * 2 * (span + np.expm1(-span)) / span**2).ravel()

    # All that follows needs only the products of these vectors, through the inverse.
    vectors = np.stack(np.broadcast_arrays(1.0, level, ahead), axis=-1)
    products = vectors.swapaxes(1, 2) @ np.linalg.solve(covariance, vectors)
    (precision, one_level, one_ahead), (_, squares, level_ahead), (*_, known) = (
        products.T
    )
    mean = one_level / precision
    forecasts = mean + level_ahead - mean * one_ahead
    errors = own - known + (1 - one_ahead) ** 2 / precision
    deviance = squares - mean * one_level + np.linalg.slogdet(covariance)[1]
    # Half of the prior belief is that the level does not drift. The spell could have
    # been anywhere, and so needs that much more evidence.
    prior = (drift_sd == 0) * np.log(len(PRIOR_SDS) - 1) - has_spell * np.log(len(time))
    weights = softmax(prior - (deviance + np.log(precision)) / 2)

    forecast = weights @ forecasts
    error = weights @ (errors + (forecasts - forecast) ** 2)
    ordinary = hessian * (1 - (weights @ has_spell) * (spell > 0))
    long_run = np.average(level, weights=ordinary + 1e-300)
    departure = forecast - long_run
    share = max(0.0, 1 - EVIDENCE**2 * error / (departure**2 + 1e-300))
    return float(long_run + share * departure)


def _spell_variances(level: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return a wide variance for a lone, brief spell of outliers, and 0 elsewhere."""
    squares = (level - np.median(level)) ** 2
    # The median gives the variance of ordinary stretches, whatever the outliers do.
    usual = np.maximum(np.median(squares) / chdtri(1, 0.5), noise)
    excess = squares / usual - SPELL_DISTANCE**2
    lengths = range(int(np.ceil(HORIZON * len(level))))
    spells = (slice(start, start + n) for start in range(len(level)) for n in lengths)
    spell = max(spells, key=lambda each: excess[each].sum())
    variances = np.zeros(len(level))
    # Outliers that recur are part of the mean, so one spell must outweigh the others.
    if excess[spell].sum() > np.delete(excess, spell).clip(0).sum():
        variances[spell] = squares[spell].max()
    return variances
