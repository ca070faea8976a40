"""Look inside estimators that hold other estimators."""

import traceback
from collections.abc import Iterator
from inspect import isclass
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skcalib._base.external_score import ExternalScore
from skcalib._data.frames import ColumnKey, MatrixLike, arrow_text_columns


def unfreeze(estimator: BaseEstimator) -> Any:
    """Return what a ``FrozenEstimator`` holds, and any other estimator as it is."""
    while isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator
    return estimator


def is_fixed(estimator: object) -> bool:
    """Tell whether fitting would leave the estimator's scores as they are."""
    return isinstance(estimator, FrozenEstimator | ExternalScore)


def is_search(estimator: object) -> bool:
    """Tell a search over parameters, of scikit-learn or of another library."""
    return all(hasattr(estimator, key) for key in ("estimator", "refit", "error_score"))


def comes_from(estimator: object, library: str) -> bool:
    """Tell whether an object's class, or a base of it, belongs to a library."""
    return any(c.__module__.split(".")[0] == library for c in type(estimator).__mro__)


def real_steps(pipeline: Pipeline) -> list[Any]:
    """Return a Pipeline's steps, less those that are ``"passthrough"``."""
    return [step for _, step in pipeline.steps if hasattr(step, "fit")]


def members(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the estimators directly inside one, by their names in ``set_params``."""
    if is_fixed(estimator) or isclass(estimator):
        return {}
    found = {}
    has_params = hasattr(estimator, "get_params")
    for key, value in (estimator.get_params(deep=False) if has_params else {}).items():
        # Pipelines and their kin list their parts as (name, estimator, ...) tuples.
        for part in value if isinstance(value, list) else [(key, value)]:
            if isinstance(part, tuple) and part[1:] and hasattr(part[1], "fit"):
                found[part[0]] = part[1]
    return found


def walk(estimator: BaseEstimator) -> Iterator[Any]:
    """Yield an estimator and those nested in it, but none inside a frozen one."""
    yield estimator
    for member in members(estimator).values():
        yield from walk(member)


def end_step(estimator: BaseEstimator, end: int) -> Any:
    """Return the first (0) or last (-1) estimator within pipelines and searches."""
    if isinstance(estimator, Pipeline) and (steps := real_steps(estimator)):
        return end_step(steps[end], end)
    if is_search(estimator) and not isinstance(estimator, FrozenEstimator):
        return end_step(getattr(estimator, "best_estimator_", estimator.estimator), end)
    return estimator


def thawed_step(estimator: BaseEstimator, end: int) -> Any:
    """Do as :func:`end_step` does, and look inside frozen estimators too."""
    step = end_step(estimator, end)
    return step if unfreeze(step) is step else thawed_step(unfreeze(step), end)


def last_step(estimator: BaseEstimator, X: MatrixLike) -> tuple[Any, MatrixLike]:
    """Return the model inside frozen estimators, searches and pipelines, and its X."""
    model = unfreeze(estimator)
    if hasattr(model, "best_estimator_"):
        return last_step(model.best_estimator_, X)
    if isinstance(model, Pipeline):
        for step in real_steps(model)[:-1]:
            # A sampler has no transform, since it acts only in fit.
            X = step.transform(X) if hasattr(step, "transform") else X
        return last_step(model[-1], X)
    return model, X


def was_trained(estimator: BaseEstimator) -> bool:
    """Tell whether a classifier holds a fit that cloning it would erase."""
    model = end_step(estimator, -1)
    if is_fixed(model):
        return False
    if comes_from(model, "skcalib"):
        # A streaming calibrator has classes before it has seen a row.
        return "n_features_in_" in vars(model)
    classes = getattr(model, "classes_", None)
    return classes is not None and len(classes) > 0


def fitted_names(model: BaseEstimator, available: list[ColumnKey]) -> list[ColumnKey]:
    """Return the columns that a model was fitted on, spelt as the available ones."""
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        names = _booster_names(thawed_step(model, 0))
    # LightGBM records "a b" as "a_b".
    spelt: dict[ColumnKey, ColumnKey] = {
        str(name).replace(" ", "_"): name for name in available
    }
    spelt |= {name: name for name in available}
    return [spelt.get(name, name) for name in names]


def _booster_names(model: BaseEstimator) -> list[str]:
    """Return the columns of a CatBoost model, or of another library's Booster."""
    if comes_from(model, "lightgbm") and hasattr(model, "feature_name"):
        return list(model.feature_name())
    names = getattr(model, "feature_names_", getattr(model, "feature_names", None))
    names = [] if names is None else list(names)
    # CatBoost numbers the columns of an array.
    return [] if names == [str(i) for i in range(len(names))] else names


def check_input_is_safe(estimator: BaseEstimator, X: MatrixLike) -> None:
    """Refuse input on which LightGBM would abort the interpreter."""
    first = thawed_step(estimator, 0)
    if comes_from(first, "lightgbm") and (columns := arrow_text_columns(X)):
        raise TypeError(
            f"LightGBM cannot read the polars or pyarrow text columns {columns}. "
            "Encode them in a Pipeline before it, or list them in hide_columns."
        )


def enclosing_pipelines() -> Iterator[Pipeline]:
    """Yield each Pipeline that has a method on the call stack.

    scikit-learn tells a step nothing of the steps after it. Nor can the step mark its
    output for them, since most of them are not ours. The call stack is the one place
    that shows both.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").endswith(".pipeline"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, Pipeline):
                yield owner


def steps_before(step: object) -> Iterator[Any]:
    """Yield the steps that come before this one, in each Pipeline that is running."""
    for pipeline in enclosing_pipelines():
        steps = real_steps(pipeline)
        yield from steps[: next((i for i, s in enumerate(steps) if s is step), 0)]


def check_no_step_undoes(pipeline: Pipeline) -> None:
    """Refuse a Pipeline in which a model learns from rows that another reweighted.

    A step hands on its columns but not its weights, so the later model would fit the
    biased labels again.
    """
    weighter = None
    for step in real_steps(pipeline):
        reweighting = [p for p in walk(step) if getattr(type(p), "_reweights_rows", 0)]
        learns = hasattr(step, "predict") and not is_fixed(end_step(step, -1))
        if weighter and learns and weighter not in map(type, reweighting):
            name, later = weighter.__name__, type(step).__name__
            raise ValueError(
                f"{later} comes after {name} in a Pipeline, where it would get no "
                f"weights and undo the correction. Put the whole Pipeline inside: "
                f"{name}(make_pipeline(...)) weights every step."
            )
        weighter = type(reweighting[0]) if reweighting else weighter
