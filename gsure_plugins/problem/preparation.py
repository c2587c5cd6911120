"""The one preparation, which `restore`, the Reconstructors and the benchmark all go through."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from deepinv.physics import Physics, ZeroNoise
from torch import Tensor

from gsure_plugins.noise import sensor_noise
from gsure_plugins.noise.clipping import clipped_sides
from gsure_plugins.numerics.grids import corner
from gsure_plugins.physics import thresholded
from gsure_plugins.physics.convert import image_size
from gsure_plugins.physics.measured_noise import measures_pixels
from gsure_plugins.problem.borders import embed, has_real_borders, periodic_twin
from gsure_plugins.problem.channels import merge_equal_channels
from gsure_plugins.problem.kernel import fit_kernel
from gsure_plugins.problem.noise import file_floor, shown_noise, sigma_warnings
from gsure_plugins.problem.points import split_points
from gsure_plugins.problem.problem import EXACT, Problem, Undo
from gsure_plugins.problem.samples import mark_clipped
from gsure_plugins.problem.units import UnitsRule, as_given, rescale, unit_range


@dataclass(frozen=True)
class Plan:
    """What a method and its caller ask of the preparation.

    Attributes:
        units: The units that the method works in.
        threshold: For the pseudo-inverse. ``None`` keeps the operator's own.
        needs_margin: Says whether a periodic operator's measurement has real borders.
        literal: Take the borders and every sample at face value, for a method that inverts nothing.
        from_file: The measurement is a user's picture. It may be compressed, or grey stored as colour, and a level
            given for its noise may be wrong.
        rounding: The standard deviation of its rounding.
        trust_kernel: Never correct the kernel.
        threshold_by_noise: With no ``threshold``, drop what holds more noise than any error.
    """

    units: UnitsRule = as_given
    threshold: float | None = None
    needs_margin: Callable[[Tensor, Any], bool] = has_real_borders
    literal: bool = False
    from_file: bool = False
    rounding: float = 0.0
    trust_kernel: bool = True
    threshold_by_noise: bool = False


@dataclass
class Prepared:
    """A problem that is ready for a method, and the way back.

    Attributes:
        given: The problem in the caller's units and on the caller's grid, with its noise and kernel settled.
        kernel_width: The ratio that the kernel was stretched by.
    """

    problem: Problem
    given: Problem
    undos: list[Undo] = field(default_factory=list)
    kernel_width: float = 1.0
    warnings: list[str] = field(default_factory=list)

    def take(self, step: tuple[Problem, Undo]) -> None:
        self.problem, undo = step
        self.undos.append(undo)

    def undo(self, x: Tensor) -> Tensor:
        """The caller's image, from a solution of ``problem``."""
        x = x.clone()
        for undo in reversed(self.undos):
            x = undo(x)
        return x

    def residual(self, x: Tensor) -> Tensor:
        """What a solution of ``problem`` leaves of each exact sample, in standard deviations of its noise."""
        problem, predicted = self.problem, self.problem.physics.A(x)
        std, counted = problem.noise.std(predicted), problem.states == EXACT
        if not problem.physics.is_local:
            counted &= problem.y != 0  # left out by a mask
        return torch.where(counted & (std > 0), (problem.y - predicted) / std, 0.0)[corner(self.given.y.shape[2:])]


def prepare(y: Tensor, physics: Physics, plan: Plan) -> Prepared:
    """Prepare a batch of measurements under any linear operator, which is left as it is."""
    like = y.float()
    img_size = image_size(like, physics)
    operator, origin = periodic_twin(like, physics, img_size) or (physics, None)
    operator = thresholded(operator, plan.threshold, img_size)
    problem = Problem.exact(y, operator, sensor_noise(physics.noise_model, like).to(y.device))
    prepared, inverts = Prepared(problem, problem), operator.is_local and not plan.literal

    if plan.from_file and operator.is_local:
        prepared.take(merge_equal_channels(problem))
    sides = clipped_sides(prepared.problem.y) if operator.is_local else None
    _settle_noise_and_kernel(prepared, sides, plan, given=not isinstance(physics.noise_model, ZeroNoise))
    prepared.given = prepared.problem

    if inverts and sides is not None:
        prepared.take(mark_clipped(prepared.problem, sides))
    prepared.take(rescale(prepared.problem, plan.units(prepared.problem)))
    if origin is not None or (inverts and plan.needs_margin(prepared.problem.y, prepared.problem.physics)):
        prepared.take(embed(prepared.problem, origin))
    if inverts and (without_points := split_points(prepared.problem)):
        prepared.take(without_points)
        prepared.take(rescale(prepared.problem, plan.units(prepared.problem)))  # they had set its range
    return prepared


def _settle_noise_and_kernel(prepared: Prepared, sides: Tensor | None, plan: Plan, given: bool) -> None:
    problem = prepared.problem
    floor = file_floor(problem, plan.rounding) if plan.from_file else 0.0
    if plan.from_file or (not given and measures_pixels(problem.y, problem.physics)):
        if given:
            problem = problem.with_noise(problem.noise.rescaled(0.0, 1.0, floor))
        shown = shown_noise(problem, sides, floor, required=not given)
        if shown and not plan.trust_kernel and sides is not None:
            fitted, prepared.kernel_width, changes = fit_kernel(problem.with_noise(shown), sides)
            if changes:
                problem, prepared.warnings = replace(problem, physics=fitted.physics).with_noise(problem.noise), changes
                shown = shown_noise(problem, sides, floor, required=not given)
        if shown and given:
            prepared.warnings += sigma_warnings(problem, shown)
        elif shown:
            problem = problem.with_noise(shown)
    if plan.threshold_by_noise and plan.threshold is None:
        relative = problem.typical_std / float(unit_range(problem).scale.mean())
        problem = replace(problem, physics=thresholded(problem.physics, min(max(10 * relative, 0.01), 0.3)))
    prepared.problem = problem
