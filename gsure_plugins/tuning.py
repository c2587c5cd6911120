"""Judge and choose Reconstructors by projected GSURE, without ground truth."""

import copy
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import DivergenceError, RestorationWarning, require
from gsure_plugins.loss.gsure import WIDE_STEP, ProjectedGSURELoss, estimate_with_error
from gsure_plugins.noise import Level, draw_noise, noise_std
from gsure_plugins.numerics.tensors import Measurement, flatten, mean_square, parts, private_copy, seeded
from gsure_plugins.physics import thresholded
from gsure_plugins.physics.convert import image_size, is_thresholded, require_linear
from gsure_plugins.physics.measured_noise import amplified, noise_spread

_THRESHOLDS = (0.02, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3)
_USABLE_SPREAD = 0.05  # of the yardstick's error


@dataclass(frozen=True)
class Risk:
    """An estimate of the projected mean squared error, averaged over the batch.

    Attributes:
        standard_error: From the probes, and from the one draw of noise in the measurement. The true error lies
            within two of them about 95 times in 100.
        unseen_share: The share of image space that the measurement does not determine. Errors there are not counted.
        threshold: The pseudo-inverse's, which decides what is seen. Only risks of one threshold can be compared.
    """

    value: float
    standard_error: float
    unseen_share: float
    threshold: float = math.nan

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
        threshold: ``None`` keeps a thresholded operator's own. Otherwise it is the lowest, from 0.02 up, at which
            the noise leaves the estimate usable. That depends on the measurement, and not on the model.

    Returns:
        A `Risk`, with its ``value`` and ``standard_error``.

    Example:
        ```python
        estimate = gp.risk(gp.models.SelfTrainedGSURE("instant"), y, physics)
        ```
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

    Returns:
        A `Tuning`, with the best ``settings``, their ``model`` and ``image``, and every candidate's risk.

    Example:
        ```python
        best = gp.tune(lambda beta: gp.optim.PnPADMM(denoiser, beta=beta), {"beta": [1e-4, 1e-3]}, y, physics)
        ```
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
            estimate = judge.risk(math.nan, math.nan)
        trials.append((settings, estimate))
        if math.isfinite(estimate.value) and (best is None or estimate.value < best.risk.value):
            best = Tuning(settings, model, image, estimate, trials)
    if best is None:
        raise DivergenceError("every candidate diverged")
    _checked(best.risk)
    return best


class _Judge:
    """Everything about one measurement that does not depend on the model."""

    def __init__(
        self, y: Measurement, physics: Physics, sigma: Level | None, threshold: float | None, probes: int, seed: int
    ) -> None:
        require_linear(physics)
        require(probes >= 1, f"probes must be at least 1, not {probes}")
        self.y, self.physics, self.sigma, self.probes, self.seed = y, physics, sigma, probes, seed
        # The model is not trained on this estimate, and a wide step also sees the jumps of one that thresholds.
        self.loss, self.device = ProjectedGSURELoss(sigma, step=WIDE_STEP), parts(y)[0].device
        std = noise_std(y, physics, sigma)
        require(flatten(std).any(), "the risk needs a noise level: give sigma, or give the physics a noise model")
        # The standard error needs the pseudo-inverse's gradient, whatever mode the caller is in.
        with torch.inference_mode(False), torch.no_grad():
            own = copy.deepcopy(physics)
            self.operator = thresholded(own, threshold, image_size(y, own))
            if threshold is None and not is_thresholded(physics):
                self.operator.threshold = self._lowest_usable_threshold()
            self.unseen_share = max(1 - float(self.operator.visible_share(own.A_adjoint(y)).mean()), 0.0)

    @torch.no_grad()
    def __call__(self, model: Callable[..., Tensor]) -> tuple[Tensor, Risk]:
        def restore(y: Measurement, _: Physics) -> Tensor:
            with seeded(self.seed, self.device, "model"):
                return private_copy(model)(y, self.physics).detach()

        image = restore(self.y, self.physics)
        # Another stream than the model's own, which must be independent of the probes.
        with seeded(self.seed, self.device, "probes"):
            terms = (self.loss.terms(self.y, image, self.operator, restore) for _ in range(self.probes))
            return image, self.risk(*estimate_with_error(terms, self._spread))

    def risk(self, value: float, standard_error: float) -> Risk:
        return Risk(value, standard_error, self.unseen_share, self.operator.threshold)

    def _spread(self, image: Tensor) -> float:
        return noise_spread(image, self.y, self.physics, self.operator, self.sigma)

    def _lowest_usable_threshold(self) -> float:
        """A lower threshold sees more of the image, until the amplified noise drowns the errors that it should tell.

        The yardstick is the error of the best truncated inverse, and not the model's, so that all models meet one
        threshold.
        """
        spreads, energies, noises = [], [], []
        with seeded(self.seed, self.device, "threshold"):
            noise = draw_noise(self.y, self.physics, self.sigma)
            for threshold in _THRESHOLDS:
                self.operator.threshold = threshold
                seen, probe = self.operator.invert_each([self.y, noise], threshold)
                spreads.append(math.sqrt(2 * self._spread(probe)))
                noises.append(float(amplified(self.y, self.physics, self.operator, threshold, self.sigma).mean()))
                energies.append(float(mean_square(seen).mean()) - noises[-1])
        # Truncating higher up trades noise for the signal that lies between. Chance must not count as signal.
        shares = [
            spread / min(n + max(energy - e - 2 * spread, 0) for n, e in zip(noises[i:], energies[i:], strict=True))
            for i, (spread, energy) in enumerate(zip(spreads, energies, strict=True))
        ]
        enough = max(_USABLE_SPREAD, 1.2 * min(shares))
        return next(threshold for threshold, share in zip(_THRESHOLDS, shares, strict=True) if not share > enough)


def _checked(estimate: Risk) -> Risk:
    if estimate.value < 0:
        cause = (
            "the noise level is too high"
            if estimate.value < -3 * estimate.standard_error
            else "the error is too small to tell from the noise; a higher threshold gives a more precise figure"
        )
        figure = f"{estimate.value:.2g} ± {estimate.standard_error:.2g}"
        warnings.warn(f"the risk estimate, {figure}, is negative: {cause}", RestorationWarning, stacklevel=3)
    return estimate
