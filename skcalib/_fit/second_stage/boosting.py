"""Grow trees on held-out rows with LightGBM, and keep them as far as evidence allows.

The sample is divided again, to choose the number of trees and to measure their gain.
With ``d`` the gain in the loss of each independent unit, their sum lies::

    z = sum(d) / sqrt(sum((d - mean d)**2))

standard errors above zero. The trees' output is multiplied by::

    MAX_MULTIPLIER * max(0, 1 - (needed / z)**2)

which is the non-negative garrote (Breiman, 1995): nothing below the evidence that is
``needed``, and little shrinkage far above it.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from skcalib._fit.second_stage.held_out import Sample
from skcalib._math.families import Family, Tweedie
from skcalib._model.binary_trees import LEAF, MAX_LEAVES, BinaryTrees

if TYPE_CHECKING:
    from lightgbm import Booster

#: More trees gain a little on the richest logs, and make every prediction slower.
MAX_TREES = 48
#: Growth stops after this many trees that gain nothing.
PATIENCE = 8
#: The parts of the sample. They validate in turn, until this many rows have done so.
N_PARTS, VALIDATION_ROWS = 3, 40_000
#: Served tables know more than refitted ones, and served rows differ from logged ones.
#: Where neither matters, this costs 4% of the trees' gain.
MAX_MULTIPLIER = 0.8
#: A high rate with a strong penalty, in units of the Hessian, takes long steps in large
#: leaves and short ones in small leaves. So few trees suffice, and they hardly overfit.
PARAMETERS = {
    "learning_rate": 0.5,
    "lambda_l2": 300.0,
    "num_leaves": MAX_LEAVES,
    "max_depth": 6,
    "feature_fraction": 0.5,
    "max_bin": 31,
    "bin_construct_sample_cnt": 20_000,
    "deterministic": True,
    "force_col_wise": True,
    # With sparse, bundled features, LightGBM's cv has crashed on some subsets of rows.
    "enable_bundle": False,
    "is_enable_sparse": False,
    "verbosity": -1,
}


def boost(
    features: np.ndarray,
    sample: Sample,
    family: Family,
    needed: float,
    n_threads: int,
    forward: bool = False,
) -> tuple[BinaryTrees, np.ndarray] | None:
    """Return trees and each feature's gain, or None without the evidence ``needed``.

    ``features`` has the shape (n_features, n_rows). With ``forward``, the sample's
    folds are in time order, and each is predicted by trees from those before it.
    """
    # Importing LightGBM is slow, and a process that only serves never needs it.
    import lightgbm

    X, start = np.ascontiguousarray(features.T), sample.total + sample.offset
    parameters = PARAMETERS | {"objective": "binary", "num_threads": n_threads}
    weight = sample.weight
    if isinstance(family, Tweedie):
        # LightGBM's loss is infinite at powers 1 and 2, and has no dispersion.
        power, weight = min(max(family.power, 1.01), 1.99), weight / family.dispersion
        parameters |= {"objective": "tweedie", "tweedie_variance_power": power}
    data = lightgbm.Dataset(
        X, sample.y, weight=weight, init_score=start, params=parameters
    )
    splits = _splits(sample, forward)
    if not splits or not all(train.any() and test.any() for train, test in splits):
        return None
    validated = [test for _, test in splits]
    history = lightgbm.cv(
        parameters,
        data,
        MAX_TREES,
        [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in splits],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        return_cvbooster=True,
    )
    trial = cast(lightgbm.CVBooster, history["cvbooster"])
    n_trees = trial.best_iteration

    change = np.zeros(len(X))
    for rows, booster in zip(validated, trial.boosters, strict=True):
        change[rows] = booster.predict(
            X[rows], num_iteration=n_trees, raw_score=True, num_threads=n_threads
        )
    rows = np.any(validated, axis=0)
    z = standard_errors_gained(family, sample[rows], MAX_MULTIPLIER * change[rows])
    if z <= needed:
        return None
    booster = lightgbm.train(parameters, data, n_trees)
    multiplier = MAX_MULTIPLIER * (1 - (needed / z) ** 2)
    return read_trees(booster, multiplier), booster.feature_importance("gain")


def _splits(sample: Sample, forward: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return masks of the rows that each trial trains on, and validates on."""
    if forward:
        return [(sample.fold < k, sample.fold == k) for k in np.unique(sample.fold)[1:]]
    part = sample.unit % N_PARTS
    n_validated = int(np.ceil(N_PARTS * VALIDATION_ROWS / len(part)))
    return [(part != k, part == k) for k in range(min(n_validated, N_PARTS))]


def standard_errors_gained(family: Family, sample: Sample, change: np.ndarray) -> float:
    """Return ``z`` for adding ``change`` to the sample's predictions."""
    start = sample.total + sample.offset
    # A row's loss falls by its change times the gradient halfway along it.
    _, gradient, _ = family.loss_terms(start + change / 2, sample.y, sample.weight)
    unit = np.unique(sample.unit, return_inverse=True)[1]
    by_unit = np.bincount(unit, -gradient * change)
    error = np.sqrt(len(by_unit)) * by_unit.std()
    return float(by_unit.sum() / error) if error else 0.0


def read_trees(booster: "Booster", multiplier: float = 1.0) -> BinaryTrees:
    """Copy LightGBM's trees, which must have no categories and no missing values."""
    nodes = [
        node
        for tree in booster.dump_model()["tree_info"]
        for node in _depth_first(tree["tree_structure"])
    ]
    feature, threshold, value, _ = np.array(nodes).T.copy()
    return BinaryTrees(feature.astype(np.int64), threshold, multiplier * value)


def _depth_first(node: dict[str, Any]) -> Iterator[tuple[int, float, float, float]]:
    """Yield the feature, threshold, value and number of rows of a subtree's nodes."""
    if "leaf_value" in node:
        yield LEAF, 0.0, node["leaf_value"], node.get("leaf_count", 1)
        return
    left, right = (list(_depth_first(node[f"{s}_child"])) for s in ("left", "right"))
    values, counts = np.array([left[0][2:], right[0][2:]]).T
    mean = np.average(values, weights=counts)
    yield node["split_feature"], node["threshold"], mean, counts.sum()
    yield from left + right
