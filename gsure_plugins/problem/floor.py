"""The reading of no light at all, below which no restored value should go."""

from dataclasses import replace

import torch

from gsure_plugins.numerics.grids import spatial_axes
from gsure_plugins.numerics.tensors import per_sample
from gsure_plugins.numerics.windows import pooled
from gsure_plugins.problem.problem import Problem, Undo

_POOL, _DOUBT = 4, 0.25


def with_floor(problem: Problem) -> tuple[Problem, Undo]:
    """The problem with a floor, if it measures light. Undoing it removes what rounding has left below zero."""
    y = problem.y
    if y.ndim != 5 or not problem.physics.is_local:
        return (replace(problem, floor=y.new_zeros(())), _clamped) if y.min() >= 0 else (problem, lambda x: x)
    # Most of a volume is dark, so its read noise goes below zero, and its floor does much of the work.
    noise, lowest = problem.noise, pooled(y, _POOL).amin(spatial_axes(y), keepdim=True)
    std = noise.std(lowest)
    if (lowest < -std).any():
        return problem, lambda x: x
    floor = torch.zeros_like(lowest)
    if noise.gain.all():
        # The camera's offset lies just above the reading at which the photons' variance would vanish.
        sigma, gain, dark = (per_sample(level, lowest) for level in (noise.sigma, noise.gain, noise.dark))
        offset = (dark - sigma.square() / gain).minimum(lowest - std)
        floor = (offset - _DOUBT * (lowest - offset)).clamp_min(0)
    return replace(problem, floor=floor / problem.physics.flat_response(y)), _clamped


def _clamped(x: torch.Tensor) -> torch.Tensor:
    return x.clamp_min_(0)
