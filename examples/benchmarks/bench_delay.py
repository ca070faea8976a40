"""Compare ways to learn from a log whose conversions have not all arrived."""

import json
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from reporting import excess_log_loss, interval, make_parser, print_table
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from skcalib import DelayedFeedbackWrapper, MBCTCalibrator, ScoreColumn
from skcalib.datasets import make_delayed_log

TIMES = {"age_column": "age", "delay_column": "delay"}
N_ROWS, N_SEEDS, WINDOW = 50_000, 8, 21
EXPONENTIAL = {"distribution": "exponential"}
#: Without a window, Chapelle's model of the delays is exactly right.
NO_WINDOW = {**EXPONENTIAL, "window": 1e6, "median_delay": 2}
SETTINGS = {
    "log-normal": {},
    "log-normal, drift": {"drift": 0.5},
    "exponential": EXPONENTIAL,
    "exponential, drift": {**EXPONENTIAL, "drift": 0.5},
    "exponential, no window": NO_WINDOW,
    "the same, 7-day log": {**NO_WINDOW, "days": 7},
}


def chapelle(features, delay_features, y, age, delay):
    """Fit a logistic conversion and a log-linear exponential delay by likelihood.

    Returns the conversion's coefficients. The last column of each matrix is ones, and
    the others have the penalty of a default ``LogisticRegression``.
    """
    size, time = features.shape[1], np.where(y, delay, age)
    penalised = np.ones(size + delay_features.shape[1])
    penalised[[size - 1, -1]] = 0

    def objective(theta):
        z, log_rate = features @ theta[:size], delay_features @ theta[size:]
        hazard = np.exp(log_rate) * time
        joint = np.where(y, z + log_rate - hazard, np.logaddexp(0, z - hazard))
        converts = np.where(y, 1, expit(z - hazard))
        gradient = np.append(
            (expit(z) - converts) @ features, (converts * hazard - y) @ delay_features
        )
        loss = np.sum(np.logaddexp(0, z) - joint) + penalised @ theta**2 / 2
        return loss / len(y), (gradient + penalised * theta) / len(y)

    start, options = np.zeros(len(penalised)), {"ftol": 1e-11, "gtol": 1e-6}
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x[
        :size
    ]


def simulated_predictions(log):
    """Give every method the same logistic model, which is right but for the drift."""
    X, y = log.data, log.target
    dummies = pd.get_dummies(X["campaign"], prefix="c", dtype=float)
    Z = dummies.assign(log_price=np.log(X["price"] / 30), x0=X["x0"])

    def logistic(rows, labels):
        model = LogisticRegression(solver="newton-cholesky")
        return model.fit(Z[rows], labels[rows]).predict_proba(Z)[:, 1]

    hidden = ["campaign", "price"]
    model = DelayedFeedbackWrapper(
        LogisticRegression(solver="newton-cholesky"),
        **TIMES,
        group_by=hidden,
        hide_columns=hidden,
    ).fit(Z.join(X[[*hidden, "age", "delay"]]), y)
    matrices = [part.assign(one=1.0).to_numpy() for part in (Z, Z.drop(columns="x0"))]
    theta = chapelle(*matrices, y, X["age"].to_numpy(), X["delay"].to_numpy())
    age = X["age"].to_numpy()
    return {
        "Labels so far": logistic(age >= 0, y),
        "Old rows only": logistic(age >= min(WINDOW, 0.7 * age.max()), y),
        "Chapelle": expit(matrices[0] @ theta),
        "Wrapper": model.predict_proba(Z)[:, 1],
        "Final labels": logistic(age >= 0, log.final_target),
    }


def simulated():
    rows = []
    for title, options in SETTINGS.items():
        losses = defaultdict(list)
        for seed in range(N_SEEDS):
            log = make_delayed_log(N_ROWS, as_frame=True, random_state=seed, **options)
            for name, p in simulated_predictions(log).items():
                losses[name].append(1000 * excess_log_loss(log.current_proba, p))
        change = interval(np.subtract(losses["Wrapper"], losses["Chapelle"]), 2)
        rows.append([title, *(f"{np.mean(v):.2f}" for v in losses.values()), change])
    print_table("Simulated", ["Delays", *losses, "Wrapper - Chapelle"], rows)


def tafeng(folder):
    log = pd.read_parquet(folder / "large" / "delay_tafeng.parquet")
    about = json.loads((folder / "large" / "sets.json").read_text())["delay_tafeng"]
    start, end, rows = log["time"].min(), log["time"].max(), []

    def calibrator():
        split_by = about["fields"] + about["numeric"]
        return MBCTCalibrator(ScoreColumn("gbdt"), split_by=split_by)

    def design(X):
        return np.column_stack([logit(X["gbdt"].astype(float)), np.ones(len(X))])

    for cut in (start + (end - start) / 2, log["time"].median()):
        X, later = log[log["time"] <= cut], log[log["time"] > cut]
        age = (cut - X["time"]).dt.days
        y = (X["delay"] <= age).astype(int)
        X, old = X.assign(age=age, delay=X["delay"].where(y == 1)), age >= 28
        models = {
            "Labels so far": calibrator().fit(X, y),
            "Old rows only": calibrator().fit(X[old], y[old]),
            "Wrapper": DelayedFeedbackWrapper(calibrator(), **TIMES).fit(X, y),
            "Final labels": calibrator().fit(X, X["label"]),
        }
        p = {name: model.predict_proba(later)[:, 1] for name, model in models.items()}
        times = (values.to_numpy(float) for values in (y, age, X["delay"]))
        p["Chapelle"] = expit(design(later) @ chapelle(design(X), design(X), *times))
        loss = {name: log_loss(later["label"], proba) for name, proba in p.items()}
        naive, final = loss["Labels so far"], loss["Final labels"]
        for name, value in loss.items():
            closed = (naive - value) / (naive - final)
            rows.append([cut.date(), name, f"{value:.4f}", f"{closed:.0%}"])
    print_table("delay_tafeng", ["Cut", "Model", "Log loss", "Gap closed"], rows)


if __name__ == "__main__":
    if folder := make_parser(__doc__).parse_args().data:
        tafeng(folder)
    warnings.filterwarnings("ignore", "The log is shorter than the delays")
    simulated()
