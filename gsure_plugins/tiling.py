"""Run any Reconstructor on a large image, tile by tile."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome, as_method
from gsure_plugins.fitting.outcome import joined, one_of
from gsure_plugins.numerics.tensors import seeded
from gsure_plugins.problem import Plan, Problem
from gsure_plugins.problem.tiles import solve_in_tiles


class Tiled(Method):
    """Split a blur, downsampling or denoising problem into overlapping periodic ones, and blend their solutions.

    An image that fits in one tile, a block of a volume, or any other operator, goes to ``model`` whole.

    Args:
        tile: The largest side of a tile before overlap, in restored pixels.
        overlap: What is added on each side, besides the reach of the deconvolution.
    """

    bounded_memory = True

    def __init__(self, model: Callable[..., Tensor], tile: int = 576, overlap: int = 32, seed: int = 0) -> None:
        super().__init__(as_method(model).sigma, as_method(model).threshold, seed)
        require(tile >= 16 and overlap >= 2, f"tiles need a side of 16 and an overlap of 2, not {tile} and {overlap}")
        self.model, self.tile, self.overlap = model, tile, overlap
        self.takes_volumes = as_method(model).takes_volumes

    def plan(self) -> Plan:
        return as_method(self.model).plan()

    def solve_problem(self, problem: Problem, observer: Observer) -> Outcome:
        method, outcomes = as_method(self.model, self.seed), []

        def solve(part: Problem, observer: Observer) -> Outcome:
            with seeded(method.seed, part.y.device):
                return method.solve_problem(part, observer)

        def solve_tile(tile: Problem, done: int, count: int) -> Tensor:
            outcome = solve(tile, one_of(observer, done, count))
            outcomes.append(replace(outcome, image=torch.empty(0), network=None))
            return outcome.image

        if not problem.physics.is_local or problem.y.ndim > 4 or max(problem.physics.grid) <= self.tile:
            return solve(problem, observer)
        return joined(solve_in_tiles(problem, solve_tile, self.tile, self.overlap), outcomes)
