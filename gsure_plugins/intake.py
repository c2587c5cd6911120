"""What `restore` and `degrade` both do first: settle the image's layout, its kernel and its operator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from deepinv.physics import Physics
from numpy.typing import ArrayLike

from gsure_plugins.arrays import MAX_VOLUME_SAMPLES, check_page, check_size, checked_array, checked_voxel, to_tensor
from gsure_plugins.by_name import Options, build_operator
from gsure_plugins.errors import InputError, require
from gsure_plugins.io.calibration import PixelSize
from gsure_plugins.io.given import GivenKernel, Kernel
from gsure_plugins.layout import Layout, checked_axes, in_order
from gsure_plugins.physics.convert import image_size
from gsure_plugins.physics.kernels import Weights
from gsure_plugins.volumes import gains_from_volume, needs_volume

type Operator = str | Physics | None
SHAPE_ERRORS = (ValueError, RuntimeError, IndexError, AssertionError)
"""What operators raise at an array of the wrong shape."""


@dataclass(frozen=True)
class Intake:
    """A checked array, and what blurs it.

    Attributes:
        voxel: The sharp image's, in micrometres.
        notes: What was done to the kernel.
    """

    array: np.ndarray
    layout: Layout
    kernel: Weights
    scale: int
    voxel: tuple[float, ...] | None
    operator: Operator
    options: Options
    notes: list[str]

    @classmethod
    def of(
        cls,
        image: ArrayLike,
        axes: str | None,
        kernel: Kernel,
        scale: int,
        voxel: Sequence[float] | None,
        operator: Operator,
        options: Options,
        is_sharp: bool = False,
        resamples: bool = True,
    ) -> "Intake":
        """``image`` is the measurement, unless it ``is_sharp``. ``voxel`` is its own."""
        check_size(1, 1, 1, scale)
        array, enlargement = checked_array(image), 1 if is_sharp else scale
        voxel = checked_voxel(voxel, enlargement)
        has_own_size = not (operator is None or isinstance(operator, str)) or "img_size" in (options or {})
        if has_own_size and axes is None:
            layout = Layout.of_measurement(array.shape)
        else:
            layout = Layout(checked_axes(axes, array.shape))
        require(
            axes is not None or array.ndim != 3 or array.shape[2] <= 4 or not (voxel and len(voxel) == 3),
            f"the voxel has a Z side, so say which axis of the {array.shape} image is Z, as in axes='ZYX'",
        )
        letters = None if axes is None else layout.axes
        stack = in_order(array, layout.axes, "ZYXC")
        pixel = PixelSize.of_voxel(voxel) if voxel and resamples else None
        weights, notes = GivenKernel(kernel, letters).weights(letters, stack.shape[-1], pixel)
        if has_own_size:
            require(array.size <= MAX_VOLUME_SAMPLES, f"{array.shape} is too large for this operator")
            layout = replace(layout, spatial="ZYX") if "Z" in (letters or "") else layout
        else:
            check_page(stack.shape[1:], enlargement, array.shape)
            require(array.size, f"the image is empty: its shape is {array.shape}")
            layout = replace(layout, spatial="ZYX") if needs_volume(stack.shape, weights, scale) else layout
        return cls(array, layout, weights, scale, voxel, operator, options, notes)

    def for_denoising_in_depth(self) -> "Intake":
        """As volumes, if that is a plain denoising that they would help."""
        if "Z" in self.layout.counted and self.kernel is None and self.scale == 1 and self.operator is None:
            volumes = replace(self.layout, spatial="ZYX")
            if gains_from_volume(volumes.first(self.array)):
                return replace(self, layout=volumes)
        return self

    @property
    def counts(self) -> tuple[int, ...]:
        """How many frames lie along each axis that counts them."""
        return self.layout.frames(self.array).shape[: len(self.layout.counted)]

    def physics(self, enlargement: int, device: torch.device, **repairs: bool) -> tuple[Any, list[str]]:
        """The operator for images ``enlargement`` times a frame's size, and what was done to its kernel."""
        *sides, channels = self.layout.first(self.array).shape
        size = (channels, *(side * enlargement for side in sides))
        physics, notes = build_operator(
            size, self.kernel, self.scale, self.operator, self.options, device, self.voxel, **repairs
        )
        return physics, self.notes + notes

    def measured_by(self, physics: Any, device: torch.device) -> "Intake":
        """With the layout in which the array fits the user's operator."""
        if self.operator is None:
            return self
        problems = []
        # Two axes are a grey picture, or else a list of readings for each channel.
        for layout in [self.layout, *[Layout("XC", "X")] * (self.layout == Layout("YX"))]:
            try:
                image_size(to_tensor(np.zeros(layout.first(self.array).shape, np.float32), device), physics)
            except torch.OutOfMemoryError:
                raise
            except SHAPE_ERRORS as error:
                problems.append(str(error).partition("\n")[0])
            else:
                return replace(self, layout=layout)
        advice = "; its option img_size=(C, H, W) gives the image's own shape" * isinstance(self.operator, str)
        advice = advice or "; give one measurement with its channels last, and a volume with axes='ZYX'"
        raise InputError(
            f"a measurement of shape {self.array.shape} does not fit {type(physics).__name__} ({problems[0]}){advice}"
        )
