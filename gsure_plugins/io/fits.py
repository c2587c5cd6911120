"""FITS, through astropy."""

import gzip
import re
import warnings
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gsure_plugins.arrays import MIN_SIDE
from gsure_plugins.errors import InputError, require
from gsure_plugins.io import wcs
from gsure_plugins.io.axes import HeaderCheck, given_axes
from gsure_plugins.io.picture import Picture, Stack, resampled

# Extensions that describe an image, and were not blurred with it.
_COMPANION = re.compile(
    r"(^|[^A-Z])(ERR(OR)?S?|I?VAR(IANCE)?|UNCERT\w*|SIGMA|RMS|NOISE|STAT|DQ|QUAL\w*|MASK|FLAGS?|BPM|WHT|WEIGHTS?|WMAP"
    r"|CON|CTX|EXP(MAP|OSURE)|COV\w*|AREA|PSF|WCSDVARR|D2IMARR)($|[^A-Z])"
)
_PAGE_AXES = "KLMNPQI"
# FITS stores the types that it lacks as these, with this BZERO.
_OFFSET_TYPES = {("uint8", -(2**7)): "int8", **{(f"int{n}", 2 ** (n - 1)): f"uint{n}" for n in (16, 32, 64)}}


@dataclass(frozen=True)
class Unit:
    """One header and its data. ``table`` is a whole unit that is no image."""

    header: Any = None
    image: Stack | None = None
    is_restored: bool = False
    is_compressed: bool = False
    table: Any = None


def read(path: Path, check_header: HeaderCheck, axes: str | None) -> Picture:
    fits, units, notes = _astropy(), [], []
    with warnings.catch_warnings(action="ignore"):  # of cards that break the standard
        warnings.filterwarnings("error", "Error validating header")  # astropy would drop the units that follow
        with fits.open(path, do_not_scale_image_data=True, memmap=False) as hdus:
            chosen = _to_restore([hdu for hdu in hdus if hdu.is_image and len(hdu.shape) > 1 and all(hdu.shape)])
            for number, hdu in enumerate(hdus):
                if not hdu.is_image:
                    units.append(Unit(table=_verbatim(hdu)))
                    continue
                header, is_restored = hdu.header.copy(), hdu in chosen
                letters = is_restored and given_axes(hdu.shape, axes) or (_PAGE_AXES + "YX")[-len(hdu.shape) :]
                if is_restored:
                    check_header(hdu.shape, letters)
                image = None if hdu.data is None else _physical(hdu.data, header, letters, hdu.name or str(number))
                if image and is_restored and image.pixels.dtype.kind == "f" and header["BITPIX"] > 0:
                    notes.append("scaled integers are read as floats, in physical units")
                units.append(Unit(header, image, is_restored, isinstance(hdu, fits.CompImageHDU)))
    return Picture([unit.image for unit in units if unit.image and unit.is_restored], fits=units, notes=notes)


def check(picture: Picture, scale: float) -> list[str]:
    _astropy()
    for unit in picture.fits if scale != 1 else []:
        if unit.is_restored:
            wcs.require_scalable(unit.header)
    copied = dict.fromkeys(unit.image.name for unit in picture.fits if unit.image and not unit.is_restored)
    return [f"not restored, so still describing the input: {', '.join(copied)}"] * bool(copied)


def write(file: BinaryIO, picture: Picture, stamp: str) -> None:
    fits, results = _astropy(), iter(picture.stacks)
    units = picture.fits or [Unit(fits.Header(), stack, is_restored=True) for stack in picture.stacks]
    pairs = [(unit, next(results) if unit.is_restored else unit.image) for unit in units]
    grids = {_grid(unit.image): _grid(stack) for unit, stack in pairs if unit.is_restored and unit.image}
    hdus = fits.HDUList()
    with warnings.catch_warnings(action="ignore"):
        for unit, stack in pairs:
            if unit.table is not None:
                hdus.append(unit.table)
                continue
            header, axes = unit.header.copy(), unit.image.axes if unit.image else ""
            if stack and picture.scale != 1 and (grid := grids.get(_grid(unit.image))):
                if not unit.is_restored:  # it stays aligned with its image
                    stack = replace(stack, pixels=resampled(stack.pixels, dict(zip((-2, -1), grid, strict=True))))
                wcs.rescale(header, picture.scale, [axes[::-1].index(letter) + 1 for letter in "XY"])
            if stack and not (picture.fits and stack.axes == axes):  # FITS viewers expect colours as planes
                stack = stack.ending_in("YX")
            kind = fits.PrimaryHDU if not hdus else fits.CompImageHDU if unit.is_compressed else fits.ImageHDU
            hdus.append(
                _hdu(
                    kind,
                    header,
                    stack,
                    {"compression_type": "GZIP_2", "quantize_level": 0} if unit.is_compressed else {},
                )
            )
        name, _, digest = stamp.rpartition(" ")
        hdus[0].header["GSURE"], hdus[0].header["GSUREJOB"] = name, digest
        hdus.writeto(file, output_verify="silentfix+ignore")


