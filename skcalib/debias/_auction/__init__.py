"""Auction propensities: the chance that a bid wins, or that a price is beaten.

``base`` reads a log of auctions. ``steps`` fits the curves of the ``grouped`` models,
and ``design`` and ``price_curves`` serve the survival regression. ``price_effect``
learns how the click rate changes with the price, for ``IPSWeighter``.
"""

from skcalib.debias._auction.boosted import BoostedWinRate
from skcalib.debias._auction.kaplan_meier import KaplanMeierWinRate
from skcalib.debias._auction.outbid import OutbidRate
from skcalib.debias._auction.survival import SurvivalWinRate

__all__ = ["BoostedWinRate", "KaplanMeierWinRate", "OutbidRate", "SurvivalWinRate"]
