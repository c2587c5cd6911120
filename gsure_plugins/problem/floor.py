"""The reading of no light at all, below which no restored value should go."""

from dataclasses import replace

import torch

from gsure_plugins.numerics.grids import spatial_axes
from gsure_plugins.numerics.tensors import per_sample
from gsure_plugins.numerics.windows import pooled
from gsure_plugins.problem.lucy import suits_lucy
from gsure_plugins.problem.problem import Problem, Undo

_POOL, _DOUBT, _HAZE, _DEEPEST = 4, 0.25, 1.0, 10.0


def with_floor(problem: Problem) -> tuple[Problem, Undo]:
    """The problem with a floor, if it measures light. Undoing it removes what rounding has left below zero."""
    y = problem.y
    if y.ndim != 5 or not problem.physics.is_local:
        return (replace(problem, floor=y.new_zeros(())), _clamped) if y.min() >= 0 else (problem, lambda x: x)
    # Most of a volume is dark, so its read noise goes below zero, and its floor does much of the work.
    noise, coarse, axes = problem.noise, pooled(y, _POOL), spatial_axes(y)
    lowest, mean, highest = (reduce(coarse, axes, keepdim=True) for reduce in (torch.amin, torch.mean, torch.amax))
    std = noise.std(lowest)
    if (lowest < -std).any():
        return problem, lambda x: x
    if not suits_lucy(problem.physics):
        return replace(problem, floor=torch.zeros_like(lowest)), _clamped
    # Haze lifts even the darkest part above the offset, by about as much as the mean lies above that part. Dark
    # objects on a bright ground may go far deeper.
    near, far = (lowest - std - depth * (mean - lowest) for depth in (_HAZE, _DEEPEST))
    floor = torch.where(highest - mean > mean - lowest, near, far)
    # Photon noise tells more: the offset lies just above the reading at which its variance would vanish.
    sigma, gain, dark = (per_sample(level, lowest) for level in (noise.sigma, noise.gain, noise.dark))
    offset = (dark - sigma.square() / gain).minimum(lowest - std)
    floor = torch.where(gain > 0, (offset - _DOUBT * (lowest - offset)).maximum(far), floor).clamp_min(0)
    return replace(problem, floor=floor / problem.physics.flat_response(y)), _clamped


def _clamped(x: torch.Tensor) -> torch.Tensor:
    return x.clamp_min_(0)
