"""Projected GSURE."""

from collections.abc import Callable
from typing import Any

import torch
from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.loss.base import LastMeasurement, PseudoInverse
from gsure_plugins.networks.precision import full_precision, is_full_precision
from gsure_plugins.noise import Level, checked_sigma, draw_noise
from gsure_plugins.numerics.tensors import Measurement, each, per_sample, same_draws_again, sample_mean
from gsure_plugins.physics.measured_noise import amplified

_ABOVE_ROUNDING = 0.1
LOCAL_STEP, WIDE_STEP = 0.002, 0.25


class ProjectedGSURELoss(Loss):
    r"""An unbiased estimate of the projected mean squared error $\|P(f(y) - x)\|^2 / n$.

    $$n L = \|A^\dagger (A f(y) - y)\|^2 + \tfrac{2}{\tau} \langle A^\dagger e, P (f(y + \tau e) - f(y)) \rangle
    - \mathbb{E} \|A^\dagger e\|^2$$

    where $e$ is a fresh draw of the noise.

    Args:
        sigma: The noise's standard deviation, or one for each sample. ``None`` reads the physics' noise model.
        threshold: For the pseudo-inverse. ``None`` keeps a thresholded operator's own, or else means 0.05.
        step: $\tau$. ``None`` means 0.002, since a model that is fitted to one measurement against a wide step learns
            its noise. Only while training on measurements that change from call to call does it mean 0.25, whose
            gradient is far less noisy. Rounding would swamp a small step, so the loss makes both passes itself, in
            float32 and with the same random numbers. With a given step of 0.1 or more, ``x_net`` serves as $f(y)$.
    """

    def __init__(self, sigma: Level | None = None, threshold: float | None = None, step: float | None = None) -> None:
        super().__init__()
        require(step is None or step > 0, f"the finite-difference step must be positive, not {step}")
        self.sigma = None if sigma is None else checked_sigma(sigma)
        self.pseudo_inverse, self.step, self.last = PseudoInverse(threshold), step, LastMeasurement()

    def forward(self, y: Measurement, x_net: Tensor, physics: Physics, model: Callable, **kwargs: Any) -> Tensor:
        noise, step = draw_noise(y, physics, self.sigma), self._step(y, x_net)
        x_net, nudged = self._passes(
            y, y + each(lambda part: part * per_sample(step, part), noise), x_net, physics, model
        )
        with torch.autocast(x_net.device.type, enabled=False):
            x_net = x_net.to(torch.promote_types(x_net.dtype, torch.float32))
            operator, threshold = self.pseudo_inverse(physics, x_net)
            misfit = operator.invert(operator.A(x_net) - y, threshold)
            response = operator.invert(operator.A(nudged - x_net), threshold) / per_sample(step, x_net)
            divergence = operator.invert(noise, threshold) * response
            return sample_mean(misfit.square() + 2 * divergence) - amplified(
                y, physics, operator, threshold, self.sigma
            )

    def _step(self, y: Measurement, x_net: Tensor) -> Tensor:
        if self.step is None and x_net.requires_grad:
            return torch.where(self.last.repeats(y), LOCAL_STEP, WIDE_STEP)
        return torch.full((), self.step or LOCAL_STEP, dtype=torch.float64, device=x_net.device)

    def _passes(
        self, y: Measurement, nudged: Measurement, x_net: Tensor, physics: Physics, model: Callable
    ) -> tuple[Tensor, Tensor]:
        if (self.step or 0) >= _ABOVE_ROUNDING or is_full_precision.get():
            return x_net, model(nudged, physics)
        with full_precision(x_net.device):
            with same_draws_again(x_net.device):
                here = model(y, physics)
            return here, model(nudged, physics)
