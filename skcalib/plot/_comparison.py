"""The change in loss of each candidate in a comparison."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from skcalib.plot._display import IDEAL, Display, Style, draw_line, literal


class ComparisonDisplay(Display):
    """Each model's change in loss from a baseline, with its paired interval.

    Build it with :meth:`~skcalib.metrics.CalibratorComparison.plot`.

    Parameters
    ----------
    changes : dict of str to ndarray of shape (3,)
        For each model, the change and its lower and upper bounds.
    xlabel : str, default="Change in loss"
        The label of the axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    lines_ : list of matplotlib Line2D
        One line, with a point for each model.

    Examples
    --------
    >>> from skcalib.plot import ComparisonDisplay
    >>> display = ComparisonDisplay({"raw": [0, 0, 0], "new": [-2, -3, -1]}).plot()
    >>> display.lines_[0].get_xdata()
    array([ 0., -2.])
    """

    def __init__(
        self, changes: dict[str, np.ndarray], *, xlabel: str = "Change in loss"
    ) -> None:
        self.changes = changes
        self.xlabel = xlabel

    def _figure_height(self) -> float:
        return 1.2 + 0.4 * len(self.changes)

    def _draw(self, ax: Axes, style: Style) -> list[Line2D]:
        change, low, high = np.array(list(self.changes.values()), dtype=float).T
        rows = np.arange(len(change))
        ax.axvline(0, **IDEAL)
        line = draw_line(ax, change, rows, "", style, marker="o", linestyle="")
        ax.hlines(rows, low, high, color=line.get_color())
        ax.set_yticks(rows, [literal(name) for name in self.changes])
        ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=self.xlabel.replace("$", r"\$"))
        return [line]
