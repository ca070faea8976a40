import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning

from skcalib import ScoreColumn, TemperatureScaler
from tests.peers import logistic


def draw(rng, logits):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("intercept", [False, True])
def test_binary_fit_is_a_logistic_regression(intercept):
    rng = np.random.default_rng(0)
    z, weight = rng.normal(-2, 3, (5000, 1)), rng.lognormal(size=5000)
    y = rng.random(5000) < expit(z[:, 0] / 2 - 0.5)
    ours = TemperatureScaler(ScoreColumn(0, kind="logit"), fit_intercept=intercept)
    peer = logistic(1e-12, fit_intercept=intercept, tol=1e-10)
    ours.fit(z, y, weight), peer.fit(z, y, weight)
    assert_allclose(ours.predict_proba(z), peer.predict_proba(z), atol=1e-5)
    assert 1 / ours.temperature_ == pytest.approx(peer.coef_.item(), rel=1e-4)


@pytest.mark.parametrize("intercept", [False, True])
def test_multiclass_fit_reaches_the_optimum(intercept):
    rng = np.random.default_rng(0)
    z, weight = rng.normal(0, 4, (3000, 4)), rng.integers(0, 4, 3000)
    y = draw(rng, z / 2.5 + [0, 1, 0, -1])

    def loss(theta):
        log_p = log_softmax(z * theta[0] + intercept * theta[1:], axis=1)
        return -np.average(log_p[np.arange(3000), y], weights=weight)

    labels, score = np.array(list("abcd"))[y], ScoreColumn([0, 1, 2, 3])
    model = TemperatureScaler(score, fit_intercept=intercept)
    model.fit(p := softmax(z, axis=1), labels, weight)
    best = minimize(loss, np.ones(5))
    assert -model.score(p, labels, weight) == pytest.approx(best.fun, abs=1e-7)
    assert 1 / model.temperature_ == pytest.approx(best.x[0], rel=1e-3)


@pytest.mark.parametrize("scale", [1e-6, 1e8])
def test_multiclass_logits_of_any_size(scale):
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, (2000, 3))
    model, y = TemperatureScaler(ScoreColumn([0, 1, 2], kind="logit")), draw(rng, z)
    expected = model.fit(z, y).predict_proba(z)
    assert_allclose(
        model.fit(z * scale, y).predict_proba(z * scale), expected, atol=1e-4
    )


def test_calibrated_scores_give_the_identity():
    p = np.repeat([0.01, 0.1, 0.5], 100)[:, None]
    y = np.arange(300) % 100 < 100 * p[:, 0]
    model = TemperatureScaler(ScoreColumn(0), fit_intercept=True).fit(p, y)
    assert_allclose([model.temperature_, model.intercept_], [1, 0], atol=1e-6)


def test_the_intercept_undoes_negative_down_sampling():
    model = TemperatureScaler(ScoreColumn(0), fit_intercept=True)
    model.fit([[0.5], [0.5]], [1, 0], sample_weight=[1, 10])
    assert model.predict_proba([[0.5]])[0, 1] == pytest.approx(1 / 11)


@pytest.mark.parametrize(
    ("columns", "p", "y"),
    [(0, [[0.2], [0.8]], [1, 0]), ([0, 1, 2], 0.1 + 0.7 * np.eye(3), [1, 2, 0])],
)
def test_reversed_scores_keep_their_order_and_warn(columns, p, y):
    with pytest.warns(ConvergenceWarning, match="upper bound"):
        model = TemperatureScaler(ScoreColumn(columns)).fit(p, y)
    assert model.temperature_ > 0
    assert_array_equal(model.predict(p), np.arange(len(y)))


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("offset", [0, 1.5])
def test_auto_fits_an_intercept_only_where_the_level_is_wrong(n_classes, offset):
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, (5000, n_classes))
    y = draw(rng, z / 2 - offset * (np.arange(n_classes) == 1))
    p, score = softmax(z, axis=1), ScoreColumn(list(range(n_classes)))
    auto = TemperatureScaler(score).fit(p, y)
    told = TemperatureScaler(score, fit_intercept=offset > 0).fit(p, y)
    assert_array_equal(auto.predict_proba(p), told.predict_proba(p))
    assert np.any(auto.intercept_) == (offset > 0)


@pytest.mark.parametrize(("floor", "unit"), [(0, 1), (1e-15, 1), (0, 1e-5)])
def test_classes_without_votes_get_the_smoothing_of_their_prior(floor, unit):
    # Under a Dirichlet prior, the posterior mean adds its parameter to each count.
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(6, 0.5), 10_000)
    votes, y = rng.multinomial(10, truth), draw(rng, np.log(truth))
    p = (votes / 10).clip(floor)
    model = TemperatureScaler(ScoreColumn(list(range(6)))).fit(
        p, y, np.full(len(y), unit)
    )
    assert_allclose(model.predict_proba(p), (votes + 0.5) / 13, rtol=0.12)


@pytest.mark.parametrize("rest", [0, 1e-6])
def test_a_stand_in_row_of_many_classes_spares_the_other_rows(rest):
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, (10_000, 5))
    truth, y = softmax(z, axis=1), draw(rng, z)
    p = truth.copy()
    p[:500] = 1 - 4 * rest, rest, rest, rest, rest
    model = TemperatureScaler(ScoreColumn(list(range(5)))).fit(p, y)
    assert np.abs(model.predict_proba(truth) - truth).mean() < 0.005
    assert model.predict_proba(p[:1]).min() > max(rest, 1e-4 * (rest == 0))


def test_many_classes_whose_top_class_is_always_right():
    p = 0.1 + 0.7 * np.eye(3)
    model = TemperatureScaler(ScoreColumn([0, 1, 2])).fit(p, [0, 1, 2], [0.1, 2, 3.3])
    assert_array_equal(model.predict(p), [0, 1, 2])


def test_many_classes_whose_top_class_is_always_wrong():
    p, weight = 0.1 + 0.7 * np.eye(3), [0.1, 2, 3.3]
    model = TemperatureScaler(ScoreColumn([0, 1, 2]), fit_intercept=False)
    with pytest.warns(ConvergenceWarning, match="upper bound"):
        model.fit(p, [1, 2, 0], weight)
