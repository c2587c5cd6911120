"""Volumes: python benchmarks/volumes.py quality EFFORT... | scans EFFORT | size EFFORT SIDE... | picture FILE"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import tifffile
import torch
from common import row, timed
from deepinv import physics as P
from matplotlib.figure import Figure
from scipy import fft, ndimage, signal

import gsure_plugins as gp
from gsure_plugins.physics import optics

# The optics, the voxel, and the photons in the brightest voxel.
STACKS = {
    "Widefield, NA 1.2": (optics.widefield, (1.2, 0.52, 1.33), (0.25, 0.1, 0.1), 400),
    "The same, dim": (optics.widefield, (1.2, 0.52, 1.33), (0.25, 0.1, 0.1), 40),
    "The same, bright": (optics.widefield, (1.2, 0.52, 1.33), (0.25, 0.1, 0.1), 5000),
    "Widefield, NA 0.75, in air": (optics.widefield, (0.75, 0.6, 1.0), (0.6, 0.18, 0.18), 400),
    "Confocal, NA 1.4, in oil": (optics.confocal, (1.4, 0.52, 1.515), (0.15, 0.06, 0.06), 60),
}
OFFSET, READ_NOISE = 100, 2


def specimen(shape, random):
    """Bent fibres, hollow cells and spots of several sizes."""
    x, steps = np.zeros(shape, np.float32), np.array([2.5, 1, 1])
    for _ in range(x.size // 30_000):
        ends = random.uniform(0, shape) + random.normal(0, 45, (3, 3)) / steps
        along = np.linspace(0, 1, 400)[:, None]
        path = ends[0] * (1 - along) ** 2 + 2 * ends[1] * along * (1 - along) + ends[2] * along**2
        np.add.at(x, tuple((path.astype(int) % shape).T), random.uniform(0.5, 2))
    for centre in random.uniform(0, shape, (x.size // 90_000, 3)):
        axes = np.ogrid[tuple(slice(n) for n in shape)]
        depth = random.uniform(7, 18) - np.sqrt(
            sum(((a - c) * s) ** 2 for a, c, s in zip(axes, centre, steps, strict=True))
        )
        x += random.uniform(0.2, 0.6) * (np.exp(-(depth**2) / 2) + 0.3 * (depth > 0))
    x = ndimage.gaussian_filter(x, (0.5, 0.8, 0.8))
    for width in (0.7, 1.4):
        spots = np.zeros_like(x)
        spots[tuple(random.integers(shape, size=(x.size // 15_000, 3)).T)] = 12 * width**2
        x += ndimage.gaussian_filter(spots, (0.6 * width, width, width))
    return x + 0.01


def stack(name, shape=(32, 96, 96)):
    """The truth and the measurement in counts, and the kernel. The specimen goes on beyond all six faces."""
    kind, numbers, voxel, photons = STACKS[name]
    psf, random = kind(*numbers, voxel=voxel, size=(25, 41, 41)), np.random.default_rng(list(STACKS).index(name))
    x = specimen(tuple(np.add(shape, psf.shape) - 1), random)
    clean = signal.fftconvolve(x, psf, "valid")
    x = x[tuple(slice(m // 2, m // 2 + n) for m, n in zip(psf.shape, shape, strict=True))] * photons / clean.max()
    y = random.poisson(clean * photons / clean.max()) + READ_NOISE * random.standard_normal(shape)
    return x + OFFSET, (y + OFFSET).astype(np.float32), psf


def psnr(image, truth):
    return float(10 * np.log10(np.ptp(truth) ** 2 / np.mean((image - truth) ** 2)))


def lucys_iterates(y, psf, count):
    """Richardson-Lucy with free borders. It is told the offset and the read noise."""
    pads = [(0, m - 1) for m in psf.shape]
    counts, seen = np.pad((y - OFFSET + READ_NOISE**2).clip(0), pads), np.pad(np.ones_like(y), pads)
    transfer = fft.rfftn(np.roll(np.pad(psf, [(0, n - 1) for n in y.shape]), -(np.array(psf.shape) // 2), (0, 1, 2)))
    transfer, x = transfer.astype(np.complex64), np.full_like(counts, y.mean() - OFFSET)

    def blurred(volume, by):
        return fft.irfftn(fft.rfftn(volume) * by, volume.shape).clip(0) + 1e-3

    reach = blurred(seen, transfer.conj())
    for _ in range(count):
        x *= blurred(counts / (blurred(x, transfer) + READ_NOISE**2), transfer.conj()) / reach
        yield x[tuple(map(slice, y.shape))] + OFFSET


def best_lucy(x, y, psf):
    return max(lucys_iterates(y, psf, 200), key=lambda estimate: psnr(estimate, x))


def quality(*efforts):
    row("Stack", "Input", "Richardson-Lucy", "Seconds", *(cell for effort in efforts for cell in (effort, "Seconds")))
    for name in STACKS:
        x, y, psf = stack(name)
        lucy, seconds = timed(best_lucy, x, y, psf)
        results = [gp.restore(y, psf, axes="ZYX", effort=effort) for effort in efforts]
        ours = (cell for result in results for cell in (f"{psnr(result.image, x):.2f}", result.seconds))
        row(name, f"{psnr(y, x):.2f}", f"{psnr(lucy, x):.2f}", seconds, *ours)


def scans(effort):
    """Denoising, and DeepInverse's own 3-D operators."""
    x = specimen((32, 64, 64), np.random.default_rng(9))
    x, noise = x / np.percentile(x, 99.9), P.GaussianNoise(0.03)
    y = gp.degrade(x, sigma=0.1, axes="ZYX")
    as_volume, as_planes = (psnr(gp.restore(y, axes=axes, effort=effort).image, x) for axes in ("ZYX", "TYX"))
    print(f"denoising: input {psnr(y, x):.2f}, plane by plane {as_planes:.2f}, as a volume {as_volume:.2f} dB")
    torch.manual_seed(0)
    image, psf = (
        torch.from_numpy(x)[None, None],
        optics.widefield(1.2, 0.52, 1.33, voxel=(0.25, 0.1, 0.1), size=(7, 9, 9)),
    )
    distance = torch.linspace(-1, 1, 32)[:, None].hypot(torch.linspace(-1, 1, 64))
    lines = (torch.rand(32, 64) < 0.7 * (-2 * distance).exp()) | (distance < 0.15)
    for truth, physics in (
        (image, P.Blur(torch.tensor(psf).float()[None, None], "circular", True, noise_model=noise)),
        (
            torch.cat([image, 0 * image], 1),
            P.MRI(lines[:, None].expand(1, 2, *x.shape).float(), three_d=True, noise_model=noise),
        ),
    ):
        y = physics(truth)
        estimates = gp.models.SelfTrainedGSURE(effort)(y, physics), physics.A_dagger(y), physics.A_adjoint(y)
        scores = (psnr(estimate.numpy(), truth.numpy()) for estimate in estimates)
        print(type(physics).__name__, "ours {:.2f}, A_dagger {:.2f}, A_adjoint {:.2f} dB".format(*scores))


