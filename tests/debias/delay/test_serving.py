import duckdb
import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skcalib import (
    DelayedFeedbackWrapper,
    IPSWeighter,
    MBCTCalibrator,
    ScoreColumn,
    TemperatureScaler,
    load,
    save,
    to_sql,
)
from skcalib.datasets import make_delayed_log

LOG = make_delayed_log(5000, cvr=0.3, as_frame=True, random_state=0)
X, y, SCORE = LOG.data, LOG.target, ScoreColumn("pcvr")
NEW = X.drop(columns=["age", "delay"])[:50]


def wrap(estimator):
    times = {"age_column": "age", "delay_column": "delay"}
    return DelayedFeedbackWrapper(estimator, **times, group_by=["campaign"])


@pytest.mark.parametrize(
    "model",
    [
        wrap(SCORE),
        wrap(MBCTCalibrator(SCORE)),
        wrap(FrozenEstimator(TemperatureScaler(SCORE).fit(X[["pcvr"]], y))),
        IPSWeighter(wrap(SCORE), propensity="chance"),
        IPSWeighter(wrap(MBCTCalibrator(SCORE)), propensity="chance"),
    ],
    ids=["score", "calibrator", "frozen", "weighted score", "weighted calibrator"],
)
def test_files_sql_and_one_row_calls_hold_the_correction(model, tmp_path):
    model.fit(X.assign(chance=np.where(X["x0"] > 0, 0.9, 0.4)), y)
    rows = NEW.assign(row=range(len(NEW)), chance=0.5)
    expected = pytest.approx(model.predict_proba(rows)[:, 1], rel=1e-6)
    for served in (model, model.estimator_):
        save(served, tmp_path / "model.json")
        assert load(tmp_path / "model.json").predict_proba(rows)[:, 1] == expected
        result = duckdb.sql(to_sql(served, "rows")).df().sort_values("row")
        assert result["proba"].to_numpy() == expected
        assert list(map(served.calibrate_one, rows.to_dict("records"))) == expected


def test_a_live_classifiers_map_can_be_detached():
    model = wrap(MBCTCalibrator(LogisticRegression(), cv=2)).set_params(group_by=())
    model.fit(X[["x0", "age", "delay"]], y)
    score = model.estimator_.estimator_.predict_proba(NEW[["x0"]])[:, 1]
    detached = model.detach().predict_proba(NEW.assign(score=score))
    assert detached == pytest.approx(model.predict_proba(NEW))


def test_an_mbct_without_a_time_is_fitted_without_a_second_stage():
    model = wrap(MBCTCalibrator(SCORE)).fit(X, y)
    assert model.estimator_.second_stage is None
    assert model.estimator.second_stage == "auto"
    timed = wrap(MBCTCalibrator(SCORE, time_column="day"))
    assert timed.fit(X.assign(day=-X["age"]), y).estimator_.second_stage == "auto"
