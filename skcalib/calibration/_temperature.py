"""Temperature and Platt scaling."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.mapped import MapMixin
from skcalib._base.parameters import CrossValidation, Estimator, Label, check_choice
from skcalib._data.frames import ColumnKey
from skcalib._engine.rows import RowSource
from skcalib._fit.histogram import score_histogram
from skcalib._fit.platt import fit_platt, needs_intercept
from skcalib._fit.softmax import fit_softmax
from skcalib._fit.stand_ins import find_stand_ins
from skcalib._model.curves import Curves, straight_line
from skcalib._model.maps import CalibrationMap


class TemperatureScaler(MapMixin, BaseCalibrator):
    """Divide a classifier's logits by one positive temperature.

    The probability is ``sigmoid(logit / T + b)``, or the softmax of that for three or
    more classes, fitted by maximum likelihood (Guo et al., 2017). It keeps the order
    of the scores, and cannot repair an error that differs by segment.

    Scores of exactly 0 or 1, and :ref:`stand-ins <stand-ins>` for a missing score, do
    not move ``T`` or ``b``. The map levels off towards their own click rate.

    Parameters
    ----------
    estimator : classifier
        Any classifier with ``predict_proba`` or ``decision_function``. It is
        cross-fitted, unless it is a ``FrozenEstimator`` or a :class:`ScoreColumn`.
    fit_intercept : bool or "auto", default="auto"
        Whether to fit ``b``, one for each class. That is Platt scaling on the logit,
        which also undoes negative down-sampling. Without it, 0.5 stays 0.5. "auto"
        fits it where a temperature alone leaves the level clearly wrong.
    negative_rate : float, default=1.0
        The share of the non-clicks that the log given to ``fit`` and ``score`` kept.
    cv : int or splitter, default=5
        The folds of the cross-fitting. An integer gives shuffled, stratified folds.
    n_jobs : int, default=None
        The number of folds fitted at once, and of threads that read the scores.
        It does not change the result.
    hide_columns : list of str or int, default=()
        Columns of ``X`` that the estimator does not get.
    pos_label : label, default=None
        The class that counts as a click: the greater label by default.

    Attributes
    ----------
    temperature_ : float
        Above 1 where the scores were too confident.
    intercept_ : float or ndarray of shape (n_classes,)
        ``b``: zero where none was fitted.
    estimator_ : classifier
        The fitted estimator whose scores are calibrated.
    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> from skcalib import ScoreColumn, TemperatureScaler
    >>> X, y = [[0.1]] * 4 + [[0.9]] * 4, [1, 0, 0, 0, 1, 1, 1, 0]
    >>> model = TemperatureScaler(ScoreColumn(0)).fit(X, y)
    >>> round(model.temperature_, 6)
    2.0
    >>> model.predict_proba([[0.1]])
    array([[0.75, 0.25]])
    """

    _multiclass = True

    def __init__(
        self,
        estimator: Estimator,
        *,
        fit_intercept: bool | Literal["auto"] = "auto",
        negative_rate: float = 1.0,
        cv: CrossValidation = 5,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
    ) -> None:
        self.estimator = estimator
        self.fit_intercept = fit_intercept
        self.negative_rate = negative_rate
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
        self.pos_label = pos_label

    def _check_parameters(self) -> None:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            check_choice(self.fit_intercept, "fit_intercept", ["auto", True, False])

    def _fit_source(self, source: RowSource) -> None:
        self.intercept_: float | np.ndarray
        intercept = None if self.fit_intercept == "auto" else bool(self.fit_intercept)
        if len(self.classes_) == 2:
            self.map_, slope, self.intercept_, bounded = _fit_binary(source, intercept)
        else:
            self.map_, bounded = fit_softmax(source, len(self.classes_), intercept)
            slope, self.intercept_ = self.map_.slope, self.map_.shift
        self.temperature_ = 1 / slope
        if bounded:
            warnings.warn(
                f"The temperature stopped at its upper bound, {1 / slope:.3g}: the "
                "best fit would reverse the scores. Check that they belong to the "
                "positive class"
                + ("." if self.fit_intercept else ", or fit an intercept."),
                ConvergenceWarning,
                stacklevel=2,
            )


def _fit_binary(
    source: RowSource, intercept: bool | None
) -> tuple[CalibrationMap, float, float, bool]:
    """Return the map, its slope and shift, and whether the scores run backwards."""
    # A line may be wrong, so it is fitted to the weighted rows and not to those drawn.
    histogram = score_histogram(source, partial(replace, sampling=1.0))
    stand_ins = find_stand_ins(histogram)
    if intercept is None:
        intercept = needs_intercept(stand_ins.real)
    slope, shift, bounded = fit_platt(stand_ins.real, intercept=intercept)
    # A score whose order lies all in its zeros and ones is not reversed.
    bounded = bounded and fit_platt(histogram, intercept=intercept)[2]
    curve = stand_ins.level_off(straight_line(slope, shift))
    return CalibrationMap(Curves.pack([curve])), slope, shift, bounded
