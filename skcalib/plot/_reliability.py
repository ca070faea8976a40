"""The reliability diagram."""

from functools import partial
from typing import Any, Self

import numpy as np

from skcalib._base.parameters import check_choice, check_number
from skcalib._data.frames import MatrixLike
from skcalib._math.ranks import score_bins
from skcalib.metrics._curve import RateCurve
from skcalib.metrics._inputs import check_sample
from skcalib.metrics._labels import log_limits
from skcalib.plot._curves import model_curves, predict_before_and_after
from skcalib.plot._display import (
    IDEAL,
    Display,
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
    axes, a bin with no clicks is a hollow point on the lower edge.

    Parameters
    ----------
    curves : dict of str to RateCurve
        For each model, arrays over its bins: ``rows``, the ``predicted`` and
        ``observed`` rates, and the bounds ``low`` and ``high`` on the true rate.
    scale : {"auto", "log", "linear"}, default="auto"
        The scale of both axes. ``"auto"`` is logarithmic below a click rate of 10%.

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

    def __init__(self, curves: dict[str, RateCurve], *, scale: str = "auto") -> None:
        check_choice(scale, "scale", ["auto", "log", "linear"])
        self.curves = curves
        self.scale = scale

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike,
        y: Any,
        *,
        pos_label: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the diagram of a fitted classifier.

        Parameters
        ----------
        estimator : classifier
            A fitted binary classifier. A calibrator is drawn before and after.
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their clicks.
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
        clicked, scores = predict_before_and_after(estimator, X, y, pos_label, name)
        return cls.from_predictions(clicked, scores, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_prob: Any,
        *,
        n_bins: int = 10,
        strategy: str = "quantile",
        scale: str = "auto",
        alpha: float = 0.05,
        sample_weight: Any = None,
        importance: Any = None,
        clusters: Any = None,
        negative_rate: float = 1.0,
        pos_label: Any = None,
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the diagram of predicted probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The clicks.
        y_prob : array-like of shape (n_samples,), dataframe or dict of columns
            The predicted probability of a click, with a column for each model.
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
        importance, clusters, negative_rate
            As in :func:`~skcalib.metrics.calibration_report`.
        pos_label : label, default=None
            The label of a click. String labels need it.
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
        sample = check_sample(y_true, sample_weight, pos_label, negative_rate)
        cut = partial(
            score_bins, weight=sample.weight, n_bins=n_bins, strategy=strategy
        )
        curves = model_curves(sample, y_prob, cut, importance, clusters, alpha, name)
        return cls(curves, scale=scale).plot(ax, **kwargs)

    def _draw(self, ax: Any, style: dict[str, Any]) -> list[Any]:
        curves = list(self.curves.values())
        rare = np.average(curves[0].observed, weights=curves[0].rows) < RARE
        limits = np.array([0.0, 1.0])
        if self.scale == "log" or (self.scale == "auto" and rare):
            rates = np.hstack([[c.predicted, c.observed, c.high] for c in curves])
            limits = keep_in_view(ax.xaxis, log_limits(rates))
            ax.set(xscale="log", yscale="log")
            for axis in (ax.xaxis, ax.yaxis):
                label_log_axis(axis, limits, percent=True)
        ax.set(xlim=limits, ylim=limits)
        ax.set(xlabel="Predicted click rate", ylabel="Observed click rate")
        ax.plot(limits, limits, **IDEAL)
        lines = []
        for name, curve in self.curves.items():
            x, y, low, high = np.clip(
                [curve.predicted, curve.observed, curve.low, curve.high], *limits
            )
            lines.append(draw_line(ax, x, y, name, style, marker="o", clip_on=False))
            hollow_out(lines[-1], y != curve.observed)
            draw_band(ax, lines[-1], low, high)
        return lines
