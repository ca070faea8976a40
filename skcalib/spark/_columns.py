"""Find the columns of a Spark DataFrame that a calibrator reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql.functions import col

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.inner import unfreeze
from skcalib._base.score_column import ScoreColumn
from skcalib._data.frames import resolve_column

NUMBERS = (types.NumericType, types.BooleanType)
#: Dates match their text in ISO 8601.
TEXTS = (
    types.StringType,
    types.DateType,
    types.TimestampType,
    types.TimestampNTZType,
    types.DayTimeIntervalType,
)


def check_frame(frame: Any) -> None:
    """Require a Spark DataFrame whose columns can be told apart."""
    if not isinstance(frame, DataFrame):
        raise TypeError(
            f"spark_frame must be a PySpark DataFrame, not {type(frame).__module__}."
            f"{type(frame).__name__}. For rows in memory, use the model's own methods."
        )
    names = frame.columns
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"spark_frame has several columns named {repeated[0]!r}. Drop or rename "
            "all but one."
        )


def named(name: str) -> Column:
    """Refer to a column whose name may hold dots and backticks."""
    return col("`" + name.replace("`", "``") + "`")


def stand_in(names: Sequence[str], n_rows: int = 1) -> pa.Table:
    """Return a table with these columns, for code that reads only names and shape."""
    return pa.table(dict.fromkeys(names, np.zeros(n_rows)))


def calibrators_in(model: Any) -> list[BaseCalibrator]:
    """Return a calibrator and those frozen inside it, down to a ``ScoreColumn``."""
    if not isinstance(model, BaseCalibrator):
        raise TypeError(
            f"skcalib.spark takes a calibrator over ScoreColumn, not {model!r}."
        )
    inner = unfreeze(model.estimator)
    if isinstance(inner, ScoreColumn):
        return [model]
    if isinstance(inner, BaseCalibrator) and inner is not model.estimator:
        return [model, *calibrators_in(inner)]
    raise TypeError(
        f"skcalib.spark cannot run the classifier {inner!r}. Write its scores to a "
        f"column, and use {type(model).__name__}(ScoreColumn(column)). For a fitted "
        "calibrator, detach() gives that form."
    )


def keys_read(model: Any) -> list[Any]:
    """Return the names or positions of the score's columns and of the fields."""
    chain = calibrators_in(model)
    fields = [key for calibrator in chain for key in calibrator._field_columns()]
    fields += [
        f.name for calibrator in chain for f in vars(calibrator).get("fields_", ())
    ]
    return list(dict.fromkeys([*unfreeze(chain[-1].estimator)._columns(), *fields]))


def columns_read(model: Any, names: Sequence[str]) -> list[str]:
    """Return those of ``names`` that a model needs: all, if it counts positions."""
    keys, table = keys_read(model), stand_in(names)
    found = [resolve_column(table, key) for key in keys]
    return keys if found == keys else list(names)


def is_readable(frame: DataFrame, name: str) -> bool:
    """Tell whether a column holds strings, numbers, booleans, dates or durations."""
    return isinstance(frame.schema[name].dataType, (*NUMBERS, *TEXTS, types.NullType))


def readable(frame: DataFrame, name: str) -> Column:
    """Return a column in a type that reaches Python as it does by ``toPandas``."""
    kind = frame.schema[name].dataType
    if not is_readable(frame, name):
        raise TypeError(
            f"Column {name!r} has the type {kind.simpleString()}, but must hold "
            "strings, numbers, booleans or dates. Cast it, or take one item of it."
        )
    if isinstance(kind, types.TimestampType):
        return named(name).cast("timestamp_ntz").alias(name)
    return named(name)
