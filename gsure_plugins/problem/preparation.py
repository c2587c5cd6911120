"""The one preparation, which `restore`, the Reconstructors and the benchmark all go through."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from deepinv.physics import Physics, ZeroNoise
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.noise import sensor_noise
from gsure_plugins.noise.clipping import clipped_sides
from gsure_plugins.numerics.grids import Grid, corner
from gsure_plugins.numerics.windows import local_max
from gsure_plugins.physics import thresholded
from gsure_plugins.physics.convert import image_size
from gsure_plugins.physics.measured_noise import measures_pixels
from gsure_plugins.problem.blocks import embed_volume, needs_blocks
from gsure_plugins.problem.borders import embed, has_real_borders, periodic_twin
from gsure_plugins.problem.channels import merge_equal_channels
from gsure_plugins.problem.defects import bad_lines, hot_columns, hot_pixels, impulses
from gsure_plugins.problem.floor import with_floor
from gsure_plugins.problem.interpolation import with_guesses
from gsure_plugins.problem.kernel import fit_kernel
from gsure_plugins.problem.lights import split_lights
from gsure_plugins.problem.noise import file_floor, shown_noise, sigma_warnings
from gsure_plugins.problem.overlays import no_data, overlays, padding
from gsure_plugins.problem.problem import AT_LEAST, UNKNOWN, Problem, Undo
from gsure_plugins.problem.samples import Reviser, mark_clipped
from gsure_plugins.problem.unexplained import unexplained
from gsure_plugins.problem.units import UnitsRule, as_given, rescale, unit_range
from gsure_plugins.problem.unknown import set_aside

# Each one would mislead those after it.
_FINDERS = (("missing", no_data), ("defect", impulses), ("overlay", overlays), ("defect", bad_lines))
_SMALLEST_INSPECTED = 16


@dataclass(frozen=True)
class Plan:
    """What a method and its caller ask of the preparation.

    Attributes:
        units: The units that the method works in.
        threshold: For the pseudo-inverse. ``None`` keeps the operator's own.
        needs_margin: Says whether a periodic operator's measurement has real borders.
        literal: Take the borders and every sample at face value, for a method that inverts nothing.
        inspects: Look for overlays, defects, lights and shadows.
        from_file: The measurement is a user's picture. It may be compressed, or grey stored as colour, and a level
            given for its noise may be wrong.
        rounding: The standard deviation of its rounding.
        trust_kernel: Never correct the kernel.
        threshold_by_noise: With no ``threshold``, drop what holds more noise than any error.
        mask: True for the samples to ignore. It broadcasts to the measurement.
        non_negative: The method keeps to a problem's ``floor``, which a measurement of light then gets.
    """

    units: UnitsRule = as_given
    threshold: float | None = None
    needs_margin: Callable[[Tensor, Any], bool] = has_real_borders
    literal: bool = False
    from_file: bool = False
    rounding: float = 0.0
    trust_kernel: bool = True
    threshold_by_noise: bool = False
    mask: Tensor | None = None
    non_negative: bool = False
    inspects: bool = True


@dataclass
class Prepared:
    """A problem that is ready for a method, and the way back.

    Attributes:
        given: The problem in the caller's units and on the caller's grid, with its noise and kernel settled.
        kernel_width: The ratio that the kernel was stretched by.
        flagged: Where the samples are that were not taken at face value, by their kind.
        has_lights: Some light was deconvolved apart, and took its noise along.
        in_blocks: The problem is a large volume. It has no margins or units, because each of its blocks gets its own.
        blended_residual: That of the blocks, once they are solved.
    """

    problem: Problem
    given: Problem
    undos: list[Undo] = field(default_factory=list)
    kernel_width: float = 1.0
    warnings: list[str] = field(default_factory=list)
    flagged: dict[str, Tensor] = field(default_factory=dict)
    has_lights: bool = False
    in_blocks: bool = False
    blended_residual: Tensor | None = None

    def take(self, step: tuple[Problem, Undo]) -> None:
        self.problem, undo = step
        self.undos.append(undo)

    def flag(self, kind: str, where: Tensor) -> None:
        if where.any():
            self.flagged[kind] = where | self.flagged.get(kind, False)

    def set_aside(self, kind: str, where: Tensor, origin: Grid | None = None) -> None:
        """Make samples unknown. Defects are then restored, and the others come back as they were."""
        if where.any() and not (where | (self.problem.states == UNKNOWN)).all():
            self.flag(kind, where)
            self.take(set_aside(self.problem, where, kind != "defect", origin))

    def undo(self, x: Tensor) -> Tensor:
        """The caller's image, from a solution of ``problem``."""
        x = x if self.blended_residual is not None else x.clone()  # a large volume's is not needed again
        for undo in reversed(self.undos):
            x = undo(x)
        return x

    def residual(self, x: Tensor) -> Tensor:
        """What a solution of ``problem`` leaves of each exact sample, in standard deviations of its noise."""
        if self.blended_residual is not None:
            return self.blended_residual.float()
        return Reviser(self.problem).standardised(x)[corner(self.given.y.shape[2:])]


