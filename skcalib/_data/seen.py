"""What a fit saw of a column beside its ids, and which later rows are like that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skcalib._data.columns import Column
from skcalib._data.fields import MISSING, Field
from skcalib._data.frames import ColumnKey
from skcalib._data.unseen import expect_unseen

LARGEST = float(np.finfo(np.float64).max)
#: Two floats are one value if they agree in the 24 bits that single precision has.
SINGLE_PRECISION = 2.0**-23


@dataclass(frozen=True)
class Seen:
    """Whether a column had ``missing`` values, and the range of its numbers or dates.

    ``n_ids`` is how many ids it had, which tells whether some were pruned since.
    """

    name: ColumnKey
    missing: bool
    low: float = -LARGEST
    high: float = LARGEST
    n_ids: int = 0

    @classmethod
    def of_quantity(
        cls, name: ColumnKey, missing: bool, values: np.ndarray, precision: float
    ) -> Self:
        """Take the range of some values, widened by their relative ``precision``."""
        low, high = np.nan_to_num([float(values.min()), float(values.max())]).tolist()
        ends = [low - precision * abs(low), high + precision * abs(high)]
        return cls(name, missing, *np.nan_to_num(ends).tolist())

    def covers(self, column: Column, views: Sequence[Field]) -> np.ndarray:
        """Mark the rows that hold a known id or, with no ids, a number in the range."""
        field = min(views, key=lambda view: view.binned)
        if not field.binned and len(field.values) < self.n_ids:
            raise ValueError(
                f"This model was pruned, and has forgotten some ids of {self.name!r} "
                "that the fit saw. Call coverage on the model from before prune."
            )
        with expect_unseen():
            codes = field.encode(column)
        known = codes != field.unseen
        if field.binned:
            values = np.nan_to_num(field.comparable(column).values.astype(np.float64))
            inside = (self.low <= values) & (values <= self.high)
            known = np.append(inside, False).take(column.index)
        return np.where(codes == MISSING, self.missing, known)
