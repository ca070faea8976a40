"""Smoothed isotonic regression for each group of a hierarchy."""

from collections.abc import Iterator, Sequence

import numpy as np

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.parameters import (
    CrossValidation,
    Estimator,
    Label,
    check_number,
    check_shrinkage,
)
from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey, MatrixLike, as_column_list
from skcalib._data.views import Views, column_names_of
from skcalib._engine.rows import RowSource
from skcalib._fit.hierarchy import (
    fit_hierarchy,
    fit_plain_hierarchy,
    summarize_groups,
)
from skcalib._math.link import to_logit
from skcalib._model.maps import CalibrationMap, ClassMaps
from skcalib._model.tables import LookupTable
from skcalib.calibration._prune import PruneMixin


class IsotonicGroupCalibrator(PruneMixin, BaseCalibrator):
    """Calibrate each group with an increasing curve, falling back to its parent's.

    All rows share one smooth curve on the logit. Each group, from the coarsest down,
    adds a level and a slope to its parent's, shrunk by empirical Bayes. A group whose
    clicks show another shape gets its own smoothed isotonic regression (SIR, Deng et
    al., 2020), blended with the parent's. Among rows that agree on ``group_by``, the
    output is strictly increasing in the score, so they are never tied or reordered.

    Three or more classes are :ref:`calibrated one against the rest <many-classes>`, and
    then normalised. That may reorder rows, since a class then depends on the others.

    Parameters
    ----------
    estimator : classifier
        Any classifier with ``predict_proba`` or ``decision_function``. It is
        cross-fitted, unless it is a ``FrozenEstimator`` or a :class:`ScoreColumn`.
    group_by : list of str or int, default=()
        The columns of the hierarchy, finest first, such as ``["item", "category"]``.
        A group is a value together with its parents. Missing is a value. Numbers
        and dates also get a smooth effect along their order, where the clicks show
        one, which serves unseen values too. If they hardly repeat, their groups are
        their deciles.
    min_group_size : float, default=0
        A group with less total weight uses its parent's curve.
    shrinkage : "auto" or None, default="auto"
        None fits the published SIR to each group on its own. It overfits small
        groups badly, so it needs a ``min_group_size`` in the thousands.
    bin_size : float, default=1000
        The weight in each bin of the published SIR. Used if ``shrinkage=None``.
    max_correction : float, default=None
        The largest factor, up or down, on a row's odds after the global curve. The
        order within a group is kept. See :ref:`guide-explaining`.
    time_column : str or int, default=None
        When each row happened, as numbers or dates in any order. The fit then aims at
        the time after the log: it follows lasting drift, discounts passing shocks, and
        keeps what predicted later rows from earlier ones. Only ``fit`` needs it, and
        the estimator does not get it. See :ref:`guide-time`.
    cluster_column : str or int, default=None
        The user or session, whose rows are not independent evidence. Only ``fit``
        needs it.
    negative_rate : float, default=1.0
        The share of the non-clicks that the log given to ``fit`` and ``score`` kept.
    cv : int or splitter, default=5
        The folds of the cross-fitting. An integer gives shuffled, stratified folds.
    n_jobs : int, default=None
        The number of folds fitted at once, and of threads that read the scores.
        It does not change the result.
    hide_columns : list of str or int, default=()
        Columns of ``X`` that the estimator does not get.
    pos_label : label, default=None
        The class that counts as a click: the greater label by default.

    Attributes
    ----------
    estimator_ : classifier
        The fitted estimator whose scores are calibrated.
    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcalib import IsotonicGroupCalibrator, ScoreColumn
    >>> from skcalib.datasets import make_ctr_log
    >>> log = make_ctr_log(as_frame=True, random_state=0)
    >>> model = IsotonicGroupCalibrator(
    ...     ScoreColumn("pctr"), group_by=["item", "category"]
    ... ).fit(log.data, log.target)
    >>> known = log.data.head(1)
    >>> rows = pd.concat([known, known.assign(item=-1), known.assign(category=-1)])
    >>> model.fallback_level(rows)
    array([0, 1, 2])
    """

    _multiclass = True

    _forecasts = True
    _cell_sums = "group_sums_"

    def __init__(
        self,
        estimator: Estimator,
        *,
        group_by: Sequence[ColumnKey] = (),
        min_group_size: float = 0,
        shrinkage: str | None = "auto",
        bin_size: float = 1000,
        max_correction: float | None = None,
        time_column: ColumnKey | None = None,
        cluster_column: ColumnKey | None = None,
        negative_rate: float = 1.0,
        cv: CrossValidation = 5,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
    ) -> None:
        self.estimator = estimator
        self.group_by = group_by
        self.min_group_size = min_group_size
        self.shrinkage = shrinkage
        self.bin_size = bin_size
        self.max_correction = max_correction
        self.time_column = time_column
        self.cluster_column = cluster_column
        self.negative_rate = negative_rate
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
        self.pos_label = pos_label

    def fallback_level(self, X: MatrixLike) -> np.ndarray:
        """Say which level of the hierarchy serves each row.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that hold the ``group_by`` columns.

        Returns
        -------
        ndarray of int of shape (n_samples,)
            The position in ``group_by`` of the row's finest fitted group, or
            ``len(group_by)`` for the global curve.
        """
        X = self._start_predict(X)
        level = np.full(X.shape[0], len(column_names_of(self.fields_)))
        # Every class that the fit saw has the same groups.
        maps = self.map_.maps if isinstance(self.map_, ClassMaps) else [self.map_]
        fitted = max(maps, key=lambda each: len(each.tables))
        found = fitted.locate(np.empty(0), self._encode(X))
        for table, cell in zip(_group_tables(fitted), found, strict=False):
            level -= cell < len(table.cells)
        return level

    @property
    def groups_(self) -> dict[str, np.ndarray]:
        """The fitted groups, coarsest first, as columns for a dataframe.

        ``level`` is as in :meth:`fallback_level`. ``column`` and ``value`` name the
        group, and ``parents`` holds its coarser values. ``count`` and ``clicks`` are
        weighted sums, and ``correction`` is the calibrated over the raw expected
        clicks. ``own_shape`` says whether it has an isotonic curve of its own.

        With three or more classes, each group has a row for each ``class``, and the raw
        expected clicks are those after temperature scaling.
        """
        parts = []
        for label, fitted, tables in self._maps_by_class():
            for part in self._describe_groups(fitted, self.group_sums_[tables]):
                labels = np.full(len(part["level"]), label)
                parts.append(part if label is None else {"class": labels} | part)
        names = parts[0] if parts else []
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def _describe_groups(
        self, fitted: CalibrationMap, sums: Sequence[np.ndarray]
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield the columns of ``groups_`` for each table of one map."""
        above = np.zeros(1, dtype=int)
        for i, table in enumerate(_group_tables(fitted)):
            *parents, value = (self.fields_[f].labels()[c] for f, c in fitted.path(i))
            n, field = len(value), table.cells.field
            lineage = zip(*reversed(parents), strict=True) if parents else [()] * n
            count, clicks, raw, calibrated = sums[i]
            yield {
                "level": np.full(n, field),
                "column": np.full(n, self.fields_[field].name, dtype=object),
                "value": value,
                "parents": np.fromiter(lineage, object, n),
                "count": count,
                "clicks": clicks,
                "correction": calibrated / raw.clip(1e-300),
                "own_shape": table.curve != above[table.cells.parents],
            }
            above = np.asarray(table.curve)

    def _check_parameters(self) -> None:
        check_number(self.min_group_size, "min_group_size", 0)
        check_shrinkage(self.shrinkage, self.time_column)
        if self.max_correction is not None:
            check_number(self.max_correction, "max_correction", 1)
        check_number(self.bin_size, "bin_size", 0, above=True)

    def _field_columns(self) -> list[ColumnKey]:
        return as_column_list(self.group_by, "group_by")

    def _select_fields(self, views: Views) -> list[Field]:
        return views.fields[:2] if self.shrinkage else [views.groups]

    def _fit_source(self, source: RowSource) -> None:
        sizes, least = [field.size for field in self.fields_], self.min_group_size
        group_sums: list[np.ndarray] = []

        def fit_binary() -> CalibrationMap:
            if self.shrinkage is None:
                fitted = fit_plain_hierarchy(source, sizes, least, self.bin_size)
            else:
                columns, timed = self._column_fields(), bool(self._time_columns())
                fitted = fit_hierarchy(source, sizes, columns, least, timed)
            group_sums.extend(summarize_groups(source, fitted))
            return fitted

        self.map_, self.group_sums_ = (
            self._fit_each_class(source, fit_binary),
            group_sums,
        )
        self._drop_unused_fields(self._fields_to_keep())

    def _fields_to_keep(self) -> Sequence[int]:
        return range(len(column_names_of(self.fields_)))

    def _counts_and_levels(
        self, fitted: CalibrationMap, sums: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        # A group's mean calibrated score stands in for its mean on the global curve.
        return [
            np.array([count, table.shift + table.slope * to_logit(calibrated / count)])
            for table, (count, *_, calibrated) in zip(fitted.tables, sums, strict=True)
        ]


def _group_tables(fitted: CalibrationMap) -> list[LookupTable]:
    """Return the tables of the hierarchy, without the trends that follow them."""
    return [table for table in fitted.tables if table.curve is not None]
