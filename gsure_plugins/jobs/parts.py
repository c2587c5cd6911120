"""Divide a file into what is restored at once: its pages, or its volumes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gsure_plugins.arrays import checked_voxel
from gsure_plugins.io import Picture, Stack
from gsure_plugins.io.axes import StackAxes, relabelled
from gsure_plugins.io.calibration import PixelSize, pixel_size
from gsure_plugins.io.given import GivenKernel
from gsure_plugins.physics.kernels import EachChannel, has_depth
from gsure_plugins.volumes import gains_from_volume, needs_volume


class Part(NamedTuple):
    """The numbers of its ``pages`` in the file, and its ``kernel``, ``axes`` and ``voxel`` for `restore`."""

    pages: range
    keywords: dict[str, Any]

    @property
    def is_volume(self) -> bool:
        return len(self.pages) > 1


class Divider(NamedTuple):
    """The settings that decide a file's parts.

    Attributes:
        voxel: In place of the file's own.
        axes: The user's letters, which may rename the file's pages.
        enlargement: How many times finer than the file's the kernel's pixels are.
        resamples: Whether a calibrated kernel is brought to those pixels.
        denoises_in_depth: Whether a z-stack with no kernel may be a volume.
    """

    kernel: GivenKernel
    voxel: Sequence[float] | None
    axes: str | None
    scale: int
    enlargement: int = 1
    resamples: bool = True
    denoises_in_depth: bool = False

    def check_header(self, shape: tuple[int, ...], axes: str) -> None:
        """Refuse a volume that is too large, before it is read."""
        found = StackAxes.of(shape, relabelled(axes, self.axes))
        needs_volume(found.shape, self.kernel.weights(found.letters, found.shape[-1])[0], self.scale)

    def parts(self, picture: Picture) -> tuple[list[Part], list[str]]:
        """Also a note on each kernel that was resampled."""
        parts, notes, first = list[Part](), list[str](), 0
        for stack in picture.stacks:
            axes = relabelled(stack.axes, self.axes)
            found, pixel = StackAxes.of(stack.pixels.shape, axes), self._pixel(picture, stack)
            sharp = pixel.finer(self.enlargement) if pixel and self.resamples else None
            weights, changes = self.kernel.weights(found.letters, found.shape[-1] - stack.alpha, sharp)
            notes += [note for note in changes if note not in notes]
            volumes = found.volumes()
            is_deep = needs_volume(found.shape, weights, self.scale) or (
                self.denoises_in_depth
                and weights is None
                and "Z" in axes
                and gains_from_volume(stack.pages[volumes[0].start : volumes[0].stop : volumes[0].step])
            )
            if pixel and pixel.deep and "Z" not in found.letters and len(stack.pages) > 1 and has_depth(weights, 2):
                notes.append(
                    f"its axes are {axes}, so each page is taken in 2-D; if the pages are planes, give --axes with a Z"
                )
            keywords = {
                # As a list of this type, arrays are known to have their channels last.
                "kernel": EachChannel([weights]) if isinstance(weights, np.ndarray) else weights,
                "axes": "ZYXC" if is_deep else None,
                "voxel": pixel and pixel.voxel,
            }
            groups = volumes if is_deep else [range(page, page + 1) for page in range(len(stack.pages))]
            parts += [Part(range(first + g.start, first + g.stop, g.step), keywords) for g in groups]
            first += len(stack.pages)
        return parts, notes

    def _pixel(self, picture: Picture, stack: Stack) -> PixelSize | None:
        voxel = checked_voxel(self.voxel)
        return PixelSize.of_voxel(voxel) if voxel else pixel_size(picture, stack)
