"""The self-supervision loss of Han et al."""

from typing import Any

import torch
from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.physics.tensors import Measurement, flatten, sample_mean


class SelfSupervisionLoss(Loss):
    r"""The mean squared change since the previous call, of $f$ and of $A f$.

    It is zero for a sample whose measurement differs from the previous call's, so in a trainer it acts only when
    the same batch comes again.
    """

    def __init__(self) -> None:
        super().__init__()
        self.previous: tuple[Tensor, Tensor] | None = None

    def forward(self, y: Measurement, x_net: Tensor, physics: Physics, **kwargs: Any) -> Tensor:
        y = flatten(y)
        if self.previous is None or [t.shape for t in self.previous] != [y.shape, x_net.shape]:
            with torch.inference_mode(False):
                self.previous = torch.full_like(y, torch.nan), torch.zeros_like(x_net)
        previous_y, previous_x = self.previous
        change, same = x_net - previous_x, (y == previous_y).all(1)
        previous_y.copy_(y.detach())
        previous_x.copy_(x_net.detach())
        return same * (sample_mean(change.square()) + flatten(physics.A(change)).square().mean(1))
