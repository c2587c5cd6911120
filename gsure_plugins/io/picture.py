"""A file's pixels, and what must survive their restoration."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from gsure_plugins.arrays import check_size, full_range
from gsure_plugins.errors import require

MAX_FILE_SAMPLES = 2_000_000_000
_INCHES = {"inch": 1.0, "centimeter": 1 / 2.54}


@dataclass(frozen=True)
class Stack:
    """Equally shaped pages, laid out as in their file.

    Attributes:
        axes: A letter for each axis, as tifffile names them: Y and X, S or C for channels, and others for pages.
        alpha: Whether the last channel is opacity, which is carried over and not restored.
        photometric: TIFF's name for what the channels mean; ``None`` for RGB or grey by their number.
    """

    pixels: np.ndarray
    axes: str
    alpha: bool = False
    photometric: str | None = None

    @property
    def pages(self) -> np.ndarray:
        """The pixels as ``(pages, H, W, C)``."""
        pixels = self._channels_last()
        return pixels.reshape(-1, *pixels.shape[-3:])

    def map(self, process: Callable[[np.ndarray], np.ndarray]) -> "Stack":
        """Replace each page by ``process`` of it, which returns floats in `restore`'s units."""
        pages = [
            _map_visible(process, page) if self.alpha else stored_as(process(page), page.dtype) for page in self.pages
        ]
        pixels = np.stack(pages).reshape(*self._channels_last().shape[:-3], *pages[0].shape)
        if self._channel_axis() is None and pixels.shape[-1] == 1:
            return replace(self, pixels=np.moveaxis(pixels[..., 0], (-2, -1), self._image_axes()))
        grown = self if self._channel_axis() is not None else replace(self, axes=self.axes + "S", photometric=None)
        return replace(grown, pixels=np.moveaxis(pixels, (-3, -2, -1), grown._image_axes()))

    def upright(self, orientation: int) -> "Stack":
        """Apply an EXIF orientation."""
        rows, columns = self._image_axes()[:2]
        flips = {2: [columns], 3: [rows, columns], 4: [rows], 6: [rows], 7: [rows, columns], 8: [columns]}
        pixels = np.flip(self.pixels, tuple(flips.get(orientation, [])))
        return replace(self, pixels=pixels.swapaxes(rows, columns) if 5 <= orientation <= 8 else pixels)

    def _channel_axis(self) -> int | None:
        return next((self.axes.index(letter) for letter in "SC" if letter in self.axes), None)

    def _image_axes(self) -> list[int]:
        return [axis for axis in (self.axes.index("Y"), self.axes.index("X"), self._channel_axis()) if axis is not None]

    def _channels_last(self) -> np.ndarray:
        moved = np.moveaxis(self.pixels, self._image_axes(), range(-len(self._image_axes()), 0))
        return moved[..., None] if self._channel_axis() is None else moved


@dataclass(frozen=True)
class Picture:
    """The contents of an image file.

    Attributes:
        profile: The ICC colour profile.
        density: Pixels for each ``unit`` across and down.
        unit: ``"inch"``, ``"centimeter"`` or ``"none"``.
        imagej: ImageJ's calibration, which names its own unit.
    """

    stacks: list[Stack]
    profile: bytes | None = None
    density: tuple[float, float] | None = None
    unit: str = "none"
    imagej: dict[str, Any] | None = field(default=None)

    @property
    def dpi(self) -> tuple[float, float] | None:
        inches = _INCHES.get(self.unit)
        if self.imagej and self.imagej.get("unit") in ("micron", "um", "µm", "\\u00B5m"):
            inches = 1 / 25400
        return (self.density[0] / inches, self.density[1] / inches) if self.density and inches else None

    def map(self, process: Callable[[np.ndarray], np.ndarray], scale: float) -> "Picture":
        """Replace each page by ``process`` of it, which enlarges it by ``scale``."""
        density = self.density and (self.density[0] * scale, self.density[1] * scale)
        return replace(self, stacks=[stack.map(process) for stack in self.stacks], density=density)

    def upright(self, orientation: int) -> "Picture":
        density = self.density[::-1] if self.density and 5 <= orientation <= 8 else self.density
        return replace(self, stacks=[stack.upright(orientation) for stack in self.stacks], density=density)


def _map_visible(process: Callable[[np.ndarray], np.ndarray], page: np.ndarray) -> np.ndarray:
    """Carry opacity over. What lies under transparent pixels is arbitrary, so it is kept but not used."""
    colour, hidden = page[..., :-1], page[..., -1] == 0
    if hidden.any() and not hidden.all():
        colour = colour[tuple(distance_transform_edt(hidden, return_distances=False, return_indices=True))]
    colour = stored_as(process(colour), page.dtype)
    rows, columns = (
        ((np.arange(n) + 0.5) * m / n).astype(int) for n, m in zip(colour.shape, hidden.shape, strict=False)
    )
    carried = page[rows[:, None], columns]
    processed = np.concatenate([colour, carried[..., -1:]], 2)
    return np.where(carried[..., -1:] == 0, carried, processed) if carried.shape == processed.shape else processed


def guess_axes(shape: tuple[int, ...]) -> str:
    """For an array with no labels: the shorter end is channels if it comes last, or first with at most four."""
    require(len(shape) in (2, 3), f"an unlabelled array must be (H, W), (H, W, C) or (C, H, W), not {shape}")
    if len(shape) == 2:
        return "YX"
    if shape[2] < shape[0] or shape[2] <= 4 and shape[2] < shape[1]:
        return "YXS"
    return "SYX" if shape[0] <= 4 else "IYX"


def check_shape(shape: tuple[int, ...], axes: str, scale: int) -> None:
    """Refuse what is too large, from a file's header alone."""
    sizes = dict(zip(axes, shape, strict=True))
    require("Y" in sizes and "X" in sizes, f"an array of shape {shape} is not an image")
    check_size(sizes["Y"], sizes["X"], sizes.get("S", sizes.get("C", 1)), scale)
    samples = int(np.prod(shape, dtype=float)) * scale**2
    require(
        samples <= MAX_FILE_SAMPLES, f"{samples:,} samples are too many for one file; the limit is {MAX_FILE_SAMPLES:,}"
    )


def stored_as(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    scaled = np.multiply(values, full_range(dtype), dtype=np.float32 if dtype.itemsize <= 2 else np.float64)
    return np.clip(np.rint(scaled, out=scaled), limits.min, limits.max, out=scaled).astype(dtype)
