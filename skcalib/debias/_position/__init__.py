"""Position debiasing.

A fit has two stages. ``curve`` learns the effect of each slot, from ``placement``'s
control for the ranker, the likelihood in ``effects`` and the comparison in ``items``.
``relevance`` then trains the user's classifier with that effect taken out.
"""

from skcalib.debias._position.allocation import allocate_slots
from skcalib.debias._position.wrapper import PositionDebiasWrapper

__all__ = ["PositionDebiasWrapper", "allocate_slots"]
