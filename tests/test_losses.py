import deepinv as dinv
import pytest
import torch
from deepinv import physics as P
from helpers import photo, problem, tensor
from test_rules import OPERATORS

from gsure_plugins import loss as L
from gsure_plugins.benchmark import select
from gsure_plugins.models import SkipNet
from gsure_plugins.networks import PatchCritic
from gsure_plugins.networks.precision import Tuned, full_precision
from gsure_plugins.numerics.tensors import seeded
from gsure_plugins.physics import ThresholdedDownsampling, thresholded
from gsure_plugins.physics.kernels import make_kernel


def ridge(y, physics):
    return physics.prox_l2(0.45, y, 10.0 * getattr(physics, "factor", 1) ** 2).clamp(0, 1)


def gsure_and_truth(loss, model, x, physics, operator, draws):
    estimates, errors = [], []
    for _ in range(draws):
        y = physics(x)
        x_net = model(y, physics)
        estimates.append(loss(y=y, x_net=x_net, physics=physics, model=model).mean())
        errors.append(operator.project(x_net - x).square().mean())
    return float(sum(estimates) / draws), float(sum(errors) / draws)


@pytest.mark.parametrize("scenario", select(["deblur", "sr"]), ids=lambda scenario: scenario.name)
def test_gsure_is_within_3_percent_of_the_true_projected_error(scenario):
    x = tensor(photo(120))
    kernel = make_kernel(scenario.kernel, scenario.scale, x.shape[1:])
    physics = ThresholdedDownsampling(
        x.shape[1:], kernel, scenario.scale, scenario.threshold, P.GaussianNoise(scenario.sigma)
    )
    estimate, truth = gsure_and_truth(L.ProjectedGSURELoss(), ridge, x, physics, physics, 100)
    assert estimate == pytest.approx(truth, rel=0.03)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", ["inpainting", "mri", "single pixel", "tomography", "compressed", "stacked", "varying"]
)
def test_gsure_is_unbiased_for_other_operators(name):
    build, size, _ = OPERATORS[name]
    physics = build()
    for index, member in enumerate(getattr(physics, "physics_list", [physics])):
        member.noise_model = P.GaussianNoise(0.1 / (1 + 2 * index))
    x, operator = torch.rand(1, *size).expand(200, *size), thresholded(physics, 0.2, size)

    def model(y, _):
        return 0.8 * operator.A_dagger(y)

    estimate, truth = gsure_and_truth(L.ProjectedGSURELoss(threshold=0.2), model, x, physics, operator, 3)
    assert estimate == pytest.approx(truth, rel=0.05)


def test_gsure_is_unbiased_under_the_polynomial_rule():
    x = tensor(photo(48)).expand(16, -1, -1, -1)
    physics = P.Blur(torch.ones(1, 1, 3, 3) / 9, noise_model=P.GaussianNoise(0.05))
    operator = thresholded(physics, 0.3, x.shape[1:])
    found = gsure_and_truth(L.ProjectedGSURELoss(threshold=0.3), lambda y, p: p.A_adjoint(y), x, physics, operator, 2)
    assert found[0] == pytest.approx(found[1], rel=0.05)


@pytest.mark.parametrize(
    "noise", [P.PoissonNoise(0.01), P.PoissonGaussianNoise(0.01, 0.03), P.UniformNoise(0.1)], ids=str
)
def test_gsure_follows_other_noise_models(noise):
    x, _, physics = problem(kernel="gaussian:0.5")
    physics.noise_model = noise
    estimate, truth = gsure_and_truth(L.ProjectedGSURELoss(), ridge, x + 0.01, physics, physics, 40)
    assert estimate == pytest.approx(truth, rel=0.05)


