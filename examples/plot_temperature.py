"""
Temperature and Platt scaling
=============================

A model that was trained on a tenth of the non-clicks predicts far too many clicks.
:class:`~skcalib.TemperatureScaler` sees that and fits an intercept, which is Platt
scaling. A temperature alone, with ``fit_intercept=False``, cannot move a score of 0.5.
"""

# %%
import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skcalib import TemperatureScaler
from skcalib.datasets import make_ctr_log
from skcalib.plot import ReliabilityDisplay

log = make_ctr_log(150_000, miscalibration=0, as_frame=True, random_state=0)
X, y = log.data[["x0", "x1", "x2"]], log.target
train, held_out, test = np.split(np.arange(len(y)), 3)

sampled = train[(y[train] == 1) | (train % 10 == 0)]
classifier = LogisticRegression().fit(X.iloc[sampled], y[sampled])

# %%
# The classifier is frozen, and calibrated on rows that were not down-sampled.

scores = {"down-sampled": classifier.predict_proba(X.iloc[test])[:, 1]}
for name, intercept in {"temperature alone": False, "default": "auto"}.items():
    model = TemperatureScaler(FrozenEstimator(classifier), fit_intercept=intercept)
    model.fit(X.iloc[held_out], y[held_out])
    scores[name] = model.predict_proba(X.iloc[test])[:, 1]
    print(f"{name}: T = {model.temperature_:.2f}, intercept = {model.intercept_:.2f}")

# %%
# The intercept is close to log(0.1) = -2.30, the sampling rate.

display = ReliabilityDisplay.from_predictions(y[test], scores)
