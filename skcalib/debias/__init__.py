"""Estimators that correct for how a log was collected."""

from skcalib.debias._auction import (
    BoostedWinRate,
    KaplanMeierWinRate,
    OutbidRate,
    SurvivalWinRate,
)
from skcalib.debias._delay import DelayedFeedbackWrapper
from skcalib.debias._ips import IPSWeighter, make_ips_scorer
from skcalib.debias._popularity import PopularityPropensity
from skcalib.debias._position import PositionDebiasWrapper, allocate_slots

__all__ = [
    "BoostedWinRate",
    "DelayedFeedbackWrapper",
    "IPSWeighter",
    "KaplanMeierWinRate",
    "OutbidRate",
    "PopularityPropensity",
    "PositionDebiasWrapper",
    "SurvivalWinRate",
    "allocate_slots",
    "make_ips_scorer",
]
