"""The small U-Net of the default method."""

import torch.nn.functional as F
from torch import Tensor, nn


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, 1, 1), nn.Conv2d(width, width, 3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


class SmallUNet(nn.Module):
    """Constant width, residual blocks, no normalisation, and an output that starts at zero.

    Args:
        blocks: Residual blocks for each level and side.
        unshuffle: Fold squares of this many pixels a side into channels first, which divides the cost by its square.
    """

    def __init__(
        self, in_channels: int, out_channels: int, width: int = 32, levels: int = 2, blocks: int = 1, unshuffle: int = 1
    ) -> None:
        super().__init__()

        def stage() -> nn.Sequential:
            return nn.Sequential(*(_Residual(width) for _ in range(blocks)))

        self.unshuffle, self.period = unshuffle, unshuffle * 2 ** (levels - 1)
        self.outputs = out_channels * unshuffle**2
        self.head = nn.Conv2d(in_channels, width, unshuffle, unshuffle)
        self.encoders, self.decoders = (nn.ModuleList(stage() for _ in range(levels - 1)) for _ in range(2))
        self.downs = nn.ModuleList(nn.Conv2d(width, width, 2, 2) for _ in range(levels - 1))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(width, width, 2, 2) for _ in range(levels - 1))
        self.bottom = stage()
        # Convolution libraries are fastest on multiples of eight channels.
        self.tail = nn.Conv2d(width, self.outputs + -self.outputs % 8, 3, 1, 1)
        for weight in self.tail.parameters():
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        if height % self.period or width % self.period:
            x = F.pad(x, (0, -width % self.period, 0, -height % self.period))
        x = self.head(x)
        skipped = []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skipped.append(encoder(x))
            x = down(skipped[-1])
        x = self.bottom(x)
        for decoder, up in zip(self.decoders, self.ups, strict=True):
            x = decoder(up(x).add_(skipped.pop()))
        return F.pixel_shuffle(self.tail(x)[:, : self.outputs], self.unshuffle)[..., :height, :width]
