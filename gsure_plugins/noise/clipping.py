"""Samples that a sensor or a file format cut off at the end of its range."""

import math

import torch
from torch import Tensor


def clipped_sides(y: Tensor) -> Tensor:
    """-1 where samples pile up at an image's lowest value, 1 where at its highest, and 0 elsewhere.

    Float and 12-bit data do not end at their type's limits, so only the pile-up tells.
    """
    sides = torch.zeros_like(y, dtype=torch.int8)
    for image, marks in zip(y, sides, strict=True):
        lowest, highest = (image == extreme for extreme in image.aminmax())
        if lowest.all():
            continue
        above = image == image.masked_fill(lowest, math.inf).min()
        below = image == image.masked_fill(highest, -math.inf).max()
        if _piles_up(lowest, above) and not _counts_photons(lowest, above):
            marks.masked_fill_(lowest, -1)
        if _piles_up(highest, below):
            marks.masked_fill_(highest, 1)
    return sides


def _piles_up(extreme: Tensor, next_to_it: Tensor) -> bool:
    return bool(extreme.count_nonzero() > 2 * next_to_it.count_nonzero() + 8)


def _counts_photons(zero: Tensor, one: Tensor) -> bool:
    """Among counts, a lone sample between zeros is one step up. Clipped noise leaves any value there."""
    lone = zero[..., :-2] & ~zero[..., 1:-1] & zero[..., 2:]
    return bool(2 * (lone & one[..., 1:-1]).count_nonzero() > lone.count_nonzero() > 0.003 * zero.count_nonzero())
