"""The reliability diagram."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.base import BaseEstimator

from skcalib._base.parameters import check_choice, check_number
from skcalib._data.frames import MatrixLike, VectorLike
from skcalib._math.ranks import score_bins
from skcalib.metrics._curve import RateCurve
from skcalib.metrics._labels import WORDS, log_limits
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
    keep_in_view,
    label_log_axis,
)

#: Below this click rate, the axes are logarithmic by default.
RARE = 0.1


class ReliabilityDisplay(Display):
    """Observed against predicted click rates, with confidence bands.

    Build it with :meth:`from_estimator` or :meth:`from_predictions`. On logarithmic
    axes, a bin with no clicks is a hollow point on the lower edge. Values are drawn as
    means. With many classes it shows how often the top label is right.

    Parameters
    ----------
    curves : dict of str to RateCurve
        For each model, arrays over its bins: ``rows``, the ``predicted`` and
        ``observed`` rates, and the bounds ``low`` and ``high`` on the true rate.
    scale : {"auto", "log", "linear"}, default="auto"
        The scale of both axes. ``"auto"`` is logarithmic below a click rate of 10%, and
        for values that span a factor of ten.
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
    >>> from skcalib.plot import ReliabilityDisplay
    >>> clicked, pctr = [0, 0, 0, 1, 0, 1], [0.2, 0.2, 0.2, 0.2, 0.6, 0.6]
    >>> display = ReliabilityDisplay.from_predictions(clicked, pctr, name="model")
    >>> display.curves["model"].observed
    array([0.25, 0.5 ])
    """

    def __init__(
        self,
        curves: dict[str, RateCurve],
        *,
        scale: str = "auto",
        outcome: Outcome = "click",
    ) -> None:
        check_choice(scale, "scale", ["auto", "log", "linear"])
        self.curves = curves
        self.scale = scale
        self.outcome = outcome

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: VectorLike,
        *,
        pos_label: Label | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the diagram of a fitted model.

        Parameters
        ----------
        estimator : classifier or regressor
            A fitted model. A calibrator is drawn before and after.
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their clicks, values or labels.
        pos_label : label, default=None
            The label of a click. By default it is the estimator's.
        name : str, default=None
            The name of the model in the legend.
        **kwargs : dict
            Passed to :meth:`from_predictions`, such as ``ax`` and ``sample_weight``.

        Returns
        -------
        ReliabilityDisplay
        """
        given = predict_before_and_after(estimator, X, y, pos_label, name)
        return cls.from_predictions(**given, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: VectorLike,
        y_prob: Columns,
        *,
        n_bins: int = 10,
        strategy: str = "quantile",
        scale: str = "auto",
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
        """Draw the diagram of predicted probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The clicks, non-negative values, or labels of many classes.
        y_prob : array-like of shape (n_samples,), dataframe or dict of columns
            The predicted probability of a click or the predicted value, with a column
            for each model. For many classes, ``predict_proba`` or a dict of those.
        n_bins : int, default=10
            The number of bins of the score.
        strategy : {"quantile", "uniform"}, default="quantile"
            Bins of equal weight, or of equal width.
        scale : {"auto", "log", "linear"}, default="auto"
            The scale of both axes.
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
        ReliabilityDisplay
        """
        check_number(n_bins, "n_bins", 1, integer=True)
        check_choice(strategy, "strategy", ["quantile", "uniform"])
        sample, models = read_models(
            y_true, y_prob, sample_weight, pos_label, negative_rate, kind, labels
        )

        def cut(p: np.ndarray) -> np.ndarray:
            # Equal widths divide the range from zero to the largest value.
            top = (p.max() or 1) if sample.outcome == "value" else 1
            return score_bins(p / top, sample.weight, n_bins, strategy)

        curves = model_curves(sample, models, cut, importance, clusters, alpha, name)
        return cls(curves, scale=scale, outcome=sample.outcome).plot(ax, **kwargs)

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        curves = list(self.curves.values())
        first = curves[0]
        rates = np.hstack([[c.predicted, c.observed, c.high] for c in curves])
        suits_log = np.average(first.observed, weights=first.rows) < RARE
        limits = np.array([0.0, 1.0])
        if self.outcome == "value":
            # A whale's bound may be far above all the means, and is cut off.
            rates[2] = np.minimum(rates[2], 1.5 * rates[:2].max())
            suits_log = first.predicted.min() < RARE * first.predicted.max()
            shown = ax.get_xlim()[1] if ax.has_data() else 0
            limits[1] = max(1.03 * rates.max(), shown) or 1
        if self.scale == "log" or (self.scale == "auto" and suits_log):
            limits = keep_in_view(ax.xaxis, log_limits(rates))
            ax.set(xscale="log", yscale="log")
            for axis in (ax.xaxis, ax.yaxis):
                label_log_axis(axis, limits, self.outcome)
        ax.set(xlim=limits, ylim=limits)
        mean = WORDS[self.outcome].mean
        ax.set(xlabel=f"Predicted {mean}", ylabel=f"Observed {mean}")
        ax.plot(limits, limits, **IDEAL)
        lines = []
        for name, curve in self.curves.items():
            x, y, low, high = np.clip(
                [curve.predicted, curve.observed, curve.low, curve.high], *limits
            )
            lines.append(draw_line(ax, x, y, name, style, marker="o", clip_on=False))
            hollow_out(ax, lines[-1], y != curve.observed)
            draw_band(ax, lines[-1], low, high)
        return lines
