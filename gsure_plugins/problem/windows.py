"""Small periodic problems cut out of a large one."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.numerics.windows import cut
from gsure_plugins.physics import ThresholdedDownsampling
from gsure_plugins.problem.problem import Problem


def cut_measurements(estimate: Tensor, residual: Tensor, corners: Tensor, physics: ThresholdedDownsampling) -> Tensor:
    """Periodic measurements under the window-sized ``physics`` that equal the real one away from their edges.

    Each is A(a window of the estimate) plus that window of the residual. ``corners`` count measured pixels.
    """
    sharp = cut(estimate, corners * physics.factor, physics.grid)
    return physics.A(sharp) + cut(residual, corners, physics.measured_grid)


def mosaic(problem: Problem, estimate: Tensor, side: int, count: int) -> tuple[Problem, Tensor]:
    """Join a square number of one 2-D problem's windows, most of them detailed ones, and those of its estimate."""
    y, physics, across = problem.y, problem.physics, math.isqrt(count)
    corners = detailed_corners(y, side, count)

    def joined(image: Tensor, factor: int = 1) -> Tensor:
        windows = cut(image, corners * factor, (side * factor,) * 2).unflatten(0, (across, across))
        return windows.permute(2, 0, 3, 1, 4).reshape(1, -1, *(across * side * factor,) * 2)

    residual, estimate = joined(y - physics.A(estimate)), joined(estimate, physics.factor)
    physics = physics.on_grid(*estimate.shape[2:])
    return replace(problem, y=physics.A(estimate) + residual, states=joined(problem.states), physics=physics), estimate


def detailed_corners(y: Tensor, side: int, count: int) -> Tensor:
    """Corners of ``count`` windows spread over the image, more densely where it has detail."""
    detail = F.avg_pool2d(y, 4, ceil_mode=True)
    detail = (detail - detail.roll((1, 1), (2, 3))).square().mean(1, keepdim=True)
    cells = max(side // 8, 1)
    weights = F.avg_pool2d(detail, cells, ceil_mode=True)[0, 0].sqrt() + 1e-12
    cumulative = weights.flatten().cumsum(0)
    chosen = torch.searchsorted(cumulative, (torch.arange(count, device=y.device) + 0.5) / count * cumulative[-1])
    return torch.stack([chosen // weights.shape[1], chosen % weights.shape[1]], 1) * cells * 4 - side // 4
