"""The error rates of the audit and of the comparison, over many simulated logs."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import KFold, cross_val_predict

from skcalib import (
    ScoreColumn,
    TemperatureScaler,
    calibration_report,
    compare_calibrators,
)

N = 4000


def values(rng, kind):
    """Return the arguments of an audit of values whose predictions are right."""
    mean, shop = rng.lognormal(0, 0.5, N), rng.integers(8, size=N)
    chance, size, more = 0.1, rng.lognormal(-0.5, 1, N), {}
    if kind == "whales":
        chance, size = 1, (1 + rng.pareto(1.5, N)) / 3
    elif kind == "a handful of purchases":
        chance, size = 0.002, rng.lognormal(-2, 2, N)
    elif kind == "one shop sells rarely and dearly":
        chance = np.where(shop == 0, 0.02, 0.2)
    elif kind == "big spenders":
        user = rng.integers(200, size=N)
        size, shop = size * rng.lognormal(-0.5, 1, 200)[user], user % 8
        more = {"clusters": user}
    elif kind == "bids as weights":
        more = {"sample_weight": rng.lognormal(0, 1, N) * (1 + shop)}
    y = mean * size * (rng.random(N) < chance) / chance
    if kind == "down-sampled":
        kept = (y > 0) | (rng.random(N) < 0.1)
        y, mean, shop, more = y[kept], mean[kept], shop[kept], {"negative_rate": 0.1}
    return {"y_true": y, "y_prob": mean, "groups": shop, **more}


@pytest.mark.parametrize(
    "kind",
    [
        "whales",
        "a handful of purchases",
        "one shop sells rarely and dearly",
        "big spenders",
        "bids as weights",
        "down-sampled",
    ],
)
def test_false_alarms_on_values_stay_within_the_level(kind):
    logs = (values(np.random.default_rng(seed), kind) for seed in range(100))
    assert sum(not calibration_report(**log).passed for log in logs) <= 5


def test_a_threefold_error_at_a_two_percent_click_rate_is_mostly_found():
    share, found = 1 / np.arange(1, 201), 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        item, p = (
            rng.choice(200, 20_000, p=share / share.sum()),
            rng.beta(2, 98, 20_000),
        )
        y = rng.random(len(p)) < np.where(item == 9, 3 * p, p)
        table = calibration_report(y, p, groups=item, pairs=False).segments
        found += "9" in table["value"][table["p_value"] <= 0.05]
    assert found >= 72


@pytest.mark.parametrize("shift", [0, 0.4])
def test_the_comparisons_interval_covers_the_true_change(shift):
    raw, covered, errors, halves = ScoreColumn("p"), 0, [], []
    models = {"raw": raw, "platt": TemperatureScaler(raw, fit_intercept=True)}
    for seed in range(40):
        rng = np.random.default_rng(seed)
        z = rng.normal(-2, 0.8, 2000)
        X, rate = pd.DataFrame({"p": expit(z)}), expit(z + shift)
        y, cv = rng.random(len(z)) < rate, KFold(3)
        p = cross_val_predict(models["platt"], X, y, cv=cv, method="predict_proba")[
            :, 1
        ]
        true = np.mean(
            rate * np.log(X.p / p) + (1 - rate) * np.log((1 - X.p) / (1 - p))
        )
        found = compare_calibrators(models, X, y, cv=cv).summary.iloc[1]
        covered += found.log_loss_change_low <= true <= found.log_loss_change_high
        errors.append(found.log_loss_change - true)
        halves.append(found.log_loss_change_high - found.log_loss_change)
    assert covered >= 36
    assert np.mean(halves) < 3 * np.std(errors)


class RateOfEachId(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        ids, self.classes_ = X[:, 1].astype(int), np.array([0, 1])
        self.rate_ = (np.bincount(ids, y) + 15) / (np.bincount(ids) + 50)
        return self

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)

    def predict_proba(self, X):
        p = self.rate_[X[:, 1].astype(int)]
        return np.column_stack([1 - p, p])


def test_the_interval_allows_for_a_fit_that_learnt_only_noise():
    """A plain paired t interval covers in 171 of these 200 logs."""
    models, covered = {"raw": ScoreColumn(0), "noise": RateOfEachId()}, 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        X = np.column_stack([np.full(2000, 0.3), rng.integers(30, size=2000)])
        y, cv = rng.random(2000) < 0.3, KFold(5)
        p = cross_val_predict(RateOfEachId(), X, y, cv=cv, method="predict_proba")[:, 1]
        true = np.mean(0.3 * np.log(0.3 / p) + 0.7 * np.log(0.7 / (1 - p)))
        found = compare_calibrators(models, X, y, cv=cv, group_by=[]).summary
        low, high = (found[f"log_loss_change_{end}"][1] for end in ("low", "high"))
        covered += low <= true <= high
    assert covered >= 182
