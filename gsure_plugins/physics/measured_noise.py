"""Noise as an operator shapes it: where the measurement shows it, and how much the pseudo-inverse amplifies it."""

import math
from functools import partial
from statistics import fmean

import torch
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.noise import Level, SensorNoise, draw_noise, is_independent, noise_std
from gsure_plugins.noise.clipping import clipped_sides
from gsure_plugins.noise.estimation import estimate_on_grid, estimate_on_samples
from gsure_plugins.noise.model import stacked
from gsure_plugins.noise.patches import Scene
from gsure_plugins.numerics.grids import from_spectrum, laplacian, to_spectrum
from gsure_plugins.numerics.tensors import Measurement, each, flatten, inner, mean_square, parts, seeded
from gsure_plugins.physics.base import ThresholdedPhysics
from gsure_plugins.physics.convert import image_size, is_thresholded, thresholded
from gsure_plugins.physics.fourier import ThresholdedDownsampling

_DRAWS, _SPREAD_DRAWS = 4, 32


def amplified(
    y: Measurement, physics: Physics, operator: ThresholdedPhysics, threshold: float, sigma: Level | None = None
) -> Tensor:
    r"""For each sample, the expected mean of $(A^\dagger e)^2$ for the noise e on ``y``, which ``physics`` carries."""
    if is_independent(y, physics, sigma):
        return operator.amplified_noise(noise_std(y, physics, sigma), threshold)
    draws = [mean_square(operator.invert(draw_noise(y, physics), threshold)) for _ in range(_DRAWS)]
    return torch.stack(draws).mean(0)


def noise_spread(
    image: Tensor, y: Measurement, physics: Physics, operator: ThresholdedPhysics, sigma: Level | None = None
) -> float:
    r"""The variance of the mean of ``image`` times $A^\dagger e$, over draws e of the noise on ``y``."""
    with torch.inference_mode(False), torch.enable_grad():
        # That mean is linear in e, and its gradient holds the weights.
        blank = each(lambda part: torch.zeros_like(part).requires_grad_(), y)
        mean = inner(image.detach().clone(), operator.A_dagger(blank)).mean()
        weights = torch.cat([part.flatten(1) for part in torch.autograd.grad(mean, parts(blank))], 1)
    if is_independent(y, physics, sigma):
        # Half of complex noise is at right angles to its weight.
        deviations = (weights.abs() * flatten(noise_std(y, physics, sigma))).double()
        return float(deviations.square().sum()) / (1 + weights.is_complex())
    with seeded(0, image.device, "spread"):
        means = [inner(weights, flatten(draw_noise(y, physics))).sum() for _ in range(_SPREAD_DRAWS)]
    return float(torch.stack(means).double().square().mean())


@torch.no_grad()
def amplified_spread(
    y: Measurement, physics: Physics, operator: ThresholdedPhysics, sigma: Level | None = None, seed: int = 0
) -> float:
    r"""How far the mean of $(A^\dagger e)^2$ strays from `amplified` in one draw."""
    with seeded(seed, parts(y)[0].device, "amplified"):
        draws = [operator.A_dagger(draw_noise(y, physics, sigma)) for _ in range(_DRAWS)]
    return math.sqrt(2 * fmean(noise_spread(draw, y, physics, operator, sigma) for draw in draws))


@torch.no_grad()
def estimate_noise(
    y: Tensor, physics: Physics | None = None, *, floor: float = 0.0, sides: Tensor | None = None
) -> SensorNoise:
    """Estimate the noise of each image in a batch: its level in each channel and at each brightness, and its grain.

    It is read where the measurement holds least signal: in a blur's stop band and in the flattest patches. Where
    the image is texture all over, the estimate errs low. Under a mask or a mosaic it is taken to be white.

    Args:
        physics: ``None`` means no blur.
        floor: The least white noise to assume.
        sides: The clipped samples, if `clipped_sides` has found them already.
    """
    require(y.ndim >= 4, "the noise can be estimated only from a measurement that is an image; give sigma")
    require(min(y.shape[-2:]) >= 4, "the image is too small to estimate its noise; give sigma")
    size = (1, *[1] * (y.ndim - 2))
    physics = physics or ThresholdedDownsampling(size, torch.ones(1, 1), 1)
    if not is_thresholded(physics):
        physics = thresholded(physics, img_size=image_size(y.float(), physics))
    sides = clipped_sides(y) if sides is None else sides
    if physics.is_local:
        scenes = _scenes(physics) * len(y)
        models = [
            estimate_on_grid(image, marks, scene, floor) for image, marks, scene in zip(y, sides, scenes, strict=False)
        ]
    else:
        with seeded(0, y.device, "scenes"):
            models = [estimate_on_samples(image, partial(_response, physics, y, n), floor) for n, image in enumerate(y)]
    return stacked(models, y.shape[1]).to(y.device)


def measures_pixels(y: Tensor, physics: ThresholdedPhysics) -> bool:
    """Whether each sample depends only on the pixels near it, as under a blur, a mask or a mosaic."""
    if physics.is_local or y.shape[2:] != physics.img_size[1:] or min(y.shape[2:]) < 16:
        return physics.is_local
    half = y.new_zeros(len(y), *physics.img_size, dtype=torch.float32)
    side = half.shape[-1]
    with seeded(0, y.device, "reach"):
        half[..., side // 8 : 3 * side // 8].normal_()
    response = physics.A(half).square()
    return bool(response[..., side // 2 :].sum() < 0.01 * response.sum())


def _scenes(physics: ThresholdedDownsampling) -> list[Scene]:
    """How an ordinary scene looks in one plane of the measurement, under each of the batch's kernels."""
    cells = [64 + taps // physics.factor for taps in physics.filter.shape[2:]]
    model = physics.on_grid(*(n * physics.factor for n in cells))
    spectra = torch.stack([model.scene_spectrum(exponent).mean(1) for exponent in (1, 2)], 1)
    planes = from_spectrum(spectra, tuple(cells)).reshape(len(spectra), 2, -1, *cells[-2:])[:, :, 0].cpu()
    return [Scene(covariances, max(physics.extent[-2:]) // physics.factor) for covariances in planes]


def _response(physics: ThresholdedPhysics, y: Tensor, index: int) -> Tensor:
    """One image's measurement of a random smooth scene whose channels are much alike."""
    channels, *sides = physics.img_size
    grid, fields = tuple(sides), torch.randn(1, channels + 1, *sides, device=y.device)
    fields = from_spectrum(to_spectrum(fields, grid) / (laplacian(grid, y.device).float() + 0.01) ** 0.75, grid)
    # A large brightness and colour keep those out of the quiet directions.
    fields += 1e3 * torch.randn(1, channels + 1, *[1] * len(grid), device=y.device)
    return physics.A((fields[:, :1] + 0.3 * fields[:, 1:]).expand(len(y), -1, *grid))[index]
