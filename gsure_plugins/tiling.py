"""Run any Reconstructor on a large image, tile by tile."""

from collections.abc import Callable
from itertools import chain
from statistics import fmean

from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome, Progress, solve
from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics
from gsure_plugins.physics.tiles import Tiles


class Tiled(Method):
    """Split a blur, downsampling or denoising problem into overlapping periodic ones, and blend their solutions.

    An image that fits in one tile, or any other operator, goes to ``model`` whole.

    Args:
        tile: The largest side of a tile before overlap, in restored pixels.
        overlap: What is added on each side, besides the reach of the deconvolution.
    """

    bounded_memory = True

    def __init__(self, model: Callable[..., Tensor], tile: int = 576, overlap: int = 32, seed: int = 0) -> None:
        super().__init__(seed=seed)
        require(tile >= 16 and overlap >= 2, f"tiles need a side of 16 and an overlap of 2, not {tile} and {overlap}")
        self.model, self.tile, self.overlap = model, tile, overlap

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        if not isinstance(physics, ThresholdedDownsampling) or max(physics.grid) <= self.tile:
            return solve(self.model, y, physics, observer)
        tiles, outcomes = Tiles(y, physics, self.tile, self.overlap), []

        def restore(measurement: Tensor, done: int) -> Tensor:
            def relay(progress: Progress) -> None:
                observer(Progress(done * progress.steps + progress.step, len(tiles.corners) * progress.steps))

            outcome = solve(self.model, measurement, tiles.physics, relay)
            outcomes.append((outcome.risk, outcome.runner, outcome.warnings))
            return outcome.image

        x = tiles.blend(restore)
        risks, runners, warnings = zip(*outcomes, strict=True)
        return Outcome(x, fmean(risks), runner=runners[0], warnings=list(dict.fromkeys(chain(*warnings))))
