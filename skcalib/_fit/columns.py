"""Let the evidence decide how much of a column's effect is by id, and how much ordered.

The two views of a column compete for one error. The better supported view is fitted
first, and the other is added only for the evidence that then remains.
"""

from typing import NamedTuple

#: The log odds against an order among values that repeat, since most such columns are
#: ids. More lets fewer hashed ids pass for quantities, and misses more weak trends.
ORDER_PENALTY = 3.0


class ColumnFields(NamedTuple):
    """The numbers of the fields that read one column.

    ``groups`` holds its ids, or its deciles if ``has_ids`` is false. ``fine`` holds
    narrow ordered bins, and ``coarse`` the deciles of a column that has ids.
    """

    groups: int
    has_ids: bool = True
    fine: int | None = None
    coarse: int | None = None

    @property
    def fields(self) -> list[int]:
        """The fields that are present."""
        return [f for f in (self.groups, self.fine, self.coarse) if f is not None]

    @property
    def order_penalty(self) -> float:
        """How much evidence an ordered view of this column must give up."""
        return ORDER_PENALTY * self.has_ids
