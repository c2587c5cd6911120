"""The part of a problem that the default method trains on, and its running estimate."""

import math
from typing import Any

import torch
from torch import Tensor

from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.problem import Problem
from gsure_plugins.problem.samples import Reviser
from gsure_plugins.problem.windows import cut_measurements, mosaic

_MAX_PIXELS = 600**2
_WINDOWS, _WINDOW_SIDE = 16, 128


class TrainingSample:
    """All of a small image, or a mosaic of a large one's windows, so that training costs the same at any size.

    Args:
        estimate: The first estimate of the whole image.
        patches: The operator for training patches; the problem's own to train on whole images.
    """

    def __init__(self, problem: Problem, estimate: Tensor, patches: ThresholdedPhysics) -> None:
        physics = problem.physics
        self.is_whole = not physics.is_local or math.prod(physics.grid) <= _MAX_PIXELS
        if not self.is_whole:
            side = max(_WINDOW_SIDE, patches.img_size[1]) // physics.factor
            problem, estimate = mosaic(problem, estimate, side, _WINDOWS)
        self.physics, self.patches, self.revise = problem.physics, patches, Reviser(problem)
        self.y, self.estimate, self.residual = problem.y.clone(), estimate.clone(), problem.y - self.physics.A(estimate)
        self.positions = torch.tensor(self.y.shape[2:], device=self.y.device)
        self.missing_noise = self.revise.missing_noise()

    def move_towards(self, output: Tensor, share: float = 0.5) -> None:
        """Move the estimate, and revise the samples that are not exact. In place, for a CUDA graph."""
        expected = self.physics.A(self.estimate.lerp_(output, share))
        self.y.copy_(self.revise(expected))
        torch.sub(self.y, expected, out=self.residual)

    def noisy_everywhere(self) -> Tensor:
        """The measurement as a risk estimate needs it. Left in the unknown samples, this noise would pile up."""
        return self.y + self.missing_noise

    def synthetic_inputs(self) -> dict[str, Any]:
        return {"y": self.y, "x_net": self.estimate, "physics": self.patches}

    def real_inputs(self) -> dict[str, Any]:
        """As `synthetic_inputs`, with ``y`` a random patch of the real measurement."""
        inputs = self.synthetic_inputs()
        if self.patches is not self.physics:
            corner = (torch.rand(1, len(self.positions), device=self.y.device) * self.positions).long()
            inputs["y"] = cut_measurements(self.estimate, self.residual, corner, self.patches)
        return inputs
