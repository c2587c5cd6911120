"""The two Wasserstein losses that make a residual look like noise (Han et al.)."""

from typing import Any

from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor, nn

from gsure_plugins.errors import InputError
from gsure_plugins.physics.noise import add_noise
from gsure_plugins.physics.tensors import sample_mean


class _CriticLoss(Loss):
    def __init__(self, weight: float = 1.0, D: nn.Module | None = None) -> None:
        super().__init__()
        self.weight, self.D = weight, D

    def _score(self, noise: Tensor, D: nn.Module | None) -> Tensor:
        critic = self.D if D is None else D
        if critic is None:
            raise InputError(f"{type(self).__name__} needs a critic: pass D, for example a PatchCritic")
        return self.weight * sample_mean(critic(noise))


class NoiseGeneratorLoss(_CriticLoss):
    r"""$-w D(y - A f)$. The critic ``D`` is given here, or in the call as ``AdversarialTrainer`` does."""

    def forward(self, y: Tensor, x_net: Tensor, physics: Physics, D: nn.Module | None = None, **kwargs: Any) -> Tensor:
        return -self._score(y - physics.A(x_net), D)


class NoiseCriticLoss(_CriticLoss):
    r"""$w (D(y - A f) - D(e))$, with $e$ drawn from the physics' noise model. It trains only ``D``."""

    def forward(self, y: Tensor, x_net: Tensor, physics: Physics, D: nn.Module | None = None, **kwargs: Any) -> Tensor:
        clean = physics.A(x_net.detach())
        return self._score(y - clean, D) - self._score(add_noise(clean, physics) - clean, D)
