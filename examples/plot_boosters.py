"""
Calibrate a native Booster, or a whole search
=============================================

A Booster that was trained with ``scale_pos_weight`` ranks well, but predicts several
times the true click rate. ``ScoreFunction`` lets a calibrator use it as it is. An
unfitted search over the same model goes inside a calibrator just as well.
"""

# %%
import lightgbm
import matplotlib.pyplot as plt
from sklearn.calibration import CalibrationDisplay
from sklearn.model_selection import GridSearchCV

from skcalib import ScoreFunction, TemperatureScaler
from skcalib.datasets import make_ctr_log

log = make_ctr_log(60_000, as_frame=True, random_state=0)
features = ["x0", "x1", "x2"]
X, y = log.data, log.target
past, recent, future = slice(20_000), slice(20_000, 30_000), slice(30_000, None)
settings = {"objective": "binary", "scale_pos_weight": 8, "verbose": -1, "n_jobs": 1}

# %%
# The Booster knows its columns by name, so the calibrator may be given the whole log.
data = lightgbm.Dataset(X[features][past], y[past])
booster = lightgbm.train(settings | {"num_leaves": 8}, data, 40)
native = TemperatureScaler(ScoreFunction(booster.predict)).fit(X[recent], y[recent])

# %%
# An unfitted estimator is cross-fitted, so it needs no rows of its own for calibration.
trees = lightgbm.LGBMClassifier(n_estimators=40, **settings)
search = GridSearchCV(trees, {"num_leaves": [4, 16]}, scoring="roc_auc", cv=2)
searched = TemperatureScaler(search, cv=3).fit(X[features][past], y[past])

# %%
predictions = {
    "Booster": booster.predict(X[features][future]),
    "Booster, calibrated": native.predict_proba(X[future])[:, 1],
    "Search, calibrated": searched.predict_proba(X[future])[:, 1],
}
_, ax = plt.subplots(layout="constrained")
for name, p in predictions.items():
    CalibrationDisplay.from_predictions(
        y[future], p, n_bins=8, strategy="quantile", name=name, ax=ax
    )
ax.set(xlabel="Predicted click rate", ylabel="Observed click rate")
_ = ax.set(xscale="log", yscale="log", xlim=(0.004, 1), ylim=(0.004, 1))
