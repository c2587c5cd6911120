"""Periodic grids with any number of spatial axes. Those come last, after the batch and the channels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Grid = tuple[int, ...]


def to_spectrum(x: Tensor, grid: Grid) -> Tensor:
    """The half spectrum: the last axis keeps only its non-negative frequencies."""
    return torch.fft.rfftn(x, dim=tuple(range(-len(grid), 0)))


def from_spectrum(spectrum: Tensor, grid: Grid) -> Tensor:
    return torch.fft.irfftn(spectrum, grid, tuple(range(-len(grid), 0)))


def corner(grid: Sequence[int], start: Sequence[int] | None = None) -> tuple:
    """The index of ``grid`` samples, from the first or from ``start``."""
    return (..., *(slice(first, first + n) for first, n in zip(start or [0] * len(grid), grid, strict=True)))


def every(step: int, grid: Grid) -> tuple:
    """The index of every ``step``-th sample."""
    return (..., *[slice(None, None, step)] * len(grid))


def spatial_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def wrap(filter: Tensor, grid: Grid, stride: int = 1) -> Tensor:
    """Lay a ``(B, C, ...)`` filter on a grid, with its centre at the origin and its taps ``stride`` apart."""
    filter = filter[(slice(None), slice(None), *[None] * (len(grid) + 2 - filter.ndim))]
    for axis, size in enumerate(grid, 2):
        taps = filter.shape[axis]
        positions = (torch.arange(taps, device=filter.device) - taps // 2) * stride % size
        shape = (*filter.shape[:axis], size, *filter.shape[axis + 1 :])
        filter = filter.new_zeros(shape).index_add(axis, positions, filter)
    return filter


def laplacian(grid: Grid, device: torch.device) -> Tensor:
    """The float64 half spectrum of the discrete Laplacian, kept just above zero. Its inverse is our image prior."""
    total = torch.full((), 1e-4, dtype=torch.float64, device=device)
    for axis, size in enumerate(grid, 1):
        frequencies = torch.arange(size // 2 + 1 if axis == len(grid) else size, dtype=total.dtype, device=device)
        total = total[..., None] + 4 * (torch.pi / size * frequencies).sin().square()
    return total


def frequency_mean(half_spectrum: Tensor, grid: Grid) -> Tensor:
    """The mean of a symmetric spectrum over all frequencies."""
    axes, mirrored = tuple(range(-len(grid), 0)), half_spectrum[..., 1 : (grid[-1] + 1) // 2]
    return (half_spectrum.sum(axes) + mirrored.sum(axes)) / math.prod(grid)


def extent(filter: Tensor) -> Grid:
    """The sides of the centred box that holds 99% of a filter's weight."""
    sides, profiles = [], [filter.abs().movedim(axis, 0).flatten(1).sum(1) for axis in spatial_axes(filter)]
    for profile in torch.cat(profiles).cpu().split(filter.shape[2:]):
        distance, order = (torch.arange(len(profile)) - len(profile) // 2).abs().sort()
        inside = int((profile[order].cumsum(0) < 0.99 * profile.sum()).sum())
        sides.append(2 * int(distance[inside]) + 1)
    return tuple(sides)
