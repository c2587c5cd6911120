"""Random periodic textures, each with zero mean and unit variance."""

import math

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def standardised(image: np.ndarray) -> np.ndarray:
    return ((image - image.mean()) / (image.std() + 1e-9)).astype(np.float32)


def smoothed(image: np.ndarray, width: float) -> np.ndarray:
    """A periodic Gaussian blur of the last two axes, whose cost does not grow with its width."""
    rows, columns = _frequencies(image.shape[-1])
    return fft.irfft2(fft.rfft2(image) * np.exp(-2 * (np.pi * width) ** 2 * (rows**2 + columns**2)))


def fractal(rng: Generator, side: int, slope: float, stretch: float = 1.0, largest: float = math.inf) -> np.ndarray:
    """Gaussian, with amplitudes that fall as frequency^-slope for wavelengths below ``largest``."""
    rows, columns = _frequencies(side)
    angle = rng.uniform(0, math.pi)
    cos, sin = math.cos(angle), math.sin(angle)
    squared = (stretch * (cos * rows + sin * columns)) ** 2 + (cos * columns - sin * rows) ** 2
    spectrum = rng.standard_normal((*squared.shape, 2), np.float32).view(np.complex64)[..., 0]
    return standardised(fft.irfft2(spectrum * (squared + min(largest, side) ** -2.0) ** (-slope / 2)))


def warped(rng: Generator, image: np.ndarray, distance: float, slope: float, order: int = 1) -> np.ndarray:
    """Displaced by a fractal field of about ``distance`` pixels. A low ``slope`` roughens; a high one bends."""
    shifts = np.stack([fractal(rng, len(image), slope) for _ in range(2)])
    return ndimage.map_coordinates(image, np.indices(image.shape) + distance * shifts, order=order, mode="grid-wrap")


def texture(rng: Generator, side: int) -> np.ndarray:
    kinds, shares = (_rough, _mottled, _fibres, _weave, _cells), (0.36, 0.16, 0.24, 0.14, 0.1)
    image = standardised(kinds[rng.choice(len(kinds), p=shares)](rng, side))
    # Real textures come and go, and are seldom symmetric about their mean.
    image *= np.exp(rng.uniform(0, 0.7) * fractal(rng, side, rng.uniform(1.3, 2.5), largest=side / 4))
    return standardised(np.tanh(rng.uniform(0.1, 0.5) * standardised(image) + rng.normal(0, 0.4)))


def _frequencies(side: int) -> tuple[np.ndarray, np.ndarray]:
    return fft.fftfreq(side).astype(np.float32)[:, None], fft.rfftfreq(side).astype(np.float32)


def _rough(rng: Generator, side: int) -> np.ndarray:
    return fractal(rng, side, rng.uniform(0.7, 2), log_uniform(rng, 1, 3), log_uniform(rng, 12, side))


def _mottled(rng: Generator, side: int) -> np.ndarray:
    """Spots, or the veins between them."""
    field = fractal(rng, side, rng.uniform(1.8, 5), log_uniform(rng, 1, 4), log_uniform(rng, 12, 90))
    field = abs(field) if rng.random() < 0.4 else field + rng.normal(0, 0.8)
    return np.tanh(rng.uniform(1.5, 8) * field)


def _fibres(rng: Generator, side: int) -> np.ndarray:
    """Hair, grass and grain."""
    field = fractal(rng, side, rng.uniform(1, 3), log_uniform(rng, 4, 25), log_uniform(rng, 4, 30))
    return warped(rng, field, log_uniform(rng, 3, 35), rng.uniform(2.6, 3.5))


def _weave(rng: Generator, side: int) -> np.ndarray:
    """Stripes, grids and lattices."""
    bend, period = log_uniform(rng, 0.3, 30), log_uniform(rng, 5.5, 50)
    rows, columns = np.indices((side, side), np.float32) + bend * np.stack([fractal(rng, side, 3.3) for _ in range(2)])
    angle = rng.uniform(0, math.pi) if rng.random() < 0.7 else rng.normal(0, 0.03)
    waves = [
        np.sin((rows * math.cos(turn) + columns * math.sin(turn)) * (2 * math.pi / period / rng.uniform(1, 1.6)))
        for turn in (angle, angle + rng.normal(math.pi / 2, 0.25))[: rng.integers(1, 3)]
    ]
    pattern = np.max(waves, 0) if rng.random() < 0.5 else np.mean(waves, 0)
    return np.tanh(log_uniform(rng, 0.7, 6) * (pattern + rng.uniform(-0.8, 0.8)))


def _cells(rng: Generator, side: int) -> np.ndarray:
    """Pebbles, scales and foliage: patches that darken away from their seeds."""
    size = log_uniform(rng, 5, 28)
    distance, nearest = ndimage.distance_transform_edt(rng.random((side, side)) > size**-2, return_indices=True)
    shade = rng.standard_normal((side, side))[tuple(nearest)]
    return warped(rng, rng.uniform(0.2, 1) * shade - rng.uniform(0, 4) * distance / size, rng.uniform(1, 8), 1.8)
