"""Train a clone of any classifier, so that weights and soft targets reach its loss.

Metadata routing cannot do this: CatBoost and AdaBoost do not support it, and it does
not follow rows through a sampler. So each kind of container is opened here, the same
way whether routing is on or off:

- a Pipeline's steps are fitted one by one;
- in a search or an ensemble, a :class:`StandIn` takes each classifier's place and
  calls :func:`fit_clone` again;
- a plain classifier gets the weights as an argument.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from inspect import Parameter, signature
from typing import Any, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import check_memory, has_fit_parameter

from skcalib._base.inner.catboost_soft import use_cross_entropy
from skcalib._base.inner.fit_params import (
    UNROUTED,
    base_name,
    consumed,
    declines,
    map_validation,
    refuse_offsets,
    requested,
    uses_routing,
    validation_tables,
)
from skcalib._base.inner.nesting import (
    check_input_is_safe,
    check_no_step_undoes,
    comes_from,
    end_step,
    is_fixed,
    is_search,
    last_step,
    members,
    walk,
)
from skcalib._base.inner.rows import PER_ROW, TrainingRows
from skcalib._data.frames import MatrixLike, VectorLike, as_matrix_like


def fit_clone(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: np.ndarray,
    sample_weight: np.ndarray | None = None,
    importance: np.ndarray | None = None,
    **params: Any,
) -> Any:
    """Fit a clone, with the weights delivered whether routing is on or off.

    ``importance`` is the factor of each weight that comes from reweighting and not
    from repeated rows. It goes to the nested estimators that take it. With it,
    a classifier that takes no weights is fitted on a weighted resample. ``params``
    may hold the other arrays of :class:`TrainingRows`.
    """
    refuse_offsets(params)
    targets = {name: params.pop(name) for name in PER_ROW if name in params}
    rows = TrainingRows(X, y, params, sample_weight, importance, **targets)
    return _fit(clone(estimator), rows)


def _fit(model: BaseEstimator, rows: TrainingRows) -> Any:
    check_input_is_safe(model, rows.X)
    if isinstance(model, FrozenEstimator):
        return model
    if not rows.per_row() and not validation_tables(rows.params):
        model.fit(rows.X, rows.y, **requested(model, rows.params))
    elif isinstance(model, Pipeline):
        _fit_pipeline(model, rows)
    elif is_search(model):
        _fit_search(model, rows)
    else:
        _fit_classifier(model, rows)
    return model


def _fit_pipeline(
    pipeline: Pipeline, rows: TrainingRows, *, is_transformer: bool = False
) -> TrainingRows:
    """Fit the steps in place, and return the rows as the last transformer left them."""
    check_no_step_undoes(pipeline)
    fit_step = check_memory(pipeline.memory).cache(_fit_step)
    prefixes = tuple(f"{name}__" for name, _ in pipeline.steps)
    pipeline.steps = list(pipeline.steps)
    for index, (name, step) in enumerate(pipeline.steps):
        if not hasattr(step, "fit"):
            continue
        if index == len(pipeline.steps) - 1 and not is_transformer:
            shared = {
                k: v for k, v in rows.params.items() if not k.startswith(prefixes)
            }
            _fit(step, replace(rows, params=shared | _addressed(rows.params, name)))
            break
        step, rows = fit_step(step, name, rows)
        pipeline.steps[index] = name, step
        if hasattr(step, "transform"):
            # What names a step is in that step's terms already, as in scikit-learn.
            shared = {k: v for k, v in rows.params.items() if "__" not in k}
            moved = map_validation(shared, step.transform)
            for key in set(pipeline.transform_input or ()) & set(shared) - UNROUTED:
                moved[key] = step.transform(shared[key])
            rows = replace(rows, params=rows.params | moved)
    return rows


def _addressed(params: dict[str, Any], step: str) -> dict[str, Any]:
    prefix = f"{step}__"
    return {
        k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)
    }


def _fit_step(
    step: BaseEstimator, name: str, rows: TrainingRows
) -> tuple[Any, TrainingRows]:
    """Fit a transformer or a sampler, and return it with the rows that it passes on."""
    params = _addressed(rows.params, name)
    if isinstance(step, Pipeline):
        own = replace(rows, params=params)
        return step, replace(rows, X=_fit_pipeline(step, own, is_transformer=True).X)
    routed = {}
    if uses_routing(step):
        offered = {k: v for k, v in rows.params.items() if base_name(k) not in UNROUTED}
        routed = requested(step, consumed(step, offered | _weights(rows)))
    if hasattr(step, "fit_resample"):
        return step, _resample(step, rows, params | routed)
    params, y = _weights(rows, step) | params | routed, rows.observed().y
    # Routing is on only where it has work to do. Some steps fail under it otherwise.
    with config_context(enable_metadata_routing=bool(routed)):
        if hasattr(step, "fit_transform"):
            X = step.fit_transform(rows.X, y, **params)
        else:
            X = step.fit(rows.X, y, **params).transform(rows.X)
    return step, replace(rows, X=as_matrix_like(X))


def _resample(
    sampler: BaseEstimator, rows: TrainingRows, params: dict[str, Any]
) -> TrainingRows:
    """Apply a sampler of imbalanced-learn, keeping each weight with its row."""
    X, _ = sampler.fit_resample(rows.X, rows.observed().y, **params)
    if hasattr(sampler, "sample_indices_"):
        return replace(rows.take(sampler.sample_indices_), X=X)
    # A row that the sampler makes up has no weight, so the weights are applied first.
    rows = rows.hard().resampled()
    X, y = sampler.fit_resample(rows.X, rows.y, **params)
    return TrainingRows(X, np.asarray(y), rows.params)


def _fit_search(search: BaseEstimator, rows: TrainingRows) -> None:
    """Without routing, a search gives ``sample_weight`` to its fits and its scorers."""
    params = rows.per_row() | rows.params
    if "sample_weight" in params and _scores_unweighted(search.scoring):
        params["unscored_weight"] = params.pop("sample_weight")
    search.estimator = StandIn(search.estimator)
    with config_context(enable_metadata_routing=False):
        search.fit(rows.X, rows.y, **params)
    remove_stand_ins(search)


def _scores_unweighted(scoring: Any) -> bool:
    """Tell whether ``set_score_request`` said no to weights, for every scorer."""
    scorers = scoring.values() if isinstance(scoring, dict) else [scoring]
    requests = [get_routing_for_object(scorer).score.requests for scorer in scorers]
    return all(request.get("sample_weight") is False for request in requests)


def _fit_classifier(model: BaseEstimator, rows: TrainingRows) -> None:
    """Fit a plain classifier, an ensemble or one of the package's own wrappers."""
    if declines(model, "sample_weight"):
        rows = replace(rows.hard(), sample_weight=None, importance=None)
    rows = _choose_target(model, rows)
    if rows.sample_weight is not None and not _takes_weights(model):
        if rows.importance is None:
            raise TypeError(
                f"sample_weight was given, but {model!r} takes none. Choose an "
                "estimator that does, or pass a fitted one in a FrozenEstimator."
            )
        rows = rows.resampled()
    params = requested(model, rows.params)
    targets = {k: v for k, v in rows.per_row().items() if k not in _weights(rows)}
    given = _weights(rows, model) | targets
    if comes_from(model, "skcalib"):
        model.fit(rows.X, rows.y, **(given | params))
        return
    # An ensemble with no sample_weight of its own passes it on only by routing. Some
    # that have one, such as AdaBoost, refuse weights while routing is on.
    inside = _learners_in(model)
    routes = bool(inside) and not has_fit_parameter(model, "sample_weight")
    if routes and rows.sample_weight is not None:
        given["sample_weight"] = rows.sample_weight
    routes = routes or (uses_routing(model) and bool(params.keys() - UNROUTED))
    stand_ins = {
        name: StandIn(member, list(consumed(member, params)))
        for name, member in inside.items()
        if routes or targets or not has_fit_parameter(member, "sample_weight")
        if _takes_weights(member) or targets
    }
    if stand_ins:
        model.set_params(**stand_ins)
    with config_context(enable_metadata_routing=routes):
        model.fit(rows.X, rows.y, **(given | params))
    if stand_ins:
        remove_stand_ins(model)


