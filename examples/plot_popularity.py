"""
Give the long tail a say
========================

A few hits fill most of a recommender's log. Weighting rows by inverse popularity
makes a model fit the whole catalogue, at a cost in effective sample size.
"""

# %%
# Items of higher quality are shown far more often. Quality raises the click rate
# steeply among poor items and hardly at all among good ones, which a linear model
# cannot represent.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from skcalib import IPSWeighter, PopularityPropensity

rng = np.random.default_rng(0)
catalogue = pd.DataFrame({"item": np.arange(500), "quality": np.linspace(0, 1, 500)})
true_ctr = expit(-1.5 - 3 * (1 - catalogue["quality"].to_numpy()) ** 2)
item = rng.choice(500, 100_000, p=softmax(4.5 * catalogue["quality"]))
shown, clicked = catalogue.iloc[item], rng.uniform(size=len(item)) < true_ctr[item]

# %%
# With ``power=0`` nothing is weighted, and the fit follows the hits. With ``power=1``
# every item counts the same.
_, ax = plt.subplots(layout="constrained")
ax.plot(catalogue["quality"], true_ctr, "k--", label="truth")
for power in (0, 0.5, 1):
    model = IPSWeighter(
        LogisticRegression(),
        propensity=PopularityPropensity("item", power=power),
        hide_columns=["item"],
    ).fit(shown, clicked)
    ctr = model.predict_proba(catalogue)[:, 1]
    error, size = np.abs(ctr / true_ctr - 1).mean(), model.effective_sample_size_
    label = f"power {power}: mean error {error:.0%}, {size:,.0f} effective rows"
    ax.plot(catalogue["quality"], ctr, label=label)
ax.set(
    xlabel="Item quality (the hits are on the right)", ylabel="Click rate", yscale="log"
)
_ = ax.legend()
