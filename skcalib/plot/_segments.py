"""PCOC by segment."""

from typing import Any, Self

import numpy as np

from skcalib._base.parameters import check_number
from skcalib._data.frames import MatrixLike
from skcalib.metrics._estimator import read_named
from skcalib.metrics._inputs import check_sample
from skcalib.plot._curves import largest_groups, model_curves, predict_before_and_after
from skcalib.plot._display import (
    IDEAL,
    Display,
    draw_line,
    hollow_out,
    literal,
    set_ratio_axis,
)


class SegmentPCOCDisplay(Display):
    """Predicted over observed clicks in each value of a field, with intervals.

    Build it with :meth:`from_estimator` or :meth:`from_predictions`. A segment with
    no clicks is a hollow point on the right edge.

    Parameters
    ----------
    segments : list of str
        The names of the segments.
    pcoc : dict of str to ndarray of shape (3, n_segments)
        For each model, the PCOCs and their lower and upper bounds.
    field : str, default=""
        The name of the field.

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
    >>> from skcalib.plot import SegmentPCOCDisplay
    >>> scores = {"before": [0.25] * 4, "after": [0.5] * 4}
    >>> site = ["news", "news", "shop", "shop"]
    >>> display = SegmentPCOCDisplay.from_predictions([0, 1, 1, 1], scores, groups=site)
    >>> display.segments, display.pcoc["after"][0]
    (['news', 'shop'], array([1. , 0.5]))
    """

    def __init__(
        self, segments: list[str], pcoc: dict[str, np.ndarray], *, field: str = ""
    ) -> None:
        self.segments = segments
        self.pcoc = pcoc
        self.field = field

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike,
        y: Any,
        *,
        group_by: Any,
        pos_label: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the segments of a fitted classifier.

        Parameters
        ----------
        estimator : classifier
            A fitted binary classifier. A calibrator is drawn before and after.
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their clicks.
        group_by : str, int or list of them
            The columns of ``X`` that make the segments.
        pos_label : label, default=None
            The label of a click. By default it is the estimator's.
        name : str, default=None
            The name of the model in the legend.
        **kwargs : dict
            Passed to :meth:`from_predictions`, such as ``ax`` and ``sample_weight``.

        Returns
        -------
        SegmentPCOCDisplay
        """
        groups = read_named(X, group_by, "group_by")
        clicked, scores = predict_before_and_after(estimator, X, y, pos_label, name)
        return cls.from_predictions(clicked, scores, groups=groups, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_prob: Any,
        *,
        groups: Any,
        max_segments: int = 20,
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
        """Draw the segments of predicted probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The clicks.
        y_prob : array-like of shape (n_samples,), dataframe or dict of columns
            The predicted probability of a click, with a column for each model.
        groups : array-like of shape (n_samples,), dataframe or dict of columns
            Each row's segment. Several columns give one for each combination, and
            quantities are cut at their deciles: see :ref:`guide-fields`.
        max_segments : int, default=20
            How many of the largest segments to draw.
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
        SegmentPCOCDisplay
        """
        check_number(max_segments, "max_segments", 1, integer=True)
        sample = check_sample(y_true, sample_weight, pos_label, negative_rate)
        segment, names, field = largest_groups(sample, groups, max_segments)
        curves = model_curves(
            sample, y_prob, lambda _: segment, importance, clusters, alpha, name
        )
        pcoc = {label: c.pcoc()[:, : len(names)] for label, c in curves.items()}
        return cls(names, pcoc, field=field).plot(ax, **kwargs)

    def _draw(self, ax: Any, style: dict[str, Any]) -> list[Any]:
        limits = set_ratio_axis(ax, "x", list(self.pcoc.values()))
        ax.axvline(1, **IDEAL)
        rows, lines = np.arange(len(self.segments)), []
        shifts = np.linspace(-0.4, 0.4, len(self.pcoc) + 2)[1:-1]
        marks = {"marker": "o", "markersize": 5, "linestyle": "", "clip_on": False}
        for shift, (name, ratios) in zip(shifts, self.pcoc.items(), strict=True):
            pcoc, low, high = ratios.clip(*limits)
            lines.append(draw_line(ax, pcoc, rows + shift, name, style, **marks))
            hollow_out(lines[-1], pcoc != ratios[0])
            ax.hlines(rows + shift, low, high, color=lines[-1].get_color(), alpha=0.6)
        ax.set_yticks(rows, [literal(segment) for segment in self.segments])
        ax.set(ylim=(len(rows) - 0.5, -0.5), ylabel=literal(self.field))
        return lines
