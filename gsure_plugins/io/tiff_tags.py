"""The TIFF tags that are written again, and how GeoTIFF's follow a change of scale."""

from typing import Any

import numpy as np

from gsure_plugins.io.picture import Stack, Tags

_ASCII, _RATIONAL, DESCRIPTION, _ORIENTATION = 2, 5, 270, 274
_PIXEL_SCALE, _TIEPOINTS, _TRANSFORMATION, _GEO_KEYS, _NO_DATA, _CAMERA_MODEL = 33550, 33922, 34264, 34735, 42113, 50844
_KEPT = {
    *(269, 271, 272, 285, 286, 287, 297, 306, 315, 316, 33432),  # names, position, date and authorship
    *(301, 318, 319, 332, 333, 334, 433),  # colours and inks
    *(_PIXEL_SCALE, _TIEPOINTS, _TRANSFORMATION, _GEO_KEYS, 34736, 34737, 42112, _CAMERA_MODEL),
}
# The standard's other tags describe how the samples are stored. These are the private ones that are read elsewhere.
_FIRST_PRIVATE, _READ_ELSEWHERE = 700, {32997, 32998, 34675, _NO_DATA, 50674, 50838, 50839}


def read(page: Any, with_description: bool, with_orientation: bool) -> Tags:
    codes = _KEPT | {code for code, kept in ((DESCRIPTION, with_description), (_ORIENTATION, with_orientation)) if kept}
    tags = {tag.code: (int(tag.dtype), tag.value) for tag in page.tags if tag.code in codes}
    if page.is_ome or page.is_imagej or page.is_shaped:  # it did not match the pages
        tags.pop(DESCRIPTION, None)
    return tags


def left_behind(page: Any) -> list[str]:
    return [
        f"tag {tag.name}" for tag in page.tags if tag.code >= _FIRST_PRIVATE and tag.code not in _KEPT | _READ_ELSEWHERE
    ]


def no_data(page: Any) -> float | None:
    """GDAL's mark for a sample that was not measured, in the samples' own precision."""
    mark = float(page.tags.valueof(_NO_DATA, "nan"))
    return None if np.isnan(mark) else float(page.dtype.type(mark)) if page.dtype.kind == "f" else mark


def for_writing(tags: Tags, stack: Stack, scale: float) -> list[tuple[Any, ...]]:
    """As tifffile's ``extratags``."""
    values = {code: value for code, (_, value) in tags.items() if code != DESCRIPTION}
    entries: list[tuple[Any, ...]] = []
    for code, value in (values | _rescaled(values, scale)).items():
        kind = tags[code][0]
        if isinstance(value, str | bytes):
            text = value.encode() if isinstance(value, str) else value
            entries.append((code, kind, 0 if kind == _ASCII else len(text), text, False))
        else:
            numbers = np.ravel(value).tolist()
            entries.append((code, kind, len(numbers) // (2 if kind == _RATIONAL else 1), numbers, False))
    return entries + ([] if stack.missing is None else [(_NO_DATA, _ASCII, 0, f"{stack.missing:.17g}", False)])


def _rescaled(values: dict[int, Any], scale: float) -> dict[int, np.ndarray]:
    keys = np.reshape(values.get(_GEO_KEYS, ()), (-1, 4)).tolist()
    # Raster coordinates count from a pixel's corner, or under RasterPixelIsPoint from its centre.
    centred = (scale - 1) / 2
    shift = centred if [1025, 0, 1, 2] in keys else 0
    new = {
        code: np.array(values[code], float)
        for code in (_PIXEL_SCALE, _TIEPOINTS, _TRANSFORMATION, _CAMERA_MODEL)
        if code in values
    }
    if _PIXEL_SCALE in new:
        new[_PIXEL_SCALE][:2] /= scale
    if _TIEPOINTS in new:
        points = new[_TIEPOINTS].reshape(-1, 6)
        points[:, :2] = points[:, :2] * scale + shift
    if _TRANSFORMATION in new:
        matrix = new[_TRANSFORMATION].reshape(4, 4)
        matrix[:, :2] /= scale
        matrix[:, 3] -= shift * matrix[:, :2].sum(1)
    if _CAMERA_MODEL in new:  # the offsets and scales of lines and samples
        new[_CAMERA_MODEL][[2, 3, 7, 8]] *= scale
        new[_CAMERA_MODEL][2:4] += centred
    return new
