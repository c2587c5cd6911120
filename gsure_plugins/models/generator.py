"""A network on a random code: the model of the deep image prior and its relatives."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gsure_plugins.networks import SkipNet
from gsure_plugins.networks.backbone import Backbone
from gsure_plugins.networks.precision import Tuned
from gsure_plugins.noise import typical_std
from gsure_plugins.physics import ThresholdedPhysics

_CODE_CHANNELS = 32
_JITTER, _JITTER_POOL = 0.03, 2048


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
        # On a CPU, each pixel picks from a pool ten times faster than it draws. Opposite pairs keep the mean at zero.
        pool = _JITTER * torch.randn(_JITTER_POOL // 2, channels, device=y.device)
        self.jitter = torch.cat([pool, -pool])

    def forward(self, y: Tensor, physics: ThresholdedPhysics, **kwargs: Any) -> Tensor:
        picks = torch.randint(_JITTER_POOL, self.code.shape[:-1], device=y.device)
        code = F.embedding(picks, self.jitter).add_(self.code)
        if self.drift:
            self.code.copy_(code)
        return self.network(code.permute(0, 3, 1, 2)).expand(len(y), -1, -1, -1)
