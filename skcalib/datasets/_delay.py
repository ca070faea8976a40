"""Simulate clicks whose conversions take days to arrive."""

import numpy as np
from scipy.special import expit, ndtr, ndtri
from sklearn.utils import Bunch, check_random_state

from skcalib._base.parameters import Seed, check_choice, check_number
from skcalib.datasets._sampling import bundle, long_tailed_ids, shift_for_rate

#: The standard deviation of a log-normal delay's logarithm.
LOG_DELAY_SD = 1.5


def make_delayed_log(
    n_samples: int = 50_000,
    *,
    cvr: float = 0.1,
    days: float = 30.0,
    window: float = 21.0,
    median_delay: float = 4.0,
    delay_spread: float = 0.7,
    distribution: str = "lognormal",
    drift: float = 0.0,
    n_campaigns: int = 20,
    as_frame: bool = False,
    random_state: Seed = None,
) -> Bunch:
    """Simulate clicks and the conversions seen so far, with those still to come.

    The logged score ``pcvr`` knows the effects of ``x0`` and ``price``, but not the
    campaign's, nor the drift. Delays differ by campaign, and grow with the price.

    Parameters
    ----------
    n_samples : int, default=50_000
        The number of clicks. They come in time order, the oldest first.
    cvr : float, default=0.1
        The mean chance of ever converting.
    days : float, default=30.0
        The length of the log. Ages are spread evenly over it.
    window : float, default=21.0
        The attribution window, in days: no delay is longer.
    median_delay : float, default=4.0
        A typical row's median delay in days, were there no window.
    delay_spread : float, default=0.7
        The standard deviation of the campaigns' effects on the log delay, and of the
        price's. With 0 all rows share one curve.
    distribution : {"lognormal", "exponential"}, default="lognormal"
        The shape of the delays. Log-normal ones have an early peak and a long tail.
    drift : float, default=0.0
        The standard deviation of each campaign's change over the log, in logits.
    n_campaigns : int, default=20
        The number of campaigns. Their traffic follows Zipf's law.
    as_frame : bool, default=False
        Whether ``data`` is a pandas frame, which needs pandas, or a float array.
    random_state : int, RandomState instance or None, default=None
        Seeds the whole log.

    Returns
    -------
    Bunch
        ``data`` has the columns ``feature_names``: ``campaign``, ``price``, ``x0``,
        ``pcvr``, and ``age`` and ``delay`` in days. ``target`` is the conversion so
        far, and ``final_target`` that in the end. The truth is ``true_proba``,
        ``true_arrived_share``, and ``current_proba`` for the same click made now.

    Examples
    --------
    >>> from skcalib.datasets import make_delayed_log
    >>> log = make_delayed_log(1000, random_state=0)
    >>> log.feature_names
    ['campaign', 'price', 'x0', 'pcvr', 'age', 'delay']
    >>> bool(log.target.sum() < log.final_target.sum())
    True
    """
    check_number(n_samples, "n_samples", 1, integer=True)
    check_number(cvr, "cvr", 1e-9, 0.999)
    check_number(days, "days", 0, above=True)
    check_number(window, "window", 0, above=True)
    check_number(median_delay, "median_delay", 0, window, above=True)
    check_number(delay_spread, "delay_spread", 0, 3)
    check_choice(distribution, "distribution", ["lognormal", "exponential"])
    check_number(drift, "drift", 0, 10)
    check_number(n_campaigns, "n_campaigns", 1, integer=True)
    rng = check_random_state(random_state)

    campaign = long_tailed_ids(rng, n_campaigns, n_samples)
    level, slowness, change = rng.normal(size=(3, n_campaigns))[:, campaign]
    log_price, x0 = rng.normal(size=(2, n_samples))
    age = np.sort(rng.uniform(0, days, n_samples))[::-1]
    known = 0.7 * x0 - 0.3 * log_price
    logit = known + 0.4 * level + drift * change * (0.5 - age / days)
    logit += shift_for_rate(logit, cvr)
    final = rng.uniform(size=n_samples) < expit(logit)

    median = median_delay * np.exp(delay_spread * (slowness + log_price))
    in_window = _share_within(window / median, distribution)
    delay = median * _quantile(rng.uniform(size=n_samples) * in_window, distribution)
    seen = final & (delay <= age)
    arrived = _share_within(age.clip(max=window) / median, distribution) / in_window
    columns = {
        "campaign": campaign,
        "price": 30 * np.exp(log_price),
        "x0": x0,
        "pcvr": expit(known + shift_for_rate(known, cvr)),
        "age": age,
        "delay": np.where(seen, delay, np.nan),
    }
    return bundle(
        columns,
        seen.astype(np.int64),
        as_frame,
        final_target=final.astype(np.int64),
        true_proba=expit(logit),
        current_proba=expit(logit + drift * change * age / days),
        true_arrived_share=arrived,
    )


def _share_within(medians: np.ndarray, distribution: str) -> np.ndarray:
    """Return the distribution function of a delay whose median is 1."""
    if distribution == "exponential":
        return np.asarray(-np.expm1(-np.log(2) * medians))
    return np.asarray(ndtr(np.log(medians) / LOG_DELAY_SD))


def _quantile(share: np.ndarray, distribution: str) -> np.ndarray:
    """Invert :func:`_share_within`."""
    if distribution == "exponential":
        return np.asarray(-np.log1p(-share) / np.log(2))
    return np.asarray(np.exp(LOG_DELAY_SD * ndtri(share)))
