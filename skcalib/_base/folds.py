"""Make folds and cross-fit on them, so that no observation helps to predict itself.

Plain folds of rows fail in three ways. They part the rows of one cluster. They put
copies of a row on both sides. And in a log of counts, which has a clicked and an
unclicked row for each cell, they predict each of the two from its opposite.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from sklearn import model_selection
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed

from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.nesting import is_fixed
from skcalib._base.inner.scores import predict_logits
from skcalib._base.parameters import check_number
from skcalib._data.features import Features
from skcalib._data.frames import MatrixLike, VectorLike, column_names, take_rows
from skcalib._data.identity import row_hashes, row_keys
from skcalib._data.observations import hash_rows
from skcalib._data.unseen import expect_unseen
from skcalib._data.weights import Weights

#: Pairs of row positions: those to fit on, and those to predict.
Splits: TypeAlias = list[tuple[np.ndarray, np.ndarray]]
N_FOLDS = 5
#: Splitters that take rows to be interchangeable, so that any other folds would do.
_ROW_SPLITTERS = (
    model_selection.KFold,
    model_selection.StratifiedKFold,
    model_selection.RepeatedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.ShuffleSplit,
    model_selection.StratifiedShuffleSplit,
)


class Folds(NamedTuple):
    """Parts of rows, and folds of those parts. Most often a part is a whole row."""

    #: The row of each part, and its share of that row's weight.
    rows: np.ndarray
    share: np.ndarray
    splits: Splits

    def train_on_every_class(self, target: np.ndarray) -> bool:
        """Tell whether each fold's fit would see every class of the rows."""
        return _has_every_class(self.splits, target[self.rows], self.share)


def make_folds(
    cv: Any,
    X: MatrixLike,
    target: np.ndarray,
    weights: Weights,
    groups: VectorLike | None = None,
    *,
    whole_rows: bool = False,
) -> Folds:
    """Return the folds of ``cv``. None holds a row of weight zero.

    ``weights`` must have been read. An integer ``cv`` keeps clusters whole, and
    otherwise means stratified folds, shuffled with a fixed seed: in a log sorted by
    item, consecutive folds would score every item as if it were new. A splitter that
    needs groups gets ``groups``, or else the clusters.

    A row that counts several impressions is divided among the folds. With
    ``whole_rows`` it stays whole, in one fold with its twin of the other label.
    """
    weight, n_rows = weights.weight, len(target)
    whole = np.arange(n_rows), np.ones(n_rows)
    automatic = cv is None or isinstance(cv, Integral)
    if not automatic and not isinstance(cv, _ROW_SPLITTERS):
        groups = weights.cluster if groups is None and takes_groups(cv) else groups
        return Folds(*whole, _split(cv, X, target, weight, groups))
    n_folds = (
        (N_FOLDS if cv is None else cv) if automatic else max(cv.get_n_splits(), 2)
    )
    check_number(n_folds, "cv", 2, integer=True)

    together = weights.cluster if automatic else None
    if together is None and (np.abs(weights.count[weight > 0] - 1) > 0.25).any():
        keys = row_keys(X, weight)
        counted = _is_counted(keys, target, weights.count)
        if counted and not whole_rows:
            return _deal_impressions(np.arange(n_rows), weights.count, n_folds)
        if counted or _has_copies(weights.count):
            together = keys
    if together is not None:
        splits = _deal_groups(together, weight, n_folds)
        if _has_every_class(splits, target, weight):
            return Folds(*whole, splits)
    if automatic:
        return Folds(*whole, _shuffled_splits(n_folds, target, weight))
    return Folds(*whole, _split(cv, X, target, weight, None))


def make_hashed_folds(
    X: MatrixLike, clicked: np.ndarray, weights: Weights, n_folds: int
) -> Folds:
    """Return folds that depend on neither the order nor the grouping of the rows.

    A row of weight 3 lands where three copies of it would. This costs a hash of every
    column, and is for fits that must give one model for any layout of a log.
    """
    key = 2 * _hash_values(X, weights.weight) + clicked.astype(np.int64)
    return _deal_impressions(key, weights.count, n_folds)


def takes_groups(cv: Any) -> bool:
    """Tell whether a splitter needs ``groups``."""
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _shuffled_splits(n_folds: int, target: np.ndarray, weight: np.ndarray) -> Splits:
    """Return stratified folds: fewer, if a class has fewer rows."""
    rows = np.flatnonzero(weight)
    counts = np.bincount(target[rows])
    rarest = int(counts[counts > 0].min())
    if rarest < 2:
        raise ValueError(
            "Cross-fitting needs at least 2 rows of each class, but one class has "
            "1 sample. Fit on more rows."
        )
    splitter = model_selection.StratifiedKFold(
        min(n_folds, rarest), shuffle=True, random_state=0
    )
    return [(rows[a], rows[b]) for a, b in splitter.split(rows, target[rows])]


