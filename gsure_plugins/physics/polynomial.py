"""The rule of last resort: a fixed polynomial in AᵀA, which is linear where conjugate gradients is not."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.tensors import Measurement, fixed_probe, may_wait, per_sample
from gsure_plugins.physics.base import Bank, WrappedPhysics, tensor_like
from gsure_plugins.physics.parameters import parameter_batch
from gsure_plugins.physics.sparse import SparseMatrix, sparse_matrix
from gsure_plugins.physics.wiener import IterativeWiener

_SMALLEST_THRESHOLD = 0.01
_ACCURACY = 0.01
# Reading off a large operator's matrix costs about so many uses of it, so it waits until they have been spent.
_SMALL, _PROBING_COST = 96**2, 800


class ThresholdedPolynomial(WrappedPhysics):
    """Chebyshev iteration: within 1% of the pseudo-inverse above the threshold, and fading to zero below it.

    It applies the operator and its adjoint about ``2.7 / threshold`` times, and fewer with damping. On a CPU,
    a slow operator is applied as its sparse matrix.
    """

    largest: Tensor
    matrix: SparseMatrix | None
    uses_before_matrix: int
    inverts_quickly = False

    def __init__(self, physics: LinearPhysics, img_size: tuple[int, ...], threshold: float | None) -> None:
        super().__init__(physics, img_size, threshold)
        self.factorise()

    def A(self, x: Tensor, **kwargs: Any) -> Measurement:
        self.update_parameters(**kwargs)
        return self.matrix(x) if self.matrix and self.matrix.takes(x) else self.wrapped.A(x)

    def A_adjoint(self, y: Measurement, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        return self.matrix(y, True) if self.matrix and self.matrix.takes(y, True) else self.wrapped.A_adjoint(y)

    def A_adjoint_A(self, x: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        self.uses_before_matrix -= 1
        if self.uses_before_matrix == 0 and self.batch == 1:
            self.matrix = sparse_matrix(self.wrapped, self.img_size, tensor_like(self.wrapped))
        if self.matrix and self.matrix.takes(x):
            return self.matrix(self.matrix(x), True)
        return self.wrapped.A_adjoint_A(x)

    @torch.no_grad()
    def factorise(self) -> None:
        like, self.batch = tensor_like(self.wrapped), parameter_batch(self.wrapped)
        self.matrix = None
        self.uses_before_matrix = 1 if math.prod(self.img_size[1:]) <= _SMALL else _PROBING_COST
        self.degrees: dict[tuple[float, float | None], int] = {}
        # deepinv's power iteration gives one norm for a whole batch, and each sample needs its own.
        x = fixed_probe((self.batch, *self.img_size), like)
        for _ in range(40):
            x = self.A_adjoint_A(x)
            norm = x.flatten(1).norm(dim=1).clamp_min(1e-30)
            x = x / per_sample(norm, x)
        # Power iteration reads low, and the polynomial explodes beyond its interval.
        self.register_buffer("largest", 1.1 * norm)

    def invert(self, y: Measurement, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        return self._solved(self.A_adjoint(y), threshold, damping)

    def invert_each(self, ys: Sequence[Measurement], threshold: float) -> Sequence[Tensor]:
        if self.batch > 1:
            return super().invert_each(ys, threshold)
        targets = [self.A_adjoint(y) for y in ys]
        return self._solved(torch.cat(targets), threshold, 0.0).split([len(target) for target in targets])

    def _solved(self, residual: Tensor, threshold: float, damping: float | Tensor) -> Tensor:
        ratio = max(threshold, _SMALLEST_THRESHOLD)
        largest, shift = per_sample(self.largest, residual), per_sample(damping, residual)
        radius = largest * (1 - ratio**2) / 2
        centre = (largest * (1 + ratio**2) / 2 + shift) / radius
        # A CUDA graph keeps the degree that its warm-up found. The damping changes little within a fit.
        key = ratio, None if isinstance(damping, Tensor) else damping
        if may_wait.get() or key not in self.degrees:
            condition = float(((centre + 1) / (centre - 1)).detach().max())
            self.degrees[key] = math.ceil(math.log(2 / _ACCURACY) * math.sqrt(condition) / 2)
        weight, doubled, gain = 1 / centre, 2 * centre, 2 / radius
        x = change = residual / (centre * radius)
        for _ in range(self.degrees[key]):
            residual = torch.addcmul(residual - self.A_adjoint_A(change), shift, change, value=-1)
            previous, weight = weight, (doubled - weight).reciprocal()
            change = torch.addcmul(previous * change, gain, residual) * weight
            x = x + change
        return x

    def damped_inverse(self, variances: Sequence[float], noise: SensorNoise) -> Bank:
        """Only approximately, and with no gradient. The polynomial would take many times as long."""
        power = float(noise.sigma.square().mean())
        like = self.largest.new_empty(0)
        return IterativeWiener(self, [power / variance for variance in variances], like, smooth=False)

    def prox_l2(self, z: Tensor | float | None, y: Measurement, gamma: float | Tensor, **kwargs: object) -> Tensor:
        return self.wrapped.prox_l2(z, y, gamma, **kwargs)
