"""Simulate a click log whose scores are wrong by segment."""

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state

from skcalib._base.parameters import Seed, check_number
from skcalib.datasets._sampling import bundle, long_tailed_ids, shift_for_rate


def make_ctr_log(
    n_samples: int = 50_000,
    *,
    n_items: int = 1000,
    n_categories: int = 20,
    ctr: float = 0.05,
    miscalibration: float = 1.0,
    session_size: int = 10,
    as_frame: bool = False,
    random_state: Seed = None,
) -> Bunch:
    """Simulate impressions, a model's logged score and the true click probability.

    The true logit is linear in three features, plus effects of the item, its
    category and the device, which also interacts with the category. The logged
    score knows the features, misses those effects, and is too high and too sharp.

    Parameters
    ----------
    n_samples : int, default=50_000
        The number of impressions.
    n_items : int, default=1000
        The number of items. Their traffic follows Zipf's law.
    n_categories : int, default=20
        The number of categories. Each item has one, also drawn by Zipf's law.
    ctr : float, default=0.05
        The mean true click probability.
    miscalibration : float, default=1.0
        The size of the score's errors. With 0 the score is the truth.
    session_size : int, default=10
        The number of consecutive rows that share a ``session`` and a ``device``.
    as_frame : bool, default=False
        Whether ``data`` is a pandas frame, which needs pandas, or a float array.
    random_state : int, RandomState instance or None, default=None
        Seeds the whole log.

    Returns
    -------
    Bunch
        ``data`` has the columns ``feature_names``: ``pctr``, ``item``, ``category``,
        ``device``, ``session``, a lognormal ``bid``, and ``x0`` to ``x2``.
        ``target`` is the click, and ``true_proba`` its probability.

    Examples
    --------
    >>> from skcalib.datasets import make_ctr_log
    >>> log = make_ctr_log(1000, as_frame=True, random_state=0)
    >>> log.data.shape, log.true_proba.mean().round(3).item()
    ((1000, 9), 0.05)
    """
    check_number(n_samples, "n_samples", 1, integer=True)
    check_number(n_items, "n_items", 1, integer=True)
    check_number(n_categories, "n_categories", 1, integer=True)
    check_number(session_size, "session_size", 1, integer=True)
    check_number(ctr, "ctr", 1e-9, 0.999)
    check_number(miscalibration, "miscalibration", 0, 10)
    rng = check_random_state(random_state)

    item = long_tailed_ids(rng, n_items, n_samples)
    category = long_tailed_ids(rng, n_categories, n_items)[item]
    session = np.arange(n_samples) // session_size
    device = long_tailed_ids(rng, 3, session[-1] + 1)[session]
    x = rng.normal(size=(3, n_samples))
    known = np.array([0.7, -0.5, 0.3]) @ x
    missed = (
        rng.normal(0, 0.4, n_items)[item]
        + rng.normal(0, 0.4, n_categories)[category]
        + rng.normal(0, 0.25, (n_categories, 3))[category, device]
    )
    logit = known + miscalibration * missed
    shift = shift_for_rate(logit, ctr)
    true_proba = expit(logit + shift)
    columns = {
        "pctr": expit(known + miscalibration * (0.25 * known + 0.4) + shift),
        "item": item,
        "category": category,
        "device": device,
        "session": session,
        "bid": rng.lognormal(0, 0.7, n_samples),
        **{f"x{i}": values for i, values in enumerate(x)},
    }
    click = (rng.uniform(size=n_samples) < true_proba).astype(np.int64)
    return bundle(columns, click, as_frame, true_proba=true_proba)
