"""Run any Reconstructor on a large image, tile by tile."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome, Progress, solve
from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics
from gsure_plugins.physics.borders import kernel_extent
from gsure_plugins.physics.noise import typical_std
from gsure_plugins.physics.wiener import wiener_bank
from gsure_plugins.physics.windows import cut_measurements


class Tiled(Method):
    """Split a blur, downsampling or denoising problem into overlapping periodic ones, and blend their solutions.

    An image that fits in one tile, or any other operator, goes to ``model`` whole.

    Args:
        tile: The largest side of a tile before overlap, in restored pixels.
        overlap: What is added on each side, besides half the kernel.
    """

    bounded_memory = True

    def __init__(self, model: Callable[..., Tensor], tile: int = 576, overlap: int = 32, seed: int = 0) -> None:
        super().__init__(seed=seed)
        require(tile >= 16 and overlap >= 2, f"tiles need a side of 16 and an overlap of 2, not {tile} and {overlap}")
        self.model, self.tile, self.overlap = model, tile, overlap

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        if not isinstance(physics, ThresholdedDownsampling) or max(physics.grid) <= self.tile:
            return solve(self.model, y, physics, observer)
        factor = physics.factor
        halo = math.ceil((self.overlap + min(max(kernel_extent(physics.filter)) // 2, 128)) / factor)
        cores = [math.ceil(n / math.ceil(n * factor / self.tile)) for n in y.shape[2:]]
        tile = physics.on_grid(*((core + 2 * halo) * factor for core in cores))
        damping = (typical_std(y, physics) ** 2 + 1e-6 * float(y.var())) / (0.08 * float(y.var()) + 1e-20) + 1e-12
        estimate = wiener_bank(physics, [damping], y)(y)[:, 0]
        residual = y - physics.A(estimate)
        fades = [_fade(side, halo * factor, self.overlap, y) for side in tile.grid]
        weight = fades[0][:, None] * fades[1]

        x, coverage = torch.zeros_like(estimate), torch.zeros_like(estimate[0, 0])
        corners = list(itertools.product(*(range(-halo, n - halo, c) for n, c in zip(y.shape[2:], cores, strict=True))))
        outcomes = []
        for done, corner in enumerate(corners):

            def relay(progress: Progress, done: int = done) -> None:
                observer(Progress(done * progress.steps + progress.step, len(corners) * progress.steps))

            measurement = cut_measurements(estimate, residual, torch.tensor([corner], device=y.device), tile)
            outcome = solve(self.model, measurement, tile, relay)
            rows, columns = (
                (start * factor + torch.arange(side, device=y.device)) % size
                for start, side, size in zip(corner, tile.grid, physics.grid, strict=True)
            )
            coverage.index_put_((rows[:, None], columns), weight, accumulate=True)
            x[0].permute(1, 2, 0).index_put_(
                (rows[:, None], columns), (outcome.image[0] * weight).permute(1, 2, 0), True
            )
            outcomes.append((outcome.risk, outcome.warnings))
        risk = sum(risk for risk, _ in outcomes) / len(outcomes)
        messages = list(dict.fromkeys(message for _, messages in outcomes for message in messages))
        return Outcome(x / coverage, risk, runner=outcome.runner, warnings=messages)


def _fade(side: int, halo: int, width: int, like: Tensor) -> Tensor:
    """Weights that cross one half at the edge of the tile's core."""
    position = torch.arange(side, device=like.device) + 0.5
    return ((torch.minimum(position, side - position) - halo) / width + 0.5).clamp(0, 1)
