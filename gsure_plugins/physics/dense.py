"""The exact rule for any small operator: build its matrix and take the SVD."""

import math

import torch
import torch.nn.functional as F
from deepinv.physics import LinearPhysics
from torch import Tensor

from gsure_plugins.numerics.tensors import Measurement, flatten
from gsure_plugins.physics.base import WrappedPhysics, inverse_power, tensor_like
from gsure_plugins.physics.factors import Mask

_MAX_RANK = 1024
_MAX_COLUMNS = 4096


class ThresholdedDense(WrappedPhysics):
    """An operator with a stored SVD."""

    left: Tensor
    singular: Tensor
    right: Tensor

    def __init__(self, physics: LinearPhysics, img_size: tuple[int, ...], threshold: float | None) -> None:
        super().__init__(physics, img_size, threshold)
        self.factorise()

    @torch.no_grad()
    def factorise(self) -> None:
        like = tensor_like(self.wrapped)
        basis = torch.eye(math.prod(self.img_size), dtype=like.dtype, device=like.device).view(-1, *self.img_size)
        matrix = torch.cat([flatten(self.wrapped.A(chunk)) for chunk in basis.split(256)]).T
        factors = torch.linalg.svd(matrix.double(), full_matrices=False)
        for name, factor in zip(("left", "singular", "right"), factors, strict=True):
            self.register_buffer(name, factor.to(like.dtype))
        self._basis: Tensor | None = None

    def invert(self, y: Measurement, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        return ((flatten(y) @ self.left * self._gain(threshold, damping)) @ self.right).view(-1, *self.img_size)

    def amplified_noise(self, std: Measurement, threshold: float) -> Tensor:
        return flatten(std).square() @ (self.left * self._gain(threshold, 0.0)).square().sum(1) / self.right.shape[1]

    def visible_share(self, like: Tensor) -> Tensor:
        return (self._gain(self.threshold, 0.0).count_nonzero() / self.right.shape[1]).expand(len(like))

    def U(self, coefficients: Tensor) -> Tensor:
        shape = self.A(coefficients.new_zeros(1, *self.img_size)).shape[1:]
        return (coefficients[:, : len(self.singular)] @ self.left.T).view(-1, *shape)

    def U_adjoint(self, y: Measurement) -> Tensor:
        return self._padded(flatten(y) @ self.left)

    def V(self, coefficients: Tensor) -> Tensor:
        return (coefficients @ self._whole_basis()).view(-1, *self.img_size)

    def V_adjoint(self, x: Tensor) -> Tensor:
        return x.flatten(1) @ self._whole_basis().T

    @property
    def mask(self) -> Mask:
        """``A(x)`` is ``U(mask.abs() * V_adjoint(x))``."""
        return Mask(lambda: self._padded(self.singular[None]))

    def _padded(self, coefficients: Tensor) -> Tensor:
        return F.pad(coefficients, (0, self.right.shape[1] - len(self.singular)))

    def _whole_basis(self) -> Tensor:
        """The right singular vectors, and then the null space."""
        if self._basis is None:
            null = torch.linalg.qr(self.right.T, "complete").Q[:, len(self.right) :]
            self._basis = torch.cat([self.right, null.T])
        return self._basis.to(self.right)

    def _gain(self, threshold: float, damping: float | Tensor) -> Tensor:
        return self.singular * inverse_power(self.singular[None].square(), threshold, damping)


def is_small(rows: int, columns: int) -> bool:
    """Whether the SVD takes no more than a second or two."""
    return min(rows, columns) <= _MAX_RANK and max(rows, columns) <= _MAX_COLUMNS
