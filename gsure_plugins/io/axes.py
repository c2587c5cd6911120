"""Which axes of an array are rows (Y), columns (X), channels (S or C) and pages (any other letter)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gsure_plugins.arrays import check_size
from gsure_plugins.errors import InputError, require

MAX_FILE_SAMPLES = 2_000_000_000
FEW_CHANNELS = 16
HeaderCheck = Callable[[tuple[int, ...], str], None]
"""Is given a stack's shape and axes before its pixels are read, and may refuse it."""
_UNLABELLED = "IQKLMNP"


class StackAxes(NamedTuple):
    """A file's axes, seen as volumes. Where no axis is labelled Z, a single unlabelled one stands in for it.

    Attributes:
        letters: The order of those of Z, Y, X and C that it has.
        shape: One volume's, as ``(D, H, W, C)``.
        pages: The lengths of the axes that count pages.
        depth: Which of those is Z.
    """

    letters: str
    shape: tuple[int, ...]
    pages: tuple[int, ...]
    depth: int | None

    @classmethod
    def of(cls, shape: tuple[int, ...], axes: str) -> "StackAxes":
        named = {axes.index(letter): letter for letter in "YX"}
        if channel := next((letter for letter in "SC" if letter in axes), None):
            named[axes.index(channel)] = "C"
        others = [axis for axis in range(len(axes)) if axis not in named]
        deep = [axis for axis in others if shape[axis] > 1 and axes[axis] in ("Z" if "Z" in axes else _UNLABELLED)]
        named |= {deep[0]: "Z"} if len(deep) == 1 else {}
        sizes = {letter: shape[axis] for axis, letter in named.items()}
        return cls(
            "".join(named[axis] for axis in sorted(named)),
            tuple(sizes.get(letter, 1) for letter in "ZYXC"),
            tuple(shape[axis] for axis in others),
            others.index(deep[0]) if "Z" in sizes else None,
        )

    def volumes(self) -> list[range]:
        """The numbers of each volume's pages."""
        numbers = np.arange(np.prod(self.pages, dtype=int)).reshape(self.pages)
        if self.depth is None:
            return [range(number, number + 1) for number in numbers.flat]
        rows = np.moveaxis(numbers, self.depth, -1).reshape(-1, self.shape[0]).tolist()
        return [range(row[0], row[-1] + 1, row[1] - row[0]) for row in rows]


def relabelled(own: str, given: str | None) -> str:
    """A file's axes, with the user's letters for its pages. Programs often label a z-stack's planes as time."""
    if given is None or len(given) != len(own):
        return own
    is_same = all(
        a == b or not {a, b} & set("YXSC") for a, b in zip(own.replace("S", "C"), given.replace("S", "C"), strict=True)
    )
    return "".join(a if a in "YXSC" else b for a, b in zip(own, given, strict=True)) if is_same else own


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
