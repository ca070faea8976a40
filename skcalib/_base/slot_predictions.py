"""Offer a position model's predictions through the wrappers around it.

The prediction for a slot is the wrapper's own ``predict_proba``, on rows that have
been moved to that slot. It therefore holds every correction that the wrapper makes,
even one that depends on the position, and a wrapper has nothing to implement.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from skcalib._base.inner.nesting import unfreeze
from skcalib._base.wrapper import ClassifierWrapperMixin, inner_has
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    column_names,
    is_frame,
    take_rows,
)
from skcalib._data.slots import Slots

#: Slots are predicted together up to this many rows. A page of candidates then takes
#: one call, and a large log is never copied once for each slot.
BATCH_ROWS = 50_000


class SlotPredictionsMixin(ClassifierWrapperMixin):
    """A wrapper that predicts by slot, where the estimator inside it does."""

    estimator_: Any
    feature_names_in_: np.ndarray

    @available_if(inner_has("predict_relevance"))
    def predict_relevance(self, X: MatrixLike) -> np.ndarray:
        """Return the corrected chance of a click in the reference slot.

        Available where the estimator has it, as ``PositionDebiasWrapper`` does.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. Their position is ignored, and a frame may lack it.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._start_predict(X)
        return self._predict_in_slots(X, [self._slots_.reference])[:, 0]

    @available_if(inner_has("predict_slots"))
    def predict_slots(self, X: MatrixLike) -> np.ndarray:
        """Return the corrected chance of a click in every slot.

        Available where the estimator has it, as ``PositionDebiasWrapper`` does.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. Their position is ignored, and a frame may lack it.

        Returns
        -------
        ndarray of shape (n_samples, n_positions)
            One column for each of ``positions_``, as ``allocate_slots`` takes it.
        """
        X = self._start_predict(X)
        return self._predict_in_slots(X, range(len(self.positions_)))

    @property
    def positions_(self) -> np.ndarray:
        """The positions of the columns of ``predict_slots``, where that exists."""
        return self._slots_.positions

    @property
    def _slots_(self) -> Slots:
        slots: Slots = unfreeze(self.estimator_)._slots_
        return slots

    def _position_key(self, X: MatrixLike) -> ColumnKey:
        """Return the key under which ``X`` holds the position, or would."""
        name = self._slots_.name
        if is_frame(X):
            return name
        if isinstance(name, str):
            return list(self.feature_names_in_).index(name)
        # Each wrapper that hides columns of an array renumbers the rest.
        inner = self._inner_input(np.arange(X.shape[1])[None])
        model = unfreeze(self.estimator_)
        if isinstance(model, SlotPredictionsMixin):
            name = model._position_key(inner)
        return int(inner[0, name])

    def _predict_in_slots(self, X: MatrixLike, wanted: Sequence[int]) -> np.ndarray:
        names = column_names(X)
        if isinstance(names[0], str) and not isinstance(self._slots_.name, str):
            # After a fit without names, a frame is read by position.
            X = np.asarray(X)
        slots, n_rows = replace(self._slots_, name=self._position_key(X)), X.shape[0]
        click, columns = self._positive_index(strict=False), []
        step = max(BATCH_ROWS // max(n_rows, 1), 1)
        for start in range(0, len(wanted), step):
            batch = wanted[start : start + step]
            rows = take_rows(X, np.tile(np.arange(n_rows), len(batch)))
            proba = self.predict_proba(slots.write(rows, np.repeat(batch, n_rows)))
            columns.append(proba[:, click].reshape(len(batch), n_rows))
        return np.vstack(columns).T
