"""Judge and choose Reconstructors by projected GSURE, without ground truth."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.diagnosis import NEGATIVE_RISK
from gsure_plugins.errors import DivergenceError, RestorationWarning, require
from gsure_plugins.loss.gsure import WIDE_STEP, ProjectedGSURELoss
from gsure_plugins.noise import Level, noise_std
from gsure_plugins.numerics.tensors import Measurement, flatten, parts, private_copy, seeded
from gsure_plugins.physics import thresholded
from gsure_plugins.physics.convert import image_size, require_linear
from gsure_plugins.physics.measured_noise import amplified_spread

_THRESHOLD = 0.02


@dataclass(frozen=True)
class Risk:
    """An estimate of the projected mean squared error, averaged over the batch.

    Attributes:
        standard_error: From the probes, and from the one draw of noise in the measurement.
        unseen_share: The share of image space that the measurement does not determine. Errors there are not counted.
    """

    value: float
    standard_error: float
    unseen_share: float

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True)
class Tuning:
    """The winner's ``settings``, ``model``, restored ``image`` and ``risk``, and every candidate in ``trials``."""

    settings: dict[str, Any]
    model: Callable[..., Tensor]
    image: Tensor
    risk: Risk
    trials: list[tuple[dict[str, Any], Risk]]

    @property
    def unseen_share(self) -> float:
        return self.risk.unseen_share


def risk(
    model: Callable[..., Tensor],
    y: Measurement,
    physics: Physics,
    sigma: Level | None = None,
    threshold: float | None = None,
    probes: int = 4,
    seed: int = 0,
) -> Risk:
    """Estimate the projected error of ``model(y, physics)``.

    Each of the ``probes + 1`` calls goes to a fresh copy of the model under one seed, so it may be random, keep
    state or have no gradient.

    Args:
        sigma: ``None`` reads the physics' noise model.
        threshold: ``None`` keeps a thresholded operator's own, or else means 0.02.
    """
    return _checked(_Judge(y, physics, sigma, threshold, probes, seed)(model)[1])


def tune(
    factory: Callable[..., Callable[..., Tensor]],
    grid: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    y: Measurement,
    physics: Physics,
    sigma: Level | None = None,
    threshold: float | None = None,
    probes: int = 1,
    seed: int = 0,
) -> Tuning:
    """Choose the ``factory(**settings)`` of lowest `risk`.

    All candidates meet the same probes, so their differences are far more precise than their standard errors.

    Args:
        grid: Values for each keyword, tried in every combination; or a list of settings.
    """
    if isinstance(grid, Mapping):
        require(all(isinstance(values, Iterable) for values in grid.values()), "the grid needs a list for each keyword")
        grid = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    candidates = [dict(settings) for settings in grid]
    require(candidates, "the grid is empty")
    judge = _Judge(y, physics, sigma, threshold, probes, seed)
    trials, best = [], None
    for settings in candidates:
        model = factory(**settings)
        try:
            image, estimate = judge(model)
        except DivergenceError:
            estimate = Risk(math.nan, math.nan, judge.unseen_share)
        trials.append((settings, estimate))
        if math.isfinite(estimate.value) and (best is None or estimate.value < best.risk.value):
            best = Tuning(settings, model, image, estimate, trials)
    if best is None:
        raise DivergenceError("every candidate diverged")
    _checked(best.risk)
    return best


class _Judge:
    """Everything about one measurement that does not depend on the model."""

    @torch.no_grad()
    def __init__(
        self, y: Measurement, physics: Physics, sigma: Level | None, threshold: float | None, probes: int, seed: int
    ) -> None:
        require_linear(physics)
        require(probes >= 1, f"probes must be at least 1, not {probes}")
        self.y, self.physics, self.probes, self.seed, self.device = y, physics, probes, seed, parts(y)[0].device
        # The model is not trained on this estimate, and a wide step also sees the jumps of one that thresholds.
        self.loss, std = ProjectedGSURELoss(sigma, step=WIDE_STEP), noise_std(y, physics, sigma)
        require(flatten(std).any(), "the risk needs a noise level: give sigma, or give the physics a noise model")
        if threshold is None:
            threshold = getattr(physics, "threshold", _THRESHOLD)
        self.operator = thresholded(physics, threshold, image_size(y, physics))
        self.unseen_share = max(1 - float(self.operator.visible_share(physics.A_adjoint(y)).mean()), 0.0)
        self.noise_variance = amplified_spread(y, physics, self.operator, sigma, seed + 2) ** 2

    @torch.no_grad()
    def __call__(self, model: Callable[..., Tensor]) -> tuple[Tensor, Risk]:
        def restore(y: Measurement, _: Physics) -> Tensor:
            with seeded(self.seed, self.device):
                return private_copy(model)(y, self.physics).detach()

        image = restore(self.y, self.physics)
        # Another stream than the model's own, which must be independent of the probes.
        with seeded(self.seed, self.device, "probes"):
            values = torch.stack([self.loss(self.y, image, self.operator, restore).mean() for _ in range(self.probes)])
        probe_variance = float(values.var()) / self.probes if self.probes > 1 else self.noise_variance
        return image, Risk(float(values.mean()), math.sqrt(probe_variance + self.noise_variance), self.unseen_share)


def _checked(estimate: Risk) -> Risk:
    if estimate.value < 0:
        warnings.warn(NEGATIVE_RISK, RestorationWarning, stacklevel=3)
    return estimate
