"""Estimate white noise, in the patch directions where a scene has least energy."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import chi2
from torch import Tensor

from gsure_plugins.noise.model import SensorNoise
from gsure_plugins.noise.patches import Scene, sample_patches
from gsure_plugins.numerics.colour import dct_basis, to_opponent

_MAX_PATCHES, _SMALL_PATCH = 20_000, 4
# The power that a blur leaves in a direction, as a share of what an unblurred image has at its highest frequency.
_STOP_BAND = 2e-3
_BRIGHTNESS_BINS = 8
# How the quiet energy of the flattest patches compares with that of the next ones: 1 for noise, and about a half for
# texture, whose strength varies from place to place.
_SETTLED, _TEXTURE = 0.8, 0.55
# The share of patches with nine equal pixels in a block. The edge of a frame gives a tenth, and clean text over a half.
_DRAWN = 0.3
_LEAST_SHARE, _FEWEST_PATCHES = 0.03, 100


@dataclass(frozen=True)
class Patches:
    """Each patch's energy in the quiet directions, its mean energy in the others, and its brightness.

    White noise is independent between directions, so choosing patches by ``activity`` does not bias ``quiet``.
    """

    quiet: np.ndarray
    activity: np.ndarray
    brightness: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Patches":
        return Patches(self.quiet[chosen], self.activity[chosen], self.brightness[chosen])

    def flattest(self, first: float = 0.0, last: float = 1 / 3) -> "Patches":
        """The patches between two quantiles of flatness."""
        start = int(first * len(self.quiet))
        return self[np.argsort(self.activity)[start : max(int(last * len(self.quiet)), start + 1)]]

    def variance(self, directions: np.ndarray | slice = slice(None)) -> float:
        quiet = self.quiet[:, directions]
        return float(np.median(quiet.mean(1)) * quiet.shape[1] / chi2.median(quiet.shape[1]))

    def floor(self) -> tuple[float, float]:
        """The variance in ever fewer of the flattest patches until it stops falling, and how nearly it has stopped."""
        share = 1 / 3
        while True:
            evenness = self.flattest(0, share / 3).variance() / (self.flattest(share / 3, share).variance() + 1e-300)
            if evenness >= _SETTLED:
                return self.flattest(0, share).variance(), evenness
            share /= 3
            if share * len(self.quiet) < 3 * _FEWEST_PATCHES:
                return self.flattest(0, share).variance(), evenness

    def by_brightness(self) -> list[tuple[float, float]]:
        groups = (self[group].flattest() for group in np.array_split(np.argsort(self.brightness), _BRIGHTNESS_BINS))
        return [(float(np.median(group.brightness)), group.variance()) for group in groups if len(group.quiet) >= 66]

    def relative_to(self, noise: SensorNoise) -> "Patches":
        return self.divided(noise.std(torch.from_numpy(self.brightness)[None])[0].numpy() ** 2)

    def divided(self, variance: np.ndarray) -> "Patches":
        return Patches(self.quiet / variance[:, None], self.activity / variance, self.brightness)


def white_noise(y: Tensor, sides: Tensor, scene: Scene, limit: int = _MAX_PATCHES) -> SensorNoise:
    """One Gaussian or Poisson-Gaussian model for all the channels of a ``(C, ...)`` image."""
    side = min(y.shape[-2:])
    size = max(min(scene.extent + 2, 12, side // 4), min(6, side))
    patches, clipped = sample_patches(y, sides, size, limit)
    if not len(patches):
        return SensorNoise()
    colours, has_stop_band = _colours(patches[clipped <= max(0.02, float(clipped.quantile(0.1)))], scene)
    if has_stop_band:
        return _shot_noise(colours) or SensorNoise(math.sqrt(_stop_band_variance(colours, y[0].numel())))
    noise, evenness = flat_noise(colours)
    if noise.signal_dependent:
        return noise
    cells = patches.unfold(2, 3, 3).unfold(3, 3, 3).flatten(4)
    blank = (cells == cells[..., :1]).all(4).all(1).flatten(1).any(1)
    if blank.double().mean() > _DRAWN:
        return SensorNoise()
    # Smaller patches fit between the strokes of text, whose paper is often clipped.
    patches, clipped = sample_patches(y, sides, _SMALL_PATCH, limit // 2)
    if (usable := clipped <= 0.75).count_nonzero() >= 3 * _FEWEST_PATCHES:
        spread = _clipped_variance(clipped[usable].numpy())
        small = flat_noise([colour.divided(spread) for colour in _colours(patches[usable], scene)[0]])
        brightness = torch.from_numpy(colours[0].brightness)[None]
        if evenness < _SETTLED or small[0].std(brightness).mean() < _SETTLED * noise.std(brightness).mean():
            noise, evenness = small
    return without_texture(noise, evenness)


def flat_noise(colours: list[Patches]) -> tuple[SensorNoise, float]:
    """The noise in the flattest patches of the quietest colours, and the evenness of `Patches.floor` there."""
    variances = np.array([colour.flattest().variance() for colour in colours])
    colours = [
        colour for colour, variance in zip(colours, variances, strict=True) if variance <= 1.15 * variances.min()
    ]
    if shot := _shot_noise(colours):
        evenness = float(np.mean([colour.relative_to(shot).floor()[1] for colour in colours]))
        if evenness >= _SETTLED:
            return shot, evenness
    variance, evenness = np.mean([colour.floor() for colour in colours], 0)
    return SensorNoise(math.sqrt(variance)), float(evenness)


def without_texture(noise: SensorNoise, evenness: float) -> SensorNoise:
    """A level that never settles is partly texture. Too low a level does little, and too high a one does harm."""
    return noise.rescaled(0.0, np.interp(evenness, (_TEXTURE, _SETTLED), (_LEAST_SHARE, 1)) ** -0.5)


def _colours(patches: Tensor, scene: Scene) -> tuple[list[Patches], bool]:
    """The patches of each opponent colour, and whether their quiet directions are a blur's stop band."""
    channels, size = patches.shape[1:3]
    rows, columns = (index.flatten() for index in torch.meshgrid(*[torch.arange(size)] * 2, indexing="ij"))
    covariance = 8 * scene.covariances[0][rows[:, None] - rows, columns[:, None] - columns]
    leaks, directions = torch.linalg.eigh(covariance + 1e3)  # the constant makes the mean the last direction
    stopped = int((leaks < _STOP_BAND).sum())
    count = stopped if stopped >= size**2 / 8 else size**2 // 3
    means = patches.mean((2, 3), keepdim=True)
    energy = (to_opponent(patches - means).flatten(2) @ directions).square().numpy()
    brightness = (means.flatten(1) @ dct_basis(channels, means.dtype, means.device).square().T).numpy()
    # Channels that are equal, as in grey stored as RGB, leave the others empty.
    live = np.flatnonzero(energy.mean((0, 2)) > 1e-9 * energy.mean())
    return [
        Patches(energy[:, c, :count], energy[:, c, count:-1].mean(1), brightness[:, c]) for c in live
    ], count == stopped


