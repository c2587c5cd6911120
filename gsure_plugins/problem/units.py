"""The one rescaling: from the caller's units to those that a method works in."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.numerics.tensors import per_sample
from gsure_plugins.problem.channels import channel_groups, select_channels
from gsure_plugins.problem.problem import Problem, Undo

CONTRAST = 0.24
_DIM = 0.5  # of the strongest channel's contrast. The colours of a photograph rarely differ by as much.


class Units(NamedTuple):
    """The method solves for ``(x - level) / scale``. Both are float64, and ``(B or 1, C or 1)``."""

    level: Tensor
    scale: Tensor


UnitsRule = Callable[[Problem], Units]


def as_given(problem: Problem) -> Units:
    return Units(*torch.tensor([0.0, 1.0], dtype=torch.float64).view(2, 1, 1))


def unit_range(problem: Problem) -> Units:
    """About 0–1, as networks with a sigmoid and denoisers assume. What fills a fair part of that stays as it is."""
    y = problem.y
    low, high = (extreme.double().cpu() for extreme in y.flatten(1).aminmax(dim=1, keepdim=True))
    require((high - low).isfinite().all(), "the image's values are too large")
    # Averaging keeps noise from counting as range.
    smooth = F.avg_pool2d(y.reshape(len(y), -1, *y.shape[-2:]), 4, ceil_mode=True).flatten(1).cpu()
    inside = (smooth.amin(1, keepdim=True) > -0.1) & (smooth.amax(1, keepdim=True) < 1.1)
    largest = high.maximum(-low)
    kept = (inside & (largest < 3) & (high - low > 0.25)) | (largest == 0)
    shifted = (low < high) & problem.physics.is_local
    scale = torch.where(shifted, (high - low) / 0.8, largest)
    return Units(torch.where(shifted & ~kept, low - 0.1 * scale, 0.0), torch.where(kept, 1.0, scale))


def standard(problem: Problem) -> Units:
    """Zero mean and a fixed contrast. Where the operator keeps channels apart, a dim one is raised to the rest."""
    y, physics = problem.y, problem.physics
    if y.ndim == 5 and len(groups := channel_groups(problem)) > 1:  # a volume's channels are restored apart
        each = [standard(select_channels(problem, group)) for [group] in groups]
        return Units(*(torch.cat(parts, 1) for parts in zip(*each, strict=True)))
    flat = physics.flat_response(y)

    def mean(values: Tensor) -> Tensor:
        rows = values.flatten(2) if physics.is_local else values.flatten(1)[:, None]
        return rows.mean(2, dtype=torch.float64)

    power = mean(flat.square())
    level = torch.where(power > 1e-12, mean(y * flat) / power, 0.0)
    centred = y - per_sample(level, y) * flat
    size = centred.abs().max().clamp_min(1e-30)  # squares of very small or large units would leave float32's range
    contrast = physics.contrast(centred.div_(size)).double() * size
    least = 1e-6 * level.abs().amax(1, keepdim=True).maximum(1e3 * problem.noise.sigma.min())  # for a blank image
    contrast = contrast.maximum(least).clamp_min(1e-30)
    share = contrast / contrast.amax(1, keepdim=True)
    shrink = torch.where((share < _DIM) & (share > 1e-9), share, 1.0)  # a blank channel has nothing to raise
    scale = shrink * (contrast / shrink).square().mean(1, keepdim=True).sqrt() / CONTRAST
    require(scale.isfinite().all(), "the image's values are too large")
    return Units(level.cpu(), scale.cpu())


def rescale(problem: Problem, units: Units) -> tuple[Problem, Undo]:
    """The float32 problem for ``(x - level) / scale``. Undoing it returns to the measurement's own precision."""
    y, dtype = problem.y, problem.y.dtype
    if problem.floor is not None:
        like = y.new_empty([1] * (1 + len(problem.physics.img_size)))
        floor = (problem.floor - per_sample(units.level, like)) / per_sample(units.scale, like)
        problem = replace(problem, floor=floor.float())
    if not units.level.any() and (units.scale == 1).all():
        return replace(problem, y=y.float()), lambda x: x.to(dtype)
    flat = problem.physics.flat_response(y)
    rescaled = (y - per_sample(units.level, y) * flat).div_(per_sample(units.scale, y)).float()
    gain = flat.flatten(2).mean(2) if problem.physics.is_local else flat.flatten(1).mean(1, keepdim=True)
    noise = problem.noise.rescaled(units.level * gain.cpu(), units.scale)

    def undo(x: Tensor) -> Tensor:
        x = x.to(dtype)
        return x.mul_(per_sample(units.scale, x)).add_(per_sample(units.level, x))

    return replace(problem, y=rescaled, scale=problem.scale * units.scale).with_noise(noise), undo
