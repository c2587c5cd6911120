"""A file's pixels, and what must survive their restoration."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from gsure_plugins.arrays import full_range

INCH = 0.0254
# Lengths as OME, ImageJ and TIFF spell them.
METRES = {
    name: metres
    for names, metres in (
        ("fm", 1e-15),
        ("pm", 1e-12),
        ("\u00c5 \u212b angstrom", 1e-10),
        ("nm nanometer", 1e-9),
        ("\u00b5m \u03bcm um micron microns micrometer", 1e-6),
        ("thou", INCH / 1000),
        ("mm millimeter", 1e-3),
        ("cm centimeter", 1e-2),
        ("in inch inches", INCH),
        ("dm", 0.1),
        ("ft", 12 * INCH),
        ("m meter", 1.0),
        ("km", 1e3),
    )
    for name in names.split()
}
Tags = dict[int, tuple[int, Any]]  # a TIFF tag's type and value, by its code


@dataclass(frozen=True)
class Stack:
    """Equally shaped pages, laid out as in their file.

    Attributes:
        axes: A letter for each axis, as tifffile names them: Y and X, S or C for channels, and others for pages.
        alpha: Whether the last channel is opacity, which is carried over and not restored. It is never premultiplied.
        photometric: TIFF's name for what the channels mean; ``None`` for RGB or grey by their number.
        missing: The value that, like NaN, marks a sample as not measured.
        gain: What the file's values have been multiplied by.
        profile: The ICC colour profile.
        density: Pixels for each unit of length, across and down.
        metres: The length of those units, if it is known.
        spacing: The distance between planes in metres, if it is known.
        extras: TIFF's labels for the channels after the colours, in the file's order.
        tags: For each of a TIFF's pages, the tags to write again.
        shaped: What tifffile noted about the array; ``None`` for a TIFF that is just pages.
    """

    pixels: np.ndarray
    axes: str
    alpha: bool = False
    photometric: str | None = None
    missing: float | None = None
    gain: float = 1.0
    profile: bytes | None = None
    density: tuple[float, float] | None = None
    metres: tuple[float, float] | None = None
    name: str = ""
    spacing: float | None = None
    extras: tuple[int, ...] = ()
    colormap: np.ndarray | None = None
    tags: Sequence[Tags] = ()
    shaped: dict[str, Any] | None = field(default_factory=dict)

    @cached_property
    def pages(self) -> np.ndarray:
        """The pixels as ``(pages, H, W, C)``."""
        pixels = self._channels_last()
        return pixels.reshape(-1, *pixels.shape[-3:])

    def per(self, metres: float) -> tuple[float, float] | None:
        """Pixels in this length, across and down."""
        if not (self.density and self.metres):
            return None
        return self.density[0] * metres / self.metres[0], self.density[1] * metres / self.metres[1]

    def unmeasured(self, pixels: np.ndarray) -> np.ndarray:
        return ~np.isfinite(pixels) if self.missing is None else ~np.isfinite(pixels) | (pixels == self.missing)

    def with_pages(self, pages: Sequence[np.ndarray], scale: float) -> "Stack":
        """The same layout around other pages, which are ``scale`` times as fine."""
        pixels = np.stack(pages).reshape(*self._channels_last().shape[:-3], *pages[0].shape)
        stack = replace(self, density=self.density and (self.density[0] * scale, self.density[1] * scale))
        if pixels.shape[-1] != self.pages.shape[-1]:  # as after demosaicing
            stack = replace(stack, photometric=None, profile=None, extras=(), colormap=None)
        if self._channel_axis() is None and pixels.shape[-1] == 1:
            return replace(stack, pixels=np.moveaxis(pixels[..., 0], (-2, -1), self._image_axes()))
        stack = stack if self._channel_axis() is not None else replace(stack, axes=self.axes + "S")
        return replace(stack, pixels=np.moveaxis(pixels, (-3, -2, -1), stack._image_axes()))

    def ending_in(self, last: str) -> "Stack":
        """Transposed so that those of the axes ``last`` that it has come last."""
        axes = "".join(sorted(self.axes, key=last.find))
        return replace(self, axes=axes, pixels=self.pixels.transpose([self.axes.index(letter) for letter in axes]))

    def upright(self, orientation: int) -> "Stack":
        """Apply an EXIF orientation."""
        rows, columns = self._image_axes()[:2]
        flips = {2: [columns], 3: [rows, columns], 4: [rows], 6: [rows], 7: [rows, columns], 8: [columns]}
        pixels = np.flip(self.pixels, tuple(flips.get(orientation, [])))
        if not 5 <= orientation <= 8:
            return replace(self, pixels=pixels)
        return replace(self, pixels=pixels.swapaxes(rows, columns), density=self.density and self.density[::-1])

    def _channel_axis(self) -> int | None:
        return next((self.axes.index(letter) for letter in "SC" if letter in self.axes), None)

    def _image_axes(self) -> list[int]:
        return [axis for axis in (self.axes.index("Y"), self.axes.index("X"), self._channel_axis()) if axis is not None]

    def _channels_last(self) -> np.ndarray:
        moved = np.moveaxis(self.pixels, self._image_axes(), range(-len(self._image_axes()), 0))
        return moved[..., None] if self._channel_axis() is None else moved


@dataclass(frozen=True)
class Picture:
    """The contents of an image file. Each format's own metadata stay as they were read, and its writer rescales them.

    Attributes:
        scale: How many times finer the pixels are than those that the metadata describe.
        chunks: PNG's chunks on colour, and its texts.
        fits: Each header and data unit, as `fits.Unit`.
        notes: For the user: what could not be kept as it was.
    """

    stacks: list[Stack]
    scale: float = 1.0
    chunks: Sequence[tuple[bytes, bytes]] = ()
    imagej: dict[str, Any] | None = None
    ome: Element | None = None
    fits: Sequence[Any] = ()
    notes: Sequence[str] = ()


def stored_as(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """From `restore`'s units, in which an integer type's largest value is 1."""
    precision = np.float32 if dtype.itemsize <= 2 else np.float64
    return rounded(values if dtype.kind == "f" else np.multiply(values, full_range(dtype), dtype=precision), dtype)


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest values that a type holds."""
    return np.clip(values if dtype.kind == "f" else np.rint(values), *limits(dtype)).astype(dtype)


def limits(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max) if dtype.itemsize < 4 else np.inf
        return -largest, largest
    # As a float, the largest 64-bit integer rounds up and out of its type.
    return np.iinfo(dtype).min, np.iinfo(dtype).max - 2047 * (dtype.itemsize == 8)


def resampled(pixels: np.ndarray, sizes: dict[int, int]) -> np.ndarray:
    """The nearest samples on a grid with these sizes, given by axis."""
    for axis, size in sizes.items():
        pixels = pixels.take(((np.arange(size) + 0.5) * pixels.shape[axis] / size).astype(int), axis)
    return pixels
