"""Draw the kinds of scene that users bring. None comes from a photograph."""

import math
import string

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from gsure_plugins.pretraining.leaves import leaves
from gsure_plugins.pretraining.textures import fractal, log_uniform, smoothed, texture

SIDE = 192
_FINER = 2 * SIDE  # scenes are drawn on this grid, and then sampled as a camera would


def scene(rng: Generator) -> Tensor:
    """``(3, SIDE, SIDE)`` intensities, with black at 0 and the brightest at 1."""
    kinds, shares = (leaves, page, specimen, sky), (0.84, 0.04, 0.08, 0.04)
    draw = kinds[rng.choice(len(kinds), p=shares)]
    image = smoothed(draw(rng, _FINER).astype(np.float32), rng.uniform(0, 1) ** 2 * 1.4)
    if draw is leaves and rng.random() < 0.5:  # as after demosaicing and compression
        grey = image.mean(0)
        image = grey + smoothed(image - grey, rng.uniform(0.8, 2.5))
    if draw is leaves and rng.random() < 0.3:  # as after sharpening
        image += rng.uniform(0.2, 0.9) * (image - smoothed(image, rng.uniform(1.5, 3)))
    mode = "bicubic" if draw is leaves and rng.random() < 0.8 else "bilinear"
    sampled = F.interpolate(torch.from_numpy(image)[None], SIDE, mode=mode, antialias=True)[0].clamp_min(0)
    return sampled / sampled.max()


def page(rng: Generator, side: int) -> np.ndarray:
    """Text and ruled lines, on paper or over a picture."""
    canvas = Image.new("L", (side, side))
    pen, top = ImageDraw.Draw(canvas), -10.0
    while top < side:
        size = log_uniform(rng, 15, 64)
        letters = "".join(rng.choice(list(4 * string.ascii_lowercase + string.printable[:76] + 30 * " "), 60))
        if rng.random() < 0.85:
            pen.text((rng.uniform(-40, 60), top), letters, 255, ImageFont.load_default(size), stroke_width=size // 40)
        top += size * rng.uniform(1.05, 1.8)
    for _ in range(rng.integers(6)):
        corners = np.sort(rng.uniform(-50, side + 50, (2, 2)), 0).ravel().tolist()
        pen.rectangle(corners, None, 255, int(rng.integers(1, 6)))
    ink = np.asarray(canvas.rotate(rng.normal(0, 8) * rng.integers(2), Image.Resampling.BILINEAR)) / np.float32(255)
    light, dark = (rng.uniform(low, low + 0.3) + rng.uniform(0, 0.15) * rng.random((3, 1, 1)) for low in (0.7, 0))
    paper, colour = (light, dark * rng.integers(2)) if rng.random() < 0.75 else (dark, light)
    paper = leaves(rng, side) if rng.random() < 0.2 else paper * (1 + log_uniform(rng, 1e-3, 0.05) * texture(rng, side))
    return paper + (colour - paper) * ink


def specimen(rng: Generator, side: int) -> np.ndarray:
    """Fluorescent filaments, membranes, bodies and spots on a dark field, in up to three stains."""
    stains = []
    for _ in range(3):
        parts = [part(rng, side) for part in (_filaments, _bodies, _spots) if rng.random() < 0.6]
        parts = [part / part.max() * log_uniform(rng, 0.3, 1) for part in parts or [_bodies(rng, side)]]
        stain = smoothed(np.sum(parts, 0), log_uniform(rng, 0.6, 3))
        stains.append(stain + log_uniform(rng, 0.02, 1.5) * smoothed(stain, log_uniform(rng, 5, 30)))
    mixing = (
        np.eye(3) + log_uniform(rng, 0.01, 1) if rng.random() < 0.5 else np.outer(rng.uniform(0.5, 1, 3), [1, 0, 0])
    )
    image = np.einsum("ij,jhw->ihw", mixing, np.stack(stains))
    return image / image.max() + log_uniform(rng, 1e-4, 0.1)


def sky(rng: Generator, side: int) -> np.ndarray:
    """Stars over two or three decades, and nebulosity."""
    count, image = int(log_uniform(rng, 40, 4000)), np.zeros((3, side, side))
    flux = np.minimum((1 - rng.random(count)) ** -rng.uniform(0.6, 1.3), 500)
    colours = np.exp(np.outer([1, 0, -1], rng.normal(0, 0.3, count)))
    np.add.at(image, (np.arange(3)[:, None], *rng.integers(side, size=(2, count))), flux * colours)
    cloud = np.exp(rng.uniform(0.3, 1.5) * fractal(rng, side, rng.uniform(1.3, 2.4))) * rng.uniform(0.6, 1, (3, 1, 1))
    return smoothed(image, log_uniform(rng, 0.5, 2.5)) + log_uniform(rng, 1e-3, 0.3) * (cloud + rng.uniform(0, 3))


def _filaments(rng: Generator, side: int) -> np.ndarray:
    image, count = np.zeros((side, side), np.float32), int(log_uniform(rng, 6, 120))
    heading = rng.uniform(0, 2 * math.pi, (count, 1)) + np.cumsum(
        rng.normal(0, log_uniform(rng, 0.005, 0.06), (count, 600)), 1
    )
    path = rng.uniform(0, side, (count, 2)).view(complex) + np.cumsum(0.4 * np.exp(1j * heading), 1)
    brightness = np.exp(rng.normal(0, 0.5, (count, 1)) + np.cumsum(rng.normal(0, 0.03, heading.shape), 1))
    np.add.at(image, (np.rint(path.real).astype(int) % side, np.rint(path.imag).astype(int) % side), brightness)
    return smoothed(image, log_uniform(rng, 0.7, 2.5))


def _bodies(rng: Generator, side: int) -> np.ndarray:
    field = fractal(rng, side, rng.uniform(3, 6), log_uniform(rng, 1, 2), log_uniform(rng, 40, 200))
    field = field - rng.uniform(0, 1.2)
    inside = (0.5 + 0.5 * np.tanh(rng.uniform(4, 30) * field)) * np.exp(rng.uniform(0, 0.5) * texture(rng, side))
    return rng.random() * inside + rng.random() * np.exp(-((rng.uniform(6, 25) * field) ** 2))


def _spots(rng: Generator, side: int) -> np.ndarray:
    canvas, radius = Image.new("F", (side, side)), log_uniform(rng, 1, 8)
    for centre in rng.uniform(0, side, (int(log_uniform(rng, 15, 1200 / radius)), 2)):
        ImageDraw.Draw(canvas).circle(centre.tolist(), radius * rng.uniform(0.7, 1.3), log_uniform(rng, 0.2, 1))
    return np.asarray(canvas)
