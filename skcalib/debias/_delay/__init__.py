"""Conversions that arrive late.

``times`` reads each row's age and delay. ``curve`` learns the share of conversions that
has arrived by each age, from the pooled estimate in ``product_limit`` and the
differences between groups in ``density_ratio``. ``wrapper`` turns it into weights.
"""

from skcalib.debias._delay.wrapper import DelayedFeedbackWrapper

__all__ = ["DelayedFeedbackWrapper"]
