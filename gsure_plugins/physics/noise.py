"""The noise on a measurement, as a standard deviation for each entry."""

from collections.abc import Sequence
from typing import Any

import torch
from deepinv.physics import (
    GaussianNoise,
    NoiseModel,
    Physics,
    PoissonGaussianNoise,
    PoissonNoise,
    StackedPhysics,
    ZeroNoise,
)
from deepinv.utils import TensorList
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.physics.tensors import Measurement, each, parts, per_sample, seeded

Level = float | Sequence[float] | Tensor


class SensorNoise(NoiseModel):
    r"""Read noise and shot noise, as a Gaussian of variance $\sigma^2 + g \max(z - z_0, 0)$ on a signal z.

    ``gain`` is $g$ and ``dark`` is $z_0$. Unlike deepinv's Poisson models, this one survives a change
    of offset and takes negative signals.
    """

    sigma: Tensor
    gain: Tensor
    dark: Tensor

    def __init__(self, sigma: Level = 0.0, gain: Level = 0.0, dark: Level = 0.0) -> None:
        super().__init__()
        for name, value in (("sigma", checked_sigma(sigma)), ("gain", gain), ("dark", dark)):
            self.register_buffer(name, torch.as_tensor(value, dtype=torch.float32))
        self.signal_dependent = bool(self.gain.any())

    def std(self, signal: Tensor) -> Tensor:
        sigma = per_sample(self.sigma, signal)
        if not self.signal_dependent:
            return sigma.expand_as(signal)
        light = (signal - per_sample(self.dark, signal)).clamp_min(0)
        return (sigma.square() + per_sample(self.gain, signal) * light).sqrt()

    def forward(self, x: Tensor, **kwargs: Any) -> Tensor:
        return x + self.std(x) * torch.randn_like(x)

    def describe(self) -> dict[str, Any]:
        """The name and parameters of a model for one image."""
        if not self.signal_dependent:
            return {"model": "gaussian", "sigma": float(self.sigma)}
        return {"model": "poisson-gaussian", **{name: float(value) for name, value in self.named_buffers()}}

    def rescaled(self, offset: float, scale: float, floor: float = 0.0) -> "SensorNoise":
        """The noise on ``(y - offset) / scale``, with σ at least ``floor``."""
        return SensorNoise((self.sigma / scale).clamp_min(floor), self.gain / scale, (self.dark - offset) / scale)


def checked_sigma(sigma: Level) -> Level:
    values = torch.as_tensor(sigma)
    require((values.isfinite() & (values >= 0)).all(), f"sigma must be finite and not negative, not {sigma}")
    return sigma


def sensor_noise(noise_model: NoiseModel, like: Tensor) -> SensorNoise:
    """Describe a deepinv noise model by its variance. Models that we do not know are measured, as additive noise."""
    if isinstance(noise_model, SensorNoise):
        return noise_model
    if isinstance(noise_model, ZeroNoise):
        return SensorNoise()
    if isinstance(noise_model, GaussianNoise):
        return SensorNoise(noise_model.sigma.flatten())
    if isinstance(noise_model, PoissonGaussianNoise):
        return SensorNoise(noise_model.sigma.flatten(), noise_model.gain.flatten())
    if isinstance(noise_model, PoissonNoise):
        require(noise_model.normalize, "PoissonNoise(normalize=False) rescales the signal; multiply y by the gain")
        return SensorNoise(0.0, noise_model.gain.flatten())
    with seeded(0, like.device):
        return SensorNoise((noise_model(like) - like).flatten(1).std(1))


def noise_std(y: Measurement, physics: Physics, sigma: Level | None = None) -> Measurement:
    """The noise's standard deviation at each entry of ``y``: ``sigma`` if given, or else the physics' own."""
    if sigma is not None:
        return each(lambda part: per_sample(sigma, part).expand_as(part), y)
    stacked = getattr(physics, "wrapped", physics)
    if isinstance(stacked, StackedPhysics):
        return TensorList([noise_std(*pair) for pair in zip(parts(y), stacked.physics_list, strict=True)])
    if isinstance(physics.noise_model, GaussianNoise):  # the common case, with no wait for the device
        return noise_std(y, physics, physics.noise_model.sigma)
    return sensor_noise(physics.noise_model, y).std(y)


def draw_noise(std: Measurement) -> Measurement:
    return each(lambda part: part * torch.randn(part.shape, dtype=part.dtype, device=part.device), std)


def add_noise(clean: Measurement, physics: Physics, sigma: Level | None = None) -> Measurement:
    """A fresh noisy version of ``clean``. Estimates can be negative, so Poisson noise is drawn as a Gaussian."""
    if sigma is None and not isinstance(physics.noise_model, PoissonNoise | PoissonGaussianNoise):
        return physics.noise(each(torch.clone, clean))
    return clean + draw_noise(noise_std(clean, physics, sigma))


def typical_std(y: Tensor, physics: Physics) -> float:
    """The root mean square of the noise's standard deviation."""
    return float(noise_std(y, physics).square().mean().sqrt())
