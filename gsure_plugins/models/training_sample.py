"""The part of a measurement that the default method trains on, and its running estimate."""

import math
from typing import Any

import torch
from torch import Tensor

from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics
from gsure_plugins.physics.clipping import declip
from gsure_plugins.physics.margin import Margin
from gsure_plugins.physics.noise import draw_noise, noise_std
from gsure_plugins.physics.wiener import wiener_bank
from gsure_plugins.physics.windows import cut_measurements, detailed_corners, mosaic

_MAX_PIXELS = 600**2
_WINDOWS, _WINDOW_SIDE = 16, 128


class TrainingSample:
    """All of a small image, or a mosaic of a large one's windows, so that training costs the same at any size.

    Args:
        sides: Where ``y`` is clipped, as `clipped_sides` gives it.
        damping: σ²/v of the first estimate.
        patches: The operator for training patches; ``physics`` itself to train on whole images.
    """

    def __init__(
        self, y: Tensor, sides: Tensor, physics: ThresholdedPhysics, damping: float, patches: ThresholdedPhysics
    ) -> None:
        estimate = wiener_bank(physics, [damping], y)(y)[:, 0]
        self.is_whole = True
        if isinstance(physics, ThresholdedDownsampling) and math.prod(physics.grid) > _MAX_PIXELS:
            side = max(_WINDOW_SIDE, patches.img_size[1]) // physics.factor
            corners = detailed_corners(y, side, _WINDOWS)
            residual, sides = mosaic(y - physics.A(estimate), corners, side), mosaic(sides, corners, side)
            estimate = mosaic(estimate, corners * physics.factor, side * physics.factor)
            physics, self.is_whole = physics.on_grid(*estimate.shape[2:]), False
            y = physics.A(estimate) + residual
        self.seen, self.sides, self.physics, self.patches = y, sides, physics, patches
        self.y, self.estimate, self.residual = y.clone(), estimate.clone(), y - physics.A(estimate)
        self.positions = torch.tensor(y.shape[2:], device=y.device)
        self.margin, self.margin_noise = None, torch.zeros_like(y)
        if isinstance(physics, ThresholdedDownsampling) and physics.measured:
            rows, columns = physics.measured
            self.margin = Margin(y[..., :rows, :columns], physics, roughness=0.02)
            self.margin_noise = draw_noise(noise_std(y, physics))
            self.margin_noise[..., :rows, :columns] = 0

    def move_towards(self, output: Tensor, share: float = 0.5) -> None:
        """Move the estimate, and revise the clipped samples and the margin. In place, for a CUDA graph."""
        expected = self.physics.A(self.estimate.lerp_(output, share))
        self.y.copy_(declip(self.seen, self.sides, expected, noise_std(expected, self.physics)))
        if self.margin is not None:
            self.y.copy_(self.margin.revise(self.y, expected))
        torch.sub(self.y, expected, out=self.residual)

    def noisy_everywhere(self) -> Tensor:
        """The measurement as a risk estimate needs it. Left in the margin, this noise would pile up."""
        return self.y + self.margin_noise

    def synthetic_inputs(self) -> dict[str, Any]:
        return {"y": self.y, "x_net": self.estimate, "physics": self.patches}

    def real_inputs(self) -> dict[str, Any]:
        """As `synthetic_inputs`, with ``y`` a random patch of the real measurement."""
        inputs = self.synthetic_inputs()
        if isinstance(self.patches, ThresholdedDownsampling):
            corner = (torch.rand(1, 2, device=self.y.device) * self.positions).long()
            inputs["y"] = cut_measurements(self.estimate, self.residual, corner, self.patches)
        return inputs
