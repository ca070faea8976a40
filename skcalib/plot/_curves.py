"""Turn a fitted model or columns of scores into curves to draw."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.classifier import BaseClassifier
from skcalib._base.inner.nesting import last_step
from skcalib._base.parameters import check_number
from skcalib._base.regressor import BaseValueCalibrator
from skcalib._base.wrapper import WrapperMixin
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    replace_column,
    take_rows,
)
from skcalib._math.link import to_probability
from skcalib.metrics._curve import RateCurve, rate_curve
from skcalib.metrics._estimator import click_index, predict_clicks, predicts_values
from skcalib.metrics._inputs import Sample, cross
from skcalib.metrics._labels import name_values
from skcalib.metrics._types import Columns, Label

Model = TypeVar("Model", bound=BaseClassifier)

#: A curve of what a model would predict averages at most this many rows.
MAX_AVERAGED = 2000
#: Copies of those rows are predicted about this many at a time. More saves calls, and
#: takes more memory.
ROWS_A_CALL = 50_000
#: Segments that would have fewer clicks than this at the overall rate are pooled. One
#: in 20 of this size has no click at all, and so no PCOC to draw.
MIN_EVENTS = 3


def find_model(
    wanted: type[Model], estimator: BaseEstimator, X: MatrixLike, problem: str
) -> tuple[Model, MatrixLike]:
    """Return the fitted model of a class, and ``X`` as it reaches that model."""
    model, X = last_step(estimator, X)
    if isinstance(model, wanted):
        return model, model._start_predict(X)
    if isinstance(model, WrapperMixin):
        inner = model._inner_input(model._start_predict(X))
        return find_model(wanted, model.estimator_, inner, problem)
    raise TypeError(f"A {type(model).__name__} {problem}")


def predict_before_and_after(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: VectorLike,
    pos_label: Label | None,
    name: str | None,
) -> dict[str, Any]:
    """Return the arguments of ``from_predictions``: for a calibrator, its input too."""
    model, inner = last_step(estimator, X)
    before = None
    if predicts_values(estimator):
        given = {"y_true": y, "kind": "value", "pos_label": pos_label}
        after = estimator.predict(X)
        if isinstance(model, BaseValueCalibrator):
            before = np.exp(model._logits(model._start_predict(inner)))
    elif len(getattr(estimator, "classes_", ())) > 2:
        given = {"y_true": y, "labels": estimator.classes_, "pos_label": pos_label}
        after = estimator.predict_proba(X)
        if isinstance(model, BaseCalibrator):
            before = softmax(model._logits(model._start_predict(inner)), axis=1)
    else:
        clicked, after = predict_clicks(estimator, X, y, pos_label)
        given = {"y_true": clicked, "kind": "probability"}
        if isinstance(model, BaseCalibrator):
            p = to_probability(model._logits(model._start_predict(inner)))
            before = model._two_columns(p)[:, click_index(model, pos_label)]
    if before is None:
        return given | {"y_prob": {name or type(model).__name__: after}}
    prefix = f"{name}, " if name else ""
    return given | {"y_prob": {f"{prefix}before": before, f"{prefix}after": after}}


def mean_if_set(
    estimator: BaseEstimator,
    X: MatrixLike,
    weight: np.ndarray,
    key: ColumnKey,
    grid: np.ndarray,
) -> np.ndarray:
    """Average ``predict_proba`` over the rows, with a column set to each value."""
    rows = np.flatnonzero(weight)
    share = weight[rows] / weight.sum()
    if len(rows) > MAX_AVERAGED:
        rows = np.random.default_rng(0).choice(rows, MAX_AVERAGED, p=share)
        share = np.full(MAX_AVERAGED, 1 / MAX_AVERAGED)
    X, means = take_rows(X, rows), []
    for values in np.array_split(grid, -(-len(grid) * len(rows) // ROWS_A_CALL)):
        copies = take_rows(X, np.tile(np.arange(len(rows)), len(values)))
        p = estimator.predict_proba(
            replace_column(copies, key, values.repeat(len(rows)))
        )
        means.append(share @ p.reshape(len(values), len(rows), -1))
    return np.concatenate(means)


def model_curves(
    sample: Sample,
    models: dict[str, np.ndarray],
    bins_of: Callable[[np.ndarray], np.ndarray],
    importance: VectorLike | None,
    clusters: VectorLike | None,
    alpha: float,
    name: str | None,
) -> dict[str, RateCurve]:
    """Sum each model's rows by the bins that ``bins_of`` gives for its scores.

    With many classes, the score is the top label's probability.
    """
    check_number(alpha, "alpha", 0, 0.5, above=True)
    first = next(iter(models.values()))
    bins = bins_of(first if first.ndim == 1 else first.max(axis=1))
    sample = sample.with_evidence([*models.values(), bins], importance, clusters)
    curves = {}
    for label, p in models.items():
        view, score = sample.top_label(p) if p.ndim == 2 else (sample, p)
        if name is not None:
            label = name if len(models) == 1 else f"{name}, {label}"
        curves[label] = rate_curve(view, score, bins_of(score), alpha)
    return curves


def largest_groups(
    sample: Sample, groups: Columns, n_kept: int, *, by_volume: bool = False
) -> tuple[np.ndarray, list[str], str]:
    """Return each row's group, the groups' names, and the name of the field.

    The largest groups are numbered in the order of their values. Rows of the rest get
    the next number, which has no name. ``by_volume`` puts the largest first, unless
    they are a quantity's bins, and pools under a name those too thin to draw.
    """
    fields = sample.fields(groups)
    group = cross([codes for _, codes in fields])
    size = np.bincount(group, sample.weight)
    n_groups = int(np.count_nonzero(size))
    kept = np.argsort(-size, kind="stable")[: min(n_kept, n_groups)]
    events = np.inf if sample.outcome == "class" else _count_clicks(sample)
    n_thick = int(np.sum(size[kept] / size.sum() * events >= MIN_EVENTS))
    if is_pooled := by_volume and 0 < n_thick < len(kept) - 1:
        kept = kept[:n_thick]
    if not by_volume or (len(fields) == 1 and fields[0][0].binned):
        kept = np.sort(kept)
    number, example = np.full(len(size), len(kept)), np.zeros(len(size), dtype=np.intp)
    number[kept], example[group] = np.arange(len(kept)), np.arange(len(group))
    values = [field.labels()[codes[example[kept]]] for field, codes in fields]
    names = [name_values(row) for row in zip(*values, strict=True)]
    names += [f"({n_groups - len(kept):,} others)"] * is_pooled
    return number[group], names, name_values([field.name for field, _ in fields])


def _count_clicks(sample: Sample) -> float:
    """Count the clicks or the values above zero, whatever the unit of the weights."""
    positive = sample.weight[sample.y > 0]
    return float(positive.sum() / positive.min()) if len(positive) else 0.0
