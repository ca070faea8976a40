"""Model where the ranker puts each row, to keep its choices out of the effects.

Let ``t`` be the height of a row's slot, as a normal score, and ``r`` its residual from
boosted trees on the features. That residual is the luck in the placement, and serves as
an instrument for the slot. The control

    t - r * cov(t, r) / var(r)

is the part of the height that luck does not explain, and a click model that holds it
fixed learns the effects from luck alone (Wooldridge, "Control function methods in
applied econometrics", 2015).

The trees predict the very rows that they were fitted on, and overfit on purpose. Out of
fold, their error would stay in the residual, and pass for an effect of the slot. In
sample, as with least squares, the residual is nearly orthogonal to anything that they
can express. They are given no click, nor any score that was learned from clicks, since
in sample they would bring a row's own click into its control.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import lightgbm
import numpy as np
from scipy import sparse
from scipy.special import ndtri
from sklearn.linear_model import Ridge

from skcalib._data.features import Features
from skcalib._data.fields import Field
from skcalib._data.frames import MatrixLike, column_names
from skcalib.debias._position.impressions import Impressions

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix


@dataclass(frozen=True)
class TreeSettings:
    """The size of a boosted model."""

    n_trees: int
    n_leaves: int
    learning_rate: float


#: More or larger trees leave less of the ranker in the residual, and less luck too.
IN_SAMPLE = TreeSettings(n_trees=80, n_leaves=31, learning_rate=0.7)
#: All those trees would learn a tiny log by heart, and leave no luck to learn from. It
#: gets one for so many impressions, and at least this many.
IMPRESSIONS_PER_TREE, MIN_TREES = 25, 10
#: A large log has luck to spare. It gets a leaf for so many rows, up to this many.
ROWS_PER_EXTRA_LEAF, MAX_LEAVES = 2000, 127
#: A small log gets fewer leaves, so that they hold this many impressions on average,
#: and at least the second number.
IMPRESSIONS_PER_LEAF, MIN_LEAF_IMPRESSIONS = 200, 20
#: Trees learn little from a column with more levels than this.
MAX_LEVELS = 250


@dataclass(frozen=True)
class Trees:
    """Fits LightGBM to the columns of a table that it can use, or to a sparse one.

    The reading is not ``complete`` if a column holds objects, free text or rare ids,
    of which only the user's own estimator may make sense.
    """

    features: Features | None
    complete: bool
    n_threads: int

    @classmethod
    def for_table(cls, X: MatrixLike, n_threads: int) -> Self:
        """Learn which columns hold numbers and which hold levels."""
        if sparse.issparse(X):
            return cls(None, True, n_threads)
        weight, names = np.ones(X.shape[0]), []
        fields: list[Field | None] = []
        for name in column_names(X):
            with suppress(TypeError, ValueError):
                fields += Features.fit(X, [name], weight).fields
                names.append(name)
        most_levels = max((field.size for field in fields if field), default=0)
        complete = len(names) == X.shape[1] and most_levels <= MAX_LEVELS
        return cls(Features(names, fields), complete, n_threads)

    def read(self, X: MatrixLike) -> Matrix:
        """Return the matrix. One with no usable column has a column of zeros."""
        if self.features is None:
            return sparse.csr_matrix(X, dtype=np.float64)
        if not self.features.names:
            return np.zeros((X.shape[0], 1))
        return self.features.read(X)

    def regress(
        self, matrix: Matrix, target: np.ndarray, log: Impressions, size: TreeSettings
    ) -> Callable[[Matrix], np.ndarray]:
        """Fit boosted trees by least squares, and return their prediction function.

        They get a linear fit as one more feature, since a ranker often adds up many
        small terms, which trees on their own follow poorly.
        """
        levels = [] if self.features is None else self.features.categorical
        weight, count = log.weight / log.weight.mean(), log.count
        min_rows = int(np.ceil(MIN_LEAF_IMPRESSIONS / max(count.mean(), 1)))
        linear = _fit_linear(matrix, target, weight, levels)
        params = {
            "objective": "l2",
            "num_leaves": int(
                np.clip(count.sum() / IMPRESSIONS_PER_LEAF, 4, size.n_leaves)
            ),
            "learning_rate": size.learning_rate,
            "min_data_in_leaf": min_rows,
            "min_data_per_group": min_rows,
            "min_data_in_bin": 1,
            "max_bin": 127,
            "force_col_wise": True,
            "deterministic": True,
            "num_threads": self.n_threads,
            "verbose": -1,
        }
        rows = append_column(matrix, linear(matrix))
        data = lightgbm.Dataset(rows, target, weight=weight, categorical_feature=levels)
        booster = lightgbm.train(params, data, size.n_trees)

        def predict(new: Matrix) -> np.ndarray:
            rows = append_column(new, linear(new))
            return np.asarray(booster.predict(rows, num_threads=self.n_threads))

        return predict


def slot_height(log: Impressions) -> np.ndarray:
    """Return the normal score of each row's slot, which is highest at the top."""
    return -ndtri(log.share_above.clip(1e-3, 1 - 1e-3))[log.slot]


