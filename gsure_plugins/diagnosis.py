"""Tell from the residual whether the kernel and the noise model fit the measurement."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.grids import from_spectrum, spatial_axes

NEGATIVE_RISK = "the risk estimate is negative and withheld: the noise level is too high, or the image small or flat"


def mask_warnings(mask: ArrayLike | None) -> list[str]:
    """Libraries disagree on what a mask's ones mean."""
    if mask is None or (share := np.mean(np.asarray(mask) != 0)) <= 0.5:
        return []
    return [f"the mask hides {share:.0%} of the image: it is the non-zero samples that are ignored"]


def residual_warnings(residual: Tensor, noise: SensorNoise) -> list[str]:
    """Judge ``(y - A x) / std``. A good result leaves it a little smaller, and no more correlated, than the noise."""
    size = _mean_product(residual, residual) ** 0.5
    # A bright stack's haze comes from far beyond its faces, and is never quite explained.
    if size > (2.5 if residual.ndim > 4 else 1.25):
        return [
            f"the residual is {size:.1f} times the noise: a noise level too low, a wrong kernel, or too short a fit"
        ]
    if size < 0.3 or residual.ndim != 4:
        return []
    axes = spatial_axes(residual)
    found = torch.tensor([_mean_product(residual, residual.roll(1, axis)) for axis in axes]) / size**2
    expected = _neighbour_correlations(noise, residual.shape[1], len(axes))
    worst = (found - expected).argmax()
    if found[worst] - expected[worst] > 0.15 + 4 / residual.numel() ** 0.5:
        return [
            f"the residual is not like the noise (neighbours correlate by {found[worst]:.2f}, not by "
            f"{expected[worst]:.2f}): the kernel or the noise level looks wrong"
        ]
    return []


def _mean_product(first: Tensor, second: Tensor) -> float:
    """Summed in pieces, so that a volume's products are never held at once."""
    pieces = zip(first.flatten().split(2**22), second.flatten().split(2**22), strict=True)
    return sum(float((a * b).sum()) for a, b in pieces) / first.numel()


def _neighbour_correlations(noise: SensorNoise, channels: int, axes: int) -> Tensor:
    if noise.grain is None:
        return torch.zeros(axes)
    grid = (2 * max(noise.grain.shape[2:]),) * axes
    unit = SensorNoise(1.0, grain=noise.grain, mixing=noise.mixing).cpu()
    covariance = from_spectrum(unit.power(channels, grid).mean((0, 1)), grid)
    return covariance[tuple(torch.eye(axes, dtype=torch.long))] / covariance.flatten()[0]
