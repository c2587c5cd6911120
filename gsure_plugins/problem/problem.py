"""One measurement and all that is known about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.grids import spatial_axes

AT_MOST, EXACT, AT_LEAST, UNKNOWN = -1, 0, 1, 2
Undo = Callable[[Tensor], Tensor]
"""Takes a solution of a step's problem to one of the problem before it. It may change its argument."""


@dataclass(frozen=True)
class Problem:
    """A batch of measurements, with any number of spatial axes. Nothing in it is ever changed in place.

    Attributes:
        y: The measurement. A bounded sample holds its bound, and an unknown one a guess.
        physics: The thresholded operator. It carries the noise too, as deepinv's models and losses expect.
        noise: The noise's covariance.
        states: What each sample of ``y`` says of its true reading: ``EXACT``, ``AT_LEAST``, ``AT_MOST`` or
            ``UNKNOWN``.
        scale: One unit of each channel in the caller's units, ``(B or 1, C or 1)``.
        floor: What no light at all comes to in each channel, if the image is known not to go below that. It
            broadcasts to the image.
    """

    y: Tensor
    physics: Any
    noise: SensorNoise
    states: Tensor
    scale: Tensor
    floor: Tensor | None = None

    @classmethod
    def exact(cls, y: Tensor, physics: Any, noise: SensorNoise) -> "Problem":
        """A problem whose samples are all taken at face value."""
        return cls(y, physics, noise, torch.zeros_like(y, dtype=torch.int8), torch.ones(1, 1, dtype=torch.float64))

    def with_noise(self, noise: SensorNoise) -> "Problem":
        noise = noise.to(self.y.device)
        return replace(self, noise=noise, physics=self.physics.with_noise(noise))

    @property
    def typical_std(self) -> float:
        """The root mean square of the noise's standard deviation."""
        y = self.y if self.y.ndim < 5 else self.y[..., :: self.y[0, 0].numel() // 2**22 + 1, :]  # to spare memory
        return float(self.noise.averaged(y).sigma.double().square().mean().sqrt())

    @property
    def measured(self) -> tuple[int, ...]:
        """The size of the corner of ``y`` beyond which no sample is known."""
        known = self.states != UNKNOWN
        lines = (known.movedim(axis, 0).flatten(1).any(1) for axis in spatial_axes(known))
        return tuple(int(line.nonzero()[-1]) + 1 if line.any() else len(line) for line in lines)
