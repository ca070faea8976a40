from importlib.util import find_spec

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skcalib import (
    BoostedWinRate,
    IPSWeighter,
    KaplanMeierWinRate,
    OutbidRate,
    PopularityPropensity,
    SurvivalWinRate,
)
from skcalib._data.columns import read_numbers


def as_auctions(X):
    first = read_numbers(X, 0)
    return np.column_stack([2 + abs(first), 1 + abs(first) / 2, read_numbers(X, -1)])


class OnRandomNumbers:
    """The checks' X holds no bid with a price below it, so derive such a pair."""

    def _start_fit(self, *args, **kwargs):
        X, target, weight = super()._start_fit(*args, **kwargs)
        return as_auctions(X), target, weight

    def _start_predict(self, X):
        return as_auctions(super()._start_predict(X))


class CheckedKaplanMeier(OnRandomNumbers, KaplanMeierWinRate):
    pass


class CheckedOutbid(OnRandomNumbers, OutbidRate):
    pass


class CheckedBoosted(OnRandomNumbers, BoostedWinRate):
    pass


class CheckedSurvival(OnRandomNumbers, SurvivalWinRate):
    pass


COLUMNS = {"bid_column": 0, "price_column": 1}
EVEN_CHANCE = FrozenEstimator(DummyClassifier().fit([[0], [0]], [0, 1]))
INSTANCES = [
    CheckedKaplanMeier(**COLUMNS, group_by=[2], min_group_size=3, n_bins=2),
    CheckedOutbid(**COLUMNS),
    CheckedBoosted(**COLUMNS, feature_columns=[2]),
    PopularityPropensity(0),
    IPSWeighter(LogisticRegression(tol=1e-10), propensity=EVEN_CHANCE),
]
if find_spec("lifelines"):
    INSTANCES.append(CheckedSurvival(**COLUMNS, feature_columns=[2]))


def expected_failures(estimator):
    if isinstance(estimator, IPSWeighter):
        return {}
    failures = {"check_classifiers_classes": "String labels need pos_label."}
    if isinstance(estimator, SurvivalWinRate):
        for layout in ("dense", "sparse"):
            name = f"check_sample_weight_equivalence_on_{layout}_data"
            failures[name] = "lifelines' solver stops short of the check's 1e-7."
    return failures