def _split(
    cv: Any,
    X: MatrixLike,
    target: np.ndarray,
    weight: np.ndarray,
    groups: VectorLike | None,
) -> Splits:
    """Run the user's splitter, or take their list of folds."""
    if isinstance(cv, str) and cv == "prefit":
        raise ValueError(
            "cv='prefit' is not a splitter. To use a fitted classifier as it is, wrap "
            "it in sklearn.frozen.FrozenEstimator and leave cv out."
        )
    if takes_groups(cv) and groups is None:
        raise ValueError(
            f"cv={cv!r} needs groups: pass them to fit, or name a cluster_column. A "
            "search keeps groups for its own cv, unless you call "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    ignored = isinstance(
        cv, model_selection.TimeSeriesSplit | model_selection.PredefinedSplit
    )
    options = {} if groups is None or ignored else {"groups": groups}
    rows = np.arange(len(target))
    folds = model_selection.check_cv(cv).split(X, target, **options)
    pairs = [(rows[train], rows[test]) for train, test in folds]
    kept = [(a[weight[a] > 0], b[weight[b] > 0]) for a, b in pairs]
    return [(train, test) for train, test in kept if len(test)]


def _is_counted(keys: np.ndarray, target: np.ndarray, count: np.ndarray) -> bool:
    """Tell whether rows are counts, and most of the rarer labels have a twin row."""
    if count.max() < 1.5 or not keys.any():
        return False
    rare = target != np.bincount(target, count).argmax()
    twinned = (np.bincount(keys, count * ~rare) > 0)[keys]
    return bool(count[rare & twinned].sum() > count[rare].sum() / 2)


def _has_copies(count: np.ndarray) -> bool:
    """Tell whether some rows are only a share of one observation."""
    return bool(((count > 0) & (count < 0.75)).any())


def _deal_impressions(key: np.ndarray, count: np.ndarray, n_folds: int) -> Folds:
    """Deal impressions among the folds at random, as if each had its own row.

    Rows with one ``key`` are merged first, and the keys are dealt in ascending order.
    """
    rows = np.flatnonzero(count)
    count, merged = count[rows], np.unique(key[rows], return_inverse=True)[1]
    total = np.bincount(merged, count)
    whole = np.rint(total).clip(1).astype(np.int64)
    chances = np.full(n_folds, 1 / n_folds)
    dealt = np.random.default_rng(0).multinomial(whole, chances)

    # Lay a merged row's members end to end, and cut where each fold is full.
    size, order = count * (whole / total)[merged], np.argsort(merged, kind="stable")
    end = np.empty(len(size))
    end[order] = np.cumsum(size[order])
    end -= (np.cumsum(whole) - whole)[merged]
    cuts = np.cumsum(dealt, axis=1)[merged]
    first = np.maximum((end - size)[:, None], cuts - dealt[merged])
    share = (np.minimum(end[:, None], cuts) - first) / size[:, None]
    # Rounding in the running sum leaves slivers, and shares that just miss 1.
    share[share < 1e-3 * share.max(axis=1, keepdims=True)] = 0
    row, fold = np.nonzero(share)
    share = share[row, fold] / share.sum(axis=1)[row]
    return Folds(rows[row], share, _splits_of(fold, fold >= 0))


def _hash_values(X: MatrixLike, weight: np.ndarray) -> np.ndarray:
    """Hash rows by value, so that the order and the frame library do not matter."""
    if sparse.issparse(X) or len(X.shape) != 2:
        return row_hashes(X)
    hashes = np.zeros(len(weight), dtype=np.int64)
    for name in column_names(X):
        # Only the user's estimator has to understand a column of lists or objects.
        with suppress(TypeError):
            values = Features.fit(X, [name], weight).read(X)
            hashes = hash_rows([hashes, np.nan_to_num(values, nan=np.inf)])
    return hashes


def _deal_groups(group: np.ndarray, weight: np.ndarray, n_folds: int) -> Splits:
    fold = np.random.default_rng(0).permutation(group.max() + 1) % n_folds
    return _splits_of(fold[group], weight > 0)


def _splits_of(fold: np.ndarray, used: np.ndarray) -> Splits:
    return [
        (np.flatnonzero(used & (fold != k)), np.flatnonzero(used & (fold == k)))
        for k in np.unique(fold[used])
    ]


def _has_every_class(splits: Splits, target: np.ndarray, weight: np.ndarray) -> bool:
    n_classes = len(np.unique(target[weight > 0]))
    return all(len(np.unique(target[train])) == n_classes for train, _ in splits)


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
