"""Real borders: embed a measurement in a larger periodic one, so that Fourier methods apply without ringing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from deepinv.physics import Blur, Downsampling, Physics
from scipy.fft import next_fast_len
from torch import Tensor

from gsure_plugins.numerics.grids import Grid, corner, spatial_axes
from gsure_plugins.numerics.tensors import agree, fixed_probe
from gsure_plugins.physics import ThresholdedDownsampling
from gsure_plugins.problem.interpolation import with_guesses
from gsure_plugins.problem.problem import UNKNOWN, Problem, Undo

_MAX_MARGIN = 160
_BAND = 40  # kernel widths. One with zeros in its spectrum rings that far.


def embed(problem: Problem, origin: Grid | None = None) -> tuple[Problem, Undo]:
    """Add a margin of unknown samples, and guess them.

    ``origin`` is the pixel of the wanted image at which the first sample is centred, if that is not the first.
    """
    y, physics, factor, size = problem.y, problem.physics, problem.physics.factor, problem.physics.img_size[1:]
    needed = [
        max(measured + math.ceil(min(reach, _MAX_MARGIN) / factor) + 8, math.ceil(wanted / factor))
        for measured, reach, wanted in zip(y.shape[2:], physics.extent, size, strict=True)
    ]
    grid = [2 * next_fast_len(math.ceil(n / 2), real=True) for n in needed]
    wider, undo = widened(problem, grid, origin)
    is_large = min(y.shape[2:]) > 3 * _band(problem) and not (problem.states == UNKNOWN).any()
    return (_with_margin_from_bands if is_large else with_guesses)(wider, y.shape[2:]), undo


def widened(problem: Problem, grid: list[int], origin: Grid | None) -> tuple[Problem, Undo]:
    """The problem on a larger grid of samples. The new ones are unknown, and hold the nearest known value."""
    y, physics, size = problem.y, problem.physics, problem.physics.img_size[1:]
    states = problem.states.new_full((*y.shape[:2], *grid), UNKNOWN)
    states[corner(y.shape[2:])] = problem.states
    physics = physics.on_grid(*(n * physics.factor for n in grid))

    def undo(x: Tensor) -> Tensor:
        return (x.roll(origin, spatial_axes(x)) if origin and any(origin) else x)[corner(size)]

    return replace(problem, y=_nearest(y, grid), states=states, physics=physics), undo


def _band(problem: Problem) -> int:
    return _BAND * max(max(problem.physics.extent) // problem.physics.factor, 5)


def _with_margin_from_bands(problem: Problem, inside: Sequence[int]) -> Problem:
    """Only what lies near a border bears on the margin, so each axis is solved with the image's middle cut out."""
    y, physics = problem.y, problem.physics
    for axis, known in enumerate(inside, 2):
        margin = y.shape[axis] - known
        length = 2 * next_fast_len(_band(problem) + margin // 2, real=True)
        kept = torch.arange(length, device=y.device)
        kept[(length - margin) // 2 :] += y.shape[axis] - length
        part, states = y.index_select(axis, kept), problem.states.index_select(axis, kept)
        bands = replace(
            problem, y=part, states=states, physics=physics.on_grid(*(n * physics.factor for n in part.shape[2:]))
        )
        guessed = with_guesses(bands, [length - margin if a == axis else n for a, n in enumerate(inside, 2)]).y
        y.narrow(axis, known, margin).copy_(guessed.narrow(axis, length - margin, margin))
    return problem


def periodic_twin(y: Tensor, physics: Physics, img_size: Grid) -> tuple[ThresholdedDownsampling, Grid] | None:
    """For a deepinv convolution with real borders: the periodic one, and `embed`'s origin. Otherwise ``None``."""
    if not isinstance(physics, Blur | Downsampling) or physics.filter is None or len(img_size) < 3:
        return None
    factor, taps, size = getattr(physics, "factor", 1), physics.filter.shape[2:], img_size[1:]
    is_periodic = physics.padding == "circular" and not any(n % factor for n in size)
    if is_periodic or physics.padding == "constant":  # zeros beyond the borders are known, and no continuation
        return None
    periodic = ThresholdedDownsampling(img_size, physics.filter, factor, noise_model=physics.noise_model)
    origin = tuple((n - 1) // 2 * (physics.padding == "valid") for n in taps)

    # Subclasses measure in other ways, so compare on an image that is empty near its borders.
    probe = torch.zeros(len(y), *img_size, device=y.device)
    middle = probe[corner([2] * len(size), [(n - 1) // 2 for n in size])]
    middle.copy_(fixed_probe(middle.shape, probe))
    theirs, ours = physics.A(probe), periodic.A(probe.roll([-n for n in origin], spatial_axes(probe)))
    common = corner([min(pair) for pair in zip(theirs.shape[2:], ours.shape[2:], strict=True)])
    return (periodic, origin) if agree(ours[common], theirs[common]) else None


def measure_with_real_borders(x: Tensor, physics: ThresholdedDownsampling) -> Tensor:
    """``A x`` for an image that is mirrored beyond its borders, and not wrapped."""
    factor = physics.factor
    margin = math.ceil(max(physics.filter.shape[2:]) / 2 / factor)
    for axis, size in enumerate(physics.grid, 2):
        position = torch.arange(-margin * factor, size + margin * factor, device=x.device) % (2 * x.shape[axis])
        x = x.index_select(axis, torch.minimum(position, 2 * x.shape[axis] - 1 - position))
    return physics.on_grid(*x.shape[2:]).A(x)[corner(physics.measured_grid, [margin] * len(physics.grid))]


def has_real_borders(y: Tensor, physics: ThresholdedDownsampling) -> bool:
    """Whether pixels go unmeasured, or ``y`` jumps between opposite borders more than a periodic blur allows."""

    def smoothness(image: Tensor, axis: int) -> float:
        lines = image.index_select(axis, torch.arange(-2, 2, device=y.device) % image.shape[axis])
        before, across, after = lines.diff(dim=axis).square().movedim(axis, 0).flatten(1).mean(1)
        return float((before + after) / across)

    def sharpest(axis: int) -> float:
        grid = [physics.factor] * len(physics.grid)
        grid[axis - 2] *= max(physics.extent) + 64
        ramp = torch.linspace(0, 1, grid[axis - 2], device=y.device).view(-1, *[1] * (y.ndim - 1 - axis))
        return smoothness(physics.on_grid(*grid).A(ramp.expand(*y.shape[:2], *grid)), axis)

    seams = (smoothness(y, axis) < min(sharpest(axis), 2) / 3 for axis in spatial_axes(y))
    return physics.grid != physics.img_size[1:] or any(seams)


def _nearest(y: Tensor, grid: list[int]) -> Tensor:
    """Fill a periodic grid with the nearest sample of ``y``, which gives the noise there a brightness to follow."""
    for axis, size in enumerate(grid, 2):
        position, known = torch.arange(size, device=y.device), y.shape[axis]
        y = y.index_select(axis, position.clamp_max(known - 1) * (2 * position < size + known))
    return y
