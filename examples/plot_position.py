"""
Separate position from relevance
================================

Good items sit on top, so raw click rates overstate what a slot is worth, and a model
that ignores position understates what a low item would get on top.
"""

# %%
# A ranker sorts lists of ten by relevance, with some noise.
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression

from skcalib import PositionDebiasWrapper, allocate_slots
from skcalib.datasets import make_position_log
from skcalib.plot import PositionEffectDisplay

log = make_position_log(100_000, as_frame=True, random_state=0)
items = log.data.drop(columns="position")
model = PositionDebiasWrapper(LogisticRegression()).fit(log.data, log.target)
plain = LogisticRegression().fit(items, log.target)

# %%
# The wrapper recovers both the effect of each slot and the click rate on top.
_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
PositionEffectDisplay.from_estimator(model, log.data, log.target, ax=left)
left.plot(model.positions_, log.true_position_effect, "k--", label="truth")
left.legend()

truth, sample = log.true_relevance[:500], items.head(500)
right.plot(truth, model.predict_relevance(sample), ".", label="wrapper")
right.plot(truth, plain.predict_proba(sample)[:, 1], ".", label="ignoring position")
right.axline((0, 0), slope=1, color="k", linestyle="--")
right.set(xlabel="True click rate on top", ylabel="Predicted")
_ = right.legend()

# %%
# To fill a page, predict every candidate in every slot and weigh in the bids.
bids = np.random.default_rng(0).lognormal(size=30)
print(allocate_slots(model.predict_slots(items.head(30)), bids))

# %%
# If the ranker knew more than the features, its choices pass for an effect of the slot.
# Its logged score takes them out again, and the fit warns that the features fall short.
log = make_position_log(100_000, hidden_quality=0.7, as_frame=True, random_state=0)
X = log.data.assign(ranker=log.ranker_score)
fooled = PositionDebiasWrapper(LogisticRegression()).fit(log.data, log.target)
told = PositionDebiasWrapper(LogisticRegression(), ranker_score_column="ranker")
with warnings.catch_warnings(record=True, action="always") as caught:
    told.fit(X, log.target)
print(caught[0].message)

ax = PositionEffectDisplay.from_estimator(fooled, X, log.target, name="features").ax_
PositionEffectDisplay.from_estimator(told, X, log.target, name="and score", ax=ax)
ax.plot(told.positions_, log.true_position_effect, "k--", label="truth")
_ = ax.legend()
