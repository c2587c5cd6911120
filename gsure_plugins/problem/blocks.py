"""Volumes: real borders on all six faces, and blocks that bound the memory."""

import math
from collections.abc import Sequence

_MARGIN_SHARE, _LARGEST_MARGINS = 0.6, (32, 40, 40)


def margins(extent: Sequence[int]) -> list[int]:
    """The unknown samples to add along each axis. Haze from farther away is smooth, and a thin layer can mimic it."""
    return [min(math.ceil(_MARGIN_SHARE * (n - 1)), most) for n, most in zip(extent, _LARGEST_MARGINS, strict=True)]
