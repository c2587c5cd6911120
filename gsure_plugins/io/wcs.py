"""Make a FITS header follow a change of scale. Cards are edited in place, so that it keeps its own conventions."""

import math
import re
from typing import Any

from gsure_plugins.errors import require

_PIXEL_SIZES = re.compile(r"[XY]PIXSZ|[XY]PIXELSZ|PIXSCALE?[12]?|SECPIX[12]?|PIXSIZE[12]?")
_DISTORTION_TABLES = re.compile(r"(CPDIS|D2IMDIS)\d[A-Z]?|D2IMEXT|AXISCORR")


def require_scalable(header: Any) -> None:
    tables = list(filter(_DISTORTION_TABLES.fullmatch, header))
    require(not tables, f"the WCS has distortion tables ({', '.join(tables)}), which cannot follow --scale")


def rescale(header: Any, scale: float, axes: list[int]) -> None:
    """``axes`` are FITS's numbers for the columns and the rows, along which the pixels get ``scale`` times finer."""

    def moved(position: float) -> float:
        return (position - 0.5) * scale + 0.5

    def factor(axis: str) -> float:
        return scale if int(axis) in axes else 1

    systems = {found[2] for key in header if (found := re.fullmatch(r"C(TYPE|RPIX|RVAL|DELT|D\d_)\d([A-Z]?)", key))}
    for system in systems:
        has_matrix = any(re.fullmatch(rf"CD\d_\d{system}", key) for key in header)
        for axis in axes:
            header[f"CRPIX{axis}{system}"] = moved(header.get(f"CRPIX{axis}{system}", 0))
            if not has_matrix or f"CDELT{axis}{system}" in header:
                header[f"CDELT{axis}{system}"] = header.get(f"CDELT{axis}{system}", 1) / scale
    if any(re.fullmatch(r"LTV\d|LTM\d_\d", key) for key in header):  # IRAF's way back to the detector's pixels
        for axis in axes:
            header[f"LTV{axis}"] = moved(header.get(f"LTV{axis}", 0))
            header.setdefault(f"LTM{axis}_{axis}", 1)
    for key in set(header):
        if key in ("DATASEC", "TRIMSEC", "BIASSEC"):
            header[key] = re.sub(r"(\d+):(\d+)", lambda ends: _section(int(ends[1]), int(ends[2]), scale), header[key])
        elif found := re.fullmatch(r"(CD|PC|LTM)(\d)_(\d)[A-Z]?", key):
            row, column = factor(found[2]), factor(found[3])
            header[key] *= {"CD": 1 / column, "PC": row / column, "LTM": row}[found[1]]
        elif found := re.fullmatch(r"[AB]P?_(\d+)_(\d+)", key):  # SIP's polynomials, from pixels to pixels
            header[key] *= scale ** (1 - int(found[1]) - int(found[2]))
        elif re.fullmatch(r"CNPIX[12]|[AB]_DMAX", key):
            header[key] *= scale
        elif _PIXEL_SIZES.fullmatch(key) and isinstance(header[key], int | float):
            header[key] /= scale
    header.add_history(f"gsure-plugins: {scale:g} times the pixels a side; mean values are kept")


def _section(first: int, last: int, scale: float) -> str:
    if first > last:
        return ":".join(_section(last, first, scale).split(":")[::-1])
    return f"{math.floor((first - 1) * scale) + 1}:{math.floor(last * scale)}"
