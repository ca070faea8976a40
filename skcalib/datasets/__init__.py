"""Seeded simulators that return the truth beside the log."""

from skcalib.datasets._auction import make_auction_log
from skcalib.datasets._conversion import make_conversion_log
from skcalib.datasets._ctr import make_ctr_log
from skcalib.datasets._delay import make_delayed_log
from skcalib.datasets._position import make_position_log

__all__ = [
    "make_auction_log",
    "make_conversion_log",
    "make_ctr_log",
    "make_delayed_log",
    "make_position_log",
]
