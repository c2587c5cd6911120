"""Random mixtures of a scene, a kernel, noise and damage."""

import numpy as np
from helpers import photo, psnr
from scenes import eight_bits, shapes, text
from scipy import ndimage

import gsure_plugins as gp
from gsure_plugins.physics.kernels import make_kernel

SIDE = 96
ROWS, COLUMNS = np.indices((SIDE, SIDE))
DAMAGE = ("none", "bar", "label", "frame", "round mask", "NaN", "no data", "dim row", "dead column", "impulses", "hot")


def scene(kind, random):
    if kind == "photo":
        top, left = random.integers(0, 160, 2)
        return photo(256)[top : top + SIDE, left : left + SIDE]
    if kind == "shapes":
        return shapes(SIDE, random.uniform(4, 14), random.integers(10**6))
    if kind == "text":
        return (0.1 + 0.75 * text(SIDE, int(random.integers(12, 22))))[..., None]
    spots = random.random((SIDE, SIDE)) ** random.uniform(100, 2000)
    return 0.03 + 0.9 * (spots := ndimage.gaussian_filter(spots, random.uniform(0.3, 1.5)))[..., None] / spots.max()


def damaged(y, kind, random):
    """The measurement in 0–1, and which of its samples were changed."""
    top, left = random.integers(8, SIDE - 40, 2)
    box = (top <= ROWS) & (left <= COLUMNS) & (left + 30 > COLUMNS)
    chance = random.random((SIDE, SIDE))
    where, value = {
        "none": (chance < 0, 0.0),
        "bar": (box & (top + 4 > ROWS), 1.0),
        "label": (box & (top + 14 > ROWS), 0.0),
        "frame": (np.minimum(ROWS, SIDE - 1 - ROWS) < random.integers(2, 14), float(random.integers(2))),
        "round mask": (np.hypot(ROWS - SIDE / 2, COLUMNS - SIDE / 2) > 0.45 * SIDE, 0.0),
        "NaN": ((chance < 0.02) | (box & (top + 8 > ROWS)), np.nan),
        "no data": (box & (top + 5 > ROWS), -9999.0),
        "dim row": (top == ROWS, 0.6 * y),
        "dead column": (left == COLUMNS, 0.0),
        "impulses": (chance < 0.04, (chance < 0.02)[..., None]),
        "hot": (chance < 0.002, y + random.uniform(0.5, 3, y.shape)),
    }[kind]
    return np.where(where[..., None], value, y), where


def gain_on_a_random_case(seed, effort):
    """The result's PSNR on the undamaged samples, less the input's, and what was drawn."""
    random = np.random.default_rng(seed)
    subject, damage = random.choice(["photo", "photo", "shapes", "text", "spots"]), DAMAGE[seed % len(DAMAGE)]
    size, angle, error = random.uniform(1, 2), random.uniform(0, 180), random.choice([1, 1, 0.9, 1.1])
    specs = [lambda s: f"gaussian:{s}", lambda s: f"disk:{2 * s}", lambda s: f"motion:{6 * s},{angle}", lambda s: None]
    spec = specs[random.choice(4, p=[0.35, 0.3, 0.25, 0.1])]
    noise, sigma = random.choice(["white", "8 bits", "photons", "grainy"]), np.exp(random.uniform(-5.5, -3))
    x = scene(subject, random)
    x = x.mean(2, keepdims=True) if random.random() < 0.5 else x
    y = ndimage.convolve(x, make_kernel(spec(size), 1, (1, SIDE, SIDE))[0][..., None])
    field = ndimage.gaussian_filter(random.standard_normal(y.shape), 0.7 * (noise == "grainy"), axes=(0, 1))
    gain = sigma**2 / y.mean()
    y = gain * random.poisson(y.clip(0) / gain) if noise == "photons" else y + sigma * field / field.std()
    y, where = damaged(y, damage, random)
    stored = eight_bits(y) if noise == "8 bits" and damage not in ("NaN", "no data") else y
    y = stored / 255 if stored.dtype == np.uint8 else y
    restored = gp.restore(stored, spec(size * error), effort=effort).image
    description = f"{subject} {x.shape[2]}, {spec(size)} given ×{error}, {noise} noise of {sigma:.3f}, {damage}"
    return psnr(restored[~where], x[~where]) - psnr(y[~where], x[~where]), description
