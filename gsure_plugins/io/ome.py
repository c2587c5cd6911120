"""OME-XML. tifffile maps it to pages; here it is narrowed to one file, and written back with all else that it says."""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from gsure_plugins.io.picture import METRES, Picture, Stack

_SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "hr": 3600}


def read(path: Path, xml: str) -> tuple[Element | None, list[str]]:
    """The description of this file's planes alone, or a note on why there is none."""
    root = ElementTree.fromstring(xml)
    identity = root.attrib.pop("UUID", None)
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        holder = path.with_name(Path(pointer.attrib["MetadataFile"]).name)
        if not holder.is_file():
            return None, [f"its OME metadata are in {holder.name}, which is missing"]
        is_tiff = holder.suffix.lower().startswith(".tif")
        root = ElementTree.fromstring(tifffile.tiffcomment(holder) or "" if is_tiff else holder.read_bytes())
        root.attrib.pop("UUID", None)
    files = {link.text: link.get("FileName") for link in root.iterfind(".//{*}TiffData/{*}UUID")}
    if identity not in files:
        identity = next((key for key, name in files.items() if name == path.name or len(files) == 1), None)
    notes = []
    for image in images(root):
        pixels = _pixels(image)
        planes = _planes(pixels, identity)
        if not planes:
            _remove(
                root, [image, *(ref for ref in root.iterfind(".//{*}ImageRef") if ref.get("ID") == image.get("ID"))]
            )
        elif not _narrow(pixels, planes):
            _narrow(pixels, _in_sequence(pixels, planes))
            notes = ["its planes are no whole stack, and are described as a sequence in time"]
    return root, notes


def images(root: Element) -> list[Element]:
    return root.findall("{*}Image")


def text(root: Element) -> str:
    ElementTree.register_namespace("", root.tag[1:].partition("}")[0])
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "unicode")


