"""Zero-shot super-resolution (Shocher, Cohen and Irani)."""

import torch
from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.fitting import Fit, Method, Observer, Outcome, Progress, Update, adam
from gsure_plugins.loss import RedegradationLoss
from gsure_plugins.models.bicubic import enlarge
from gsure_plugins.networks.backbone import Backbone
from gsure_plugins.networks.precision import Precision, Tuned
from gsure_plugins.noise import Level, typical_std
from gsure_plugins.physics import ThresholdedPhysics

_CROP = 128


class ZSSR(Method):
    """Train eight convolutions to restore degraded crops of the measurement itself, then apply them to it.

    Args:
        backbone: Replaces the convolutions, and is copied first.
    """

    def __init__(
        self,
        steps: int = 3000,
        learning_rate: float = 1e-3,
        backbone: nn.Module | None = None,
        sigma: Level | None = None,
        precision: Precision = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__(sigma, None, seed)
        require(steps >= 1, f"steps must be at least 1, not {steps}")
        self.steps, self.learning_rate, self.backbone, self.precision = steps, learning_rate, backbone, precision

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        outcome = Outcome(enlarge(y, physics))
        network = (
            _convolutions(y.shape[1]) if self.backbone is None else Backbone(self.backbone, typical_std(y, physics))
        )
        model = _OnEnlargement(Tuned(network, self.precision, y.device), residual=self.backbone is None)
        crop = physics.on_grid(*(max(min(n, _CROP) // physics.factor, 1) * physics.factor for n in y.shape[2:]))
        update = Update(
            lambda: {"y": y, "x_net": y, "physics": crop},
            [(1.0, RedegradationLoss(scales=(0.5, 1.0)))],
            [adam(model.parameters(), self.learning_rate)],
        )
        fit = Fit(model, [update], schedule=lambda step: min(1.0, 0.001 ** (2 * step / self.steps - 1)))
        for step in fit.run(self.steps, every=max(self.steps // 20, 1)):
            with torch.no_grad():
                outcome.image = model(y, physics)
            observer(Progress(step, self.steps, outcome.image))
        fit.raise_if_diverged()
        outcome.runner = fit.runner.name
        return outcome


class _OnEnlargement(nn.Module):
    def __init__(self, network: nn.Module, residual: bool) -> None:
        super().__init__()
        self.network, self.residual = network, residual

    def forward(self, y: Tensor, physics: ThresholdedPhysics) -> Tensor:
        enlarged = enlarge(y, physics)
        return enlarged + self.network(enlarged) if self.residual else self.network(enlarged)


def _convolutions(channels: int) -> nn.Sequential:
    hidden = [layer for inputs in (channels, *[64] * 6) for layer in (nn.Conv2d(inputs, 64, 3, 1, 1), nn.ReLU(True))]
    return nn.Sequential(*hidden, nn.Conv2d(64, channels, 3, 1, 1))
