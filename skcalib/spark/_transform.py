"""Apply a fitted calibrator to a Spark DataFrame."""

import re

import pyarrow as pa
from pyspark.sql import DataFrame, types
from pyspark.sql.functions import array, arrow_udf, inline
from sklearn.base import BaseEstimator

from skcalib._base.external import Predictor
from skcalib._data.fields import HOLDS, Field
from skcalib.spark._table import NUMBERS, TEXTS, SparkTable, named


def transform(model: BaseEstimator, spark_frame: DataFrame) -> DataFrame:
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
        name. More than two classes give one ``"proba_<class>"`` each, and values
        ``"prediction"``.

    Examples
    --------
    >>> import skcalib.spark
    >>> skcalib.spark.transform(fitted, log).write.parquet("out")  # doctest: +SKIP
    """
    table = SparkTable(spark_frame, may_stream=True)
    for step in Predictor.steps(model, table.columns):
        table = SparkTable(_apply(step, table), may_stream=True)
    return table.frame


def _apply(step: Predictor, table: SparkTable) -> DataFrame:
    inputs = [table.column(name) for name in step.inputs]
    for name, field in step.fields:
        _check_type(field, table.types[name])

    def predict(*columns: pa.Array) -> pa.Array:
        return step(*columns)

    outputs = [types.StructField(name, types.DoubleType()) for name in step.outputs]
    # The stubs ask for a functionType, which PySpark warns against.
    udf = arrow_udf(predict, types.StructType(outputs))  # type: ignore[call-overload, unused-ignore]
    # Spark would copy a plain UDF into a later filter on its result, and so run it
    # twice. It does not look inside a generator, which other filters still pass.
    proba = inline(array(udf(*inputs)))
    kept = [named(name) for name in table.columns if name not in step.outputs]
    return table.frame.select(*kept, proba)


def _check_type(field: Field, kind: types.DataType) -> None:
    """Refuse now a column in which no id could be found later."""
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
