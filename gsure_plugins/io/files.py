"""Choose the reader or writer for a file by its suffix."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from gsure_plugins.errors import InputError, require
from gsure_plugins.io import photo, tiff
from gsure_plugins.io.atomic import write_atomically
from gsure_plugins.io.picture import Picture, Stack, check_shape, guess_axes


def _read_npy(path: Path, scale: int) -> Picture:
    pixels = np.load(path, mmap_mode="r")
    axes = guess_axes(pixels.shape)
    check_shape(pixels.shape, axes, scale)
    return Picture([Stack(pixels.astype(np.float32 if pixels.dtype == bool else pixels.dtype.newbyteorder("=")), axes)])


def _write_npy(file: BinaryIO, picture: Picture, stamp: str) -> None:
    np.save(file, picture.stacks[0].pixels)
    file.write(stamp.encode())  # the format has no comments, and readers stop at the array's end


_FORMATS = {
    ".png": (photo.read, photo.write_png),
    ".jpg": (photo.read, photo.write_jpeg),
    ".jpeg": (photo.read, photo.write_jpeg),
    ".tif": (tiff.read, tiff.write),
    ".tiff": (tiff.read, tiff.write),
    ".npy": (_read_npy, _write_npy),
}
IMAGE_SUFFIXES = tuple(_FORMATS)


def read_picture(path: str | Path, scale: int = 1) -> Picture:
    """Read a PNG, JPEG, TIFF or NPY file, upright. It is refused if enlarging by ``scale`` would pass the limits."""
    path = Path(path)
    require(path.is_file(), f"{path}: no such file")
    read, _ = _FORMATS[_suffix(path)]
    try:
        return read(path, scale)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # each decoder has its own exceptions
        raise InputError(f"{path}: cannot be read ({error})") from error


def check_writable(path: Path, picture: Picture) -> None:
    """Refuse, before any work is done, a format that cannot hold the picture."""
    suffix = _suffix(path)
    if suffix == ".npy":
        require(len(picture.stacks) == 1, "NPY cannot hold pages of different shapes; write a .tif file")
    elif not suffix.startswith(".tif"):
        photo.check_fits(picture, is_png=suffix == ".png")


def write_picture(path: str | Path, picture: Picture, stamp: str = "gsure-plugins") -> None:
    """Write atomically. ``stamp`` goes into the file as plain ASCII."""
    _, write = _FORMATS[_suffix(Path(path))]
    write_atomically(Path(path), lambda file: write(file, picture, stamp))


def _suffix(path: Path) -> str:
    require(path.suffix.lower() in _FORMATS, f"{path}: unknown file type; use {', '.join(_FORMATS)}")
    return path.suffix.lower()
