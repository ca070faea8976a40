"""Check the inputs that have one value a row: labels, weights, scores and times."""

import datetime as dt
from typing import Any

import numpy as np

from skcalib._data.columns import (
    as_column,
    as_numbers,
    as_vector,
    is_missing,
    without_zone,
)
from skcalib._data.fields import is_whole
from skcalib._data.frames import ColumnKey, VectorLike


def check_length(values: np.ndarray, n_rows: int, name: str) -> None:
    """Require one value for each row."""
    if len(values) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {len(values)} values "
            f"for {n_rows} rows. Pass one value per row."
        )


def refuse_rows(
    bad: np.ndarray, values: np.ndarray, name: ColumnKey, remedy: str
) -> None:
    """Raise a ValueError that shows the first row marked ``bad``, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        shown = "NaN" if is_missing(values[row]) else values[row]
        raise ValueError(
            f"{name!r} holds {shown} in row {row} ({int(bad.sum())} such in all). "
            + remedy
        )


def check_weights(
    sample_weight: VectorLike | None, n_rows: int, name: str = "sample_weight"
) -> np.ndarray:
    """Return float64 weights, ones by default. Never write to the result."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = as_numbers(sample_weight, name)
    check_length(weight, n_rows, name)
    valid = np.isfinite(weight) & (weight >= 0)
    refuse_rows(~valid, weight, name, "Weights must be finite and not negative.")
    if not weight.any():
        raise ValueError(f"Every {name} is zero. Give some rows a weight above zero.")
    return weight


def check_probabilities(values: VectorLike, name: ColumnKey) -> np.ndarray:
    """Return a column of probabilities as float64."""
    p = as_numbers(values, name)
    # Read as unsigned integers, NaN and negative numbers are above 1 too.
    if len(p) and p.view(np.uint64).max() > np.float64(1).view(np.uint64):
        refuse_rows(np.isnan(p), p, name, "Drop or fill the rows that have no score.")
        remedy = (
            "Probabilities must lie in [0, 1]. Convert percentages, and read logits "
            "with ScoreColumn(..., kind='logit')."
        )
        refuse_rows((p < 0) | (p > 1), p, name, remedy)
    return p


def encode_labels(y: VectorLike, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's position among them."""
    labels = as_vector(y, name)
    column = as_column(labels, name).as_text()
    missing = column.index == len(column.values)
    refuse_rows(missing, labels, name, "Drop the rows that have no label.")
    if column.kind == "float" and not is_whole(column.values).all():
        raise ValueError(
            f"Unknown label type: continuous. {name} holds "
            f"{column.values[~is_whole(column.values)][0]}, but must hold classes. For "
            "counts, pass a clicked and an unclicked row with sample_weight."
        )
    order = np.argsort(column.values)
    dtype = {"boolean": bool, "string": str}.get(column.kind, column.values.dtype)
    classes = column.values[order].astype(
        dtype if labels.dtype == object else labels.dtype
    )
    if (np.diff(order) > 0).all():
        return classes, column.index
    return classes, np.argsort(order).take(column.index)


def positive_index(classes: np.ndarray, pos_label: object) -> int:
    """Return where the positive class stands among two: by default, the greater."""
    labels = classes.tolist()
    if pos_label is None and isinstance(labels[0], str):
        raise ValueError(
            f"The labels are the strings {labels}, so it is unclear which is the "
            "click. Name it with pos_label."
        )
    if pos_label is not None and pos_label not in labels:
        raise ValueError(f"pos_label={pos_label!r} is not one of the labels {labels}.")
    return 1 if pos_label is None else labels.index(pos_label)


def as_instants(values: VectorLike, name: ColumnKey) -> np.ndarray:
    """Return numbers as float64, and dates as datetime64[us], in UTC if zoned."""
    times = as_vector(without_zone(values), name)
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
