import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skcalib import PositionDebiasWrapper, TemperatureScaler
from skcalib.datasets import make_position_log
from skcalib.plot import PositionEffectDisplay

LOG = make_position_log(20_000, n_positions=4, ctr=0.3, as_frame=True, random_state=0)
X, Y = LOG.data, LOG.target
RAW = np.bincount(X["position"] - 1, Y) / 5000


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: make_pipeline(TemperatureScaler(m, cv=2))]
)
def test_a_fitted_effect_is_drawn_beside_the_raw_rates(wrap):
    model = PositionDebiasWrapper(LogisticRegression(), reference_position=2)
    display = PositionEffectDisplay.from_estimator(wrap(model).fit(X, Y), X, Y)
    effect, raw = (line.get_ydata() for line in display.lines_)
    assert effect == pytest.approx(model.fit(X, Y).position_effect_)
    assert raw == pytest.approx(RAW / RAW[1])
    assert display.ax_.get_ylabel().endswith("position 2")
    x, band = display.ax_.collections[-1].get_paths()[0].vertices.T
    assert np.unique(band[x == 4]) == pytest.approx(model.position_effect_interval_[-1])


def test_slots_without_rows_are_gaps_and_rows_without_slots_are_left_out():
    model = PositionDebiasWrapper(LogisticRegression()).fit(X, Y)
    holed = X.assign(position=X["position"].where(X["position"] != 3))
    raw = PositionEffectDisplay.from_estimator(model, holed, Y).raw[0]
    assert raw == pytest.approx(RAW / RAW[0] * [1, 1, np.nan, 1], nan_ok=True)
    with pytest.raises(ValueError, match="position"):
        PositionEffectDisplay.from_estimator(model, X.drop(columns="position"), Y)


def test_a_relevance_score_gives_clicks_over_expected_clicks(make_frame):
    names = np.array(["$a$", "b", "c", "d"])[X["position"] - 1]
    positions = make_frame({"slot": names})["slot"]
    display = PositionEffectDisplay.from_predictions(
        Y, LOG.true_relevance, positions=positions
    )
    lift = RAW / np.bincount(X["position"] - 1, LOG.true_relevance)
    assert display.effect == pytest.approx(lift / lift[0])
    assert display.raw[0, -1] < display.effect[-1] - 0.1
    assert display.ax_.get_xticklabels()[0].get_text() == r"\$a\$"


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(TypeError, match="has no position effects"):
        PositionEffectDisplay.from_estimator(LogisticRegression().fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="has no clicks"):
        PositionEffectDisplay.from_predictions([0, 1], [0.1, 0.1], positions=[1, 2])
