"""The part of a problem that the default method adapts to, and its running estimate."""

import math
from typing import Any

import torch
from torch import Tensor

from gsure_plugins.models.self_trained.refiner import Evidence, Refiner
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.problem import Problem
from gsure_plugins.problem.blocks import SAMPLE, most_detailed
from gsure_plugins.problem.lucy import suits_lucy
from gsure_plugins.problem.samples import Reviser, pilot_filter, settled
from gsure_plugins.problem.windows import cut_measurements, mosaic

_MAX_PIXELS = 600**2
_WINDOWS, _WINDOW_SIDE = 16, 128
_PATCH, _LARGEST_PATCH = 64, 96
_VOLUME_PATCH = (24, 48, 48)


class TrainingSample:
    """All of a small image, or a large one's most detailed parts, so that adapting costs the same at any size.

    Attributes:
        patches: The operator for training patches. It is the problem's own if that trains on whole images.
    """

    def __init__(self, problem: Problem) -> None:
        physics = problem.physics
        self.patches = _patch_operator(physics) if physics.is_local else physics
        is_volume = len(physics.img_size) == 4
        largest = 3 * math.prod(SAMPLE) if is_volume else _MAX_PIXELS
        self.is_whole = not physics.is_local or math.prod(physics.grid) <= largest
        if not self.is_whole and is_volume:
            problem = most_detailed(problem)
        elif not self.is_whole:
            side = max(_WINDOW_SIDE, self.patches.img_size[1]) // physics.factor
            problem, _ = mosaic(problem, pilot_filter(problem)(problem.y), side, _WINDOWS)
        self.physics, self.scale, self.revise = problem.physics, problem.scale, Reviser(problem)
        self.y = measurement_of(problem).clone()
        self.estimate, self.residual = self.y.new_zeros(len(self.y), *self.physics.img_size), self.y.clone()
        self.positions, self.seed = torch.tensor(self.y.shape[2:], device=self.y.device), int(torch.randint(2**62, ()))

    def move_towards(self, output: Tensor, share: float = 0.5) -> None:
        """Move the estimate, and revise the bounded samples. In place, for a CUDA graph."""
        expected = self.physics.A(self.estimate.lerp_(output, share))
        self.residual.copy_(self.revise.unexplained(self.y, expected))
        self.y.copy_(self.revise.declip(expected))

    def restored_by(self, model: Refiner, member: int = 0, y: Tensor | None = None) -> Tensor:
        y = self.y if y is None else y
        return model.average(y, self.physics, [member], Evidence.of(y, self.revise))

    def synthetic_inputs(self) -> dict[str, Any]:
        return {"y": self.y, "x_net": self.estimate, "physics": self.patches}

    def real_inputs(self) -> dict[str, Any]:
        """As `synthetic_inputs`, with ``y`` a random patch of the real measurement."""
        inputs = self.synthetic_inputs()
        if self.patches is not self.physics:
            corner = (torch.rand(1, len(self.positions), device=self.y.device) * self.positions).long()
            inputs["y"] = cut_measurements(self.estimate, self.residual, corner, self.patches)
        return inputs


def measurement_of(problem: Problem) -> Tensor:
    """With its bounded samples revised, unless `Lucy` will do that."""
    return problem.y if problem.y.ndim == 5 and suits_lucy(problem.physics) else settled(problem)


def _patch_operator(physics: Any) -> ThresholdedPhysics:
    if len(physics.grid) == 3:
        return physics.on_grid(*(n * physics.factor for n in _VOLUME_PATCH))
    side = max(_PATCH, 12 * physics.factor, min(2 * max(physics.extent), _LARGEST_PATCH))
    period = math.lcm(physics.factor, 4)
    side = max(round(side / period), 1) * period
    return physics.on_grid(side, side)
