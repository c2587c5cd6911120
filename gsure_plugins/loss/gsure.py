"""Projected GSURE."""

import math
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any, NamedTuple

import torch
from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.loss.base import LastMeasurement, PseudoInverse
from gsure_plugins.networks.precision import full_precision, is_full_precision
from gsure_plugins.noise import Level, checked_sigma, draw_noise
from gsure_plugins.numerics.tensors import (
    Measurement,
    each,
    inner,
    mean_square,
    per_sample,
    same_draws_again,
    sample_mean,
)
from gsure_plugins.physics.measured_noise import amplified

_ABOVE_ROUNDING = 0.1
LOCAL_STEP, WIDE_STEP = 0.002, 0.25


class Terms(NamedTuple):
    r"""The ``value`` of projected GSURE for each sample, from one probe e.

    Attributes:
        misfit: $A^\dagger (A f(y) - y)$.
        response: How $P f$ changes with the measurement, along e.
        probe: $A^\dagger e$.
        is_drawn: Whether the probe also stands for the noise's expected energy.
    """

    value: Tensor
    misfit: Tensor
    response: Tensor
    probe: Tensor
    is_drawn: bool


def estimate_with_error(probes: Iterable[Terms], spread: Callable[[Tensor], float]) -> tuple[float, float]:
    r"""The mean over the probes and the batch, and how far it strays from the true error on this very measurement.

    ``spread`` maps an image v to the variance of the mean of $v A^\dagger e$ over draws e of the noise. The variance
    that the measurement's own noise causes is a second-order Stein estimate, "SURE for SURE".
    """
    rows, misfit = [], None
    for terms in probes:
        misfit = spread(terms.misfit) if misfit is None else misfit
        noise, response, unbiased = map(spread, (terms.probe, terms.response, terms.probe - 2 * terms.response))
        probing = 2 * unbiased if terms.is_drawn else 8 * response
        rows.append((float(terms.value.mean()), 4 * misfit + 4 * response - 2 * noise, 2 * unbiased, probing))
    value, measured, least, probing = map(fmean, zip(*rows, strict=True))
    # The misfit tells the model's bias only noisily, and a bias cannot lower the variance.
    return value, math.sqrt(max(measured, least) + probing / len(rows))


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
        return self.terms(y, x_net, physics, model).value

    def terms(self, y: Measurement, x_net: Tensor, physics: Physics, model: Callable) -> Terms:
        """The loss, and the images that it is made of."""
        noise, step = draw_noise(y, physics, self.sigma), self._step(y, x_net)
        x_net, nudged = self._passes(
            y, y + each(lambda part: part * per_sample(step, part), noise), x_net, physics, model
        )
        with torch.autocast(x_net.device.type, enabled=False):
            x_net = x_net.to(torch.promote_types(x_net.dtype, torch.float32))
            operator, threshold = self.pseudo_inverse(physics, x_net)
            change = operator.A((nudged - x_net) / per_sample(step, x_net))
            misfit, response, probe = operator.invert_each([operator.A(x_net) - y, change, noise], threshold)
            # Where the constant has no closed form, the probe is as good a draw as another, and costs nothing.
            is_drawn = not operator.inverts_quickly
            constant = mean_square(probe) if is_drawn else amplified(y, physics, operator, threshold, self.sigma)
            value = mean_square(misfit) + 2 * sample_mean(inner(probe, response)) - constant
            return Terms(value, misfit, response, probe, is_drawn)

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
