"""Read how long ago each row was logged, and how long its conversion took."""

from typing import NamedTuple, Self

import numpy as np

from skcalib._data.columns import (
    as_column,
    as_numbers,
    as_vector,
    get_column,
)
from skcalib._data.frames import ColumnKey, MatrixLike
from skcalib._data.vectors import refuse_rows

MICROSECONDS_PER_DAY = 86_400e6


class Times(NamedTuple):
    """Each row's age, and its delay or NaN. Durations are held as days."""

    age: np.ndarray
    delay: np.ndarray
    are_durations: bool

    @classmethod
    def read(
        cls,
        X: MatrixLike,
        age_column: ColumnKey,
        delay_column: ColumnKey,
        converted: np.ndarray,
        used: np.ndarray,
    ) -> Self:
        """Read both columns, and check the ``used`` rows against their labels."""
        age, are_durations = read_age(X, age_column, used)
        delay, delays_are_durations = _read_span(X, delay_column)
        known = ~np.isnan(delay)
        if known.any() and are_durations != delays_are_durations:
            raise TypeError(
                f"Only one of {age_column!r} and {delay_column!r} holds durations, so "
                "their units cannot be compared. Make both durations, or both numbers."
            )
        faults = {
            "A conversion needs its delay: the time from the row to the conversion.": (
                converted & ~np.isfinite(delay)
            ),
            "A delay cannot be negative. Set those from clock skew to 0.": delay < 0,
            f"A delay cannot exceed the row's {age_column!r}. Give both in one unit, "
            "and measure the age at the moment when the labels were read.": (
                delay > with_slack(age)
            ),
            "y says that the row has not converted, so its delay must be missing. "
            "Clear it, or check y and pos_label.": known & ~converted,
        }
        for remedy, bad in faults.items():
            refuse_rows(bad & used, delay, delay_column, remedy)
        return cls(age, delay, are_durations)


def read_age(
    X: MatrixLike, key: ColumnKey, used: np.ndarray | bool = True
) -> tuple[np.ndarray, bool]:
    """Return the ages, and whether they were durations."""
    age, are_durations = _read_span(X, key)
    remedy = "An age is the time from the row until the labels were read: 0 or more."
    refuse_rows(~(age >= 0) & used, age, key, remedy)
    return age, are_durations


def with_slack(age: np.ndarray) -> np.ndarray:
    """Raise ages a little, so that a delay still ties with one stored as float32."""
    return age * (1 + 2e-7)


def _read_span(X: MatrixLike, key: ColumnKey) -> tuple[np.ndarray, bool]:
    values = get_column(X, key)
    if as_vector(values, key).dtype.kind in "OMm":
        column = as_column(values, key)
        if column.kind == "duration":
            days = np.append(column.values / MICROSECONDS_PER_DAY, np.nan)
            return days.take(column.index), True
        if column.kind == "empty":
            return np.full(len(column.index), np.nan), False
        if column.kind in ("time", "instant"):
            raise TypeError(
                f"{key!r} holds dates, but must hold durations or numbers. The age is "
                "now - click_time, and the delay is conversion_time - click_time."
            )
    return as_numbers(values, key), False
