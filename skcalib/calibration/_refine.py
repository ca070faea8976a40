"""A small, fast model that keeps a stale one calibrated."""

import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.parameters import CrossValidation, Estimator, Label, check_number
from skcalib._data.columns import as_column, get_column
from skcalib._data.fields import Field
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    is_frame,
    resolve_column,
)
from skcalib._data.vectors import as_instants
from skcalib._data.views import Seen
from skcalib._data.vocabulary import (
    deciles_of,
    grow_field,
    keep_codes,
    learning_codes,
)
from skcalib._data.weights import Weights
from skcalib._engine.rows import Rows
from skcalib._fit.online.learn import learn
from skcalib._fit.online.memories import HALF_LIVES
from skcalib._fit.online.serve import to_map
from skcalib._fit.online.state import (
    FIRST_FIELD,
    StreamState,
    is_sweep_due,
    live_codes,
    sweep,
)
from skcalib._fit.online.timeline import ticks_in_order
from skcalib._fit.online.weights import read_runs
from skcalib.calibration._streaming import StreamingMixin

SECOND = np.timedelta64(1, "s")


class RefineCalibrator(StreamingMixin, BaseCalibrator):
    r"""Track a model's drift with an online logistic correction that forgets.

    .. math:: \operatorname{logit} q = a \operatorname{logit} p + c + \sum_f w_f(x_f)

    It starts as the identity: around a :class:`ScoreColumn` or a ``FrozenEstimator``
    it predicts before it has seen any data. ``partial_fit`` learns the next batch, and
    ``fit`` starts again and replays a log in order.

    Each coefficient is a sum of components, from one that changes within 64 rows to one
    that lasts, and the clicks decide how large each may be. The model is served
    unchanged until its next update, so it backtests how much of each component, and of
    the fields, is still right by then, and leaves out what passing shocks could
    explain. It expects that update after about as many rows as its last batches held.
    The slope stays positive. Exact zeros, exact ones and other stand-ins for a score
    get a click rate of their own.

    Parameters
    ----------
    estimator : classifier
        A :class:`ScoreColumn` or a ``FrozenEstimator``. Any other binary classifier is
        cross-fitted by ``fit`` or the first ``partial_fit``, and then stays as it is.
    group_by : list of str or int, default=()
        Columns whose values each get a shift. They need not nest, and missing is a
        value. Numbers and dates with many values also get a shift for each decile.
    half_life : "auto", float or timedelta, default="auto"
        The age at which a row counts half: in rows, or in the units of
        ``time_column``, as a timedelta if that holds dates. ``inf`` never forgets.
        "auto" learns how long each term's changes last.
    time_column : str or int, default=None
        A column of numbers or dates that orders the rows, which may then come unsorted
        or late. By default they are taken in the order given. Predicting ignores it.
    max_levels : int, default=100_000
        The most values that one field remembers. The thinnest are dropped first.
    negative_rate : float, default=1.0
        The share of the non-clicks that the rows given to ``fit``, ``partial_fit`` and
        ``score`` kept.
    cv : int or splitter, default=5
        The folds of the cross-fitting. An integer gives shuffled, stratified folds.
    n_jobs : int, default=None
        The number of folds fitted at once.
    hide_columns : list of str or int, default=()
        Columns of ``X`` that the estimator does not get.
    pos_label : label, default=None
        The class that counts as a click: the greater label by default.

    Attributes
    ----------
    estimator_ : classifier
        The fitted estimator whose scores are calibrated.
    classes_ : ndarray of shape (2,)
        The labels.

    Examples
    --------
    >>> from skcalib import RefineCalibrator, ScoreColumn
    >>> model = RefineCalibrator(ScoreColumn(0))
    >>> model.predict_proba([[0.1]])
    array([[0.9, 0.1]])
    >>> for _ in range(20):
    ...     model = model.partial_fit([[0.1]] * 500, [1, 0, 0, 0, 0] * 100)
    >>> model.predict_proba([[0.1]]).round(2)
    array([[0.8, 0.2]])
    """

    state_: StreamState
    _time_kind_: str | None

    def __init__(
        self,
        estimator: Estimator,
        *,
        group_by: Sequence[ColumnKey] = (),
        half_life: float | str | dt.timedelta | np.timedelta64 = "auto",
        time_column: ColumnKey | None = None,
        max_levels: int = 100_000,
        negative_rate: float = 1.0,
        cv: CrossValidation = 5,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
    ) -> None:
        self.estimator = estimator
        self.group_by = group_by
        self.half_life = half_life
        self.time_column = time_column
        self.max_levels = max_levels
        self.negative_rate = negative_rate
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
        self.pos_label = pos_label

    @property
    def memory_(self) -> float:
        """About how many rows the overall level rests on. It falls after a change."""
        return self.state_.rows_remembered()

    def _check_parameters(self) -> None:
        check_number(self.max_levels, "max_levels", 1, integer=True)
        if len(as_column_list(self.time_column, "time_column")) > 1:
            raise TypeError(f"time_column={self.time_column!r} must name one column.")
        self._rates()

    def _rates(self) -> np.ndarray:
        """Return how often each memory halves in a row, a second or a unit of time."""
        length = self.half_life
        if isinstance(length, str):
            if length == "auto":
                return 1 / HALF_LIVES
            raise ValueError(
                f"half_life must be 'auto', a number or a timedelta, got {length!r}."
            )
        if isinstance(length, np.timedelta64) and not np.can_cast(
            length, "m8[us]", "same_kind"
        ):
            raise ValueError(f"half_life={length!r} has no fixed length. Use days.")
        if isinstance(length, dt.timedelta | np.timedelta64):
            length = float(np.timedelta64(length, "us") / SECOND)
        if length != math.inf:
            check_number(length, "half_life", 0, above=True)
        return np.array([1 / float(length)])

    def _field_columns(self) -> list[ColumnKey]:
        return as_column_list(self.group_by, "group_by")

    def _check_columns(self, X: MatrixLike) -> None:
        super()._check_columns(X)
        self._read_times(X)

    def _start_stream(self, X: MatrixLike) -> None:
        names = [resolve_column(X, key) for key in self._field_columns()]
        self.fields_ = [Field(name, "empty", np.empty(0, np.int64)) for name in names]
        self.state_ = StreamState.blank(self._rates(), len(names))
        self._stream_columns_ = self._stream_columns()
        self._time_kind_ = None

    def _stream_columns(self) -> list[ColumnKey]:
        return self._field_columns() + as_column_list(self.time_column, "time_column")

    def _seen(self, name: ColumnKey) -> Seen:
        # A stream has a cell for missing values, its first, before any has come.
        field = [each.name for each in self.fields_].index(name)
        cell = self.state_.offsets[FIRST_FIELD + field]
        return Seen(name, bool(self.state_.counts[cell] > 0))

    def _learn(
        self, X: MatrixLike, logit: np.ndarray, y: np.ndarray, weights: Weights
    ) -> None:
        times, kind = self._read_times(X)
        self._check_same_stream(kind)
        runs, weights = read_runs(self.state_.weight_runs, logit, y, weights)
        weights = self._independent_rows(X, logit, y, weights)
        rows = Rows(logit, y, weights.weight, weights.stated_importance)
        state, fields, sources, codes = self._grow_fields(X, rows.observations())
        state = replace(state, weight_runs=runs)
        state, dispersion = learn(state, sources, replace(rows, codes=codes), times)
        if is_sweep_due(state, self.max_levels):
            kept = [
                np.arange(field.size - 1)
                if field.binned
                else live_codes(state, i, self.max_levels)
                for i, field in enumerate(fields)
            ]
            state, fields = sweep(state, kept), list(map(keep_codes, fields, kept))
        # A thread that predicts meanwhile must get the codes and the map of one batch.
        self.fields_, self.map_ = fields, to_map(state, dispersion)
        self.state_, self._time_kind_ = state, kind

    def _grow_fields(
        self, X: MatrixLike, weight: np.ndarray
    ) -> tuple[StreamState, list[Field], list[np.ndarray], list[np.ndarray]]:
        """Return the state and fields for a batch, each code's old one, and its codes.

        Each column has one field. The deciles of those that hold numbers follow.
        """
        state, fields = self.state_, list(self.fields_)
        sources = [np.arange(field.size - 1) for field in fields]
        codes = [np.empty(0)] * len(fields)
        deciles = {field.name: i for i, field in enumerate(fields) if field.binned}
        # A column of a large batch is let go before the next one is read.
        for i, field in enumerate(fields[: len(self._field_columns())]):
            column = as_column(self._column(X, field.name), field.name)
            fields[i], sources[i] = grow_field(field, column, weight)
            codes[i] = learning_codes(fields[i], column)
            if (at := deciles.get(field.name)) is not None:
                codes[at] = learning_codes(fields[at], column)
            elif bins := deciles_of(fields[i], codes[i], weight):
                state, deciles[field.name] = state.with_field(), len(fields)
                fields.append(bins)
                sources.append(np.full(bins.size - 1, -1))
                codes.append(bins.encode(column))
        return state, fields, sources, codes

    def _times(self, X: MatrixLike, y: np.ndarray) -> np.ndarray | None:
        """Without a ``time_column``, time is the order of the rows."""
        if self.time_column is not None:
            return super()._times(X, y)
        # A log that was sorted by label is one moment, and has no earlier rows.
        return np.arange(len(y)) if ticks_in_order(y)[-1] else None

    def _column(self, X: MatrixLike, key: ColumnKey) -> VectorLike:
        """Return a column, from an array too if the stream began with a frame."""
        names = [] if is_frame(X) else list(getattr(self, "feature_names_in_", []))
        return get_column(X, names.index(key) if key in names else key)

    def _read_times(self, X: MatrixLike) -> tuple[np.ndarray | None, str]:
        """Return the times, with dates in seconds, and what the stream runs on."""
        times, kind = None, "rows"
        for key in as_column_list(self.time_column, "time_column"):
            times, kind = as_instants(self._column(X, key), key), "numbers"
            if times.dtype.kind == "M":
                times, kind = (times - np.datetime64(0, "s")) / SECOND, "dates"
        timed = isinstance(self.half_life, dt.timedelta | np.timedelta64)
        if timed != (kind == "dates") and self.half_life not in ("auto", math.inf):
            raise TypeError(
                f"half_life={self.half_life!r} cannot be measured in {kind} "
                f"(time_column={self.time_column!r}). A timedelta goes with a "
                "time_column of dates, and a number with anything else."
            )
        return times, kind

    def _check_same_stream(self, kind: str) -> None:
        if self._stream_columns() != self._stream_columns_ or not np.array_equal(
            self._rates(), self.state_.rates
        ):
            raise ValueError(
                "group_by, half_life or time_column has changed since the first batch. "
                "Set it back, or call fit to start again."
            )
        if self._time_kind_ not in (None, kind):
            raise TypeError(
                f"Column {self.time_column!r} held {self._time_kind_} at first, but "
                f"now holds {kind}. Cast it to the type that it had."
            )
