"""Cross-validate several calibrators on the same folds."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import isclass
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator

from skcalib._base.folds import Folds, make_folds
from skcalib._base.parameters import check_number
from skcalib._data.columns import as_vector, get_column
from skcalib._data.fields import Field
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_matrix_like,
    take_rows,
)
from skcalib._data.vectors import check_length, encode_labels, positive_index
from skcalib._data.weights import Weights
from skcalib._math.sums import unique_inverse
from skcalib.metrics._cells import interval_of
from skcalib.metrics._comparison import roles
from skcalib.metrics._comparison.held_out import CrossValidation, variance_factor
from skcalib.metrics._comparison.result import CalibratorComparison, Comparison
from skcalib.metrics._comparison.segments import segment_rows
from skcalib.metrics._estimator import predicts_values, read_named
from skcalib.metrics._inputs import Sample
from skcalib.metrics._labels import WORDS
from skcalib.metrics._loss import TWEEDIE_POWER, Interval, paired_change, row_loss
from skcalib.metrics._named import encode_groups, library_of, named_columns
from skcalib.metrics._outcomes import check_values, weigh
from skcalib.metrics._types import Label, Outcome

Splitter: TypeAlias = int | BaseCrossValidator | Iterable[tuple[np.ndarray, np.ndarray]]


def compare_calibrators(
    models: Mapping[str, BaseEstimator],
    X: MatrixLike,
    y: VectorLike,
    *,
    cv: Splitter = 5,
    groups: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    baseline: str | None = None,
    group_by: ColumnKey | Sequence[ColumnKey] | None = None,
    n_segments: int = 20,
    alpha: float = 0.05,
    importance: VectorLike | None = None,
    negative_rate: float | None = None,
    pos_label: Label | None = None,
    power: float = TWEEDIE_POWER,
    n_jobs: int | None = None,
) -> CalibratorComparison:
    """Cross-validate candidates on the same folds, and say which beat a baseline.

    Each row is predicted by a clone of each candidate that was fitted without it. The
    change in log loss from the baseline gets a paired interval, which allows for
    weights, clusters and the noise of the fits. Regressors are judged by their
    Tweedie deviance.

    If a candidate is a :class:`DelayedFeedbackWrapper`, ``y`` holds the conversions so
    far. All predictions are then multiplied by the first such candidate's
    ``arrived_share``, so that each is judged as the chance of ever converting.

    Parameters
    ----------
    models : dict of str to estimator
        The candidates: all classifiers, or all regressors. A :class:`ScoreColumn`
        stands for the score as it is, and a ``FrozenEstimator`` is not refitted.
    X : dataframe, array or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Their clicks, labels of many classes, or non-negative values.
    cv : int, splitter or iterable of splits, default=5
        A number means shuffled folds that keep clusters whole. For a log in time
        order, pass ``TimeSeriesSplit()``. Rows that no fold tests are not judged.
    groups : array-like of shape (n_samples,) or str, default=None
        Each row's cluster, such as its user, or the column of ``X`` that holds it. By
        default it is the candidates' ``cluster_column``. With neither, short stretches
        of their ``time_column`` count as clusters in the intervals.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters, in the fits and the loss. See :ref:`guide-weights`.
    baseline : str, default=None
        The name of the candidate to compare with. By default, the first.
    group_by : str, int or list of them, default=None
        The fields of the table by segment. By default they are those that the
        candidates name, or else the columns that have no other role.
    n_segments : int, default=20
        How many segments to list: those where the candidates disagree most.
    alpha : float, default=0.05
        The chance that an interval misses the truth, for each one on its own.
    importance : float or array-like of shape (n_samples,), default=None
        The weight of one independent observation in each row. By default it is
        inferred from the rows and their weights.
    negative_rate : float, default=None
        The share of the non-clicks that the log kept. By default it is the one that
        the candidates state. All are then judged on the traffic before sampling, but
        each is fitted with its own setting.
    pos_label : label, default=None
        The label of a click. By default it is the candidates', or the greater one.
    power : float, default=1.5
        The power of the Tweedie deviance, from 1 up to but not including 2.
    n_jobs : int, default=None
        How many folds to fit at once.

    Returns
    -------
    CalibratorComparison
        With the tables ``summary`` and ``segments``, ``plot`` and ``save``.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skcalib import ScoreColumn, TemperatureScaler, compare_calibrators
    >>> rng = np.random.RandomState(0)
    >>> X = pd.DataFrame({"pctr": rng.beta(2, 10, size=5000)})
    >>> clicked = rng.rand(5000) < X["pctr"] / 2
    >>> raw = ScoreColumn("pctr")
    >>> models = {"raw": raw, "scaled": TemperatureScaler(raw)}
    >>> summary = compare_calibrators(models, X, clicked).summary
    >>> (summary["log_loss_change_high"] < 0).tolist()
    [False, True]
    """
    baseline = _check_models(models, baseline)
    check_number(n_segments, "n_segments", 1, integer=True)
    check_number(alpha, "alpha", 0, 0.5, above=True)
    check_number(power, "power", 1, 1.999)
    X, labels = as_matrix_like(X), as_vector(y, "y")
    check_length(labels, X.shape[0], "y")
    if negative_rate is None:
        remedy = "Give them one, or pass negative_rate."
        negative_rate = float(roles.agreed_setting(models, "negative_rate", 1, remedy))
    outcome, classes, click, target = _read_target(models, labels, pos_label)
    logged = Weights.check(
        len(labels), sample_weight, importance, _clusters(models, X, groups), "groups"
    )
    stratum = (target > 0 if outcome == "value" else target).astype(np.intp)
    logged = logged.read_table(X, stratum)
    folds = _make_folds(cv, X, stratum, logged)
    fields = _read_fields(models, X, group_by, logged.weight)

    # From here on the rows are the folds' parts, which divide a row of counts.
    rows, whole = folds.rows, bool((folds.share == 1).all())
    logged = replace(logged[rows], weight=logged.weight[rows] * folds.share)
    validation = CrossValidation(
        X=X if np.array_equal(rows, np.arange(len(labels))) else take_rows(X, rows),
        y=target[rows] if classes is None else labels[rows],
        sample_weight=None if sample_weight is None and whole else logged.weight,
        importance=None if importance is None else logged.importance,
        cluster=logged.cluster,
        splits=folds.splits,
        classes=classes,
    )
    # A splitter that repeats tests a row several times, but it is evidence only once.
    tested, repeat = unique_inverse(validation.tested, len(rows))
    sample = _judged(target[rows][tested], logged[tested], negative_rate, outcome)
    if sample.cluster is None:
        stretch = roles.stretches_of_time(models, X, rows[tested])
        sample = replace(sample, cluster=stretch)
    repeated = replace(sample, y=sample.y[repeat], weight=sample.weight[repeat])

    held_out = {name: validation.predict(m, n_jobs) for name, m in models.items()}
    # Labels that are still arriving would reward a model for predicting too little.
    arrived = next(
        (h.arrived for h in held_out.values() if h.arrived is not None), None
    )
    predictions, losses = {}, {}
    for name in models:
        p = held_out[name].tested
        p = _check_predictions(p if click is None else p[:, click], name)
        p = p if arrived is None else p * arrived
        predictions[name] = _mean_by(repeat, p)
        losses[name] = _mean_by(repeat, row_loss(repeated, p, power))

    changes = {name: loss - losses[baseline] for name, loss in losses.items()}
    fields = [(field, codes[rows[tested]]) for field, codes in fields]
    segments = segment_rows(sample, predictions, changes, fields, n_segments, alpha)
    summary, is_mutual, loss = [], validation.is_mutual, WORDS[outcome].loss
    # The table by segment starts with each model in the whole log.
    for name, overall in zip(models, segments, strict=False):
        factor = variance_factor(held_out[name], held_out[baseline]) if is_mutual else 1
        change = paired_change(sample, changes[name], alpha, factor)
        summary.append(
            {
                "model": name,
                loss: float(np.average(losses[name], weights=sample.weight)),
                **change.named(f"{loss}_change"),
                **Interval(*interval_of(overall, "pcoc")).named("pcoc"),
            }
        )
    comparison = Comparison(
        summary=summary,
        segments=segments,
        baseline=baseline,
        outcome=outcome,
        alpha=alpha,
        rows=float(sample.weight.sum()),
        n_folds=len(folds.splits),
        n_clusters=0 if sample.cluster is None else len(np.unique(sample.cluster)),
        negative_rate=negative_rate,
        delayed=arrived is not None,
    )
    return CalibratorComparison(comparison, library_of(X, y))


def _check_models(models: Mapping[str, BaseEstimator], baseline: str | None) -> str:
    """Return the name of the baseline."""
    if not isinstance(models, Mapping) or not models:
        raise TypeError(
            f"models must be a dict of candidates by name, got {models!r}. Pass for "
            "example {'raw': ScoreColumn('pctr'), 'new': calibrator}."
        )
    for name, model in models.items():
        if not isinstance(name, str):
            raise TypeError(f"The names in models must be strings, got {name!r}.")
        is_estimator = hasattr(model, "fit") and not isclass(model)
        if not is_estimator or not (
            hasattr(model, "predict_proba") or predicts_values(model)
        ):
            raise TypeError(
                f"models[{name!r}] must be a classifier with predict_proba or a "
                f"regressor, got {model!r}. A logged score is a ScoreColumn."
            )
    if baseline is not None and baseline not in list(models):
        raise ValueError(f"baseline={baseline!r} must be one of {list(models)}.")
    return next(iter(models)) if baseline is None else baseline


def _read_target(
    models: Mapping[str, BaseEstimator], labels: np.ndarray, pos_label: Label | None
) -> tuple[Outcome, np.ndarray | None, int | None, np.ndarray]:
    """Return the outcome, its classes, the click's place among them, and ``y``."""
    if regressors := [name for name, m in models.items() if predicts_values(m)]:
        if others := [name for name in models if name not in regressors]:
            raise TypeError(
                f"{regressors} predict values, and {others} probabilities. Compare one "
                "kind at a time. A logged value is ScoreColumn(column, kind='value')."
            )
        return "value", None, None, check_values(labels, None, 1.0).y
    classes, index = encode_labels(labels)
    if len(classes) < 2:
        raise ValueError(f"y holds only the class {classes.tolist()}. Pass more rows.")
    if len(classes) > 2:
        return "class", classes, None, index
    if pos_label is None:
        pos_label = next(roles.settings_of(models.values(), "pos_label"), None)
    click = positive_index(classes, pos_label)
    return "click", classes, click, (index == click).astype(np.float64)


