"""A user's kernel, turned to an image's axes and resampled to its pixels."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gsure_plugins.errors import require
from gsure_plugins.io.calibration import PixelSize
from gsure_plugins.io.kernels import KernelFile, names_file, open_kernel
from gsure_plugins.layout import in_order, only
from gsure_plugins.physics.kernels import EachChannel, Weights, resampled

Kernel = str | Path | ArrayLike | Sequence[str | Path | ArrayLike] | None
_SAME_SIZE = 0.02  # calibrations are rounded, and this changes no result visibly


class GivenKernel:
    """A spec, a file or an array, or a list with one for each channel. Files are read at once.

    A list of arrays is one array, unless the image has labelled ``axes`` with a C among them.
    """

    def __init__(self, kernel: Kernel, axes: str | None = None) -> None:
        self.is_arranged = isinstance(kernel, EachChannel)
        parts: Any = kernel if _is_list_of_kernels(kernel, axes) else [kernel]
        self.parts = [open_kernel(part) if names_file(part) else part for part in parts]

    def weights(self, axes: str | None, channels: int, pixel: PixelSize | None = None) -> tuple[Weights, list[str]]:
        """For an image with these ``axes``, and a note on each file that was resampled to the result's ``pixel``."""
        parts, notes = EachChannel(), list[str]()
        for part in self.parts:
            if isinstance(part, KernelFile):
                weights = _from_file(part, axes, channels if len(self.parts) == 1 else 1)
                part, changes = _on_pixels(weights, part.pixel, pixel)
                notes += [note for note in changes if note not in notes]
            elif not (axes is None or part is None or isinstance(part, str) or self.is_arranged):
                part = _from_array(np.asarray(part), axes)
            parts.append(part)
        return (parts[0] if len(parts) == 1 else parts), notes

    @property
    def is_bulky(self) -> bool:
        """Whether a file holds more planes than a picture has colours."""
        return any(isinstance(part, KernelFile) and part.planes[0, 0].size > 4 for part in self.parts)

    def identity(self, briefly: bool) -> object:
        """What stands for it in a stamp: a file by its weights, or ``briefly`` by their digest."""

        def of(part: object) -> object:
            if not isinstance(part, KernelFile):
                return part
            if briefly:
                return part.planes.shape, part.pixel, hashlib.sha256(np.ascontiguousarray(part.planes).data).hexdigest()
            return part.planes.tolist()

        return of(self.parts[0]) if len(self.parts) == 1 else [of(part) for part in self.parts]


def _is_list_of_kernels(kernel: Kernel, axes: str | None) -> bool:
    if not isinstance(kernel, list | tuple) or not kernel:
        return False
    if isinstance(kernel, EachChannel) or any(isinstance(part, str | Path) for part in kernel):
        return True
    return "C" in (axes or "") and all(getattr(part, "ndim", 0) >= 2 for part in kernel)


def _from_array(array: np.ndarray, axes: str) -> np.ndarray:
    """It has the image's order of Y and X, then of Z if it has a third axis, and then of C."""
    array = np.atleast_2d(array)
    available = only("YXZC", axes)
    if array.ndim == 3 and len(available) == 2:  # a volume, which is refused later for want of a Z axis
        axes, available = "Z" + axes, "YXZ"
    require(
        array.ndim <= len(available),
        f"the kernel's shape is {array.shape}, and it can have no axes but {only(axes, available)}, in that order",
    )
    return _planar_if_thin(in_order(array, only(axes, available[: array.ndim]), "ZYXC"))


def _from_file(file: KernelFile, axes: str | None, channels: int) -> np.ndarray:
    """Pages are channels if they are as many and could be nothing else. Otherwise they are planes."""
    is_stack = "Z" in (axes or "")
    fits_channels = file.planes[0, 0].size in (1, channels)
    if (fits_channels and not (is_stack and file.has_z)) or not (is_stack or file.has_z):
        return file.planes
    return _from_array(file.volume, axes or "YX") if file.is_in_images_order else _planar_if_thin(file.volume)


def _planar_if_thin(volume: np.ndarray) -> np.ndarray:
    return volume[0] if len(volume) == 1 else volume


def _on_pixels(weights: np.ndarray, own: PixelSize | None, pixel: PixelSize | None) -> tuple[np.ndarray, list[str]]:
    if own is None or pixel is None or own.unit != pixel.unit:
        return weights, []
    pairs = [(own.deep, pixel.deep)] * (weights.ndim == 4) + [(own.down, pixel.down), (own.across, pixel.across)]
    ratios = [old / new if old and new and abs(old / new - 1) > _SAME_SIZE else 1.0 for old, new in pairs]
    if set(ratios) == {1.0}:
        return weights, []
    shown = [pair for pair in (pairs if weights.ndim == 4 else pairs[-1:]) if all(pair)]
    old, new = ("×".join(f"{side:.4g}" for side in sides) for sides in zip(*shown, strict=True))
    what = "voxels" if weights.ndim == 4 else "pixels"
    note = f"the kernel was resampled from its {what} of {old} {own.unit} to the result's {new}"
    return resampled(weights, ratios), [note]