def prepare(y: Tensor, physics: Physics, plan: Plan) -> Prepared:
    """Prepare a batch of measurements under any linear operator, which is left as it is."""
    like = y.float()
    img_size = image_size(like, physics)
    operator, origin = periodic_twin(like, physics, img_size) or (physics, None)
    operator = thresholded(operator, plan.threshold, img_size)
    problem = Problem.exact(y, operator, sensor_noise(physics.noise_model, like).to(y.device))
    prepared, inverts = Prepared(problem, problem), operator.is_local and not plan.literal

    _set_aside_missing(prepared, plan.mask, origin)
    if plan.from_file and operator.is_local:
        prepared.take(merge_equal_channels(prepared.problem))
    may_inspect = inverts and plan.inspects and len(y) == 1 and min(y.shape[-2:]) >= _SMALLEST_INSPECTED
    inspects = may_inspect and y.ndim == 4
    for kind, find in _FINDERS if inspects else ():
        prepared.set_aside(kind, find(prepared.problem), origin)
    if inverts and plan.from_file and y.ndim == 5:
        prepared.set_aside("missing", padding(prepared.problem), origin)
    sides = clipped_sides(prepared.problem.y) if operator.is_local else None
    given = not isinstance(physics.noise_model, ZeroNoise)
    _settle_noise_and_kernel(prepared, sides, plan, given)
    if may_inspect:
        prepared.set_aside("defect", (hot_pixels if inspects else hot_columns)(prepared.problem))
    if plan.non_negative:
        prepared.take(with_floor(prepared.problem))
    prepared.given = prepared.problem

    if inverts and sides is not None:
        prepared.take(mark_clipped(prepared.problem, sides))
        prepared.flag("clipped", prepared.problem.states.abs() == 1)
    if inspects:
        prepared.set_aside("unexplained", unexplained(prepared.problem), origin)
    if inspects and (without_lights := split_lights(prepared.problem)):
        prepared.take(without_lights)
        prepared.has_lights = True
    is_volume = len(img_size) == 4
    if is_volume and operator.is_local and not any(origin or ()) and needs_blocks(prepared.problem):
        prepared.in_blocks = True
        return prepared
    prepared.take(rescale(prepared.problem, plan.units(prepared.problem)))
    if origin is not None or (inverts and plan.needs_margin(prepared.problem.y, prepared.problem.physics)):
        prepared.take((embed_volume if is_volume else embed)(prepared.problem, origin))
    elif inverts and (prepared.problem.states == UNKNOWN).any():
        prepared.problem = with_guesses(prepared.problem)
    return prepared


def _set_aside_missing(prepared: Prepared, mask: Tensor | None, origin: Grid | None) -> None:
    missing = ~prepared.problem.y.isfinite()
    masked = torch.zeros_like(missing) if mask is None else mask.to(missing.device) & ~missing
    require(not (missing | masked).flatten(1).all(1).any(), "every sample is NaN, infinite or masked")
    prepared.set_aside("missing", missing, origin)
    prepared.set_aside("masked", masked, origin)


def _settle_noise_and_kernel(prepared: Prepared, sides: Tensor | None, plan: Plan, given: bool) -> None:
    problem = prepared.problem
    if sides is not None and (unknown := problem.states == UNKNOWN).any():
        # A wide patch holds no noise and no blur, and is passed over as a clipped one is.
        sides = sides.masked_fill(local_max(~local_max(~unknown, 1), 1), AT_LEAST)
    floor = file_floor(problem, plan.rounding) if plan.from_file else 0.0
    if plan.from_file or (not given and measures_pixels(problem.y, problem.physics)):
        if given:
            problem = problem.with_noise(problem.noise.rescaled(0.0, 1.0, floor))
        shown = shown_noise(problem, sides, floor, required=not given)
        if shown and not plan.trust_kernel and sides is not None:
            fitted, prepared.kernel_width, changes = fit_kernel(problem.with_noise(shown), sides)
            if fitted.physics.filter is not problem.physics.filter:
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
