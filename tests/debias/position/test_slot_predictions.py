"""Predictions by slot, through the wrappers around a position model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skcalib import IsotonicGroupCalibrator, PositionDebiasWrapper, TemperatureScaler

CORE = PositionDebiasWrapper(LogisticRegression(), reference_position=2)


def assert_agree(model, X, slot):
    slots = model.predict_slots(X)
    assert slots.shape == (len(slot), 4)
    assert_allclose(slots[np.arange(len(slot)), slot], model.predict_proba(X)[:, 1])
    assert_allclose(model.predict_relevance(X), slots[:, 1])
    return slots


def test_a_correction_by_position_reaches_every_slot(log, make_frame):
    core = FrozenEstimator(CORE.fit(log.data, log.target))
    y = log.target * (log.data["position"] != 3)
    columns = {name: log.data[name].to_numpy() for name in log.data}
    X = make_frame(columns)
    model = IsotonicGroupCalibrator(core, group_by=["position"]).fit(X, y)
    slots = assert_agree(model, X, columns.pop("position") - 1)
    assert slots[:, 2].mean() < slots[:, 3].mean() / 2
    assert_allclose(model.predict_slots(make_frame(columns)), slots)
    assert_array_equal(model.positions_, [1, 2, 3, 4])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_hidden_columns_of_an_array_do_not_move_the_position(log, container):
    X = container(np.column_stack([np.ones((6000, 2)), log.data]))
    core = PositionDebiasWrapper(
        LogisticRegression(), position_column=0, reference_position=2
    )
    inner = TemperatureScaler(core, hide_columns=[0], cv=2)
    model = TemperatureScaler(inner, hide_columns=[1], cv=2).fit(X, log.target)
    assert_agree(model, X, log.data["position"] - 1)


def test_named_positions_and_labels_pass_through(log, monkeypatch):
    monkeypatch.setattr("skcalib._base.slot_predictions.BATCH_ROWS", 18_000)
    X = log.data.assign(position="slot " + log.data["position"].astype(str))
    core = PositionDebiasWrapper(LogisticRegression(), pos_label="click")
    y = np.where(log.target, "click", "none")
    model = TemperatureScaler(core, cv=2).fit(X, y)
    logged = model.predict_slots(X)[np.arange(len(X)), log.data["position"] - 1]
    assert_allclose(logged, model.predict_proba(X)[:, 0])


def test_a_wrapper_of_a_plain_classifier_has_no_slots(log):
    plain = TemperatureScaler(LogisticRegression(), cv=2).fit(log.data, log.target)
    for name in ["predict_slots", "predict_relevance", "positions_"]:
        assert not hasattr(plain, name)
    assert hasattr(TemperatureScaler(CORE), "predict_slots")