def write_gzipped(file: BinaryIO, picture: Picture, stamp: str) -> None:
    write(plain := BytesIO(), picture, stamp)
    file.write(gzip.compress(plain.getbuffer(), compresslevel=3, mtime=0))


def _astropy() -> Any:
    try:
        from astropy.io import fits
    except ImportError:
        raise InputError('FITS needs astropy: pip install "gsure-plugins[fits]"') from None
    return fits


def _to_restore(images: list[Any]) -> list[Any]:
    require(images, "it holds no image")
    science = [hdu for hdu in images if hdu.name == "SCI"]
    others = [hdu for hdu in images if not _COMPANION.search(hdu.name) and max(hdu.shape[:-1]) >= MIN_SIDE]
    return science or others or images


def _verbatim(hdu: Any) -> Any:
    """A copy that outlives the file. astropy's own fails on columns of variable length."""
    place = hdu.fileinfo()
    place["file"].seek(place["hdrLoc"])
    contents = place["file"].read(place["datLoc"] - place["hdrLoc"] + place["datSpan"])
    if len(contents) < place["datLoc"] - place["hdrLoc"] + hdu.size:
        raise EOFError(f"it is cut off in {hdu.name}")
    return type(hdu).fromstring(contents)


def _physical(stored: np.ndarray, header: Any, axes: str, name: str) -> Stack:
    """Integers stay integers unless they are scaled. astropy itself would make floats of any that have a BLANK."""
    slope, zero = header.get("BSCALE", 1), header.get("BZERO", 0)
    pixels = stored.astype(stored.dtype.newbyteorder("="))
    blank = header.get("BLANK") if pixels.dtype.kind != "f" and isinstance(header.get("BLANK"), int) else None
    if slope == 1 and (offset_type := _OFFSET_TYPES.get((pixels.dtype.name, zero))):
        pixels = pixels.view(offset_type) ^ np.array(int(zero), offset_type)
    elif (slope, zero) != (1, 0):
        values = np.where(pixels == blank, np.nan, pixels * np.float64(slope) + zero)
        # Single precision must still tell neighbouring integers apart.
        is_coarse = pixels.itemsize <= 2 and abs(zero) < 2**18 * abs(slope)
        return Stack(values.astype(np.float32 if is_coarse else np.float64), axes, name=name)
    return Stack(pixels, axes, missing=None if blank is None else blank + int(zero), name=name)


def _grid(stack: Stack | None) -> tuple[int, ...]:
    return stack.pages.shape[1:3] if stack and "Y" in stack.axes else ()


def _hdu(kind: Any, header: Any, stack: Stack | None, options: dict[str, Any]) -> Any:
    for key in ("BSCALE", "BZERO", "BLANK", "CHECKSUM", "DATASUM"):
        header.remove(key, ignore_missing=True, remove_all=True)
    if stack is None:
        return kind(header=header)
    pixels, gaps = stack.pixels, stack.unmeasured(stack.pixels)
    if pixels.dtype.kind == "f":
        pixels = np.where(pixels == stack.missing, np.nan, pixels).astype(np.promote_types(pixels.dtype, np.float32))
    for key, extreme in (("DATAMIN", np.min), ("DATAMAX", np.max)):
        if key in header and not gaps.all():
            header[key] = extreme(pixels[~gaps]).item()
    hdu = kind(np.ascontiguousarray(pixels), header, **options)
    if stack.missing is not None and pixels.dtype.kind != "f":
        hdu.header["BLANK"] = int(stack.missing) - int(hdu.header.get("BZERO", 0))
    return hdu
