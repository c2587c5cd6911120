"""The exact rule for deepinv operators that know their own SVD."""

import torch
from deepinv.physics import DecomposablePhysics
from torch import Tensor

from gsure_plugins.numerics.tensors import agree, fixed_probe
from gsure_plugins.physics.base import WrappedPhysics, inverse_power, tensor_like


class ThresholdedDecomposable(WrappedPhysics):
    """Inpainting, demosaicing, single-coil MRI, the single-pixel camera and their kin."""

    def invert(self, y: Tensor, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        coefficients = self.wrapped.U_adjoint(y)
        # deepinv's "singular values" may be negative or complex.
        singular = self.wrapped.mask * torch.ones_like(coefficients)
        gain = singular.conj() * inverse_power(singular.abs().square(), threshold, damping)
        return self.wrapped.V(coefficients * gain)

    def U(self, coefficients: Tensor) -> Tensor:
        return self.wrapped.U(coefficients)

    def U_adjoint(self, y: Tensor) -> Tensor:
        return self.wrapped.U_adjoint(y)

    def V(self, coefficients: Tensor) -> Tensor:
        return self.wrapped.V(coefficients)

    def V_adjoint(self, x: Tensor) -> Tensor:
        return self.wrapped.V_adjoint(x)

    @property
    def mask(self) -> Tensor:
        return self.wrapped.mask

    @mask.setter
    def mask(self, mask: Tensor) -> None:
        self.wrapped.mask = mask


def decomposable_rule(
    physics: DecomposablePhysics, img_size: tuple[int, ...], threshold: float | None
) -> ThresholdedDecomposable | None:
    probe = fixed_probe((1, *img_size), tensor_like(physics))
    # A subclass may override `A` and leave the factors behind.
    if not agree(physics.U(physics.mask * physics.V_adjoint(probe)), physics.A(probe)):
        return None
    return ThresholdedDecomposable(physics, img_size, threshold)
