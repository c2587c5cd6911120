"""Estimate the noise in one measurement, in the patch directions where the operator lets no signal through."""

import math

import numpy as np
import torch
from deepinv.physics import Physics
from scipy.stats import chi2
from torch import Tensor
from torch.fft import irfft2

from gsure_plugins.errors import require
from gsure_plugins.physics.borders import kernel_extent
from gsure_plugins.physics.clipping import clip_levels
from gsure_plugins.physics.colour import dct_basis, to_opponent
from gsure_plugins.physics.fourier import ThresholdedDownsampling, laplacian
from gsure_plugins.physics.noise import SensorNoise
from gsure_plugins.physics.windows import cut

_MAX_PATCHES = 20_000
# The power that a blur leaves in a direction, as a share of what an unblurred image has at its highest frequency.
_STOP_BAND = 2e-3
_BRIGHTNESS_BINS = 8


def estimate_noise(y: Tensor, physics: Physics | None = None) -> SensorNoise:
    """Estimate Gaussian noise, or Poisson-Gaussian noise where the data show it, from one ``(1, C, H, W)`` image.

    A blur's stop band holds almost pure noise. Without one, the estimate rests on the flattest patches of the
    quietest colour channel, and reads high on images that are texture all over.
    """
    require(y.ndim == 4 and len(y) == 1, "the noise can be estimated from one (1, C, H, W) image only; give sigma")
    require(min(y.shape[2:]) >= 4, "the image is too small to estimate its noise; give sigma")
    size, directions, leaks = _directions(physics, min(y.shape[2:]))
    stopped = int((leaks < _STOP_BAND).sum())
    has_stop_band = stopped >= size**2 / 8
    count = stopped if has_stop_band else size**2 // 3

    patches = _usable_patches(y, size)
    if not len(patches):
        return SensorNoise()
    energy = (to_opponent(patches).flatten(2) @ directions).square()
    # Channels that are equal, as in grey stored as RGB, leave the others empty.
    live = energy.mean((0, 2)) > 1e-9 * energy[..., :-1].mean()
    brightness = patches.mean((2, 3)) @ dct_basis(y.shape[1], patches.dtype, patches.device).square().T
    channels = [
        _Channel(energy[:, index, :count].numpy(), energy[:, index, count:-1].mean(1).numpy(), brightness[:, index])
        for index in live.nonzero()[:, 0]
    ]
    variances = np.array([channel.variance() for channel in channels])
    if has_stop_band:
        # Demosaicing and compression colour the noise. Deconvolution amplifies the loudest part, so cover that.
        loudest = max(channel.variance(ring) for channel in channels for ring in np.array_split(range(count), 3))
        typical = variances.mean()
        variance = loudest if loudest > typical * (1.5 + 400 / math.sqrt(y[0, 0].numel() * count)) else typical
    else:
        channels = [channel for channel, v in zip(channels, variances, strict=True) if v < 1.15 * variances.min()]
        variance = np.mean([channel.variance() for channel in channels])
    return _shot_noise(channels) or SensorNoise(math.sqrt(variance))


class _Channel:
    """One colour's patches: their energy in the quiet directions, in the others, and their brightness."""

    def __init__(self, quiet: np.ndarray, activity: np.ndarray, brightness: Tensor) -> None:
        self.quiet, self.activity, self.brightness = quiet, activity, brightness.numpy()

    def flattest(self, among: np.ndarray) -> np.ndarray:
        # White noise is independent between directions, so choosing by activity does not bias the quiet ones.
        return among[np.argsort(self.activity[among])[: max(len(among) // 3, 1)]]

    def variance(self, directions: np.ndarray | slice = slice(None), patches: np.ndarray | None = None) -> float:
        quiet = self.quiet[self.flattest(np.arange(len(self.quiet))) if patches is None else patches][:, directions]
        freedom = quiet.shape[1]
        return float(np.median(quiet.mean(1)) * freedom / chi2.median(freedom))

    def by_brightness(self) -> list[tuple[float, float]]:
        groups = [self.flattest(group) for group in np.array_split(np.argsort(self.brightness), _BRIGHTNESS_BINS)]
        return [(float(np.median(self.brightness[g])), self.variance(patches=g)) for g in groups if len(g) >= 66]


def _shot_noise(channels: list[_Channel]) -> SensorNoise | None:
    """A variance that rises along a line with brightness, if the data follow one closely."""
    points = np.array([point for channel in channels for point in channel.by_brightness()])
    if len(points) < _BRIGHTNESS_BINS or points[:, 1].min() <= 0 or np.ptp(points[:, 0]) == 0:
        return None
    brightness, variance = points.T
    gain, intercept = np.polyfit(brightness, variance, 1, w=1 / variance)
    line = intercept + gain * brightness
    if gain <= 0 or line.min() <= 0 or line.max() < 1.8 * line.min():
        return None
    if np.log(variance / line).std() > 0.45 * np.log(variance).std():
        return None
    # Follow the line below the darkest patches, down to a floor.
    floor = max(intercept, line.min() / 4)
    return SensorNoise(math.sqrt(floor), float(gain), float((floor - intercept) / gain))


def _directions(physics: Physics | None, side: int) -> tuple[int, Tensor, Tensor]:
    """A patch size, an orthonormal basis for such patches, and the signal expected in each direction, rising."""
    if not isinstance(physics, ThresholdedDownsampling):
        physics = ThresholdedDownsampling((1, 1, 1), torch.ones(1, 1), 1)
    size = max(min(max(kernel_extent(physics.filter)) // physics.factor + 2, 12, side // 4), min(6, side))
    cells = 64 + max(physics.filter.shape[2:]) // physics.factor
    model = physics.on_grid(cells * physics.factor, cells * physics.factor)
    gram = model.gram(8 / laplacian(model.grid, model.filter.device)) / model.gram()[..., :1, :1].clamp_min(1e-30)
    covariance = irfft2(gram.mean((0, 1))[:cells, : cells // 2 + 1], s=(cells, cells)).cpu()
    rows, columns = (index.flatten() for index in torch.meshgrid(*[torch.arange(size)] * 2, indexing="ij"))
    matrix = covariance[rows[:, None] - rows, columns[:, None] - columns]
    leaks, directions = torch.linalg.eigh(matrix + 1e3)  # the constant makes the mean the last direction
    return size, directions, leaks


def _usable_patches(y: Tensor, size: int) -> Tensor:
    """Patches on a regular grid, without the constant ones and with as few clipped samples as possible."""
    height, width = (n - size + 1 for n in y.shape[2:])
    stride = math.ceil(math.sqrt(height * width / _MAX_PATCHES))
    corners = torch.cartesian_prod(torch.arange(0, height, stride), torch.arange(0, width, stride))
    patches = cut(y, corners.to(y.device), (size, size)).double().cpu()
    patches = patches[patches.std((2, 3)).amax(1) > 0]
    if not len(patches):
        return patches
    low, high = clip_levels(y)
    clipped = ((patches <= low) | (patches >= high)).flatten(1).double().mean(1)
    return patches[clipped <= max(0.02, float(clipped.quantile(0.1)))]
