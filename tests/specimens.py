"""Small volumes with their truth. They go on beyond all six faces."""

import numpy as np
from scipy import ndimage, signal

from gsure_plugins.physics import optics

VOXEL = (0.25, 0.1, 0.1)
PSF = optics.widefield(1.2, 0.52, 1.33, voxel=VOXEL, size=(9, 15, 15))


def specimen(shape, seed=0):
    """Spots, rods and a hollow ball on a faint glow."""
    random, x = np.random.default_rng(seed), np.zeros(shape)
    for _ in range(x.size // 2500 + 3):
        x[tuple(random.integers(shape))] += random.uniform(5, 15)
        path = np.linspace(random.uniform(0, shape), random.uniform(0, shape), 60)
        np.add.at(x, tuple(path.astype(int).T), 0.7)
    places = (np.indices(shape).T - random.uniform(0.3, 0.7, 3) * shape) * (2.5, 1, 1)
    x += 0.4 * np.exp(-((np.linalg.norm(places, axis=-1).T - 9) ** 2) / 2)
    return ndimage.gaussian_filter(x, (0.6, 0.9, 0.9)) + 0.01


def stack(shape=(12, 32, 32), psf=PSF, seed=0, peak=300, offset=0.0):
    """The truth and its measurement in photons, with two counts of read noise."""
    x, random = specimen(tuple(np.add(shape, psf.shape) - 1), seed), np.random.default_rng(seed)
    clean = signal.fftconvolve(x, psf, "valid")
    inside = tuple(slice(m // 2, m // 2 + n) for m, n in zip(psf.shape, shape, strict=True))
    gain = peak / clean.max()
    y = random.poisson(gain * clean) + 2 * random.standard_normal(shape) + offset
    return gain * x[inside] + offset, y.astype(np.float32)


def gain(restored, y, x):
    """In decibels over the measurement."""
    return float(10 * np.log10(np.mean((y - x) ** 2) / np.mean((restored - x) ** 2)))
