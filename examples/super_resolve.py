"""Enlarge a small, noisy image, and compare with bicubic enlargement."""

from pathlib import Path

import numpy as np
from PIL import Image

import gsure_plugins as gp

sharp = np.asarray(Image.open(Path(__file__).with_name("astronaut.png"))) / 255
small = gp.degrade(sharp, scale=2, sigma=15 / 255)
sharp = sharp[: 2 * small.shape[0], : 2 * small.shape[1]]  # an odd last row or column is not measured

for method in ("bicubic", "self-trained"):
    image = gp.restore(small, scale=2, method=method, effort="quick").image
    print(f"{method}: {-10 * np.log10(np.mean((image - sharp) ** 2)):.2f} dB")
