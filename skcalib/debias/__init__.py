"""Estimators that correct for how a log was collected."""

from skcalib.debias._boosted_win_rate import BoostedWinRate
from skcalib.debias._delay import DelayedFeedbackWrapper
from skcalib.debias._ips import IPSWeighter
from skcalib.debias._kaplan_meier import KaplanMeierWinRate
from skcalib.debias._outbid import OutbidRate
from skcalib.debias._popularity import PopularityPropensity
from skcalib.debias._position import PositionDebiasWrapper, allocate_slots
from skcalib.debias._scorer import make_ips_scorer
from skcalib.debias._survival import SurvivalWinRate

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
