"""The one conjugate-gradient solver. DeepInverse's takes no preconditioner, and always waits for the device."""

from collections.abc import Callable

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


@torch.no_grad()
def conjugate_gradients(
    apply: Map, target: Tensor, precondition: Map, axes: int, iterations: int, tolerance: float | None = None
) -> Tensor:
    """Solve ``apply(x) = target`` from zero. The last ``axes`` axes hold one system, and the others count systems.

    It uses up ``target``. With a ``tolerance``, it stops once each preconditioned residual's energy is below
    that. Without, it reads no tensor's value, so a CUDA graph can hold it.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return torch.linalg.vecdot(a.flatten(-axes), b.flatten(-axes))[(..., *[None] * axes)] + 1e-30

    x, residual, direction, energy = torch.zeros_like(target), target, torch.zeros_like(target), target.new_ones(())
    for _ in range(iterations):
        step = precondition(residual)
        previous, energy = energy, dot(residual, step)
        if tolerance is not None and energy.max() < tolerance:
            break
        direction.mul_(energy / previous).add_(step)
        step = apply(direction)
        length = energy / dot(direction, step)
        x.addcmul_(length, direction)
        residual.addcmul_(length, step, value=-1)
    return x
