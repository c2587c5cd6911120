"""A network on a random code: the model of the deep image prior and its relatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gsure_plugins.networks import SkipNet
from gsure_plugins.networks.backbone import Backbone
from gsure_plugins.networks.precision import Tuned
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.physics.noise import typical_std

_CODE_CHANNELS = 32
_JITTER = 0.03


class Generator(nn.Module):
    """Maps a jittered code from U(0, 0.1) to an image, whatever the measurement. With ``drift``, jitter accumulates."""

    def __init__(
        self,
        y: Tensor,
        physics: ThresholdedPhysics,
        backbone: nn.Module | None,
        precision: str,
        widths: Sequence[int] = (128,) * 5,
        skips: Sequence[int] = (4,) * 5,
        drift: bool = False,
    ) -> None:
        super().__init__()
        channels, height, width = physics.img_size
        if backbone is None:
            network: nn.Module = SkipNet(_CODE_CHANNELS, channels, widths, skips)
            channels = _CODE_CHANNELS
        else:
            network = Backbone(backbone, typical_std(y, physics))
        self.network, self.drift = Tuned(network, precision, y.device), drift
        self.code = 0.1 * torch.rand(1, height, width, channels, device=y.device)

    def forward(self, y: Tensor, physics: ThresholdedPhysics, **kwargs: Any) -> Tensor:
        code = torch.randn_like(self.code).mul_(_JITTER).add_(self.code)
        if self.drift:
            self.code.copy_(code)
        return self.network(code.permute(0, 3, 1, 2)).expand(len(y), -1, -1, -1)
