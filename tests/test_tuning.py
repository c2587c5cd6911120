import deepinv as dinv
import numpy as np
import pytest
import torch
from helpers import problem, psnr

import gsure_plugins as gp
from gsure_plugins.errors import InputError, RestorationWarning
from gsure_plugins.optim import PnPADMM


def tikhonov(damping):
    return lambda y, physics: 0.5 + physics.invert(y - 0.5, 0.0, damping)


def jittery(y, physics):
    return tikhonov(0.05)(y, physics) + 0.02 * torch.randn_like(y)


@pytest.mark.parametrize(
    "model",
    [tikhonov(0.05), jittery, lambda y, physics: gp.models.ColorBM3D()(y, 0.05)],
    ids=["linear", "stochastic", "bm3d"],
)
def test_the_risk_is_the_true_projected_error_within_its_standard_error(model):
    x, y, physics = problem(64, "gaussian:0.7", sigma=0.05)
    physics.threshold = 0.3
    estimate, true = gp.risk(model, y, physics), float(physics.project(model(y, physics) - x).square().mean())
    assert abs(estimate.value - true) < 3 * estimate.standard_error < 0.3 * true


def test_the_standard_error_matches_the_spread_over_measurements():
    x, _, physics = problem(32)
    model, errors = tikhonov(0.05), []
    for seed in range(40):
        y = physics(x)
        estimate = gp.risk(model, y, physics, seed=seed)
        errors.append(
            (estimate.value - physics.project(model(y, physics) - x).square().mean()) / estimate.standard_error
        )
    assert 0.6 < np.std(errors) < 1.5 and abs(np.mean(errors)) < 0.5


def test_tune_picks_what_the_truth_would():
    def factory(beta):
        return PnPADMM(dinv.models.TVDenoiser(n_it_max=10), beta=beta, rho=0.1, iterations=8)

    grid, regrets = {"beta": np.geomspace(1e-7, 1e-2, 8)}, []
    for kernel in ("gaussian:1", "gaussian:1.6", "disk:2", "box:5", "motion:7,20"):
        for sigma in (0.01, 0.04):
            x, y, physics = problem(96, kernel, sigma=sigma)
            tuning = gp.tune(factory, grid, y, physics)
            scores = [psnr(factory(beta)(y, physics), x) for beta in grid["beta"]]
            regrets.append(max(scores) - psnr(tuning.image, x))
    assert np.mean(regrets) < 0.15 < np.ptp(scores) / 10
    assert len(tuning.trials) == 8 and torch.equal(tuning.image, tuning.model(y, physics))


def test_it_says_how_much_it_cannot_see():
    _, y, physics = problem(32, "bicubic", 2)
    assert gp.tune(tikhonov, [{"damping": 0.1}], y, physics).unseen_share == pytest.approx(0.75)


def test_a_negative_risk_and_a_missing_noise_level_are_reported():
    _, y, physics = problem(32)
    with pytest.warns(RestorationWarning, match="too high"):
        gp.risk(tikhonov(0.05), y, physics, sigma=0.06)
    with pytest.raises(InputError, match="noise level"):
        gp.risk(tikhonov(0.05), y, gp.physics.ThresholdedBlur((3, 32, 32), "box:3"))
