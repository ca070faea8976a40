import pytest
from sklearn.linear_model import LogisticRegression

from skcalib import PositionDebiasWrapper
from skcalib.datasets import make_position_log


@pytest.fixture(scope="session")
def log():
    return make_position_log(6000, n_positions=4, as_frame=True, random_state=0)


@pytest.fixture
def fit(log):
    """Fit a wrapper around a logistic regression, by default on the small log."""

    def fit(X=log.data, y=log.target, weight=None, estimator=None, **options):
        estimator = LogisticRegression() if estimator is None else estimator
        return PositionDebiasWrapper(estimator, **options).fit(X, y, weight)

    return fit
