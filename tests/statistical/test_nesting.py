"""The whole advertised nesting, tuned by a search, against the simulated truth."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skcalib import (
    IPSWeighter,
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    PositionDebiasWrapper,
    ScoreColumn,
    TemperatureScaler,
    make_ips_scorer,
)
from skcalib.datasets import make_position_log

CORE = PositionDebiasWrapper(LogisticRegression())


@pytest.mark.parametrize(
    "calibrator",
    [
        TemperatureScaler(CORE, fit_intercept=True, cv=2),
        IsotonicGroupCalibrator(CORE, group_by=["device"], cv=2),
        MBCTCalibrator(CORE, split_by=["device"], cv=2),
    ],
    ids=lambda calibrator: type(calibrator).__name__,
)
def test_a_search_tunes_weighter_calibrator_and_wrapper_as_one(calibrator, routing):
    log = make_position_log(
        24_000, n_positions=3, ctr=0.25, as_frame=True, random_state=0
    )
    # Logging favours a high x0, which no model sees: only the weights can undo that.
    chance = np.where(log.data["x0"] > 0, 0.8, 0.15)
    shown = np.random.default_rng(0).uniform(size=len(chance)) < chance
    X, y = log.data.drop(columns="x0"), log.target
    assert y[shown].mean() > 1.25 * y.mean()

    propensity = ScoreColumn("chance")
    search = GridSearchCV(
        IPSWeighter(calibrator, propensity=propensity),
        {"estimator__estimator__method": ["pal", "tower"]},
        scoring=make_ips_scorer(propensity),
        cv=2,
        error_score="raise",
    ).fit(X.assign(chance=chance)[shown], y[shown])

    logged = search.predict_proba(X)[:, 1]
    assert logged.mean() == pytest.approx(y.mean(), rel=0.06)
    top = search.predict_proba(X.drop(columns="position"))[:, 1]
    assert (top == search.predict_proba(X.assign(position=1))[:, 1]).all()
    assert top.mean() > 1.2 * logged.mean()
