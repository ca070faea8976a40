"""Predict each fold with a model fitted on the others, and measure the fit's noise.

A paired interval takes the rows' changes in loss to be independent. In k-fold
cross-validation they are not quite: the noise of row i moves the prediction of row j,
and that of j moves the prediction of i. The two products are about equal, so the part
of the variance that comes from the noise of the fit is counted once and should be
counted twice (Bengio and Grandvalet, JMLR 2004). The variance is therefore scaled by

    1 + (variance of the fitted difference) / (mean square of the difference),

where the difference is between a model's predictions and the baseline's, and its
variance is the jackknife's over the folds. The factor is 1 for fixed scores, and 2 for
a calibrator that learnt nothing but noise. Folds that run forward in time need none.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.parallel import Parallel, delayed

from skcalib._base.classifier import class_positions
from skcalib._base.folds import Splits, splits_by_group
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.nesting import last_step
from skcalib._base.wrapper import WrapperMixin
from skcalib._data.frames import MatrixLike, as_array, has_column, is_frame, take_rows
from skcalib._data.unseen import expect_unseen
from skcalib.metrics._comparison.roles import settings_of

#: Every fold's model also predicts this many rows, to show how much the fits differ.
N_PROBES = 2000


class HeldOut(NamedTuple):
    """One candidate's predictions."""

    #: For the test rows of each fold in turn.
    tested: np.ndarray
    #: For the probe rows, with a first axis over the folds.
    probes: np.ndarray
    #: The share of each tested row's conversions that has come in, if the candidate
    #: models their delay.
    arrived: np.ndarray | None


@dataclass(frozen=True)
class CrossValidation:
    """The rows as a user would pass them to ``fit``, and their folds."""

    X: MatrixLike
    y: np.ndarray
    sample_weight: np.ndarray | None
    importance: np.ndarray | None
    cluster: np.ndarray | None
    splits: Splits
    #: The sorted labels, or None for values.
    classes: np.ndarray | None

    @property
    def tested(self) -> np.ndarray:
        """The test rows of each fold in turn."""
        return np.concatenate([test for _, test in self.splits])

    @property
    def is_mutual(self) -> bool:
        """Whether folds help to predict each other, unlike those that run forward."""
        first_train, first_test = self.splits[0]
        last_train, last_test = self.splits[-1]
        return bool(
            np.isin(last_test, first_train).any()
            and np.isin(first_test, last_train).any()
        )

    def predict(self, model: BaseEstimator, n_jobs: int | None) -> HeldOut:
        """Fit a clone of the model on each fold, and return what they predict."""
        tested = self.tested
        size = min(N_PROBES, len(tested))
        probes = np.random.default_rng(0).choice(tested, size, replace=False)
        results = Parallel(n_jobs)(
            delayed(self._fit_and_predict)(model, train, np.append(probes, test))
            for train, test in self.splits
        )
        parts = [part for part, _ in results]
        arrived = [share[size:] for _, share in results if share is not None]
        return HeldOut(
            np.concatenate([part[size:] for part in parts]),
            np.array([part[:size] for part in parts]),
            np.concatenate(arrived) if arrived else None,
        )

    def _fit_and_predict(
        self, model: BaseEstimator, train: np.ndarray, test: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        given = {"sample_weight": self.sample_weight, "importance": self.importance}
        if splits_by_group(model):
            given["groups"] = self.cluster
        params = {name: v[train] for name, v in given.items() if v is not None}
        fitted = fit_clone(model, take_rows(self.X, train), self.y[train], **params)
        X = take_rows(self.X, test)
        # Held-out clusters and later rows have new ids by design.
        with expect_unseen():
            if self.classes is None:
                return np.ravel(fitted.predict(X)).astype(float), None
            proba, arrived = as_array(fitted.predict_proba(X)), _arrived(fitted, X)
        # A training fold may lack a class, and a model may list them in any order.
        seen = as_array(fitted.classes_)
        aligned = np.zeros((len(test), len(self.classes)))
        aligned[:, class_positions(self.classes, seen, np.arange(len(seen)))] = proba
        return aligned, arrived


def _arrived(model: BaseEstimator, X: MatrixLike) -> np.ndarray | None:
    """Return the rows' ``arrived_share``, if a fitted model or one inside it has it.

    A frame without the age has final labels.
    """
    if not any(settings_of([model], "arrived_share")):
        return None
    model, X = last_step(model, X)
    if not hasattr(model, "arrived_share"):
        if isinstance(model, WrapperMixin):
            return _arrived(model.estimator_, model._inner_input(X))
        return None
    if is_frame(X) and not has_column(X, model.age_column):
        return None
    return np.asarray(model.arrived_share(X))


def variance_factor(model: HeldOut, baseline: HeldOut) -> float:
    """Return the factor of the module's formula, in Pearson's units."""
    scale = np.sqrt((model.probes + baseline.probes).mean(axis=0)).clip(1e-150)
    difference = (model.probes - baseline.probes) / scale
    noise = len(difference) * difference.var(axis=0).mean()
    total = np.mean(difference**2)
    return 1 + min(float(noise / total), 1) if total else 1.0