def test_gsure_follows_kernels_and_levels_that_change_in_place():
    x, loss = tensor(photo(48)).expand(2, -1, -1, -1), L.ProjectedGSURELoss(threshold=0.2)
    physics = P.Blur(torch.ones(1, 1, 1, 1), padding="circular", noise_model=P.GaussianNoise())

    def model(y, physics):
        return physics.A_adjoint(y)

    for sigma in ([0.02, 0.1], [0.1, 0.05]):
        kernels = torch.rand(2, 1, 3, 3)
        physics.update(filter=kernels / kernels.sum((2, 3), keepdim=True), sigma=torch.tensor(sigma))
        ys = [physics(x) for _ in range(60)]
        estimate = sum(loss(y, model(y, physics), physics, model) for y in ys)
        operator = thresholded(physics, 0.2, x.shape[1:])
        truth = sum(operator.project(model(y, physics) - x).square().mean((1, 2, 3)) for y in ys)
        torch.testing.assert_close(estimate, truth, rtol=0.06, atol=0)


def test_gradients_agree_with_deepinvs_sure():
    _, y, physics = problem(96, "gaussian:0.6", sigma=0.1)
    gain = torch.tensor(0.9, requires_grad=True)

    def gradient(loss):
        def model(y, physics):
            return gain * y

        values = [loss(y=y, x_net=model(y, physics), physics=physics, model=model).mean() for _ in range(30)]
        return float(torch.autograd.grad(sum(values), gain)[0])

    expected = gradient(dinv.loss.SureGaussianLoss(0.1, B=physics.A_dagger))
    assert gradient(L.ProjectedGSURELoss()) == pytest.approx(expected, rel=0.03)


def test_recorruption_has_the_gradient_of_the_error_on_noisier_data():
    x, _, physics = problem(96, "box:1", sigma=0.1)
    gain, loss = torch.tensor(0.7, requires_grad=True), L.RecorruptedGSURELoss(softness=0)
    value = sum(loss(physics(x), x, physics, lambda y, _: gain * y) for _ in range(20)) / 20
    expected = 2 * (0.7 - 1) * x.square().mean() + 2 * 0.7 * 0.01 * (1 + 0.7**2)
    assert torch.autograd.grad(value, gain)[0] == pytest.approx(float(expected), rel=0.01)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
def test_the_divergence_agrees_with_float64(precision, monkeypatch):
    # The same probes in every precision, so that only rounding and the step's size are compared.
    monkeypatch.setattr("gsure_plugins.loss.gsure.draw_noise", lambda y, *_: 2 / 255 * torch.randn(y.shape))
    _, y, physics = problem(64, "gaussian:1", sigma=2 / 255)
    network = SkipNet(3, 3, (32, 32), (4, 4))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        (network(y - 0.5) - y).square().mean().backward()
        optimizer.step()

    def divergence(network, y, physics, step):
        def model(y, physics):
            return network(physics.A_adjoint(y) - 0.5)

        loss, x_net = L.ProjectedGSURELoss(**step), model(y, physics)
        with seeded(0, y.device):  # an estimator that ignores y leaves all terms but the divergence
            with_it = sum(loss(y, x_net, physics, model) for _ in range(24))
        with seeded(0, y.device), full_precision(y.device):
            x_net = model(y, physics)
            return float(with_it - sum(loss(y, x_net, physics, lambda *_: x_net) for _ in range(24)))

    with torch.no_grad():
        exact = divergence(network.double(), y.double(), physics.to(torch.float64), {"step": 1e-4})
        network = network.float() if precision == "autocast" else Tuned(network.float(), precision, y.device)
        with torch.autocast("cpu", enabled=precision == "autocast"):
            assert divergence(network, y, physics.to(torch.float32), {}) == pytest.approx(exact, rel=0.01)


def test_a_model_that_is_steep_only_at_its_measurement_cannot_hide_that():
    _, y, physics = problem(64, "box:1", sigma=0.1)
    gain, loss = torch.ones((), requires_grad=True), L.ProjectedGSURELoss()

    def steep(other, _):
        return gain * y + 0.004 * ((other - y) / 0.004).tanh()

    # Its slope is that of the identity, whose risk is the noise's variance.
    for _ in range(2):
        assert loss(y, steep(y, physics), physics, steep).item() == pytest.approx(0.01, rel=0.06)
    assert L.ProjectedGSURELoss(step=0.25)(y, steep(y, physics), physics, steep) < 0


