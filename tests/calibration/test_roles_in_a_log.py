"""What a log says of its sampling and its labels must reach every part of a model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skcalib import MBCTCalibrator, ScoreColumn, TemperatureScaler

RNG = np.random.default_rng(0)
X = pd.DataFrame({"p": RNG.beta(4, 4, 2000), "site": RNG.integers(4, size=2000)})
Y = (RNG.random(2000) < X["p"].to_numpy()).astype(int)
FIRST = TemperatureScaler(ScoreColumn("p"), negative_rate=0.2)


@pytest.mark.parametrize(
    "chain",
    [
        lambda **options: TemperatureScaler(FIRST, **options),
        lambda **options: make_pipeline(
            FIRST, TemperatureScaler(ScoreColumn("proba"), **options)
        ),
    ],
)
def test_a_later_calibrator_may_not_undo_the_negative_rate(chain):
    with pytest.raises(ValueError, match=r"negative_rate=0\.2 too"):
        chain().fit(X, Y)
    level = chain(negative_rate=0.2).fit(X, Y).predict_proba(X)[:, 1].mean()
    assert level == pytest.approx(FIRST.fit(X, Y).predict_proba(X)[:, 1].mean(), 0.05)


def test_a_frozen_calibrator_may_have_been_fitted_on_another_log():
    model = TemperatureScaler(FrozenEstimator(FIRST.fit(X, Y))).fit(X, Y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), 0.05)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("classes", [(-1, 1), (1, 2), ("no", "yes")])
def test_a_copy_of_the_labels_is_no_field_in_any_spelling(classes, frame):
    labels = np.array(classes)[Y]
    log = frame({name: X[name].to_numpy() for name in X} | {"label": labels})
    model = MBCTCalibrator(ScoreColumn("p"), pos_label=classes[1])
    assert model.fit(log, labels).split_by_ == ["site"]
