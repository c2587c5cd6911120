"""Choose the reader or writer for a file by its suffix, and say what a format cannot keep."""

import gzip
import mmap
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gsure_plugins.errors import InputError, require
from gsure_plugins.io import fits, photo, tiff, tiff_writer
from gsure_plugins.io.atomic import write_atomically
from gsure_plugins.io.axes import HeaderCheck, check_shape, given_axes, guess_axes, relabelled
from gsure_plugins.io.picture import Picture, Stack


def _read_npy(path: Path, check: HeaderCheck, axes: str | None) -> Picture:
    pixels = np.load(path, mmap_mode="r")
    axes = given_axes(pixels.shape, axes) or guess_axes(pixels.shape)
    check(pixels.shape, axes)
    return Picture(
        [Stack(np.array(pixels, np.float32 if pixels.dtype == bool else pixels.dtype.newbyteorder("=")), axes)]
    )


def _write_npy(file: BinaryIO, picture: Picture, stamp: str) -> None:
    np.save(file, picture.stacks[0].pixels)
    file.write(stamp.encode())  # the format has no comments, and readers stop at the array's end


_TIFF, _OME, _JPEG = (".tif", ".tiff"), (".ome.tif", ".ome.tiff"), (".jpg", ".jpeg")
_FITS = (".fits", ".fit", ".fts", ".fz", ".fits.gz")
_FORMATS = {
    ".png": (photo.read, photo.write_png),
    **dict.fromkeys(_JPEG, (photo.read, photo.write_jpeg)),
    **dict.fromkeys(_TIFF, (tiff.read, tiff_writer.write)),
    **dict.fromkeys(_OME, (tiff.read, tiff_writer.write_ome)),
    ".npy": (_read_npy, _write_npy),
    **dict.fromkeys(_FITS, (fits.read, fits.write)),
    ".fits.gz": (fits.read, fits.write_gzipped),
}
IMAGE_SUFFIXES = tuple(_FORMATS)
PHOTO_TYPES = {".png": ("uint8", "uint16"), **dict.fromkeys(_JPEG, ("uint8",))}


def read_picture(
    path: str | Path, scale: int = 1, axes: str | None = None, check: HeaderCheck | None = None
) -> Picture:
    """Read a PNG, JPEG, TIFF, FITS or NPY file, upright. ``axes`` labels an array that has no labels.

    It is refused if enlarging by ``scale`` would pass the limits, or by ``check``.
    """

    def check_header(shape: tuple[int, ...], letters: str) -> None:
        check_shape(shape, letters, scale)
        if check:
            check(shape, letters)

    path = Path(path)
    require(path.is_file(), f"{path}: no such file")
    read, _ = _FORMATS[_known_suffix(path)]
    try:
        picture = read(path, check_header, axes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # each decoder has its own exceptions
        raise InputError(f"{path}: cannot be read ({error})") from error
    for stack in picture.stacks:
        require(stack.pixels.dtype.kind in "iuf", f"{path}: it must hold real numbers, not {stack.pixels.dtype}")
        if axes and len(stack.axes) > 2 and relabelled(stack.axes, axes).replace("S", "C") != axes.replace("S", "C"):
            picture = replace(picture, notes=[*picture.notes, f"its own axes, {stack.axes}, are used, and not --axes"])
    return picture


def write_picture(path: str | Path, picture: Picture, stamp: str = "gsure-plugins", overwrite: bool = True) -> None:
    """Write atomically. ``stamp`` goes into the file as plain ASCII."""
    _, write = _FORMATS[_known_suffix(Path(path))]
    write_atomically(Path(path), lambda file: write(file, picture, stamp), overwrite)


def is_stamped(path: Path, stamp: str) -> bool:
    """Whether ``path`` is a whole file that was written with this stamp."""
    read, _ = _FORMATS[_known_suffix(path)]
    digest = stamp.split()[-1].encode()  # a FITS card is too short for all of the stamp
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            if (gzip.decompress(contents) if suffix_of(path) == ".fits.gz" else contents).find(digest) < 0:
                return False
        read(path, partial(check_shape, scale=1), None)
    except Exception as error:  # our own refusals, as of an array that needs --axes, are no damage
        return isinstance(error, InputError)
    return True


def suited_to(path: Path, picture: Picture, scale: float, dtype: str | None) -> Picture:
    """Refuse a format that would lose pages or channels, and note all else that it cannot keep."""
    suffix = _known_suffix(path)
    is_tiff, is_photo = suffix in _TIFF + _OME, suffix in PHOTO_TYPES
    if not is_tiff or dtype:
        picture = photo.without_lab(picture)
    stacks, notes = picture.stacks, list(picture.notes)
    if is_tiff:
        notes += tiff_writer.notes(picture, scale, dtype, as_ome=suffix in _OME)
    elif is_photo:
        notes += photo.check(picture, scale, is_png=suffix == ".png")
    elif suffix in _FITS:
        notes += fits.check(picture, scale)
    else:
        require(len(stacks) == 1, "NPY holds only one array, and this file has several; write a .tif file")
    keepers = {
        "the FITS headers and other extensions": (picture.fits, suffix in _FITS),
        "the OME metadata": (picture.ome is not None, is_tiff),
        "ImageJ's metadata": (picture.imagej, is_tiff),
        "the TIFF tags": (any(any(stack.tags) for stack in stacks), is_tiff),
        "PNG's colour space and texts": (photo.needs_png(picture), suffix == ".png"),
        "the colour profile": (any(stack.profile for stack in stacks), is_tiff or is_photo),
        "the pixel size": (any(stack.density for stack in stacks), is_tiff or is_photo),
        "the mark of blank samples": (any(stack.missing is not None for stack in stacks), suffix in _FITS or is_tiff),
        "what the channels mean": (
            any(stack.alpha or stack.photometric in ("miniswhite", "separated") for stack in stacks),
            is_tiff or is_photo,
        ),
    }
    lost = [name for name, (present, kept) in keepers.items() if present and not kept]
    return replace(picture, notes=notes + [f"a {suffix} file does not keep {', '.join(lost)}"] * bool(lost))


def suffix_of(path: Path) -> str:
    """The longest of `IMAGE_SUFFIXES` that the name ends in, or nothing."""
    return max(filter(path.name.lower().endswith, _FORMATS), key=len, default="")


def _known_suffix(path: Path) -> str:
    require(suffix_of(path), f"{path}: unknown file type; use {', '.join(_FORMATS)}")
    return suffix_of(path)
