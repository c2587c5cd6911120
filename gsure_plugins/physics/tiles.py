"""Solve a large convolution problem as overlapping periodic ones, and blend their solutions."""

import itertools
import math
from collections.abc import Callable

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from gsure_plugins.physics.borders import kernel_extent
from gsure_plugins.physics.fourier import ThresholdedDownsampling
from gsure_plugins.physics.noise import typical_std
from gsure_plugins.physics.wiener import wiener_bank
from gsure_plugins.physics.windows import cut_measurements

_MAX_REACH = 128


class Tiles:
    """Equal tiles that cover one periodic measurement.

    Args:
        side: The largest side of a tile before overlap, in restored pixels.
        overlap: What is added on each side, besides the reach of the deconvolution.

    Attributes:
        physics: The operator of one tile.
        corners: Each tile's first row and column in the measurement.
    """

    def __init__(self, y: Tensor, physics: ThresholdedDownsampling, side: int, overlap: int) -> None:
        factor = physics.factor
        variance = float(y.var())
        damping = (typical_std(y, physics) ** 2 + 1e-6 * variance) / (0.08 * variance + 1e-20) + 1e-12
        halo = _aligned((overlap + min(_reach(physics, damping), _MAX_REACH)) / factor)
        cores = [_aligned(n / math.ceil(n * factor / side)) for n in y.shape[2:]]
        self.physics = physics.on_grid(*(2 * next_fast_len(-(-core // 2) + halo) * factor for core in cores))
        starts = (range(-halo, n - halo, core) for n, core in zip(y.shape[2:], cores, strict=True))
        self.corners = torch.tensor(list(itertools.product(*starts)), device=y.device)
        rows, columns = (
            _fade(length, halo * factor, core * factor, overlap, y)
            for length, core in zip(self.physics.grid, cores, strict=True)
        )
        self.weight = rows[:, None] * columns
        self.estimate = wiener_bank(physics, [damping], y)(y)[:, 0]
        self.residual = y - physics.A(self.estimate)

    def blend(self, restore: Callable[[Tensor, int], Tensor]) -> Tensor:
        """Call ``restore(measurement, index)`` for each tile, and join the results."""
        x, coverage = torch.zeros_like(self.estimate), torch.zeros_like(self.estimate[0, 0])
        for index, corner in enumerate(self.corners):
            restored = restore(cut_measurements(self.estimate, self.residual, corner[None], self.physics), index)
            rows, columns = (
                (start * self.physics.factor + torch.arange(length, device=x.device)) % size
                for start, length, size in zip(corner, self.physics.grid, x.shape[2:], strict=True)
            )
            where = (rows[:, None] * x.shape[3] + columns).flatten()
            coverage.view(-1).index_add_(0, where, self.weight.flatten())
            x[0].flatten(1).index_add_(1, where, (restored[0] * self.weight).flatten(1))
        return x.div_(coverage)


def _aligned(length: float) -> int:
    """Round up, so that a strided network meets each pixel at the same phase in every tile."""
    return 4 * math.ceil(length / 4)


def _reach(physics: ThresholdedDownsampling, damping: float) -> int:
    """How far one sample's influence on the Wiener estimate goes. A kernel with zeros rings far beyond its width."""
    cells = 4 * _MAX_REACH // physics.factor
    impulse = physics.filter.new_zeros(1, physics.img_size[0], cells, cells)
    impulse[..., cells // 2, cells // 2] = 1
    response = wiener_bank(physics.on_grid(*[cells * physics.factor] * 2), [damping], impulse)(impulse)[:, 0]
    return max(*kernel_extent(response.square()), *kernel_extent(physics.filter)) // 2


def _fade(length: int, start: int, core: int, width: int, like: Tensor) -> Tensor:
    """Weights that cross one half at each edge of the tile's core."""
    position = torch.arange(length, device=like.device) + 0.5 - start
    return (torch.minimum(position, core - position) / width + 0.5).clamp(0, 1)
