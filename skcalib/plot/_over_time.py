"""PCOC over time."""

import datetime as dt
from typing import Any, Self, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.lines import Line2D
from sklearn.base import BaseEstimator

from skcalib._base.parameters import check_number
from skcalib._data.columns import get_column
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, as_matrix_like
from skcalib._data.vectors import as_instants
from skcalib.metrics._outcomes import read_models
from skcalib.metrics._types import Columns, Label, Outcome
from skcalib.plot._curves import model_curves, predict_before_and_after
from skcalib.plot._display import (
    IDEAL,
    Display,
    Style,
    draw_band,
    draw_line,
    hollow_out,
    set_ratio_axis,
)

Period: TypeAlias = float | dt.timedelta | np.timedelta64
#: The number of periods by default, and the most that a ``period`` may make.
N_PERIODS, MAX_PERIODS = 30, 100_000


class PCOCOverTimeDisplay(Display):
    """Predicted over observed clicks in each period, with confidence bands.

    Build it with :meth:`from_estimator` or :meth:`from_predictions`. A period with
    no clicks is a hollow point on the upper edge, and one with no rows is a gap.

    Parameters
    ----------
    times : ndarray of shape (n_periods,)
        The middle of each period.
    pcoc : dict of str to ndarray of shape (3, n_periods)
        For each model, the PCOCs and their lower and upper bounds.
    xlabel : str, default="Time"
        The label of the time axis.
    outcome : {"click", "value", "class"}, default="click"
        What was predicted, for the labels of the axes.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    lines_ : list of matplotlib Line2D
        One for each curve.

    Examples
    --------
    >>> from skcalib.plot import PCOCOverTimeDisplay
    >>> display = PCOCOverTimeDisplay.from_predictions(
    ...     [0, 1, 1, 1], [0.5] * 4, times=[0, 1, 2, 3], period=2, name="stale"
    ... )
    >>> display.pcoc["stale"][0]
    array([1. , 0.5])
    """

    def __init__(
        self,
        times: np.ndarray,
        pcoc: dict[str, np.ndarray],
        *,
        xlabel: str = "Time",
        outcome: Outcome = "click",
    ) -> None:
        self.times = times
        self.pcoc = pcoc
        self.xlabel = xlabel
        self.outcome = outcome

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: VectorLike,
        *,
        time_column: ColumnKey | None = None,
        pos_label: Label | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a fitted model over time. It is not updated along the way.

        Parameters
        ----------
        estimator : classifier or regressor
            A fitted model. A calibrator is drawn before and after.
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their clicks, values or labels.
        time_column : str or int, default=None
            The column of ``X`` that holds the times. None takes the rows in order.
        pos_label : label, default=None
            The label of a click. By default it is the estimator's.
        name : str, default=None
            The name of the model in the legend.
        **kwargs : dict
            Passed to :meth:`from_predictions`, such as ``ax`` and ``sample_weight``.

        Returns
        -------
        PCOCOverTimeDisplay
        """
        if time_column is not None:
            kwargs["times"] = get_column(as_matrix_like(X), time_column)
        given = predict_before_and_after(estimator, X, y, pos_label, name)
        return cls.from_predictions(**given, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: VectorLike,
        y_prob: Columns,
        *,
        times: VectorLike | None = None,
        period: Period | None = None,
        alpha: float = 0.05,
        sample_weight: VectorLike | None = None,
        importance: VectorLike | None = None,
        clusters: VectorLike | None = None,
        negative_rate: float = 1.0,
        pos_label: Label | None = None,
        labels: VectorLike | None = None,
        kind: str = "auto",
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw predicted probabilities over time.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The clicks, non-negative values, or labels of many classes.
        y_prob : array-like of shape (n_samples,), dataframe or dict of columns
            The predicted probability of a click or the predicted value, with a column
            for each model. For many classes, ``predict_proba`` or a dict of those.
        times : array-like of shape (n_samples,), default=None
            Numbers or dates, in any order. Zoned dates are shown in UTC. None takes
            the rows in order.
        period : float or timedelta, default=None
            The length of a period, which starts at a multiple of that length. By
            default there are 30, or one for each time if there are no more.
        alpha : float, default=0.05
            The chance that an interval misses the truth, for each one on its own.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters.
        importance, clusters, negative_rate, labels, kind
            As in :func:`~skcalib.metrics.calibration_report`.
        pos_label : label, default=None
            The label of a click. String labels need it. Among many classes, the one
            to draw in place of the top label.
        name : str, default=None
            The name of the model in the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        PCOCOverTimeDisplay
        """
        sample, models = read_models(
            y_true, y_prob, sample_weight, pos_label, negative_rate, kind, labels
        )
        rows = np.arange(len(sample.given_weight))
        instants = as_instants(rows if times is None else times, "times")
        bins, middles = _periods(sample.keep(instants, "times"), period)
        curves = model_curves(
            sample, models, lambda _: bins, importance, clusters, alpha, name
        )
        pcoc = {label: np.full((3, len(middles)), np.nan) for label in curves}
        for label, curve in curves.items():
            pcoc[label][:, curve.bins] = curve.pcoc()
        xlabel = "Row" if times is None else "Time"
        return cls(middles, pcoc, xlabel=xlabel, outcome=sample.outcome).plot(
            ax, **kwargs
        )

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        limits = set_ratio_axis(ax, "y", list(self.pcoc.values()), self.outcome)
        ax.axhline(1, **IDEAL)
        lines = []
        for name, ratios in self.pcoc.items():
            pcoc, low, high = ratios.clip(*limits)
            lines.append(draw_line(ax, self.times, pcoc, name, style, marker="."))
            hollow_out(ax, lines[-1], pcoc != ratios[0])
            draw_band(ax, lines[-1], low, high)
        if self.times.dtype.kind == "M":
            ax.xaxis.set_major_formatter(
                ConciseDateFormatter(ax.xaxis.get_major_locator())
            )
        ax.set_xlabel(self.xlabel)
        return lines


def _periods(times: np.ndarray, period: Period | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's period, and the middle of every period."""
    dated = times.dtype.kind == "M"
    clock = times.astype(np.int64) if dated else times
    if period is None:
        distinct, bins = np.unique(times, return_inverse=True)
        if len(distinct) <= N_PERIODS:
            return bins, distinct
        origin, length = clock.min(), np.ptp(clock) / N_PERIODS
        bins = ((clock - origin) // length).clip(max=N_PERIODS - 1)
    else:
        if dated != isinstance(period, dt.timedelta | np.timedelta64):
            raise TypeError(
                f"period={period!r} does not suit times of type {times.dtype}. Dates "
                "need a timedelta, and numbers a number."
            )
        length = (
            np.timedelta64(period, "us").astype(np.int64)
            if isinstance(period, dt.timedelta | np.timedelta64)
            else period
        )
        check_number(length, "period", 0, above=True)
        whole = clock // length
        origin, bins = whole.min() * length, np.asarray(whole - whole.min())
    if bins.max() >= MAX_PERIODS:
        raise ValueError(
            f"period={period!r} makes {bins.max() + 1:.0f} periods, and the limit is "
            f"{MAX_PERIODS}. Choose a longer one."
        )
    middles = origin + (np.arange(bins.max() + 1) + 0.5) * length
    if dated:
        middles = middles.astype(np.int64).astype(times.dtype)
    return bins.astype(np.intp), middles