def size(effort, *sides):
    """The command on 64 planes, made by mirroring one stack to size."""
    x, y, psf = stack("Widefield, NA 1.2", (64, 128, 128))
    for side in map(int, sides):
        pads = [(0, 0), *[(0, side - 128)] * 2]
        with tempfile.TemporaryDirectory() as folder:
            source, kernel, output = (Path(folder, name) for name in ("in.tif", "psf.npy", "out.tif"))
            tifffile.imwrite(source, np.pad(y.round().astype(np.uint16), pads, "symmetric"), metadata={"axes": "ZYX"})
            np.save(kernel, psf)
            command = ["gsure", "restore", source, "-o", output, "--kernel", kernel, "--effort", effort, "--json"]
            run = subprocess.Popen(command, stdout=subprocess.PIPE)
            record, usage = json.load(run.stdout), os.wait4(run.pid, 0)[2]
            score = psnr(tifffile.imread(output), np.pad(x, pads, "symmetric"))
        print(
            f"64×{side}×{side}: {record['seconds']:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB, {score:.2f} dB", flush=True
        )


def picture(path):
    x, y, psf = stack("Widefield, NA 1.2")
    ours = gp.restore(y, psf, axes="ZYX").image
    volumes = {"Measured": y, "Richardson-Lucy at its best": best_lucy(x, y, psf), "gsure restore": ours, "Truth": x}
    figure, brightest = Figure(figsize=(10, 4.9), layout="constrained"), np.percentile(x, 99.9) - OFFSET
    for (title, volume), column in zip(volumes.items(), figure.subplots(2, 4, height_ratios=(96, 80)).T, strict=True):
        for axes, section, aspect in zip(column, (volume[16], volume[:, 48]), (1, 2.5), strict=True):
            axes.imshow(((section - OFFSET).clip(0) / brightest) ** 0.6, "magma", vmin=0, vmax=1, aspect=aspect)
            axes.set(xticks=[], yticks=[])
        column[0].set_title(title)
    figure.axes[0].set_ylabel("XY")
    figure.axes[4].set_ylabel("XZ")
    figure.savefig(path, dpi=90)


warnings.simplefilter("ignore")
{task.__name__: task for task in (quality, scans, size, picture)}[sys.argv[1]](*sys.argv[2:])
