"""What MBCT's classifier and regressor share: their columns, their fit and its text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from skcalib._base.parameters import check_choice, check_number
from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, as_column_list
from skcalib._data.identity import weight_columns
from skcalib._data.views import Views, column_names_of
from skcalib._engine.rows import RowSource
from skcalib._fit.published.trees import PlainTreeGrower
from skcalib._fit.second_stage import add_second_stage
from skcalib._fit.time.forward import follow_time
from skcalib._fit.trees import Forest, Growth, TreeGrower
from skcalib._math.families import Family
from skcalib._model.maps import CalibrationMap
from skcalib._model.pruning import without_useless_cells
from skcalib.calibration._auto_columns import free_columns, is_copy
from skcalib.calibration._prune import PruneMixin
from skcalib.calibration._tree_text import describe_trees, tabulate_leaves


class TreesMixin(PruneMixin):
    """For a calibrator whose map is boosted trees. It implements ``_grow_forest``."""

    split_by: Sequence[ColumnKey] | str
    second_stage: str | None
    n_estimators: int
    max_depth: int
    min_leaf_size: float | None
    verbose: bool

    _forecasts = True
    _cell_sums = "leaves_"

    def export_text(self, *, max_leaves: int | None = 5) -> str:
        """Describe the global curve, the splits and their leaves, and a second stage.

        Parameters
        ----------
        max_leaves : int or None, default=5
            How many leaves of each split to list, those that changed the most first,
            and how many features of the second stage. None lists them all.

        Returns
        -------
        str
            A row's corrections multiply: one from the curve, one from each split in
            which it has a leaf, and one from the second stage. Among many classes,
            the score is that after temperature scaling.
        """
        if max_leaves is not None:
            check_number(max_leaves, "max_leaves", 0, integer=True)
        parts = []
        for label, fitted, tables in self._maps_by_class():
            text = describe_trees(
                fitted, self.fields_, self.leaves_[tables], max_leaves
            )
            parts.append(text if label is None else f"Class {label!r}\n{text}")
        return "\n\n".join(parts)

    def leaf_table(self, *, alpha: float = 0.05) -> dict[str, np.ndarray]:
        """Return the leaves with their intervals, as columns for a dataframe.

        Parameters
        ----------
        alpha : float, default=0.05
            The chance that an interval misses a leaf's true factor, if the other
            splits are right.

        Returns
        -------
        dict of str to ndarray
            ``split`` and ``leaf`` name the fields and their values, and ``rows`` is
            their weight. ``factor`` multiplies the odds, or the value, of the leaf's
            typical row, with a posterior interval from ``factor_low`` to
            ``factor_high``. ``factor_with_curve`` includes the global curve, and
            ``slope`` adds to that curve's. Three or more classes add ``class``.
            With ``shrinkage=None`` and in files of version 1, the interval and
            ``factor_with_curve`` are NaN.
        """
        check_number(alpha, "alpha", 0, 0.5, above=True)
        parts = []
        for label, fitted, tables in self._maps_by_class():
            part = tabulate_leaves(fitted, self.fields_, self.leaves_[tables], alpha)
            labels = np.full(len(part["leaf"]), label)
            parts.append(part if label is None else {"class": labels} | part)
        return {name: np.hstack([part[name] for part in parts]) for name in parts[0]}

    def _check_parameters(self) -> None:
        check_choice(self.second_stage, "second_stage", ["auto", None])
        check_number(self.n_estimators, "n_estimators", 1, integer=True)
        check_number(self.max_depth, "max_depth", 0, integer=True)
        if self.max_correction is not None:
            check_number(self.max_correction, "max_correction", 1)
        if self.min_leaf_size is not None:
            check_number(self.min_leaf_size, "min_leaf_size", 0)

    @property
    def _splits_by_all(self) -> bool:
        return isinstance(self.split_by, str) and self.split_by == "auto"

    def _field_columns(self) -> list[ColumnKey]:
        return [] if self._splits_by_all else as_column_list(self.split_by, "split_by")

    def _candidate_columns(self, X: MatrixLike) -> list[ColumnKey]:
        if self._splits_by_all:
            return free_columns(self, X)
        return super()._candidate_columns(X)

    def _columns_read(self, X: MatrixLike) -> MatrixLike:
        return X if self._splits_by_all else super()._columns_read(X)

    def _start_fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None,
        **options: Any,
    ) -> tuple[MatrixLike, np.ndarray, np.ndarray]:
        X, target, weight = super()._start_fit(X, y, sample_weight, **options)
        self.split_by_ = self._candidate_columns(X)
        if self._splits_by_all:
            taken = self._find_score_columns(X) + weight_columns(X, weight)
            spellings = [target]
            if hasattr(self, "classes_"):
                spellings.append(self.classes_[target])
            self.split_by_ = [
                name
                for name in self.split_by_
                if name not in taken and not any(is_copy(X, name, v) for v in spellings)
            ]
        return X, target, weight

    def _survey_columns(self, X: MatrixLike) -> list[ColumnKey]:
        return self.split_by_

    def _select_fields(self, views: Views) -> list[Field]:
        return [] if self._splits_by_all and views.names_rows else views.fields

    def _fit_source(self, source: RowSource) -> None:
        forests: list[Forest] = []

        def fit_binary() -> CalibrationMap:
            forests.append(self._grow_forest(source))
            return forests[-1].map

        self.map_ = self._fit_each_class(source, fit_binary)
        self.leaves_ = [leaves for forest in forests for leaves in forest.leaves]
        columns, of_fields = self._column_fields(), sum(f.gains for f in forests)
        gains = np.array(
            [np.take(of_fields, column.fields).sum() for column in columns]
        )
        self.split_by_ = column_names_of(self.fields_)
        self.feature_importances_ = gains / (gains.sum() or 1)
        self._drop_unused_fields(self._fields_to_keep())

    def _fields_to_keep(self) -> Sequence[int]:
        """Keep a field of each named column, to be checked whatever the fit found."""
        names = [field.name for field in self.fields_]
        read = {names[field] for field in self.map_.fields_read - {len(names)}}
        idle = [names.index(name) for name in set(names) - read]
        return [] if self._splits_by_all else idle

    def _grow_forest(self, source: RowSource) -> Forest:
        """Fit the trees of one target, with ``_grow_tables`` and then ``_finish``."""
        raise NotImplementedError

    def _grow_tables(
        self, source: RowSource, growth: Growth, family: Family
    ) -> TreeGrower:
        sizes = [field.size for field in self.fields_]
        grower = TreeGrower(source, sizes, self._column_fields(), growth, family)
        self._run(grower)
        return grower

    def _finish(self, grower: TreeGrower) -> Forest:
        folds = None
        if self._time_columns():
            folds = follow_time(grower.fit, grower.active, grower.add_dormant_tables())
            grower.keep_tables_that_correct()
        forest = grower.result()
        if self.second_stage:
            forest = add_second_stage(grower, forest, folds)
        fitted, leaves = without_useless_cells(forest.map, forest.leaves)
        return replace(forest, map=fitted, leaves=leaves)

    def _run(self, grower: TreeGrower | PlainTreeGrower) -> None:
        name = type(self).__name__
        for _ in tqdm(grower.grow(), name, grower.n_steps, disable=not self.verbose):
            pass
