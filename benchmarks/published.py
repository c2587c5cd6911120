"""Score `gsure restore` on the published noisy inputs: python benchmarks/published.py FOLDER EFFORT OUTPUT

FOLDER holds x2_sigma15/ … x4_sigma25/, x2_truth/ and x4_truth/. The noise level is estimated. A rerun resumes.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder, effort, output = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
for scale, sigma in ((2, 15), (2, 25), (4, 15), (4, 25)):
    name, scores = f"x{scale}_sigma{sigma}", []
    options = ["--kernel", "lanczos", "--scale", str(scale), "--effort", effort]
    subprocess.run(["gsure", "restore", folder / name, "-o", output / name, *options], check=True)
    for path in sorted((folder / f"x{scale}_truth").glob("*.png")):
        restored, truth = (
            np.asarray(Image.open(file).convert("RGB"), float) for file in (output / name / path.name, path)
        )
        scores.append(10 * np.log10(255**2 / np.mean((restored - truth[: len(restored), : restored.shape[1]]) ** 2)))
    print(f"{name}: {np.mean(scores):.2f} dB over {len(scores)} images", flush=True)
