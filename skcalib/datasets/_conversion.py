"""Simulate impressions, some of which are clicked and then convert."""

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state

from skcalib._base.parameters import Seed, check_number
from skcalib.datasets._sampling import bundle, long_tailed_ids, shift_for_rate


def make_conversion_log(
    n_samples: int = 50_000,
    *,
    ctr: float = 0.1,
    cvr: float = 0.1,
    selection: float = 1.0,
    curvature: float = 0.5,
    n_items: int = 500,
    n_users: int = 500,
    id_effect: float = 0.5,
    as_frame: bool = False,
    random_state: Seed = None,
) -> Bunch:
    """Simulate impressions, clicks and conversions, with the true CTR and CVR.

    Clicks favour a high ``x0``, and the chance of a conversion peaks at ``x0 = 0``.
    A linear model of the clicked rows therefore sees mostly one side of the peak.
    Each item and each user has an effect on the click, and a similar one, with a
    correlation of 0.8, on the conversion.

    Parameters
    ----------
    n_samples : int, default=50_000
        The number of impressions.
    ctr : float, default=0.1
        The mean of the true P(click).
    cvr : float, default=0.1
        The mean over all impressions of the true P(conversion | click).
    selection : float, default=1.0
        How strongly clicks favour a high ``x0``: its coefficient in their logit.
    curvature : float, default=0.5
        The sharpness of the peak. With 0 the conversion's logit is linear.
    n_items : int, default=500
        The number of items. Their traffic follows Zipf's law.
    n_users : int, default=500
        The number of users. Their traffic is even.
    id_effect : float, default=0.5
        The spread of the items' and the users' effects, in logits.
    as_frame : bool, default=False
        Whether ``data`` is a pandas frame, which needs pandas, or a float array.
    random_state : int, RandomState instance or None, default=None
        Seeds the whole log.

    Returns
    -------
    Bunch
        ``data`` has the columns ``feature_names``: ``item``, ``user`` and ``x0`` to
        ``x2``. ``target`` is the conversion and ``clicked`` the click. The truth is
        ``true_ctr``, ``true_cvr`` and their product ``true_proba``.

    Examples
    --------
    >>> from skcalib.datasets import make_conversion_log
    >>> log = make_conversion_log(1000, random_state=0)
    >>> log.feature_names
    ['item', 'user', 'x0', 'x1', 'x2']
    >>> bool((log.target <= log.clicked).all())
    True
    """
    check_number(n_samples, "n_samples", 1, integer=True)
    check_number(ctr, "ctr", 1e-9, 0.999)
    check_number(cvr, "cvr", 1e-9, 0.999)
    check_number(selection, "selection", 0, 10)
    check_number(curvature, "curvature", 0, 2)
    check_number(n_items, "n_items", 1, integer=True)
    check_number(n_users, "n_users", 1, integer=True)
    check_number(id_effect, "id_effect", 0, 10)
    rng = check_random_state(random_state)

    item = long_tailed_ids(rng, n_items, n_samples)
    user = rng.randint(n_users, size=n_samples)
    x = rng.normal(size=(3, n_samples))
    shared, own = id_effect * (
        rng.normal(size=(2, n_items))[:, item] + rng.normal(size=(2, n_users))[:, user]
    )
    click_logit = selection * x[0] + 0.4 * x[1] + shared
    conversion_logit = (
        -curvature * x[0] ** 2 + 0.4 * x[1] - 0.5 * x[2] + 0.8 * shared + 0.6 * own
    )
    true_ctr = expit(click_logit + shift_for_rate(click_logit, ctr))
    true_cvr = expit(conversion_logit + shift_for_rate(conversion_logit, cvr))
    clicked = rng.uniform(size=n_samples) < true_ctr
    converted = clicked & (rng.uniform(size=n_samples) < true_cvr)
    columns = {
        "item": item,
        "user": user,
        **{f"x{i}": values for i, values in enumerate(x)},
    }
    return bundle(
        columns,
        converted.astype(np.int64),
        as_frame,
        clicked=clicked.astype(np.int64),
        true_ctr=true_ctr,
        true_cvr=true_cvr,
        true_proba=true_ctr * true_cvr,
    )
