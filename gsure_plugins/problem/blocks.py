"""Volumes: real borders on all six faces, and blocks that bound the memory."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from gsure_plugins.numerics.grids import Grid, corner
from gsure_plugins.numerics.windows import fading_weights, pooled
from gsure_plugins.problem.borders import widened
from gsure_plugins.problem.interpolation import with_guesses
from gsure_plugins.problem.lucy import suits_lucy
from gsure_plugins.problem.problem import UNKNOWN, Problem, Undo

_MARGIN_SHARE, _LARGEST_MARGINS = 0.6, (32, 40, 40)
_LARGEST_BLOCK = 3_600_000  # voxels, with the margins
_LEAST_OVERLAP, _MOST_OVERLAP = 16, 24
SAMPLE = (40, 112, 112)


def margins(extent: Sequence[int]) -> list[int]:
    """The unknown samples to add along each axis. Haze from farther away is smooth, and a thin layer can mimic it."""
    return [min(math.ceil(_MARGIN_SHARE * (n - 1)), most) for n, most in zip(extent, _LARGEST_MARGINS, strict=True)]


def embed_volume(problem: Problem, origin: Grid | None = None) -> tuple[Problem, Undo]:
    """As `embed`. Guessing so wide a margin is slow, so where `Lucy` can do without, it is left rough."""
    physics, measured = problem.physics, problem.y.shape[2:]
    wanted = [math.ceil(n / physics.factor) for n in physics.img_size[1:]]
    grid = [max(pair) for pair in zip(_grid(measured, margins(physics.extent)), _grid(wanted, (0, 0, 0)), strict=True)]
    wider, undo = widened(problem, grid, origin)
    is_ready = suits_lucy(physics) or not (wider.states == UNKNOWN).any()
    return wider if is_ready else with_guesses(wider, measured), undo


def needs_blocks(problem: Problem) -> bool:
    physics = problem.physics
    return physics.grid == physics.img_size[1:] and _layout(problem)[0] != list(problem.y.shape[2:])


def part_of(problem: Problem, start: Sequence[int], size: Sequence[int]) -> Problem:
    """The problem of some samples alone. Its borders are real."""
    where, physics = corner(size, start), problem.physics.on_grid(*(n * problem.physics.factor for n in size))
    return replace(problem, y=problem.y[where], states=problem.states[where], physics=physics)


def block_with_margins(problem: Problem, start: Sequence[int], size: Sequence[int]) -> tuple[Problem, Undo]:
    """`part_of`, embedded under the whole kernel, which may be larger than the part."""
    part, physics = part_of(problem, start, size), problem.physics
    wider, undo = widened(part, _grid(size, margins(physics.extent)), None)
    wider = replace(wider, physics=physics.on_grid(*wider.physics.grid))
    return wider if suits_lucy(physics) else with_guesses(wider, size), undo


def most_detailed(problem: Problem) -> Problem:
    """The block of at most `SAMPLE`'s size in which the measurement varies most."""
    measured = problem.measured
    size = [min(pair) for pair in zip(SAMPLE, measured, strict=True)]
    coarse = pooled(problem.y[corner(measured)], 2)
    detail = (coarse - coarse.roll((1, 1), (-2, -1))).abs()[..., 1:, 1:]
    starts = itertools.product(*(_starts(n, side, side // 2) for n, side in zip(measured, size, strict=True)))
    halves = [max(n // 2 - 1, 1) for n in size]
    best = max(starts, key=lambda start: float(detail[corner(halves, [n // 2 for n in start])].sum()))
    return block_with_margins(problem, best, size)[0]


def solve_in_blocks(
    problem: Problem, solve: Callable[[Sequence[int], Sequence[int], int, int], tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """Blend the image and the residual that ``solve(start, size, index, count)`` gives for each overlapping block.

    The residual is only looked at, so it is kept in half the memory.
    """
    y, factor, (size, overlaps) = problem.y, problem.physics.factor, _layout(problem)
    starts = [_starts(*each) for each in zip(y.shape[2:], size, overlaps, strict=True)]
    x, residual = y.new_zeros(len(y), *problem.physics.img_size), y.new_zeros(y.shape, dtype=torch.bfloat16)
    for index, start in enumerate(itertools.product(*starts)):
        parts = solve(start, size, index, math.prod(map(len, starts)))
        for whole, part, step in zip((x, residual), parts, (factor, 1), strict=True):
            for axis, (first, firsts, side) in enumerate(zip(start, starts, size, strict=True), 2):
                weights = fading_weights([n * step for n in firsts], side * step, y)[firsts.index(first)]
                part = part * weights.view(-1, *[1] * (y.ndim - 1 - axis))
            whole[corner(part.shape[2:], [n * step for n in start])] += part
    return x, residual


def _grid(size: Sequence[int], added: Sequence[int]) -> list[int]:
    return [4 * next_fast_len(math.ceil((n + more) / 4)) if more else n for n, more in zip(size, added, strict=True)]


def _layout(problem: Problem) -> tuple[list[int], list[int]]:
    """The blocks' size and least overlap: the fewest voxels in all, in blocks that are small enough."""
    measured, added = problem.y.shape[2:], margins(problem.physics.extent)
    overlaps = [min(max(n, _LEAST_OVERLAP), _MOST_OVERLAP) for n in added]

    def sides(length: int, overlap: int) -> list[int]:
        shorter = (math.ceil((length + (count - 1) * overlap) / count) for count in range(2, length // overlap))
        return [length, *(side for side in dict.fromkeys(shorter) if side >= 3 * overlap)]

    def cost(size: Sequence[int]) -> tuple[float, int]:
        voxels = math.prod(_grid(size, added)) * problem.physics.factor**3
        count = math.prod(len(_starts(*each)) for each in zip(measured, size, overlaps, strict=True))
        return max(voxels, _LARGEST_BLOCK), count * voxels

    return list(min(itertools.product(*map(sides, measured, overlaps)), key=cost)), overlaps


def _starts(length: int, side: int, overlap: int) -> list[int]:
    gaps = math.ceil((length - side) / max(side - overlap, 1))
    return [(length - side) * index // max(gaps, 1) for index in range(gaps + 1)]
