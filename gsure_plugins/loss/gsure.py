"""Projected GSURE."""

from collections.abc import Callable
from typing import Any

import torch
from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.loss.base import PseudoInverse
from gsure_plugins.physics.noise import Level, checked_sigma, draw_noise, noise_std
from gsure_plugins.physics.tensors import Measurement, sample_mean


class ProjectedGSURELoss(Loss):
    r"""An unbiased estimate of the projected mean squared error $\|P(f(y) - x)\|^2 / n$.

    $$n L = \|A^\dagger (A f(y) - y)\|^2 + \tfrac{2}{\tau} \langle A^\dagger e, P (f(y + \tau e) - f(y)) \rangle
    - \mathbb{E} \|A^\dagger e\|^2$$

    where $e$ is a fresh draw of the noise.

    Args:
        sigma: The noise's standard deviation, or one for each sample. ``None`` reads the physics' noise model.
        threshold: For the pseudo-inverse. ``None`` keeps a thresholded operator's own, or else means 0.05.
        step: $\tau$. A fraction of the noise stays above the rounding of TF32 and bfloat16.
    """

    def __init__(self, sigma: Level | None = None, threshold: float | None = None, step: float = 0.25) -> None:
        super().__init__()
        require(step > 0, f"the finite-difference step must be positive, not {step}")
        self.sigma = None if sigma is None else checked_sigma(sigma)
        self.pseudo_inverse, self.step = PseudoInverse(threshold), step

    def forward(self, y: Measurement, x_net: Tensor, physics: Physics, model: Callable, **kwargs: Any) -> Tensor:
        std = noise_std(y, physics, self.sigma)
        noise = draw_noise(std)
        nudged = model(y + noise * self.step, physics)
        with torch.autocast(x_net.device.type, enabled=False):
            x_net = x_net.to(torch.promote_types(x_net.dtype, torch.float32))
            operator, threshold = self.pseudo_inverse(physics, x_net)
            misfit = operator.invert(operator.A(x_net) - y, threshold)
            response = operator.invert(operator.A(nudged - x_net), threshold) / self.step
            divergence = operator.invert(noise, threshold) * response
            return sample_mean(misfit.square() + 2 * divergence) - operator.amplified_noise(std, threshold)
