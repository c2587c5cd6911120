"""ImageJ's calibration, display settings and labels."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from gsure_plugins.io.picture import METRES, Stack

_LAYOUT = ("images", "channels", "slices", "frames", "order")  # tifffile writes these from the array
_DRAWINGS = ("ROI", "Overlays")
_STRAIGHT_LINE = 0


def read(file: Any) -> dict[str, Any]:
    return {key: value for key, value in file.imagej_metadata.items() if key not in _LAYOUT}


def calibrated(stack: Stack, metadata: dict[str, Any]) -> Stack:
    if "unit" not in metadata:
        return stack
    across, down = metres(metadata, "unit"), metres(metadata, "yunit")
    spacing = abs(metadata.get("spacing", 0)) * (metres(metadata, "zunit") or 0)
    return replace(stack, metres=(across, down) if across and down else None, spacing=spacing or None)


def metres(metadata: dict[str, Any], key: str) -> float | None:
    unit = str(metadata.get(key, metadata.get("unit")))
    return METRES.get(re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), unit))


def holds(stack: Stack, dtype: np.dtype) -> bool:
    if "S" in stack.axes:
        return dtype == np.uint8 and stack.axes.endswith("S") and stack.photometric == "rgb"
    return dtype.name in ("uint8", "uint16", "int16", "float32")


def losses(metadata: dict[str, Any], scale: float) -> list[str]:
    found = ["ImageJ's selections and overlays are not kept at another scale"] * any(
        scale != 1 and key in metadata for key in _DRAWINGS
    )
    curved = metadata.get("cf", _STRAIGHT_LINE) != _STRAIGHT_LINE
    return found + ["ImageJ's calibration curve holds only if the output has the input's type"] * curved


def for_writing(stack: Stack, metadata: dict[str, Any], scale: float) -> tuple[Stack, dict[str, Any]]:
    metadata = {key: value for key, value in metadata.items() if scale == 1 or key not in _DRAWINGS}
    metadata |= {key: metadata[key] * scale for key in ("xorigin", "yorigin") if key in metadata}
    gain, offset = stack.gain, 0.0
    if metadata.get("cf") == _STRAIGHT_LINE and stack.pixels.dtype.kind == "f":  # ImageJ calibrates only integers
        _, offset, slope = metadata.pop("cf"), metadata.pop("c0", 0), metadata.pop("c1", 1)
        stack, gain = replace(stack, pixels=stack.pixels * (slope / gain) + offset), slope
    elif metadata.get("cf") == _STRAIGHT_LINE:
        metadata["c1"] = metadata.get("c1", 1) / gain
    for key in metadata.keys() & {"min", "max", "Ranges"}:
        metadata[key] = (np.asarray(metadata[key]) * gain + offset).tolist()
    for key, value in metadata.items():
        if key.islower() and isinstance(value, str):  # the description is ASCII, with Java's escapes
            metadata[key] = re.sub(r"[^\0-\x7f]", lambda character: f"\\u{ord(character[0]):04X}", value)
    stack = replace(stack, axes=stack.axes.replace("I", "Z")).ending_in("TZCYXS")
    return stack, metadata | {"axes": stack.axes}
