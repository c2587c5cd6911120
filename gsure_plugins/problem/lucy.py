"""A volume's first estimate. Light is never negative, which fills in much of what a microscope does not pass."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.grids import spatial_axes, to_spectrum, wrap
from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics

_ITERATIONS, _OVERSHOOT = 36, 0.9  # with both kinds of momentum, further than 200 plain ones go
_LEAST_ITERATIONS, _STUCK = 12, 2.0
_REFITS, _LARGEST_FACTOR = 4, 4.0
# Along Z, Y and X. Planes lie farther apart than pixels.
_WIDEST_SIEVE, _STIFFNESS = (0.05, 0.167, 0.167), (0.4, 1.0, 1.0)
_SMOOTH_BELOW, _MOST_SMOOTHING = 5.0, 0.1  # photons, and the share of the Laplacian that is still stable


def suits_lucy(physics: ThresholdedPhysics) -> bool:
    """Whether it is a blur that mostly gathers light."""
    if not physics.is_local or physics.filter[0, 0].numel() == 1:
        return False
    weights = physics.filter.flatten(2)
    return bool((weights.sum(2) > 0.5 * weights.abs().sum(2)).all())


def darkness(y: Tensor, physics: ThresholdedPhysics, floor: Tensor | None) -> Tensor:
    """The level that light is counted from: the floor, or else the lowest sample."""
    return y.amin(spatial_axes(y), keepdim=True) / physics.flat_response(y) if floor is None else floor


class Lucy:
    """Richardson-Lucy with momentum on the logarithm, and two guards against the noise that it would amplify.

    The image is a sieve, a little narrower than the kernel's core, applied to the unknown light. And the logarithm of
    that light diffuses wherever there are only a few photons. It stops early if the kernel is plainly wrong.
    """

    def __init__(self, physics: Any) -> None:
        core, axes = physics.filter.clamp_min(0) ** 3, spatial_axes(physics.filter)
        self.sieve = [(_variance(core, axis) / 2).clamp_max(most) for axis, most in enumerate(_WIDEST_SIEVE, 2)]
        kernel = _diffused(wrap(physics.filter, physics.grid), self.sieve)
        kernel = kernel.roll([n // 2 for n in physics.grid], axes)
        self.physics = ThresholdedDownsampling(physics.img_size, kernel, physics.factor)
        # Under a sharp kernel the data and the diffusion pull on the same frequencies, and a whole step would diverge.
        impulse, power = wrap(kernel.new_ones(1, 1, 1, 1, 1), physics.grid), self.physics.power
        pull = (
            power / power.amax(axes, keepdim=True)
            - _MOST_SMOOTHING * to_spectrum(_laplacian(impulse), physics.grid).real
        )
        self.pace = pull.amax(axes, keepdim=True).reciprocal()

    @torch.no_grad()
    def __call__(
        self, y: Tensor, noise: SensorNoise, dark: Tensor, known: Tensor, residual: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The light above ``dark``, plus ``dark``. Only the ``known`` samples count, so the borders are free.

        ``residual`` maps a noise-free measurement to what it leaves unexplained.
        """
        physics, gain = self.physics, self.physics.flat_response(y)
        offset, mean, softening, reach = _setting(y, physics, noise, dark, known)
        faint = _SMOOTH_BELOW * noise.std(mean + offset).square() / (mean + softening) / gain + 1e-20
        least, most = (1e-4 * softening / gain).log(), math.log(_LARGEST_FACTOR)
        stuck = torch.zeros_like(mean, dtype=torch.bool)
        level = ahead = stopped = ((mean + 0.1 * softening) / gain).log().expand_as(reach)
        for done in range(_ITERATIONS):
            expected = physics.A(light := ahead.exp()).clamp_min_(0)
            left = residual(expected + offset)
            if done >= _LEAST_ITERATIONS and done % 4 == 0:
                is_stuck = done * _model_error(left, noise.std(expected + offset), expected + softening, known) > _STUCK
                stuck, stopped = stuck | is_stuck, stopped.where(stuck, level)
            factor = physics.A_adjoint(left.div_(expected.add_(softening))).mul_(reach).add_(1)
            step = factor.clamp_(1 / _LARGEST_FACTOR, _LARGEST_FACTOR).log_()
            step.addcdiv_(_laplacian(ahead), light.div_(faint).add_(1), value=_MOST_SMOOTHING).mul_(self.pace)
            previous, level = level, (ahead + step).clamp_min_(least)
            ahead = (level - previous).mul_(done / (done + 3)).add_(step, alpha=_OVERSHOOT)
            ahead = ahead.clamp_(-most, most).add_(level)
        return _diffused(stopped.where(stuck, level).exp(), self.sieve).add_(dark)


