"""Turn a fitted model or columns of scores into curves to draw."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.inner import last_step
from skcalib._base.parameters import check_number
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    replace_column,
    take_rows,
)
from skcalib._math.link import to_probability
from skcalib.metrics._curve import RateCurve, rate_curve
from skcalib.metrics._estimator import click_index, predict_clicks
from skcalib.metrics._inputs import Sample
from skcalib.metrics._labels import name_values

#: A curve of what a model would predict averages at most this many rows.
MAX_AVERAGED = 2000


def predict_before_and_after(
    estimator: Any, X: MatrixLike, y: Any, pos_label: Any, name: str | None
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the clicks and named predictions: for a calibrator, its input too."""
    clicked, after = predict_clicks(estimator, X, y, pos_label)
    model, X = last_step(estimator, X)
    if not isinstance(model, BaseCalibrator):
        return clicked, {name or type(model).__name__: after}
    proba = model._two_columns(to_probability(model._logits(model._start_predict(X))))
    before = proba[:, click_index(model, pos_label)]
    prefix = f"{name}, " if name else ""
    return clicked, {f"{prefix}before": before, f"{prefix}after": after}


def mean_if_set(
    estimator: Any, X: MatrixLike, weight: np.ndarray, key: ColumnKey, grid: np.ndarray
) -> np.ndarray:
    """Average ``predict_proba`` over the rows, with a column set to each value."""
    rows = np.flatnonzero(weight)
    share = weight[rows] / weight.sum()
    if len(rows) > MAX_AVERAGED:
        rows = np.random.default_rng(0).choice(rows, MAX_AVERAGED, p=share)
        share = np.full(MAX_AVERAGED, 1 / MAX_AVERAGED)
    X = take_rows(X, rows)
    tables = (replace_column(X, key, np.full(len(rows), value)) for value in grid)
    return np.array([share @ estimator.predict_proba(table) for table in tables])


def model_curves(
    sample: Sample,
    y_prob: Any,
    bins_of: Callable[[np.ndarray], np.ndarray],
    importance: Any,
    clusters: Any,
    alpha: float,
    name: str | None,
) -> dict[str, RateCurve]:
    """Sum each model's rows by the bins that ``bins_of`` gives for its scores."""
    check_number(alpha, "alpha", 0, 0.5, above=True)
    models = sample.models(y_prob)
    first = next(iter(models.values()))
    sample = sample.with_evidence(
        [*models.values(), bins_of(first)], importance, clusters
    )
    if name is not None and len(models) == 1:
        models = {name: models.popitem()[1]}
    elif name is not None:
        models = {f"{name}, {column}": p for column, p in models.items()}
    return {
        label: rate_curve(sample, p, bins_of(p), alpha) for label, p in models.items()
    }


def largest_groups(
    sample: Sample, groups: Any, n_kept: int
) -> tuple[np.ndarray, list[str], str]:
    """Return each row's group, the groups' names, and the name of the field.

    The largest groups are numbered in the order of their values. Rows of the rest
    get the next number, which has no name.
    """
    fields, group = sample.fields(groups), sample.groups(groups)
    size = np.bincount(group, sample.weight)
    kept = np.sort(
        np.argsort(-size, kind="stable")[: min(n_kept, np.count_nonzero(size))]
    )
    number, example = np.full(len(size), len(kept)), np.zeros(len(size), dtype=np.intp)
    number[kept], example[group] = np.arange(len(kept)), np.arange(len(group))
    values = [field.labels()[codes[example[kept]]] for field, codes in fields]
    names = [name_values(row) for row in zip(*values, strict=True)]
    return number[group], names, name_values([field.name for field, _ in fields])
