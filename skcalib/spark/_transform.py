"""Apply a fitted calibrator to a Spark DataFrame."""

import re
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, types
from pyspark.sql.functions import arrow_udf
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skcalib._base.inner import unfreeze
from skcalib._data.fields import HOLDS, Field
from skcalib._data.frames import resolve_column
from skcalib.spark._columns import (
    NUMBERS,
    TEXTS,
    calibrators_in,
    check_frame,
    columns_read,
    named,
    readable,
    stand_in,
)


def transform(model: Any, spark_frame: DataFrame) -> DataFrame:
    """Add the calibrated probability to a Spark DataFrame, as a last column.

    Only the score and the fields go to Python, where ``predict_proba`` runs on
    batches. The result is lazy: columns and their types are checked at once, but a
    bad score fails the action that reaches it.

    Parameters
    ----------
    model : calibrator or Pipeline of calibrators
        Fitted, on Spark or in memory, over :class:`~skcalib.ScoreColumn`.
    spark_frame : pyspark.sql.DataFrame
        The rows to predict. It may be a stream.

    Returns
    -------
    pyspark.sql.DataFrame
        ``spark_frame`` plus ``"proba"``, which replaces an earlier column of that
        name. More than two classes give one ``"proba_<class>"`` each.

    Examples
    --------
    >>> import skcalib.spark
    >>> skcalib.spark.transform(fitted, log).write.parquet("out")  # doctest: +SKIP
    """
    check_frame(spark_frame)
    model = unfreeze(model)
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            if step not in (None, "passthrough"):
                spark_frame = transform(step, spark_frame)
        return spark_frame

    chain = calibrators_in(model)
    check_is_fitted(model)
    names, added = columns_read(model, spark_frame.columns), model._proba_names()
    inputs = [readable(spark_frame, name) for name in names]
    for calibrator in chain:
        for field in getattr(calibrator, "fields_", ()):
            name = resolve_column(stand_in(names), field.name)
            _check_type(field, spark_frame.schema[name].dataType)
    wanted = [model._positive_index()] if len(added) == 1 else range(len(added))

    def predict(*columns: pa.Array) -> pa.Array:
        proba = model.predict_proba(pa.table(list(columns), names=names))
        return pa.StructArray.from_arrays([proba[:, i] for i in wanted], added)

    schema = types.StructType([types.StructField(n, types.DoubleType()) for n in added])
    # The stubs ask for a functionType, which PySpark warns against.
    udf = arrow_udf(predict, schema)  # type: ignore[call-overload, unused-ignore]
    proba = udf(*inputs)
    kept = [named(name) for name in spark_frame.columns if name not in added]
    return spark_frame.select(*kept, *(proba[name].alias(name) for name in added))


def _check_type(field: Field, kind: types.DataType) -> None:
    """Refuse now a column in which no level could be found later."""
    is_text = field.kind in HOLDS
    if field.kind != "empty" and isinstance(kind, NUMBERS if is_text else TEXTS):
        raise TypeError(
            f"Column {field.name!r} held {HOLDS.get(field.kind, 'numbers')} at fit, "
            f"but now has the type {kind.simpleString()}. Cast it to the type that it "
            "had at fit."
        )
    is_time = isinstance(kind, types.TimestampType | types.TimestampNTZType)
    spelt = field.kind == "string" and re.search(r"[+-]\d\d:\d\d$", field.values[0])
    if is_time and (spelt or field.kind == "instant"):
        raise TypeError(
            f"Column {field.name!r} held times with a zone at fit, such as "
            f"{field.labels()[1]}, but Spark's are read as local times of the session. "
            "Fit on times without a zone, or on strings."
        )
