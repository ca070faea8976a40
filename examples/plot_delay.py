"""
Learn from conversions that have not all arrived
================================================

Conversions come days after the click, so the newest rows of a log look like failures.
"""

# %%
# The log holds 30 days of clicks. Its delays depend on the campaign and on the price.
import matplotlib.pyplot as plt
import pandas as pd

from skcalib import DelayedFeedbackWrapper, MBCTCalibrator, ScoreColumn
from skcalib.datasets import make_delayed_log
from skcalib.plot import DelayCurveDisplay

log = make_delayed_log(200_000, as_frame=True, random_state=0)
X, y = log.data, log.target
calibrator = MBCTCalibrator(ScoreColumn("pcvr"), split_by=["campaign", "price"])
model = DelayedFeedbackWrapper(
    calibrator, age_column="age", delay_column="delay", group_by=["campaign", "price"]
).fit(X, y)

display = DelayCurveDisplay.from_estimator(model, X, groups=X["price"], n_groups=4)
_ = display.ax_.legend(title="Price")

# %%
# A calibrator alone takes the missing conversions at face value. The wrapper predicts
# the final rate, and with ``arrived_share`` it also explains what has been seen so far.
p = model.predict_proba(X)[:, 1]
rates = pd.DataFrame(
    {
        "wrapper": p,
        "wrapper x arrived share": p * model.arrived_share(X),
        "calibrator alone": calibrator.fit(X, y).predict_proba(X)[:, 1],
    }
)
day = X["age"].floordiv(1) + 0.5
_, ax = plt.subplots(layout="constrained")
ax.plot(rates.groupby(day).mean(), label=list(rates))
ax.plot(pd.Series(log.final_target).groupby(day).mean(), "k.", label="in the end")
ax.plot(pd.Series(y).groupby(day).mean(), "kx", label="so far")
ax.set(xlabel="Age in days", ylabel="Conversion rate", ylim=0)
_ = ax.legend()
