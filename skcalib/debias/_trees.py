"""Boosted regression trees that read any table, for a debiaser's own controls."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from skcalib._data.features import Features
from skcalib._data.fields import Field
from skcalib._data.frames import MatrixLike, column_names

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix


@dataclass(frozen=True)
class TreeSettings:
    """The size of a boosted model."""

    n_trees: int
    n_leaves: int
    learning_rate: float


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
        self,
        matrix: Matrix,
        target: np.ndarray,
        weight: np.ndarray,
        count: np.ndarray,
        size: TreeSettings,
    ) -> Callable[[Matrix], np.ndarray]:
        """Fit boosted trees by least squares, and return their prediction function.

        They get a linear fit as one more feature, since a ranker often adds up many
        small terms, which trees on their own follow poorly. ``count`` is the number
        of impressions in each row.
        """
        import lightgbm

        levels = [] if self.features is None else self.features.categorical
        weight = weight / weight.mean()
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
