"""The default method's start as a denoiser."""

import os
from typing import Any

import torch
import torch.nn.functional as F
from deepinv.models import Denoiser
from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.models.self_trained.refiner import Refiner
from gsure_plugins.models.self_trained.survey import survey
from gsure_plugins.models.self_trained.weights import starting_network
from gsure_plugins.networks.precision import Precision
from gsure_plugins.noise import Level, SensorNoise, checked_sigma
from gsure_plugins.numerics.tensors import per_sample, seeded
from gsure_plugins.physics import ThresholdedBlur
from gsure_plugins.problem.units import CONTRAST

_MARGIN, _SURVEYED_SIDE = 8, 48
_LEAST_NOISE = 1e-3


class LearntDenoiser(Denoiser):
    """Removes white Gaussian noise in one pass of the start: in any units, with any channels, and with no download.

    ``denoiser(x, sigma)`` takes ``(B, C, H, W)`` and one level, or one for each image. It is differentiable.

    Args:
        start: As for `SelfTrainedGSURE`, but not ``None``.
    """

    def __init__(self, start: str | os.PathLike | nn.Module = "synthetic", precision: Precision = "auto") -> None:
        super().__init__()
        self.network, self.precision = starting_network(start), precision

    def forward(self, x: Tensor, sigma: Level, **kwargs: Any) -> Tensor:
        require(
            x.ndim == 4 and x.is_floating_point(), f"x must be floats and (B, C, H, W), not {x.dtype} {tuple(x.shape)}"
        )
        require(sigma is not None, "the denoiser needs the noise's standard deviation, sigma")
        sigma = torch.as_tensor(checked_sigma(sigma)).to(x).flatten()
        require(len(sigma) in (1, len(x)), f"give one sigma, or one for each of the {len(x)} images, not {len(sigma)}")
        sigma, mean = per_sample(sigma, x), x.mean((2, 3), keepdim=True)
        unit = (x - mean).square().mean((1, 2, 3), keepdim=True).sqrt().maximum(sigma).detach() / CONTRAST + 1e-30
        y = ((x - mean) / unit).float()
        y = F.pad(y, (_MARGIN,) * 4, "reflect" if min(x.shape[2:]) > _MARGIN else "replicate")
        noise = SensorNoise((sigma / unit).flatten(1).detach().clamp_min(_LEAST_NOISE)).to(x.device)
        whole, patch = (
            ThresholdedBlur((x.shape[1], *grid), y.new_ones(1, 1)) for grid in (y.shape[2:], (_SURVEYED_SIDE,) * 2)
        )
        with seeded(0, x.device):
            model = Refiner(self.network.to(x.device), noise, survey(patch, noise, y), precision=self.precision)
            change = (model(y, whole) - y)[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        return x + change.to(x.dtype) * unit * (sigma > 0)
