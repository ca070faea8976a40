from sklearn.linear_model import LogisticRegression

from skcalib import RefineCalibrator

INSTANCES = [RefineCalibrator(LogisticRegression(), group_by=[0], cv=2)]


def expected_failures(estimator):
    return {}
