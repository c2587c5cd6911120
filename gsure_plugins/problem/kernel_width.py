"""Propose the width at which a kernel would best explain the image's spectrum."""

import math

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import fftfreq, rfft2, rfftfreq
from scipy.optimize import minimize
from torch import Tensor

from gsure_plugins.noise.jpeg import has_blocks
from gsure_plugins.numerics.grids import extent
from gsure_plugins.physics.kernels import resized
from gsure_plugins.problem.problem import AT_LEAST

_NARROWER = np.r_[np.arange(1, 0.75, -0.02), np.arange(0.75, 0.49, -0.05)]
_WIDER = np.arange(1.025, 1.31, 0.025)
_TOLERATED = 0.05
# The gain in log-likelihood for each frequency that makes a narrower kernel worth a trial fit, and one 15% wider.
# That fit itself leans towards wide kernels.
_TO_NARROW, _TO_WIDEN = 0.003, 0.008
_MAX_WINDOWS = 8


def spectral_width(y: Tensor, sides: Tensor, kernel: np.ndarray) -> float:
    """The ratio to stretch a blur's kernel by, or 1 unless the spectrum of ``y`` clearly asks for it.

    Each ratio is scored by Whittle's likelihood of a power-law image, blurred and with white noise. A smooth scene
    would pass for a wider blur, so a kernel is widened only if its spectrum has zeros, which no scene imitates.
    """
    reach = max(extent(torch.from_numpy(kernel)[None]))
    side = min(max(128, 8 * reach), 512, *y.shape[2:])
    if side < max(32, 2 * reach):
        return 1.0
    rows, columns, grey = fftfreq(side)[:, None], rfftfreq(side), y[0].mean(0).cpu().numpy()
    saturated = (sides[0] == AT_LEAST).any(0).cpu().numpy()
    used = np.minimum(abs(rows), columns) > 1.5 / side  # frames and stripes gather on the axes
    power, log_radius = _periodogram(grey, saturated, side)[used], np.log(np.hypot(rows, columns)[used] / 0.1)
    if not power.all() or has_blocks(grey):  # compression reshapes the spectrum
        return 1.0
    kernel = kernel.mean(0, keepdims=True)
    fold = math.ceil(1.4 * max(kernel.shape) / side)  # a finer grid holds the whole kernel

    def gain_of(ratio: float) -> np.ndarray:
        return np.abs(rfft2(resized(kernel, ratio)[0], (fold * side,) * 2)[::fold, ::fold])

    given = gain_of(1)
    has_zeros = any((line - np.minimum.accumulate(line)).max() > 0.03 for line in (given[0], given[: side // 2, 0]))
    ratios = np.r_[_NARROWER, _WIDER] if has_zeros and 1.4 * max(kernel.shape) < min(y.shape[2:]) else _NARROWER
    misfits = np.array([_whittle(power, gain_of(ratio)[used] ** 2, log_radius) for ratio in ratios])
    ratio, evidence = float(ratios[misfits.argmin()]), misfits[0] - misfits.min()
    needed = max(_TO_NARROW if ratio < 1 else _TO_WIDEN * max(1, (ratio - 1) / 0.15) ** 2, 40 / y[0, 0].numel())
    return ratio if abs(1 - ratio) > _TOLERATED and evidence > needed else 1.0


def _periodogram(image: np.ndarray, saturated: np.ndarray, side: int) -> np.ndarray:
    """Summed over windows, without those where saturation has cut edges that the blur never touched."""
    rows, columns = (np.linspace(0, n - side, min(2 * n // side - 1, _MAX_WINDOWS)).astype(int) for n in image.shape)
    windows, cut_off = (sliding_window_view(a, (side, side))[rows[:, None], columns] for a in (image, saturated))
    windows, taper = windows[cut_off.mean((2, 3)) < 0.03].astype(float), np.hanning(side + 2)[1:-1]
    spectra = rfft2((windows - windows.mean((1, 2), keepdims=True)) * np.outer(taper, taper))
    return np.sum(np.abs(spectra) ** 2, 0)


def _whittle(power: np.ndarray, response: np.ndarray, log_radius: np.ndarray) -> float:
    """The least misfit over the image's level and slope, the noise's level, and that of edges added after the blur."""

    def misfit(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        signal, noise = response * np.exp(parameters[0] - parameters[1] * log_radius), np.exp(parameters[2])
        edges = np.exp(parameters[3] - 3 * log_radius)
        model = signal + noise + edges
        slope = (1 - power / model) / model
        gradient = [slope * signal, -slope * signal * log_radius, slope * noise, slope * edges]
        return np.mean(np.log(model) + power / model), np.mean(gradient, 1)

    level, floor = np.log(power.mean()), np.log(np.quantile(power, 0.1))
    bounds = [(level - 30, level + 30), (0, 4), (floor - 30, floor + 30), (floor - 30, floor + 30)]
    return minimize(misfit, [level, 2, floor, floor + 1], jac=True, method="L-BFGS-B", bounds=bounds).fun
