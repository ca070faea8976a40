"""Fit a calibrator from sums that executors compute."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skcalib._base.classifier import class_positions
from skcalib._base.mapped import MappedCalibrator
from skcalib._core.evidence import weigh_evidence
from skcalib._core.log import Rows
from skcalib._frames.columns import read_column, read_numbers
from skcalib._frames.vectors import check_weights, encode_labels
from skcalib.spark._blocks import Blocks
from skcalib.spark._columns import (
    calibrators_in,
    check_frame,
    columns_read,
    is_readable,
    keys_read,
    readable,
    stand_in,
)
from skcalib.spark._log import SparkLog
from skcalib.spark._tally import Tally, TallyAlgebra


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
        The column that says how many times each row counts, as in a log that was
        aggregated with ``GROUP BY``.
    importance_column : str, default=None
        The factor of each weight that undoes sampling and is not a count, as
        ``importance`` in ``model.fit``. It may be ``weight_column`` itself.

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
        blocks = Blocks.read(source, caches)
        if not blocks.n_partitions:
            raise ValueError(
                f"spark_frame has no rows. {type(model).__name__} needs some."
            )
        labels, counts, *fields = blocks.reduce(
            partial(_survey, layout), TallyAlgebra()
        )
        _start_fit(model, layout, labels)
        views = [tally.to_views(bool(model._field_columns())) for tally in fields]
        model._set_fields(views, counts.weight.sum())
        log = SparkLog(blocks.map(partial(_encode, model, layout)))
        blocks.release()
        if len(model.classes_) == 2:
            weigh_evidence(log, sampled=layout.importance is not None, clustered=False)
        model._fit_log(log)
    return model


def _check_model(model: Any) -> None:
    name = type(model).__name__
    if isinstance(model, Pipeline):
        raise TypeError(
            "skcalib.spark.fit takes one calibrator, not a Pipeline. Fit each step on "
            "rows of its own, passed through skcalib.spark.transform of those before."
        )
    calibrators_in(model)
    if not isinstance(model, MappedCalibrator) or hasattr(model, "partial_fit"):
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
        return cls(features, inputs, fields, *roles)

    def needed(self) -> list[str]:
        names = dict.fromkeys([*self.inputs, self.label, self.weight, self.importance])
        return [name for name in names if name is not None]

    def weights(self, block: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's weight, and the factor of it that is not a count."""
        factor = _read_weights(block, self.importance)
        return _read_weights(block, self.weight), np.where(factor > 0, factor, 1.0)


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


def _survey(layout: _Layout, blocks: Iterator[pa.Table]) -> list[Tally]:
    """Tally the labels by weight and by count, and the fields of rows with weight."""

    def tallies(block: pa.Table) -> list[Tally]:
        weight, importance = layout.weights(block)
        classes, index = encode_labels(block[layout.label], layout.label)
        labels = [
            Tally(layout.label, classes, np.bincount(index, amount))
            for amount in (weight, weight / importance)
        ]
        block, weight = block.filter(weight > 0), weight[weight > 0]
        fields = (read_column(block, name) for name in layout.fields)
        return [*labels, *(Tally.of(column, weight) for column in fields)]

    return TallyAlgebra().merge(map(tallies, blocks))


def _start_fit(model: MappedCalibrator, layout: _Layout, labels: Tally) -> None:
    """Check and set what ``fit`` does before the map, on one row for each class."""
    weight = check_weights(labels.weight, len(labels.weight), layout.weight or "weight")
    X = stand_in(layout.features, len(weight))
    model._start_fit(X, labels.values, weight)
    model._score_columns_ = model._find_score_columns(X)
    model.estimator_ = model._fixed_estimator()


def _positions(model: MappedCalibrator, labels: Any) -> np.ndarray:
    return class_positions(model.classes_, *encode_labels(labels))


def _encode(model: MappedCalibrator, layout: _Layout, block: pa.Table) -> Rows:
    X, (weight, factor) = block.select(layout.inputs), layout.weights(block)
    logit, kept = model._logits(X), weight > 0
    y = _positions(model, block[layout.label])
    if logit.ndim == 1:
        y = (y == model._positive_index(strict=False)).astype(np.float64)
    counts = None if layout.weight is None else weight[kept]
    importance = None if layout.importance is None else factor[kept]
    return Rows(logit[kept], y[kept], counts, importance, model._encode(X.filter(kept)))
