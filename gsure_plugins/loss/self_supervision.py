"""The self-supervision loss of Han et al."""

from typing import Any

import torch
from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.loss.base import LastMeasurement
from gsure_plugins.numerics.tensors import Measurement, flatten, mean_square


class SelfSupervisionLoss(Loss):
    r"""The mean squared change since the previous call, of $f$ and of $A f$.

    It is zero for a sample whose measurement differs from the previous call's, so in a trainer it acts only when
    the same batch comes again.
    """

    def __init__(self) -> None:
        super().__init__()
        self.last = LastMeasurement()
        self.previous: Tensor | None = None

    def forward(self, y: Measurement, x_net: Tensor, physics: Physics, **kwargs: Any) -> Tensor:
        if self.previous is None or self.previous.shape != x_net.shape:
            with torch.inference_mode(False):
                self.previous = x_net.detach().clone()
        change, same = x_net - self.previous, self.last.repeats(y)
        self.previous.copy_(x_net.detach())
        return same * (mean_square(change) + mean_square(flatten(physics.A(change))))
