"""
Undo the bias of won auctions
=============================

A bidder sees prices and clicks only where it wins. This example recovers the win
curve, and then the click rate of all auctions, from such a log.
"""

# %%
# The simulator keeps the prices and clicks that a real log would lose.
import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression

from skcalib import BoostedWinRate, IPSWeighter, KaplanMeierWinRate
from skcalib.datasets import make_auction_log

log = make_auction_log(100_000, as_frame=True, random_state=0)
auctions, won = log.data, log.target
shown, clicked = auctions[won], log.click[won]

# %%
# The win curve
# -------------
# The prices that we paid are the low ones, so they overstate what a bid wins.
# Kaplan-Meier also uses each lost auction: its price was at least our bid. The bid
# follows the score, so we fit a curve for each decile of it, and average them. Boosted
# trees need no groups, and can take more features.
win_rates = {
    "Kaplan-Meier": KaplanMeierWinRate(group_by=["pctr"]).fit(auctions, won),
    "boosted": BoostedWinRate(feature_columns=["pctr", "x2"]).fit(auctions, won),
}
bids, sample = np.arange(0, 151, 5), auctions[:5000]

_, ax = plt.subplots(layout="constrained")
ax.plot(bids, [(log.market_price < b).mean() for b in bids], "k--", label="truth")
ax.plot(bids, [(shown["price"] < b).mean() for b in bids], label="prices paid")
for (name, model), marker in zip(win_rates.items(), "ox", strict=True):
    rates = [model.predict_proba(sample.assign(bid=b))[:, 1].mean() for b in bids]
    ax.plot(bids, rates, marker, markersize=5, label=name)
ax.set(xlabel="Bid", ylabel="Share of auctions won")
_ = ax.legend()

# %%
# The click rate
# --------------
# Here, as on real exchanges, rivals pay more for users who click. Plain weights from
# the win curve assume otherwise, and make the bias worse. The default learns from the
# wins how clicks rise with the price, and allows for the dear auctions that we lost.
features = ["x0", "x1", "x2"]
models = {"unweighted": LogisticRegression().fit(shown[features], clicked)}
for name, correction in {"plain weights": "full", "default": "auto"}.items():
    models[name] = IPSWeighter(
        LogisticRegression(),
        propensity=win_rates["boosted"],
        correction=correction,
        hide_columns=["pctr"],
    ).fit(shown, clicked)

ratios = [
    model.predict_proba(auctions[features])[:, 1].mean() / log.true_proba.mean()
    for model in models.values()
]
_, ax = plt.subplots(figsize=(6.4, 2.4), layout="constrained")
ax.bar_label(ax.barh(list(models), ratios), fmt="%.2f", label_type="center", color="w")
ax.axvline(1, color="k", linestyle="--")
ax.set(xlabel="Predicted / true clicks, over all auctions")
ax.invert_yaxis()

# %%
# Weights cost evidence. The effective clicks say how much is left.
model = models["default"]
print(f"{len(shown):,} impressions are worth {model.effective_sample_size_:,.0f}")
print(f"{clicked.sum():,} clicks are worth {model.effective_clicks_:,.0f}")
