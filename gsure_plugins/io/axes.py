"""Which axes of an array are rows (Y), columns (X), channels (S or C) and pages (any other letter)."""

import numpy as np

from gsure_plugins.arrays import check_size
from gsure_plugins.errors import InputError, require

MAX_FILE_SAMPLES = 2_000_000_000
FEW_CHANNELS = 16


def given_axes(shape: tuple[int, ...], axes: str | None) -> str | None:
    """The user's letters for an unlabelled array. A folder of stacks may also hold single planes."""
    if axes is None or len(shape) == 2 < len(axes):
        return None
    require(len(axes) == len(shape), f"--axes {axes} names {len(axes)} axes, and the array's shape is {shape}")
    return axes


def guess_axes(shape: tuple[int, ...]) -> str:
    """For an array with no labels, where its shape leaves little doubt."""
    require(len(shape) >= 2, f"an array of shape {shape} is not an image")
    require(len(shape) <= 3, f"say with --axes what the axes of the {shape} array are, as in {'TZCYX'[-len(shape) :]}")
    if len(shape) == 2:
        return "YX"
    first, middle, last = shape
    if last <= 4 and last < max(first, middle):
        return "YXS"
    if first <= 4:
        return "SYX"
    if last < min(first, middle) and (last <= FEW_CHANNELS or first == middle or 4 * last < min(first, middle)):
        return "YXS"
    if first < min(middle, last) or middle == last:
        return "IYX"
    raise InputError(f"the {shape} array could be {first} pages or {last} channels; give --axes ZYX or --axes YXC")


def check_shape(shape: tuple[int, ...], axes: str, scale: int) -> None:
    """Refuse what is too large, from a file's header alone."""
    sizes = dict(zip(axes, shape, strict=True))
    require("Y" in sizes and "X" in sizes and all(shape), f"an array of shape {shape} is not an image")
    check_size(sizes["Y"], sizes["X"], sizes.get("S", sizes.get("C", 1)), scale)
    samples = int(np.prod(shape, dtype=float)) * scale**2
    require(
        samples <= MAX_FILE_SAMPLES, f"{samples:,} samples are too many for one file; the limit is {MAX_FILE_SAMPLES:,}"
    )
