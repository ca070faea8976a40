"""Position effects beside raw click rates."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator

from skcalib._data.columns import as_vector
from skcalib._data.frames import MatrixLike, VectorLike, resolve_column
from skcalib._data.slots import Slots
from skcalib._data.vectors import check_length
from skcalib.debias import PositionDebiasWrapper
from skcalib.metrics._curve import rate_curve
from skcalib.metrics._estimator import click_index, read_clicks
from skcalib.metrics._inputs import Sample
from skcalib.metrics._outcomes import check_sample
from skcalib.metrics._types import Label
from skcalib.plot._curves import find_model
from skcalib.plot._display import Display, Style, draw_band, draw_line, literal

#: The chance that the band of a raw click rate misses the truth.
ALPHA = 0.05


class PositionEffectDisplay(Display):
    """Each slot's estimated effect, beside its raw click rate.

    Build it with :meth:`from_estimator` or :meth:`from_predictions`. Both curves are
    1 in the reference slot. The gap between them is the ranker's work: it puts the
    better items on top. The bands are 95% intervals: of each slot's own raw rate, and
    of a fitted model's effect.

    Parameters
    ----------
    positions : ndarray of shape (n_positions,)
        The slots, as numbers or names.
    effect : ndarray of shape (n_positions,)
        The click rate of the same items in each slot, over that in the reference.
    raw : ndarray of shape (3, n_positions)
        The logged click rates and their bounds, over the reference slot's rate.
    interval : ndarray of shape (n_positions, 2), default=None
        The low and high ends of the effect's interval.
    reference : int, default=0
        Where the reference slot stands in ``positions``.
    name : str, default="position effect"
        The name of the effect in the legend.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    lines_ : list of matplotlib Line2D
        The effect, then the raw click rate.

    Examples
    --------
    Slot 2 gets half the clicks, but only because its items are half as good:

    >>> from skcalib.plot import PositionEffectDisplay
    >>> display = PositionEffectDisplay.from_predictions(
    ...     [1, 1, 1, 0], [0.8, 0.8, 0.4, 0.4], positions=[1, 1, 2, 2]
    ... )
    >>> display.raw[0], display.effect
    (array([1. , 0.5]), array([1., 1.]))
    """

    def __init__(
        self,
        positions: np.ndarray,
        effect: np.ndarray,
        raw: np.ndarray,
        *,
        interval: np.ndarray | None = None,
        reference: int = 0,
        name: str = "position effect",
    ) -> None:
        self.positions = positions
        self.effect = effect
        self.raw = raw
        self.interval = interval
        self.reference = reference
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: VectorLike,
        *,
        sample_weight: VectorLike | None = None,
        name: str = "position effect",
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the ``position_effect_`` of a fitted model, with its interval.

        Parameters
        ----------
        estimator : classifier
            A fitted :class:`~skcalib.PositionDebiasWrapper`, or a wrapper, search or
            pipeline around one.
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions for the raw rates. Those with no position are left out.
        y : array-like of shape (n_samples,)
            Their clicks.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        name : str, default="position effect"
            The name of the effect in the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``, for the effect.

        Returns
        -------
        PositionEffectDisplay
        """
        clicked = read_clicks(estimator, y, click_index(estimator, None))
        sample = check_sample(clicked, sample_weight, None)
        problem = (
            "has no position effects. Pass a fitted PositionDebiasWrapper, or give a "
            "relevance score to from_predictions."
        )
        model, X = find_model(PositionDebiasWrapper, estimator, X, problem)
        resolve_column(X, model.position_column)
        slots, positions = model._slots_, model.positions_
        slot = sample.keep(slots.read(X, missing=len(positions)), "X")
        p = np.full(len(slot), 0.5)
        raw, _ = _relative_rates(sample, p, slot, slots)
        effect, interval = model.position_effect_, model.position_effect_interval_
        display = cls(
            positions,
            effect,
            raw,
            interval=interval,
            reference=slots.reference,
            name=name,
        )
        return display.plot(ax, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: VectorLike,
        y_prob: VectorLike,
        *,
        positions: VectorLike,
        reference_position: Label | None = None,
        sample_weight: VectorLike | None = None,
        pos_label: Label | None = None,
        name: str = "position effect",
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw each slot's clicks over those that its items' relevance predicts.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The clicks.
        y_prob : array-like of shape (n_samples,) or (n_samples, 2)
            The chance of a click in one fixed slot, as ``predict_relevance`` gives it.
        positions : array-like of shape (n_samples,)
            Where each row was shown. Those with no position are left out.
        reference_position : position, default=None
            The slot in which both curves are 1. By default the first in order.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        pos_label : label, default=None
            The label of a click. String labels need it.
        name : str, default="position effect"
            The name of the effect in the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``, for the effect.

        Returns
        -------
        PositionEffectDisplay
        """
        sample = check_sample(y_true, sample_weight, pos_label)
        column = as_vector(positions, "positions")[:, None]
        check_length(column, len(sample.given_weight), "positions")
        slots = Slots.fit(column, 0, reference_position, sample.given_weight)
        slot = sample.keep(slots.read(column, len(slots.positions)), "positions")
        p = sample.probabilities(y_prob)
        raw, effect = _relative_rates(sample, p, slot, slots)
        display = cls(
            slots.positions, effect, raw, reference=slots.reference, name=name
        )
        return display.plot(ax, **kwargs)

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        x, names = self.positions, [literal(str(at)) for at in self.positions]
        if x.dtype.kind in "iuf":
            ax.xaxis.set_major_locator(MaxNLocator(integer=x.dtype.kind != "f"))
        else:
            x = np.arange(len(x))
            ax.set_xticks(x, names)
        effect = draw_line(ax, x, self.effect, self.name, style, marker="o")
        drawn = "raw click rate" in ax.get_legend_handles_labels()[1]
        label = "_again" if drawn else "raw click rate"
        (raw,) = ax.plot(x, self.raw[0], ".--", color="0.4", label=label)
        # A nearly empty slot has a band that would flatten everything else.
        top = 1.1 * np.nanmax([self.effect, self.raw[0]])
        top = max(top, ax.get_ylim()[1]) if drawn else top
        draw_band(ax, raw, *self.raw[1:])
        if self.interval is not None:
            draw_band(ax, effect, *self.interval.T)
        ylabel = f"Click rate, relative to position {names[self.reference]}"
        ax.set(xlabel="Position", ylabel=ylabel, ylim=(0, top))
        return [effect, raw]


def _relative_rates(
    sample: Sample, p: np.ndarray, slot: np.ndarray, slots: Slots
) -> tuple[np.ndarray, np.ndarray]:
    """Return the click rates with their bounds, and clicks over expected clicks.

    Both are relative to the reference slot. The rows with no position come last.
    """
    curve = rate_curve(sample.with_evidence([p, slot]), p, slot, ALPHA)
    rates = np.full((3, len(slots.positions) + 1), np.nan)
    lift, base = rates[0].copy(), slots.reference
    rates[:, curve.bins] = curve.observed, curve.low, curve.high
    expected = np.where(curve.predicted > 0, curve.predicted, np.nan)
    lift[curve.bins] = curve.observed / expected
    if not rates[0, base] > 0:
        raise ValueError(
            f"The reference position, {slots.positions.tolist()[base]!r}, has no "
            "clicks to compare with. Pass more rows, or choose another "
            "reference_position."
        )
    return rates[:, :-1] / rates[0, base], lift[:-1] / lift[base]
