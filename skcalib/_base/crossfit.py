"""Predict each row with a model that never saw it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.parallel import Parallel, delayed

from skcalib._base.folds import Splits, takes_groups
from skcalib._base.inner import fit_clone, is_fixed, predict_logits, take_params
from skcalib._data.frames import MatrixLike, take_rows
from skcalib._data.unseen import expect_unseen


def cover(splits: Splits, n_rows: int) -> Splits:
    """Add a fold for the rows that none predicts, as in a time series' first block."""
    tested = np.zeros(n_rows, dtype=bool)
    for _, test in splits:
        tested[test] = True
    if tested.all() or not splits:
        return splits
    return [*splits, (np.flatnonzero(tested), np.flatnonzero(~tested))]


def splits_by_group(estimator: object) -> bool:
    """Tell whether an estimator's own ``cv`` needs ``groups``."""
    return not is_fixed(estimator) and takes_groups(getattr(estimator, "cv", None))


def restrict_splits(splits: Splits, rows: np.ndarray, target: np.ndarray) -> Splits:
    """Renumber the folds for a subset of rows, keeping those that stay usable."""
    position = np.full(len(target), -1)
    position[rows] = np.arange(len(rows))
    n_classes = len(np.unique(target[rows]))
    pairs = [(a[position[a] >= 0], b[position[b] >= 0]) for a, b in splits]
    return [
        (position[train], position[test])
        for train, test in pairs
        if len(test) and len(np.unique(target[train])) == n_classes
    ]


def out_of_fold(
    fit_predict: Callable[[np.ndarray, np.ndarray], np.ndarray],
    splits: Splits,
    n_rows: int,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Call ``fit_predict(train, test)`` on each fold and gather the predictions.

    Returns them with a mask of the rows that got one. A row in several test folds
    gets their mean, and a row in none gets zero.
    """
    if not splits:
        raise ValueError(
            "cv gave no fold with rows to predict. Use another splitter, and pass a "
            "generator of folds as a list."
        )

    def run(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        # A worker does not inherit this from the fit that started it.
        with expect_unseen():
            return fit_predict(train, test)

    parts = Parallel(n_jobs)(delayed(run)(*split) for split in splits)
    total, count = np.zeros((n_rows, *parts[0].shape[1:])), np.zeros(n_rows)
    for (_, test), part in zip(splits, parts, strict=True):
        np.add.at(total, test, part)
        np.add.at(count, test, 1)
    return (total.T / count.clip(1)).T, count > 0


def out_of_fold_logits(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: np.ndarray,
    splits: Splits,
    params: Mapping[str, Any],
    *,
    positive: int = 1,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Cross-fit a classifier. ``params`` go to :func:`fit_clone`, sliced by fold."""
    classes = np.unique(y[np.concatenate([np.concatenate(pair) for pair in splits])])
    for train, _ in splits:
        if len(absent := np.setdiff1d(classes, y[train])):
            raise ValueError(
                f"A training fold of cv has no row of class {absent.tolist()[0]!r}. "
                "Use stratified or larger folds."
            )

    def fit_predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        sliced = take_params(params, train, len(y))
        model = fit_clone(estimator, take_rows(X, train), y[train], **sliced)
        return predict_logits(model, take_rows(X, test), positive, any_scale=True)

    return out_of_fold(fit_predict, splits, len(y), n_jobs)
