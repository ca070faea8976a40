import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skcalib import MBCTRegressor, ScoreColumn
from skcalib.plot import FieldEffectDisplay
from tests.calibration.test_explain import MBCT, X, Y, simulate

NEW, NEW_Y = simulate(seed=1)


@pytest.fixture(scope="module")
def model():
    return clone(MBCT).fit(X, Y)


def draw(model, rows=NEW, y=NEW_Y, field="shop", **options):
    return FieldEffectDisplay.from_estimator(model, rows, y, field=field, **options)


def test_points_are_the_mean_part_and_the_band_mostly_holds_them(model):
    display = draw(make_pipeline(model))
    expected = np.exp(model.explain(NEW)["shop"].groupby(NEW["shop"]).mean())
    assert_allclose(display.lines_[0].get_ydata(), expected[display.values])
    factor, low, high = display.effect
    assert np.mean((low < factor) & (factor < high)) >= 0.75
    assert (high / low).max() < 1.6


def test_the_band_leaves_a_correction_that_is_too_small(model):
    capped = clone(model).set_params(max_correction=1.1).fit(X, Y)
    factor, low, high = draw(capped).effect
    assert high[0] < factor[0]
    assert low[-1] > factor[-1]


def test_the_other_class_has_the_inverse_factors(model):
    other = draw(model, pos_label=0).effect
    assert_allclose(other[0, ::-1], 1 / draw(model).effect[0])


def test_a_quantity_is_drawn_in_order_after_its_missing_values(model):
    rows = NEW.assign(price=NEW["price"].mask(NEW.index < 300))
    display = draw(model, rows, field="price", max_values=5)
    assert display.ordered
    assert display.values[0] == "(missing)"
    assert display.effect.shape == (3, 6)
    assert (np.diff(display.effect[0, 1:]) > 0).all()


def test_values_are_drawn_with_names_that_stay_text():
    rows = X.assign(shop="$\\" + X["shop"] + "$")
    model = MBCTRegressor(ScoreColumn("p", kind="value")).fit(rows, 2.0 * Y)
    display = draw(model, rows, 2.0 * Y, max_values=3)
    display.figure_.canvas.draw()
    assert display.ax_.get_ylabel() == "Factor on the value"
    assert len(display.values) == 3


def test_what_cannot_be_drawn_is_refused(model):
    with pytest.raises(ValueError, match="field must be one of"):
        draw(model, field="p")
    with pytest.raises(TypeError, match="no fields to explain"):
        draw(ScoreColumn("p"))
