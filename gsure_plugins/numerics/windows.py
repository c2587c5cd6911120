"""Windows of an image, sliding maxima and block means."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.numerics.grids import spatial_axes


def window_index(corners: Tensor, size: Sequence[int], grid: Sequence[int]) -> Tensor:
    """Where each window's samples lie in a flattened periodic grid, as ``(windows, *size)``."""
    index = corners.new_zeros(len(corners))
    for axis, (side, length) in enumerate(zip(size, grid, strict=True)):
        positions = (corners[:, axis, None] + torch.arange(side, device=corners.device)) % length
        index = index[..., None] * length + positions.view(-1, *[1] * axis, side)
    return index


def cut(image: Tensor, corners: Tensor, size: Sequence[int]) -> Tensor:
    """Windows of periodic images as one batch, window by window. ``corners`` holds the first sample of each."""
    index = window_index(corners, size, image.shape[2:])
    return image.flatten(2).index_select(2, index.flatten()).unflatten(2, index.shape).movedim(2, 0).flatten(0, 1)


def pooled(image: Tensor, side: int | Sequence[int]) -> Tensor:
    """The mean of each block of an image or a volume. Those at the far borders may be smaller."""
    sides = [side] * (image.ndim - 2) if isinstance(side, int) else side
    pool = F.avg_pool2d if image.ndim == 4 else F.avg_pool3d
    return pool(image, [min(pair) for pair in zip(sides, image.shape[2:], strict=True)], ceil_mode=True)


def local_max(image: Tensor, radius: int) -> Tensor:
    """The largest value within ``radius`` along each axis, which for a mask is its dilation. Borders do not wrap."""
    for axis in spatial_axes(image):
        covered = 0
        while (step := min(covered + 1, radius - covered, image.shape[axis] - 1 - covered)) > 0:
            previous, image, length = image, image.clone(), image.shape[axis] - step
            for start in (0, step):
                part = image.narrow(axis, start, length)
                torch.maximum(part, previous.narrow(axis, step - start, length), out=part)
            covered += step
    return image


def fading_weights(starts: Sequence[int], side: int, like: Tensor) -> list[Tensor]:
    """For overlapping windows along an axis: weights that sum to one, and fall smoothly to zero at each inner edge."""
    position = torch.arange(side, device=like.device, dtype=like.dtype) + 0.5
    total, weights = like.new_zeros(starts[-1] + side), []
    for start in starts:
        before, after = (position if start else side), (side - position if start != starts[-1] else side)
        weights.append((torch.ones_like(position) * before * after / side**2) ** 3)
        total[start : start + side] += weights[-1]
    return [weight / total[start : start + side] for start, weight in zip(starts, weights, strict=True)]
