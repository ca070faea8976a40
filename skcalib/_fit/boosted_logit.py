"""What the boosted models of a logit share: LightGBM's settings, and their level."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

#: Steps are bounded, since Newton's overshoot where a rate is far above the base rate.
#: Without a bagging frequency, LightGBM would ignore a bagging fraction.
SAFE_PARAMETERS = {
    "max_delta_step": 2.0,
    "bagging_freq": 1,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "deterministic": True,
    "verbosity": -1,
}


def level_shift(logit: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the constant to add so that expected clicks equal observed ones."""
    reach = np.abs(logit).max() + 50
    return float(
        brentq(lambda shift: weight @ (expit(logit + shift) - y), -reach, reach)
    )
