"""What noise is estimated from: small patches of the measurement, and how an ordinary scene looks in them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gsure_plugins.numerics.windows import cut


class Scene(NamedTuple):
    """What the operator makes of an ordinary scene, in one plane of the measurement.

    Attributes:
        covariances: ``(2, H, W)`` periodic autocovariances, for scenes of spectrum 1 / Laplacian and its square.
        extent: The kernel's width in samples.
    """

    covariances: Tensor
    extent: int


def sample_patches(y: Tensor, sides: Tensor, size: int, limit: int, stride: int = 1) -> tuple[Tensor, Tensor]:
    """About ``limit`` patches from the planes of one ``(C, ...)`` image, and each one's share of clipped samples.

    They are ``(patches, C, size, size)``, in float64 on the host. Constant ones say nothing, and are left out.
    """
    limit = min(limit, max(4 * limit // len(y), 1000))  # many channels make up for fewer patches
    window = (*[1] * (y.ndim - 3), size, size)
    room = [n - side + 1 for n, side in zip(y.shape[1:], window, strict=True)]
    stride = max(stride, math.ceil((math.prod(room) / limit) ** (1 / len(room))))
    stride += stride % 4 == 0  # or every patch would meet JPEG's blocks at the same phase
    corners = torch.cartesian_prod(*(torch.arange(0, n, stride, device=y.device) for n in room))
    patches, clipped = (
        cut(image[None], corners, window).cpu().reshape(len(corners), -1, size, size) for image in (y, sides)
    )
    varied = (patches != patches[..., :1, :1]).flatten(1).any(1)
    return patches[varied].double(), clipped[varied].abs().flatten(1).double().mean(1)
