"""PNG and JPEG."""

import struct
import warnings
import zlib
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from gsure_plugins.arrays import to_float
from gsure_plugins.errors import require
from gsure_plugins.io.picture import Picture, Stack, check_shape, stored_as

_HEADER_BYTES = 33


def read(path: Path, scale: int) -> Picture:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path, formats=["PNG", "JPEG"])
    with image:
        check_shape((image.height, image.width, len(image.getbands())), "YXS", scale)
        profile = image.info.get("icc_profile")
        if image.format == "PNG":  # Pillow cuts 16-bit colour to 8 bits
            require(getattr(image, "n_frames", 1) == 1, "an animated PNG is not supported; save the frames as a TIFF")
            pixels = imagecodecs.png_decode(path.read_bytes())
        elif image.mode == "CMYK":
            pixels, profile = np.asarray(image.convert("RGB")), None
        else:
            pixels = np.asarray(image)
        stack = Stack(pixels, "YXS"[: pixels.ndim], alpha=pixels.shape[2:] in ((2,), (4,)))
        dpi = image.info.get("dpi")
        density = (float(dpi[0]), float(dpi[1])) if dpi and min(dpi) > 0 else None
        return Picture([stack], profile, density, "inch").upright(image.getexif().get(ExifTags.Base.Orientation, 1))


def write_png(file: BinaryIO, picture: Picture, stamp: str) -> None:
    page = picture.stacks[0].pages[0]
    encoded = imagecodecs.png_encode(_unsigned(page, np.uint8 if page.dtype == np.uint8 else np.uint16), level=3)
    file.write(encoded[:_HEADER_BYTES])
    if picture.profile:
        PngImagePlugin.putchunk(file, b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.profile))
    if picture.dpi and max(picture.dpi) / 0.0254 < 2**31:
        PngImagePlugin.putchunk(file, b"pHYs", struct.pack(">IIB", *(round(dots / 0.0254) for dots in picture.dpi), 1))
    PngImagePlugin.putchunk(file, b"tEXt", b"Software\0" + stamp.encode())
    file.write(encoded[_HEADER_BYTES:])


def write_jpeg(file: BinaryIO, picture: Picture, stamp: str) -> None:
    page = _unsigned(picture.stacks[0].pages[0], np.uint8)
    dpi = picture.dpi if picture.dpi and max(picture.dpi) < 2**16 else (0, 0)
    image = Image.fromarray(page[..., 0] if page.shape[2] == 1 else page)
    image.save(file, "JPEG", quality=95, subsampling=0, icc_profile=picture.profile, dpi=dpi, comment=stamp)


def check_fits(picture: Picture, is_png: bool) -> None:
    """Refuse what these formats could store only by losing pages, channels or units."""
    stack, advice = picture.stacks[0], "; write a .tif file"
    pages = stack.pages
    require(len(picture.stacks) == 1 and len(pages) == 1, f"the output's format holds only one page{advice}")
    plain = pages.shape[3] - stack.alpha in (1, 3) and stack.photometric != "miniswhite"
    require(plain, f"the output's format holds only plain grey or RGB{advice}")
    require(is_png or not stack.alpha, "JPEG has no alpha channel; write a .png or .tif file")
    require(is_png or pages.dtype != np.uint16, "JPEG holds only 8 bits; write a .png or .tif file")
    if pages.dtype.kind == "f":
        require(pages.min() > -0.5 and pages.max() < 1.5, f"the output's format cannot hold floats beyond 0–1{advice}")
    else:
        require(
            pages.dtype.kind == "u" and pages.itemsize <= 2, f"the output's format cannot hold {pages.dtype}{advice}"
        )


def _unsigned(page: np.ndarray, dtype: type[np.unsignedinteger]) -> np.ndarray:
    return np.ascontiguousarray(page if page.dtype == dtype else stored_as(to_float(page), np.dtype(dtype)))
