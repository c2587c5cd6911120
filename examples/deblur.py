"""Deblur a defocused photo whose noise level is unknown."""

from pathlib import Path

import numpy as np
from PIL import Image

import gsure_plugins as gp

sharp = np.asarray(Image.open(Path(__file__).with_name("astronaut.png")))
blurred = gp.degrade(sharp, "disk:3", sigma=3 / 255)

result = gp.restore(blurred, "disk:3", effort="quick")

print(f"estimated noise: {result.sigma * 255:.1f}/255")
pair = np.hstack([blurred, result.image]).clip(0, 1)
Image.fromarray(np.rint(pair * 255).astype(np.uint8)).save("before-after.png")
result.plot().savefig("report.png")
