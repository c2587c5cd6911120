"""The deep image prior's encoder-decoder."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def unit(inputs: int, outputs: int, size: int, stride: int = 1, padded: bool = True) -> nn.Sequential:
    """Convolution, batch norm and LeakyReLU. The norm makes a bias redundant."""
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2 if padded else 0, bias=False)
    return nn.Sequential(convolution, _norm(outputs), nn.LeakyReLU(0.2, inplace=True))


def _norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, track_running_stats=False)


class SkipNet(nn.Module):
    """The skip network of Ulyanov et al., for images of any size. Its output lies between 0 and 1.

    Args:
        widths: Channels at each scale.
        skips: Channels that bypass each scale; 0 for none.
        sigmoid: ``False`` leaves the output unbounded.
    """

    def __init__(
        self,
        in_channels: int = 3,
        out_channels: int = 3,
        widths: Sequence[int] = (128,) * 5,
        skips: Sequence[int] = (4,) * 5,
        sigmoid: bool = True,
    ) -> None:
        super().__init__()
        self.sigmoid = sigmoid
        self.bypasses, self.encoders, self.decoders = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        scales = zip([in_channels, *widths[:-1]], widths, [*widths[1:], widths[-1]], skips, strict=True)
        for above, width, below, skip in scales:
            self.bypasses.append(unit(above, skip, 1) if skip else None)  # type: ignore[arg-type]
            self.encoders.append(nn.Sequential(unit(above, width, 3, stride=2), unit(width, width, 3)))
            self.decoders.append(
                nn.Sequential(_norm(below + skip), unit(below + skip, width, 3), unit(width, width, 1))
            )
        self.last = nn.Conv2d(widths[0], out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        smallest = 2 ** len(self.encoders) + 1  # batch norm needs several pixels at the coarsest scale
        if min(height, width) < smallest:
            x = F.pad(x, (0, max(smallest - width, 0), 0, max(smallest - height, 0)), "replicate")
        inputs = []
        for encoder in self.encoders:
            inputs.append(x)
            x = encoder(x)
        for above, bypass, decoder in zip(inputs[::-1], self.bypasses[::-1], self.decoders[::-1], strict=True):
            with torch.autocast(x.device.type, enabled=False):  # CUDA's autocast would widen it to float32
                x = F.interpolate(x, scale_factor=2.0, mode="bilinear")[..., : above.shape[2], : above.shape[3]]
            x = decoder(x if bypass is None else torch.cat([bypass(above), x], 1))
        x = self.last(x)[..., :height, :width].to(self.last.weight.dtype)
        return x.sigmoid() if self.sigmoid else x
