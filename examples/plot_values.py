"""
Calibrate revenue, with a whale in the log
==========================================

A model of revenue per click is off by a different factor in each shop. Nine clicks in
ten bring nothing, and one brought ten million. :class:`~skcalib.MBCTRegressor` finds
the shops' factors, where the plain ratio of revenue to prediction follows that one
order.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skcalib import MBCTRegressor, ScoreColumn

rng, n_rows, n_shops = np.random.default_rng(0), 100_000, 60
traffic = 1 / np.arange(1, n_shops + 1)
shop = rng.choice(n_shops, n_rows, p=traffic / traffic.sum())
factor = rng.lognormal(0, 0.4, n_shops)
X = pd.DataFrame({"expected": rng.lognormal(1, 0.6, n_rows), "shop": shop})
order = 10 * X["expected"] * factor[shop] * rng.lognormal(-0.5, 1, n_rows)
revenue = np.where(rng.random(n_rows) < 0.1, order, 0)
revenue[0] = 1e7

model = MBCTRegressor(ScoreColumn("expected", kind="value")).fit(X, revenue)
print(model.export_text(max_leaves=3))

# %%
# Small shops have few orders, so their factors are shrunk towards the overall one.

totals = X.assign(revenue=revenue, corrected=model.predict(X)).groupby("shop").sum()
figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ratio = totals["revenue"] / totals["expected"]
ax.scatter(factor, ratio.clip(upper=4), s=16, label="Revenue over prediction")
ax.scatter(factor, totals["corrected"] / totals["expected"], s=16, label="MBCT")
note = f"The whale's shop, at {ratio[shop[0]]:,.0f}"
ax.annotate(
    note, (factor[shop[0]], 4), (-8, -4), textcoords="offset points", ha="right"
)
ax.axline((1, 1), slope=1, color="grey", linewidth=1, label="Truth")
ax.set(xlabel="True factor of the shop", ylabel="Estimated factor")
ax.legend(loc="center left")
plt.show()
