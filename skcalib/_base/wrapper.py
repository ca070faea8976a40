"""What every estimator that wraps another has in common."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import isclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)

from skcalib._base.classifier import BaseClassifier
from skcalib._base.external_score import ExternalScore
from skcalib._base.folds import splits_by_group
from skcalib._base.inner.fit_params import (
    UNROUTED,
    base_name,
    map_validation,
    uses_routing,
)
from skcalib._base.inner.nesting import (
    fitted_names,
    is_fixed,
    thawed_step,
    unfreeze,
    was_trained,
)
from skcalib._base.inner.scores import check_scorer
from skcalib._base.scores import ScoreColumn, ScoreFunction
from skcalib._data.columns import get_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    as_matrix_like,
    column_names,
    is_frame,
    resolve_column,
    select_columns,
)
from skcalib._data.identity import blank_leaking_weights
from skcalib._data.weights import Weights

# A type checker needs to know the class that a mixin will be mixed into.
if TYPE_CHECKING:
    _Classifier = BaseClassifier
else:
    _Classifier = object


class WrapperMixin(MetaEstimatorMixin):
    """Hand ``X``, less some columns, to an inner ``estimator`` of any kind."""

    #: Whether it weights rows itself, which a calibrator around it would undo.
    _reweights_rows = False
    #: Whether it takes the labels to be incomplete, which no weights make up for.
    _corrects_labels = False
    #: Whether it fits its estimator to the labels as given, be they soft ones.
    _hands_down_soft_target = False

    estimator: Any
    hide_columns: Sequence[ColumnKey]

    def _hidden_columns(self) -> list[ColumnKey]:
        """Return the columns that the inner estimator must not see."""
        return as_column_list(self.hide_columns, "hide_columns")

    def _check_weights(
        self,
        X: MatrixLike,
        sample_weight: VectorLike | None,
        importance: VectorLike | None,
        groups: VectorLike | None,
    ) -> Weights:
        """Check the weights of a fit, and find its clusters."""
        name: ColumnKey = "groups"
        for name in self._cluster_columns():
            groups = get_column(X, name)
        return Weights.check(X.shape[0], sample_weight, importance, groups, name)

    def _cluster_columns(self) -> list[ColumnKey]:
        """Return ``cluster_column`` as a list, which is empty if there is none."""
        return self._lone_column("cluster_column")

    def _lone_column(self, parameter: str) -> list[ColumnKey]:
        keys = as_column_list(getattr(self, parameter, None), parameter)
        if len(keys) > 1:
            raise TypeError(f"{parameter}={keys!r} must name one column.")
        return keys

    def _columns_read(self, X: MatrixLike) -> MatrixLike:
        """Return the part of ``X`` on which a prediction can depend."""
        return X

    def _check_estimator_state(self) -> None:
        """Warn of a fitted estimator that is about to be fitted again."""
        if was_trained(self.estimator):
            warnings.warn(
                f"{type(self).__name__} got a fitted {type(self.estimator).__name__}, "
                "and will fit a clone of it from scratch. To use it as it is, wrap it "
                "in sklearn.frozen.FrozenEstimator. To refit it, pass its clone().",
                stacklevel=5,
            )

    def _start_wrapping(
        self, X: MatrixLike, target: np.ndarray, weight: np.ndarray
    ) -> MatrixLike:
        """Record which columns the estimator gets, and return ``X`` for its fit."""
        hidden = {resolve_column(X, key) for key in self._hidden_columns()}
        self._inner_columns_ = None
        if hidden or is_frame(X):
            visible = [name for name in column_names(X) if name not in hidden]
            self._inner_columns_ = self._choose_inner_columns(visible)
        if is_fixed(self.estimator):
            return X
        return blank_leaking_weights(X, weight, target, hidden)

    def _choose_inner_columns(self, visible: list[ColumnKey]) -> list[ColumnKey]:
        """Give a frozen model the columns that it was fitted on, in its own order."""
        inner = unfreeze(self.estimator)
        if not isinstance(self.estimator, FrozenEstimator):
            return visible
        wanted = fitted_names(inner, visible)
        missing = [name for name in wanted if name not in visible]
        if len(missing) == len(wanted):
            return visible
        if missing and not reads_by_name(inner):
            raise ValueError(
                f"The model inside {type(self).__name__} was fitted on the columns "
                f"{missing}, which X lacks or which are hidden from it. Add them, or "
                "take them off hide_columns."
            )
        return visible if missing else wanted

    def _inner_input(self, X: MatrixLike) -> MatrixLike:
        """Return the columns that the inner estimator saw at fit, in that order."""
        wanted = self._inner_columns_
        if wanted is None:
            return X
        if not is_frame(X):
            names = list(getattr(self, "feature_names_in_", column_names(X)))
            at = {name: i for i, name in enumerate(names)}
            return select_columns(X, [at.get(name, name) for name in wanted])
        inner = unfreeze(self.estimator)
        by_position = isinstance(inner, ScoreColumn) and any(
            key not in wanted for key in inner._columns()
        )
        if reads_by_name(inner) and not by_position:
            present = set(column_names(X))
            return select_columns(X, [name for name in wanted if name in present])
        return select_columns(X, [resolve_column(X, name) for name in wanted])

    def _renumbering(self) -> list[ColumnKey] | None:
        """Return our key for each position that the inner model reads, if they differ.

        Hiding some columns of an array renumbers the others. Those of a frame keep
        their labels, and where these are integers only the inner model's record of
        them tells the two cases apart.
        """
        visible = vars(self).get("_inner_columns_")
        if not visible or not all(isinstance(key, Integral) for key in visible):
            return None
        inner = thawed_step(self.estimator_, 0)
        seen = []
        if isinstance(inner, WrapperMixin) and vars(inner).get("_inner_columns_"):
            seen = [*vars(inner)["_inner_columns_"], *inner._hidden_columns()]
        return None if set(visible) <= set(seen) else list(visible)

    def _route(self, params: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """Split fit parameters into the inner estimator's and the splitter's groups."""
        params = map_validation(params, self._validation_input)
        groups = params.pop("groups", None) if hasattr(self, "cv") else None
        routed = {k: v for k, v in params.items() if base_name(k) not in UNROUTED}
        if routed and uses_routing(self.estimator):
            # This refuses what nothing requested. Delivery is up to fit_clone.
            process_routing(self, "fit", **routed)
        if groups is not None and splits_by_group(self.estimator):
            params["groups"] = groups
        return params, groups

    def _validation_input(self, X: MatrixLike) -> MatrixLike:
        """Hide columns from a validation set, unless it is without them already."""
        wanted = self._inner_columns_
        if wanted is None or len(getattr(X, "shape", ())) != 2:
            return X
        if is_frame(X):
            has_all = set(wanted) <= set(column_names(X))
        else:
            has_all = X.shape[1] == self.n_features_in_
        return self._inner_input(as_matrix_like(X)) if has_all else X

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe where metadata goes: to the inner estimator and the splitter.

        Returns
        -------
        MetadataRouter
            The routing of this wrapper.
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        fit = MethodMapping().add(caller="fit", callee="fit")
        # AdaBoost refuses to describe its routing, but gets its weights all the same.
        with suppress(NotImplementedError):
            router.add(estimator=self.estimator, method_mapping=fit)
        if hasattr(getattr(self, "cv", None), "get_metadata_routing"):
            split = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=self.cv, method_mapping=split)
        return router

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if inner := self._inner_tags():
            tags.input_tags.sparse = inner.input_tags.sparse
            tags.input_tags.allow_nan = inner.input_tags.allow_nan
        return tags

    def _inner_tags(self) -> Tags | None:
        if hasattr(self.estimator, "__sklearn_tags__") and not isclass(self.estimator):
            return get_tags(self.estimator)
        return None


class ClassifierWrapperMixin(WrapperMixin, _Classifier):
    """Make a :class:`BaseClassifier` the wrapper of another classifier."""

    #: Whether it takes more than two classes, where its estimator does.
    _multiclass = False

    def _known_classes(self, seen: np.ndarray) -> np.ndarray:
        inner = unfreeze(self.estimator)
        if isinstance(inner, ExternalScore):
            return inner._known_classes(seen)
        if isinstance(self.estimator, FrozenEstimator):
            self.estimator.fit(None, None)  # Raises if what it holds is not fitted.
            return np.sort(getattr(inner, "classes_", seen))
        return seen

    def _start_fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None,
        *,
        min_classes: int = 2,
    ) -> tuple[MatrixLike, np.ndarray, np.ndarray]:
        check_scorer(self.estimator)
        self._check_estimator_state()
        X, target, weight = super()._start_fit(
            X, y, sample_weight, min_classes=min_classes
        )
        return self._start_wrapping(X, target, weight), target, weight

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), self._inner_tags()
        tags.classifier_tags.multi_class = self._multiclass
        binary = (
            inner and inner.classifier_tags and not inner.classifier_tags.multi_class
        )
        if binary and not isinstance(unfreeze(self.estimator), ScoreFunction):
            tags.classifier_tags.multi_class = False
        return tags


def reads_by_name(model: object) -> bool:
    """Tell whether a model finds its columns by name, and knows which it can spare."""
    ours = isinstance(model, BaseClassifier) and not isinstance(model, ScoreFunction)
    return ours or isinstance(model, Pipeline)


def inner_has(method: str) -> Callable[[BaseEstimator], bool]:
    """Return the test by which ``available_if`` offers an inner model's method."""
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)
