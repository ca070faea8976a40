"""Show a comparison as tables, text, HTML and a plot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from skcalib.metrics import _svg as svg
from skcalib.metrics._cells import (
    Cells,
    Row,
    bounded,
    count,
    interval_of,
    judge_change,
    to_paragraphs,
)
from skcalib.metrics._labels import WORDS, one_line
from skcalib.metrics._named import build_table
from skcalib.metrics._page import HTMLReport, element, html_table
from skcalib.metrics._types import Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from skcalib.plot import ComparisonDisplay

#: How many segments the text form prints, beside the whole log.
N_PRINTED = 10
#: The colour of each judgement of a change.
COLOURS = {"better": svg.GREEN, "worse": svg.RED, "not distinguishable": svg.GREY}


@dataclass(frozen=True)
class Comparison:
    """The figures of a comparison, as plain rows."""

    summary: list[Row]
    #: For each segment in turn, a row for each model.
    segments: list[Row]
    baseline: str
    outcome: Outcome
    alpha: float
    rows: float
    n_folds: int
    n_clusters: int
    negative_rate: float
    #: Whether conversions were still arriving.
    delayed: bool = False

    @property
    def loss(self) -> str:
        """The column that holds the loss."""
        return WORDS[self.outcome].loss

    @property
    def loss_name(self) -> str:
        """The loss in a sentence."""
        return self.loss.replace("_", " ")

    @property
    def axis_label(self) -> str:
        """What :meth:`percent_changes` holds."""
        baseline = one_line(self.baseline, 24)
        return f"Change in {self.loss_name} from {baseline}, in % (lower is better)"

    def percent_changes(self) -> dict[str, np.ndarray]:
        """Return each model's change and its bounds, in percent of the baseline."""
        rows = {row["model"]: row for row in self.summary}
        unit = rows[self.baseline][self.loss] / 100 or 1
        return {
            name: np.array(interval_of(row, f"{self.loss}_change")) / unit
            for name, row in rows.items()
        }


class CalibratorComparison(HTMLReport):
    """What :func:`compare_calibrators` found. Print it, show it, plot it or save it.

    Its tables are frames of the library that ``X`` came in, or dicts of arrays if it
    came in none. For regressors, ``deviance`` stands in place of ``log_loss``. For
    them and for many classes, ``observed`` stands in place of ``clicks``. With many
    classes the PCOC is the top label's mean probability over its accuracy.

    Attributes
    ----------
    summary : table
        A row for each ``model``, in the order given: its held-out ``log_loss``, its
        ``log_loss_change`` from the baseline between ``log_loss_change_low`` and
        ``log_loss_change_high``, and its ``pcoc`` with bounds. Negative is better.
    segments : table
        A row for each ``field``, ``value`` and ``model``, starting with the whole log:
        the weighted ``rows``, ``clicks`` and ``expected`` clicks, ``pcoc`` between
        ``pcoc_low`` and ``pcoc_high``, and the ``log_loss_change`` in that segment.
    baseline : str
        The name of the model that the others are compared with.
    best : str
        The name of the model with the lowest loss.
    """

    _title = "Comparison of calibrators"

    def __init__(self, comparison: Comparison, library: str | None) -> None:
        self._comparison = comparison
        self.summary = build_table(comparison.summary, library)
        self.segments = build_table(comparison.segments, library)
        self.baseline: str = comparison.baseline
        self.best: str = _best(comparison)["model"]

    def plot(self, ax: "Axes | None" = None, **kwargs: object) -> "ComparisonDisplay":
        """Draw each model's change in loss, with its interval. This needs matplotlib.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        ComparisonDisplay
        """
        from skcalib.plot import ComparisonDisplay

        found = self._comparison
        display = ComparisonDisplay(found.percent_changes(), xlabel=found.axis_label)
        return display.plot(ax, **kwargs)

    def _html_parts(self) -> list[str]:
        found = self._comparison
        improved = judge_change(_best(found), found.loss) == "better"
        return [
            element("p", _headline(found)),
            element("p", _verdict(found), "verdict" if improved else "verdict failed"),
            html_table(_summary_cells(found)),
            _change_plot(found),
            element("h3", "PCOC by segment"),
            html_table(_segment_cells(found, len(found.segments))),
            element("p", _footnote(found), "note"),
        ]

    def __repr__(self) -> str:
        found = self._comparison
        return to_paragraphs(
            [
                f"{self._title}: {_headline(found)}",
                _summary_cells(found),
                _verdict(found),
                "PCOC by segment:",
                _segment_cells(found, 1 + N_PRINTED),
                _footnote(found),
            ]
        )


