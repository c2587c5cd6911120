"""Projected GSURE."""

from collections.abc import Callable
from typing import Any

import torch
from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.loss.base import PseudoInverse
from gsure_plugins.networks.precision import full_precision, is_full_precision
from gsure_plugins.physics.noise import Level, checked_sigma, draw_noise, noise_std
from gsure_plugins.physics.tensors import Measurement, same_draws_again, sample_mean

_ABOVE_ROUNDING = 0.1
JUDGING_STEP = 0.25
"""For a model that is not trained on the estimate. It also sees the jumps of one that thresholds or is chaotic."""


class ProjectedGSURELoss(Loss):
    r"""An unbiased estimate of the projected mean squared error $\|P(f(y) - x)\|^2 / n$.

    $$n L = \|A^\dagger (A f(y) - y)\|^2 + \tfrac{2}{\tau} \langle A^\dagger e, P (f(y + \tau e) - f(y)) \rangle
    - \mathbb{E} \|A^\dagger e\|^2$$

    where $e$ is a fresh draw of the noise.

    Args:
        sigma: The noise's standard deviation, or one for each sample. ``None`` reads the physics' noise model.
        threshold: For the pseudo-inverse. ``None`` keeps a thresholded operator's own, or else means 0.05.
        step: $\tau$. A model that is trained against a large one learns to be flat at that distance, and fits the
            noise at $y$ itself. Rounding would swamp a small one, so both passes are made here, in float32 and with
            the same random numbers. From 0.1 up, which suits a model that is only judged, ``x_net`` serves as $f(y)$.
    """

    def __init__(self, sigma: Level | None = None, threshold: float | None = None, step: float = 0.002) -> None:
        super().__init__()
        require(step > 0, f"the finite-difference step must be positive, not {step}")
        self.sigma = None if sigma is None else checked_sigma(sigma)
        self.pseudo_inverse, self.step = PseudoInverse(threshold), step

    def forward(self, y: Measurement, x_net: Tensor, physics: Physics, model: Callable, **kwargs: Any) -> Tensor:
        std = noise_std(y, physics, self.sigma)
        noise = draw_noise(std)
        x_net, nudged = self._passes(y, y + noise * self.step, x_net, physics, model)
        with torch.autocast(x_net.device.type, enabled=False):
            x_net = x_net.to(torch.promote_types(x_net.dtype, torch.float32))
            operator, threshold = self.pseudo_inverse(physics, x_net)
            misfit = operator.invert(operator.A(x_net) - y, threshold)
            response = operator.invert(operator.A(nudged - x_net), threshold) / self.step
            divergence = operator.invert(noise, threshold) * response
            return sample_mean(misfit.square() + 2 * divergence) - operator.amplified_noise(std, threshold)

    def _passes(
        self, y: Measurement, nudged: Measurement, x_net: Tensor, physics: Physics, model: Callable
    ) -> tuple[Tensor, Tensor]:
        if self.step >= _ABOVE_ROUNDING or is_full_precision.get():
            return x_net, model(nudged, physics)
        with full_precision(x_net.device):
            with same_draws_again(x_net.device):
                here = model(y, physics)
            return here, model(nudged, physics)
