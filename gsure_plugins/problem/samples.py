"""Samples that are only bounded or unknown: finding them, and the one mechanism that revises them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.numerics.tensors import per_sample
from gsure_plugins.numerics.windows import local_max
from gsure_plugins.problem.lucy import Lucy, darkness, suits_lucy
from gsure_plugins.problem.problem import AT_LEAST, AT_MOST, EXACT, UNKNOWN, Problem, Undo

_PLATEAU_RADIUS = 4
_PILOT_VARIANCE = 0.08  # v of the prior v / Laplacian, as a share of the measurement's variance


def mark_clipped(problem: Problem, sides: Tensor) -> tuple[Problem, Undo]:
    """Take the samples that `clipped_sides` found as bounds.

    Wide plateaus, such as a black frame, hold no noise to clip. They come back flat, and are taken at face value
    unless they are white and blurred.
    """
    y, physics, states, plateaus = problem.y, problem.physics, problem.states.clone(), []
    reach = _PLATEAU_RADIUS * math.ceil((max(physics.extent) // physics.factor + 4) / (2 * _PLATEAU_RADIUS + 1))
    for side in (AT_MOST, AT_LEAST):
        if not (clipped := (sides == side) & (states != UNKNOWN)).any():
            continue
        # Under shot noise, a pile-up at the bottom is samples that caught no photon.
        if side == AT_LEAST and max(physics.extent) > 1:  # the blurred rim of a white area goes on rising
            states.masked_fill_(clipped, side)
        elif side == AT_LEAST or not problem.noise.gain.any():
            states.masked_fill_(clipped & ~local_max(~local_max(~clipped, _PLATEAU_RADIUS), _PLATEAU_RADIUS), side)
        if (flat := ~local_max(~clipped, reach)).any():
            level = per_sample((side * y).flatten(1).amax(1) * side, y)
            plateaus.append((flat, level / physics.flat_response(y)))

    def undo(x: Tensor) -> Tensor:
        for flat, level in plateaus:
            x = torch.where(F.interpolate(flat.byte(), x.shape[2:]).bool() & level.isfinite(), level, x)
        return x

    return replace(problem, states=states), undo


class Reviser:
    """What a problem's samples leave unexplained of a noise-free measurement ``expected``, each by its state."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.is_idle = problem, not problem.states.any()
        self.bounded, self.known = (problem.states.abs() == 1).nonzero(as_tuple=True), problem.states != UNKNOWN

    def unexplained(self, y: Tensor, expected: Tensor) -> Tensor:
        """``y - expected`` where a sample is exact, its mean where it is bounded, and zero where it is unknown."""
        return y - expected if self.is_idle else (self.declip(expected, y) - expected) * self.known

    def standardised(self, x: Tensor) -> Tensor:
        """What a solution leaves of each exact sample, in standard deviations of its noise."""
        problem, predicted = self.problem, self.problem.physics.A(x)
        std, counted = problem.noise.std(predicted), problem.states == EXACT
        if not problem.physics.is_local:
            counted &= problem.y != 0  # left out by a mask
        return torch.where(counted & (std > 0), (problem.y - predicted) / std, 0.0)

    def completed(self, expected: Tensor) -> Tensor:
        """The measurement as a risk estimate needs it: each unknown sample is ``expected`` with fresh noise."""
        return torch.where(self.known, self.declip(expected), expected + self.problem.noise.draw(expected))

    def declip(self, expected: Tensor, y: Tensor | None = None) -> Tensor:
        """The measurement, or ``y``, with each bounded sample at its mean beyond the bound."""
        y, where = self.problem.y if y is None else y, self.bounded
        if not len(where[0]):
            return y
        side, mean, spread = self.problem.states[where], expected[where], self.problem.noise.std(expected)[where]
        spread = spread.clamp_min(1e-12)
        beyond = side * (mean - self.problem.y[where]) / spread
        mills_ratio = math.sqrt(2 / math.pi) / torch.special.erfcx(-beyond / math.sqrt(2))
        return y.index_put(where, mean + side * spread * mills_ratio)


def pilot_filter(problem: Problem) -> Callable[[Tensor], Tensor]:
    """A Wiener filter that suits the problem in any units."""
    y = problem.y
    variance = float(y.var()) + 1e-20
    noise = problem.noise.averaged(y).rescaled(0.0, 1.0, 1e-3 * variance**0.5)
    bank = problem.physics.wiener([_PILOT_VARIANCE * variance], noise, y)
    return lambda measurement: bank(measurement)[:, 0]


def settled(problem: Problem) -> Tensor:
    """The measurement for a method that takes every sample as exact: bounds are revised from a Wiener estimate."""
    y, physics = problem.y, problem.physics
    if y.ndim == 5 and problem.states.any() and suits_lucy(physics):  # its unknown samples are only rough guesses
        reviser = Reviser(problem)
        dark, residual = darkness(y, physics, problem.floor), partial(reviser.unexplained, y)
        return reviser.completed(physics.A(Lucy(physics)(y, problem.noise, dark, reviser.known.to(y), residual)))
    if (problem.states.abs() == 1).any():
        reviser, pilot = Reviser(problem), pilot_filter(problem)
        for _ in range(3):
            y = reviser.declip(problem.physics.A(pilot(y)))
    return y
