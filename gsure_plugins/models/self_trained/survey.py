"""Probe an operator and its noise, to learn how large the errors are that the network will meet, and of what kind."""

from typing import NamedTuple

import torch
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.colour import to_opponent
from gsure_plugins.numerics.grids import from_spectrum, laplacian, spatial_axes, to_spectrum
from gsure_plugins.numerics.windows import pooled
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.physics.base import Bank

VARIANCE = 0.005  # v of the first estimate's prior, v / Laplacian
DAMPINGS = (0.3, 8.0)  # the variance that each damped inverse expects, against that of the first estimate's error
FACTS, VOLUME_FACTS = 22, 28
_POOLS = (1, 2, 4)


class Survey(NamedTuple):
    """Each has one row for each image.

    Attributes:
        noise: The stationary noise that was surveyed.
        error: The root mean square error of the Wiener estimate.
        responses: That of each damped inverse of a typical residual.
        facts: The error and the amplified noise by scale, and what each inverse recovers, for grey and for colour.
            In a volume, whose voxels are seldom cubes, also how rough both are along each axis.
    """

    noise: SensorNoise
    error: Tensor
    responses: Tensor
    facts: Tensor

    def inverses(self, physics: ThresholdedPhysics) -> Bank:
        return _inverses(physics, self.noise, self.error)


@torch.no_grad()
def survey(physics: ThresholdedPhysics, noise: SensorNoise, like: Tensor) -> Survey:
    """``noise`` is stationary, and ``like`` has the batch and the device of the measurement."""
    grid = tuple(physics.img_size[1:])
    # With a flat spectrum, one probe measures a convolution exactly.
    phases = to_spectrum(torch.randn(len(like), *physics.img_size, device=like.device), grid).sgn()
    white = from_spectrum(phases, grid) * torch.Size(grid).numel() ** 0.5
    scene = from_spectrum(to_spectrum(white, grid) * (VARIANCE / laplacian(grid, like.device)).sqrt().float(), grid)
    clean, sharp = physics.A(scene), physics.A(white)
    drawn = noise.draw(clean)
    wiener = physics.wiener([VARIANCE], noise, clean + drawn)
    amplified = wiener(drawn)[:, 0]
    missed = wiener(clean)[:, 0] + amplified - scene
    error = _size(missed).clamp_min(1e-6)

    inverses = _inverses(physics, noise, error)
    responses = inverses(drawn + 0.3 * error.view(-1, *[1] * (sharp.ndim - 1)) * sharp).unbind(1)
    sized = [
        *(pooled(image, pool) for image in (missed, amplified) for pool in _POOLS),
        *responses,
    ]
    sizes = [(_by_colour(to_opponent(image).square()).sqrt() / error + 1e-3).log() / 2 + 0.5 for image in sized]
    recovered = inverses(sharp).unbind(1)
    shares = [2 * _by_colour(to_opponent(white) * to_opponent(image)) - 1 for image in recovered]
    is_grey = torch.full_like(error, physics.img_size[0] == 1)
    roughness = [
        (_size(image - image.roll(1, axis)) / (_size(image) + 1e-30) + 0.03).log()
        for image in ((amplified, recovered[-1]) if len(grid) == 3 else ())
        for axis in spatial_axes(image)
    ]
    facts = torch.cat([*sizes, *shares, (error / 0.03).log(), is_grey, *roughness], 1)
    return Survey(noise, error, torch.cat([_size(image) for image in responses], 1).clamp_min(1e-9), facts)


def _inverses(physics: ThresholdedPhysics, noise: SensorNoise, error: Tensor) -> Bank:
    return physics.damped_inverse(DAMPINGS, noise.rescaled(0.0, error))


def _size(image: Tensor) -> Tensor:
    return image.flatten(1).square().mean(1, keepdim=True).sqrt()


def _by_colour(opponent: Tensor) -> Tensor:
    """The mean of the first channel, and that of the others if there are any."""
    means = opponent.flatten(2).mean(2)
    return torch.stack([means[:, 0], means[:, min(1, means.shape[1] - 1) :].mean(1)], 1)
