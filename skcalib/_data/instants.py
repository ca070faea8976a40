"""Read a column of times."""

import datetime as dt
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skcalib._data.columns import as_numbers, as_vector, is_missing
from skcalib._data.frames import ColumnKey
from skcalib._data.vectors import refuse_rows


def as_instants(values: Any, name: ColumnKey) -> np.ndarray:
    """Return numbers as float64, and dates as datetime64[us], in UTC if zoned."""
    if nw.dependencies.is_into_series(values):
        series = nw.from_native(values, series_only=True)
        if getattr(series.dtype, "time_zone", None):
            values = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    times = as_vector(values, name)
    if times.dtype.kind == "m":
        raise TypeError(
            f"{name!r} holds durations, but must hold dates or numbers. Add a start "
            "date to them, or divide them by a unit."
        )
    if len(times) and isinstance(times[0], str):
        raise TypeError(
            f"{name!r} holds strings such as {str(times[0])!r}, but must hold dates or "
            "numbers. Parse them, as with pandas.to_datetime."
        )
    if times.dtype == object and any(isinstance(time, dt.date) for time in times):
        times = np.array([_naive(time) for time in times], dtype="datetime64[us]")
    dated = times.dtype.kind == "M"
    times = times.astype("datetime64[us]") if dated else as_numbers(times, name)
    refuse_rows(~np.isfinite(times), times, name, "Drop the rows that have no time.")
    return times


def _naive(time: Any) -> Any:
    if getattr(time, "tzinfo", None):
        return time.astimezone(dt.UTC).replace(tzinfo=None)
    return None if is_missing(time) else time
