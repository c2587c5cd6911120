"""The contract that every method keeps: batches, seeds, gradient modes, borders and noise levels."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from deepinv.models import Reconstructor
from deepinv.physics import Physics, ZeroNoise
from torch import Tensor

from gsure_plugins.errors import DivergenceError, RestorationWarning, require
from gsure_plugins.fitting.fit import Fit
from gsure_plugins.fitting.outcome import Observer, Outcome, Progress, ignore
from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics, estimate_noise, thresholded
from gsure_plugins.physics.base import checked_threshold
from gsure_plugins.physics.borders import Embedding, embed, embed_padded
from gsure_plugins.physics.noise import Level, checked_sigma
from gsure_plugins.physics.samples import single_samples
from gsure_plugins.physics.tensors import Measurement, parts, seeded


class Method(Reconstructor):
    """A Reconstructor that holds only settings and restores each image of a batch on its own, on ``y``'s device.

    A subclass supplies `solve_one`.

    Args:
        sigma: The noise's standard deviation, or one for each sample. ``None`` reads the physics' noise model, and
            estimates the noise of a blur, downsampling or denoising that has none.
        threshold: For the pseudo-inverse, as in `thresholded`.
        seed: The same seed gives the same result, and the global random state is left alone.
    """

    bounded_memory = False
    """Whether it copes with images of any size, or needs `Tiled` around it."""

    def __init__(self, sigma: Level | None = None, threshold: float | None = None, seed: int = 0) -> None:
        super().__init__()
        self.sigma = None if sigma is None else checked_sigma(sigma)
        self.threshold = None if threshold is None else checked_threshold(threshold)
        self.seed = seed

    def forward(
        self, y: Measurement, physics: Physics, x_gt: Tensor | None = None, compute_metrics: bool = False, **kwargs: Any
    ) -> Any:
        """Restore a batch. With ``compute_metrics``, also return curves for each image; ``x_gt`` only scores."""
        curves: list[list[Progress]] = []

        def record(progress: Progress) -> None:
            if not curves or progress.step <= curves[-1][-1].step:
                curves.append([])
            curves[-1].append(progress)

        outcomes = self.solve(y, physics, record if compute_metrics else ignore)
        for message in (message for outcome in outcomes for message in outcome.warnings):
            warnings.warn(message, RestorationWarning, stacklevel=2)
        x = torch.cat([outcome.image for outcome in outcomes]).to(parts(y)[0].dtype)
        if not compute_metrics:
            return x
        metrics = {"risk": [[risk for _, risk in outcome.history] for outcome in outcomes]}
        if x_gt is not None:
            if len(curves) != len(x):
                curves = [[] for _ in x]
            metrics["psnr"] = [
                [psnr(p.image, truth) for p in curve if p.image is not None] + [psnr(final, truth)]
                for curve, final, truth in zip(curves, x, x_gt, strict=True)
            ]
        return x, {name: values for name, values in metrics.items() if all(values)}

    def solve(self, y: Measurement, physics: Physics, observer: Observer = ignore) -> list[Outcome]:
        """Restore a batch and return all that is known about each image."""
        with torch.inference_mode(False), torch.enable_grad():
            return [self._solve_sample(*sample, observer) for sample in single_samples(y, physics, self.sigma)]

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        """Restore one float32 measurement. The operator is a private copy, and the random state is seeded."""
        raise NotImplementedError

    def needs_margin(self, y: Tensor, physics: ThresholdedDownsampling) -> bool:
        """Whether to treat the borders as real although the operator is periodic."""
        return physics.grid != physics.img_size[1:]

    def _solve_sample(self, y: Tensor, physics: Physics, observer: Observer) -> Outcome:
        with seeded(self.seed, y.device):
            img_size = image_size(y, physics)
            embedding = embed_padded(y, physics, img_size)
            operator = thresholded(embedding.physics if embedding else physics, self.threshold, img_size)
            if isinstance(operator, ThresholdedDownsampling):
                if isinstance(physics.noise_model, ZeroNoise):
                    physics.noise_model = estimate_noise(y, operator).to(y.device)
                    return self._solve_sample(y, physics, observer)
                if embedding is None and self.needs_margin(y, operator):
                    embedding = embed(y, operator)
            if embedding is None:
                return _finite(self.solve_one(y, operator, observer))
            embedding.physics.threshold = operator.threshold
            return solve_embedded(self.solve_one, embedding, observer)


class NetworkMethod(Method):
    """A method that is one fit on the whole image. A subclass supplies `prepare`; ADMM can then warm-start it."""

    reports_risk = False
    inverts = False
    """Whether its loss measures errors in the image, through the pseudo-inverse, and not in the measurement."""

    def __init__(self, steps: int, sigma: Level | None, threshold: float | None, seed: int) -> None:
        super().__init__(sigma, threshold, seed)
        require(isinstance(steps, int) and steps >= 1, f"steps must be a whole number from 1 up, not {steps!r}")
        self.steps = steps

    def prepare(self, y: Tensor, physics: ThresholdedPhysics) -> Fit:
        """Build the network, losses and keeper for one measurement."""
        raise NotImplementedError

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        fit, history = self.prepare(y, physics), []
        for step in fit.run(self.steps, every=20):
            risk = float(fit.loss) if self.reports_risk else torch.nan
            history += [(step, risk)] if self.reports_risk else []
            observer(Progress(step, self.steps, fit.kept(), risk))
        outcome = Outcome(fit.kept(), history=history, runner=fit.runner.name)
        if self.reports_risk and fit.keeper:
            outcome.risk = float(fit.keeper.loss)
        if fit.diverged:
            outcome.warnings.append(f"the fit diverged by step {fit.steps_done}; this is its best finite iterate")
        return outcome


def solve(model: Callable[..., Tensor], y: Tensor, physics: Physics, observer: Observer = ignore) -> Outcome:
    """Run any Reconstructor on one measurement."""
    if isinstance(model, Method):
        return model.solve(y, physics, observer)[0]
    with torch.no_grad():
        return _finite(Outcome(model(y, physics).detach()))


def solve_embedded(solver: Callable[..., Outcome], embedding: Embedding, observer: Observer) -> Outcome:
    """Call ``solver(y, physics, observer)`` on the periodic problem, and crop all that it reports."""

    def cropping(progress: Progress) -> None:
        observer(progress if progress.image is None else replace(progress, image=embedding.crop(progress.image)))

    outcome = solver(embedding.y, embedding.physics, cropping)
    return _finite(replace(outcome, image=embedding.crop(outcome.image)))


def image_size(y: Measurement, physics: Physics) -> tuple[int, ...]:
    if isinstance(physics, ThresholdedDownsampling):
        physics.check_measurement(y)
        return physics.img_size
    recorded = getattr(physics, "img_size", None)
    with torch.no_grad():
        x = physics.A_adjoint(y)
        same = not isinstance(y, Tensor) or physics.A(x).shape == y.shape
    require(same, f"a measurement of shape {tuple(parts(y)[0].shape)} does not fit an operator on {recorded} images")
    require(x.ndim == 4, f"only 2-D images are supported, not shape {tuple(x.shape[1:])}")
    return tuple(x.shape[1:])


def psnr(x: Tensor, truth: Tensor) -> float:
    """Over all channels with no border crop, after clipping ``x`` to 0–1."""
    return float(-10 * (x.clamp(0, 1) - truth.to(x.device)).square().mean().log10())


def _finite(outcome: Outcome) -> Outcome:
    if not outcome.image.isfinite().all():
        raise DivergenceError("the method returned NaN or infinity")
    return outcome
