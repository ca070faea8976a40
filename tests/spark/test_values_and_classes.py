"""Values and many classes are fitted and served on Spark as they are in memory."""

import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skcalib.spark
from skcalib import MBCTRegressor
from tests.calibration.test_many_classes import MODELS, make_classes
from tests.calibration.test_regressor import SCORE, make_values


def to_spark(spark, X, y):
    return spark.createDataFrame(pa.table(X.assign(y=y))).repartition(2)


def test_values(spark):
    X, y, _ = make_values(3000)
    model, frame = (
        MBCTRegressor(SCORE, split_by=["shop"], max_depth=1),
        to_spark(spark, X, y),
    )
    out = skcalib.spark.transform(skcalib.spark.fit(model, frame, "y"), frame).toArrow()
    assert_allclose(out["prediction"], model.fit(X, y).predict(out), rtol=1e-7)
    y[7] = -1
    with pytest.raises(ValueError, match="must not be negative"):
        skcalib.spark.fit(model, to_spark(spark, X, y), "y")


def test_many_classes(spark):
    X, y, _ = make_classes(2000)
    model = clone(MODELS[1]).set_params(max_depth=1)
    fitted = skcalib.spark.fit(model, to_spark(spark, X, y), "y")
    assert_allclose(
        fitted.predict_proba(X), model.fit(X, y).predict_proba(X), atol=1e-7
    )
