"""The deep image prior (Ulyanov, Vedaldi and Lempitsky), with least squares or back-projection."""

from deepinv.loss import Loss, MCLoss
from torch import Tensor, nn

from gsure_plugins.fitting import Fit, LastIterate, NetworkMethod, NoiseLevelStop, Update, adam
from gsure_plugins.loss import BackProjectionLoss
from gsure_plugins.models.generator import Generator
from gsure_plugins.networks.backbone import trainable_copy
from gsure_plugins.networks.precision import Precision
from gsure_plugins.noise import Level, draw_noise, noise_std
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.physics.measured_noise import amplified


class DIP(NetworkMethod):
    r"""Fit a network on a random code to $\|A f - y\|^2$, and stop when the loss is what the noise alone gives.

    Args:
        stop: ``False`` takes all the steps and returns the last iterate.
        backbone: Replaces the skip network, and is copied first. Its code has the image's channels.
        learning_rate: ``None`` means the published 0.01, or 0.001 for a backbone.
        loss: Replaces least squares. Its noise level is unknown, so the last iterate is returned.
    """

    def __init__(
        self,
        steps: int = 4000,
        learning_rate: float | None = None,
        stop: bool = True,
        backbone: nn.Module | None = None,
        loss: Loss | None = None,
        sigma: Level | None = None,
        threshold: float | None = None,
        precision: Precision = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__(steps, sigma, threshold, seed)
        self.learning_rate = learning_rate or (0.01 if backbone is None else 1e-3)
        self.stop, self.backbone, self.loss, self.precision = stop and loss is None, backbone, loss, precision

    def data_term(self, y: Tensor, physics: ThresholdedPhysics) -> tuple[Loss, float]:
        """The loss, and its expected value at the true image."""
        std = noise_std(y, physics)
        # Entries that a mask leaves out hold no noise.
        measured = physics.A_A_adjoint(draw_noise(y, physics)) != 0
        return MCLoss(), float((std * measured).square().mean())

    def prepare(self, y: Tensor, physics: ThresholdedPhysics) -> Fit:
        model = Generator(y, physics, self.backbone, self.precision)
        loss, noise_level = self.data_term(y, physics)
        update = Update(
            lambda: {"y": y, "x_net": model(y, physics), "physics": physics},
            [(1.0, loss if self.loss is None else trainable_copy(self.loss))],
            [adam(model.parameters(), self.learning_rate)],
        )
        like = physics.A_adjoint(y)
        return Fit(model, [update], NoiseLevelStop(like, noise_level) if self.stop else LastIterate(like))


class BackProjectionDIP(DIP):
    r"""`DIP` with the loss $\|A^\dagger (A f - y)\|^2$ (Zukerman, Tirer and Giryes), and the same arguments."""

    inverts = True

    def data_term(self, y: Tensor, physics: ThresholdedPhysics) -> tuple[Loss, float]:
        return BackProjectionLoss(), float(amplified(y, physics, physics, physics.threshold))
