"""Random operators, noise and missing samples for a batch of training patches."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from deepinv.physics import Demosaicing, Inpainting
from numpy.random import Generator
from scipy import fft, ndimage
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.colour import dct_basis
from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics, kernels, thresholded
from gsure_plugins.pretraining.textures import fractal, log_uniform
from gsure_plugins.problem.interpolation import Interpolator
from gsure_plugins.problem.problem import UNKNOWN, Problem

BATCH, SIDE = 8, 48
_TAPS, _GRAIN_TAPS = 35, 17
_ROWS, _COLUMNS = np.indices((_TAPS, _TAPS)) - _TAPS // 2


@dataclass(frozen=True)
class Degradation:
    """``noise`` is stationary. ``photons`` and ``tone`` say how its level is to follow the brightness."""

    physics: ThresholdedPhysics
    noise: SensorNoise
    photons: bool = False
    tone: Tensor | None = None

    def noise_on(self, clean: Tensor, black: Tensor) -> SensorNoise:
        """The noise on a measurement with no light at ``black``. Its root mean square is that of ``noise``."""
        sigma, light = self.noise.sigma, (clean - black).clamp_min(0).mean((2, 3)) + 1e-6
        if self.photons:
            read = torch.rand_like(light[:, :1]) ** 3
            return SensorNoise(sigma * read.sqrt(), sigma.square() * (1 - read) / light, black[..., 0, 0]).to(
                clean.device
            )
        if self.tone is None:
            return self.noise
        shape: dict[str, Any] = {"tone": self.tone, "grain": self.noise.grain, "mixing": self.noise.mixing}
        ends = {"dark": black.mean((1, 2, 3)), "bright": clean.amax((1, 2, 3)).maximum(black.amax((1, 2, 3))) + 0.1}
        typical = SensorNoise(1.0, **ends, **shape).to(clean.device).averaged(clean).sigma
        return SensorNoise(sigma / typical, **ends, **shape).to(clean.device)


def degradation(rng: Generator, device: torch.device) -> Degradation:
    channels, kind = 1 if rng.random() < 0.3 else 3, rng.random()
    size = (channels, SIDE, SIDE)
    if kind < 0.05:
        mask = Inpainting(size, rng.uniform(0.2, 0.9), pixelwise=rng.random() < 0.7)
        mask = Demosaicing(size) if channels == 3 and rng.random() < 0.5 else mask
        return Degradation(thresholded(mask.to(device)), SensorNoise(log_uniform(rng, 0.002, 0.12)).to(device))

    factor = 1 if kind < 0.73 else int(rng.choice([2, 2, 2, 3, 3, 4]))
    is_camera = factor == 1 and rng.random() < 0.18
    is_sharp = (rng.random(BATCH) < (0.75 if is_camera else 0.25)) & (factor == 1)
    filters = [_centred(np.ones((1, 1)) if sharp else _kernel(rng, factor)) for sharp in is_sharp]
    physics = ThresholdedDownsampling(size, torch.tensor(np.stack(filters)[:, None]).float(), factor, device=device)
    sigma = np.array(
        [[log_uniform(rng, 0.012, 0.3) if sharp else log_uniform(rng, 0.0015, 0.18)] for sharp in is_sharp]
    )
    levels = (sigma * np.exp(rng.normal(0, 0.25, (BATCH, channels)) * (rng.random((BATCH, 1)) < 0.15))).tolist()
    if not is_camera:
        return Degradation(physics, SensorNoise(levels).to(device), photons=rng.random() < 0.2)
    grain = np.stack([_grain(rng, channels) for _ in range(BATCH)])
    noise = SensorNoise(levels, grain=grain, mixing=dct_basis(channels, torch.float32, torch.device("cpu")).T)
    tone = np.exp(np.cumsum(rng.normal(rng.normal(0, 0.12, (BATCH, 1)), 0.15, (BATCH, 8)), 1))
    return Degradation(physics, noise.to(device), tone=torch.tensor(tone) if rng.random() < 0.7 else None)


def with_unknown_samples(rng: Generator, problem: Problem) -> Problem:
    """Margins, holes, bad rows and single samples, guessed as the preparation guesses them."""
    side = problem.y.shape[-1]
    unknown = np.zeros((BATCH, 1, side, side), bool)
    for holes in unknown[:, 0]:
        holes |= rng.random(holes.shape) < rng.uniform(-0.1, 0.12)
        holes |= fractal(rng, side, 3, largest=side / 2) > rng.uniform(1.2, 5)
        holes[rng.integers(side)] |= rng.random() < 0.2
    if rng.random() < 0.7:
        unknown[..., side - rng.integers(side // 6, side // 3 + 1) :] = True
    states = (torch.from_numpy(unknown).to(problem.states) * UNKNOWN).expand_as(problem.y)
    problem, fresh = replace(problem, states=states), problem.noise.draw(problem.y)
    return replace(problem, y=Interpolator(problem, 0.08)(problem.y - fresh) + fresh)


def _kernel(rng: Generator, factor: int) -> np.ndarray:
    kind = rng.random()
    if factor > 1 and kind < 0.75:
        specs = ["bicubic", "bicubic", "lanczos", f"gaussian:{rng.uniform(0.3, 0.75) * factor:.2f}"]
        return kernels.make_kernel(str(rng.choice(specs)), factor, (1, _TAPS, _TAPS))[0]
    kinds, shares = (_shake, _spot, _aperture, _partial_spectrum), (0.33, 0.42, 0.22, 0.03)
    kernel = kinds[rng.choice(len(kinds), p=shares)](rng)
    return kernel if factor == 1 else ndimage.gaussian_filter(kernel, 0.3 * factor)


def _shake(rng: Generator) -> np.ndarray:
    velocity = np.cumsum(rng.standard_normal((300, 2)), 0) + rng.normal(0, log_uniform(rng, 1, 30), 2)
    path = np.cumsum(velocity - rng.random() * velocity.mean(0), 0)
    path = (path - path.mean(0)) / abs(path - path.mean(0)).max() * rng.uniform(2, 15)
    rows, columns = (np.maximum(1 - abs(_COLUMNS[0, :, None] - along), 0) for along in path.T)
    return ndimage.gaussian_filter(rows @ columns.T, rng.uniform(0, 0.6))


def _spot(rng: Generator) -> np.ndarray:
    """From a Gaussian to one with a star's wide wings."""
    turned = (_COLUMNS + 1j * _ROWS) * np.exp(1j * rng.uniform(0, math.pi)) / log_uniform(rng, 0.45, 3)
    squared = turned.real**2 + (turned.imag * (rng.uniform(1, 2) if rng.random() < 0.3 else 1)) ** 2
    return np.exp(-squared / 2) if rng.random() < 0.6 else (1 + squared) ** -log_uniform(rng, 1, 3) * (abs(turned) < 11)


