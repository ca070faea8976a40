"""Serve a wrapper through its inner model, where it changes only the fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skcalib._base.planning import find_plan, plan_of, served_model
from skcalib._data.frames import ColumnKey
from skcalib._model.plan import Plan
from skcalib._model.sources import LiveScore


def inner_has(method: str) -> Callable[[BaseEstimator], bool]:
    """Return the test by which ``available_if`` offers an inner model's method."""
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class ServedByInnerMixin:
    """For a wrapper that predicts just what the calibrator inside it does.

    The wrapper gets ``calibrate_one`` and ``detach``, and every exporter takes it. A
    file holds only the inner model, so that is what ``load`` returns.
    """

    estimator_: BaseEstimator

    if TYPE_CHECKING:

        def _positive_index(self, *, strict: bool = True) -> int: ...

        def _renumbering(self) -> list[ColumnKey] | None: ...

    @available_if(inner_has("calibrate_one"))
    def calibrate_one(self, row: Mapping[ColumnKey, object]) -> float:
        """Calibrate one logged score, without the overhead of a batch.

        Available where the estimator is a calibrator that has it.

        Parameters
        ----------
        row : mapping
            The score and each field, by column. A missing value is None or NaN.

        Returns
        -------
        float
            The probability of the positive class.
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
