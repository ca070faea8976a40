"""What a calibrator gets when its fitted form is some fields and a map of their codes.

One start of a fit serves rows in memory and elsewhere. One plan then serves batches,
single rows, explanations and every exporter.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
from joblib import effective_n_jobs
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from skcalib._base.inner.nesting import unfreeze
from skcalib._base.planning import detach, find_plan
from skcalib._base.score_source import ScoreSourceMixin
from skcalib._base.scores import ScoreColumn
from skcalib._data.columns import read_column
from skcalib._data.fields import MISSING, Field
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    is_frame,
    resolve_column,
    table_like,
)
from skcalib._data.views import Seen, Views, column_names_of
from skcalib._data.weights import Weights
from skcalib._engine.memory import OneBlock
from skcalib._engine.rows import RowSource, keep_codes
from skcalib._fit.cap import add_cap
from skcalib._fit.classes import fit_class_maps
from skcalib._fit.columns import ColumnFields
from skcalib._fit.evidence import weigh_evidence
from skcalib._fit.start import Batch, Batches, start_fit
from skcalib._math.blocks import block_slices
from skcalib._math.link import to_logit
from skcalib._model.attribution import Owners, Parts, attribute, attribute_classes
from skcalib._model.maps import CalibrationMap, ClassMaps
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import Amount, LiveScore, LoggedScore

#: Each model's latest plan, and the parts that it was built from. They are kept out of
#: the model, so that predicting changes nothing in it and pickles hold no copy.
_PLANS: "WeakKeyDictionary[object, tuple[object, Plan]]" = WeakKeyDictionary()
#: The names of the first two parts of an explanation.
RAW, CURVE = "raw", "curve"
#: A larger raw logit is shown as this, or the sum of the parts would lose its digits.
LARGEST_RAW = 1e6


class MapMixin(ScoreSourceMixin):
    """For a calibrator that is ``fields_``, to encode columns, and ``map_``.

    It implements ``_fit_source``, and ``_field_columns`` if its map reads fields. Its
    plan then gives it batch prediction, ``calibrate_one``, ``detach``, SQL and Spark.
    """

    fields_: list[Field]
    map_: Any
    max_correction: float | None = None

    def calibrate_one(self, row: Mapping[ColumnKey, object]) -> float | np.ndarray:
        """Calibrate one logged score, without the overhead of a batch.

        It equals ``predict_proba``, and threads may call it at the same time.

        Parameters
        ----------
        row : mapping
            The score and each field, by column. A missing value is None or NaN.

        Returns
        -------
        float or ndarray of shape (n_classes,)
            The probability of the positive class, or of each of three or more.
        """
        return self._plan().apply_one(row)

    def detach(self, column: ColumnKey | list[ColumnKey] | None = None) -> Self:
        """Return a copy that reads the classifier's score from a column.

        The copy has the same fitted map over a :class:`ScoreColumn`, so it can be
        saved, exported as SQL and called on one row. In a chain of calibrators, the
        classifier at the bottom is replaced.

        Parameters
        ----------
        column : str or list of str, default=None
            Where the score will be: the positive class's ``predict_proba``, or the
            ``decision_function`` of a classifier that has none. By default
            ``"score"``, or ``"score_<class>"`` for more than two classes. A model
            fitted on an array reads it after the columns that it knows.

        Returns
        -------
        estimator
            A fitted calibrator of the same class.

        Examples
        --------
        >>> from sklearn.linear_model import LogisticRegression
        >>> from skcalib import MBCTCalibrator
        >>> from skcalib.datasets import make_ctr_log
        >>> log = make_ctr_log(2000, as_frame=True, random_state=0)
        >>> model = MBCTCalibrator(LogisticRegression())
        >>> model.fit(log.data[["x0", "x1"]], log.target).detach("pctr")
        MBCTCalibrator(estimator=ScoreColumn(column='pctr'))
        """
        return cast(Self, detach(self, column))

    def explain(self, X: MatrixLike) -> Any:
        """Divide each row's logit into the raw score, the curve and the fields.

        A row sums to the logit of the positive class's probability, or for a regressor
        to the logarithm of its prediction. So ``exp`` of a part is a factor on the
        odds, or on the value. See :ref:`guide-explaining` for how fields share.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to explain.

        Returns
        -------
        dataframe of shape (n_samples, 2 + n_fields)
            ``"raw"`` is the estimator's logit, ``"curve"`` is what the calibrator adds
            for that score alone, and each field has a column under its own name. One
            that is itself called ``"raw"`` or ``"curve"`` gets the suffix ``"_field"``.
            The frame is of the library of ``X``, and an array gives a dict of columns.
            Three or more classes give a dict with such a table for each class.

        Examples
        --------
        >>> from skcalib import MBCTCalibrator, ScoreColumn
        >>> from skcalib.datasets import make_ctr_log
        >>> log = make_ctr_log(5000, as_frame=True, random_state=0)
        >>> model = MBCTCalibrator(ScoreColumn("pctr"), split_by=["item", "bid"])
        >>> list(model.fit(log.data, log.target).explain(log.data))
        ['raw', 'curve', 'item', 'bid']
        """
        X = self._start_predict(X)
        names = [RAW, CURVE, *name_parts(self._explained_columns())]
        tables = [
            table_like(X, dict(zip(names, parts, strict=True)))
            for parts in self._explain(X)
        ]
        if len(tables) == 1:
            return tables[0]
        return dict(zip(self.classes_.tolist(), tables, strict=True))

    def coverage(self, X: MatrixLike) -> dict[ColumnKey, float]:
        """Return, for each field, the share of rows whose value the fit saw.

        A fall says that the model is stale, or that a column has changed upstream. A
        missing value counts if the fit had any. A number or date that the model reads
        only by its order counts if it lies in the range that the fit had.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that hold the fields.

        Returns
        -------
        dict of column to float
            A share from 0 to 1 for each column that prediction needs: those named in
            ``split_by`` or ``group_by``, or those that ``"auto"`` found a use for.
        """
        X, names = self._start_predict(X), self._plan().stages[0].names
        if not X.shape[0]:
            raise ValueError("X has no rows, so no share of them is known. Pass some.")
        shares = {}
        read = column_names_of(self.fields_)
        for name in sorted(read, key=self._explained_columns().index):
            by_position = name in names and not is_frame(X)
            column = read_column(X, names.index(name) if by_position else name)
            views = [field for field in self.fields_ if field.name == name]
            shares[name] = float(self._seen(name).covers(column, views).mean())
        return shares

    def _fit_source(self, source: RowSource) -> None:
        """Set ``map_``. ``classes_`` and ``fields_``, which gave the codes, are set."""
        raise NotImplementedError

    def _fit_scores(
        self, X: MatrixLike, logit: np.ndarray, y: np.ndarray, weights: Weights
    ) -> None:
        blocks = OneBlock(Batch(X, logit, y, weights), self._n_threads())
        self._fit_batches(Batches(blocks, lambda batch: batch), X)

    def _fit_batches(self, batches: Batches[Any], X: MatrixLike) -> None:
        """Fit to rows in memory or elsewhere. Only the columns of ``X`` matter."""
        views, source, clustered, seen = start_fit(
            batches,
            self._survey_columns(X),
            self._select_fields,
            named=bool(self._field_columns()),
            negative_rate=self._negative_rate(),
            time_column=next(iter(self._time_columns()), None),
        )
        self._set_fields(views, self._weigh_evidence(source, clustered))
        every = [field for column in views for field in column.fields]
        source.advance(partial(keep_codes, [every.index(f) for f in self.fields_]))
        n_ids = {f.name: len(f.values) for f in self.fields_ if not f.binned}
        self._fit_source(source)
        self.seen_ = [
            replace(seen[name], n_ids=n_ids.get(name, 0))
            for name in column_names_of(self.fields_)
        ]

    def _weigh_evidence(self, source: RowSource, clustered: bool) -> float:
        """Allow for sampling and clusters, and return the number of observations."""
        binary = len(self.classes_) == 2
        return weigh_evidence(source, binary=binary, clustered=clustered)

    def _fit_each_class(
        self, source: RowSource, fit_binary: Callable[[], CalibrationMap]
    ) -> CalibrationMap | ClassMaps:
        """Call ``fit_binary`` once, or with three or more classes once for each."""
        n_classes = len(getattr(self, "classes_", ()))

        def fit_capped() -> CalibrationMap:
            if self.max_correction is None:
                return fit_binary()
            # Among many classes, one's odds rise both as it gains and as others lose.
            factor = self.max_correction ** (0.5 if n_classes > 2 else 1)
            return add_cap(source, fit_binary(), factor)

        if n_classes > 2:
            return fit_class_maps(source, n_classes, fit_capped)
        return fit_capped()

    def _maps_by_class(self) -> Iterator[tuple[object, CalibrationMap, slice]]:
        """Yield each map, its class if there are many, and where its tables stand."""
        check_is_fitted(self)
        if not isinstance(self.map_, ClassMaps):
            if is_classifier(self):
                self._positive_index()  # Raises if it is unclear which is the click.
            yield None, self.map_, slice(None)
            return
        start = 0
        for label, fitted in zip(self.classes_.tolist(), self.map_.maps, strict=True):
            yield label, fitted, slice(start, start := start + len(fitted.tables))

    def _survey_columns(self, X: MatrixLike) -> list[ColumnKey]:
        """Return the candidate columns that are left once ``_start_fit`` has run."""
        return self._candidate_columns(X)

    def _candidate_columns(self, X: MatrixLike) -> list[ColumnKey]:
        """Return the columns from which a fit makes its fields."""
        return [resolve_column(X, key) for key in self._field_columns()]

    def _select_fields(self, views: Views) -> list[Field]:
        """Choose among a column's fields, in the order of :class:`ColumnFields`."""
        return [views.groups]

    def _set_fields(self, found: Sequence[Views], n_observations: float) -> None:
        """Put each column's first field first, and its other views after them all."""
        chosen = [self._select_fields(views.among(n_observations)) for views in found]
        others = [field for fields in chosen for field in fields[1:]]
        self.fields_ = [fields[0] for fields in chosen if fields] + others

    def _drop_unused_fields(self, keep: Sequence[int]) -> None:
        """Keep only the fields that the map reads, and those in ``keep``."""
        self.map_, kept = self.map_.without_unused_fields(len(self.fields_), keep)
        fields = [self.fields_[number] for number in kept]
        # New values of a quantity are served by its bins, so they are no cause to warn.
        ordered = {field.name for field in fields if field.binned}
        self.fields_ = [
            replace(field, recurs=False) if field.name in ordered else field
            for field in fields
        ]

    def _column_fields(self) -> list[ColumnFields]:
        """Say which of the fields that :meth:`_set_fields` set read each column."""
        columns = []
        for name in column_names_of(self.fields_):
            first, *others = (i for i, f in enumerate(self.fields_) if f.name == name)
            columns.append(ColumnFields(first, not self.fields_[first].binned, *others))
        return columns

    def _calibrate(self, X: MatrixLike, logit: np.ndarray) -> np.ndarray:
        return self._plan().stages[0].apply(logit, X)

    def _n_threads(self) -> int:
        return int(effective_n_jobs(getattr(self, "n_jobs", None)))

    def _encode(self, X: MatrixLike) -> list[np.ndarray]:
        """Return the rows' codes in each field."""
        return self._plan().stages[0].encode(X)

    def _seen(self, name: ColumnKey) -> Seen:
        """Return what the fit saw of a column, or as much as the tables tell of it."""
        recorded: Sequence[Seen] = getattr(self, "seen_", ())
        for seen in recorded:
            if seen.name == name:
                return seen
        own = [i for i, field in enumerate(self.fields_) if field.name == name]
        cells = (table.cells for table in self.map_.tables)
        return Seen(name, any(c.field in own and MISSING in c.codes for c in cells))

    def _explained_columns(self) -> list[ColumnKey]:
        """List the fields, with those that a fit tried and found no use for."""
        return list(getattr(self, "split_by_", column_names_of(self.fields_)))

    def _explain(self, X: MatrixLike) -> np.ndarray:
        """Return the parts of checked rows, in shape (n_outputs, n_parts, n_rows)."""
        score, codes = self._logits(X), self._encode(X)
        columns = self._explained_columns()
        owners = Owners([columns.index(f.name) for f in self.fields_], len(columns))
        raw = score[None] if score.ndim == 1 else to_logit(softmax(score, axis=1)).T
        raw = raw.clip(-LARGEST_RAW, LARGEST_RAW)
        result = np.empty((len(raw), 2 + len(columns), len(score)))
        for rows in block_slices(score):
            block = self.map_, score[rows], [own[rows] for own in codes], owners
            found: Sequence[Parts] = (
                [attribute(*block)] if score.ndim == 1 else attribute_classes(*block)
            )
            for table, start, parts in zip(result, raw[:, rows], found, strict=True):
                table[:, rows] = [start, parts.curve - start, *parts.columns]
        return result

    def _plan(self) -> Plan:
        """Describe the fitted model. One-row calls cannot afford to do so each time."""
        if not hasattr(self, "fields_"):
            check_is_fitted(self)
        inner = unfreeze(self.estimator_)
        below = None if isinstance(inner, ScoreColumn) else find_plan(inner)
        # Fitting rebinds these and never changes them, so equal parts mean equal plans.
        parts = self.map_, self.fields_, inner, below, vars(self).get("pos_label")
        known = _PLANS.get(self)
        if known is None or known[0] != parts:
            known = _PLANS[self] = parts, Plan((self._stage(below),))
        return known[1]

    def _stage(self, below: Plan | LiveScore | None) -> Stage:
        """Build the stage, over the plan of the inner model or else a logged score."""
        # Read together, since another thread's partial_fit may rebind both.
        fields, fitted = self.fields_, self.map_
        inner, names = unfreeze(self.estimator_), getattr(self, "feature_names_in_", ())
        source: Plan | LiveScore | LoggedScore
        if below is None:
            scored = inner._scored_class()
            source = LoggedScore(tuple(self._score_columns_), inner.kind, scored)
        elif isinstance(below, LiveScore) or any(
            isinstance(stage.source, Amount) for stage in below.stages
        ):
            source = LiveScore(type(inner).__name__)
        else:
            visible = self._renumbering()
            source = below.renumbered(visible) if visible else below
        return Stage(
            name=type(self).__name__,
            source=source,
            fields=tuple(fields),
            field_columns=tuple(field.name for field in fields),
            map=fitted,
            outputs=tuple(self._proba_names()),
            positive=self._scored_class(),
            names=tuple(names),
        )


def name_parts(columns: Sequence[ColumnKey]) -> list[ColumnKey]:
    """Rename the columns that are called as the first two parts are."""
    names = list(columns)
    for taken in {RAW, CURVE}.intersection(names):
        name = taken
        while name in names:
            name += "_field"
        names[names.index(taken)] = name
    return names
