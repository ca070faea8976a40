"""Serve a wrapper through its inner model, where it changes only the fit."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skcalib._base.planning import find_plan, plan_of, served_model
from skcalib._base.wrapper import inner_has
from skcalib._data.frames import ColumnKey, MatrixLike
from skcalib._model.plan import Plan
from skcalib._model.sources import LiveScore


class ServedByInnerMixin:
    """For a wrapper that predicts just what the calibrator inside it does.

    The wrapper gets the methods below, and every exporter takes it. A
    file holds only the inner model, so that is what ``load`` returns.
    """

    estimator_: BaseEstimator

    if TYPE_CHECKING:

        def _positive_index(self, *, strict: bool = True) -> int: ...

        def _renumbering(self) -> list[ColumnKey] | None: ...

        def _start_predict(self, X: MatrixLike) -> MatrixLike: ...

        def _inner_input(self, X: MatrixLike) -> MatrixLike: ...

    @available_if(inner_has("calibrate_one"))
    def calibrate_one(self, row: Mapping[ColumnKey, object]) -> float | np.ndarray:
        """Calibrate one logged score, without the overhead of a batch.

        Available where the estimator is a calibrator that has it.

        Parameters
        ----------
        row : mapping
            The score and each field, by column. A missing value is None or NaN.

        Returns
        -------
        float or ndarray of shape (n_classes,)
            The probability of the positive class, or of each of three or more.
        """
        return plan_of(self).apply_one(row)

    @available_if(inner_has("detach"))
    def detach(
        self, column: ColumnKey | Sequence[ColumnKey] | None = None
    ) -> BaseEstimator:
        """Return the calibrator inside, reading its classifier's score from a column.

        Available where the estimator is a calibrator that has it.

        Parameters
        ----------
        column : str or list of str, default=None
            Where the score will be. By default ``"score"``.

        Returns
        -------
        estimator
            A fitted calibrator, whose map holds this wrapper's correction.
        """
        if isinstance(self._plan(), LiveScore):
            plan_of(self)  # Raises, and says why.
        calibrator: BaseEstimator = served_model(self)
        return calibrator.detach(column)

    @available_if(inner_has("explain"))
    def explain(self, X: MatrixLike) -> Any:
        """Divide each row's logit into the raw score, the curve and the fields.

        Available where the estimator is a calibrator that has it.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to explain.

        Returns
        -------
        dataframe
            As in :meth:`MBCTCalibrator.explain`.
        """
        calibrator = self._calibrator_to_explain()
        return calibrator.explain(self._inner_input(self._start_predict(X)))

    @available_if(inner_has("coverage"))
    def coverage(self, X: MatrixLike) -> dict[ColumnKey, float]:
        """Return, for each field, the share of rows whose value the fit saw.

        Available where the estimator is a calibrator that has it.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that hold the fields.

        Returns
        -------
        dict of column to float
            As in :meth:`MBCTCalibrator.coverage`.
        """
        X = self._inner_input(self._start_predict(X))
        return dict(self.estimator_.coverage(X))

    def _calibrator_to_explain(self) -> BaseEstimator:
        if isinstance(plan := self._plan(), LiveScore):
            raise TypeError(
                f"This {plan.name} changes the output of the calibrator inside it, so "
                "the parts would not add up. Explain its estimator_ alone."
            )
        return self._served_model()

    def _served_model(self) -> BaseEstimator | None:
        """Return the fitted model that predicts as this wrapper does, if one does."""
        return self.estimator_

    def _plan(self) -> Plan | LiveScore:
        check_is_fitted(self)
        plan = find_plan(self._served_model())
        if isinstance(plan, LiveScore):
            return LiveScore(type(self).__name__)
        if plan.scored != self._positive_index(strict=False):
            name = type(self).__name__
            return LiveScore(f"{name} with another pos_label than its calibrator")
        visible = self._renumbering()
        return plan.renumbered(visible) if visible else plan
