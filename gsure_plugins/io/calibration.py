"""The size of a file's pixels on the specimen or on the sky."""

import math
from typing import NamedTuple

from gsure_plugins.io.picture import Picture, Stack

_LONGEST_UNIT = 1e-3  # metres. Inches and centimetres come from a printer's resolution.


class PixelSize(NamedTuple):
    unit: str
    down: float
    across: float
    deep: float | None = None

    @classmethod
    def of_voxel(cls, voxel: tuple[float, ...]) -> "PixelSize":
        return cls("µm", voxel[-2], voxel[-1], voxel[0] if len(voxel) == 3 else None)

    @property
    def voxel(self) -> tuple[float, ...] | None:
        """As `restore` takes it."""
        return tuple(side for side in (self.deep, self.down, self.across) if side) if self.unit == "µm" else None

    def finer(self, scale: int) -> "PixelSize":
        return self._replace(down=self.down / scale, across=self.across / scale)


def pixel_size(picture: Picture, stack: Stack) -> PixelSize | None:
    """Of one of the picture's stacks, by ImageJ's or OME's calibration, or a FITS header's celestial axes."""
    for unit in picture.fits:
        if unit.image is stack:
            header = unit.header
            if not str(header.get("CTYPE1", "")).startswith(("RA--", "GLON", "ELON")):
                return None
            across, down = (_degrees(header, axis) for axis in (1, 2))
            return PixelSize("arcsec", 3600 * down, 3600 * across) if across and down else None
    is_calibrated = picture.ome is not None or picture.imagej is not None
    if not (is_calibrated and stack.metres and max(stack.metres) <= _LONGEST_UNIT and (density := stack.per(1e-6))):
        return None
    return PixelSize("µm", 1 / density[1], 1 / density[0], stack.spacing and stack.spacing / 1e-6)


def _degrees(header: dict, axis: int) -> float:
    if "CD1_1" in header or "CD1_2" in header:
        return math.hypot(*(header.get(f"CD{row}_{axis}", 0) for row in (1, 2)))
    if "CDELT1" not in header and "PC1_1" not in header:
        return 0.0
    steps = (header.get(f"CDELT{row}", 1) * header.get(f"PC{row}_{axis}", row == axis) for row in (1, 2))
    return math.hypot(*steps)
