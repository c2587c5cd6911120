"""Draw the manual's pictures of a photograph and of a sky: python benchmarks/pictures.py docs/images"""

import sys
from pathlib import Path

import numpy as np
from common import PHOTO
from matplotlib.figure import Figure
from PIL import Image
from scipy import signal

import gsure_plugins as gp

folder, random = Path(sys.argv[1]), np.random.default_rng(0)


def draw(name, images, **style):
    figure = Figure(figsize=(3.2 * len(images), 3.45), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image, interpolation="nearest", **style)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(folder / name, dpi=85)


blurred = (255 * gp.degrade(np.asarray(Image.open(PHOTO)), "disk:3", sigma=3 / 255)).round().clip(0, 255).astype("u1")
draw("before-after.png", {"Input": blurred, "Result": gp.restore(blurred, "disk:3").image})

down, across = np.mgrid[-110:110, -110:110]
radius, angle = np.hypot(1.4 * down, across) + 0.5, np.arctan2(1.4 * down, across)
arms = np.exp(-radius / 26) * np.cos(angle - 2.6 * np.log(radius + 6)) ** 8
sky = (
    900 * arms
    + 350 * np.exp(-radius / 20)
    + 2500 * np.exp(-radius / 3.5)
    + 9000 * (random.random(arms.shape) < 0.06 * arms)
)
sky[tuple(random.integers(220, size=(2, 70)))] += 1500 * (1 + random.pareto(1.1, 70))
star = (1 + np.hypot(*np.mgrid[-14:15, -14:15]) ** 2 / 14) ** -3.5
field = random.poisson(signal.fftconvolve(sky, star / star.sum(), "valid") + 200) + 5 * random.standard_normal(
    (192, 192)
)
images = {"Input": field, "Result": gp.restore(field, star).image, "Truth": sky[14:-14, 14:-14] + 200}
draw(
    "sky.png",
    {title: np.arcsinh((image - 200) / 60) for title, image in images.items()},
    cmap="gray",
    vmin=-0.4,
    vmax=5,
)
