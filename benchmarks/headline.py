"""The five reference cases as a user meets them: python benchmarks/headline.py DATA METHOD[@EFFORT]...

Each goes through `restore` with the noise estimated. It is cut from a larger measurement, so its borders are real.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from common import row
from PIL import Image

import gsure_plugins as gp
from gsure_plugins.benchmark.presets import PRESETS

CASES = [("butterfly", "deblur-2"), ("head", "deblur-4"), ("bird", "deblur-3"), ("bird", "bicubic-x2-25")]
CASES.append(("butterfly", "sr-1"))
CUT = 12
warnings.simplefilter("ignore")

for entrant in sys.argv[2:]:
    method, _, effort = entrant.partition("@")
    scores, seconds = [], []
    for image, name in CASES:
        case, x = PRESETS[name], np.asarray(Image.open(Path(sys.argv[1], "set5", f"{image}.png")).convert("RGB")) / 255
        cut = CUT // case.scale
        y = gp.degrade(x, case.kernel, case.scale, case.sigma)[cut:-cut, cut:-cut]
        result = gp.restore(y, case.kernel, case.scale, method=method, effort=effort or "standard")
        truth = x[CUT:, CUT:][: len(result.image), : result.image.shape[1]]
        scores.append(-10 * np.log10(np.mean((result.image.clip(0, 1) - truth) ** 2)))
        seconds.append(result.seconds)
    row(entrant, *(f"{score:.2f}" for score in (*scores, np.mean(scores))), float(np.mean(seconds)))