def _aperture(rng: Generator) -> np.ndarray:
    return kernels.disk(log_uniform(rng, 1.2, 8)) if rng.random() < 0.6 else kernels.box(int(rng.integers(2, 12)))


def _partial_spectrum(rng: Generator) -> np.ndarray:
    """Lines, a wedge or a disc of frequencies, as scanners and microscopes measure."""
    frequency = (_COLUMNS + 1j * _ROWS) / _TAPS
    lines = (abs(_COLUMNS) < 3) | (rng.random(_TAPS) < rng.uniform(0.15, 0.5))[abs(_COLUMNS)]
    wedge = abs(frequency.imag) <= rng.uniform(0.7, 4) * abs(frequency.real) + 0.03
    gain = (lines, wedge, np.maximum(1 - abs(frequency) / rng.uniform(0.15, 0.5), 0))[rng.integers(3)]
    return fft.fftshift(fft.ifft2(fft.ifftshift(gain)).real)


def _centred(kernel: np.ndarray) -> np.ndarray:
    before = [_TAPS // 2 - n // 2 for n in kernel.shape]
    return np.pad(kernel / kernel.sum(), [(b, _TAPS - n - b) for b, n in zip(before, kernel.shape, strict=True)])


def _grain(rng: Generator, channels: int) -> np.ndarray:
    """A filter for each opponent colour. A camera's noise is coarser in colour than in grey."""
    radius = np.hypot(fft.fftfreq(_GRAIN_TAPS)[:, None], fft.fftfreq(_GRAIN_TAPS))
    cut_off, steepness, floor = log_uniform(rng, 0.12, 0.5), rng.uniform(1.5, 5), log_uniform(rng, 0.01, 0.3)
    grey = (1 + rng.uniform(0, 2) * radius / cut_off * (rng.random() < 0.4)) / (1 + (radius / cut_off) ** steepness)
    colour = log_uniform(rng, 0.4, 3) / (1 + (radius / cut_off / log_uniform(rng, 0.2, 1)) ** rng.uniform(1.5, 4))
    gains = np.stack([grey, colour, colour * log_uniform(rng, 0.5, 1.4)])[:channels] + floor
    return fft.fftshift(fft.ifft2(gains).real, (1, 2))
