"""Other ways to learn relevance from ranked lists, all with the same trees.

Each takes a log of ``make_position_log`` and new items, and returns their click rate
in the first slot, or None where it does not apply.
"""

import lightgbm
import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from xgboost import XGBRanker

TREE_SETTINGS = {
    "n_estimators": 100,
    "num_leaves": 12,
    "learning_rate": 0.07,
    "min_child_samples": 100,
    "max_bin": 63,
    "n_jobs": 1,
    "verbose": -1,
}
EM_STEPS = 8


def split(log):
    """Return the features, the clicks, and the slots from 0."""
    slot = log.data["position"].to_numpy() - 1
    return log.data.drop(columns="position"), log.target, slot


def ignored(log, new):
    X, y, _ = split(log)
    return lightgbm.LGBMClassifier(**TREE_SETTINGS).fit(X, y).predict_proba(new)[:, 1]


def as_feature(log, new):
    model = lightgbm.LGBMClassifier(**TREE_SETTINGS).fit(log.data, log.target)
    return model.predict_proba(new.assign(position=1)[list(log.data)])[:, 1]


def calibrated_ranker(log, new, train):
    """Train a ranker on four lists in five, and give it a scale on the fifth.

    That is a logistic regression on its score and the slot, served at the first slot.
    """
    (X, y, slot), held = split(log), log.session % 5 == 0
    predict = train(X[~held], y[~held], slot[~held], log.session[~held])
    slots = np.eye(slot.max() + 1)[:, 1:]
    scale = LogisticRegression(C=100, max_iter=500)
    scale.fit(np.column_stack([predict(X[held]), slots[slot[held]]]), y[held])
    return expit(scale.intercept_[0] + scale.coef_[0, 0] * predict(new))


def lightgbm_position(log, new):
    """LambdaMART with LightGBM's own additive position bias."""

    def train(X, y, slot, session):
        sizes = np.unique(session, return_counts=True)[1]
        data = lightgbm.Dataset(X, y, group=sizes, position=slot.astype(np.int32))
        params = TREE_SETTINGS | {"objective": "lambdarank"}
        return lightgbm.train(params, data, params.pop("n_estimators")).predict

    return calibrated_ranker(log, new, train)


def unbiased_lambdamart(log, new):
    """Hu et al. (WWW 2019), as XGBoost has it. Row order gives the position."""

    def train(X, y, slot, session):
        ranker = XGBRanker(
            n_estimators=TREE_SETTINGS["n_estimators"],
            learning_rate=TREE_SETTINGS["learning_rate"],
            max_leaves=TREE_SETTINGS["num_leaves"],
            max_bin=TREE_SETTINGS["max_bin"],
            grow_policy="lossguide",
            lambdarank_unbiased=True,
            lambdarank_pair_method="topk",
            lambdarank_num_pair_per_sample=int(slot.max()) + 1,
            n_jobs=1,
        )
        return ranker.fit(X, y, qid=session).predict

    return calibrated_ranker(log, new, train)


def expectation_maximisation(log, new, seen, learn_seen):
    """Alternate between the chance that each row was relevant, and trees for it."""
    X, y, slot = split(log)
    model = lightgbm.LGBMRegressor(objective="cross_entropy", **TREE_SETTINGS)
    relevance = np.full(len(y), y.sum() / seen[slot].sum())
    for _ in range(EM_STEPS):
        unclicked = 1 - seen[slot] * relevance
        relevant = np.where(y, 1, (1 - seen[slot]) * relevance / unclicked)
        if learn_seen:
            looked = np.where(y, 1, seen[slot] * (1 - relevance) / unclicked)
            seen = np.bincount(slot, looked) / np.bincount(slot)
        relevance = model.fit(X, relevant).predict(X)
    return seen[0] * model.predict(new)


def regression_em(log, new):
    """Wang et al. (WSDM 2018), with soft labels, started at one over the root rank."""
    rank = np.arange(1, log.data["position"].max() + 1)
    return expectation_maximisation(log, new, 0.95 / np.sqrt(rank), learn_seen=True)


def all_pairs(log, new):
    """Intervention harvesting (Agarwal et al., WSDM 2019), then EM with that curve."""
    _, y, slot = split(log)
    rate = pd.Series(y).groupby([log.item, slot]).mean().unstack().to_numpy()
    shown, n_slots = 1.0 * ~np.isnan(rate), rate.shape[1]
    # Entry (k, j) sums over the items that were shown in both k and j.
    other = 1 - np.eye(n_slots)
    clicks, items = np.nan_to_num(rate).T @ shown * other, shown.T @ shown * other
    if not items.any():
        return None

    def loss(point):
        seen, free = expit(point[:n_slots]), point[n_slots:].reshape(n_slots, n_slots)
        relevance = expit(free + free.T)
        p = seen[:, None] * relevance
        slope = (items * p - clicks) / (1 - p)
        by_pair = slope * (1 - relevance)
        gradient = np.append(slope.sum(axis=1) * (1 - seen), by_pair + by_pair.T)
        return -(clicks * np.log(p) + (items - clicks) * np.log1p(-p)).sum(), gradient

    start = np.zeros(n_slots + n_slots**2)
    bounds = [(-10, 10)] * len(start)
    seen = expit(minimize(loss, start, jac=True, bounds=bounds).x[:n_slots])
    return expectation_maximisation(log, new, seen / seen.max(), learn_seen=False)


PEERS = {
    "ignored": ignored,
    "feature": as_feature,
    "LGBM": lightgbm_position,
    "XGB": unbiased_lambdamart,
    "EM": regression_em,
    "pairs": all_pairs,
}
