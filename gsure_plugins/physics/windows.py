"""Windows of an image: small periodic problems cut out of a large one, and sliding maxima."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.physics.fourier import ThresholdedDownsampling


def cut(image: Tensor, corners: Tensor, size: tuple[int, ...]) -> Tensor:
    """Windows of one periodic image, as a batch. ``corners`` holds a row and a column for each."""
    rows, columns = (
        (corners[:, axis, None] + torch.arange(size[axis], device=image.device)) % image.shape[2 + axis]
        for axis in (0, 1)
    )
    return image[0][:, rows[:, :, None], columns[:, None]].transpose(0, 1)


def cut_measurements(estimate: Tensor, residual: Tensor, corners: Tensor, physics: ThresholdedDownsampling) -> Tensor:
    """Periodic measurements under the window-sized ``physics`` that equal the real one away from their edges.

    Each is A(a window of the estimate) plus that window of the residual. ``corners`` count measured pixels.
    """
    sharp = cut(estimate, corners * physics.factor, physics.grid)
    return physics.A(sharp) + cut(residual, corners, tuple(n // physics.factor for n in physics.grid))


def mosaic(image: Tensor, corners: Tensor, side: int) -> Tensor:
    """Join a square number of windows into one image."""
    count = math.isqrt(len(corners))
    windows = cut(image, corners, (side, side)).unflatten(0, (count, count))
    return windows.permute(2, 0, 3, 1, 4).reshape(1, -1, count * side, count * side)


def detailed_corners(y: Tensor, side: int, count: int) -> Tensor:
    """Corners of ``count`` windows spread over the image, more densely where it has detail."""
    detail = F.avg_pool2d(y, 4, ceil_mode=True)
    detail = (detail - detail.roll((1, 1), (2, 3))).square().mean(1, keepdim=True)
    cells = max(side // 8, 1)
    weights = F.avg_pool2d(detail, cells, ceil_mode=True)[0, 0].sqrt() + 1e-12
    cumulative = weights.flatten().cumsum(0)
    chosen = torch.searchsorted(cumulative, (torch.arange(count, device=y.device) + 0.5) / count * cumulative[-1])
    return torch.stack([chosen // weights.shape[1], chosen % weights.shape[1]], 1) * cells * 4 - side // 4


def local_max(image: Tensor, radius: int) -> Tensor:
    """The largest value within ``radius`` rows and columns, which for a mask is its dilation. Borders do not wrap."""
    for axis in (2, 3):
        covered = 0
        while (step := min(covered + 1, radius - covered, image.shape[axis] - 1 - covered)) > 0:
            previous, image, length = image, image.clone(), image.shape[axis] - step
            for start in (0, step):
                part = image.narrow(axis, start, length)
                torch.maximum(part, previous.narrow(axis, step - start, length), out=part)
            covered += step
    return image
