"""Find the model that a display draws, among the estimators around it."""

from typing import TypeVar

from sklearn.base import BaseEstimator

from skcalib._base.classifier import BaseClassifier
from skcalib._base.inner.nesting import last_step
from skcalib._base.wrapper import WrapperMixin
from skcalib._data.frames import MatrixLike

Model = TypeVar("Model", bound=BaseClassifier)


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
