from dataclasses import dataclass

import numpy as np
from sklearn.utils import check_array

from skcalib import ScoreColumn, ScoreFunction


@dataclass(frozen=True)
class SumOfColumns:
    """A function with no address in its repr, from which the tests take their names."""

    def __call__(self, X):
        return np.ravel(check_array(X, accept_sparse=True).sum(axis=1))


INSTANCES = [ScoreColumn(0, kind="logit"), ScoreFunction(SumOfColumns(), kind="logit")]


def expected_failures(estimator):
    failures = {"check_classifiers_classes": "String labels need pos_label."}
    if isinstance(estimator, ScoreColumn):
        failures["check_estimators_nan_inf"] = "An infinite logit is a valid score."
    return failures