def _choose_target(model: BaseEstimator, rows: TrainingRows) -> TrainingRows:
    """Put a soft target in the form that loses least for this classifier.

    A weighted pair of rows is exact for a loss. But it blinds whatever counts labels
    and ignores weights: CatBoost, or a target encoder in a Pipeline. So the target is
    handed down to those. Where that is impossible, each row keeps its drawn label.
    """
    if comes_from(model, "catboost"):
        return use_cross_entropy(model, rows)
    if not any(
        isinstance(p, Pipeline) or comes_from(p, "catboost") for p in walk(model)
    ):
        return rows.twinned()
    hands_down = isinstance(model, VotingClassifier | CalibratedClassifierCV)
    if hands_down or getattr(model, "_hands_down_soft_target", False):
        return rows
    return rows.hard()


def _learners_in(model: BaseEstimator) -> dict[str, Any]:
    """Return the classifiers that a model fits, or a regressor's regressors."""
    of_values = hasattr(model, "__sklearn_tags__") and is_regressor(model)
    is_learner = is_regressor if of_values else is_classifier
    return {
        name: member
        for name, member in members(model).items()
        if hasattr(member, "__sklearn_tags__") and is_learner(member)
        if not is_fixed(member)
    }


def _takes_weights(estimator: BaseEstimator) -> bool:
    """Tell whether sample weights can reach the classifier at the estimator's end."""
    model = end_step(estimator, -1)
    if is_fixed(model) or has_fit_parameter(model, "sample_weight"):
        return True
    kinds = [parameter.kind for parameter in signature(model.fit).parameters.values()]
    inside = _learners_in(model).values()
    forwards = Parameter.VAR_KEYWORD in kinds and bool(inside)
    return forwards and all(map(_takes_weights, inside))


