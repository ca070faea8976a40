"""A log with awkward names and ids, and one model of each kind that can be served."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, logit, softmax
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skcalib import (
    IsotonicGroupCalibrator,
    KaplanMeierWinRate,
    MBCTCalibrator,
    OutbidRate,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
)

SITE = "sité \"x\" `y` 'z' \\ .--"
SITES = [
    "o'brien",
    "back\\slash\\",
    '"; DROP TABLE log; --',
    "広告 🙂",
    "${spark.app.name} {x} %s",
    "nul\0\n\ttab\\n",
    "",
    "nan",
    None,
]
ITEMS = [2**62, 2**62 + 1, -(2**63), 2**63 - 1, 7, None]
FIELDS = ["item", SITE, "select", "mobile"]
PCTR = ScoreColumn("pctr")

MODELS = {
    "temperature": TemperatureScaler(PCTR, fit_intercept=True),
    "logit": IsotonicGroupCalibrator(ScoreColumn("z", kind="logit"), group_by="item"),
    "multiclass": TemperatureScaler(ScoreColumn(["a", "b", "c"]), fit_intercept=True),
    "two_columns": MBCTCalibrator(ScoreColumn(["a", "pctr"]), split_by=["item"]),
    "isotonic": IsotonicGroupCalibrator(PCTR, group_by=["item", "mobile"]),
    "isotonic_plain": IsotonicGroupCalibrator(
        PCTR, group_by=[SITE, "mobile"], shrinkage=None, min_group_size=99, bin_size=99
    ),
    "mbct": MBCTCalibrator(PCTR, split_by=FIELDS),
    "mbct_plain": MBCTCalibrator(
        PCTR, split_by=FIELDS, shrinkage=None, n_estimators=3, min_leaf_size=40
    ),
    "mbct_of_other_class": MBCTCalibrator(
        ScoreColumn("pctr", pos_label=1),
        pos_label=0,
        shrinkage=None,
        min_leaf_size=20,
        n_estimators=2,
    ),
    "pipeline": make_pipeline(
        IsotonicGroupCalibrator(PCTR, group_by=[SITE], cv=2),
        MBCTCalibrator(ScoreColumn("proba"), split_by=["item", "select"]),
    ),
    "frozen": None,
    "refine": RefineCalibrator(PCTR, group_by=FIELDS),
    "kaplan_meier": KaplanMeierWinRate(group_by=["pctr", "mobile"], n_bins=3),
    "first_price": KaplanMeierWinRate(price_column=None, group_by=[SITE]),
    "outbid": OutbidRate(group_by=["item", "mobile"], min_group_size=200),
}
#: Those whose ``calibrate_one`` gives one number.
ONE_ROW = [
    name
    for name, model in MODELS.items()
    if name == "frozen" or hasattr(model, "calibrate_one")
    if name != "multiclass"
]


@cache
def make_log(n_rows=6000, seed=0):
    """Return rows and their labels. Scores are rounded, so many sit on bin edges."""
    rng = np.random.default_rng(seed)
    item, site = rng.integers(len(ITEMS), size=n_rows), rng.integers(9, size=n_rows)
    mobile, size = rng.integers(3, size=n_rows), rng.lognormal(size=n_rows).round(2)
    pctr = rng.beta(2, 4, n_rows).round(2).clip(0.01, 0.99)
    z = logit(pctr)
    bent = np.where(mobile == 1, 3 * np.tanh(5 * z + 3), 0.8 * z)
    truth = bent + np.cos(item) + np.sin(site) * (mobile - 0.5) + 0.7 * (size > 1)
    classes = softmax(rng.normal(size=(n_rows, 3)), axis=1)
    bid, price = rng.integers(1, 30, (2, n_rows)) / 10
    X = pd.DataFrame(
        {
            "pctr": pctr,
            "z": z,
            **dict(zip("abc", classes.T, strict=True)),
            "item": pd.array(ITEMS, dtype="Int64")[item],
            SITE: np.array(SITES, dtype=object)[site],
            "select": np.where(rng.random(n_rows) < 0.1, np.nan, size),
            "mobile": pd.array([False, True, None], dtype="boolean")[mobile],
            "bid": bid,
            "price": price,
        }
    )
    labels = {
        "click": (rng.random(n_rows) < expit(truth)).astype(int),
        "won": bid > price,
        "class": (np.log(classes) / 2 + rng.gumbel(size=(n_rows, 3))).argmax(axis=1),
    }
    return X, labels


@cache
def fitted(name, n_rows=6000):
    """Return a fitted model, which the caller must not change."""
    X, labels = make_log(n_rows)
    model = MODELS[name]
    if name == "frozen":
        model = MBCTCalibrator(
            FrozenEstimator(fitted("isotonic", n_rows)), split_by=[SITE]
        )
    auction = isinstance(model, KaplanMeierWinRate | OutbidRate)
    label = "won" if auction else "class" if name == "multiclass" else "click"
    return clone(model).fit(X, labels[label])


def make_requests(n_rows=400):
    """Return numbered new rows, with unseen ids and extreme scores among them."""
    X = make_log(n_rows, seed=1)[0].copy()
    X.loc[0:5, "pctr"] = [0, 1, 5e-324, 1e-20, 1 - 2**-53, 1e-16]
    X.loc[0:5, "z"] = [-np.inf, np.inf, 1e300, -800, 40, -30]
    X.loc[0:1, "a"] = 0.5, 0
    X.loc[4:9, "item"] = 2**62 + 2
    X.loc[8:13, SITE] = "O'Brien"
    X.loc[12:15, "select"] = [np.inf, -np.inf, 0, 1e300]
    X.loc[0:1, ["bid", "price"]] = [[0, 0], [1e12, 1e12]]
    return X.assign(row=np.arange(n_rows))


def to_arrow(X):
    """Convert a frame, and leave some of the missing floats as NaN and not null."""
    table = pa.Table.from_pandas(X, preserve_index=False).drop_columns("select")
    null = X["select"].isna().to_numpy() & (np.arange(len(X)) % 2 == 0)
    return table.append_column("select", pa.array(X["select"].to_numpy(), mask=null))


def expected_columns(model, X):
    """Return the columns that a query must add."""
    proba = model.predict_proba(X)
    if proba.shape[1] > 2:
        return {f"proba_{label}": proba[:, label] for label in model.classes_}
    return {"proba": proba[:, 0 if getattr(model, "pos_label", None) == 0 else 1]}
