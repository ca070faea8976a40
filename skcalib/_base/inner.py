"""Fit and query the estimator inside a wrapper."""

from collections.abc import Iterator, Mapping
from inspect import Parameter, isclass, signature
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from skcalib._base.score_column import LARGEST_LOGIT, ScoreColumn
from skcalib._core.link import to_log, to_logit
from skcalib._core.resample import weighted_resample
from skcalib._frames.tables import Table, arrow_text_columns, take_rows
from skcalib._frames.vectors import refuse_rows


def unfreeze(estimator: Any) -> Any:
    """Return what a ``FrozenEstimator`` holds, and any other estimator as it is."""
    while isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator
    return estimator


def last_step(estimator: Any, X: Table) -> tuple[Any, Table]:
    """Return the model inside frozen estimators, searches and pipelines, and its X."""
    model = unfreeze(estimator)
    if hasattr(model, "best_estimator_"):
        return last_step(model.best_estimator_, X)
    if isinstance(model, Pipeline):
        return last_step(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return model, X


def is_fixed(estimator: Any) -> bool:
    """Tell whether fitting would leave the estimator's scores as they are."""
    return isinstance(estimator, FrozenEstimator | ScoreColumn)


def _steps(pipeline: Pipeline) -> list[tuple[str, Any]]:
    return [(name, step) for name, step in pipeline.steps if hasattr(step, "fit")]


def walk(estimator: Any) -> Iterator[Any]:
    """Yield an estimator and those nested in it, but none inside a frozen one."""
    yield estimator
    if (
        is_fixed(estimator)
        or isclass(estimator)
        or not hasattr(estimator, "get_params")
    ):
        return
    for value in estimator.get_params(deep=False).values():
        # Pipelines and their kin list their parts as (name, estimator, ...) tuples.
        parts = value if isinstance(value, list) else [(None, value)]
        for part in parts:
            if isinstance(part, tuple) and part[1:] and hasattr(part[1], "fit"):
                yield from walk(part[1])


def fitted_names(model: Any, available: list[Any]) -> list[Any]:
    """Return the columns that a model was fitted on, spelt as the available ones."""
    # LightGBM records "a b" as "a_b".
    spelt = {str(name).replace(" ", "_"): name for name in available}
    spelt |= {name: name for name in available}
    return [spelt.get(name, name) for name in getattr(model, "feature_names_in_", [])]


def _is_search(estimator: Any) -> bool:
    return hasattr(estimator, "refit") and hasattr(estimator, "estimator")


def _searches_pipeline(model: Any) -> bool:
    return any(
        _is_search(part)
        and isinstance(part.estimator, Pipeline)
        and not callable(part.scoring)
        for part in walk(model)
    )


def _consumers(estimator: Any, name: str, prefix: str = "") -> dict[str, Any]:
    """Find who takes the fit parameter ``name``, by their keys without routing."""
    if isinstance(estimator, Pipeline):
        return {
            key: consumer
            for label, step in _steps(estimator)
            for key, consumer in _consumers(step, name, f"{prefix}{label}__").items()
        }
    if isinstance(estimator, FrozenEstimator):
        return {}
    if _is_search(estimator):
        return _consumers(estimator.estimator, name, prefix)
    takes = has_fit_parameter(estimator, name) or _forwards(estimator, name)
    return {prefix + name: estimator} if takes else {}


def _forwards(estimator: Any, name: str) -> bool:
    """Tell whether an ensemble passes weights on to its members in ``**params``."""
    kinds = [p.kind for p in signature(estimator.fit).parameters.values()]
    return (
        name == "sample_weight"
        and Parameter.VAR_KEYWORD in kinds
        and isinstance(estimator, ClassifierMixin)
        and any(has_fit_parameter(part, name) for part in walk(estimator))
    )


def accepts_weights(estimator: Any) -> bool:
    """Tell whether sample weights can reach the classifier at the estimator's end."""
    if is_fixed(estimator):
        return True
    if isinstance(estimator, Pipeline):
        return accepts_weights(estimator.steps[-1][1])
    if _is_search(estimator):
        return accepts_weights(estimator.estimator)
    return bool(_consumers(estimator, "sample_weight"))


def _request(estimator: Any, name: str) -> bool:
    """With routing on, request ``name`` wherever the user has not decided."""
    for part in walk(estimator):
        if isinstance(part, FrozenEstimator):
            continue
        if (
            name == "sample_weight"
            and _is_search(part)
            and isinstance(part.scoring, str)
        ):
            part.scoring = get_scorer(part.scoring).set_score_request(
                sample_weight=True
            )
        for method in ("fit", "score"):
            requests = getattr(get_routing_for_object(part), method, None)
            if getattr(requests, "requests", {}).get(name, False) is None:
                getattr(part, f"set_{method}_request")(**{name: True})
    return bool(get_routing_for_object(estimator).consumes("fit", [name]))


def _address(estimator: Any, name: str, value: np.ndarray | None) -> dict[str, Any]:
    """Return the fit parameters that deliver ``value`` to all that can use it."""
    if value is None:
        return {}
    if not get_config()["enable_metadata_routing"]:
        return dict.fromkeys(_consumers(estimator, name), value)
    direct = has_fit_parameter(estimator, name)
    return {name: value} if _request(estimator, name) or direct else {}


def check_input_is_safe(estimator: Any, X: Table) -> None:
    """Refuse input on which LightGBM would abort the interpreter."""
    first = unfreeze(estimator)
    while isinstance(first, Pipeline) or _is_search(first):
        first = unfreeze(first.estimator if _is_search(first) else _steps(first)[0][1])
    is_lightgbm = any(c.__module__.startswith("lightgbm") for c in type(first).__mro__)
    if is_lightgbm and (columns := arrow_text_columns(X)):
        raise TypeError(
            f"LightGBM cannot read the polars or pyarrow text columns {columns}. "
            "Encode them in a Pipeline before it, or list them in hide_columns."
        )


def take_params(
    params: Mapping[str, Any], rows: np.ndarray, n_rows: int
) -> dict[str, Any]:
    """Slice the fit parameters that have one entry for each row."""

    def per_row(value: Any) -> bool:
        if hasattr(value, "shape"):
            return tuple(value.shape[:1]) == (n_rows,)
        return isinstance(value, list | tuple) and len(value) == n_rows

    return {k: take_rows(v, rows) if per_row(v) else v for k, v in params.items()}


def fit_clone(
    estimator: Any,
    X: Table,
    y: np.ndarray,
    sample_weight: np.ndarray | None = None,
    importance: np.ndarray | None = None,
    **params: Any,
) -> Any:
    """Fit a clone, with the weights delivered whether routing is on or off.

    ``importance`` is the factor of each weight that comes from reweighting and not
    from repeated rows. It goes to the nested estimators that take it. With it,
    a classifier that takes no weights is fitted on a weighted resample.
    """
    check_input_is_safe(estimator, X)
    if isinstance(estimator, FrozenEstimator):
        return estimator
    if sample_weight is not None and not accepts_weights(estimator):
        if importance is None:
            raise TypeError(
                f"sample_weight was given, but {estimator!r} takes none. Choose a "
                "classifier that does, or pass a fitted one in a FrozenEstimator."
            )
        rows = weighted_resample(sample_weight)
        params = take_params(params, rows, len(y))
        return fit_clone(estimator, take_rows(X, rows), y[rows], **params)
    model = clone(estimator)
    # Without routing, a search over a Pipeline would score its folds unweighted.
    searched = sample_weight is not None and not params and _searches_pipeline(model)
    with config_context(enable_metadata_routing=searched or None):
        weights = _address(model, "sample_weight", sample_weight)
        weights |= _address(model, "importance", importance)
        model.fit(X, y, **(weights | params))
    return model


def check_scorer(estimator: Any) -> None:
    """Require an estimator that can give scores."""
    if (
        isclass(estimator)
        or not hasattr(estimator, "fit")
        or not (
            hasattr(estimator, "predict_proba")
            or hasattr(estimator, "decision_function")
        )
    ):
        raise TypeError(
            "estimator must be a classifier with predict_proba or decision_function, "
            f"got {estimator!r}. For a logged score, pass ScoreColumn(column)."
        )


def predict_logits(model: Any, X: Table, positive: int = 1) -> np.ndarray:
    """Return a fitted classifier's finite logits.

    Two classes give shape (n,), for the class at ``positive`` in ``classes_``.
    More give (n, n_classes). Probabilities are preferred to a decision function.
    """
    check_input_is_safe(model, X)
    inner, scored = unfreeze(model), 1
    if isinstance(inner, ScoreColumn):
        z, scored = inner._logits(X), inner._positive_index(strict=False)
    elif hasattr(model, "predict_proba"):
        proba = np.asarray(model.predict_proba(X), dtype=np.float64)
        if proba.ndim != 2 or proba.shape[1] < 2:
            raise ValueError(
                f"predict_proba of {inner!r} returned shape {proba.shape}. It must "
                "return one column for each class, and there must be two or more."
            )
        if proba.shape[1] == 2:
            z, scored = to_logit(proba[:, [positive]].clip(0, 1)), positive
        else:
            z = to_log(proba.clip(0, 1))
    else:
        z = np.asarray(model.decision_function(X), dtype=np.float64)
        z = z.reshape(len(z), -1).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
    if not isinstance(inner, ScoreColumn):
        total = z.sum(axis=1)
        refuse_rows(np.isnan(total), total, "The estimator's score", "Check its input.")
    if z.shape[1] > 2:
        return z
    if z.shape[1] == 2:
        return z[:, positive] - z[:, 1 - positive]
    return z[:, 0] if scored == positive else -z[:, 0]
