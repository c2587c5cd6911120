"""Supervision from degraded copies of the model's own estimate."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.loss.base import Query, QueryLoss
from gsure_plugins.noise import Level, add_noise, checked_sigma
from gsure_plugins.numerics.tensors import Measurement
from gsure_plugins.physics.convert import is_thresholded


class RedegradationLoss(QueryLoss):
    r"""$\|f(A T \hat x + e) - T \hat x\|^2 / n$, for a random turn, shift and reduction T and fresh noise e.

    A reduced estimate is sharper and cleaner than the estimate, so it can teach the model. No gradient flows into it.
    If the operator is a thresholded one for smaller images, the copies are patches of that size.

    Args:
        sigma: ``None`` draws from the physics' noise model.
        scales: The range of the reduction.
        copies: How many to make of each estimate.
    """

    def __init__(self, sigma: Level | None = None, scales: tuple[float, float] = (0.6, 1.0), copies: int = 1) -> None:
        super().__init__()
        require(0 < scales[0] <= scales[1], f"scales must be a positive (low, high) range, not {scales}")
        self.sigma = None if sigma is None else checked_sigma(sigma)
        self.scales, self.copies = scales, copies

    def query(self, y: Measurement, x_net: Tensor, physics: Physics) -> Query:
        size = physics.img_size[1:] if is_thresholded(physics) else x_net.shape[2:]
        truth = self._transformed(x_net.detach(), size)
        degraded = add_noise(physics.A(truth), physics, self.sigma)
        return Query(
            degraded, lambda restored: (restored - truth).square().reshape(self.copies, len(x_net), -1).mean((0, 2))
        )

    def _transformed(self, x: Tensor, size: Sequence[int]) -> Tensor:
        x = x.expand(self.copies, *x.shape).flatten(0, 1)
        if x.ndim == 4:
            return self._turned(x, *size)
        # A volume's third axis is unlike the others, so it is only shifted.
        planes = (torch.arange(size[0], device=x.device) + torch.randint(x.shape[2], (), device=x.device)) % x.shape[2]
        return self._turned(x.index_select(2, planes).flatten(1, 2), *size[1:]).unflatten(1, (-1, size[0]))

    def _turned(self, x: Tensor, height: int, width: int) -> Tensor:
        scale, turn, across, down = torch.rand(4, len(x), 1, 1, dtype=x.dtype, device=x.device)
        stride = 2 / (self.scales[0] + (self.scales[1] - self.scales[0]) * scale)
        cos, sin = stride * (2 * torch.pi * turn).cos(), stride * (2 * torch.pi * turn).sin()
        rows = torch.arange(height, device=x.device)[:, None] - height / 2
        columns = torch.arange(width, device=x.device) - width / 2
        horizontal = (cos * columns - sin * rows) / x.shape[3] + (2 * across - 1)
        vertical = (sin * columns + cos * rows) / x.shape[2] + (2 * down - 1)
        return F.grid_sample(x, torch.stack([horizontal, vertical], -1), "bicubic", "reflection", align_corners=False)
