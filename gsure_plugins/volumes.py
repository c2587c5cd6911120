"""Whether a z-stack is restored as one volume, or plane by plane."""

import math

import numpy as np

from gsure_plugins.arrays import MAX_VOLUME_SAMPLES, MIN_SIDE, check_volume
from gsure_plugins.errors import require
from gsure_plugins.physics.kernels import Weights, has_depth

_RELATED = 0.3  # the correlation of neighbouring planes' edges
_PAIRS, _SIDE = 16, 512  # how much of a stack is looked at


def needs_volume(shape: tuple[int, ...], kernel: Weights, scale: int) -> bool:
    """Whether the kernel blurs along Z. A ``(D, H, W, C)`` shape that is no fit volume is then refused."""
    if not has_depth(kernel, shape[0]):
        return False
    require(
        shape[0] > 1,
        "the kernel has a Z axis and the image has none; name a stack's axes with axes='ZYX' or --axes ZYX",
    )
    require(scale == 1, "a volume cannot be enlarged or reduced; leave out the scale, or give a 2-D kernel")
    check_volume(shape)
    return True


def gains_from_volume(stack: np.ndarray) -> bool:
    """Whether the neighbouring planes of a ``(D, H, W, C)`` stack help to denoise each other.

    Programs also label any pile of pictures as Z, so the planes must be seen to share their edges.
    """
    if len(stack) < MIN_SIDE or stack.size > MAX_VOLUME_SAMPLES:
        return False
    firsts = np.unique(np.linspace(0, len(stack) - 2, _PAIRS).astype(int))
    top, left = (max(n - _SIDE, 0) // 2 for n in stack.shape[1:3])
    middle = stack[:, top : top + _SIDE, left : left + _SIDE]
    pairs = np.array([middle[first : first + 2].mean(-1, dtype=np.float64) for first in firsts])
    pairs[~np.isfinite(pairs)] = np.nan
    # Each halving also halves the noise, which the planes do not share.
    for _ in range(3):
        height, width = (n // 2 for n in pairs.shape[2:])
        if min(height, width) < 2:
            break
        pairs = pairs[..., : 2 * height, : 2 * width].reshape(-1, 2, height, 2, width, 2).mean((3, 5))
        edges = np.nan_to_num(pairs[..., 1:, 1:] - pairs[..., :-1, :-1])
        edges -= edges.mean((2, 3), keepdims=True)
        chance = 4 / math.sqrt(edges[:, 0].size)
        if (edges[:, 0] * edges[:, 1]).mean() > max(_RELATED, chance) * np.square(edges).mean():
            return True
    return False
