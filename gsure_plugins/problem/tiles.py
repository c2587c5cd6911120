"""The one tile driver: solve a large convolution problem as overlapping periodic ones, and blend their solutions."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from gsure_plugins.numerics.grids import extent
from gsure_plugins.numerics.windows import cut, window_index
from gsure_plugins.problem.problem import Problem
from gsure_plugins.problem.samples import pilot_filter
from gsure_plugins.problem.windows import cut_measurements

_MAX_REACH = 128


def solve_in_tiles(problem: Problem, solve: Callable[[Problem, int, int], Tensor], side: int, overlap: int) -> Tensor:
    """Call ``solve(tile, index, count)`` for each of the equal tiles that cover the problem, and join the results.

    Args:
        side: The largest side of a tile before overlap, in restored pixels.
        overlap: What is added on each side, besides the reach of the deconvolution.
    """
    y, factor = problem.y, problem.physics.factor
    halo = _aligned((overlap + min(_reach(problem), _MAX_REACH)) / factor)
    cores = [_aligned(n / math.ceil(n * factor / side)) for n in y.shape[2:]]
    physics = problem.physics.on_grid(*(2 * next_fast_len(-(-core // 2) + halo) * factor for core in cores))
    starts = (range(-halo, n - halo, core) for n, core in zip(y.shape[2:], cores, strict=True))
    corners = torch.tensor(list(itertools.product(*starts)), device=y.device)
    fades = (
        _fade(length, halo * factor, core * factor, overlap, y)
        for length, core in zip(physics.grid, cores, strict=True)
    )
    weight = reduce(lambda product, fade: product[..., None] * fade, fades)

    estimate = pilot_filter(problem)(y)
    residual = y - problem.physics.A(estimate)
    x, coverage = estimate.new_zeros(estimate.shape), estimate.new_zeros(estimate.shape[2:])
    for index, corner in enumerate(corners[:, None]):
        seen, states = (
            cut_measurements(estimate, residual, corner, physics),
            cut(problem.states, corner, physics.measured_grid),
        )
        restored = solve(replace(problem, y=seen, states=states, physics=physics), index, len(corners))
        where = window_index(corner * factor, physics.grid, x.shape[2:]).flatten()
        coverage.view(-1).index_add_(0, where, weight.flatten())
        x.flatten(2).index_add_(2, where, (restored * weight).flatten(2))
    return x.div_(coverage)


def _aligned(length: float) -> int:
    """Round up, so that a strided network meets each pixel at the same phase in every tile."""
    return 4 * math.ceil(length / 4)


def _reach(problem: Problem) -> int:
    """How far one sample's influence on the Wiener estimate goes. A kernel with zeros rings far beyond its width."""
    factor = problem.physics.factor
    cells = [min(4 * _MAX_REACH // factor, 2 * n) for n in problem.y.shape[2:]]
    impulse = problem.y.new_zeros(*problem.y.shape[:2], *cells)
    impulse[(..., *(n // 2 for n in cells))] = 1
    response = pilot_filter(replace(problem, physics=problem.physics.on_grid(*(n * factor for n in cells))))(impulse)
    return max(*extent(response.square()), *problem.physics.extent) // 2


def _fade(length: int, start: int, core: int, width: int, like: Tensor) -> Tensor:
    """Weights that cross one half at each edge of the tile's core."""
    position = torch.arange(length, device=like.device) + 0.5 - start
    return (torch.minimum(position, core - position) / width + 0.5).clamp(0, 1)
