"""Check the clicks that come beside conversion labels."""

import numpy as np

from skcalib._data.columns import as_numbers
from skcalib._data.frames import VectorLike
from skcalib._data.vectors import check_length, refuse_rows


def check_clicked(
    clicked: VectorLike | None, converted: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return the clicks as 0.0 and 1.0, given the conversions in the same form."""
    if clicked is None:
        raise ValueError(
            "clicked is missing. Call fit(X, converted, clicked=clicked), with one "
            "row for every impression."
        )
    click = as_numbers(clicked, "clicked")
    check_length(click, len(converted), "clicked")
    remedy = "It must be 1 or True for a click, and 0 or False otherwise."
    refuse_rows((click != 0) & (click != 1), click, "clicked", remedy)
    if (orphan := (converted > click) & (weight > 0)).any():
        raise ValueError(
            f"Row {orphan.argmax()} has a conversion without a click ({orphan.sum()} "
            "such in all). y must be the conversion and clicked the click. Drop "
            "view-through conversions, or count them as clicked."
        )
    if click[weight > 0].all():
        raise ValueError(
            "clicked is true in every row. Fit on all impressions, not only on those "
            "that were clicked."
        )
    return click
