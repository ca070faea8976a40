"""The win-rate curve."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from sklearn.base import BaseEstimator

from skcalib._base.inner.nesting import last_step
from skcalib._base.parameters import check_number
from skcalib._data.auctions import check_money, read_bids
from skcalib._data.columns import as_numbers
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, as_matrix_like
from skcalib._math.ranks import quantile_bins
from skcalib.debias import OutbidRate
from skcalib.metrics._curve import rate_curve
from skcalib.metrics._estimator import click_index, read_clicks, read_named
from skcalib.metrics._inputs import Sample
from skcalib.metrics._outcomes import check_sample
from skcalib.metrics._types import Label
from skcalib.plot._curves import largest_groups, mean_if_set
from skcalib.plot._display import Display, Style, draw_line

#: The points of a line, the dots beside it, and the chance that an interval misses.
N_BIDS, N_DOTS, ALPHA = 101, 10, 0.05


class WinRateDisplay(Display):
    """The chance of winning an auction against the bid, beside the share won.

    Build it with :meth:`from_estimator` or :meth:`from_predictions`. Lines are the
    model's. Dots are the share won in each decile of the bid, with 95% intervals.

    Parameters
    ----------
    curves : dict of str to ndarray of shape (2, n_bids)
        For each line, the bids and the win rates.
    observed : dict of str to ndarray of shape (4, n_bins), default=None
        For the lines that have dots: their mean bids, the shares won, and the lower
        and upper bounds.
    xlabel : str, default="Bid"
        The label of the horizontal axis.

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
    >>> import pandas as pd
    >>> from skcalib import KaplanMeierWinRate
    >>> from skcalib.plot import WinRateDisplay
    >>> auctions = pd.DataFrame({"bid": 4, "price": [1, 2, 3, None]})
    >>> model = KaplanMeierWinRate().fit(auctions, auctions["price"].notna())
    >>> display = WinRateDisplay.from_estimator(model, auctions, grid=[2, 3, 4])
    >>> display.curves["KaplanMeierWinRate"][1]
    array([0.25, 0.5 , 0.75])
    """

    def __init__(
        self,
        curves: dict[str, np.ndarray],
        *,
        observed: dict[str, np.ndarray] | None = None,
        xlabel: str = "Bid",
    ) -> None:
        self.curves = curves
        self.observed = observed or {}
        self.xlabel = xlabel

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: VectorLike | None = None,
        *,
        bid_column: ColumnKey | None = None,
        grid: VectorLike | None = None,
        group_by: ColumnKey | Sequence[ColumnKey] = (),
        max_segments: int = 10,
        sample_weight: VectorLike | None = None,
        pos_label: Label | None = None,
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the share of these auctions that each bid would win, if made in all.

        A line averages at most 2,000 auctions, drawn with a fixed seed. A bidder that
        bids more where prices are high has dots flatter than the true line: group by
        what it bids on to compare like with like.

        Parameters
        ----------
        estimator : classifier
            A fitted model of winning. An :class:`~skcalib.OutbidRate` is drawn
            against the market price, and has no dots.
        X : dataframe, array or sparse matrix of shape (n_auctions, n_features)
            Every auction, won or lost.
        y : array-like of shape (n_auctions,), default=None
            Whether each was won. None draws no dots.
        bid_column : str or int, default=None
            The column of bids. By default it is the estimator's, or ``"bid"``.
        grid : array-like of shape (n_bids,), default=None
            The bids to try. By default they run from 0 to the log's 95th percentile.
        group_by : str, int or list of them, default=()
            Columns of ``X`` whose segments each get a line.
        max_segments : int, default=10
            How many of the largest segments to draw.
        sample_weight : array-like of shape (n_auctions,), default=None
            How many times each row counts.
        pos_label : label, default=None
            The label of a win. By default it is the estimator's.
        name : str, default=None
            The name of the model in the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        WinRateDisplay
        """
        check_number(max_segments, "max_segments", 1, integer=True)
        X, win = as_matrix_like(X), click_index(estimator, pos_label)
        model = last_step(estimator, X)[0]
        if bid_column is None:
            bid_column = getattr(model, "bid_column", "bid")
        won = np.zeros(X.shape[0]) if y is None else read_clicks(estimator, y, win)
        sample = check_sample(won, sample_weight, None)
        bid = sample.keep(read_bids(X, bid_column), "X")
        segment, names = np.zeros(len(bid), np.intp), [name or type(model).__name__]
        if groups := read_named(X, group_by, "group_by"):
            segment, values, field = largest_groups(sample, groups, max_segments)
            names = [f"{name + ', ' if name else ''}{field} = {v}" for v in values]
        grid = _check_grid(grid, bid, sample.weight)
        by_price = isinstance(model, OutbidRate)
        varied = model.price_column if by_price else bid_column
        curves, observed = {}, {}
        for i, label in enumerate(names):
            weight = np.zeros(X.shape[0])
            weight[sample.given_weight > 0] = sample.weight * (segment == i)
            rates = mean_if_set(estimator, X, weight, varied, grid)[:, win]
            curves[label] = np.array([grid, rates])
            if y is not None and not by_price:
                part = check_sample(sample.y, sample.weight * (segment == i), None)
                observed[label] = _by_bid(part, bid[segment == i])[0]
        xlabel = "Market price" if by_price else "Bid"
        return cls(curves, observed=observed, xlabel=xlabel).plot(ax, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: VectorLike,
        y_prob: VectorLike,
        *,
        bids: VectorLike,
        sample_weight: VectorLike | None = None,
        pos_label: Label | None = None,
        name: str = "predicted",
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the mean predicted win rate of the bids that were really made.

        The line of a calibrated model passes through the dots.

        Parameters
        ----------
        y_true : array-like of shape (n_auctions,)
            Whether each auction was won.
        y_prob : array-like of shape (n_auctions,) or (n_auctions, 2)
            The predicted chance of that, or the output of ``predict_proba``.
        bids : array-like of shape (n_auctions,)
            Our bids.
        sample_weight : array-like of shape (n_auctions,), default=None
            How many times each row counts.
        pos_label : label, default=None
            The label of a win. String labels need it.
        name : str, default="predicted"
            The name of the model in the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        WinRateDisplay
        """
        sample = check_sample(y_true, sample_weight, pos_label)
        bid, p = sample.numbers(bids, "bids", low=0), sample.probabilities(y_prob)
        dots, line = _by_bid(sample, bid, p)
        display = cls({name: line}, observed={name: dots})
        return display.plot(ax, **kwargs)

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        lines = []
        for name, (bid, rate) in self.curves.items():
            marker = "x" if len(bid) == 1 else ""
            lines.append(draw_line(ax, bid, rate, name, style, marker=marker))
            if name in self.observed:
                bid, share, low, high = self.observed[name]
                ax.scatter(bid, share, s=16, color=lines[-1].get_color())
                ax.vlines(bid, low, high, color=lines[-1].get_color(), alpha=0.6)
        ax.set(xlabel=self.xlabel, ylabel="Win rate", ylim=(-0.02, 1.02))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        return lines


def _check_grid(
    grid: VectorLike | None, bid: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    if grid is None:
        return np.linspace(0, bid[quantile_bins(bid, weight, 20) < 19].max(), N_BIDS)
    if not len(grid := as_numbers(grid, "grid")):
        raise ValueError("grid is empty. Pass at least one bid.")
    return np.sort(check_money(grid, "grid", "Leave it out."))


def _by_bid(
    sample: Sample, bid: np.ndarray, p: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dots and the line of the display, for each decile of the bid."""
    bins = quantile_bins(bid, sample.weight, N_DOTS)
    p = np.full(len(bid), 0.5) if p is None else p
    curve = rate_curve(sample.with_evidence([p, bins]), p, bins, ALPHA)
    mean = sample.totals(bid, bins).values[2] / curve.rows
    dots = np.array([mean, curve.observed, curve.low, curve.high])
    return dots, np.array([mean, curve.predicted])
