"""Names, limits and ticks that the report and the plots have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skcalib.metrics._types import Outcome

#: Ever coarser choices of round values within a power of ten.
STEPS = (
    [1, 1.1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9],
    [1, 1.5, 2, 3, 5, 7],
    [1, 2, 5],
    [1],
)
MAX_TICKS = 9
#: The ``field`` and ``value`` of the segment that holds every row.
WHOLE = "(all)"


class Words(NamedTuple):
    """What the figures of one kind of outcome are called."""

    #: The column of a table that holds the observed total, and that of the loss.
    observed: str
    loss: str
    #: What the total is of, and the mean of one row, in a sentence.
    total: str
    mean: str


WORDS: dict[Outcome, Words] = {
    "click": Words("clicks", "log_loss", "clicks", "click rate"),
    "value": Words("observed", "deviance", "value", "mean value"),
    "class": Words("observed", "log_loss", "cases", "accuracy of the top label"),
}


def tick_label(value: float, outcome: Outcome) -> str:
    """Write a rate in percent, and a value as it is."""
    return f"{value:,.10g}" if outcome == "value" else f"{100 * value:.3g}%"


def name_values(values: Sequence[object]) -> str:
    """Join the values that make a segment into its name."""
    return " & ".join("(missing)" if value is None else str(value) for value in values)


def one_line(text: str, width: int = 48) -> str:
    """Spell out a user's control characters, and cut long text in the middle."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    half = (width - 3) // 2
    return shown if len(shown) <= width else f"{shown[:half]}...{shown[-half:]}"


def log_limits(values: np.ndarray) -> np.ndarray:
    """Return limits around the values that a logarithmic axis can show."""
    shown = values[(values > 0) & np.isfinite(values)].clip(1e-12, 1e12)
    low, high = (shown.min(), shown.max()) if len(shown) else (0.01, 1)
    margin = max(1.05, (high / low) ** 0.04)
    return np.array([low / margin, high * margin])


def ratio_limits(ratios: np.ndarray) -> np.ndarray:
    """Cover 1 and the three rows of PCOCs and bounds, bar very distant bounds."""
    pcoc, low, high = ratios
    values = np.concatenate([pcoc, low, np.minimum(high, 2 * pcoc), [0.9, 1.1]])
    return log_limits(values[values < np.inf].clip(0.01, 100))


def round_ticks(low: float, high: float) -> list[float]:
    """Return a few round values for a logarithmic axis."""
    for steps in STEPS:
        values = np.outer(10.0 ** np.arange(-13, 14), steps).ravel()
        inside = values[(values >= low) & (values <= high)]
        if len(inside) <= MAX_TICKS:
            return inside.tolist()
    return inside[:: len(inside) // MAX_TICKS + 1].tolist()