def _weights(rows: TrainingRows, estimator: Any = None) -> dict[str, np.ndarray]:
    """Return the rows' weights, or those of them that an estimator's ``fit`` takes."""
    return {
        name: values
        for name in ("sample_weight", "importance")
        if (values := getattr(rows, name)) is not None
        if estimator is None
        or (has_fit_parameter(estimator, name) and not declines(estimator, name))
    }


class StandIn:
    """Behave as ``wrapped``, but with a ``fit`` that takes weights and soft targets.

    Its owner clones it, sets its parameters and slices its fit parameters as for any
    classifier, and needs to know nothing of what it holds.
    """

    def __init__(self, wrapped: BaseEstimator, requests: Sequence[str] = ()) -> None:
        self.wrapped = wrapped
        self.requests = requests
        # The owner may be fitted with routing in another state than the user's.
        self.routing = get_config()["enable_metadata_routing"]

    def fit(
        self,
        X: MatrixLike,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        unscored_weight: np.ndarray | None = None,
        **params: Any,
    ) -> Self:
        """Fit. A search keeps ``unscored_weight`` from its scorers."""
        weight = unscored_weight if sample_weight is None else sample_weight
        with config_context(enable_metadata_routing=self.routing):
            self.wrapped = fit_clone(self.wrapped, X, y, weight, **params)
        return self

    def score(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> float:
        """Return the classifier's own score, weighted even where it takes none."""
        model, X = last_step(self.wrapped, X)
        if sample_weight is None:
            return float(model.score(X, y))
        if "sample_weight" in signature(model.score).parameters:
            return float(model.score(X, y, sample_weight=sample_weight))
        return float(accuracy_score(y, model.predict(X), sample_weight=sample_weight))

    def set_params(self, **params: Any) -> Self:
        self.wrapped = self.wrapped.set_params(**params)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        for name in (*PER_ROW, *self.requests):
            request.fit.add_request(param=name, alias=True)
        return request

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "wrapped" not in vars(self):
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __getitem__(self, key: Any) -> Any:
        return self.wrapped[key]

    def __repr__(self) -> str:
        return repr(self.wrapped)

    def __sklearn_clone__(self) -> Self:
        twin = copy(self)
        twin.wrapped = clone(self.wrapped)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return any(hasattr(self.wrapped, a) for a in ("classes_", "n_features_in_"))

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.wrapped)


def remove_stand_ins(model: BaseEstimator) -> None:
    """Put the classifiers back in a fitted search's or ensemble's attributes."""

    def restore(value: Any) -> Any:
        if isinstance(value, StandIn):
            return value.wrapped
        if type(value) in (list, tuple):
            return type(value)(map(restore, value))
        if isinstance(value, Bunch):
            return Bunch(**{key: restore(item) for key, item in value.items()})
        return value

    vars(model).update({key: restore(value) for key, value in vars(model).items()})
