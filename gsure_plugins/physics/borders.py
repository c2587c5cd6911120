"""Real borders: embed a measurement in a larger periodic one, so that Fourier methods apply without ringing."""

import math
from dataclasses import dataclass

import torch
from deepinv.physics import Blur, Downsampling, Physics
from scipy.fft import next_fast_len
from torch import Tensor

from gsure_plugins.physics.clipping import clip_levels
from gsure_plugins.physics.fourier import ThresholdedDownsampling
from gsure_plugins.physics.margin import Margin
from gsure_plugins.physics.noise import noise_std
from gsure_plugins.physics.tensors import agree, fixed_probe

_MAX_MARGIN = 160


@dataclass(frozen=True)
class Embedding:
    """A periodic problem, and where the wanted image lies in its solution."""

    y: Tensor
    physics: ThresholdedDownsampling
    size: tuple[int, ...]
    origin: tuple[int, int] = (0, 0)

    def crop(self, x: Tensor) -> Tensor:
        x = x.roll(self.origin, (2, 3)) if any(self.origin) else x
        return x[..., : self.size[0], : self.size[1]]


def embed(y: Tensor, physics: ThresholdedDownsampling, origin: tuple[int, int] = (0, 0)) -> Embedding:
    """Surround one measurement with a margin: its conditional mean under a smooth prior, plus noise.

    ``origin`` is the pixel of the wanted image at which the first sample is centred.
    """
    factor, size = physics.factor, physics.img_size[1:]
    needed = [
        max(measured + math.ceil(min(reach, _MAX_MARGIN) / factor) + 8, math.ceil(wanted / factor))
        for measured, reach, wanted in zip(y.shape[2:], kernel_extent(physics.filter), size, strict=True)
    ]
    height, width = (2 * next_fast_len(math.ceil(n / 2), real=True) for n in needed)
    periodic = physics.on_grid(height * factor, width * factor)

    periodic.measured = tuple(y.shape[2:])
    extended = Margin(y, periodic, roughness=0.08).extend(y)
    extended = (extended + noise_std(extended, physics) * torch.randn_like(extended)).clamp(*clip_levels(y))
    extended[..., : y.shape[2], : y.shape[3]] = y
    return Embedding(extended, periodic, size, origin)


def embed_padded(y: Tensor, physics: Physics, img_size: tuple[int, ...]) -> Embedding | None:
    """Embed the measurement of a deepinv convolution that is not periodic. ``None`` for any other operator."""
    if not isinstance(physics, Blur | Downsampling) or physics.filter is None or len(img_size) != 3:
        return None
    factor, taps = getattr(physics, "factor", 1), physics.filter.shape[2:]
    if physics.padding == "circular" and not any(n % factor for n in img_size[1:]):
        return None
    periodic = ThresholdedDownsampling(img_size, physics.filter, factor, noise_model=physics.noise_model)
    origin = ((taps[0] - 1) // 2, (taps[1] - 1) // 2) if physics.padding == "valid" else (0, 0)

    # Subclasses measure in other ways, so compare on an image that is empty near its borders.
    probe = torch.zeros(1, *img_size, dtype=y.dtype, device=y.device)
    middle = probe[..., (img_size[1] - 1) // 2 :, (img_size[2] - 1) // 2 :][..., :2, :2]
    middle.copy_(fixed_probe(middle.shape, y))
    theirs, ours = physics.A(probe), periodic.A(probe.roll((-origin[0], -origin[1]), (2, 3)))
    height, width = (min(pair) for pair in zip(theirs.shape[2:], ours.shape[2:], strict=True))
    return embed(y, periodic, origin) if agree(ours[..., :height, :width], theirs[..., :height, :width]) else None


def measure_with_real_borders(x: Tensor, physics: ThresholdedDownsampling) -> Tensor:
    """``A x`` for an image that is mirrored beyond its borders, and not wrapped."""
    factor = physics.factor
    margin = math.ceil(max(physics.filter.shape[2:]) / 2 / factor)
    for axis, size in zip((2, 3), physics.grid, strict=True):
        position = torch.arange(-margin * factor, size + margin * factor, device=x.device) % (2 * x.shape[axis])
        x = x.index_select(axis, torch.minimum(position, 2 * x.shape[axis] - 1 - position))
    return physics.on_grid(*x.shape[2:]).A(x)[..., margin:-margin, margin:-margin]


def has_seam(y: Tensor, physics: ThresholdedDownsampling) -> bool:
    """Whether ``y`` jumps from one border to the opposite one more abruptly than the periodic operator allows."""

    def smoothness(image: Tensor, axis: int) -> float:
        lines = image.index_select(axis, torch.arange(-2, 2, device=y.device) % image.shape[axis])
        before, across, after = lines.diff(dim=axis).square().movedim(axis, 0).flatten(1).mean(1)
        return float((before + after) / across)

    side = (max(kernel_extent(physics.filter)) + 64) * physics.factor
    ramp = torch.linspace(0, 1, side, device=y.device)
    sharpest = physics.on_grid(side, side).A((ramp[:, None] + ramp).expand(1, y.shape[1], -1, -1))
    return any(smoothness(y, axis) < min(smoothness(sharpest, axis), 2) / 3 for axis in (2, 3))


def kernel_extent(filter: Tensor) -> tuple[int, int]:
    """The height and width of the centred box that holds 99% of a filter's weight."""
    extents = []
    for axis in (2, 3):
        profile = filter.abs().movedim(axis, 0).flatten(1).sum(1)
        distance, order = (torch.arange(len(profile), device=filter.device) - len(profile) // 2).abs().sort()
        inside = int((profile[order].cumsum(0) < 0.99 * profile.sum()).sum())
        extents.append(2 * int(distance[inside]) + 1)
    return extents[0], extents[1]
