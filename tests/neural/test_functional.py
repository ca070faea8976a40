"""The losses as functions, against their formulas and independent references."""

import numpy as np
import pytest
import torch
from scipy.special import expit, rel_entr

from skcalib.neural import (
    adversarial_kl_loss,
    ecpm_pairwise_loss,
    exposure_contrast_loss,
    position_covariance_loss,
)
from skcalib.objectives._ecpm_loss import ECPMObjective, cost_pairs


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


@pytest.mark.parametrize("step", [0, 0.01, 0.5])
def test_kl_loss_of_a_linear_model_moves_the_logit_by_step_times_slope(step):
    h, slope = normal(20, 3), normal(3, seed=1)
    logit, move = (h @ slope).numpy(), step * float(slope.norm())
    p, q = expit(logit), expit(logit + np.array([[move], [-move]]))
    expected = (rel_entr(p, q) + rel_entr(1 - p, 1 - q)).mean()
    loss = adversarial_kl_loss(lambda h: h @ slope, h, step=step)
    assert loss.item() == pytest.approx(expected, abs=1e-12)


def test_kl_loss_trains_a_users_own_module_on_stacked_embeddings():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 1)).double()
    adversarial_kl_loss(model, normal(50, 2, 3)).backward()
    weight = model[1].weight
    assert (weight * weight.grad).sum() > 0  # Descent flattens the model.


def test_kl_loss_of_a_flat_model_is_zero_and_has_a_finite_gradient():
    slope = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    loss = adversarial_kl_loss(lambda h: h @ slope, normal(5, 3))
    loss.backward()
    assert loss == 0
    assert slope.grad.isfinite().all()


def test_covariance_loss_and_its_gradient_match_numpy():
    bias, guess = normal(30), normal(30, seed=1).requires_grad_()
    covariance = np.cov(bias, guess.detach())[0, 1]
    loss = position_covariance_loss(bias, guess)
    loss.backward()
    assert loss.item() == pytest.approx(covariance**2)
    np.testing.assert_allclose(guess.grad, 2 * covariance * (bias - bias.mean()) / 29)


def test_contrast_loss_matches_a_loop():
    shown, similar, dissimilar = (
        normal(6, 4),
        normal(6, 4, seed=1),
        normal(6, 3, 4, seed=2),
    )
    losses = []
    for e, positive, negatives in zip(shown, similar, dissimilar, strict=True):
        terms = [
            (e @ c / e.norm() / c.norm() / 0.2).exp() for c in [positive, *negatives]
        ]
        losses.append(-(terms[0] / sum(terms)).log())
    loss = exposure_contrast_loss(shown, similar, dissimilar, temperature=0.2)
    assert loss.item() == pytest.approx(np.mean(losses))


@pytest.mark.parametrize("seed", range(3))
def test_ecpm_loss_and_gradient_match_those_of_the_boosted_classifier(seed):
    rng = np.random.RandomState(seed)
    logit, bid, session = (
        rng.normal(size=40),
        rng.lognormal(size=40),
        rng.randint(5, size=40),
    )
    click = (rng.uniform(size=40) < 0.3).astype(float)
    cost = click * bid
    upper, lower = cost_pairs(session, cost, 10_000, rng)
    strength = (cost[upper] - cost[lower]) / len(upper)
    reference = ECPMObjective(
        click, np.zeros(40), bid, upper, lower, strength, 0.1, True
    )

    z = torch.tensor(logit, requires_grad=True)
    loss = ecpm_pairwise_loss(z, *map(torch.tensor, (bid, cost, session)), margin=0.1)
    loss.backward()
    assert loss.item() == pytest.approx(reference.loss(logit))
    np.testing.assert_allclose(z.grad, reference.derivatives(logit)[0], atol=1e-12)


@pytest.mark.parametrize(("cost", "session"), [([1, 1], [0, 0]), ([1, 0], [0, 1])])
def test_ecpm_loss_pairs_neither_equal_costs_nor_different_sessions(cost, session):
    ones, cost, session = torch.ones(2), torch.tensor(cost), torch.tensor(session)
    assert ecpm_pairwise_loss(ones, ones, cost, session, margin=1) == 0


def test_shapes_that_would_broadcast_are_refused():
    flat, column = normal(4), normal(4, 1)
    with pytest.raises(ValueError, match="one value per row"):
        position_covariance_loss(flat, column)
    with pytest.raises(ValueError, match="one value per row"):
        ecpm_pairwise_loss(column, flat, flat, flat)
    with pytest.raises(ValueError, match="n_negatives"):
        exposure_contrast_loss(column, column, column)


def test_kl_loss_is_the_same_in_a_validation_loop():
    model, h = torch.nn.Linear(3, 1).double(), normal(5, 3)
    with torch.inference_mode():
        loss = adversarial_kl_loss(model, h.clone())
    assert loss == adversarial_kl_loss(model, h) > 0


def test_kl_loss_of_a_tiny_step_is_not_negative():
    for h in 3 * normal(20, 4, 3).float():
        assert adversarial_kl_loss(lambda h: h.sum(dim=1), h, step=1e-4) >= 0


def test_kl_loss_refuses_a_model_with_a_logit_for_each_class():
    with pytest.raises(ValueError, match="one logit for each row"):
        adversarial_kl_loss(lambda h: h[:, :2], normal(5, 3))
