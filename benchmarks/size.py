"""Time and memory of `gsure restore` against size: python benchmarks/size.py PHOTO EFFORT [MEGAPIXELS...]"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import mirrored
from PIL import Image
from scipy.ndimage import gaussian_filter

for megapixels in map(float, sys.argv[3:] or (0.25, 2.5, 12, 25)):
    height, width = (round((megapixels * 1e6 * aspect) ** 0.5) for aspect in (3 / 4, 4 / 3))
    sharp = mirrored(height, width, sys.argv[1]).astype(np.float32)
    blurred = gaussian_filter(sharp, (1.6, 1.6, 0)) + 2 * np.random.default_rng(0).standard_normal(sharp.shape, "f")
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.png"), Path(folder, "out.png")
        Image.fromarray(blurred.round().clip(0, 255).astype(np.uint8)).save(source, compress_level=1)
        options = ["--kernel", "gaussian:1.6", "--effort", sys.argv[2], "--json"]
        started = os.times().elapsed
        run = subprocess.Popen(["gsure", "restore", source, "-o", output, *options], stdout=subprocess.PIPE)
        record, usage = json.load(run.stdout), os.wait4(run.pid, 0)[2]
        total = os.times().elapsed - started
        psnr = 10 * np.log10(255**2 / np.mean((np.asarray(Image.open(output)) - sharp) ** 2))
    print(
        f"{megapixels} MP: {record['seconds']:.0f} s, {total:.0f} in all, {usage.ru_maxrss / 1e6:.1f} GB, {psnr:.2f} dB"
    )
