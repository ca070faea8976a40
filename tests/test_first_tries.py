"""What a scikit-learn user guesses first either works, or says what to write."""

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcalib import IsotonicGroupCalibrator, ScoreColumn, TemperatureScaler
from skcalib.datasets import make_ctr_log

LOG = make_ctr_log(6000, as_frame=True, random_state=0)
X, Y = LOG.data, LOG.target


@pytest.mark.parametrize("cv", [2, 3])
def test_stratified_folds_of_numbered_sessions_give_no_warning(cv):
    model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by="session")
    assert (cross_val_score(model, X, Y, cv=cv, error_score="raise") > -0.25).all()


@pytest.mark.parametrize("column", ["item", "bid"])
def test_values_in_place_of_a_name(column):
    model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=X[column].tolist())
    with pytest.raises((TypeError, ValueError), match="the column's name") as error:
        model.fit(X, Y)
    assert len(str(error.value)) < 300


def test_prefit():
    with pytest.raises(ValueError, match="FrozenEstimator"):
        TemperatureScaler(LogisticRegression(), cv="prefit").fit(X, Y)


def test_a_transformer_in_front_of_the_fields():
    model = IsotonicGroupCalibrator(LogisticRegression(), group_by="item")
    with pytest.raises(ValueError, match="put them inside this estimator"):
        make_pipeline(StandardScaler(), model).fit(X, Y)
