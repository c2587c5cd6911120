"""Estimate noise that demosaicing, a tone curve and compression have shaped: its spectrum, and its level at each
brightness.

Such noise has the spectrum of a fine texture. It differs in being everywhere: the flattest patches of one brightness
all hold the same amount of it, where a texture's strength varies from place to place.
"""

from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import fftfreq, fftshift, ifft2
from torch import Tensor

from gsure_plugins.noise.model import SensorNoise
from gsure_plugins.noise.patches import Scene
from gsure_plugins.noise.spectra import PatchSpectra, noise_share
from gsure_plugins.numerics.colour import dct_basis

_SMALL, _LARGE, _GRAIN = 8, 16, 15  # the sides of the patches for luma and for coarser chroma, and of the filter
_SMALLEST_IMAGE = 48
_BINS, _PATCHES_IN_BIN, _KNOTS = 6, 500, 9  # with fewer patches, a bin of texture would often settle by chance
_SHOULDER = (0.155, 0.295)  # cycles per pixel, where camera noise stands highest over the scene
_CHROMA_WIDTH = 0.08  # cycles per pixel that even heavy chroma filtering lets through
# How the flattest patches' energy compares with the next flattest's. Noise gives 1, and gravel or grass about 0.55.
_SETTLED_BIN, _SETTLED, _GAUSSIAN = 0.72, 0.78, 0.93
# The noise's share of the picture's standard deviation at which it must be `_SETTLED`, and `_GAUSSIAN`.
_SHARES, _LUMA_SHARES = (0.25, 0.6), (0.05, 0.15)
_FEATURELESS, _FEATURELESS_SHARE = 1.5, 0.38  # the first is the mean patch's energy against the flattest ones'
_SENSOR_CHROMA = 0.08  # of luma's power, at an eighth of a cycle per pixel
_SETTLED_BAND = 0.8
_PLATEAU = 3  # how far a spectrum may go on rising below the bands that are known to be noise
_COLOURED = 5  # times the weakest band. White noise over a scene's own fine detail reaches about 3.
_BLANK = 0.15  # a patch's quietest cells against its typical ones: about a half for noise, and near 0 between letters
_STRIPED = 4.4  # the kurtosis of a patch's spectrum, which compression raises from 3 to about 4
_TONE_RANGE = (1 / 6, 2.5)  # of the median variance; a tone curve does no more, so more is texture
# The flattest patches have the least noise: cameras smooth them most, and JPEG rounds their detail away.
_MARGIN = 1.6


class _Bin(NamedTuple):
    """Patches of one brightness: the flattest ones' energy in the shoulder, and its ratio to the next flattest's."""

    low: float
    middle: float
    high: float
    level: float
    evenness: float


