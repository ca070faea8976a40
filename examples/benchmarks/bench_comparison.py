"""How often the intervals of compare_calibrators hold the true change in loss."""

import numpy as np
import pandas as pd
from reporting import make_parser, print_table
from scipy.special import expit
from sklearn.base import clone, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import TweedieRegressor
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

from skcalib import (
    IsotonicGroupCalibrator,
    ScoreColumn,
    TemperatureScaler,
    compare_calibrators,
)

N_ROWS, N_FRESH_ROWS, N_RUNS = 5000, 20_000, 100
RAW = ScoreColumn("score")
PLATT = TemperatureScaler(RAW, fit_intercept=True)
GROUPS = IsotonicGroupCalibrator(RAW, group_by=["site"])
GLM = make_pipeline(
    make_column_transformer(("passthrough", ["score"])),
    TweedieRegressor(power=1.5, alpha=0, solver="newton-cholesky"),
)


def simulate(rng, n_rows, shift=0.0, by_site=0.0):
    """Return rows, and true click rates whose logit is off by a shift and by site."""
    z, site = rng.normal(-2.5, 0.8, n_rows), rng.integers(10, size=n_rows)
    rate = expit(z + shift + by_site * np.linspace(-1, 1, 10)[site])
    return pd.DataFrame({"score": expit(z), "site": site}), rate


def plain(rng, X, rate):
    """Return the arguments of a comparison: here, of independent clicks."""
    return {"X": X, "y": rng.random(len(X)) < rate, "cv": KFold(5)}


def forward(rng, X, rate):
    return plain(rng, X, rate) | {"cv": TimeSeriesSplit(4)}


def weighted(rng, X, rate):
    return plain(rng, X, rate) | {"sample_weight": rng.lognormal(0, 1, len(X))}


def clustered(rng, X, rate):
    """Give each of 200 users a factor on the click rate, with a mean of 1."""
    user = rng.integers(200, size=len(X))
    log = plain(rng, X, rate * rng.choice([0.2, 1.8], 200)[user])
    return log | {"cv": GroupKFold(5), "groups": user}


def down_sampled(rng, X, rate):
    y = rng.random(len(X)) < rate
    kept = y | (rng.random(len(X)) < 0.2)
    cv = KFold(5, shuffle=True, random_state=0)
    return {"X": X[kept], "y": y[kept], "cv": cv}


def spend(rng, X, rate):
    log = plain(rng, X, rate)
    return log | {"y": log["y"] * rng.lognormal(-1.125, 1.5, len(X))}


def true_loss(model, X, rate):
    """Return a fitted model's expected loss, up to a term that all models share."""
    if is_regressor(model):
        mean = model.predict(X)
        return np.mean(4 * (rate / np.sqrt(mean) + np.sqrt(mean)))
    p = model.predict_proba(X)[:, 1]
    return -np.mean(rate * np.log(p) + (1 - rate) * np.log1p(-p))


def covers(seed, baseline, model, make_log, error):
    """Tell whether the interval holds the change of the folds' models on fresh rows."""
    rng = np.random.default_rng(seed)
    log = make_log(rng, *simulate(rng, N_ROWS, *error))
    fresh, X, y = simulate(rng, N_FRESH_ROWS, *error), log["X"], log["y"]
    changes = []
    for train, _ in log["cv"].split(X, y, log.get("groups")):
        weight = {k: v[train] for k, v in log.items() if k == "sample_weight"}
        fits = (
            clone(m).fit(X.iloc[train], y[train], **weight) for m in (baseline, model)
        )
        before, after = (true_loss(fit, *fresh) for fit in fits)
        changes.append(after - before)
    result = compare_calibrators({"old": baseline, "new": model}, **log, group_by=[])
    low, high = result.summary.filter(regex="change_(low|high)").iloc[1]
    return low <= np.mean(changes) <= high


CASES = {
    "Platt, on a score that is right": (RAW, PLATT, plain, (0, 0)),
    "Platt, on a score that is off": (RAW, PLATT, plain, (0.4, 0)),
    "Group isotonic against Platt": (PLATT, GROUPS, plain, (0.4, 0.5)),
    "Platt, forward in time": (RAW, PLATT, forward, (0.2, 0)),
    "Platt, lognormal weights": (RAW, PLATT, weighted, (0.2, 0)),
    "Platt, 200 unlike users": (RAW, PLATT, clustered, (0.2, 0)),
    "Platt, 1 non-click in 5 kept": (
        RAW,
        clone(PLATT).set_params(negative_rate=0.2),
        down_sampled,
        (0.2, 0),
    ),
    "Tweedie GLM against the mean": (DummyRegressor(), GLM, spend, (0, 0)),
}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--runs", type=int, default=N_RUNS)
    runs = range(parser.parse_args().runs)
    rows = [
        [name, f"{np.mean([covers(seed, *case) for seed in runs]):.1%}"]
        for name, case in CASES.items()
    ]
    print_table("Coverage of 95% intervals", ["Comparison", "Covered"], rows)


if __name__ == "__main__":
    main()
