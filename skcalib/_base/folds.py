"""Split rows into folds, so that no observation helps to predict itself.

Plain folds of rows fail in three ways. They part the rows of one cluster. They put
copies of a row on both sides. And in a log of counts, which has a clicked and an
unclicked row for each cell, they predict each of the two from its opposite.
"""

from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn import model_selection
from sklearn.utils.metadata_routing import get_routing_for_object

from skcalib._base.parameters import check_number
from skcalib._data.frames import MatrixLike
from skcalib._data.identity import row_keys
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


def make_folds(
    cv: Any,
    X: MatrixLike,
    target: np.ndarray,
    weights: Weights,
    groups: Any = None,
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
            return _deal_impressions(weights.count, n_folds)
        if counted or _has_copies(weights.count):
            together = keys
    if together is not None:
        splits = _deal_groups(together, weight, n_folds)
        if _has_every_class(splits, target, weight):
            return Folds(*whole, splits)
    if automatic:
        return Folds(*whole, _shuffled_splits(n_folds, target, weight))
    return Folds(*whole, _split(cv, X, target, weight, None))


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
    cv: Any, X: MatrixLike, target: np.ndarray, weight: np.ndarray, groups: Any
) -> Splits:
    """Run the user's splitter, or take their list of folds."""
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


def _deal_impressions(count: np.ndarray, n_folds: int) -> Folds:
    """Deal each row's impressions among the folds, as if each had its own row."""
    whole = np.maximum(np.rint(count), count > 0).astype(np.int64)
    dealt = np.random.default_rng(0).multinomial(whole, np.full(n_folds, 1 / n_folds))
    row, fold = np.nonzero(dealt)
    return Folds(row, dealt[row, fold] / whole[row], _splits_of(fold, fold >= 0))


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
