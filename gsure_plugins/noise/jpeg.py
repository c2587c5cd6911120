"""Recognise JPEG compression in decoded pixels. It empties the stop band, where noise is otherwise measured."""

import itertools

import numpy as np
import torch
from torch import Tensor

from gsure_plugins.numerics.colour import dct_basis

_LUMA = (0.299, 0.587, 0.114)
_LOW_FREQUENCIES = [(0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1)]
_SAMPLE = 768


def jpeg_noise(image: Tensor) -> float:
    """The white noise that JPEG's rounding of low frequencies amounts to in a ``(C, H, W)`` 0–1 image; 0 for none."""
    channels, (height, width) = len(image), image.shape[-2:]
    if image.ndim != 3 or channels not in (1, 3) or min(height, width) < 32 or image.min() < 0 or image.max() > 1:
        return 0.0
    top, left = (max(n - _SAMPLE, 0) // 16 * 8 for n in (height, width))
    window = image[:, top : top + _SAMPLE, left : left + _SAMPLE].float().cpu() * 255
    luma = window[0] if len(window) == 1 else torch.tensordot(torch.tensor(_LUMA), window, 1)
    # The block grid starts at a corner, which rotation moves.
    step = max(_step(luma[row:, column:]) for row, column in itertools.product({0, height % 8}, {0, width % 8}))
    # An error in luma is the same in every channel, so it weighs as much as √C times independent noise.
    return step / 255 * (len(window) / 12) ** 0.5


def has_blocks(image: np.ndarray) -> bool:
    """Whether a grey image jumps at every eighth row and column. Light or cropped compression shows only this way."""
    window = image[tuple(slice(max(n - _SAMPLE, 0) // 2, (n + _SAMPLE) // 2) for n in image.shape)]
    excess = 0.0
    for axis in (0, 1):
        jumps = np.abs(np.diff(window, 3, axis)).mean(1 - axis)
        phases = [np.median(jumps[phase::8]) for phase in range(8)]
        excess += (max(phases) / (np.median(phases) + 1e-30) - 1) / 2
    return excess > 0.05 + 8 / window.size**0.5


def _step(luma: Tensor) -> float:
    """The median quantisation step of the low frequencies."""
    basis = dct_basis(8, luma.dtype, luma.device)
    spectra = (basis @ luma.unfold(0, 8, 8).unfold(1, 8, 8) @ basis.T).flatten(0, 1)
    candidates = torch.arange(2.0, 129.0)[:, None]
    steps = []
    for row, column in _LOW_FREQUENCIES:
        values = spectra[:, row, column]
        counted = values.abs() > candidates / 2
        count = counted.sum(1)
        on_lattice = ((2 * torch.pi * values / candidates).cos() * counted).sum(1) / count.clamp_min(1)
        score = on_lattice * (on_lattice > 0.3 + 3 / count.sqrt())
        steps.append(float(candidates[score.argmax()]) if score.any() else 0.0)
    return sorted(steps)[len(steps) // 2]
