"""Tell whether a log holds clicks, values or many classes, and read it as such."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from numbers import Number
from typing import cast

import numpy as np

from skcalib._base.classifier import class_positions
from skcalib._base.parameters import check_choice, check_number
from skcalib._data.columns import as_numbers, as_vector
from skcalib._data.frames import VectorLike, as_array, is_frame, unbatch
from skcalib._data.vectors import encode_labels, positive_index, refuse_rows
from skcalib._data.weights import Weights
from skcalib._math.blocks import block_slices
from skcalib.metrics._inputs import Sample, is_predict_proba
from skcalib.metrics._named import named_columns
from skcalib.metrics._types import Columns, Label, Outcome


def read_model(
    y_true: VectorLike,
    y_prob: VectorLike,
    sample_weight: VectorLike | None,
    pos_label: Label | None,
    kind: str,
) -> tuple[Sample, np.ndarray]:
    """Read clicks or values, and one model's predictions of them."""
    sample = _clicks_or_values(y_true, [y_prob], sample_weight, pos_label, 1.0, kind)
    return sample, sample.predictions(y_prob)


def read_models(
    y_true: VectorLike,
    y_prob: Columns,
    sample_weight: VectorLike | None,
    pos_label: Label | None,
    negative_rate: float,
    kind: str = "auto",
    labels: VectorLike | None = None,
) -> tuple[Sample, dict[str, np.ndarray]]:
    """Read any outcome, and the predictions of one model or several, by name.

    Among many classes, a ``pos_label`` makes one the click and the rest non-clicks.
    """
    given = _by_model(y_true, y_prob, labels)
    shape = as_array(next(iter(given.values()))).shape
    if len(shape) == 2 and shape[1] > 2 and kind != "value":
        sample = check_classes(y_true, sample_weight, shape[1], labels, negative_rate)
    else:
        sample = _clicks_or_values(
            y_true, given.values(), sample_weight, pos_label, negative_rate, kind
        )
    models = {name: sample.predictions(p, name) for name, p in given.items()}
    if sample.outcome != "class" or pos_label is None:
        return sample, models
    column = positive_index(np.array(sample.classes), pos_label)
    clicks = sample.one_class(next(iter(models.values())), column)[0]
    return clicks, {name: proba[:, column] for name, proba in models.items()}


def expected_so_far(
    sample: Sample, models: dict[str, np.ndarray], arrived_share: VectorLike
) -> dict[str, np.ndarray]:
    """Scale predictions of final outcomes down to what should have arrived by now."""
    if sample.outcome == "class":
        raise ValueError(
            "arrived_share is for conversions or values, but y_prob has many classes. "
            "Name the conversion with pos_label."
        )
    share = as_numbers(arrived_share, "arrived_share")
    valid = (share >= 0) & (share <= 1)
    refuse_rows(~valid, share, "arrived_share", "A share must lie in [0, 1].")
    share = sample.keep(share, "arrived_share")
    return {name: p * share for name, p in models.items()}


def check_sample(
    y_true: VectorLike,
    sample_weight: VectorLike | None,
    pos_label: Label | None,
    negative_rate: float = 1.0,
) -> Sample:
    """Check binary labels and their weights."""
    column: int | None = 1
    if pos_label is not None or (clicked := _zeros_and_ones(y_true)) is None:
        clicked, column = _read_labels(_non_empty(y_true), pos_label)
    sample = weigh(clicked.view(np.int8), sample_weight, negative_rate)
    return replace(sample, positive_column=column)


def _zeros_and_ones(y_true: VectorLike) -> np.ndarray | None:
    """Return labels as booleans if they are all 0 or 1, and otherwise None."""
    labels = as_vector(_non_empty(y_true), "y_true")
    if labels.dtype.kind not in "iuf":
        return labels if labels.dtype == bool else None
    clicked = np.empty(len(labels), dtype=bool)
    for rows in block_slices(labels):
        clicked[rows] = labels[rows] == 1
        if np.count_nonzero(clicked[rows]) != np.count_nonzero(labels[rows] != 0):
            return None
    return clicked


def _read_labels(
    y_true: VectorLike, pos_label: Label | None
) -> tuple[np.ndarray, int | None]:
    """Mark the clicks, and find their column. A batch may hold just one class."""
    classes, index = encode_labels(y_true, "y_true")
    labels = classes.tolist()
    if len(labels) > 2:
        raise ValueError(
            f"Only binary classification is supported. y_true has {len(labels)} "
            f"classes, starting with {labels[:3]}."
        )
    if len(labels) == 2:
        column = positive_index(classes, pos_label)
        return index == column, column
    if pos_label is not None:
        return np.full(len(index), pos_label in labels), None
    if not set(labels) <= {-1, 0, 1}:
        raise ValueError(
            f"y_true holds only {labels[0]!r}, so it is unclear whether that is a "
            "click. Name the positive class with pos_label."
        )
    return np.full(len(index), 1 in labels), 1


