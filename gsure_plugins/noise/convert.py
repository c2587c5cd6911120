"""Any deepinv physics' noise: its level, fresh draws of it, and its description as a `SensorNoise`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from deepinv.physics import (
    GaussianNoise,
    LaplaceNoise,
    NoiseModel,
    Physics,
    PoissonGaussianNoise,
    PoissonNoise,
    UniformNoise,
    ZeroNoise,
)
from deepinv.utils import TensorList
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.noise.model import Level, SensorNoise
from gsure_plugins.numerics.grids import from_spectrum, spatial_axes, to_spectrum
from gsure_plugins.numerics.tensors import Measurement, each, parts, per_sample, seeded
from gsure_plugins.numerics.windows import cut

_INDEPENDENT = (ZeroNoise, GaussianNoise, PoissonNoise, PoissonGaussianNoise, LaplaceNoise, UniformNoise)
_MEASURED_SAMPLES, _GRAIN = 2**18, 21
_CHANCE = 6  # standard errors; among a thousand correlations, chance reaches this once in half a million models


def sensor_noise(noise_model: NoiseModel, like: Tensor) -> SensorNoise:
    """Describe a deepinv noise model by its covariance. Models that we do not know are measured, as stationary."""
    if isinstance(noise_model, SensorNoise):
        return noise_model
    if isinstance(noise_model, ZeroNoise):
        return SensorNoise()
    if (level := _white_level(noise_model)) is not None:
        return SensorNoise(level.flatten())
    if isinstance(noise_model, PoissonGaussianNoise):
        return SensorNoise(noise_model.sigma.flatten(), noise_model.gain.flatten())
    if isinstance(noise_model, PoissonNoise):
        require(noise_model.normalize, "PoissonNoise(normalize=False) rescales the signal; multiply y by the gain")
        return SensorNoise(0.0, noise_model.gain.flatten())
    with seeded(0, like.device, "noise model"):
        count = min(math.ceil(_MEASURED_SAMPLES / like[0].numel()), 64)
        return _measured(torch.stack([_sampled(noise_model, like) for _ in range(count)], 1))


def noise_std(y: Measurement, physics: Physics, sigma: Level | None = None) -> Measurement:
    """The noise's standard deviation at each entry of ``y``: ``sigma`` if given, or else the physics' own."""
    if sigma is not None:
        return each(lambda part: per_sample(sigma, part).expand_as(part), y)
    if isinstance(y, TensorList):
        return TensorList([noise_std(*pair) for pair in _members(y, physics)])
    if (level := _white_level(physics.noise_model)) is not None:  # the common case, with no wait for the device
        return noise_std(y, physics, level)
    return sensor_noise(physics.noise_model, y).std(y)


def typical_std(y: Tensor, physics: Physics) -> float:
    """The root mean square of the noise's standard deviation."""
    return float(noise_std(y, physics).square().mean().sqrt())


def is_independent(y: Measurement, physics: Physics, sigma: Level | None = None) -> bool:
    """Whether the noise is known to be independent between entries, so that `noise_std` says all about it."""
    models = [member.noise_model for _, member in _members(y, physics)]
    return sigma is not None or all(isinstance(m, _INDEPENDENT) or not getattr(m, "correlated", True) for m in models)


def draw_noise(y: Measurement, physics: Physics, sigma: Level | None = None) -> Measurement:
    """Fresh zero-mean noise with the covariance of that on ``y``."""
    if is_independent(y, physics, sigma):
        stds = noise_std(y, physics, sigma)
        return each(lambda std, part: std * torch.randn(part.shape, dtype=part.dtype, device=part.device), stds, y)
    if isinstance(y, TensorList):
        return TensorList([draw_noise(*pair) for pair in _members(y, physics)])
    model = physics.noise_model
    return model.draw(y) if isinstance(model, SensorNoise) else _sampled(model, y)


def add_noise(clean: Measurement, physics: Physics, sigma: Level | None = None) -> Measurement:
    """A fresh noisy version of ``clean``. Estimates can be negative, so Poisson noise is drawn as a Gaussian."""
    if sigma is None and not isinstance(physics.noise_model, PoissonNoise | PoissonGaussianNoise):
        with _on_our_stream(*(member.noise_model for _, member in _members(clean, physics))):
            return physics.noise(each(torch.clone, clean))
    return clean + draw_noise(clean, physics, sigma)


def _white_level(noise_model: NoiseModel) -> Tensor | None:
    """The standard deviation of one of deepinv's white additive models."""
    if isinstance(noise_model, GaussianNoise):
        return noise_model.sigma
    if isinstance(noise_model, LaplaceNoise):
        return noise_model.b * math.sqrt(2)
    return noise_model.a / math.sqrt(3) if isinstance(noise_model, UniformNoise) else None


def _members(y: Measurement, physics: Physics) -> list[tuple[Tensor, Physics]]:
    if not isinstance(y, TensorList):
        return [(y, physics)]
    return list(zip(parts(y), getattr(physics, "wrapped", physics).physics_list, strict=True))


def _sampled(noise_model: NoiseModel, signal: Tensor) -> Tensor:
    """The difference of two draws has no bias, whatever the model."""
    signal = signal.detach()
    with _on_our_stream(noise_model):
        difference = (noise_model(signal.clone()) - noise_model(signal.clone())) / math.sqrt(2)
    # deepinv's Laplace noise is infinite once in 2²⁴ draws.
    return difference.where(difference.isfinite(), 0.0)


@contextmanager
def _on_our_stream(*noise_models: NoiseModel) -> Iterator[None]:
    """Set aside the models' own generators. One may have drawn the measurement's noise, and been reset since."""
    generators = {model: model.rng for model in noise_models if getattr(model, "rng", None) is not None}
    try:
        for model in generators:
            model.rng = None
        yield
    finally:
        for model, generator in generators.items():
            model.rng = generator


def _measured(draws: Tensor) -> SensorNoise:
    """The stationary model of ``(B, draws, C, ...)`` noise. It is white unless it differs by more than chance."""
    white = SensorNoise(draws.flatten(1).square().mean(1).sqrt())
    if draws.ndim < 4 or not draws.any():
        return white
    grid, samples = tuple(draws.shape[3:]), draws.transpose(1, 2).flatten(2)
    chance = _CHANCE / math.sqrt(samples.shape[2])
    covariance = samples @ samples.mT / samples.shape[2]
    colours = torch.linalg.eigh(covariance).eigenvectors
    fields = (colours.mT[:, None] @ draws.flatten(3)).view_as(draws)
    power = to_spectrum(fields, grid).abs().square().mean(1) / math.prod(grid)
    nearest = from_spectrum(power, grid).sum(1).flatten(1)
    sigma = covariance.diagonal(dim1=1, dim2=2).sqrt()
    between = (covariance / (sigma[:, None] * sigma[..., None])).nan_to_num().triu(1)
    if max((nearest[:, 1:] / nearest[:, :1]).nan_to_num().abs().max(), between.abs().max()) < chance:
        return SensorNoise(sigma) if (sigma / white.sigma[:, None] - 1).abs().max() > 2 * chance else white
    size = [min(_GRAIN, n) for n in grid]
    grain = cut(from_spectrum(power.sqrt(), grid), -(torch.tensor([size], device=draws.device) // 2), size)
    # Cutting the filter short loses some of each field's variance.
    kept = grain.square().sum(spatial_axes(grain)) / fields.transpose(1, 2).flatten(2).square().mean(2)
    return SensorNoise(sigma, grain=grain, mixing=colours / kept.nan_to_num(1.0).sqrt()[:, None])
