"""Training-free restorers from other libraries, each with the grid that is searched against the ground truth."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from deepinv.models import ConvDecoder, DeepImagePrior
from deepinv.optim import ADMM, L2, TVPrior
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.models import ColorBM3D
from gsure_plugins.models.bicubic import enlarge
from gsure_plugins.noise import typical_std
from gsure_plugins.numerics.tensors import seeded
from gsure_plugins.optim import PnPADMM


def deep_image_prior(iterations: int, y: Tensor, physics: Any) -> Tensor:
    size = physics.A_adjoint(y).shape[1:]
    with seeded(0, y.device):
        generator = ConvDecoder(size, in_size=(4, 4), channels=64).to(y.device)
        return DeepImagePrior(generator, (64, 4, 4), iterations, learning_rate=0.01)(y, physics).detach()


def total_variation(weight: float, y: Tensor, physics: Any) -> Tensor:
    strength = weight * typical_std(y, physics) ** 2
    admm = ADMM(L2(), TVPrior(n_it_max=20), lambda_reg=strength, stepsize=0.03 / strength, max_iter=30)
    start = physics.prox_l2(torch.full_like(physics.A_adjoint(y), 0.5), y, 100.0)
    return admm(y, physics, init=(start, torch.zeros_like(start)))


def plug_and_play_bm3d(last: float, weight: float, y: Tensor, physics: Any) -> Tensor:
    """The denoiser's level falls from 49/255 to ``last`` times the noise's."""
    sigma = typical_std(y, physics)
    end, beta = last * max(sigma, 5 / 255), weight * sigma**2
    return PnPADMM(ColorBM3D(), beta=beta, rho=list(beta / np.geomspace(max(49 / 255, end), end, 10) ** 2))(y, physics)


def scikit_image(name: str, setting: float, y: Tensor, physics: Any) -> Tensor:
    """These only deblur, so a reduced image is enlarged first, and the kernel centred again."""
    from skimage import restoration

    require(physics.filter.shape[1] == 1, "scikit-image's deconvolution takes one kernel for all channels")
    psf = physics.filter[0, 0].cpu().numpy()
    if physics.factor > 1:
        psf = psf[: len(psf) - physics.factor + 2, : psf.shape[1] - physics.factor + 2]
        psf = (
            psf
            if physics.factor % 2
            else sum(np.pad(psf, ((a, 1 - a), (b, 1 - b))) for a in (0, 1) for b in (0, 1)) / 4
        )
    # Richardson-Lucy pads with zeros, which would ruin the borders.
    pad = 0 if name == "wiener" else 2 * max(psf.shape)
    planes = np.pad(enlarge(y, physics)[0].cpu().numpy(), ((0, 0), (pad, pad), (pad, pad)), "wrap")
    if name == "wiener":
        restored = [restoration.wiener(plane, psf, setting) for plane in planes]
    else:
        restored = [
            restoration.richardson_lucy(plane.clip(0), psf.clip(0), int(setting))[pad:-pad, pad:-pad]
            for plane in planes
        ]
    return torch.tensor(np.stack(restored))[None].to(y)


PEERS: dict[str, list[Callable[..., Tensor]]] = {
    "peer:dip": [partial(deep_image_prior, iterations) for iterations in (500,)],
    "peer:tv": [partial(total_variation, weight) for weight in (4, 8, 16, 32, 64)],
    "peer:pnp-bm3d": [partial(plug_and_play_bm3d, *setting) for setting in ((1, 0.6), (2, 0.6), (4, 0.6), (2, 1.5))],
    "peer:wiener": [partial(scikit_image, "wiener", balance) for balance in np.geomspace(1e-4, 10, 11)],
    "peer:richardson-lucy": [partial(scikit_image, "richardson-lucy", n) for n in (1, 3, 10, 30, 100)],
    "peer:bm3d": [lambda y, physics: enlarge(ColorBM3D()(y, typical_std(y, physics)), physics)],
}
