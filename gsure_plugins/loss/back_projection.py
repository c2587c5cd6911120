"""The back-projection loss."""

from typing import Any

from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.loss.base import PseudoInverse
from gsure_plugins.numerics.tensors import Measurement, mean_square


class BackProjectionLoss(Loss):
    r"""$\|A^\dagger (A f - y)\|^2 / n$: projected GSURE without its noise terms, and with its ``threshold``."""

    def __init__(self, threshold: float | None = None) -> None:
        super().__init__()
        self.pseudo_inverse = PseudoInverse(threshold)

    def forward(self, y: Measurement, x_net: Tensor, physics: Physics, **kwargs: Any) -> Tensor:
        operator, threshold = self.pseudo_inverse(physics, x_net)
        return mean_square(operator.invert(operator.A(x_net) - y, threshold))
