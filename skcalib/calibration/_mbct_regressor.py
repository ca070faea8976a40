"""Boosted multi-way calibration trees for values, such as revenue."""

from collections.abc import Sequence
from dataclasses import replace

from skcalib._base.parameters import CrossValidation, Estimator, check_number
from skcalib._base.regressor import BaseValueCalibrator
from skcalib._data.frames import ColumnKey
from skcalib._engine.rows import RowSource
from skcalib._fit.trees import Forest, Growth
from skcalib._fit.values.tails import prepare_values, restore_values
from skcalib._fit.values.unit import scale_map, scale_rows, typical_score
from skcalib.calibration._trees import TreesMixin


class MBCTRegressor(TreesMixin, BaseValueCalibrator):
    """Find and correct the segments in which a predicted value is wrong.

    This is :class:`MBCTCalibrator` for revenue, claim size or watch time: targets that
    are never negative, are often 0, and have heavy tails. The same trees multiply the
    prediction, under the Tweedie loss. One huge value does not move its segment.

    Read more in the :ref:`guide <guide-values>`.

    Parameters
    ----------
    estimator : regressor
        Any regressor. It is cross-fitted, unless it is a ``FrozenEstimator``, or a
        :class:`ScoreColumn` or :class:`ScoreFunction` with ``kind="value"``. Its
        predictions of 0 or less form one group, which gets its own mean.
    split_by : "auto" or list of str or int, default="auto"
        The columns to split on, as in :class:`MBCTCalibrator`. ``"auto"`` takes every
        column with no other role, and ``()`` fits one curve for all rows.
    power : float, default=1.5
        The variance of a value is taken to grow as its mean to this power, from 1 for
        counts to 2 for amounts with a constant relative error. The mean is estimated
        under any of them. A lower one pays more heed to the rows with large means.
    second_stage : "auto" or None, default="auto"
        ``"auto"`` boosts binary trees on what the lookup tables leave, and keeps them
        if they gain on held-out rows. None keeps the tables alone, which is faster.
    n_estimators : int, default=20
        The most trees. All nodes at one depth of a tree split on one field.
    max_depth : int, default=3
        The most fields on a path. With 1, the fields' factors only multiply.
    min_leaf_size : float, default=None
        A child with less total weight stays with its parent. By default 0.
    max_correction : float, default=None
        The largest factor, up or down, on a row's value after the global curve. It
        holds for both stages together. See :ref:`guide-explaining`.
    time_column : str or int, default=None
        When each row happened, as numbers or dates in any order. The fit then aims at
        the time after the log: it follows lasting drift, discounts passing shocks, and
        keeps what predicted later rows from earlier ones. Only ``fit`` needs it, and
        the estimator does not get it. See :ref:`guide-time`.
    cluster_column : str or int, default=None
        The user or session, whose rows are not independent evidence. Only ``fit``
        needs it.
    cv : int or splitter, default=5
        The folds of the cross-fitting. An integer gives shuffled folds, each with its
        share of the zeros.
    n_jobs : int, default=None
        The number of folds fitted at once, and of threads that search for splits.
        It does not change the result.
    hide_columns : list of str or int, default=()
        Columns of ``X`` that the estimator does not get.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    split_by_ : list of str or int
        The columns that the fit could split on.
    feature_importances_ : ndarray of shape (n_split_columns,)
        Each column's share of the gain of both stages: all zero if none was used.
    estimator_ : regressor
        The fitted estimator whose predictions are corrected.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skcalib import MBCTRegressor, ScoreColumn
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"expected": 2.0, "shop": ["a", "b"] * 50_000})
    >>> bought = rng.random(len(X)) < 0.1
    >>> y = bought * rng.exponential(np.where(X["shop"] == "a", 10, 30))
    >>> model = MBCTRegressor(ScoreColumn("expected", kind="value")).fit(X, y)
    >>> model.predict(X[:2]).round()
    array([1., 3.])
    """

    def __init__(
        self,
        estimator: Estimator,
        *,
        split_by: Sequence[ColumnKey] | str = "auto",
        power: float = 1.5,
        second_stage: str | None = "auto",
        n_estimators: int = 20,
        max_depth: int = 3,
        min_leaf_size: float | None = None,
        max_correction: float | None = None,
        time_column: ColumnKey | None = None,
        cluster_column: ColumnKey | None = None,
        cv: CrossValidation = 5,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.split_by = split_by
        self.power = power
        self.second_stage = second_stage
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.min_leaf_size = min_leaf_size
        self.max_correction = max_correction
        self.time_column = time_column
        self.cluster_column = cluster_column
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(self.power, "power", 1, 2)

    def _grow_forest(self, source: RowSource) -> Forest:
        log_unit = typical_score(source)
        scale_rows(source, -log_unit)
        family, limits = prepare_values(source, float(self.power))
        sizes = self.n_estimators, self.max_depth, self.min_leaf_size or 0
        growth = Growth(*sizes, "log_loss", n_threads=self._n_threads())
        grower = self._grow_tables(source, growth, family)
        restore_values(grower.fit, grower.active, limits)
        forest = self._finish(grower)
        # The bounds of max_correction are then centred on the rows, in their own unit.
        scale_rows(source, log_unit)
        fitted = scale_map(forest.map, log_unit)
        return replace(forest, map=replace(fitted, scale="value"))
