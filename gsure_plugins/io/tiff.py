"""Read TIFF: which pages belong together, and what their samples mean."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from gsure_plugins.arrays import full_range, to_float
from gsure_plugins.errors import require
from gsure_plugins.io import imagej, ome, tiff_tags
from gsure_plugins.io.axes import FEW_CHANNELS, HeaderCheck, given_axes
from gsure_plugins.io.picture import METRES, Picture, Stack, rounded

PREMULTIPLIED = 1
COLOURS = {"rgb": 3, "cielab": 3, "icclab": 3, "itulab": 3, "separated": 4, "minisblack": 1, "miniswhite": 1}
_JUST_PAGES = ("generic", "uniform")


def read(path: Path, check: HeaderCheck, axes: str | None) -> Picture:
    with tifffile.TiffFile(path) as file:
        _require_whole(file)
        root, notes = ome.read(path, file.ome_metadata) if file.ome_metadata else (None, [])
    # Left to itself, tifffile would load every file of a set.
    described = {"is_ome": False} if root is None else {"omexml": ome.text(root), "is_shaped": False}
    with tifffile.TiffFile(path, is_mmstack=False, is_ndtiff=False, **described) as file:
        series = [one for one in file.series if not one.keyframe.is_reduced] or list(file.series)
        kind, declared = series[0].kind, (file.imagej_metadata or {}).get("images", 1)
        if (
            any(page is None for one in series for page in one.pages)
            or kind == "generic"
            and declared > len(file.pages)
        ):
            raise EOFError("it holds fewer planes than its metadata describe")
        if kind in _JUST_PAGES:
            series = _runs_of_pages(file)
        if root is not None and (kind != "ome" or len(series) != len(ome.images(root))):
            root, notes = None, ["the OME metadata do not match the pages, and are not kept"]
        calibration = imagej.read(file) if kind == "imagej" else None
        is_calibrated = root is not None or calibration is not None or file.is_geotiff
        stacks = [_stack(one, check, axes, is_calibrated) for one in series]
        if root is not None:
            stacks = ome.calibrated(stacks, root)
        elif calibration is not None:
            stacks = [imagej.calibrated(stacks[0], calibration)]
        elif kind == "shaped" and file.shaped_metadata:
            stacks = [
                replace(s, shaped=file.shaped_metadata[file.series.index(one)])
                for s, one in zip(stacks, series, strict=True)
            ]
        return Picture(stacks, imagej=calibration, ome=root, notes=notes + _notes(file, series, stacks))


def flip_lab_signs(pixels: np.ndarray, axis: int) -> np.ndarray:
    """Between CIELAB's signed a and b, which wrap around at grey, and values whose grey is mid-range."""
    flipped = pixels.copy()
    np.moveaxis(flipped, axis, 0)[1:3] ^= full_range(pixels.dtype) // 2 + 1
    return flipped


def alpha_last(extras: tuple[int, ...], samples: int) -> list[int]:
    """The order of the channels that moves the first opacity among them to the end."""
    opacity = next((samples - len(extras) + index for index, label in enumerate(extras) if label), None)
    return sorted(range(samples), key=lambda channel: channel == opacity)


def times_opacity(stack: Stack, power: int) -> Stack:
    """Premultiply, or with a power of -1 undo that. What is fully transparent stays as it is."""
    pages = stack.pages.copy()
    for page in pages:
        opacity = to_float(page[..., -1:])
        colours = page[..., : page.shape[2] - len(stack.extras)]
        colours[:] = rounded(colours * np.where(opacity > 0, opacity, 1) ** power, page.dtype)
    return stack.with_pages(list(pages), 1)


def _require_whole(file: Any) -> None:
    """tifffile goes on with the pages that are left of a truncated file."""
    file.filehandle.seek(file.pages.next_page_offset)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise EOFError(f"it is cut off after page {len(file.pages)}")
    last = file.pages[-1].aspage()
    ends = (start + length for start, length in zip(last.dataoffsets, last.databytecounts, strict=False))
    if last.compression != 1 and max(ends) > file.filehandle.size:  # a JPEG decoder would make up the rest
        raise EOFError("it is cut off in its last page")


def _runs_of_pages(file: Any) -> list[Any]:
    """Neighbouring pages that are alike. tifffile groups by shape alone, and out of order."""

    def look(page: Any) -> tuple[Any, ...]:
        return page.hash, page.resolution, *(page.tags.valueof(code) for code in (274, 296, 34675, 42113))

    def series(run: list[Any]) -> Any:
        first, counted = run[0], len(run) > 1
        shape, axes = (len(run),) * counted + first.shape, "I" * counted + first.axes
        return tifffile.TiffPageSeries(run, shape, first.dtype, axes, parent=file, kind="generic")

    pages = [page.aspage() for page in file.pages]
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
    return [series(list(run)) for _, run in groupby(pages, look)]


