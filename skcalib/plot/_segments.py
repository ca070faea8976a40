"""PCOC by segment."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.base import BaseEstimator

from skcalib._base.parameters import check_number
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike
from skcalib.metrics._estimator import read_named
from skcalib.metrics._outcomes import read_models
from skcalib.metrics._types import Columns, Label, Outcome
from skcalib.plot._curves import largest_groups, model_curves, predict_before_and_after
from skcalib.plot._display import (
    IDEAL,
    Display,
    Style,
    draw_line,
    hollow_out,
    literal,
    set_ratio_axis,
)


class SegmentPCOCDisplay(Display):
    """Predicted over observed clicks in each value of a field, with intervals.

    Build it with :meth:`from_estimator` or :meth:`from_predictions`. The largest
    segments come first, and bars show their share of the rows. Those too thin to expect
    3 clicks are pooled. One with no clicks is a hollow point on the right edge.

    Parameters
    ----------
    segments : list of str
        The names of the segments.
    pcoc : dict of str to ndarray of shape (3, n_segments)
        For each model, the PCOCs and their lower and upper bounds.
    field : str, default=""
        The name of the field.
    share : ndarray of shape (n_segments,), default=None
        Each segment's share of the rows.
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
    >>> from skcalib.plot import SegmentPCOCDisplay
    >>> scores = {"before": [0.25] * 4, "after": [0.5] * 4}
    >>> site = ["news", "news", "shop", "shop"]
    >>> display = SegmentPCOCDisplay.from_predictions([0, 1, 1, 1], scores, groups=site)
    >>> display.segments, display.pcoc["after"][0]
    (['news', 'shop'], array([1. , 0.5]))
    """

    def __init__(
        self,
        segments: list[str],
        pcoc: dict[str, np.ndarray],
        *,
        field: str = "",
        share: np.ndarray | None = None,
        outcome: Outcome = "click",
    ) -> None:
        self.segments = segments
        self.pcoc = pcoc
        self.field = field
        self.share = share
        self.outcome = outcome

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: VectorLike,
        *,
        group_by: ColumnKey | Sequence[ColumnKey],
        pos_label: Label | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the segments of a fitted model.

        Parameters
        ----------
        estimator : classifier or regressor
            A fitted model. A calibrator is drawn before and after.
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their clicks, values or labels.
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
        given = predict_before_and_after(estimator, X, y, pos_label, name)
        return cls.from_predictions(**given, groups=groups, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: VectorLike,
        y_prob: Columns,
        *,
        groups: Columns,
        max_segments: int = 20,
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
        """Draw the segments of predicted probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The clicks, non-negative values, or labels of many classes.
        y_prob : array-like of shape (n_samples,), dataframe or dict of columns
            The predicted probability of a click or the predicted value, with a column
            for each model. For many classes, ``predict_proba`` or a dict of those.
        groups : array-like of shape (n_samples,), dataframe or dict of columns
            Each row's segment. Several columns give one for each combination, and
            quantities are cut at their deciles: see :ref:`guide-fields`.
        max_segments : int, default=20
            How many of the largest segments to draw.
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
        SegmentPCOCDisplay
        """
        check_number(max_segments, "max_segments", 1, integer=True)
        sample, models = read_models(
            y_true, y_prob, sample_weight, pos_label, negative_rate, kind, labels
        )
        segment, names, field = largest_groups(
            sample, groups, max_segments, by_volume=True
        )
        curves = model_curves(
            sample, models, lambda _: segment, importance, clusters, alpha, name
        )
        pcoc = {label: c.pcoc()[:, : len(names)] for label, c in curves.items()}
        share = np.bincount(segment, sample.weight)[: len(names)] / sample.weight.sum()
        return cls(names, pcoc, field=field, share=share, outcome=sample.outcome).plot(
            ax, **kwargs
        )

    def _figure_height(self) -> float:
        return max(3, 1.2 + len(self.segments) * (0.12 + 0.07 * len(self.pcoc)))

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        limits = set_ratio_axis(ax, "x", list(self.pcoc.values()), self.outcome)
        ax.axvline(1, **IDEAL)
        rows, lines = np.arange(len(self.segments)), []
        shifts = np.linspace(-0.4, 0.4, len(self.pcoc) + 2)[1:-1]
        marks = {"marker": "o", "markersize": 5, "linestyle": "", "clip_on": False}
        for shift, (name, ratios) in zip(shifts, self.pcoc.items(), strict=True):
            pcoc, low, high = ratios.clip(*limits)
            lines.append(draw_line(ax, pcoc, rows + shift, name, style, **marks))
            hollow_out(ax, lines[-1], pcoc != ratios[0])
            ax.hlines(rows + shift, low, high, color=lines[-1].get_color(), alpha=0.6)
        ax.set_yticks(rows, [literal(segment) for segment in self.segments])
        ax.set(ylim=(len(rows) - 0.5, -0.5), ylabel=literal(self.field))
        if self.share is not None:
            _draw_shares(ax, self.share)
        return lines


def _draw_shares(ax: Axes, share: np.ndarray) -> None:
    """Draw a bar for each segment's volume, in a strip beside the axes."""
    for earlier in [a for a in ax.child_axes if a.get_label() == "shares"]:
        earlier.remove()
    strip = ax.inset_axes((1.02, 0, 0.22, 1), label="shares")
    bars = strip.barh(np.arange(len(share)), share, height=0.6, color="0.75")
    labels = [
        f"{100 * part:.3g}%" if part > 0.1 else f"{100 * part:.2g}%" for part in share
    ]
    strip.bar_label(bars, labels, padding=2, fontsize="small")
    strip.set(xlim=(0, 1.9 * share.max()), ylim=ax.get_ylim(), xlabel="Rows")
    strip.set(xticks=[], yticks=[], frame_on=False)
