import numpy as np
from sklearn.linear_model import LogisticRegression

from skcalib import DelayedFeedbackWrapper
from skcalib.debias._delay.times import Times


class WithMadeUpTimes(DelayedFeedbackWrapper):
    """The checks' random tables have no age or delay that could agree with ``y``."""

    def _hidden_columns(self):
        return []

    def _take_times(self, X, converted, weights):
        age, delay = np.full(len(converted), 9.0), np.where(converted, 0.0, np.nan)
        return X, Times(age, delay, are_durations=False)

    def _read_age(self, X):
        return np.full(X.shape[0], 9.0)


INSTANCES = [WithMadeUpTimes(LogisticRegression(), age_column=0, delay_column=1)]


def expected_failures(estimator):
    return {"check_classifiers_classes": "String labels need pos_label."}
