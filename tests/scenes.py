"""Scenes and noise of the kinds that users bring, drawn from a seed."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

COLOUR_MATRIX, WHITE_BALANCE = np.array([[1.7, -0.55, -0.15], [-0.2, 1.5, -0.3], [0, -0.55, 1.55]]), [2, 1, 1.6]


def eight_bits(x):
    return np.rint(x.clip(0, 1) * 255).astype(np.uint8)


def noisy(x, sigma, seed=0, grain=0.0):
    """With a ``grain``, the noise is smoothed by a Gaussian of that width."""
    noise = np.random.default_rng(seed).standard_normal(x.shape)
    noise = ndimage.gaussian_filter(noise, grain, axes=(0, 1), mode="wrap")
    return x + sigma * noise / noise.std()


def shapes(side, radius, seed=0, count=None):
    """Overlapping ellipses in colour. Small ones make a texture like gravel, with no flat part."""
    random, page = np.random.default_rng(seed), Image.new("RGB", (4 * side, 4 * side), "grey")
    for _ in range(count or int(6 * side**2 / radius**2)):
        centre, radii = random.uniform(0, 4 * side, 2), 4 * radius * random.random() ** -0.3 * random.uniform(0.4, 1, 2)
        colour = (random.uniform(50, 200) + random.normal(0, 15, 3)).astype(int)
        ImageDraw.Draw(page).ellipse([*(centre - radii), *(centre + radii)], tuple(colour))
    return ndimage.gaussian_filter(np.asarray(page.resize((side, side), Image.LANCZOS)) / 255, (0.5, 0.5, 0))


def text(side, size):
    page = Image.new("L", (side, side), 255)
    for line, top in enumerate(range(0, side, size + 4)):
        words = "a quick brown fox, 1234 jumps over the lazy dog again"[line % 7 :]
        ImageDraw.Draw(page).text((0, top), words, 0, ImageFont.load_default(size))
    return np.asarray(page) / 255


def camera(x, gain, seed=0):
    """A frame from a Bayer sensor, after demosaicing, colour correction, gamma and JPEG."""
    random, sites = np.random.default_rng(seed), np.zeros(x.shape)
    sites[::2, ::2, 0] = sites[::2, 1::2, 1] = sites[1::2, ::2, 1] = sites[1::2, 1::2, 2] = 1
    light = (x**2.2 @ np.linalg.inv(COLOUR_MATRIX).T).clip(0) / WHITE_BALANCE
    raw = gain * (random.poisson(light / gain) + 2 * random.standard_normal(x.shape)) * WHITE_BALANCE

    def spread(image, width):
        return ndimage.gaussian_filter(image, (width, width, 0))

    picture = (spread(raw * sites, 0.7) / spread(sites, 0.7) @ COLOUR_MATRIX.T).clip(0, 1) ** (1 / 2.2)
    luma = picture.mean(2, keepdims=True)
    Image.fromarray(eight_bits(luma + spread(picture - luma, 1))).save(file := io.BytesIO(), "JPEG", quality=95)
    return np.asarray(Image.open(file))
