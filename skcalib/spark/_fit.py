"""Fit a calibrator from sums that executors compute."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql.functions import monotonically_increasing_id, when, xxhash64
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skcalib._base.classifier import class_positions
from skcalib._base.inner import unfreeze
from skcalib._base.mapped import MapMixin
from skcalib._data.columns import read_column, read_numbers
from skcalib._data.fields import Field
from skcalib._data.frames import resolve_column
from skcalib._data.observations import Reading, cells_and_labels
from skcalib._data.vectors import check_weights, encode_labels
from skcalib._data.views import encode_fields
from skcalib._data.weights import Weights, number_clusters
from skcalib._engine.census import CellSample, SampleAlgebra
from skcalib._engine.rows import Rows
from skcalib._engine.survey import Tally, TallyAlgebra
from skcalib.spark._blocks import Blocks
from skcalib.spark._columns import (
    calibrators_in,
    check_frame,
    columns_read,
    is_readable,
    keys_read,
    named,
    readable,
    stand_in,
)
from skcalib.spark._source import SparkSource


def fit(
    model: Any,
    spark_frame: DataFrame,
    label_column: str,
    *,
    weight_column: str | None = None,
    importance_column: str | None = None,
) -> Any:
    """Fit a calibrator on a Spark DataFrame, whose rows stay on the executors.

    This runs the same code as ``model.fit``. Executors sum statistics by cell, and
    the driver holds only those sums. The frame is read once, and the columns that the
    model needs are cached until the fit ends.

    Parameters
    ----------
    model : TemperatureScaler, IsotonicGroupCalibrator or MBCTCalibrator
        A calibrator over :class:`~skcalib.ScoreColumn`. It is left as it is.
    spark_frame : pyspark.sql.DataFrame
        The impressions, with the score, the fields and the label.
    label_column : str
        The column that holds the labels.
    weight_column : str, default=None
        The column that says how much each row matters, as ``sample_weight`` does in
        ``model.fit``: a count, a bid or the weight that undoes sampling.
    importance_column : str, default=None
        The weight of one independent observation in each row, as ``importance`` in
        ``model.fit``. By default it is inferred.

    Returns
    -------
    calibrator
        A fitted clone of ``model``, which no longer needs Spark.

    Examples
    --------
    >>> import skcalib.spark
    >>> from skcalib import IsotonicGroupCalibrator, ScoreColumn
    >>> model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=["item"])
    >>> fitted = skcalib.spark.fit(model, log, "click")  # doctest: +SKIP
    """
    _check_model(model)
    model = clone(model)
    layout = _Layout.of(
        model, spark_frame, label_column, weight_column, importance_column
    )
    source = spark_frame.select([readable(spark_frame, n) for n in layout.needed()])
    with ExitStack() as caches:
        blocks = Blocks.read(source, caches, _cluster_key(layout))
        if not blocks.n_partitions:
            raise ValueError(
                f"spark_frame has no rows. {type(model).__name__} needs some."
            )
        labels, *tallies = blocks.reduce(partial(_survey, layout, None), TallyAlgebra())
        _start_fit(model, layout, labels)
        if model.negative_rate != 1:  # Only now is it known which label is the click.
            _, *tallies = blocks.reduce(partial(_survey, layout, model), TallyAlgebra())
        views = [tally.to_views(bool(model._field_columns())) for tally in tallies]
        reader = _RowReader(model, layout, model._key_fields(views))
        if layout.importance is None:
            census = blocks.reduce(reader.sample_cells, SampleAlgebra()).to_census()
            reader = replace(reader, reading=(reading := Reading.of(census)))
            if reading.needs_totals and census.n_rows.max() > 1 and not layout.cluster:
                # Copies of a row have its score, and must meet to be counted as one.
                blocks.release()
                scores = unfreeze(calibrators_in(model)[-1].estimator)._columns()
                names = [resolve_column(stand_in(layout.features), k) for k in scores]
                blocks = Blocks.read(source, caches, xxhash64(*map(named, names)))
        log = SparkSource(
            blocks.map(partial(reader.read, [f for v in views for f in v.fields]))
        )
        blocks.release()
        clustered = (
            layout.cluster is not None and layout.cluster not in model._field_columns()
        )
        model._fit_views(views, log, clustered=clustered)
    return model


def _check_model(model: Any) -> None:
    name = type(model).__name__
    if isinstance(model, Pipeline):
        raise TypeError(
            "skcalib.spark.fit takes one calibrator, not a Pipeline. Fit each step on "
            "rows of its own, passed through skcalib.spark.transform of those before."
        )
    calibrators_in(model)
    if not isinstance(model, MapMixin) or hasattr(model, "partial_fit"):
        raise TypeError(
            f"{name} cannot be fitted on Spark. Fit it in memory, batch by batch with "
            "partial_fit if it has one. Or use IsotonicGroupCalibrator, MBCTCalibrator "
            "or TemperatureScaler."
        )
    model._check_parameters()
    if getattr(model, "n_views", None) is not None:
        raise ValueError(
            f"n_views={model.n_views} shuffles rows, so its result would depend on the "
            "partitions. Use n_views=None, the limit for many views."
        )


@dataclass(frozen=True)
class _Layout:
    """The role of each column. ``features`` is what ``X`` would hold in memory."""

    features: list[str]
    inputs: list[str]
    fields: list[str]
    label: str
    weight: str | None
    importance: str | None
    cluster: str | None

    @classmethod
    def of(
        cls,
        model: Any,
        frame: DataFrame,
        label: str,
        weight: str | None,
        importance: str | None,
    ) -> Self:
        check_frame(frame)
        if frame.isStreaming:
            raise ValueError(
                "spark_frame is a stream, but a fit makes several passes. Write it to "
                "a table, and fit on that."
            )
        _check_name(frame, label, "label_column")
        if weight is not None:
            _check_name(frame, weight, "weight_column")
        if importance is not None:
            _check_name(frame, importance, "importance_column")
            if weight is None:
                raise ValueError(
                    "importance_column only says which part of each weight is not a "
                    "count. Name the weights as weight_column too."
                )
        keys, roles = keys_read(model), (label, weight, importance)
        if label in (*keys, weight, importance):
            raise ValueError(
                f"label_column={label!r} is also the score, a field or the weight. "
                "Give the label a column of its own."
            )
        features = [n for n in frame.columns if n in keys or n not in roles]
        inputs, table = columns_read(model, features), stand_in(features)
        # A column that was named is among the inputs, and is refused if unreadable.
        fields = [n for n in model._candidate_columns(table) if is_readable(frame, n)]
        inputs = list(dict.fromkeys([*inputs, *fields]))
        clusters = [resolve_column(table, key) for key in model._cluster_columns()]
        return cls(features, inputs, fields, *roles, next(iter(clusters), None))

    def needed(self) -> list[str]:
        names = dict.fromkeys(
            [*self.inputs, self.label, self.weight, self.importance, self.cluster]
        )
        return [name for name in names if name is not None]

    def weights(self, block: pa.Table) -> Weights:
        """Return the weights of a block, which unlike the log may all be zero."""
        importance = cluster = None
        if self.importance is not None:
            importance = _read_weights(block, self.importance)
            importance = np.where(importance > 0, importance, 1.0)
        if self.cluster is not None:
            cluster = number_clusters(block[self.cluster], self.cluster)
        return Weights(_read_weights(block, self.weight), importance, cluster)


def _cluster_key(layout: _Layout) -> Column | None:
    """Return a key for each cluster. Rows that have none are spread out."""
    if layout.cluster is None:
        return None
    column = named(layout.cluster)
    return when(column.isNull(), monotonically_increasing_id()).otherwise(
        xxhash64(column)
    )


def _read_weights(block: pa.Table, name: str | None) -> np.ndarray:
    if name is None:
        return np.ones(len(block))
    # The added row lets one block, unlike the whole log, have no weight at all.
    weight = np.append(read_numbers(block, name), 1)
    return check_weights(weight, len(weight), name)[:-1]


def _check_name(frame: DataFrame, name: Any, parameter: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{parameter} must be the name of a column, got {name!r}.")
    if name not in frame.columns:
        raise ValueError(
            f"{parameter}={name!r} is not a column of spark_frame. Name one of "
            f"{frame.columns}."
        )


def _survey(
    layout: _Layout, model: MapMixin | None, blocks: Iterator[pa.Table]
) -> list[Tally]:
    """Tally the labels, and the fields of rows with weight. A model undoes sampling."""

    def tallies(block: pa.Table) -> list[Tally]:
        weights = layout.weights(block)
        if model is not None:
            weights = model._undo_sampling(
                weights, _labels(model, block[layout.label]) > 0
            )
        weight = weights.weight
        classes, index = encode_labels(block[layout.label], layout.label)
        labels = Tally(layout.label, classes, np.bincount(index, weight))
        block, weight = block.filter(weight > 0), weight[weight > 0]
        fields = (read_column(block, name) for name in layout.fields)
        return [labels, *(Tally.of(column, weight) for column in fields)]

    return TallyAlgebra().merge(map(tallies, blocks))


def _start_fit(model: MapMixin, layout: _Layout, labels: Tally) -> None:
    """Check and set what ``fit`` does before the map, on one row for each class."""
    weight = check_weights(labels.weight, len(labels.weight), layout.weight or "weight")
    X = stand_in(layout.features, len(weight))
    model._start_fit(X, labels.values, weight)
    model._score_columns_ = model._find_score_columns(X)
    model.estimator_ = model._fixed_estimator()


def _labels(model: MapMixin, labels: Any) -> np.ndarray:
    """Return 1.0 for a click, or with more than two classes each one's position."""
    y = class_positions(model.classes_, *encode_labels(labels))
    if len(model.classes_) > 2:
        return y
    return (y == model._positive_index(strict=False)).astype(np.float64)


