"""
Explain a bid, and limit the correction
=======================================

A calibrator that moves bids must be able to say why, and by how much at most.
"""

# %%
# Why did this row move?
# ----------------------
# The parts are logits. Their exponentials are factors on the odds.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import train_test_split

from skcalib import MBCTCalibrator, ScoreColumn
from skcalib.datasets import make_ctr_log
from skcalib.plot import FieldEffectDisplay

log = make_ctr_log(150_000, as_frame=True, random_state=0)
X, X_later, y, y_later = train_test_split(log.data, log.target, shuffle=False)
fields = ["item", "category", "device"]
model = MBCTCalibrator(ScoreColumn("pctr"), split_by=fields).fit(X, y)

parts = model.explain(X_later)
most_raised = parts[fields].sum(axis=1).nlargest(3).index
print(np.exp(parts.loc[most_raised, ["curve", *fields]]).round(2))

# %%
# What has the model learned, and does it know the new rows?
# ----------------------------------------------------------
leaves = pd.DataFrame(model.leaf_table())
print(leaves[["leaf", "rows", "factor", "factor_low", "factor_high"]].head().round(2))
print({field: round(share, 3) for field, share in model.coverage(X_later).items()})

# %%
# What does a cap cost?
# ---------------------
# The bands hold the factors that the later clicks allow. A tight cap keeps the items at
# both ends from reaching theirs.
capped = clone(model).set_params(max_correction=1.2).fit(X, y)
_, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for ax, fitted in zip(axes, [model, capped], strict=True):
    FieldEffectDisplay.from_estimator(fitted, X_later, y_later, field="item", ax=ax)
    loss = -fitted.score(X_later, y_later)
    ax.set_title(f"max_correction={fitted.max_correction}: log loss {loss:.4f}")
