"""Take a classifier's place inside a search or an ensemble while that is fitted."""

from collections.abc import Callable, Sequence
from copy import copy
from inspect import signature
from typing import Any, Self

from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import accuracy_score
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest

from skcalib._base.inner.nesting import last_step
from skcalib._base.inner.rows import PER_ROW
from skcalib._data.frames import MatrixLike, VectorLike


class StandIn:
    """Behave as ``wrapped``, but with a ``fit`` that takes weights and soft targets.

    Its owner clones it, sets its parameters and slices its fit parameters as for any
    classifier, and needs to know nothing of what it holds.
    """

    def __init__(
        self,
        wrapped: BaseEstimator,
        fit_clone: Callable[..., Any],
        requests: Sequence[str] = (),
    ) -> None:
        self.wrapped = wrapped
        self.fit_clone = fit_clone
        self.requests = requests
        # The owner may be fitted with routing in another state than the user's.
        self.routing = get_config()["enable_metadata_routing"]

    def fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        unscored_weight: VectorLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit. A search keeps ``unscored_weight`` from its scorers."""
        weight = unscored_weight if sample_weight is None else sample_weight
        with config_context(enable_metadata_routing=self.routing):
            self.wrapped = self.fit_clone(self.wrapped, X, y, weight, **params)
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