def _clusters(
    models: Mapping[str, BaseEstimator], X: MatrixLike, groups: VectorLike | None
) -> VectorLike | None:
    """Return each row's cluster, from ``groups`` or else from the candidates."""
    if groups is None:
        remedy = "Pass the clusters as groups."
        groups = roles.agreed_setting(models, "cluster_column", None, remedy)
    if groups is None or isinstance(groups, str | int):
        return None if groups is None else get_column(X, groups)
    column, *more = named_columns(groups, "groups").values()
    if more or len(column) != X.shape[0]:
        raise ValueError(
            f"groups must hold one cluster for each of the {X.shape[0]} rows, such as "
            "its user. For the fields of the table by segment, pass group_by."
        )
    return column


def _make_folds(
    cv: Splitter, X: MatrixLike, stratum: np.ndarray, weights: Weights
) -> Folds:
    # Values may have a lone zero, which leaves nothing to stratify by.
    if (np.bincount(stratum[weights.weight > 0]) == 1).any():
        stratum = np.zeros_like(stratum)
    folds = make_folds(cv, X, stratum, weights)
    if not folds.splits:
        raise ValueError(f"cv={cv!r} gave no fold with rows to predict.")
    return folds


def _read_fields(
    models: Mapping[str, BaseEstimator],
    X: MatrixLike,
    group_by: ColumnKey | Sequence[ColumnKey] | None,
    weight: np.ndarray,
) -> list[tuple[Field, np.ndarray]]:
    """Encode the fields for all the rows, before any time goes into the fits."""
    if group_by is not None:
        columns = read_named(X, group_by, "group_by")
        return encode_groups(columns, len(weight), weight) if columns else []
    fields = []
    for key in roles.default_fields(models, X, weight):
        # Only the user's estimator has to understand a column of lists or objects.
        with suppress(TypeError, ValueError):
            fields += encode_groups({str(key): get_column(X, key)}, len(weight), weight)
    return fields


def _judged(
    y: np.ndarray, logged: Weights, negative_rate: float, outcome: Outcome
) -> Sample:
    """Return the tested rows, weighted as the traffic was before any sampling."""
    sample = weigh(y, logged.weight, negative_rate, outcome)
    importance = logged.undo_sampling(y > 0, negative_rate).stated_importance
    return replace(sample, importance=importance, cluster=logged.cluster)


def _check_predictions(p: np.ndarray, name: str) -> np.ndarray:
    if (bad := ~np.isfinite(p) | (p < 0)).any():
        raise ValueError(
            f"models[{name!r}] predicted {p[bad][0]:g}, but predictions must be finite "
            "and not negative. A regressor needs a log link, or its output clipped."
        )
    return p


def _mean_by(row: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Average the values, or each column of them, over the repeats of each row."""
    sums = [np.bincount(row, column) for column in np.atleast_2d(values.T)]
    means = np.array(sums) / np.bincount(row)
    return np.asarray(means.T if values.ndim == 2 else means[0])
