"""Inverse propensity weighting.

``given_propensity`` turns the user's argument into a fitted model, of which
``inverse_weights`` asks the weights. ``correction`` cross-fits the classifier, and
``level`` decides from those predictions what the weights should change.
"""

from skcalib.debias._ips.scorer import make_ips_scorer
from skcalib.debias._ips.weighter import IPSWeighter

__all__ = ["IPSWeighter", "make_ips_scorer"]
