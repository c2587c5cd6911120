"""The two Wasserstein losses that make a residual look like noise (Han et al.)."""

from typing import Any

import torch
from deepinv.loss import Loss
from deepinv.physics import Physics, ZeroNoise
from torch import Tensor, nn

from gsure_plugins.errors import InputError, require
from gsure_plugins.noise import add_noise
from gsure_plugins.numerics.tensors import sample_mean


class _CriticLoss(Loss):
    def __init__(self, weight: float = 1.0, D: nn.Module | None = None) -> None:
        super().__init__()
        self.weight, self.D = weight, D

    def _gap(self, y: Tensor, x_net: Tensor, physics: Physics, D: nn.Module | None) -> Tensor:
        critic = self.D if D is None else D
        if critic is None:
            raise InputError(f"{type(self).__name__} needs a critic: pass D, for example a PatchCritic")
        require(not isinstance(physics.noise_model, ZeroNoise), "the noise critic needs a physics with a noise model")
        clean = physics.A(x_net)
        noise = (add_noise(clean, physics) - clean).detach()
        # In separate batches, batch norm would hide that a residual is weaker than the noise.
        both = torch.cat([noise, y - clean])
        planes = both.movedim(2, 1).flatten(0, 1) if both.ndim == 5 and _is_planar(critic) else both
        real, fake = sample_mean(critic(planes).reshape(len(both), -1)).chunk(2)
        return self.weight * (real - fake)


def _is_planar(critic: nn.Module) -> bool:
    """A critic of images scores a volume plane by plane."""
    return any(isinstance(module, nn.Conv2d) for module in critic.modules())


class NoiseGeneratorLoss(_CriticLoss):
    r"""$w (D(e) - D(y - A f))$, with $e$ drawn from the physics' noise model.

    The critic ``D`` is given here, or in the call as ``AdversarialTrainer`` does.
    """

    def forward(self, y: Tensor, x_net: Tensor, physics: Physics, D: nn.Module | None = None, **kwargs: Any) -> Tensor:
        return self._gap(y, x_net, physics, D)


class NoiseCriticLoss(_CriticLoss):
    """The opposite of `NoiseGeneratorLoss`. It trains only ``D``."""

    def forward(self, y: Tensor, x_net: Tensor, physics: Physics, D: nn.Module | None = None, **kwargs: Any) -> Tensor:
        return -self._gap(y, x_net.detach(), physics, D)
