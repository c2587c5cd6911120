"""PNG and JPEG."""

import struct
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import Base

from gsure_plugins.arrays import to_float
from gsure_plugins.errors import require
from gsure_plugins.io.axes import HeaderCheck
from gsure_plugins.io.picture import INCH, Picture, Stack, stored_as
from gsure_plugins.io.tiff import flip_lab_signs

_SIGNATURE_BYTES, _HEADER_BYTES = 8, 33
_COLOUR_CHUNKS, _TEXT_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI"), (b"tEXt", b"zTXt", b"iTXt")
# An earlier stamp, and other forms of EXIF, whose orientation would be applied again.
_STALE_TEXTS = (b"Software\0", b"XML:com.adobe.xmp\0", b"Raw profile type", b"exif:")
_EXIF_KEPT = {Base.Orientation, Base.XResolution, Base.YResolution, Base.ResolutionUnit}


def read(path: Path, check_header: HeaderCheck, axes: str | None) -> Picture:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path, formats=["PNG", "JPEG"])
    with image:
        check_header((image.height, image.width, len(image.getbands())), "YXS")
        profile, chunks, notes = image.info.get("icc_profile"), [], []
        if image.format == "PNG":  # Pillow cuts 16-bit colour to 8 bits
            require(getattr(image, "n_frames", 1) == 1, "an animated PNG is not supported; save the frames as a TIFF")
            contents = path.read_bytes()
            pixels, chunks = imagecodecs.png_decode(contents), list(_chunks(contents))
        elif image.mode == "CMYK":
            pixels, profile, notes = _srgb(image, profile), None, ["CMYK is converted to sRGB"]
        else:
            pixels = np.asarray(image)
        exif = image.getexif()
        if set(exif) - _EXIF_KEPT or "xmp" in image.info:
            notes.append("EXIF and XMP data are not kept")
        density, metres = _density(image)
    alpha = pixels.shape[2:] in ((2,), (4,))
    stack = Stack(pixels, "YXS"[: pixels.ndim], alpha, profile=profile, density=density, metres=metres)
    return Picture([stack.upright(exif.get(Base.Orientation, 1))], chunks=chunks, notes=notes)


def write_png(file: BinaryIO, picture: Picture, stamp: str) -> None:
    stack = picture.stacks[0]
    page = _unsigned(stack.pages[0], np.uint8 if stack.pixels.dtype == np.uint8 else np.uint16)
    encoded = imagecodecs.png_encode(page, level=3)
    file.write(encoded[:_HEADER_BYTES])
    if stack.profile:
        PngImagePlugin.putchunk(file, b"iCCP", b"ICC profile\0\0" + zlib.compress(stack.profile))
    if dots := _dots(stack, is_png=True):
        PngImagePlugin.putchunk(file, b"pHYs", struct.pack(">IIB", *dots, bool(stack.metres)))
    for kind, body in (*picture.chunks, (b"tEXt", b"Software\0" + stamp.encode())):
        PngImagePlugin.putchunk(file, kind, body)
    file.write(encoded[_HEADER_BYTES:])


def write_jpeg(file: BinaryIO, picture: Picture, stamp: str) -> None:
    stack = picture.stacks[0]
    page, dpi = _unsigned(stack.pages[0], np.uint8), _dots(stack, is_png=False) or (0, 0)
    image = Image.fromarray(page[..., 0] if page.shape[2] == 1 else page)
    image.save(file, "JPEG", quality=95, subsampling=0, icc_profile=stack.profile, dpi=dpi, comment=stamp)


def check(picture: Picture, scale: float, is_png: bool) -> list[str]:
    """Refuse what these formats could store only by losing pages or channels, and note a lost pixel size."""
    stack, advice = picture.stacks[0], "; write a .tif file"
    pages = stack.pages
    require(len(picture.stacks) == 1 and len(pages) == 1, f"the output's format holds only one page{advice}")
    plain = pages.shape[3] - stack.alpha in (1, 3) and stack.photometric in (None, "minisblack", "rgb")
    require(plain, f"the output's format holds only plain grey or RGB{advice}")
    require(is_png or not stack.alpha, "JPEG has no alpha channel; write a .png or .tif file")
    require(is_png or max(pages.shape[1:3]) * scale <= 65500, f"JPEG holds at most 65,500 pixels a side{advice}")
    lost = stack.density and not _dots(stack, is_png, scale)
    return ["the output's format cannot hold this pixel size"] if lost else []


