"""Time each method and file format through each interface: python benchmarks/interfaces.py [METHOD...|formats]

Fits are cut to two steps and ADMM to one iteration, so what differs between the interfaces stands out.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import deepinv as dinv
import numpy as np
from common import as_tensor, mirrored, row, timed
from PIL import Image

import gsure_plugins as gp
from gsure_plugins.io import Picture, Stack, read_picture, write_picture
from gsure_plugins.io.picture import stored_as

KERNEL, SIGMA, SHORT = "gaussian:1.2", 0.02, {"steps": 2, "iterations": 1}
METHOD_SIZES, FILE_SIZES = ((96, 96), (384, 640)), ((256, 256), (3000, 4000))
FORMATS = [("png", np.uint8), ("png", np.uint16), ("jpg", np.uint8), ("tif", np.uint16), ("npy", np.float32)]


def command_line(source, *options):
    output = source.with_stem("restored")
    command = ["gsure", "restore", source, "-o", output, "--overwrite", "--kernel", KERNEL, *options]
    return timed(subprocess.run, command, check=True, capture_output=True)[1]


def methods(names, folder):
    row("Method", "Size", "Reconstructor", "`restore`", "Command line")
    for name in names:
        options = {key: n for key, n in SHORT.items() if gp.plugins.accepts(gp.plugins.load("method", name), key)}
        model, flags = gp.plugins.build("method", name, **options), [f"--option={k}={n}" for k, n in options.items()]
        for size in METHOD_SIZES:
            sharp, source = mirrored(*size), folder / "blurred.png"
            physics = gp.physics.ThresholdedBlur((3, *size), KERNEL, noise_model=dinv.physics.GaussianNoise(SIGMA))
            blurred = stored_as(gp.degrade(sharp, KERNEL, sigma=SIGMA), sharp.dtype)
            Image.fromarray(blurred).save(source)
            seconds = (
                timed(model, physics(as_tensor(sharp)), physics, repeats=1 + (size == METHOD_SIZES[0]))[1],
                timed(gp.restore, blurred, KERNEL, method=name, options=options)[1],
                command_line(source, "--method", name, *flags),
            )
            row(f"`{name}`", "{}×{}".format(*size), *seconds)


def formats(folder):
    row("Format", "Size", "Write", "Read", "Command line")
    for size in FILE_SIZES:
        blurred = gp.degrade(mirrored(*size), KERNEL, sigma=SIGMA).clip(0, 1)
        for suffix, dtype in FORMATS:
            source = folder / f"blurred.{suffix}"
            pixels = stored_as(blurred, np.dtype(dtype))
            seconds = (
                timed(write_picture, source, Picture([Stack(pixels, "YXS")]))[1],
                timed(read_picture, source)[1],
                command_line(source, "--method", "bicubic"),
            )
            row(f"{suffix}, {dtype.__name__}", "{}×{}".format(*size), *seconds)


warnings.simplefilter("ignore", gp.errors.RestorationWarning)
wanted = sys.argv[1:] or [*(entry.name for entry in gp.plugins.entries("method")), "formats"]
with tempfile.TemporaryDirectory() as temporary:
    methods([name for name in wanted if name != "formats"], Path(temporary))
    if "formats" in wanted:
        formats(Path(temporary))
