"""The deep image prior with a noise critic: Algorithm 1 of Han, Lee and Heo."""

from collections.abc import Callable
from typing import Any

import torch
from deepinv.loss import MCLoss
from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.fitting import Fit, LastIterate, NetworkMethod, Update, adam
from gsure_plugins.loss import NoiseCriticLoss, NoiseGeneratorLoss, SelfSupervisionLoss
from gsure_plugins.models.generator import Generator
from gsure_plugins.networks import PatchCritic
from gsure_plugins.networks.precision import Precision, Tuned
from gsure_plugins.noise import Level, typical_std
from gsure_plugins.physics import ThresholdedPhysics

_PUBLISHED_WEIGHT, _LOWEST_PUBLISHED_SIGMA = 1.2, 15 / 255


class NoiseGANDIP(NetworkMethod):
    """Least squares, a WGAN critic that compares the residual with the physics' noise, and a pull to the last output.

    Args:
        reconstruction: The weight of least squares.
        adversarial: The weight of the critic's term; 0 leaves the critic out. ``None`` means the published 1.2 from
            σ = 15/255 up, and less below that, in proportion to σ².
        self_supervision: The weight of `SelfSupervisionLoss`; 0 leaves it out.
        drift: Let the code's jitter accumulate, as the authors' code does.
        clip: The bound on the critic's weights; ``None`` for none.
        backbone: Replaces the skip network, and is copied first.
    """

    def __init__(
        self,
        steps: int = 2000,
        reconstruction: float = 1.0,
        adversarial: float | None = None,
        self_supervision: float = 1.0,
        drift: bool = True,
        clip: float | None = 0.01,
        learning_rate: float = 0.01,
        backbone: nn.Module | None = None,
        sigma: Level | None = None,
        precision: Precision = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__(steps, sigma, None, seed)
        require(
            min(reconstruction, adversarial or 0, self_supervision) >= 0, "the losses' weights must not be negative"
        )
        require(
            reconstruction or adversarial != 0,
            "reconstruction and adversarial are both 0, so nothing would fit the data",
        )
        self.reconstruction, self.adversarial, self.self_supervision = reconstruction, adversarial, self_supervision
        self.drift, self.clip, self.learning_rate = drift, clip, learning_rate
        self.backbone, self.precision = backbone, precision

    def prepare(self, y: Tensor, physics: ThresholdedPhysics) -> Fit:
        model = Generator(y, physics, self.backbone, self.precision, (8, 16, 32, 64, 128), (0, 0, 0, 4, 4), self.drift)

        def inputs() -> dict[str, Any]:
            return {"y": y, "x_net": model(y, physics), "physics": physics}

        losses: list[tuple[float, Callable[..., Tensor]]] = [(self.reconstruction, MCLoss())]
        updates = []
        if self.self_supervision:
            losses.append((self.self_supervision, SelfSupervisionLoss()))
        if adversarial := self._adversarial(y, physics):
            require(y.ndim == 4, "the noise critic needs a measurement that is an image")
            critic = Tuned(PatchCritic(y.shape[1], clip=self.clip), self.precision, y.device)
            losses.append((adversarial, NoiseGeneratorLoss(D=critic)))
            critic_losses: list[tuple[float, Callable[..., Tensor]]] = [(1.0, NoiseCriticLoss(D=critic))]
            updates.append(Update(torch.no_grad()(inputs), critic_losses, [adam(critic.parameters(), 1e-4)]))
        updates.append(Update(inputs, losses, [adam(model.parameters(), self.learning_rate)]))
        return Fit(model, updates, LastIterate(physics.A_adjoint(y)))

    def _adversarial(self, y: Tensor, physics: ThresholdedPhysics) -> float:
        if self.adversarial is not None:
            return self.adversarial
        # Least squares shrinks as σ². The critic's term does not, because its batch norm removes the noise's scale.
        share = (typical_std(y, physics) / _LOWEST_PUBLISHED_SIGMA) ** 2
        return _PUBLISHED_WEIGHT * (share if 0 < share < 0.999 else 1.0)