@torch.no_grad()
def refitted(
    x: Tensor,
    y: Tensor,
    physics: ThresholdedPhysics,
    noise: SensorNoise,
    dark: Tensor,
    known: Tensor,
    residual: Callable[[Tensor], Tensor],
) -> Tensor:
    """A few plain iterations from ``x``. They put its flux right, and leave its detail nearly as it is."""
    offset, _, softening, reach = _setting(y, physics, noise, dark, known)
    for _ in range(_REFITS):
        light = (x - dark).clamp_min_(0)
        expected = physics.A(light).clamp_min_(0)
        change = physics.A_adjoint(residual(expected + offset).div_(expected.add_(softening))).mul_(reach)
        x = torch.addcmul(x, light, change.clamp_(1 / _LARGEST_FACTOR - 1, _LARGEST_FACTOR - 1))
    return x


def _setting(
    y: Tensor, physics: ThresholdedPhysics, noise: SensorNoise, dark: Tensor, known: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The reading of no light, the mean light, what is added to each count, and 1 over how well a voxel is seen."""
    axes, gain = spatial_axes(y), physics.flat_response(y)
    offset = dark * gain
    mean = (((y - offset) * known).sum(axes, keepdim=True) / known.sum(axes, keepdim=True).clamp_min(1)).clamp_min(0)
    # Without it, read noise over no light at all would weigh without bound.
    softening = noise.std(offset.expand_as(mean)) + 0.1 * noise.std(mean + offset) + 1e-3 * mean + 1e-12
    return offset, mean, softening, physics.A_adjoint(known).clamp_min_(0).add_(1e-3 * gain).reciprocal_()


def _model_error(left: Tensor, std: Tensor, light: Tensor, known: Tensor) -> Tensor:
    """The share of the light that is unexplained, beyond three times the noise. Under a right kernel it falls as the
    iterations grow; under a wrong one it stays, and further iterations only carve rings."""
    axes = spatial_axes(left)
    excess = ((left.square() - 9 * std.square()) * known / light).sum(axes, keepdim=True).clamp_min(0)
    return (excess / (light * known).sum(axes, keepdim=True)).sqrt()


def _variance(weights: Tensor, axis: int) -> Tensor:
    axes, taps = spatial_axes(weights), weights.shape[axis]
    places = torch.arange(taps, device=weights.device).view(-1, *[1] * (weights.ndim - 1 - axis))
    shares = weights / weights.sum(axes, keepdim=True)
    return (shares * (places - (shares * places).sum(axes, keepdim=True)).square()).sum(axes, keepdim=True)


def _diffused(x: Tensor, shares: Sequence[Tensor]) -> Tensor:
    """Each voxel gives a share to both its neighbours along each axis."""
    for axis, share in enumerate(shares, 2):
        x = torch.addcmul(x, (x.roll(1, axis) + x.roll(-1, axis)).sub_(x, alpha=2), share)
    return x


def _laplacian(x: Tensor) -> Tensor:
    """Periodic. It adds slices in place, which is twice as fast as rolling."""
    total = x * (-2 * sum(_STIFFNESS))
    for axis, weight in enumerate(_STIFFNESS, 2):
        n = x.shape[axis]
        for to, source, length in ((1, 0, n - 1), (0, n - 1, 1), (0, 1, n - 1), (n - 1, 0, 1)):
            total.narrow(axis, to, length).add_(x.narrow(axis, source, length), alpha=weight)
    return total
