"""The deconvolution that microscopists and astronomers know."""

import copy

import torch
from deepinv.optim import MLEM, PoissonLikelihood
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome
from gsure_plugins.noise import Level
from gsure_plugins.numerics.grids import spatial_axes
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.problem import Plan, Problem
from gsure_plugins.problem.units import Units


class RichardsonLucy(Method):
    """DeepInverse's MLEM from a flat image, with no regularisation. Negative samples and weights count as zero.

    For a plain comparison, it gets real borders and a guess at missing samples, but nothing is found or taken apart.
    """

    bounded_memory = takes_volumes = True

    def __init__(self, iterations: int = 30, sigma: Level | None = None, seed: int = 0) -> None:
        super().__init__(sigma, None, seed)
        require(
            isinstance(iterations, int) and iterations >= 1,
            f"iterations must be a whole number from 1 up, not {iterations!r}",
        )
        self.iterations = iterations

    def plan(self) -> Plan:
        return Plan(units=_peak_of_one, needs_margin=self.needs_margin, inspects=False)

    @torch.no_grad()
    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        if physics.is_local and physics.filter.min() < 0:  # a negative prediction would make it diverge
            positive, physics = physics.filter.clamp_min(0), copy.deepcopy(physics)
            physics.update(filter=positive * physics.flat_response(y) / positive.sum(spatial_axes(y), keepdim=True))
        flat = y.new_ones(len(y), *physics.img_size)
        mlem = MLEM(PoissonLikelihood(), eps=1e-12, max_iter=self.iterations)
        return Outcome(mlem(y.clamp_min(0), physics, init=flat).clamp_min(0))


def _peak_of_one(problem: Problem) -> Units:
    peak = problem.y.flatten(1).abs().amax(1, keepdim=True).double().cpu()
    return Units(torch.zeros_like(peak), peak.where(peak > 0, 1.0))