@dataclass(frozen=True)
class _RowReader:
    """Turns blocks into rows. ``keys`` are the fields that tell rows apart."""

    model: MapMixin
    layout: _Layout
    keys: list[Field]
    reading: Reading | None = None

    def sample_cells(self, blocks: Iterator[pa.Table]) -> CellSample:
        def sample(block: pa.Table) -> CellSample:
            logit, y, weights, codes = self._read(self.keys, block)
            cell, label, score = cells_and_labels(codes, y, logit)
            return CellSample(cell, label, weights.weight, score, np.ones(len(y)))

        return SampleAlgebra().merge(map(sample, blocks))

    def read(self, fields: list[Field], block: pa.Table) -> Rows:
        logit, y, weights, codes = self._read(fields, block)
        if self.reading is not None:
            keys = [codes[fields.index(field)] for field in self.keys]
            cell, label, _ = cells_and_labels(keys, y, logit)
            importance = self.reading.importance(cell, label, weights.weight)
            weights = replace(weights, importance=importance)
        weights = self.model._undo_sampling(weights, y > 0)
        # Every block must give the same statistics, even if its own weights are plain.
        plain = self.reading and self.reading.is_plain and self.model.negative_rate == 1
        return Rows(
            logit,
            y,
            None if plain and self.layout.weight is None else weights.weight,
            None if plain else weights.importance,
            codes,
            cluster=weights.cluster,
        )

    def _read(
        self, fields: list[Field], block: pa.Table
    ) -> tuple[np.ndarray, np.ndarray, Weights, list[np.ndarray]]:
        X, weights = block.select(self.layout.inputs), self.layout.weights(block)
        logit, kept = self.model._logits(X), weights.weight > 0
        y = _labels(self.model, block[self.layout.label])
        return (
            logit[kept],
            y[kept],
            weights[kept],
            encode_fields(fields, X.filter(kept)),
        )