def test_both_passes_of_a_random_model_draw_the_same_numbers():
    _, y, physics = problem(64, "box:1", sigma=0.1)

    def model(y, _):
        return torch.nn.functional.dropout(y, 0.01)

    values = torch.cat([L.ProjectedGSURELoss()(y, model(y, physics), physics, model) for _ in range(10)])
    assert values.std() < 0.1 * values.mean()


def test_back_projection_is_the_projected_error_without_noise():
    x, _, physics = problem(32)
    guess = torch.rand_like(x)
    expected = physics.project(guess - x).square().mean()
    assert L.BackProjectionLoss()(physics.A(x), guess, physics) == pytest.approx(float(expected), rel=1e-4)


def test_redegradation_adds_fresh_noise_and_leaves_the_estimate_alone():
    x, y, physics = problem(64, "box:1", sigma=0.1)
    value = L.RedegradationLoss(copies=4)(y, x.requires_grad_(), physics, lambda y, _: y)
    assert value == pytest.approx(0.01, rel=0.03)
    assert not value.requires_grad


def test_self_supervision_measures_the_change_in_both_resolutions():
    x, y, physics = problem(32, "bicubic", 2)
    loss = L.SelfSupervisionLoss()
    assert loss(y, x, physics) == 0
    assert loss(y, x + 0.1, physics) == pytest.approx(0.02, rel=1e-3)
    assert loss(y + 1, x, physics) == 0


def test_each_adversarial_loss_reaches_only_its_own_player():
    x, y, physics = problem(32)
    critic = PatchCritic()
    L.NoiseCriticLoss(D=critic)(y, x.requires_grad_(), physics).backward()
    assert x.grad is None and critic.layers[0][0].weight.grad.any()
    L.NoiseGeneratorLoss(D=critic)(y, x, physics).backward()
    assert x.grad.any()
    assert critic(torch.rand(2, 3, 11, 11)).shape == (2, 1, 1, 1)
    assert max(weight.abs().max() for weight in critic.parameters()) <= 0.01


def test_the_critic_learns_to_prefer_the_physics_own_noise():
    x, _, physics = problem(32, "box:1")
    physics.noise_model, critic = P.UniformNoise(0.1), PatchCritic(clip=None)
    loss, optimizer = L.NoiseCriticLoss(D=critic), torch.optim.Adam(critic.parameters(), 1e-3)
    for _ in range(40):
        optimizer.zero_grad()
        loss(physics(x), 0.5 * x, physics).backward()
        optimizer.step()
    noise, residual = critic(physics(x) - torch.cat([x, 0.5 * x]))
    assert noise.mean() > residual.mean() + 0.1


def test_the_critic_notices_a_residual_that_is_weaker_than_the_noise():
    x, y, physics = problem(32, "box:1", sigma=0.1)
    critic, overfitted = PatchCritic(clip=None), (x + y) / 2
    loss, optimizer = L.NoiseCriticLoss(D=critic), torch.optim.Adam(critic.parameters(), 1e-3)
    for _ in range(40):
        optimizer.zero_grad()
        loss((x + physics(x)) / 2, x, physics).backward()
        optimizer.step()
    judge = L.NoiseGeneratorLoss(D=critic)
    assert judge(y, overfitted, physics) > judge(y, x, physics) + 0.1


@pytest.mark.parametrize("loss", [L.NoiseGeneratorLoss, L.NoiseCriticLoss])
def test_the_critic_refuses_a_physics_with_no_noise_model(loss):
    x, y, _ = problem(16)
    with pytest.raises(ValueError, match="noise model"):
        loss(D=PatchCritic())(y, x, P.Denoising(P.ZeroNoise()))
