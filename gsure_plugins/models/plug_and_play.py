"""The three plug-and-play methods of Abu-Hussein et al., by name. Their settings were chosen on Set5."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from gsure_plugins.fitting import NetworkMethod
from gsure_plugins.models.bm3d import ColorBM3D
from gsure_plugins.models.dip import DIP
from gsure_plugins.models.projected_gsure import ProjectedGSURE
from gsure_plugins.networks.precision import Precision
from gsure_plugins.noise import Level
from gsure_plugins.optim import NetworkFidelity, PnPADMM


def pnp(
    denoiser: Callable[..., Tensor] | None = None,
    beta: float | None = None,
    rho: float | None = None,
    iterations: int = 10,
    sigma: Level | None = None,
    threshold: float | None = None,
    seed: int = 0,
) -> PnPADMM:
    """`PnPADMM` with least squares, and colour BM3D unless another denoiser is given."""
    return PnPADMM(denoiser or ColorBM3D(), None, beta, rho, iterations, sigma, threshold, seed)


def _network_pnp(
    method: Callable[..., NetworkMethod],
    denoiser: Callable[..., Tensor] | None = None,
    steps: int = 4000,
    beta: float | None = None,
    rho: float | None = None,
    iterations: int = 10,
    sigma: Level | None = None,
    threshold: float | None = None,
    precision: Precision = "auto",
    seed: int = 0,
) -> PnPADMM:
    """`PnPADMM` with a network fit, whose ``steps`` are shared evenly among the iterations."""
    iterations = min(iterations, steps)
    fidelity = NetworkFidelity(method(steps, precision=precision), steps // max(iterations, 1))
    return PnPADMM(denoiser or ColorBM3D(), fidelity, beta, rho, iterations, sigma, threshold, seed)


p_gsure_pnp = partial(_network_pnp, ProjectedGSURE)
dip_pnp = partial(_network_pnp, DIP)
