"""Settle a problem's noise: as given, or estimated, and never below what the file itself has added."""

import math

from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.noise.jpeg import jpeg_noise
from gsure_plugins.physics.measured_noise import estimate_noise
from gsure_plugins.problem.problem import Problem

_TOO_HIGH = 1.6  # times the estimate


def file_floor(problem: Problem, rounding: float) -> float:
    """The white noise that rounding and JPEG compression amount to."""
    return max(rounding, *map(jpeg_noise, problem.y)) if problem.physics.is_local else rounding


def shown_noise(problem: Problem, sides: Tensor | None, floor: float, required: bool) -> SensorNoise | None:
    """The estimate. Unless it is ``required``, it is made only where it is good enough to check a given level by."""
    if required or (problem.physics.is_local and min(problem.y.shape[-2:]) >= 32):
        return estimate_noise(problem.y, problem.physics, floor=floor, sides=sides)
    return None


def sigma_warnings(problem: Problem, shown: SensorNoise) -> list[str]:
    ratio = problem.typical_std / (problem.with_noise(shown).typical_std or math.inf)
    if ratio > _TOO_HIGH:
        return [f"sigma looks too high: it is {ratio:.1f} times the noise level that the image shows"]
    return []
