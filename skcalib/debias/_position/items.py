"""Learn the position effects from the same item in different slots.

The clicks of row ``i`` are Poisson, with mean

    level[item] * exp(base[context, slot] + change[slot] + coef @ controls).

Each item's level is free, so it absorbs any quality that the ranker knew and the
features lack. The levels have a closed form, clicks over expected clicks, and putting
that in gives the conditional likelihood, which is consistent however few rows each item
has (Hausman, Hall and Griliches, Econometrica 1984). The prior centres on ``base``, so
items that seldom move leave it as it is.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from skcalib.debias._position.effects import (
    SLOT,
    Controls,
    find_mode,
    posterior_covariance,
    shared_design,
)
from skcalib.debias._position.impressions import Impressions

#: The prior scale of the change in the power law's exponent. Hidden quality as large as
#: the known changes it by about this much.
EXPONENT_CHANGE = 0.7


def compare_within_items(
    log: Impressions, item: np.ndarray, base: np.ndarray, controls: Controls | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the change in each slot's log effect from ``base``, and its covariance.

    ``item`` numbers the items from 0, and is negative where a row has none.
    """
    # An item is compared with itself in one context, so contexts' levels play no part.
    key = np.unique(item * log.n_contexts + log.context, return_inverse=True)[1]
    informative = (np.bincount(key, log.click) > 0) & (np.bincount(key) > 1)
    rows = np.flatnonzero(informative[key] & (item >= 0))
    key = (np.cumsum(informative) - 1)[key[rows]]
    if controls is None:
        controls = Controls(np.empty((0, len(item))), np.empty(0))

    n_rows, n_slots = len(rows), log.n_slots + 1
    weight, offset = log.evidence[rows], base.ravel()[log.cell[rows]]
    clicks = weight * log.click[rows]
    item_clicks = np.bincount(key, clicks).clip(1e-300)
    in_item = _one_hot(key, len(item_clicks)).T
    in_slot = _one_hot(log.slot[rows], n_slots)
    features = sparse.hstack([in_slot, controls.values[:, rows].T], format="csr")
    design = sparse.csr_matrix(shared_design(log))
    expand = sparse.block_diag([design, np.eye(len(controls.scales))], format="csr")

    def objective(
        point: np.ndarray,
    ) -> tuple[float, Callable[[], tuple[np.ndarray, sparse.spmatrix]]]:
        log_rate = offset + features @ (expand @ point)
        exposure = weight * np.exp(log_rate)
        item_exposure = np.bincount(key, exposure).clip(1e-300)

        def derivatives() -> tuple[np.ndarray, sparse.spmatrix]:
            expected = exposure * (item_clicks / item_exposure)[key]
            weighted = features.multiply(expected.reshape(n_rows, 1)).tocsr()
            by_item = (in_item @ weighted).multiply(item_clicks[:, None] ** -0.5)
            hessian = features.T @ weighted - by_item.T @ by_item
            gradient = features.T @ (expected - clicks)
            return expand.T @ gradient, expand.T @ hessian @ expand

        return item_clicks @ np.log(item_exposure) - clicks @ log_rate, derivatives

    scales = np.concatenate([[SLOT] * n_slots, [EXPONENT_CHANGE], controls.scales])
    point, hessian = find_mode(objective, np.zeros(len(scales)), scales)
    return design @ point[: n_slots + 1], posterior_covariance(hessian, design)


def _one_hot(index: np.ndarray, size: int) -> sparse.csr_matrix:
    ones, starts = np.ones(len(index)), np.arange(len(index) + 1)
    return sparse.csr_matrix((ones, index, starts), (len(index), size))
