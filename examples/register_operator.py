"""Register an operator at run time, check it, and restore through it by name."""

from pathlib import Path

import deepinv as dinv
import numpy as np
import torch
from PIL import Image

import gsure_plugins as gp
from gsure_plugins import plugins, testing


def dead_rows(img_size, every=4):
    mask = torch.ones(img_size)
    mask[:, ::every] = 0
    return dinv.physics.Inpainting(img_size, mask)


testing.check_operator(dead_rows((3, 16, 16)))
plugins.register(plugins.Operator("dead-rows", dead_rows, "A sensor that loses some rows"))

sharp = np.asarray(Image.open(Path(__file__).with_name("astronaut.png")))[32:128, 64:160] / 255
sensor = {"operator": "dead-rows", "operator_options": {"every": 3}, "sigma": 0.01}
striped = gp.degrade(sharp, **sensor)
result = gp.restore(striped, effort="quick", **sensor)

print(f"{-10 * np.log10(np.mean((result.image - sharp) ** 2)):.2f} dB")
