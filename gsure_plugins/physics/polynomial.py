"""The rule of last resort: a fixed polynomial in AᵀA, which is linear where conjugate gradients is not."""

import math
from collections.abc import Sequence

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.tensors import Measurement, fixed_probe, per_sample
from gsure_plugins.physics.base import Bank, WrappedPhysics, tensor_like
from gsure_plugins.physics.wiener import IterativeWiener

_SMALLEST_THRESHOLD = 0.01
_ACCURACY = 0.01


class ThresholdedPolynomial(WrappedPhysics):
    """Chebyshev iteration: within 1% of the pseudo-inverse above the threshold, and fading to zero below it.

    It applies the operator and its adjoint about ``2.7 / threshold`` times, and fewer with damping.
    """

    largest: Tensor
    inverts_quickly = False

    def __init__(self, physics: LinearPhysics, img_size: tuple[int, ...], threshold: float | None, batch: int) -> None:
        super().__init__(physics, img_size, threshold)
        self.batch = batch
        self.factorise()

    @torch.no_grad()
    def factorise(self) -> None:
        # deepinv's power iteration gives one norm for a whole batch, and each sample needs its own.
        x = fixed_probe((self.batch, *self.img_size), tensor_like(self.wrapped))
        for _ in range(40):
            x = self.wrapped.A_adjoint_A(x)
            norm = x.flatten(1).norm(dim=1).clamp_min(1e-30)
            x = x / per_sample(norm, x)
        # Power iteration reads low, and the polynomial explodes beyond its interval.
        self.register_buffer("largest", 1.1 * norm)

    def invert(self, y: Measurement, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        residual = self.A_adjoint(y)
        ratio = max(threshold, _SMALLEST_THRESHOLD)
        largest, shift = per_sample(self.largest, residual), per_sample(damping, residual)
        centre = largest * (1 + ratio**2) / 2 + shift
        radius = largest * (1 - ratio**2) / 2
        weight = radius / centre
        x = change = residual / centre
        condition = float(((centre + radius) / (centre - radius)).max())
        for _ in range(math.ceil(math.log(2 / _ACCURACY) * math.sqrt(condition) / 2)):
            residual = residual - self.wrapped.A_adjoint_A(change) - shift * change
            previous, weight = weight, 1 / (2 * centre / radius - weight)
            change = weight * (previous * change + 2 * residual / radius)
            x = x + change
        return x

    def damped_inverse(self, variances: Sequence[float], noise: SensorNoise) -> Bank:
        """Only approximately, and with no gradient. The polynomial would take many times as long."""
        power = float(noise.sigma.square().mean())
        like = self.largest.new_empty(0)
        return IterativeWiener(self, [power / variance for variance in variances], like, smooth=False)

    def prox_l2(self, z: Tensor | float | None, y: Measurement, gamma: float | Tensor, **kwargs: object) -> Tensor:
        return self.wrapped.prox_l2(z, y, gamma, **kwargs)
