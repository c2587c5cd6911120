"""The spectra of an image's flattest patches, and how much of each is noise."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from gsure_plugins.noise.patches import Scene, sample_patches
from gsure_plugins.numerics.colour import dct_basis, to_opponent

_EDGES = np.array([0.5, 1.5, 2.5, 3.7, 5.2, 7, 9, 11, 13.5, 16.5]) / 32  # of the radial bands, in cycles per pixel
_WIDTHS = np.geomspace(1 / 16, 1 / 2, 16)  # of the noise's spectrum
_FLATTEST = 0.2
Ranges = list[tuple[float, float]]


class PatchSpectra:
    """The squared DCT of one image's patches in opponent colour.

    Attributes:
        energy: ``(patches, C, frequencies)``.
        radius: Each frequency, in cycles per pixel.
        band: The radial band that each frequency lies in.
        bands: Each band's mean radius.
        spread: Each channel's standard deviation within a patch, scene and noise together.
    """

    def __init__(self, y: Tensor, sides: Tensor, size: int, limit: int) -> None:
        patches, clipped = sample_patches(y, sides, size, limit, stride=size // 4)
        patches = patches[clipped <= 0.4]  # a vivid colour may be clipped in one channel throughout
        self.brightness, self.basis = patches.mean((1, 2, 3)).numpy(), dct_basis(size, patches.dtype, patches.device)
        patches = patches - patches.mean((2, 3), keepdim=True)
        self.spread = patches.square().mean((0, 2, 3)).sqrt()
        self.colours = to_opponent(patches)
        self.energy = (self.basis @ self.colours @ self.basis.T).flatten(2).square().numpy()
        rows, columns = np.indices((size, size)).reshape(2, -1)
        self.radius, self.odd = np.hypot(rows, columns) / (2 * size), (rows + columns) % 2 == 1
        self.band = np.unique(np.digitize(self.radius, _EDGES), return_inverse=True)[1] - 1  # the mean is band -1
        self.bands = self.banded(self.radius)

    def banded(self, energy: np.ndarray) -> np.ndarray:
        """The mean in each band, but no more than twice the median: stripes fill only a few frequencies."""
        groups = [energy[..., self.band == index] for index in range(self.band.max() + 1)]
        return np.stack([np.minimum(group.mean(-1), 2 * np.median(group, -1)) for group in groups], -1)

    def flat(
        self, energy: np.ndarray, weights: np.ndarray, quantiles: tuple[float, ...], always: np.ndarray
    ) -> np.ndarray:
        """The mean of some patches' ``energy`` up to each next quantile of flatness, a weighted sum of energies.

        Half the frequencies choose the patches in which the other half are measured, so that choosing adds no bias.
        Those that ``always`` choose are not to be used.
        """
        means = np.zeros((len(quantiles), *energy.shape[1:]))
        for half in (self.odd, ~self.odd):
            order = np.argsort(energy.reshape(len(energy), -1) @ (weights * (~half | always)).ravel())
            groups = np.split(order, [max(int(quantile * len(order)), 1) for quantile in quantiles])
            for mean, group in zip(means, groups, strict=False):
                mean[:, half] = energy[group].mean(0)[:, half]
        return means

    def flat_bands(self, ranges: Ranges, tone: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The ``(C, bands)`` spectra of the flattest and the next flattest patches in these ranges of brightness.

        The change of variance with brightness, ``tone``, is undone first.
        """
        energy = self.energy / np.interp(self.brightness, *tone)[:, None, None]
        groups = [energy[chosen] for chosen in self._within(ranges) if chosen.any()]
        typical = self.banded(np.median(np.concatenate(groups).sum(1), 0)) + 1e-300
        weights = np.tile(
            (self.band >= 0) / (typical * np.bincount(self.band + 1)[1:])[self.band], (energy.shape[1], 1)
        )
        means = [self.flat(group, weights, (_FLATTEST, 2 * _FLATTEST), np.zeros_like(self.odd)) for group in groups]
        # A range between two common brightnesses may hold nothing but edges.
        flat = np.median(self.banded(np.array(means)), 0)
        flat += 1e-9 * flat[0].max() + 1e-300
        return flat[0], flat[1]

    def quietest_cells(self, ranges: Ranges) -> float:
        """How a typical patch's quietest 4×4 cells compare with its median one, in variance. 0 with too few patches."""
        chosen = torch.from_numpy(np.any(self._within(ranges), 0))
        if chosen.sum() < 20:
            return 0.0
        cells = self.colours[chosen, 0].unfold(1, 4, 4).unfold(2, 4, 4).flatten(3).var(3).flatten(1)
        return float((cells.quantile(0.15, 1) / (cells.median(1).values + 1e-300)).median())

    def peakedness(self, ranges: Ranges, frequencies: np.ndarray) -> float:
        """The kurtosis across these frequencies in a typical flat patch: near 3 for noise, and higher for stripes."""
        energy = self.energy[np.any(self._within(ranges), 0), 0]
        energy = (energy / (self.banded(energy.mean(0))[self.band] + 1e-300))[:, frequencies]
        flattest = energy[energy.mean(1) <= np.quantile(energy.mean(1), 2 * _FLATTEST)]
        return float(np.median(np.square(flattest / (flattest.mean(1, keepdims=True) + 1e-300)).mean(1)))

    def expected(self, scene: Scene) -> np.ndarray:
        """The energy in each band, for each of the scene's autocovariances."""
        lags = np.arange(1 - len(self.basis), len(self.basis))
        overlaps = np.array([np.correlate(wave, wave, "full") for wave in self.basis.numpy()])
        variances = overlaps @ scene.covariances.numpy()[:, lags[:, None], lags] @ overlaps.T
        return self.banded(variances.reshape(len(variances), -1).clip(1e-30))

    def _within(self, ranges: Ranges) -> list[np.ndarray]:
        return [(self.brightness >= low) & (self.brightness <= high) for low, high in ranges]


def noise_share(energy: np.ndarray, bands: np.ndarray, scenes: np.ndarray) -> np.ndarray:
    """Fit a spectrum as noise that falls off like a Gaussian, white noise, and any mixture of the scenes' spectra."""
    fits = []
    for width in _WIDTHS:
        parts, fitted = np.vstack([np.exp(-((bands / width) ** 2)), np.ones_like(bands), scenes]), energy
        parts = parts * energy.max() / parts.max(1, keepdims=True)
        for _ in range(2):  # least squares in ratios, which weighs too much and too little alike
            scale = np.sqrt(energy) * np.sqrt(fitted)
            amounts = nnls((parts / scale).T, energy / scale)[0]
            fitted = amounts @ parts + 1e-300
        fits.append((np.mean(np.log(fitted / energy) ** 2), amounts[:, None] * parts))
    best = min(fits, key=lambda fit: fit[0])[1]
    # Once the noise has overtaken the scene, it stays ahead.
    return np.maximum.accumulate(best[:2].sum(0) / (best.sum(0) + 1e-300))
