"""Deep projected GSURE (Abu-Hussein, Tirer, Chun, Eldar and Giryes)."""

from deepinv.loss import Loss
from deepinv.models import Reconstructor
from torch import Tensor, nn

from gsure_plugins.fitting import Fit, LowestLoss, LowestRisk, NetworkMethod, Update, adam
from gsure_plugins.loss import ProjectedGSURELoss
from gsure_plugins.networks import SkipNet
from gsure_plugins.networks.backbone import Backbone, trainable_copy
from gsure_plugins.networks.precision import Precision, Tuned
from gsure_plugins.noise import Level, typical_std
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.physics.measured_noise import amplified_spread


class ProjectedGSURE(NetworkMethod):
    r"""Fit $f(A^\top y)$ to projected GSURE with Adam, and return the iterate of lowest risk.

    The fit stops once that risk is clearly negative.

    Args:
        backbone: Replaces the skip network, and is copied first. A deepinv Reconstructor is called as
            ``model(y, physics)``, which adapts a pretrained model to one measurement.
        learning_rate: ``None`` means the published 0.01, or 0.0003 for a backbone.
        loss: Replaces `ProjectedGSURELoss`.
        precision: Applies only with a ``loss``. The default one's small step needs float32.
    """

    inverts = True

    def __init__(
        self,
        steps: int = 4000,
        learning_rate: float | None = None,
        backbone: nn.Module | None = None,
        loss: Loss | None = None,
        sigma: Level | None = None,
        threshold: float | None = None,
        precision: Precision = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__(steps, sigma, threshold, seed)
        self.learning_rate = learning_rate or (0.01 if backbone is None else 3e-4)
        self.backbone, self.loss, self.precision = backbone, loss, precision
        self.reports_risk = loss is None or isinstance(loss, ProjectedGSURELoss)

    def prepare(self, y: Tensor, physics: ThresholdedPhysics) -> Fit:
        if isinstance(self.backbone, Reconstructor):
            model = trainable_copy(self.backbone).to(y.device)
        else:
            channels, sigma = physics.img_size[0], typical_std(y, physics)
            network = SkipNet(channels, channels) if self.backbone is None else Backbone(self.backbone, sigma)
            model = _OnAdjoint(Tuned(network, self.precision, y.device), y, physics, centre=self.backbone is None)
        update = Update(
            lambda: {"y": y, "x_net": model(y, physics), "physics": physics},
            [(1.0, ProjectedGSURELoss() if self.loss is None else trainable_copy(self.loss))],
            [adam(model.parameters(), self.learning_rate)],
            exact=self.loss is None,
        )
        like = physics.A_adjoint(y)
        keeper = LowestRisk(like, amplified_spread(y, physics, physics)) if self.reports_risk else LowestLoss(like)
        return Fit(model, [update], keeper)


class _OnAdjoint(nn.Module):
    """A network on Aᵀy, scaled as if A kept brightness. Centring leaves more bits for the probe."""

    def __init__(self, network: nn.Module, y: Tensor, physics: ThresholdedPhysics, centre: bool) -> None:
        super().__init__()
        adjoint = physics.A_adjoint(y)
        self.network = network
        self.gain = float(adjoint.norm().clamp_min(1e-20) / physics.A_adjoint_A(adjoint).norm().clamp_min(1e-20))
        self.offset = self.gain * float(adjoint.mean()) if centre else 0.0

    def forward(self, y: Tensor, physics: ThresholdedPhysics) -> Tensor:
        return self.network(physics.A_adjoint(y) * self.gain - self.offset)
