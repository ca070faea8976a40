"""What the displays share: the axes, the legend, and scales for ratios."""

from typing import Any, Self, TypeAlias

import numpy as np
from matplotlib import pyplot, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D

from skcalib.metrics._labels import (
    WORDS,
    one_line,
    ratio_limits,
    round_ticks,
    tick_label,
)
from skcalib.metrics._types import Outcome

#: Keyword arguments of matplotlib's ``plot``.
Style: TypeAlias = dict[str, Any]
IDEAL: Style = {"color": "0.4", "linestyle": "--", "linewidth": 1, "zorder": 1}


class Display:
    """Figures that have been computed, and can be drawn any number of times."""

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        self
        """
        if ax is None:
            figure, ax = pyplot.subplots(layout="constrained")
            figure.set_figheight(self._figure_height() or figure.get_figheight())
        self.ax_, self.figure_ = ax, ax.figure
        self.lines_ = self._draw(self.ax_, kwargs)
        if self.ax_.get_legend_handles_labels()[0]:
            self.ax_.legend()
        return self

    def _figure_height(self) -> float | None:
        """Return the inches that a new figure needs, or None for the default."""
        return None

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        """Draw on ``ax``, and return the line of each curve."""
        raise NotImplementedError


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as maths, or as a hidden label."""
    shown = one_line(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + shown if shown.startswith("_") else shown


def draw_line(
    ax: Axes, x: np.ndarray, y: np.ndarray, name: str, style: Style, **own: Any
) -> Line2D:
    """Draw a named line, where the user's style overrides the display's ``own``."""
    given = normalize_kwargs(style, Line2D)
    return ax.plot(x, y, **{"label": literal(name), **own, **given})[0]


def hollow_out(ax: Axes, line: Line2D, pinned: np.ndarray) -> None:
    """Empty the markers of the points that lie beyond the edge they are drawn on."""
    (x, y), size = np.array(line.get_data(orig=False)), line.get_markersize()
    style: Style = {"c": "white", "edgecolors": line.get_color(), "zorder": 3}
    ax.scatter(x[pinned], y[pinned], s=size**2, clip_on=False, **style)


def draw_band(ax: Axes, line: Line2D, low: np.ndarray, high: np.ndarray) -> None:
    """Shade an interval around a line, in its colour."""
    x, colour = np.asarray(line.get_xdata()), line.get_color()
    if len(x) == 1:
        ax.vlines(x, low, high, color=colour, alpha=0.4)
    else:
        ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)


def label_log_axis(axis: Axis, limits: np.ndarray, outcome: Outcome = "value") -> None:
    """Mark a logarithmic axis with round numbers, in percent if they are rates."""
    axis.set_major_locator(ticker.FixedLocator(round_ticks(*limits)))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda x, _: tick_label(x, outcome))


def set_ratio_axis(
    ax: Axes, side: str, ratios: list[np.ndarray], outcome: Outcome
) -> np.ndarray:
    """Make the x or y axis one of PCOC that keeps earlier curves in view."""
    axis = getattr(ax, f"{side}axis")
    limits = keep_in_view(axis, ratio_limits(np.hstack(ratios)))
    label = f"PCOC (predicted / observed {WORDS[outcome].mean})"
    ax.set(**{f"{side}scale": "log", f"{side}lim": limits, f"{side}label": label})
    label_log_axis(axis, limits)
    return limits


def keep_in_view(axis: Axis, limits: np.ndarray) -> np.ndarray:
    """Widen limits to those of a logarithmic axis that has been drawn on."""
    if axis.get_scale() != "log" or not axis.axes.has_data():
        return limits
    return np.quantile([*limits, *axis.get_view_interval()], [0, 1])
