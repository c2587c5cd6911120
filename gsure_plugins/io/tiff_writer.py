"""Write TIFF of the kind that was read: plain, ImageJ's or OME."""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile

from gsure_plugins.errors import require
from gsure_plugins.io import imagej, ome, tiff_tags
from gsure_plugins.io.picture import INCH, Picture, Stack
from gsure_plugins.io.tiff import COLOURS, PREMULTIPLIED, alpha_last, flip_lab_signs, times_opacity

_UNSPECIFIED, _STRAIGHT = 0, 2


def write(file: BinaryIO, picture: Picture, stamp: str, as_ome: bool = False) -> None:
    stacks = [_as_stored(stack) for stack in picture.stacks]
    description = None
    if picture.ome is not None and ome.describes(picture.ome, stacks):
        description = ome.updated(picture.ome, stacks, picture.scale)
    as_ome = description is None and (as_ome or picture.ome is not None)
    as_imagej = picture.imagej is not None and not as_ome and imagej.holds(stacks[0], stacks[0].pixels.dtype)
    # ImageJ has a way of its own past 4 GB.
    big = sum(stack.pixels.nbytes for stack in stacks) > 2**32 - 2**25 and not as_imagej
    with tifffile.TiffWriter(file, bigtiff=big, byteorder="<", imagej=as_imagej, ome=as_ome) as writer:
        for stack in stacks:
            metadata = None
            if as_imagej:
                stack, metadata = imagej.for_writing(stack, picture.imagej or {}, picture.scale)
            elif as_ome:
                metadata = ome.invented(stack, picture)
            elif picture.ome is None and stack.shaped is not None:
                kept = {key: value for key, value in stack.shaped.items() if key not in ("shape", "truncated")}
                metadata = kept | {"axes": stack.axes}
            options: dict[str, Any] = (
                _layout(stack, as_imagej) | _resolution(stack, as_imagej) | {"software": stamp, "metadata": metadata}
            )
            one_by_one = metadata is None and len(stack.tags) > 1
            for pixels, tags in zip(stack.pixels if one_by_one else [stack.pixels], stack.tags or [{}], strict=False):
                if metadata is None and tiff_tags.DESCRIPTION in tags:
                    own = tags[tiff_tags.DESCRIPTION][1]
                    description = own.encode() if isinstance(own, str) else own
                extratags = tiff_tags.for_writing(tags, stack, picture.scale)
                writer.write(pixels, description=description, extratags=extratags, **options)
                description = None


def write_ome(file: BinaryIO, picture: Picture, stamp: str) -> None:
    write(file, picture, stamp, as_ome=True)


def notes(picture: Picture, scale: float, dtype: str | None, as_ome: bool) -> list[str]:
    """Refuse what OME cannot describe, and say which of ImageJ's and OME's metadata will not be kept."""
    for stack in picture.stacks if as_ome else []:
        type_name = dtype or stack.pixels.dtype.name
        require(type_name not in ("float16", "int64", "uint64"), f"OME cannot hold {type_name}; give another --dtype")
        require(picture.ome is not None or len(stack.axes.replace("S", "")) <= 5, "OME holds at most five axes")
    if picture.ome is not None:
        return ome.losses(picture.ome, scale)
    if picture.imagej is None:
        return []
    if as_ome:
        return ["of ImageJ's metadata, OME keeps only the steps in space and time"]
    if not imagej.holds(picture.stacks[0], np.dtype(dtype or picture.stacks[0].pixels.dtype)):
        return ["ImageJ's format cannot hold this type, so of its metadata only the pixel size is kept"]
    return imagej.losses(picture.imagej, scale)


def _as_stored(stack: Stack) -> Stack:
    """Undo what reading did to the samples, and put the axes in an order that TIFF has."""
    if stack.axes.endswith("C") and "S" not in stack.axes:
        stack = replace(stack, axes=stack.axes[:-1] + "S")
    stack = stack.ending_in("YXS" if stack.axes.endswith("S") else "SYX")
    if PREMULTIPLIED in stack.extras:
        stack = times_opacity(stack, 1)
    pixels, axis = stack.pixels, stack.axes.find("S")
    if any(stack.extras):
        pixels = pixels.take(np.argsort(alpha_last(stack.extras, pixels.shape[axis])), axis)
    if stack.photometric == "cielab":
        pixels = flip_lab_signs(pixels, axis)
    return replace(stack, pixels=pixels)


def _layout(stack: Stack, as_imagej: bool) -> dict[str, Any]:
    samples = stack.pixels.shape[stack.axes.index("S")] if "S" in stack.axes else 1
    photometric = stack.photometric or ("rgb" if samples - stack.alpha == 3 else "minisblack")
    extras = max(samples - COLOURS[photometric] - stack.alpha, 0) * [_UNSPECIFIED] + stack.alpha * [_STRAIGHT]
    can_tint = stack.pixels.dtype.char in ("BHf" if as_imagej else "B")
    tinted = can_tint and stack.colormap is not None and stack.colormap.shape[1] == 256
    return {
        "photometric": "palette" if tinted and stack.pixels.dtype == np.uint8 else photometric,
        "colormap": stack.colormap if tinted else None,
        "planarconfig": None if samples == 1 else "contig" if stack.axes.endswith("S") else "separate",
        "extrasamples": (stack.extras if len(stack.extras) == len(extras) else extras) or None,
        "iccprofile": stack.profile,
    }


def _resolution(stack: Stack, as_imagej: bool) -> dict[str, Any]:
    density, unit = (
        stack.density,
        {(INCH, INCH): "inch", (0.01, 0.01): "centimeter"}.get(stack.metres or (0, 0), "none"),
    )
    if unit == "none" and stack.metres and not as_imagej:  # ImageJ names its unit itself
        density, unit = stack.per(0.01), "centimeter"
    if not density or not all(2**-32 < dots < 2**32 - 1 for dots in density):  # beyond TIFF's fractions
        return {}
    return {"resolution": density, "resolutionunit": unit}
