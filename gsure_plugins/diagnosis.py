"""Tell from the residual whether the kernel and the noise level fit the measurement."""

import torch
from torch import Tensor

NEGATIVE_RISK = "the risk estimate is negative and withheld: the noise level is too high, or the image small or flat"


def residual_warnings(whitened: Tensor) -> list[str]:
    """Judge ``(y - A x) / std``. A good result leaves it a little below unit size and slightly anticorrelated."""
    size = float(whitened.square().mean().sqrt())
    if size > 1.25:
        return [
            f"the residual is {size:.1f} times the noise: a noise level too low, a wrong kernel, or too short a fit"
        ]
    if size < 0.3 or whitened.ndim != 4:
        return []
    neighbours = max(float((whitened * whitened.roll(1, axis)).mean()) / size**2 for axis in (2, 3))
    if neighbours > 0.15 + 4 / whitened.numel() ** 0.5:
        return [
            f"the residual is not white (neighbours correlate by {neighbours:.2f}): "
            "the kernel or the noise level looks wrong, or the noise is not white"
        ]
    return []


def sigma_warnings(given: float, estimated: float) -> list[str]:
    """Texture only ever raises the estimate, so a given level far above it is suspect."""
    if given > 1.6 * estimated > 0:
        return [f"sigma looks too high: it is {given / estimated:.1f} times the noise level that the image shows"]
    return []


def whiten(residual: Tensor, std: Tensor, counted: Tensor) -> Tensor:
    return torch.where(counted & (std > 0), residual / std, 0.0)
