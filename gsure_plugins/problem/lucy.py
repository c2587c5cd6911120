"""A volume's first estimate. Light is never negative, which fills in much of what a microscope does not pass."""

from collections.abc import Callable

import torch
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.grids import spatial_axes
from gsure_plugins.physics import ThresholdedPhysics

_ITERATIONS = 24  # with momentum, about as far as 150 plain ones go
_LARGEST_FACTOR = 4.0


def suits_lucy(physics: ThresholdedPhysics) -> bool:
    """Whether it is a convolution that mostly gathers light."""
    if not physics.is_local:
        return False
    weights = physics.filter.flatten(2)
    return bool((weights.sum(2) > 0.5 * weights.abs().sum(2)).all())


def darkness(y: Tensor, physics: ThresholdedPhysics, floor: Tensor | None) -> Tensor:
    """The level that light is counted from: the floor, or else the lowest sample."""
    return y.amin(spatial_axes(y), keepdim=True) / physics.flat_response(y) if floor is None else floor


@torch.no_grad()
def lucy_estimate(
    y: Tensor,
    physics: ThresholdedPhysics,
    noise: SensorNoise,
    dark: Tensor,
    known: Tensor,
    residual: Callable[[Tensor], Tensor],
) -> Tensor:
    """Richardson-Lucy above ``dark``, with Nesterov's momentum on the logarithm.

    Only the ``known`` samples count, so the borders are free. ``residual`` maps a noise-free measurement to what it
    leaves unexplained.
    """
    axes, gain = spatial_axes(y), physics.flat_response(y)
    offset = dark * gain
    mean = (((y - offset) * known).sum(axes, keepdim=True) / known.sum(axes, keepdim=True).clamp_min(1)).clamp_min(0)
    # Without it, read noise over no light at all would weigh without bound.
    softening = noise.std(offset.expand_as(mean)) + 0.1 * noise.std(mean + offset) + 1e-3 * mean + 1e-12
    reach = physics.A_adjoint(known).clamp_min_(0).add_(1e-3 * gain).reciprocal_()
    light = ahead = ((mean + 0.1 * softening) / gain).expand_as(reach)
    for done in range(_ITERATIONS):
        expected = physics.A(ahead).clamp_min_(0)
        factor = physics.A_adjoint(residual(expected + offset).div_(expected.add_(softening))).mul_(reach).add_(1)
        previous, light = light, _bounded(factor).mul_(ahead).clamp_min_(1e-4 * softening)
        ahead = _bounded(light / previous).log_().mul_(done / (done + 3)).exp_().mul_(light)
    return light.add_(dark)


def _bounded(factor: Tensor) -> Tensor:
    return factor.clamp_(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
