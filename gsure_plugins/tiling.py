"""Run any Reconstructor on a large image, tile by tile."""

from collections.abc import Callable
from itertools import chain
from statistics import fmean

from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome, as_method
from gsure_plugins.fitting.outcome import one_of
from gsure_plugins.numerics.tensors import seeded
from gsure_plugins.problem import Plan, Problem
from gsure_plugins.problem.tiles import solve_in_tiles


class Tiled(Method):
    """Split a blur, downsampling or denoising problem into overlapping periodic ones, and blend their solutions.

    An image that fits in one tile, or any other operator, goes to ``model`` whole.

    Args:
        tile: The largest side of a tile before overlap, in restored pixels.
        overlap: What is added on each side, besides the reach of the deconvolution.
    """

    bounded_memory = True

    def __init__(self, model: Callable[..., Tensor], tile: int = 576, overlap: int = 32, seed: int = 0) -> None:
        super().__init__(as_method(model).sigma, as_method(model).threshold, seed)
        require(tile >= 16 and overlap >= 2, f"tiles need a side of 16 and an overlap of 2, not {tile} and {overlap}")
        self.model, self.tile, self.overlap = model, tile, overlap

    def plan(self) -> Plan:
        return as_method(self.model).plan()

    def solve_problem(self, problem: Problem, observer: Observer) -> Outcome:
        method, outcomes = as_method(self.model, self.seed), []

        def solve(part: Problem, observer: Observer) -> Outcome:
            with seeded(method.seed, part.y.device):
                return method.solve_problem(part, observer)

        def solve_tile(tile: Problem, done: int, count: int) -> Tensor:
            outcome = solve(tile, one_of(observer, done, count))
            outcomes.append((outcome.risk, outcome.runner, outcome.warnings))
            return outcome.image

        if not problem.physics.is_local or max(problem.physics.grid) <= self.tile:
            return solve(problem, observer)
        x = solve_in_tiles(problem, solve_tile, self.tile, self.overlap)
        risks, runners, warnings = zip(*outcomes, strict=True)
        return Outcome(x, fmean(risks), runner=runners[0], warnings=list(dict.fromkeys(chain(*warnings))))