def calibrated(stacks: list[Stack], root: Element) -> list[Stack]:
    def with_size(stack: Stack, pixels: Element) -> Stack:
        across, down, deep = (float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "XYZ")
        stack = replace(stack, spacing=abs(deep) * METRES.get(pixels.get("PhysicalSizeZUnit", "µm"), 0) or None)
        if not (across > 0 and down > 0):
            return stack
        first, second = (METRES.get(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "XY")
        return replace(stack, density=(1 / across, 1 / down), metres=(first, second) if first and second else None)

    return [with_size(stack, _pixels(image)) for stack, image in zip(stacks, images(root), strict=True)]


def describes(root: Element, stacks: list[Stack]) -> bool:
    """It no longer does if the operator has changed the number of channels."""
    return all(
        math.prod(int(_pixels(image).attrib[f"Size{axis}"]) for axis in "ZCT") == stack.pages[:, 0, 0].size
        for stack, image in zip(stacks, images(root), strict=True)
    )


def losses(root: Element, scale: float) -> list[str]:
    return ["OME's regions of interest are not kept at another scale"] * (scale != 1 and bool(root.findall("{*}ROI")))


def updated(root: Element, stacks: list[Stack], scale: float) -> bytes:
    """The description of ``stacks``, written one after the other."""
    root, page = deepcopy(root), 0
    if scale != 1:
        _remove(root, root.findall("{*}ROI") + root.findall(".//{*}ROIRef"))
    for stack, image in zip(stacks, images(root), strict=True):
        pixels, dtype = _pixels(image), stack.pixels.dtype.name
        sizes = dict(zip(stack.axes, stack.pixels.shape, strict=True))
        if (
            pixels.get("Type") != dtype
            or stack.gain != 1
            or stack.pixels.max() >= 2 ** int(pixels.get("SignificantBits", 64))
        ):
            pixels.attrib.pop("SignificantBits", None)
        pixels.set("Type", {"float32": "float", "float64": "double"}.get(dtype, dtype))
        pixels.set("BigEndian", "false")
        for axis in "XY":
            pixels.set(f"Size{axis}", str(sizes[axis]))
            if size := pixels.get(f"PhysicalSize{axis}"):
                pixels.set(f"PhysicalSize{axis}", repr(float(size) / scale))
        count = math.prod(size for axis, size in sizes.items() if axis not in "YXS")
        _point_to(pixels, [{"IFD": page, "PlaneCount": count}])
        page += count
    return text(root).encode()


def invented(stack: Stack, picture: Picture) -> dict[str, Any]:
    """What tifffile needs to describe a stack that came from another format."""
    unused = (letter for letter in "ZTC" if letter not in stack.axes)
    axes = "".join(letter if letter in "ZTCYXS" else next(unused, letter) for letter in stack.axes)
    # tifffile would make up a new UUID each time, and so other bytes.
    metadata: dict[str, Any] = {"axes": axes, "UUID": "00000000-0000-0000-0000-000000000000"}
    if density := stack.per(1e-6):
        metadata |= {"PhysicalSizeX": 1 / density[0], "PhysicalSizeY": 1 / density[1]}
    if stack.spacing:
        metadata["PhysicalSizeZ"] = stack.spacing / 1e-6
    calibration = picture.imagej or {}
    if calibration.get("finterval") and (seconds := _SECONDS.get(calibration.get("tunit", "s"))):
        metadata["TimeIncrement"] = calibration["finterval"] * seconds
    return metadata


def _pixels(image: Element) -> Element:
    return image.findall("{*}Pixels")[0]


def _grid(pixels: Element) -> tuple[str, int]:
    """The axes along which the planes lie, slowest first, and the number of channels in each plane."""
    samples = next((int(channel.get("SamplesPerPixel", 1)) for channel in pixels.iterfind("{*}Channel")), 1)
    return pixels.attrib["DimensionOrder"][:1:-1], samples


def _planes(pixels: Element, identity: str | None) -> dict[tuple[int, ...], int]:
    """The page of each plane that is in this file."""
    axes, samples = _grid(pixels)
    shape = [max(int(pixels.attrib[f"Size{axis}"]) // (samples if axis == "C" else 1), 1) for axis in axes]
    planes = {}
    for data in pixels.iterfind("{*}TiffData"):
        if data.findtext("{*}UUID", identity) == identity:
            first = int(np.ravel_multi_index([int(data.get(f"First{axis}", 0)) for axis in axes], shape))
            left = math.prod(shape) - first
            count = int(data.get("PlaneCount") or data.get("NumPlanes") or (1 if "IFD" in data.attrib else left))
            for step in range(min(count, left)):
                planes[tuple(map(int, np.unravel_index(first + step, shape)))] = int(data.get("IFD", 0)) + step
    return planes


def _narrow(pixels: Element, planes: dict[tuple[int, ...], int]) -> bool:
    """Describe only these planes, if they fill a grid."""
    axes, samples = _grid(pixels)
    kept = {
        axis: {old: new for new, old in enumerate(sorted(set(indices)))}
        for axis, indices in zip(axes, zip(*planes, strict=True), strict=True)
    }
    if math.prod(map(len, kept.values())) != len(planes):
        return False
    gone = [channel for index, channel in enumerate(pixels.findall("{*}Channel")) if index not in kept["C"]]
    for plane in pixels.findall("{*}Plane"):
        place = {f"The{axis}": kept[axis].get(int(plane.get(f"The{axis}", 0))) for axis in axes}
        plane.attrib |= {key: str(index) for key, index in place.items()}
        gone += [plane] * (None in place.values())
    _remove(pixels, gone)
    pixels.attrib |= {f"Size{axis}": str(len(kept[axis]) * (samples if axis == "C" else 1)) for axis in axes}
    firsts = ({f"First{axis}": kept[axis][index] for axis, index in zip(axes, place, strict=True)} for place in planes)
    _point_to(pixels, [first | {"IFD": page} for first, page in zip(firsts, planes.values(), strict=True)])
    return True


def _in_sequence(pixels: Element, planes: dict[tuple[int, ...], int]) -> dict[tuple[int, ...], int]:
    """The same pages along T alone, without the labels that would then mislead."""
    _remove(pixels, pixels.findall("{*}Plane"))
    pixels.attrib.pop("TimeIncrement", None)
    for channel in pixels.iterfind("{*}Channel"):
        channel.attrib = {key: value for key, value in channel.items() if key in ("ID", "SamplesPerPixel")}
    axes, _ = _grid(pixels)
    return {tuple(step * (axis == "T") for axis in axes): planes[place] for step, place in enumerate(sorted(planes))}


def _point_to(pixels: Element, entries: list[dict[str, int]]) -> None:
    _remove(pixels, pixels.findall("{*}TiffData"))
    start, tag = len(pixels.findall("{*}Channel")), pixels.tag.removesuffix("Pixels") + "TiffData"
    pixels[start:start] = [Element(tag, {key: str(value) for key, value in entry.items()}) for entry in entries]


def _remove(root: Element, elements: list[Element]) -> None:
    unwanted = set(elements)
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child not in unwanted]
