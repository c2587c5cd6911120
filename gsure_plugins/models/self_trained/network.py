"""The small network of the default method."""

import torch.nn.functional as F
from torch import Tensor, nn


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, 1, 1), nn.Conv2d(width, width, 3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


class ResidualNet(nn.Module):
    """Residual blocks at half resolution, with no normalisation and an output that starts at zero."""

    def __init__(self, in_channels: int, out_channels: int, width: int = 32, blocks: int = 2) -> None:
        super().__init__()
        self.outputs = 4 * out_channels
        self.head = nn.Conv2d(in_channels, width, 2, 2)
        self.blocks = nn.Sequential(*(_Residual(width) for _ in range(blocks)))
        # Convolution libraries are fastest on multiples of eight channels.
        self.tail = nn.Conv2d(width, self.outputs + -self.outputs % 8, 3, 1, 1)
        for weight in self.tail.parameters():
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        if height % 2 or width % 2:
            x = F.pad(x, (0, width % 2, 0, height % 2))
        folded = self.tail(self.blocks(self.head(x)))[:, : self.outputs]
        return F.pixel_shuffle(folded, 2)[..., :height, :width]
