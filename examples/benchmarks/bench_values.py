"""Compare calibrators of values, and of many classes, on real logs."""

import json
import logging
import warnings
from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor, Pool
from mcgrad.methods import RegressionMCGrad
from reporting import cpu_seconds, make_parser, print_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_tweedie_deviance

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    ScoreColumn,
    TemperatureScaler,
)

POWER = 1.5
CATBOOST = {
    "iterations": 400,
    "learning_rate": 0.06,
    "early_stopping_rounds": 30,
    "thread_count": 1,
    "verbose": 0,
    "allow_writing_files": False,
}


def splits(log, time):
    """Yield rows to fit and to test: three steps forward in time, if there is one."""
    if time is None:
        yield log[log["fold"] >= 2], log[log["fold"] < 2]
        return
    starts = log[time].iloc[[int(share * len(log)) for share in (0.7, 0.8, 0.9)]]
    step = np.searchsorted(starts, log[time], side="right")
    for k in (1, 2, 3):
        yield log[step < k], log[step == k]


def catboost(about, fit, test):
    """Boost from the score, stopping early on a fifth of the rows."""

    def pool(rows):
        start = np.log(rows["gbdt"])
        X = rows[about["fields"]].astype(str).join(rows[about["numeric"]])
        return Pool(
            X.assign(start=start), rows["value"], about["fields"], baseline=start
        )

    model = CatBoostRegressor(
        loss_function=f"Tweedie:variance_power={POWER}", **CATBOOST
    )
    stop = np.random.default_rng(0).random(len(fit)) < 0.2
    model.fit(pool(fit[~stop]), eval_set=pool(fit[stop]))
    return np.exp(model.predict(pool(test), prediction_type="RawFormulaVal"))


def value_methods(about):
    def one_factor(fit, test):
        return test["gbdt"] * fit["value"].sum() / fit["gbdt"].sum()

    def mcgrad(fit, test):
        text = dict.fromkeys(about["fields"], str)
        fit, test = (rows.astype(text).reset_index(drop=True) for rows in (fit, test))
        columns = {
            "categorical_feature_column_names": about["fields"],
            "numerical_feature_column_names": about["numeric"] or None,
        }
        model = RegressionMCGrad().fit(fit, "gbdt", "value", **columns)
        # It adds to the score, and the deviance needs a positive prediction.
        return np.maximum(model.predict(test, "gbdt", **columns), test["gbdt"] / 10)

    def mbct(fit, test, **options):
        score, columns = (
            ScoreColumn("gbdt", kind="value"),
            about["fields"] + about["numeric"],
        )
        model = MBCTRegressor(score, split_by=columns, **options)
        return model.fit(fit, fit["value"]).predict(test)

    methods = {
        "One factor": one_factor,
        "RegressionMCGrad": mcgrad,
        "CatBoost": partial(catboost, about),
        "MBCT, tables": partial(mbct, second_stage=None),
        "MBCT": mbct,
    }
    if time := about["time"]:
        methods["MBCT, with time"] = partial(mbct, time_column=time)
    return methods


def class_methods(about, scores):
    score, columns = ScoreColumn(scores), about["fields"] + about["numeric"]

    def logs(rows):
        return np.log(rows[scores].to_numpy(float).clip(1e-12))

    def matrix(fit, test):
        model = LogisticRegression(max_iter=1000).fit(logs(fit), fit["label"])
        return model.predict_proba(logs(test))

    def ours(cls, fit, test, **options):
        return cls(score, **options).fit(fit, fit["label"]).predict_proba(test)

    isotonic = partial(ours, IsotonicGroupCalibrator, group_by=about["hierarchy"])
    mbct = partial(ours, MBCTCalibrator, split_by=columns)
    methods = {
        "Temperature": partial(ours, TemperatureScaler, fit_intercept=False),
        "Temperature, intercepts": partial(ours, TemperatureScaler),
        "Matrix scaling": matrix,
        "Group isotonic": isotonic,
        "MBCT": mbct,
    }
    if time := about["time"]:
        methods["Group isotonic, with time"] = partial(isotonic, time_column=time)
        methods["MBCT, with time"] = partial(mbct, time_column=time)
    return methods


def compare(name, pairs, methods, loss, raw):
    """Print each method's gain over the raw score, in percent, and its CPU time."""
    tested, rows = pd.concat([test for _, test in pairs]), []
    for title, method in methods.items():
        seconds, parts = zip(
            *(cpu_seconds(method, *pair) for pair in pairs), strict=True
        )
        gain = 1 - loss(tested, np.concatenate(parts)) / loss(tested, tested[raw])
        rows.append((title, f"{100 * gain:.2f}", f"{sum(seconds):.1f}"))
    print_table(name, ["Method", "Gain", "Seconds"], rows)


def deviance(rows, predicted):
    return mean_tweedie_deviance(rows["value"], predicted, power=POWER)


def class_loss(rows, proba):
    proba = np.asarray(proba, dtype=float)
    return log_loss(rows["label"], proba / proba.sum(axis=1, keepdims=True))


def main(data):
    sets = json.loads((data / "large" / "sets.json").read_text())
    for name in ("value_kuairec", "value_tafeng", "multiclass_flights"):
        about, log = sets[name], pd.read_parquet(data / "large" / f"{name}.parquet")
        pairs = list(splits(log, about["time"]))
        if about["kind"] == "value":
            compare(name, pairs, value_methods(about), deviance, "gbdt")
        else:
            scores = [f"p{k}" for k in range(4)]
            compare(name, pairs, class_methods(about, scores), class_loss, scores)

    log = pd.read_parquet(data / "multiclass_cifar10.parquet")
    fold, scores = np.arange(len(log)) % 5, [f"p{k}" for k in range(10)]
    pairs = [(log[fold != k], log[fold == k]) for k in range(5)]
    about = {"fields": [], "numeric": [], "hierarchy": [], "time": None}
    compare(
        "multiclass_cifar10", pairs, class_methods(about, scores), class_loss, scores
    )


if __name__ == "__main__":
    parser = make_parser(__doc__)
    if (folder := parser.parse_args().data) is None:
        parser.error("this benchmark needs the folder of real data")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    main(folder)
