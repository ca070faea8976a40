"""Pieces that the simulators share."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.utils import Bunch

from skcalib._data.frames import to_pandas


def long_tailed_ids(rng: np.random.RandomState, n_ids: int, size: int) -> np.ndarray:
    """Draw ids by Zipf's law: id ``k`` has a share proportional to ``1 / (k + 1)``."""
    share = 1 / np.arange(1, n_ids + 1)
    return rng.choice(n_ids, size, p=share / share.sum())


def shift_for_rate(logit: np.ndarray, rate: float) -> float:
    """Return the constant to add so that the mean probability equals ``rate``."""
    return float(brentq(lambda shift: expit(logit + shift).mean() - rate, -200, 200))


def bundle(
    columns: dict[str, np.ndarray],
    target: np.ndarray,
    as_frame: bool,
    **truth: np.ndarray,
) -> Bunch:
    """Pack a log as scikit-learn's loaders do, with its truth beside it."""
    data = to_pandas(columns) if as_frame else np.column_stack(list(columns.values()))
    return Bunch(data=data, target=target, feature_names=list(columns), **truth)
