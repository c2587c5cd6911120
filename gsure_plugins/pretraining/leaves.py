"""Scenes with a photograph's statistics: shaded, textured shapes of all sizes that hide one another."""

import math

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from gsure_plugins.pretraining.textures import fractal, log_uniform, smoothed, standardised, texture, warped

_CHROMA = np.array([[1, 0, -1], [0.58, -1.15, 0.58]], np.float32)
_MOST_LEAVES = 3000


def leaves(rng: Generator, side: int) -> np.ndarray:
    """``(3, side, side)`` intensities in 0–1."""
    labels, centres, radii = _layout(rng, side)
    if rng.random() < 0.6:
        labels = warped(rng, labels, log_uniform(rng, 0.5, 6), rng.uniform(1.4, 2.4), order=0)
    count, chroma = len(radii), _CHROMA * log_uniform(rng, 0.08, 0.9) * np.array([[1], [rng.uniform(0.2, 0.7)]], "f")

    def spread(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32).T[..., labels]

    palette = rng.standard_normal((rng.integers(2, 14), 3)) @ np.vstack([np.ones(3), chroma])
    variety = log_uniform(rng, 0.08, 0.6) * rng.standard_normal((count, 3)) @ np.vstack([np.ones(3), chroma / 2])
    material = rng.integers(len(palette), size=count)
    image = spread(palette[material] + variety)

    bank, (rows, columns) = np.stack([texture(rng, side) for _ in range(4)]), np.indices(labels.shape)
    down, across = rng.integers(side, size=(2, count))[:, labels]
    grain = bank[rng.integers(len(bank), size=len(palette))[material][labels], (rows + down) % side, columns - across]
    strength = np.exp(rng.normal(rng.uniform(-3.6, -1), 0.9, len(palette))[material] + rng.normal(0, 0.5, count))
    detail = grain * spread(strength.clip(max=0.9))

    slope = rng.normal(0, rng.uniform(0.05, 0.5), (count, 2)) / radii[:, None]
    detail += np.tanh((spread(slope) * (np.stack([columns, rows]) - spread(centres))).sum(0))
    detail += rng.uniform(0.05, 0.45) * fractal(rng, side, rng.uniform(1.9, 2.8))[rows - down, columns - across]
    # Shapes darken or brighten where they curve away, and shade those behind them.
    depth = spread(rng.permutation(count) / count)
    for width in (log_uniform(rng, 1.5, 4), log_uniform(rng, 4, 16)):
        step = smoothed(depth, width) - depth
        detail += rng.normal(-0.5, 1.2) * np.maximum(step, 0) + rng.normal(0, 0.8) * np.minimum(step, 0)
    image += min(rng.uniform(0.25, 2), 1) * detail * spread(1 + 0.6 * rng.standard_normal((count, 2)) @ chroma)

    for width in (log_uniform(rng, 0.8, 2.5), log_uniform(rng, 2.5, 9)):
        blurred = spread(rng.normal(0, 1, count)) * rng.uniform(0, 1.2) + fractal(rng, side, 3) + rng.normal(-0.9, 0.9)
        image += (smoothed(image, width) - image) * smoothed(0.5 + 0.5 * np.tanh(2 * blurred), width)
    image += (
        rng.uniform(0, 0.5) * fractal(rng, side, 3, largest=side) * (1 + rng.standard_normal(2) @ chroma)[:, None, None]
    )
    return 0.5 + 0.5 * np.tanh(log_uniform(rng, 0.25, 1.1) * standardised(image) + rng.normal(-0.15, 0.35))


def _layout(rng: Generator, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which leaf each pixel shows, and each leaf's centre and radius."""
    smallest = log_uniform(rng, 2, 30)
    count = min(int(0.2 * (side / smallest) ** 2) + 10, _MOST_LEAVES)
    radii = np.minimum(smallest * (1 - rng.random(count)) ** -rng.uniform(0.5, 0.75), side / 2)
    centres, upright = rng.uniform(0, side, (count, 2)), rng.normal(0, 0.1)
    angles = np.where(rng.random(count) < rng.uniform(-0.3, 0.8), upright, rng.uniform(0, 2 * math.pi, count))
    kinds = rng.choice(4, count, p=rng.dirichlet([3, 1.2, 0.6, 1.3]))
    canvas = Image.new("I", (side, side))
    pen = ImageDraw.Draw(canvas)
    for label in range(1, count):
        outline = _outline(rng, int(kinds[label])) * radii[label] * np.exp(1j * angles[label])
        repeats = rng.integers(2, 9) if rng.random() < 0.03 else 1
        stride = radii[label] * rng.uniform(0.6, 2.5) * np.exp(1j * angles[label]) * 1j
        thickness = round(log_uniform(rng, 1, 3 + radii[label] / 5))
        for repeat in range(repeats):
            points = (outline + complex(*centres[label]) + repeat * stride).view(float).tolist()
            if kinds[label] == 3:
                pen.line(points, label, thickness, joint="curve" if thickness > 4 else None)
            else:
                pen.polygon(points, label)
    return np.asarray(canvas), centres, radii


def _outline(rng: Generator, kind: int) -> np.ndarray:
    """A blob, a rectangle, a polygon or a stroke of about unit radius, as complex points."""
    if kind == 3:
        heading = np.cumsum(rng.normal(0, 0.08) + rng.normal(0, 0.04, 20))
        return np.cumsum(0.22 * np.exp(1j * heading)) - 2.2
    if kind == 0:
        turns, orders = np.linspace(0, 2 * math.pi, 56), np.arange(2, 9)[:, None]
        waves = (
            rng.normal(0, rng.uniform(0, 0.45), (7, 1)) / orders * np.cos(orders * turns + rng.uniform(0, 7, (7, 1)))
        )
        points = (1 + waves.sum(0)) * np.exp(1j * turns)
    elif kind == 1:
        points = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
    else:
        points = 1.3 * np.exp(1j * np.sort(rng.uniform(0, 2 * math.pi, rng.integers(3, 7))))
    return 1.3 * (points.real + 1j * rng.uniform(0.15, 1) * points.imag)