def _stop_band_variance(colours: list[Patches], pixels: int) -> float:
    """Compression colours the noise a little. Deconvolution amplifies the loudest part, so cover that."""
    count, colours = colours[0].quiet.shape[1], [colour.flattest() for colour in colours]
    loudest = max(colour.variance(ring) for colour in colours for ring in np.array_split(range(count), 3))
    typical = float(np.mean([colour.variance() for colour in colours]))
    return loudest if loudest > typical * (1.5 + 400 / math.sqrt(pixels * count)) else typical


def _clipped_variance(share: np.ndarray) -> np.ndarray:
    """What is left of a unit Gaussian's variance when this share of it is cut off at one end."""
    limit = ndtri(1 - share.clip(1e-9))
    density = np.exp(-(limit**2) / 2) / math.sqrt(2 * math.pi)
    return 1 - share - limit * density + limit**2 * share - (limit * share - density) ** 2


def _shot_noise(colours: list[Patches]) -> SensorNoise | None:
    """A variance that rises along a line with brightness, if the data follow one closely."""
    points = np.array([point for colour in colours for point in colour.by_brightness()])
    if len(points) < _BRIGHTNESS_BINS or points[:, 1].min() <= 0 or np.ptp(points[:, 0]) == 0:
        return None
    brightness, variance = points.T
    weights = variance.min() / variance
    gain, darkest = np.linalg.lstsq(np.vander(brightness - brightness.min(), 2) * weights[:, None], variance * weights)[
        0
    ]
    intercept = darkest - gain * brightness.min()
    line = intercept + gain * brightness
    if gain <= 0 or line.min() <= 0 or line.max() < 1.8 * line.min():
        return None
    if np.log(variance / line).std() > 0.45 * np.log(variance).std():
        return None
    # Follow the line below the darkest patches, down to a floor.
    floor = max(intercept, line.min() / 4)
    return SensorNoise(math.sqrt(floor), float(gain), float((floor - intercept) / gain))
