"""TIFF, with ImageJ's and OME's calibration."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from gsure_plugins.io.picture import Picture, Stack, check_shape, guess_axes

_MICRONS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_IMAGEJ_CALIBRATION = ("unit", "yunit", "zunit", "spacing", "finterval", "tunit", "mode")


def read(path: Path, scale: int) -> Picture:
    with tifffile.TiffFile(path) as file:
        first = file.pages.first
        series = [s for s in file.series if not s.keyframe.is_reduced] or file.series
        if len(series) > 1 and series[0].kind == "generic":  # these group pages by shape, out of their order
            series = [tifffile.TiffPageSeries([page], parent=file) for page in file.pages if not page.is_reduced]
        stacks = [_stack(one, scale) for one in series]
        imagej = file.imagej_metadata
        density, unit = _density(file)
        picture = Picture(
            stacks,
            first.iccprofile,
            density,
            unit,
            None if imagej is None else {key: imagej[key] for key in _IMAGEJ_CALIBRATION if key in imagej},
        )
        return picture.upright(int(first.tags.valueof("Orientation", 1)))


def write(file: BinaryIO, picture: Picture, stamp: str) -> None:
    big = sum(stack.pixels.nbytes for stack in picture.stacks) > 2**32 - 2**25
    imagej = picture.imagej is not None and not big
    with tifffile.TiffWriter(file, bigtiff=big, imagej=imagej) as writer:
        for stack in picture.stacks:
            samples = stack.pixels.shape[stack.axes.index("S")] if "S" in stack.axes else 1
            photometric = stack.photometric or ("rgb" if samples - stack.alpha == 3 else "minisblack")
            extras = samples - {"rgb": 3, "separated": 4}.get(photometric, 1)
            writer.write(
                stack.pixels,
                photometric=photometric,
                planarconfig=None if samples == 1 else "contig" if stack.axes.endswith("S") else "separate",
                extrasamples=["unspecified"] * (extras - stack.alpha) + ["unassalpha"] * stack.alpha or None,
                iccprofile=picture.profile,
                resolution=picture.density,
                resolutionunit=picture.unit if picture.density else None,
                software=stamp,
                metadata={"axes": stack.axes.replace("I", "Z") if imagej else stack.axes, **(picture.imagej or {})},
            )


def _stack(series: Any, scale: int) -> Stack:
    page, axes = series.keyframe, series.axes
    # An (H, W, C) array saved without labels is stored as H pages of W×C.
    if axes == "QYX" and guess_axes(series.shape) == "YXS" and series.shape[2] < min(series.shape[1], 17):
        axes = "YXS"
    check_shape(series.shape, axes, scale)
    pixels, photometric = series.asarray(), page.photometric.name.lower()
    if photometric == "palette" and not series.parent.is_imagej:  # ImageJ's palettes only tint the display
        colours = page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T
        return Stack(colours.astype(np.uint8)[pixels], axes + "S")
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    alpha = bool(page.extrasamples) and page.extrasamples[-1] != 0
    return Stack(pixels, axes, alpha, photometric if photometric in ("miniswhite", "minisblack", "separated") else None)


def _density(file: Any) -> tuple[tuple[float, float] | None, str]:
    if file.is_ome:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
        if all(f"PhysicalSize{axis}" in pixels for axis in "XY"):
            across, down = (
                1e4 / pixels[f"PhysicalSize{axis}"] / _MICRONS[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
                for axis in "XY"
            )
            return (across, down), "centimeter"
    page = file.pages.first
    unit = tifffile.RESUNIT(page.resolutionunit).name.lower()
    calibrated = "XResolution" in page.tags and (unit != "none" or file.is_imagej or page.resolution != (1, 1))
    return (page.resolution if calibrated else None), unit
