"""A lens at the diffraction limit, and a colour sensor behind it."""

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from scipy.special import j1

from gsure_plugins.physics import ThresholdedBlur


def airy(radius: float) -> np.ndarray:
    taps = np.arange(-np.ceil(4 * radius), np.ceil(4 * radius) + 1)
    distance = 3.8317 * np.hypot(taps[:, None], taps).clip(1e-9) / radius
    return (2 * j1(distance) / distance) ** 2


class Bayer(LinearPhysics):
    """Blur with `filter`, then keep one colour at each pixel. `pattern` names a 2×2 cell, row by row."""

    def __init__(self, img_size: tuple[int, ...], filter: torch.Tensor, pattern: str = "RGGB") -> None:
        super().__init__(img_size=(3, *img_size[1:]))
        self.blur = ThresholdedBlur(self.img_size, filter)
        mask = torch.zeros(self.img_size)
        for position, colour in enumerate(pattern):
            mask["RGB".index(colour), position // 2 :: 2, position % 2 :: 2] = 1
        self.register_buffer("mask", mask)

    def A(self, x: torch.Tensor, **kwargs: object) -> torch.Tensor:
        return (self.blur.A(x) * self.mask).sum(1, keepdim=True)

    def A_adjoint(self, y: torch.Tensor, **kwargs: object) -> torch.Tensor:
        return self.blur.A_adjoint(y * self.mask)