def _stack(series: Any, check: HeaderCheck, given: str | None, is_calibrated: bool) -> Stack:
    page, shape, axes = series.keyframe, series.shape, series.axes
    if set(axes[:-2]) <= set("QI"):
        # An (H, W, C) array saved without labels is stored as H pages of W×C.
        thin = axes == "QYX" and shape[2] < shape[1] and shape[2] <= max(min(FEW_CHANNELS, shape[0] - 1), 4)
        axes = given_axes(shape, given) or ("YXS" if thin else axes)
    check(shape, axes)
    just_pages, unit = series.kind in _JUST_PAGES, tifffile.RESUNIT(page.resolutionunit).name.lower()
    known = "XResolution" in page.tags and all(page.resolution)
    stack = replace(
        _samples(series, axes, tints=is_calibrated and series.kind in ("imagej", "ome")),
        missing=tiff_tags.no_data(page),
        profile=page.iccprofile,
        density=page.resolution if known and (unit != "none" or is_calibrated or page.resolution != (1, 1)) else None,
        metres=(METRES[unit],) * 2 if unit in METRES else None,
        tags=[tiff_tags.read(one, just_pages, is_calibrated) for one in (series.pages if just_pages else [page])],
        shaped=None if just_pages and axes == series.axes else {},
    )
    # Calibrations refer to the stored grid, and the programs that read them ignore the orientation.
    return stack if is_calibrated else stack.upright(int(page.tags.valueof("Orientation", 1)))


def _samples(series: Any, axes: str, tints: bool) -> Stack:
    """Samples that fill their type's range and vary smoothly with colour. With ``tints``, a palette only displays."""
    page, extras = series.keyframe, tuple(map(int, series.keyframe.extrasamples))
    photometric = tifffile.PHOTOMETRIC(page.photometric).name.lower()
    if photometric == "ycbcr" and not (page.compression in (6, 7) and page.planarconfig == 1):  # JPEG decodes to RGB
        return replace(_through_libtiff(series), photometric="rgb")
    pixels, bits = series.asarray(), np.resize(page.bitspersample, page.samplesperpixel)
    pixels = pixels.view(np.uint8) if pixels.dtype == bool else pixels
    if photometric == "palette" and not tints:
        require(not extras, "a palette with further channels is not supported; save it as RGB")
        colours = page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T
        return Stack(colours.astype(np.uint8)[pixels], axes + "S")
    gain = 1.0
    if pixels.dtype.kind == "u" and len(set(bits)) == 1 and bits[0] < 8 * pixels.itemsize:
        gain = full_range(pixels.dtype) / (2 ** int(bits[0]) - 1)
        pixels = rounded(pixels * gain, pixels.dtype)
    if photometric == "cielab":
        pixels = flip_lab_signs(pixels, axes.index("S"))
    if any(extras):
        pixels = pixels.take(alpha_last(extras, page.samplesperpixel), axes.index("S"))
    photometric = photometric if photometric in COLOURS else "rgb" if photometric == "ycbcr" else "minisblack"
    stack = Stack(pixels, axes, any(extras), photometric, gain=gain, extras=extras, colormap=page.colormap)
    return times_opacity(stack, -1) if PREMULTIPLIED in extras else stack


def _through_libtiff(series: Any) -> Stack:
    """libtiff knows YCbCr's coefficients and subsampling. It also mirrors, but never turns, for an orientation."""
    contents, pages = Path(series.parent.filehandle.path).read_bytes(), series.pages
    pixels = np.stack([imagecodecs.tiff_decode(contents, index=page.index, asrgb=True)[..., :3] for page in pages])
    mirrored = (int(series.keyframe.tags.valueof("Orientation", 1)) - 1) % 4 + 1
    leading = len(series.shape) - 3
    pixels = pixels.reshape(*series.shape[:leading], *pixels.shape[1:])
    return Stack(pixels, series.axes[:leading] + "YXS").upright(mirrored)


def _notes(file: Any, series: list[Any], stacks: list[Stack]) -> list[str]:
    notes = [
        f"samples of fewer bits are multiplied by {stack.gain:.6g}, to fill the range of {stack.pixels.dtype}"
        for stack in stacks
        if stack.gain != 1
    ]
    lost = sorted({name for one in series for name in tiff_tags.left_behind(one.keyframe)})
    if file.is_imagej and series[0].kind != "imagej":
        lost.append("ImageJ's metadata")
    planes = sum(one.size // one.keyframe.size for one in series)
    if planes < len(file.pages) or file.pages.first.subifds:
        lost.append("thumbnails, masks or reduced copies")
    return notes + [f"not kept: {', '.join(lost)}"] * bool(lost)
