"""Guess unknown samples from the known ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gsure_plugins.numerics.grids import Grid, corner, from_spectrum, spatial_axes, to_spectrum
from gsure_plugins.numerics.solver import conjugate_gradients
from gsure_plugins.numerics.windows import local_max
from gsure_plugins.problem.problem import EXACT, UNKNOWN, Problem

_MAX_ITERATIONS, _TOLERANCE = 500, 0.1  # in units of one sample's noise variance
_SAMPLES_AT_ONCE = 2**21
_ROUGHNESS, _BAND = 0.08, 4


def with_guesses(problem: Problem, inside: Sequence[int] | None = None) -> Problem:
    """Unknown samples at their conditional mean under a smooth prior, with noise. Beyond ``inside`` lies a margin."""
    y, physics, states = problem.y, problem.physics, problem.states.clone()
    unknown, noise, image = states == UNKNOWN, problem.noise.draw(y), corner(inside or y.shape[2:])
    # Taking the fresh noise from the known samples first lets correlated noise run on across their edge.
    quiet = y - noise
    if unknown[image].any():
        # Deep in a hole, the rough guess stands. It cannot affect a known sample, and would be slow to settle.
        deep = ~local_max(~unknown[image], max(physics.extent) // physics.factor + _BAND)
        states[image].masked_fill_(deep, EXACT)
    guesses = Interpolator(replace(problem, states=states), _ROUGHNESS)(quiet).add_(noise)
    return replace(problem, y=torch.where(unknown, guesses, y))


class Interpolator:
    """The unknown samples' conditional mean, if the image has the spectrum v / Laplacian.

    It minimises a stationary Gaussian's energy by conjugate gradients in float64. A margin is one slab along each
    axis. Each slab alone is solved exactly, which leaves only their crossings, and any holes, to iterate on.

    Args:
        roughness: v, as a share of the measurement's variance.
    """

    def __init__(self, problem: Problem, roughness: float) -> None:
        y, self.measured, self.unknown = problem.y, problem.measured, problem.states == UNKNOWN
        self.grid = tuple(y.shape[2:])
        seen = y[corner(self.measured)]
        variance = seen.var(spatial_axes(y), keepdim=True).mean(1, keepdim=True).double()
        noise = problem.noise.averaged(seen).power(y.shape[1], self.grid)
        levels = noise.flatten(2).mean(2)
        if (levels.amax(1) <= 4 * levels.amin(1)).all():  # near enough to share one factorisation
            noise = noise.mean(1, keepdim=True)
        self.precision = 1 / (roughness * variance * problem.physics.scene_spectrum() + noise + 1e-7 * variance + 1e-30)
        stencil = from_spectrum(self.precision, self.grid)
        self.slabs = {
            axis: _slab_solver(stencil.movedim(axis, 2), full - known)
            for axis, (full, known) in enumerate(zip(self.grid, self.measured, strict=True), 2)
            if full > known
        }
        holes = self.unknown[corner(self.measured)]
        self.holes = holes / stencil[corner([1] * len(self.grid))] if holes.any() else None

    def __call__(self, y: Tensor) -> Tensor:
        """Fill in the unknown samples of ``y``, in place."""
        step = max(_SAMPLES_AT_ONCE // y[:, 0].numel(), 1)
        for first in range(0, y.shape[1], step):
            self._fill(y, slice(first, first + step))
        return y

    def _fill(self, y: Tensor, channels: slice) -> None:
        y, unknown, precision = y[:, channels], self.unknown[:, channels], _own(self.precision, channels)
        axes = spatial_axes(y)
        total = y.masked_fill(unknown, 0).sum(axes, keepdim=True, dtype=torch.float64)
        mean = total / (~unknown).sum(axes, keepdim=True).clamp_min(1)

        def pull(image: Tensor) -> Tensor:
            return from_spectrum(to_spectrum(image, self.grid).mul_(precision), self.grid).mul_(unknown)

        def precondition(residual: Tensor) -> Tensor:
            step = torch.zeros_like(residual)
            if self.holes is not None:
                step[corner(self.measured)] = residual[corner(self.measured)] * self.holes[:, channels]
            for axis, solve in self.slabs.items():
                start = self.measured[axis - 2]
                step.movedim(axis, 2)[:, :, start:] += solve(residual.movedim(axis, 2)[:, :, start:], channels)
            return step

        target = pull((mean - y).masked_fill_(unknown, 0))
        guess = conjugate_gradients(pull, target, precondition, len(axes), _MAX_ITERATIONS, _TOLERANCE)
        y.copy_(torch.where(unknown, guess.add_(mean).to(y.dtype), y))


def _own(values: Tensor, channels: slice) -> Tensor:
    return values if values.shape[1] == 1 else values[:, channels]


def _slab_solver(stencil: Tensor, rows: int) -> Callable[[Tensor, slice], Tensor]:
    """Invert the stencil on a slab across the first spatial axis: one small Toeplitz system for each frequency."""
    across: Grid = tuple(stencil.shape[3:])
    lags = torch.arange(rows, device=stencil.device)
    spectra = to_spectrum(stencil[:, :, torch.arange(1 - rows, rows, device=stencil.device)], across).movedim(2, -1)
    inverse = torch.linalg.inv(spectra[..., lags[:, None] - lags + rows - 1])

    def solve(slab: Tensor, channels: slice) -> Tensor:
        spectrum = to_spectrum(slab, across).movedim(2, -1)
        if inverse.shape[1] == 1:  # the channels are then columns of one product
            solved = (inverse[:, 0] @ spectrum.movedim(1, -1)).movedim(-1, 1)
        else:
            solved = (inverse[:, channels] @ spectrum[..., None])[..., 0]
        return from_spectrum(solved.movedim(-1, 2), across)

    return solve
