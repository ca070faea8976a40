import numpy as np
import pytest

from skcalib import DelayedFeedbackWrapper, IPSWeighter, ScoreColumn, TemperatureScaler
from skcalib.datasets import make_delayed_log
from skcalib.plot import DelayCurveDisplay

LOG = make_delayed_log(10_000, as_frame=True, random_state=0)
X, y = LOG.data, LOG.target


def wrapper():
    times = {"age_column": "age", "delay_column": "delay"}
    return DelayedFeedbackWrapper(ScoreColumn("pcvr"), **times, group_by=["campaign"])


def test_it_draws_the_largest_groups_curves():
    model = wrapper().fit(X, y)
    names = X["campaign"].map("_${}$".format)
    display = DelayCurveDisplay.from_estimator(model, X, groups=names, n_groups=2)
    assert display.names == ["_$0$", "_$1$"]
    assert len(display.ax_.get_legend().get_texts()) == 2
    ages, shares = display.lines_[1].get_data()
    rows = X[: len(ages)].assign(campaign=1, age=ages)
    assert shares == pytest.approx(model.arrived_share(rows))


def test_it_looks_inside_a_weighter_and_needs_no_age():
    model = IPSWeighter(wrapper(), propensity="chance").fit(X.assign(chance=0.5), y)
    (shares,) = DelayCurveDisplay.from_estimator(model, X[["campaign"]]).shares
    assert (np.diff(shares) >= 0).all()
    assert shares[-1] == pytest.approx(1)


def test_another_model_is_refused():
    model = TemperatureScaler(ScoreColumn("pcvr")).fit(X, y)
    with pytest.raises(TypeError, match="no delay curve"):
        DelayCurveDisplay.from_estimator(model, X)
