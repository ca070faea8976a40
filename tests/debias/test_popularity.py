import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from skcalib import IPSWeighter, PopularityPropensity


@pytest.mark.parametrize("power", [0, 0.5, 1])
@pytest.mark.parametrize("ids", [["a", "b", None, "c"], [2**53, 2**53 + 1, None, 5]])
def test_is_the_share_of_exposure_to_a_power(make_frame, power, ids):
    def frame(items):
        values = pd.array(items) if make_frame is pd.DataFrame else items
        return make_frame({"item": values})

    shown = frame([ids[0]] * 8 + [ids[1]] * 2 + [ids[2]] * 4)
    model = PopularityPropensity("item", power=power).fit(shown)
    expected = np.array([1, 1 / 4, 1 / 2, 1 / 4]) ** power
    assert_allclose(model.predict_proba(frame(ids))[:, 1], expected)


def test_counts_the_weight_of_the_shown_rows_only():
    X = np.array([[1], [1], [2], [2], [3]])
    model = PopularityPropensity(0, power=1).fit(X, [1, 1, 1, 0, 0], [3, 1, 2, 9, 9])
    assert_allclose(model.predict_proba(X)[:, 1], [1, 1, 0.5, 0.5, 0.5])


def test_a_power_of_one_gives_every_item_an_equal_say():
    X = pd.DataFrame({"item": [0] * 90 + [1] * 10})
    clicked = np.r_[np.arange(90) < 45, np.arange(10) < 1]
    popularity = FrozenEstimator(PopularityPropensity("item", power=1).fit(X))
    model = IPSWeighter(DummyClassifier(), propensity=popularity, correction="full")
    model.fit(X, clicked)
    assert_allclose(model.predict_proba(X)[:, 1], (0.5 + 0.1) / 2)


def test_bad_input_is_refused():
    X = np.array([[1], [2]])
    with pytest.raises(ValueError, match="power"):
        PopularityPropensity(0, power=-1).fit(X)
    with pytest.raises(ValueError, match="no row was shown"):
        PopularityPropensity(0).fit(X, [0, 0])
