"""The size of a file's pixels on the specimen or on the sky."""

import math
from pathlib import Path
from typing import NamedTuple

from gsure_plugins.io.files import read_picture, suffix_of
from gsure_plugins.io.kernels import kernel_file
from gsure_plugins.io.picture import Picture

_LONGEST_UNIT = 1e-3  # metres. Inches and centimetres come from a printer's resolution.


class PixelSize(NamedTuple):
    unit: str
    down: float
    across: float


def pixel_size(picture: Picture, name: str = "") -> PixelSize | None:
    """By ImageJ's or OME's calibration, or a FITS header's celestial axes. ``name`` chooses a FITS extension."""
    for unit in picture.fits:
        if unit.image and (unit.image.name == name if name else unit.is_restored):
            header = unit.header
            if not str(header.get("CTYPE1", "")).startswith(("RA--", "GLON", "ELON")):
                return None
            across, down = (_degrees(header, axis) for axis in (1, 2))
            return PixelSize("arcsec", 3600 * down, 3600 * across) if across and down else None
    stack = picture.stacks[0]
    is_calibrated = picture.ome is not None or picture.imagej is not None
    if not (is_calibrated and stack.metres and max(stack.metres) <= _LONGEST_UNIT and (density := stack.per(1e-6))):
        return None
    return PixelSize("µm", 1 / density[1], 1 / density[0])


def kernel_pixel_size(kernel: str | None) -> PixelSize | None:
    if kernel is None or not suffix_of(file := kernel_file(kernel)):
        return None
    return pixel_size(read_picture(file), kernel.rpartition(":")[2] if file != Path(kernel) else "")


def _degrees(header: dict, axis: int) -> float:
    if "CD1_1" in header or "CD1_2" in header:
        return math.hypot(*(header.get(f"CD{row}_{axis}", 0) for row in (1, 2)))
    if "CDELT1" not in header and "PC1_1" not in header:
        return 0.0
    steps = (header.get(f"CDELT{row}", 1) * header.get(f"PC{row}_{axis}", row == axis) for row in (1, 2))
    return math.hypot(*steps)
