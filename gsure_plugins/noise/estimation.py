"""The one estimate of an image's noise: correlated where it clearly is, or else white, shared or for each channel."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gsure_plugins.noise.correlated import correlated_noise
from gsure_plugins.noise.model import SensorNoise
from gsure_plugins.noise.patches import Scene
from gsure_plugins.noise.white import Patches, flat_noise, white_noise, without_texture
from gsure_plugins.numerics.windows import window_index

_UNEQUAL = 1.5  # the ratio of two channels' levels that texture and chance do not reach
_ROUGH_PATCHES = 2000
_GROUPS, _GROUP, _SCENES = 2000, 36, 96


def estimate_on_grid(y: Tensor, sides: Tensor, scene: Scene, floor: float) -> SensorNoise:
    """For a ``(C, ...)`` image whose every sample is measured. ``floor`` is the least white noise to assume."""
    if noise := correlated_noise(y, sides, scene, floor):
        return noise
    channels = list(zip(y.split(1), sides.split(1), strict=True))
    levels = [max(_rough_level(*channel, scene), floor) for channel in channels] if len(y) > 1 else [0.0]
    # A volume's channels are exposed apart, and each has samples enough for a model of its own.
    if len(y) == 1 or (y.ndim == 3 and max(levels) <= _UNEQUAL * min(levels)):
        return white_noise(y, sides, scene).rescaled(0.0, 1.0, floor)
    alone = [white_noise(*channel, scene) for channel in channels]
    values = (torch.stack([getattr(noise, name) for noise in alone])[None] for name in ("sigma", "gain", "dark"))
    return SensorNoise(*values).rescaled(0.0, 1.0, floor)


def estimate_on_samples(y: Tensor, respond: Callable[[], Tensor], floor: float) -> SensorNoise:
    """White noise under a mask, a mosaic or any other operator. ``respond`` measures a new random smooth scene.

    Each group of neighbouring samples has its own quiet directions: those in which such scenes vary least.
    """
    groups = _nearest_samples(respond() != 0)
    if not len(groups):
        return SensorNoise(floor)
    responses = torch.stack([respond().flatten()[groups] for _ in range(_SCENES)], 2).double().cpu()
    samples = y.flatten()[groups].double().cpu()
    directions = torch.linalg.eigh(responses @ responses.mT).eigenvectors
    energy, count = (samples[:, None] @ directions)[:, 0].square().numpy(), groups.shape[1] // 3
    # The strongest direction of each channel is its brightness.
    patches = Patches(energy[:, :count], energy[:, count:-4].mean(1), samples.mean(1).numpy())
    return without_texture(*flat_noise([patches])).rescaled(0.0, 1.0, floor)


def _nearest_samples(measured: Tensor) -> Tensor:
    """Indices into the flattened image, ``(groups, size)``, of the measured samples nearest to points all over it."""
    channels, *grid = measured.shape
    density = max(float(measured.float().mean()), 1e-3) * channels
    size = [min(math.ceil((3 * _GROUP / density) ** (1 / len(grid))), n) for n in grid]
    corners = (torch.rand(_GROUPS, len(grid)) * (torch.tensor(grid) - torch.tensor(size) + 1)).long().unique(dim=0)
    within = window_index(corners.to(measured.device), size, grid).flatten(1)
    index = (within[..., None] + torch.arange(channels, device=within.device) * math.prod(grid)).flatten(1)
    offsets = torch.cartesian_prod(*(torch.arange(n) - (n - 1) / 2 for n in size)).square().sum(1)
    distance = offsets.repeat_interleave(channels).to(index.device).where(measured.flatten()[index], math.inf)
    nearest = distance.topk(min(_GROUP, distance.shape[1]), largest=False)
    return index.gather(1, nearest.indices)[nearest.values.isfinite().all(1)]


def _rough_level(channel: Tensor, sides: Tensor, scene: Scene) -> float:
    noise = white_noise(channel, sides, scene, _ROUGH_PATCHES)
    return float(noise.averaged(channel[None]).sigma)
