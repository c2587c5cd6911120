"""Every built-in passes the kit, and each check catches a plugin that is wrong in its way."""

import pytest
import torch
from deepinv.loss import Loss
from deepinv.physics import LinearPhysics

from gsure_plugins import plugins
from gsure_plugins.physics import ThresholdedBlur
from gsure_plugins.testing import ConformanceError, check_loss, check_method, check_operator

SIZE = (1, 8, 8)


def names(kind):
    return [entry.name for entry in plugins.entries(kind) if entry.distribution == "gsure-plugins"]


def failures(check, *subject):
    with pytest.raises(ConformanceError) as caught:
        check(*subject)
    return caught.value.failures


@pytest.mark.parametrize("name", names("operator"))
def test_built_in_operators_conform(name):
    check_operator(plugins.build("operator", name, (3, 17, 19), offered={"filter": torch.rand(3, 4), "factor": 2}))


@pytest.mark.parametrize("name", names("loss"))
def test_built_in_losses_conform(name):
    check_loss(plugins.build("loss", name))


class NoInverse(ThresholdedBlur):
    def invert(self, y, threshold, damping=0.0):
        return y * 2


WRONG_OPERATORS = {
    "linear": LinearPhysics(lambda x: x + 1, lambda y: y),
    "adjoint": LinearPhysics(lambda x: x.roll(1, 2), lambda y: y.roll(1, 2)),
    "batches": LinearPhysics(lambda x: x.flip(0), lambda y: y.flip(0)),
    "gradient": LinearPhysics(lambda x: x.detach(), lambda y: y),
    "keeps_input": LinearPhysics(lambda x: x.mul_(2), lambda y: 2 * y),
    "pseudo_inverse": NoInverse(SIZE, torch.ones(1, 1)),
}


@pytest.mark.parametrize("check", WRONG_OPERATORS)
def test_wrong_operators_fail(check):
    check_operator(LinearPhysics(lambda x: x.roll(1, 2), lambda y: y.roll(-1, 2)), SIZE)
    assert check in failures(check_operator, WRONG_OPERATORS[check], SIZE)


class WrongLoss(Loss):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.physics = fault, None

    def forward(self, y, x_net, physics, **kwargs):
        if self.fault == "follows_physics":
            physics = self.physics = self.physics or physics.clone()
        if self.fault == "keeps_input":
            y.data += 1e-6
        value = (physics.A(x_net) - y).square().flatten(1).mean(1)
        wrong = {"per_sample": value.mean(), "finite": value + torch.inf, "gradient": value.detach()}
        return wrong.get(self.fault, value)

    def adapt_model(self, model, **kwargs):
        return Wrapper(model) if self.fault == "adapts_once" else model


class Wrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, y, physics):
        return self.model(y, physics)


@pytest.mark.parametrize("check", ["per_sample", "finite", "gradient", "keeps_input", "follows_physics", "adapts_once"])
def test_wrong_losses_fail(check):
    assert list(failures(check_loss, WrongLoss(check))) == [check]


WRONG_METHODS = {
    "shapes": lambda y, physics: y.clone(),
    "finite": lambda y, physics: physics.A_adjoint(y) / 0,
    "detached": lambda y, physics: physics.A_adjoint(y) * torch.ones(1, requires_grad=True),
    "repeatable": lambda y, physics: physics.A_adjoint(y) + torch.is_grad_enabled(),
    "batches": lambda y, physics: physics.A_adjoint(y[:1]),
    "inference_mode": lambda y, physics: physics.A_adjoint(y) + torch.is_inference_mode_enabled(),
    "keeps_random_state": lambda y, physics: physics.A_adjoint(y) + 0 * torch.rand(1),
    "keeps_input": lambda y, physics: physics.A_adjoint(y.mul_(2)),
}


@pytest.mark.parametrize("check", WRONG_METHODS)
def test_wrong_methods_fail(check):
    check_method(lambda y, physics: physics.A_adjoint(y))
    assert check in failures(check_method, WRONG_METHODS[check])