def predict_height(trees: Trees, matrix: Matrix, log: Impressions) -> np.ndarray:
    """Return each row's height as the trees predict it, in sample."""
    n_leaves = np.clip(
        len(log.click) // ROWS_PER_EXTRA_LEAF, IN_SAMPLE.n_leaves, MAX_LEAVES
    )
    n_trees = np.clip(
        log.count.sum() / IMPRESSIONS_PER_TREE, MIN_TREES, IN_SAMPLE.n_trees
    )
    size = replace(IN_SAMPLE, n_trees=int(n_trees), n_leaves=int(n_leaves))
    # Weights that undo sampling depend on the click. The trees would fit the heavy rows
    # more closely, and so give the click away.
    placed = np.flatnonzero(log.placed)
    unweighted = replace(log, weight=log.count).take(placed)
    height = slot_height(log)[placed]
    return trees.regress(matrix[placed], height, unweighted, size)(matrix)


def placement_control(
    predicted: np.ndarray, scores: list[np.ndarray], log: Impressions
) -> np.ndarray:
    """Return each row's height without its luck, as the module describes.

    ``scores`` are the other controls. What they explain of the residual is no luck.
    """
    height, root = slot_height(log), np.sqrt(log.placed * log.count / log.count.mean())
    known = np.column_stack([np.ones(len(root)), *scores]) * root[:, None]
    residual = root * (height - predicted)
    residual -= known @ np.linalg.lstsq(known, residual, rcond=None)[0]
    slope = (residual @ (root * height)) / max(residual @ residual, 1e-300)
    # A row with no place has no luck to remove, and only the trees know its height.
    luck = slope * residual / np.where(log.placed, root, 1)
    return np.where(log.placed, height - luck, predicted)


def append_column(matrix: Matrix, column: np.ndarray) -> Matrix:
    """Return the matrix with one more column at its end."""
    if sparse.issparse(matrix):
        return sparse.csr_matrix(sparse.hstack([matrix, column[:, None]]))
    return np.column_stack([matrix, column])


def _fit_linear(
    matrix: Matrix, target: np.ndarray, weight: np.ndarray, levels: list[int]
) -> Callable[[Matrix], np.ndarray]:
    """Fit a ridge regression on the columns that are not codes of ``levels``."""

    def finite(rows: Matrix) -> Matrix:
        rows = rows.copy()
        values = rows.data if isinstance(rows, sparse.csr_matrix) else rows
        values[~np.isfinite(values)] = 0
        return rows

    numbers = finite(matrix)
    largest = abs(numbers).max(axis=0)
    largest = largest.toarray()[0] if sparse.issparse(largest) else largest
    scale = 1 / np.where(largest > 0, largest, np.inf)
    scale[levels] = 0
    model = Ridge(solver="lsqr").fit(numbers @ sparse.diags(scale), target, weight)
    return lambda new: np.asarray(finite(new) @ (scale * model.coef_))
