"""Set samples aside as unknown, whatever the reason."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.numerics.grids import Grid, corner, spatial_axes
from gsure_plugins.problem.problem import UNKNOWN, Problem, Undo


def set_aside(problem: Problem, where: Tensor, keep: bool, origin: Grid | None = None) -> tuple[Problem, Undo]:
    """Make samples unknown, with a rough guess in their place. To ``keep`` them, undoing it puts them into the image.

    ``origin`` is the pixel at which the first sample is centred, if that is not the first.
    """
    y, physics, states = problem.y, problem.physics, problem.states.masked_fill(where, UNKNOWN)

    def undo(x: Tensor) -> Tensor:
        if not (keep and physics.is_local):
            return x
        gain = physics.flat_response(y)
        values, place = y / gain.where((gain - 1).abs() > 1e-4, 1.0), where
        for axis in spatial_axes(y) if physics.factor > 1 else ():
            values, place = (part.repeat_interleave(physics.factor, axis) for part in (values, place))
        covered = x[corner(place.shape[2:], origin)]
        common = corner(covered.shape[2:])
        covered.copy_(torch.where(place[common], values[common], covered))
        return x

    return replace(problem, y=patched(y, states == UNKNOWN), states=states), undo


def patched(y: Tensor, unknown: Tensor) -> Tensor:
    """Each unknown sample at the mean of the nearest known ones in its plane."""
    shape = (-1, 1, *y.shape[-2:]) if y.ndim > 3 else (-1, 1, 1, y.shape[-1])
    weights = (~unknown).to(y.dtype).reshape(shape)
    return torch.where(unknown, _spread(y.masked_fill(unknown, 0).reshape(shape), weights).view_as(y), y)


def _spread(sums: Tensor, weights: Tensor) -> Tensor:
    """Local weighted means. Where there is no weight, they come from a grid of half the size."""
    near_sums, near_weights = (F.avg_pool2d(F.pad(part, (1,) * 4), 3, 1) for part in (sums, weights))
    means, empty = near_sums / near_weights.clamp_min(1e-30), near_weights == 0
    if max(sums.shape[2:]) <= 2 or not empty.any():
        return means
    coarse = _spread(*(F.avg_pool2d(part, 2, ceil_mode=True) for part in (sums, weights)))
    return torch.where(empty, F.interpolate(coarse, sums.shape[2:], mode="bilinear"), means)