def check_values(
    y_true: VectorLike, sample_weight: VectorLike | None, negative_rate: float
) -> Sample:
    """Check non-negative values and their weights."""
    y = as_numbers(_non_empty(y_true), "y_true")
    remedy = "Values must be finite and not negative. Drop or net those rows."
    refuse_rows(~np.isfinite(y) | (y < 0), y, "y_true", remedy)
    return weigh(y, sample_weight, negative_rate, "value")


def check_classes(
    y_true: VectorLike,
    sample_weight: VectorLike | None,
    n_classes: int,
    labels: VectorLike | None = None,
    negative_rate: float = 1.0,
) -> Sample:
    """Check the labels of many classes and their weights."""
    seen, index = encode_labels(_non_empty(y_true), "y_true")
    if labels is None:
        numbered = set(seen.tolist()) <= set(range(n_classes))
        labels = np.arange(n_classes) if numbered else seen
    if len(classes := as_array(labels)) != n_classes:
        raise ValueError(
            f"y_prob has {n_classes} columns for {len(classes)} classes. Pass the "
            "class of each column as labels."
        )
    y = class_positions(classes, seen, index)
    sample = weigh(y, sample_weight, negative_rate, "class")
    return replace(sample, classes=tuple(classes.tolist()))


def _non_empty(y_true: VectorLike) -> VectorLike:
    """Return the labels, if there are any."""
    if not len(cast(Sized, y_true)):
        raise ValueError("y_true is empty. A metric needs at least one row.")
    return y_true


def weigh(
    y: np.ndarray,
    sample_weight: VectorLike | None,
    negative_rate: float,
    outcome: Outcome = "click",
) -> Sample:
    """Check the weights of outcomes that have been read, and undo any sampling."""
    check_number(negative_rate, "negative_rate", 0, 1, above=True)
    if outcome == "class" and negative_rate != 1:
        raise ValueError(
            f"negative_rate={negative_rate} needs two classes, but there are more. "
            "Undo the sampling with sample_weight."
        )
    if sample_weight is None and negative_rate == 1:
        return Sample(y, np.broadcast_to(1.0, len(y)), outcome=outcome)
    weights = Weights.check(len(y), sample_weight)
    weight = weights.undo_sampling(y > 0, negative_rate).weight
    used = slice(None) if weight.all() else weight > 0
    return Sample(y[used], weight[used], weight, None, negative_rate, outcome=outcome)


def _by_model(
    y_true: VectorLike, y_prob: Columns, labels: VectorLike | None
) -> dict[str, VectorLike]:
    """Split predictions by model. The columns of a ``predict_proba`` stay together."""
    if is_frame(unbatch(y_prob)):
        # A frame lists models, unless it has the shape of many classes' chances.
        array = as_array(unbatch(y_prob))
        many = array.shape[1] > 2 and is_predict_proba(array)
        if many and (labels is not None or len(encode_labels(y_true)[0]) > 2):
            return {"y_prob": array}
    elif not isinstance(y_prob, Mapping) and is_predict_proba(as_array(y_prob)):
        return {"y_prob": as_array(y_prob)}
    return named_columns(y_prob, "y_prob")


def _clicks_or_values(
    y_true: VectorLike,
    predictions: Iterable[VectorLike],
    sample_weight: VectorLike | None,
    pos_label: Label | None,
    negative_rate: float,
    kind: str,
) -> Sample:
    check_choice(kind, "kind", ["auto", "probability", "value"])
    if kind == "value" and pos_label is not None:
        raise ValueError(f"pos_label={pos_label!r} has no meaning for values. Drop it.")
    guess = kind == "auto" and pos_label is None
    if guess and (clicked := _zeros_and_ones(y_true)) is not None and clicked.any():
        return check_sample(clicked, sample_weight, None, negative_rate)
    if kind == "value" or (guess and _holds_values(y_true, predictions)):
        return check_values(y_true, sample_weight, negative_rate)
    return check_sample(y_true, sample_weight, pos_label, negative_rate)


def _holds_values(y_true: VectorLike, predictions: Iterable[VectorLike]) -> bool:
    """Tell values from the labels of two classes."""
    y = as_vector(_non_empty(y_true), "y_true")
    if y.dtype == object and isinstance(y[0], Number):
        y = as_numbers(y, "y_true")
    if y.dtype.kind not in "iuf":
        return False
    low, high = y.min(), y.max()
    if not np.isfinite([low, high]).all():
        return False
    if low % 1 or high % 1:
        return True
    has_room = y.dtype.kind == "f" or int(high) - int(low) > 1
    if has_room and ((y != low) & (y != high)).any():
        return True
    # Beside labels of 0 and 1, a prediction above 1 is a percentage, and is refused.
    arrays = map(as_array, predictions)
    return high != 1 and any(p.dtype.kind in "iuf" and (p > 1).any() for p in arrays)
