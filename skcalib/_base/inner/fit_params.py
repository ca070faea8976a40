"""What the user's fit parameters mean: per-row values, validation sets and offsets."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from skcalib._data.frames import MatrixLike, take_rows

#: The names of a validation set's table and labels, where they are given apart.
VALIDATION_PAIRS = {"X_val": "y_val", "eval_X": "eval_y"}
#: All that describes a validation set, in scikit-learn, LightGBM, XGBoost or CatBoost.
VALIDATION = {
    *VALIDATION_PAIRS,
    *VALIDATION_PAIRS.values(),
    "eval_set",
    "eval_names",
    "eval_class_weight",
    "eval_sample_weight",
    "sample_weight_eval_set",
    "sample_weight_val",
}
#: A booster learns what is left beside these, and leaves them out when it predicts.
OFFSETS = {"init_score", "base_margin", "baseline"}
#: What wrappers hand to the estimators inside them, with no need for a request.
UNROUTED = {*VALIDATION, "groups", "soft_target", "observed_label"}


def base_name(key: str) -> str:
    """Return a fit parameter's name without the Pipeline steps that it addresses."""
    return key.rpartition("__")[2]


def take_params(
    params: Mapping[str, Any], rows: np.ndarray, n_rows: int
) -> dict[str, Any]:
    """Slice the fit parameters that have one entry for each row."""

    def per_row(key: str, value: Any) -> bool:
        if base_name(key) in VALIDATION:
            return False
        if hasattr(value, "shape"):
            return tuple(value.shape[:1]) == (n_rows,)
        return isinstance(value, list | tuple) and len(value) == n_rows

    return {k: take_rows(v, rows) if per_row(k, v) else v for k, v in params.items()}


def validation_tables(params: Mapping[str, Any]) -> list[MatrixLike]:
    """Return the table of each validation set among the parameters."""
    tables: list[MatrixLike] = []
    map_validation(params, tables.append)
    return tables


def map_validation(
    params: Mapping[str, Any],
    on_table: Callable[[MatrixLike], MatrixLike | None] = lambda X: X,
    on_labels: Callable[[Any], Any] = lambda y: y,
) -> dict[str, Any]:
    """Return the parameters, with a function applied to each validation set."""

    def on_pair(pair: Any) -> Any:
        # CatBoost also takes a Pool, whose columns cannot be changed.
        if not isinstance(pair, tuple | list):
            return pair
        return on_table(pair[0]), on_labels(pair[1])

    def convert(name: str, value: Any) -> Any:
        if name == "eval_set":
            several = isinstance(value, list) or (
                isinstance(value, tuple) and isinstance(value[0], tuple)
            )
            return list(map(on_pair, value)) if several else on_pair(value)
        for names in VALIDATION_PAIRS.items():
            if name in names and value is not None:
                apply = on_table if name == names[0] else on_labels
                several = isinstance(value, tuple)
                return tuple(map(apply, value)) if several else apply(value)
        return value

    return {key: convert(base_name(key), value) for key, value in params.items()}


def replace_validation(
    params: Mapping[str, Any], X: MatrixLike, y: np.ndarray
) -> dict[str, Any]:
    """Return the parameters with another validation set, under the same names."""
    forms: dict[str, Any] = {"eval_set": [(X, y)]}
    for table, labels in VALIDATION_PAIRS.items():
        forms |= {table: X, labels: y}
    given = {base_name(key) for key, value in params.items() if value is not None}
    kept = {k: v for k, v in params.items() if base_name(k) not in VALIDATION}
    return kept | {name: value for name, value in forms.items() if name in given}


def refuse_offsets(params: Mapping[str, Any]) -> None:
    """Refuse an offset, since the model's predictions would leave it out."""
    for key, value in params.items():
        if base_name(key) in OFFSETS and value is not None:
            raise ValueError(
                f"{key} is an offset that the classifier leaves out when it predicts, "
                "so its scores would be wrong. Fit it yourself, and pass a "
                "ScoreFunction(function, kind='logit') that adds the offset."
            )


def requested(estimator: BaseEstimator, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters for an estimator's ``fit``: with routing, its requests."""
    routed = {k: v for k, v in params.items() if base_name(k) not in UNROUTED}
    if not routed or not uses_routing(estimator):
        return dict(params)
    mapping = MethodMapping().add(caller="fit", callee="fit")
    router = MetadataRouter(owner="skcalib").add(
        inner=estimator, method_mapping=mapping
    )
    others = {key: value for key, value in params.items() if key not in routed}
    return others | dict(router.route_params(caller="fit", params=routed).inner.fit)


def consumed(estimator: BaseEstimator, params: Mapping[str, Any]) -> dict[str, Any]:
    """With routing on, leave out the parameters that an estimator has not asked for."""
    if not params or not uses_routing(estimator):
        return dict(params)
    asked = get_routing_for_object(estimator).consumes("fit", list(params))
    return {k: v for k, v in params.items() if k in asked or base_name(k) in UNROUTED}


def uses_routing(estimator: BaseEstimator) -> bool:
    """Tell whether routing is on, and the estimator knows of it. CatBoost does not."""
    routing = get_config()["enable_metadata_routing"]
    return routing and hasattr(estimator, "get_metadata_routing")


def declines(estimator: BaseEstimator, name: str) -> bool:
    """Tell whether ``set_fit_request`` said no to a parameter, or named another."""
    if not isinstance(estimator, BaseEstimator):
        return False
    # The base class gives the estimator's own requests, and not those of its parts.
    requests = BaseEstimator.get_metadata_routing(estimator).fit.requests
    return requests.get(name) not in (None, True, name)
