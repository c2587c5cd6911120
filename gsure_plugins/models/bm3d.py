"""Colour BM3D for any number of channels."""

from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from deepinv.models import BM3D, Denoiser
from torch import Tensor

from gsure_plugins.noise import Level, checked_sigma
from gsure_plugins.numerics.colour import from_opponent, to_opponent

_SMALLEST = 16


class ColorBM3D(Denoiser):
    """BM3D (Dabov et al.) in orthonormal opponent colour, with blocks matched on the channels' mean.

    Args:
        use_package: Whether to call the ``bm3d`` package, which is licensed for non-commercial use only. ``None``
            does so on a CPU where it is installed and loads, and uses deepinv's torch BM3D otherwise.
    """

    def __init__(self, use_package: bool | None = None) -> None:
        super().__init__()
        self.use_package = use_package

    @torch.no_grad()
    def forward(self, x: Tensor, sigma: Level, **kwargs: Any) -> Tensor:
        levels = torch.as_tensor(checked_sigma(sigma)).flatten().expand(len(x)).tolist()
        use_package = self.use_package
        if use_package is None:
            use_package = x.device.type == "cpu" and _package_loads()
        engine = BM3D(use_legacy=use_package, device=x.device)
        return torch.cat([_denoise(engine, image[None], level) for image, level in zip(x, levels, strict=True)])


def _package_loads() -> bool:
    if find_spec("bm3d") is None:
        return False
    try:
        import bm3d  # noqa: F401
    except OSError:  # it installs anywhere, but its library for Linux is x86 only
        return False
    return True


def _denoise(engine: BM3D, x: Tensor, sigma: float) -> Tensor:
    if sigma == 0:
        return x
    height, width = x.shape[2:]
    padded = F.pad(x.float(), (0, max(_SMALLEST - width, 0), 0, max(_SMALLEST - height, 0)), "replicate")
    colours = to_opponent(padded)
    # An empty channel, as in grey stored as RGB, has nothing to denoise and would be divided by zero.
    live = colours.std((0, 2, 3)) > 1e-6 * padded.abs().max()
    if live.any():
        colours[:, live] = engine(colours[:, live], sigma)
    return from_opponent(colours)[..., :height, :width].to(x.dtype)
