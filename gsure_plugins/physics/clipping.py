"""Samples that a sensor or a file format cut off at the end of its range."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.physics.windows import local_max

_PLATEAU_RADIUS = 4


def clip_levels(y: Tensor) -> tuple[float, float]:
    """The lowest and highest value if samples pile up there, or else ∓infinity.

    Float and 12-bit data do not end at their type's limits, so only the pile-up tells.
    """
    low, high = (float(extreme) for extreme in y.aminmax())
    if low == high:
        return -math.inf, math.inf
    above_low = y.masked_fill(y == low, math.inf).min()
    below_high = y.masked_fill(y == high, -math.inf).max()

    def piles_up(level: float, neighbour: Tensor) -> bool:
        return bool((y == level).count_nonzero() > 2 * (y == neighbour).count_nonzero() + 8)

    cut_below = piles_up(low, above_low) and not _counts_photons(y == low, y == above_low)
    return low if cut_below else -math.inf, high if piles_up(high, below_high) else math.inf


def _counts_photons(zero: Tensor, one: Tensor) -> bool:
    """Among counts, a lone sample between zeros is one step up. Clipped noise leaves any value there."""
    lone = zero[..., :-2] & ~zero[..., 1:-1] & zero[..., 2:]
    return bool(2 * (lone & one[..., 1:-1]).count_nonzero() > lone.count_nonzero() > 0.003 * zero.count_nonzero())


def clipped_sides(y: Tensor) -> Tensor:
    """-1 where ``y`` is clipped from below, 1 where from above, and 0 elsewhere.

    Wide plateaus, such as a black frame, hold no noise to clip and are taken at face value.
    """
    sides = torch.zeros_like(y, dtype=torch.int8)
    for side, level in zip((-1, 1), clip_levels(y), strict=True):
        if math.isfinite(level):
            clipped = y == level
            sides.masked_fill_(clipped & ~local_max(~local_max(~clipped, _PLATEAU_RADIUS), _PLATEAU_RADIUS), side)
    return sides


def flatten_plateaus(x: Tensor, y: Tensor, levels: tuple[float, float], extent: int) -> None:
    """Where ``y`` sits at one of its `clip_levels` for ``extent`` around, set its restoration ``x`` to that level."""
    for level in filter(math.isfinite, levels):
        varied = local_max(y != level, _PLATEAU_RADIUS * math.ceil(extent / (2 * _PLATEAU_RADIUS + 1)))
        x.masked_fill_(F.interpolate((~varied).byte(), x.shape[2:]).bool(), level)


def declip(y: Tensor, sides: Tensor, expected: Tensor, std: Tensor) -> Tensor:
    """Replace each clipped sample by its mean beyond the limit, given its noise-free value ``expected``."""
    where = sides.nonzero(as_tuple=True)
    side, mean, spread = sides[where], expected[where], std[where]
    beyond = side * (mean - y[where]) / spread
    mills_ratio = math.sqrt(2 / math.pi) / torch.special.erfcx(-beyond / math.sqrt(2))
    return y.index_put(where, mean + side * spread * mills_ratio)
