"""The exact rule for any small operator: build its matrix and take the SVD."""

import math

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from gsure_plugins.numerics.tensors import Measurement, flatten
from gsure_plugins.physics.base import WrappedPhysics, inverse_power, tensor_like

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

    def invert(self, y: Measurement, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        return ((flatten(y) @ self.left * self._gain(threshold, damping)) @ self.right).view(-1, *self.img_size)

    def amplified_noise(self, std: Measurement, threshold: float) -> Tensor:
        return flatten(std).square() @ (self.left * self._gain(threshold, 0.0)).square().sum(1) / self.right.shape[1]

    def visible_share(self, like: Tensor) -> Tensor:
        return (self._gain(self.threshold, 0.0).count_nonzero() / self.right.shape[1]).expand(len(like))

    def _gain(self, threshold: float, damping: float | Tensor) -> Tensor:
        return self.singular * inverse_power(self.singular[None].square(), threshold, damping)


def is_small(rows: int, columns: int) -> bool:
    """Whether the SVD takes no more than a second or two."""
    return min(rows, columns) <= _MAX_RANK and max(rows, columns) <= _MAX_COLUMNS
