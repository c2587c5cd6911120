"""A dark scene beside something many times brighter. One fit serves one level of noise, so it gets its own."""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.numerics.grids import corner
from gsure_plugins.numerics.tensors import per_sample
from gsure_plugins.numerics.windows import local_max
from gsure_plugins.physics import ThresholdedDownsampling
from gsure_plugins.problem.borders import measure_with_real_borders
from gsure_plugins.problem.preparation import Plan, Prepared
from gsure_plugins.problem.problem import UNKNOWN

# In units of the dark scene's own variation.
_PEAK, _BRIGHT, _CONTRAST = 1000, 60, 10
_LEAST_DETAIL = 0.004  # of a measurement's standard deviation: what a fit can resolve
_DROWNED = 3  # times the dark scene's noise


class Shadows(NamedTuple):
    """A measurement without the bright part's light, and the pixels that the first result is right for."""

    y: Tensor
    physics: ThresholdedDownsampling
    plan: Plan
    bright: Tensor


def find_shadows(y: Tensor, noise_model: torch.nn.Module, plan: Plan, prepared: Prepared, x: Tensor) -> Shadows | None:
    """For one measurement that was ``prepared`` by ``plan`` and restored to ``x``."""
    given, problem = prepared.given, prepared.problem
    if plan.literal or not plan.inspects or not given.physics.is_local or y.ndim > 4:
        return None
    if x.shape[2:] != tuple(n * given.physics.factor for n in y.shape[2:]):
        return None
    rest = problem.y[corner(y.shape[2:])]  # without the lights that were taken out
    sample = rest.flatten(2)[..., :: rest[0, 0].numel() // 50_000 + 1]
    darkest, dark = (per_sample(level, rest) for level in sample.quantile(rest.new_tensor([0.02, 0.2]), 2))
    noise = problem.noise.std(dark)
    variation, typical = noise.maximum(dark - darkest), per_sample(problem.noise.averaged(sample).sigma, rest)
    contrast, peak = rest.std((2, 3), keepdim=True), (rest.amax((2, 3), keepdim=True) - dark) / variation
    is_drowned = (peak > _PEAK) & (typical.maximum(_LEAST_DETAIL * contrast) > _DROWNED * noise) & (dark > darkest)
    # A scene that shows clearly above its noise is lost much sooner.
    is_drowned |= (peak > _BRIGHT) & (contrast > _CONTRAST * variation) & (variation > _DROWNED * noise)
    if not is_drowned.any():
        return None
    core = ((rest > dark + _BRIGHT * variation) & is_drowned).any(1, keepdim=True)
    bright = local_max(core, 2)
    if bright.float().mean() > 0.8:
        return None

    def enlarged(where: Tensor) -> Tensor:
        return F.interpolate(where.byte(), x.shape[2:]).bool()

    physics = given.physics
    physics = ThresholdedDownsampling(
        tuple(x.shape[1:]), physics.filter, physics.factor, physics.threshold, noise_model
    )
    # The glare that reaches beyond the bright part is that part's light, and must not count twice.
    level = x.flatten(2)[..., :: x[0, 0].numel() // 50_000 + 1].nanquantile(0.2, 2)[..., None, None]
    sources = (x - level).nan_to_num(0, 0, 0) * enlarged(core)
    glare = measure_with_real_borders(sources.double(), physics).to(y.dtype)
    dim = torch.where(given.states == UNKNOWN, given.y, y) - glare
    dim = dim if given.floor is None else dim.clamp_min(0)
    kept = bright.expand_as(y)
    for kind in ("missing", "masked", "overlay", "unexplained"):
        kept = kept | prepared.flagged.get(kind, False)
    return Shadows(dim, physics, replace(plan, mask=kept, trust_kernel=True), enlarged(kept))