def _best(found: Comparison) -> Row:
    return min(
        found.summary, key=lambda row: (row[found.loss], row["model"] != found.baseline)
    )


def _headline(found: Comparison) -> str:
    folds = f"{found.n_folds} folds" if found.n_folds > 1 else "one fold"
    said = f"{count(found.rows)} held-out rows in {folds}."
    if found.negative_rate != 1:
        said += f" Rows are weighted to undo negative_rate={found.negative_rate:g}."
    if found.delayed:
        said += " Predictions are scaled to the conversions that are due by now."
    if found.n_clusters:
        said += f" The intervals allow for {found.n_clusters:,} clusters."
    return said


def _verdict(found: Comparison) -> str:
    best, baseline = _best(found), one_line(found.baseline)
    name, gain = one_line(best["model"]), -found.percent_changes()[best["model"]][0]
    if best["model"] == found.baseline:
        return f"No model has a lower {found.loss_name} than {baseline}."
    said = f"{name} has the lowest {found.loss_name}, {gain:.3g}% below {baseline}"
    is_clear = judge_change(best, found.loss) == "better"
    return f"{said}." if is_clear else f"{said}, which may be chance."


def _summary_cells(found: Comparison) -> Cells:
    body = []
    for row in found.summary:
        word = judge_change(row, found.loss)
        change = bounded(interval_of(row, f"{found.loss}_change"), "+.3g")
        if row["model"] == found.baseline:
            word, change = "baseline", ["", ""]
        body.append([one_line(row["model"]), word, f"{row[found.loss]:#.5g}", *change])
    header = ["model", "verdict", found.loss_name, "change", "paired interval"]
    return Cells(header, body, 2)


def _segment_cells(found: Comparison, n_shown: int) -> Cells:
    """Give each segment one line, with a column for each model."""
    names = [one_line(row["model"], 20) for row in found.summary]
    # With many classes, each model has its own top label and so its own total.
    totals = ["rows"] + [WORDS[found.outcome].observed] * (found.outcome != "class")
    body = []
    for start in range(0, len(found.segments), len(names))[:n_shown]:
        first, *_ = rows = found.segments[start : start + len(names)]
        body.append(
            [
                *(one_line(first[name], 32) for name in ("field", "value")),
                *(count(first[name]) for name in totals),
                *(_starred(*interval_of(row, "pcoc")) for row in rows),
            ]
        )
    return Cells(["field", "value", *totals, *names], body, 2)


def _starred(pcoc: float, low: float, high: float) -> str:
    return f"{pcoc:.3f}" + (" " if low <= 1 <= high else "*")


def _footnote(found: Comparison) -> str:
    return (
        f"PCOC is the predicted over the observed {WORDS[found.outcome].mean}, and a "
        f"star marks one whose interval excludes 1. Intervals are at "
        f"{100 * (1 - found.alpha):.10g}%, each on its own. The segments are those "
        "where the models disagree most."
    )


def _change_plot(found: Comparison) -> str:
    """Draw each model's change in loss and its interval as inline SVG."""
    changes = found.percent_changes()
    finite = [v for change in changes.values() for v in change if np.isfinite(v)]
    margin = np.ptp(finite) / 20 or 1
    limits = min(finite) - margin, max(finite) + margin
    bars = []
    for row, (change, low, high) in zip(found.summary, changes.values(), strict=True):
        colour = COLOURS[judge_change(row, found.loss)]
        bars.append(svg.Bar(one_line(row["model"], 30), change, low, high, colour))
    title = "Change in loss of each model"
    return svg.interval_plot(title, bars, limits, found.axis_label, log=False)