def correlated_noise(y: Tensor, sides: Tensor, scene: Scene, floor: float) -> SensorNoise | None:
    """The model for a ``(C, ...)`` image. ``None`` unless its flattest parts clearly hold noise that is not white."""
    if min(y.shape[-2:]) < _SMALLEST_IMAGE:
        return None
    small = PatchSpectra(y, sides, _SMALL, max(36_000 // len(y), 2000))
    count = int(np.clip(len(small.energy) // _PATCHES_IN_BIN, 2, _BINS))
    bins = _brightness_bins(small, count) if len(small.energy) >= 300 else []
    settled = [entry for entry in bins if entry.evenness >= _SETTLED_BIN]
    if len(settled) < (2 if len(small.energy) >= 2 * _BINS * _PATCHES_IN_BIN else min(count // 2 + 1, 3)):
        return None
    brightness, variance = _tone(bins, settled)
    ranges, tone = [(entry.low, entry.high) for entry in settled], (brightness, variance)
    flat, next_flattest = small.flat_bands(ranges, tone)
    shares = noise_share(flat[0], small.bands, small.expected(scene))
    fine = small.bands > _SHOULDER[0]
    # White noise would be as strong in every colour at the highest frequency, and no stronger below it.
    excess = max((flat[0] * shares)[fine & (shares > 0.5)].max(initial=0), flat[0, -1]) / flat[:, -1].min()
    # No camera leaves white noise in chroma. Beside such noise, what luma holds over it is detail.
    white_chroma = (flat[1:, fine].max(1) < 2 * flat[1:, -1]) & (flat[1:, -1] > max(4 * floor**2, flat[0, -1] / 100))
    if excess < _COLOURED or white_chroma.any():
        return None
    large = PatchSpectra(y, sides, _LARGE, max(12_000 // len(y), 500))
    middle = (large.radius > _SHOULDER[0]) & (large.radius < 0.4)
    if large.quietest_cells(ranges) < _BLANK or large.peakedness(ranges, middle) > _STRIPED:
        return None

    # With no blur to explain them, the patches' evenness shows that the fine bands are noise, whatever their shape.
    luma = flat[0] * (shares if scene.extent > 1 else np.maximum(shares, _SETTLED * fine))
    # A defocused background falls off like coarse noise, but is not even at the frequencies where it is strong.
    vouched = np.logical_and.accumulate((fine | (flat[0] > _SETTLED_BAND * next_flattest[0]))[::-1])[::-1]
    luma = np.minimum(luma, _PLATEAU * luma[vouched].max())
    spectra = [
        (small.bands, luma),
        *((large.bands, power) for power in _chroma(large, ranges, tone, scene, 1.3 * luma[0])),
    ]
    grain = np.stack([_filter(bands, np.maximum(_MARGIN * power, floor**2)) for bands, power in spectra])
    colours = dct_basis(len(y), torch.float64, torch.device("cpu")).T
    sigma = (colours.square() @ torch.from_numpy(grain**2).sum((1, 2))).sqrt()

    sigma = sigma.minimum(large.spread)  # opponent colours would hand a dim channel a bright one's noise
    if not _is_credible(float(sigma.square().mean()), small, flat, fmean(entry.evenness for entry in settled)):
        return None
    knots = np.interp(np.linspace(brightness[0], brightness[-1], _KNOTS), *tone) ** 0.5
    return SensorNoise(sigma[None], dark=brightness[0], bright=brightness[-1], tone=knots, grain=grain, mixing=colours)


def _is_credible(variance: float, small: PatchSpectra, flat: np.ndarray, evenness: float) -> bool:
    """The more of the picture would be taken for noise, the more evidence that needs."""
    within = small.energy[:, 0].mean()
    share = np.sqrt(variance / (small.brightness.var() + within / len(flat)))
    in_colour = len(flat) >= 3
    like_a_sensor = in_colour and flat[1:, 1].mean() > _SENSOR_CHROMA * flat[0, 1]
    # A smooth random scene is exactly such noise. With nothing else in view, only a sensor's chroma tells them apart.
    if within < _FEATURELESS * flat[0, small.band[1:]].mean() and share > _FEATURELESS_SHARE and not like_a_sensor:
        return False
    # Grass and water can be nearly as even as noise, but vary in luma alone.
    shares = _LUMA_SHARES if in_colour and not like_a_sensor else _SHARES
    return bool(evenness >= np.interp(share, shares, (_SETTLED, _GAUSSIAN)))


def _brightness_bins(small: PatchSpectra, count: int) -> list[_Bin]:
    measured = (small.radius > _SHOULDER[0]) & (small.radius < _SHOULDER[1])
    typical = small.banded(np.median(small.energy[:, 0], 0))[small.band] + 1e-300
    weights = np.zeros(small.energy.shape[1:])
    weights[0] = (small.radius > 0) * (small.radius < 0.375) / typical
    shape, bins = typical[measured] / typical[measured].mean(), []
    for group in np.array_split(np.argsort(small.brightness), count):
        first, second, third = small.flat(small.energy[group], weights, (0.07, 0.2, 0.45), small.radius < _SHOULDER[0])
        # Stripes and straight edges fill only a few frequencies, which a median passes over.
        levels = [np.median(e[0, measured] / shape) + 1e-300 for e in (first, second, (first + 2 * second) / 3, third)]
        evenness = min(max(levels[0] / levels[1], levels[2] / levels[3]), 1.0)
        low, middle, high = np.quantile(small.brightness[group], (0, 0.5, 1))
        bins.append(_Bin(low, middle, high, levels[2], evenness))
    return bins


def _tone(bins: list[_Bin], settled: list[_Bin]) -> tuple[np.ndarray, np.ndarray]:
    """Brightnesses, and the noise's relative variance at each. An unsettled bin only bounds it from above."""
    brightness, levels = np.array([(entry.middle, entry.level) for entry in bins]).T
    known = np.array([(entry.middle, entry.level) for entry in settled]).T
    return brightness, (np.minimum(np.interp(brightness, *known), levels) / np.median(known[1])).clip(*_TONE_RANGE)


def _chroma(
    large: PatchSpectra,
    ranges: list[tuple[float, float]],
    tone: tuple[np.ndarray, np.ndarray],
    scene: Scene,
    luma: float,
) -> list[np.ndarray]:
    """The noise's power in each further colour. In flat patches, their scene is little more than a gradient.

    A sensor's colours have independent noise, so at the lowest frequencies chroma has about as much as ``luma``.
    Cameras wipe that from grey, flat parts alone, so the flattest patches may show less than the picture holds.
    """
    gradients, typical = large.expected(scene)[1:], large.banded(large.energy.mean(0))
    least = np.minimum(luma * np.exp(-((large.bands / _CHROMA_WIDTH) ** 2)), typical)
    flat = large.flat_bands(ranges, tone)[0]
    found = (flat[c] * noise_share(flat[c], large.bands, gradients) for c in range(1, len(flat)))
    return [power.clip(lowest, _PLATEAU * luma) for power, lowest in zip(found, least[1:], strict=True)]


def _filter(bands: np.ndarray, power: np.ndarray) -> np.ndarray:
    """The filter that gives white noise of unit variance this radial spectrum."""
    radius = np.hypot(*np.meshgrid(*[fftfreq(_GRAIN)] * 2))
    return fftshift(ifft2(np.exp(np.interp(radius, bands, np.log(power + 1e-300)) / 2)).real)
