"""
Fit on the past, serve the future
=================================

Four weeks are logged. One site has got steadily better, and another had one very good
day. A fit that ignores the time averages over both. With ``time_column``,
:class:`~skcalib.MBCTCalibrator` follows the first and lets the second pass.
"""

# %%
# Simulate the log. The score is right but for those two changes.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit, logit

from skcalib import MBCTCalibrator, ScoreColumn

rng, n_rows = np.random.default_rng(0), 120_000
day = rng.uniform(0, 28, n_rows)
site = rng.choice(["improving", "one good day", "steady", "other"], n_rows)
score = expit(rng.normal(-2, 0.5, n_rows))
error = (site == "improving") * day / 28
error += 3.0 * (site == "one good day") * (day.astype(int) == 24)
clicked = rng.random(n_rows) < expit(logit(score) + error)
time = pd.Timestamp("2025-03-03") + pd.to_timedelta(day, unit="D")
X = pd.DataFrame({"pctr": score, "site": site, "time": time})

# %%
# Fit with and without the time. Predictions do not need it.
models = {
    "without the time": MBCTCalibrator(ScoreColumn("pctr"), split_by=["site"]),
    "time_column": MBCTCalibrator(ScoreColumn("pctr"), time_column="time"),
}
for model in models.values():
    model.fit(X, clicked)

# %%
# The dots are each day's click rate, and the lines what each model will serve next.
_, axes = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
for ax, name in zip(axes, ["improving", "one good day", "steady"], strict=True):
    rows = site == name
    daily = pd.Series(clicked[rows]).groupby(day[rows].astype(int)).mean()
    ax.plot(daily, ".", color="gray")
    for (label, model), style in zip(models.items(), ["--", "-"], strict=True):
        rate = model.predict_proba(X.loc[rows, ["pctr", "site"]])[:, 1].mean()
        ax.plot([28, 34], [rate, rate], style, linewidth=2, label=label)
    ax.set(title=name, xlabel="Day", yscale="log")
axes[0].set_yticks([0.1, 0.2, 0.4, 0.8], ["10%", "20%", "40%", "80%"])
axes[0].minorticks_off()
axes[0].set_ylabel("Click rate")
axes[0].legend()
plt.show()
