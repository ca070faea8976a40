"""How soon conversions arrive."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from sklearn.base import BaseEstimator

from skcalib._base.parameters import check_number
from skcalib._data.fields import encode_values
from skcalib._data.frames import MatrixLike, VectorLike, take_rows
from skcalib._data.vectors import check_length
from skcalib.debias import DelayedFeedbackWrapper
from skcalib.plot._curves import find_model
from skcalib.plot._display import Display, Style, draw_line

#: Each curve has this many points, and averages over at most this many rows.
N_AGES, MAX_ROWS = 201, 500


class DelayCurveDisplay(Display):
    """The share of conversions that has arrived, against the age of the row.

    Build it with :meth:`from_estimator`. A curve that still climbs at its right end
    says that the log is shorter than the delays, or that a window cuts them off.

    Parameters
    ----------
    ages : ndarray of shape (n_ages,)
        The ages, in ascending order.
    shares : ndarray of shape (n_curves, n_ages)
        The share that has arrived by each age.
    names : list of str
        The name of each curve in the legend.
    xlabel : str, default="Age"
        The label of the x axis.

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
    >>> from skcalib import DelayedFeedbackWrapper, ScoreColumn
    >>> from skcalib.datasets import make_delayed_log
    >>> from skcalib.plot import DelayCurveDisplay
    >>> log = make_delayed_log(as_frame=True, random_state=0)
    >>> model = DelayedFeedbackWrapper(
    ...     ScoreColumn("pcvr"), age_column="age", delay_column="delay"
    ... ).fit(log.data, log.target)
    >>> DelayCurveDisplay.from_estimator(model, log.data).names
    ['all rows']
    """

    def __init__(
        self,
        ages: np.ndarray,
        shares: np.ndarray,
        names: list[str],
        *,
        xlabel: str = "Age",
    ) -> None:
        self.ages = ages
        self.shares = shares
        self.names = names
        self.xlabel = xlabel

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        *,
        groups: VectorLike | None = None,
        n_groups: int = 6,
        name: str = "all rows",
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the fitted curve, averaged over the rows of ``X`` or of each group.

        Parameters
        ----------
        estimator : classifier
            A fitted :class:`~skcalib.DelayedFeedbackWrapper`, or a wrapper, search or
            pipeline around one.
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows with the model's ``group_by`` columns.
        groups : array-like of shape (n_samples,), default=None
            Gives each value a curve. A quantity is cut into ``n_groups`` bins.
        n_groups : int, default=6
            How many of the largest groups to draw.
        name : str, default="all rows"
            The name of the curve in the legend, if there are no ``groups``.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        DelayCurveDisplay
        """
        check_number(n_groups, "n_groups", 1, integer=True)
        problem = "has no delay curve. Pass a fitted DelayedFeedbackWrapper."
        model, X = find_model(DelayedFeedbackWrapper, estimator, X, problem)
        if not X.shape[0]:
            raise ValueError("X has no rows to average the curve over. Pass some.")
        codes, labels = np.zeros(X.shape[0], dtype=np.int32), np.array([name])
        if groups is not None:
            field, codes = encode_values(groups, "groups", n_bins=n_groups)
            check_length(codes, X.shape[0], "groups")
            labels = field.labels()
        present, size = np.unique(codes, return_counts=True)
        drawn = np.sort(present[np.argsort(-size, kind="stable")[:n_groups]])
        ages = np.linspace(0, model.longest_delay_ + model._curve_.pooled.unit, N_AGES)
        shares = [_mean_curve(model, X, codes == code, ages) for code in drawn]
        names = ["(missing)" if at is None else str(at) for at in labels[drawn]]
        xlabel = "Age in days" if model._reads_durations_ else "Age"
        return cls(ages, np.array(shares), names, xlabel=xlabel).plot(ax, **kwargs)

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        ax.set(xlabel=self.xlabel, ylabel="Conversions that have arrived")
        ax.set_ylim(0, 1.02)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        return [
            draw_line(ax, self.ages, share, name, style)
            for share, name in zip(self.shares, self.names, strict=True)
        ]


def _mean_curve(
    model: DelayedFeedbackWrapper, X: MatrixLike, chosen: np.ndarray, ages: np.ndarray
) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:MAX_ROWS]
    repeated = take_rows(X, np.tile(rows, len(ages)))
    shares = model._share_by(np.repeat(ages, len(rows)), repeated)
    return np.asarray(shares.reshape(len(ages), -1).mean(axis=1))
