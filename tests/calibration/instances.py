from sklearn.linear_model import LogisticRegression, TweedieRegressor

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    TemperatureScaler,
)

INSTANCES = [
    TemperatureScaler(LogisticRegression(), cv=2),
    IsotonicGroupCalibrator(LogisticRegression(), group_by=[0], cv=2),
    MBCTCalibrator(LogisticRegression(), split_by=[0], cv=2),
    MBCTRegressor(TweedieRegressor(power=1.5, alpha=0.01), split_by=[0], cv=2),
]


def expected_failures(estimator):
    return {}