def needs_png(picture: Picture) -> bool:
    """Whether its chunks say more than that it is sRGB, which every viewer assumes."""
    kinds = {kind for kind, _ in picture.chunks}
    return bool(kinds - {b"sRGB", b"gAMA", b"cHRM"} if b"sRGB" in kinds else kinds)


def without_lab(picture: Picture) -> Picture:
    """With any Lab as sRGB, for an output that would take its channels for something else."""

    def converted(stack: Stack) -> Stack:
        require(
            stack.photometric != "itulab" and stack.pixels.dtype == np.uint8 and stack.pages.shape[3] == 3,
            "this kind of Lab can be kept only as it is; write a .tif file, without --dtype",
        )
        size = stack.pages.shape[2:0:-1]
        pages = [_srgb(Image.frombytes("LAB", size, flip_lab_signs(page, 2).tobytes())) for page in stack.pages]
        return replace(stack.with_pages(pages, 1), photometric="rgb", profile=None)

    is_lab = [str(stack.photometric).endswith("lab") for stack in picture.stacks]
    stacks = [converted(stack) if lab else stack for stack, lab in zip(picture.stacks, is_lab, strict=True)]
    return replace(picture, stacks=stacks, notes=[*picture.notes, *["Lab is converted to sRGB"] * any(is_lab)])


def _srgb(image: Image.Image, profile: bytes | None = None) -> np.ndarray:
    if not profile:
        return np.asarray(image.convert("RGB"))
    return np.asarray(
        ImageCms.profileToProfile(image, BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    )


def _chunks(contents: bytes) -> Iterator[tuple[bytes, bytes]]:
    start, kind = _SIGNATURE_BYTES, b""
    while kind != b"IEND" and start + 8 <= len(contents):
        length, kind = struct.unpack_from(">I4s", contents, start)
        if kind in _COLOUR_CHUNKS or kind in _TEXT_CHUNKS and not contents.startswith(_STALE_TEXTS, start + 8):
            yield kind, contents[start + 8 : start + 8 + length]
        start += length + 12


def _density(image: Image.Image) -> tuple[tuple[float, float] | None, tuple[float, float] | None]:
    info, exif = image.info, image.getexif()
    # Pillow makes up 72 dpi for a JPEG whose EXIF data give no resolution.
    if "dpi" in info and (image.format == "PNG" or info.get("jfif_unit")):
        density, unit = info["dpi"], INCH
    elif Base.XResolution in exif:
        density = exif[Base.XResolution], exif.get(Base.YResolution, exif[Base.XResolution])
        unit = {2: INCH, 3: 0.01}.get(exif.get(Base.ResolutionUnit, 2), 0)
    else:
        density, unit = info.get("aspect") or info.get("jfif_density", (1, 1)), 0
    across, down = map(float, density)
    if not (across > 0 and down > 0) or not unit and across == down:
        return None, None
    return (across, down), (unit, unit) if unit else None


def _dots(stack: Stack, is_png: bool, scale: float = 1) -> tuple[int, int] | None:
    """PNG's whole pixels a metre, or JPEG's an inch, where those are right to 1%. PNG also holds a mere ratio."""
    density = stack.per(scale if is_png else scale * INCH)
    if is_png and stack.density and not density:
        density = (1e4, 1e4 * stack.density[1] / stack.density[0])
    limit = 2**31 if is_png else 2**16
    if not density or not all(round(dots) < limit and abs(round(dots) / dots - 1) < 0.01 for dots in density):
        return None
    return round(density[0]), round(density[1])


def _unsigned(page: np.ndarray, dtype: type[np.unsignedinteger]) -> np.ndarray:
    return np.ascontiguousarray(page if page.dtype == dtype else stored_as(to_float(page), np.dtype(dtype)))
