"""Measure what a weighted log is worth, and warn where it is too little."""

import warnings

import numpy as np

#: With more than this share of rows clipped, the weights are all but constant.
MOST_ROWS = 0.9
#: Below this many effective clicks, the level's standard error is above 18%.
FEW_CLICKS = 30
#: Above this share of auctions out of reach, the result rests on extrapolation. Were
#: they clicked twice as often as predicted, the level would be off by about as much.
#: A lower limit warns of logs that the price still corrects well.
MUCH_UNWINNABLE = 0.2


def effective_size(weight: np.ndarray, count: np.ndarray) -> float:
    """Return Kish's effective sample size, for rows of ``count`` impressions each."""
    return float(weight.sum() ** 2 / (weight @ (weight / count)))


def warn_of_poor_overlap(
    *,
    clipped_share: float,
    min_propensity: float,
    unwinnable: float,
    effective_clicks: float,
    clicks: float,
) -> None:
    """Warn the caller of ``fit``. ``clicks`` are those before weighting."""
    if clipped_share > MOST_ROWS and min_propensity < 1:
        warnings.warn(
            f"{clipped_share:.0%} of the propensities are below "
            f"min_propensity={min_propensity}, so the weights correct almost "
            "nothing. Lower it, or check that the bids have the unit that the "
            "propensity was fitted on.",
            stacklevel=4,
        )
    if unwinnable > MUCH_UNWINNABLE:
        warnings.warn(
            f"Poor overlap: no logged bid would have won about {unwinnable:.0%} of "
            "the auctions. Weights cannot stand in for those, so their click rate "
            "is extrapolated. Bid higher on a random share of the traffic.",
            stacklevel=4,
        )
    if effective_clicks < min(FEW_CLICKS, clicks / 3):
        warnings.warn(
            f"Poor overlap: the weights leave {effective_clicks:.0f} "
            f"effective clicks of {clicks:,.0f}, too few to correct the click rate "
            "reliably. Log more rows, or randomise more of what is shown.",
            stacklevel=4,
        )
