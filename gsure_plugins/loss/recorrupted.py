"""GSURE's gradient from one pass through the model."""

from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.loss.base import PseudoInverse, Query, QueryLoss
from gsure_plugins.noise import Level, checked_sigma, draw_noise, noise_std
from gsure_plugins.numerics.tensors import Measurement, flatten, mean_square


class RecorruptedGSURELoss(QueryLoss):
    r"""The softly projected error on a slightly noisier measurement, up to a constant.

    $$n L = \|B (A f(y + \alpha e) - y + e / \alpha)\|^2, \quad B = A^\top (A A^\top + \lambda \sigma^2)^{-1}$$

    Input and target have independent noise when $e$ is a fresh draw of it (Pang et al., 2021).

    Args:
        sigma: ``None`` reads the physics' noise model.
        alpha: $\alpha$.
        softness: $\lambda$, the inverse of the variance expected of the error in each direction.
    """

    def __init__(self, sigma: Level | None = None, alpha: float = 0.7, softness: float = 100.0) -> None:
        super().__init__()
        self.sigma = None if sigma is None else checked_sigma(sigma)
        self.alpha, self.softness, self.pseudo_inverse = alpha, softness, PseudoInverse(None)

    def query(self, y: Measurement, x_net: Tensor, physics: Physics) -> Query:
        noise = draw_noise(y, physics, self.sigma)
        damping = self.softness * flatten(noise_std(y, physics, self.sigma)).square().mean(1)

        def score(restored: Tensor) -> Tensor:
            operator, _ = self.pseudo_inverse(physics, restored)
            residual = operator.A(restored) - y + noise / self.alpha
            return mean_square(operator.invert(residual, 0.0, damping))

        return Query(y + noise * self.alpha, score)
