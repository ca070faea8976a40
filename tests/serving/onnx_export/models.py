"""Every kind of model that can be exported, each with rows that it has not seen."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.frozen import FrozenEstimator

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
)
from tests.serving import cases

FIELDS = ["user", "item", "price", "time"]
SCORE, CLASSES = ScoreColumn("score"), ScoreColumn(["a", "b", "c"])
#: The score that the server logs when its model times out.
STAND_IN = 0.05

#: Each model and its target. ``cases`` has the rest.
MODELS = {
    "second stage": (MBCTCalibrator(SCORE, split_by=FIELDS), "click"),
    "tables only": (MBCTCalibrator(SCORE, split_by=FIELDS, second_stage=None), "click"),
    "capped": (
        IsotonicGroupCalibrator(SCORE, group_by=["item"], max_correction=1.2),
        "click",
    ),
    "stream": (RefineCalibrator(SCORE, group_by=FIELDS), "click"),
    "values": (
        MBCTRegressor(ScoreColumn("worth", kind="value"), split_by=FIELDS),
        "revenue",
    ),
    "classes": (MBCTCalibrator(CLASSES, split_by=["item", "price"]), "class"),
    "classes by group": (IsotonicGroupCalibrator(CLASSES, group_by=["item"]), "class"),
    "class logits": (
        TemperatureScaler(ScoreColumn(["z", "a", "b"], kind="logit")),
        "class",
    ),
    "after a second stage": (None, "click"),
    "after classes": (None, "class"),
}
NAMES = [*cases.MODELS, *MODELS]


@cache
def make_log(n_rows=12_000, seed=0):
    """The score misses the item, the price, the time and how rare the user is."""
    rng = np.random.default_rng(seed)
    traffic = np.where(np.arange(9000) < 200, 40.0, 1.0)
    user = rng.choice(len(traffic), n_rows, p=traffic / traffic.sum())
    item, z = rng.integers(50, size=n_rows), rng.normal(-1, 0.7, n_rows)
    price, seconds = rng.lognormal(size=n_rows), rng.integers(10**6, size=n_rows)
    missed = np.where(user < 200, -0.5, 0.5) + 0.5 * np.sin(item) + 0.3 * np.log(price)
    truth = expit(z + missed + seconds / 10**6 - 0.5)
    logits = np.c_[z, rng.normal(size=(n_rows, 2))]
    X = pd.DataFrame(
        {
            "score": np.where(rng.random(n_rows) < 0.05, STAND_IN, expit(z)),
            "z": z,
            "worth": np.where(rng.random(n_rows) < 0.02, 0, 10 * expit(z)),
            **dict(zip("abc", softmax(logits, axis=1).T, strict=True)),
            "user": np.where(user % 50 == 0, None, user.astype(str)),
            "item": np.uint64(2**63 - 25) + item.astype(np.uint64),
            "price": np.where(rng.random(n_rows) < 0.05, np.nan, price),
            "time": pd.to_datetime(1_700_000_000 + seconds, unit="s"),
        }
    )
    click = (rng.random(n_rows) < truth).astype(int)
    logits[:, 0] += missed
    return X, {
        "click": click,
        "revenue": click * rng.gamma(5, 2, n_rows),
        "class": (logits + rng.gumbel(size=(n_rows, 3))).argmax(axis=1),
    }


@cache
def fitted(name):
    """Return a fitted model, which the caller must not change."""
    if name not in MODELS:
        return cases.fitted(name)
    (model, target), (X, targets) = MODELS[name], make_log()
    if model is None:
        inner = fitted("classes" if target == "class" else "second stage")
        model = IsotonicGroupCalibrator(FrozenEstimator(inner), group_by=["item"])
    return model.fit(X, targets[target])


def requests_for(name):
    """Return new rows, with unseen ids, missing values and extreme scores."""
    if name not in MODELS:
        return cases.make_requests()
    X = make_log(400, seed=1)[0].copy()
    X.loc[0:5, "score"] = [0, 1, 5e-324, 1e-20, 1 - 2**-53, STAND_IN]
    X.loc[0:5, "worth"] = [0, -3, 5e-324, 1e-20, 1e20, 1e308]
    X.loc[0:3, "z"] = [-np.inf, np.inf, 1e300, -800]
    X.loc[2:5, "a"] = [0, 1, 1e-300, 0]
    X.loc[4:9, "item"] = np.array(
        [0, 7, 2**62, 2**63 + 99, 2**64 - 2, 2**64 - 1], np.uint64
    )
    X.loc[8:11, "price"] = [np.inf, -np.inf, 0, 1e300]
    X.loc[10:14, "time"] = pd.NaT
    return X
