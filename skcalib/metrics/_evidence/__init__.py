"""Test what was observed in a segment against what was predicted for it.

An ``Evidence`` holds a few terms for each row. Summed by segment they give ``Totals``,
from which every p-value and interval follows with no further look at the rows.
``clicks`` does this with binomial tails, and ``values`` with gamma tails.

Its ``noise`` describes the whole table. That is estimated from the rows, unless they
are only one block of the table and it is given.
"""

from skcalib.metrics._evidence.clicks import ClickEvidence, ClickNoise
from skcalib.metrics._evidence.totals import Totals
from skcalib.metrics._evidence.values import ValueEvidence, ValueNoise

Evidence = ClickEvidence | ValueEvidence
#: What a test needs to know of the whole table, beyond a segment's own sums.
Noise = ClickNoise | ValueNoise

__all__ = [
    "ClickEvidence",
    "ClickNoise",
    "Evidence",
    "Noise",
    "Totals",
    "ValueEvidence",
    "ValueNoise",
]
