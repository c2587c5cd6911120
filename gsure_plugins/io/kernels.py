"""Point-spread functions from images, NumPy and MATLAB files, and text."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gsure_plugins.errors import InputError, require
from gsure_plugins.io import matlab
from gsure_plugins.io.axes import guess_axes
from gsure_plugins.io.calibration import PixelSize, pixel_size
from gsure_plugins.io.files import IMAGE_SUFFIXES, read_picture, suffix_of
from gsure_plugins.io.picture import Picture, Stack

_SUFFIXES = (*IMAGE_SUFFIXES, ".mat", ".csv", ".tsv", ".txt", ".dat")
_COMMENT = re.compile(r"\s*#(?![A-Z0/#!?]+[,;\t])")  # but not a spreadsheet's #DIV/0! in the first cell


@dataclass(frozen=True)
class KernelFile:
    """A file's weights in both ways that they may be meant. Only the image can tell which.

    Attributes:
        planes: ``(h, w)`` or ``(h, w, C)``, with any pages as channels.
        volume: ``(d, h, w, C)``, or just the file's array if that ``is_in_images_order``.
        has_z: Whether the file labels its pages as planes.
    """

    planes: np.ndarray
    volume: np.ndarray
    has_z: bool = False
    is_in_images_order: bool = False
    pixel: PixelSize | None = None


def names_file(kernel: Any) -> bool:
    return isinstance(kernel, Path) or (
        isinstance(kernel, str) and kernel_file(kernel).name.lower().endswith(_SUFFIXES)
    )


def resolve_kernel(kernel: Any) -> str | ArrayLike | None:
    """Read a kernel that names a file; pass a spec or an array through."""
    return read_kernel(kernel) if names_file(kernel) else kernel


def kernel_file(kernel: str | Path) -> Path:
    """The file in ``FILE`` or ``FILE:NAME``."""
    file = str(kernel).rpartition(":")[0]
    return Path(file if file.lower().endswith(_SUFFIXES) and not Path(kernel).is_file() else kernel)


def read_kernel(path: str | Path) -> np.ndarray:
    """An ``(h, w)`` or ``(h, w, C)`` array, not yet normalised. ``FILE:NAME`` chooses one of several."""
    return open_kernel(path).planes


def open_kernel(path: str | Path) -> KernelFile:
    file = kernel_file(path)
    name = str(path).rpartition(":")[2] if file != Path(path) else ""
    require(file.is_file(), f"{file}: no such kernel file")
    arrays = _from_image(file) if suffix_of(file) else {key: _from_matrix(m) for key, m in _from_table(file).items()}
    require(arrays, f"{file}: it holds no matrix")
    if not name and len(arrays) == 1:
        return arrays.popitem()[1]
    names = ", ".join(list(arrays)[:12]) + ", …" * (len(arrays) > 12)
    require(name in arrays, f"{file}: it holds {names}; name one, as in {file}:{next(iter(arrays))}")
    return arrays[name]


def _from_image(path: Path) -> dict[str, KernelFile]:
    """By the name of a FITS extension, or else by number."""
    picture = read_picture(path, axes=_any_axes(path))
    stacks = [unit.image for unit in picture.fits if unit.image and "Y" in unit.image.axes] or picture.stacks
    names = [stack.name for stack in stacks]
    return {
        stack.name if stack.name and names.count(stack.name) == 1 else str(number): _from_stack(path, picture, stack)
        for number, stack in enumerate(stacks, 1)
    }


def _any_axes(path: Path) -> str | None:
    """Letters for an NPY array whose shape does not tell them. The image's own will take their place."""
    with suppress(Exception):  # the reader names any damage
        shape = np.load(path, mmap_mode="r").shape if suffix_of(path) == ".npy" else ()
        try:
            guess_axes(shape)
        except InputError:
            return "KLMYX"[-len(shape) :] if len(shape) > 2 else None
    return None


def _from_stack(path: Path, picture: Picture, stack: Stack) -> KernelFile:
    pages = stack.pages[..., :-1] if stack.alpha else stack.pages
    require(not stack.unmeasured(pages).any(), f"{path}: the kernel contains NaN, infinite or blank samples")
    pages = np.invert(pages) if stack.photometric == "miniswhite" and pages.dtype.kind == "u" else pages
    planes, pixel = np.moveaxis(pages, 0, 2).reshape(*pages.shape[1:3], -1), pixel_size(picture, stack)
    counted = [
        (axis, n) for axis, n in zip(stack.axes, stack.pixels.shape, strict=True) if n > 1 and axis not in "YXSC"
    ]
    if suffix_of(path) == ".npy" or (len(counted) > 1 and "Z" not in stack.axes):
        return KernelFile(planes, stack.pixels, is_in_images_order=True, pixel=pixel)
    require(len(counted) < 2, f"{path}: a kernel has planes and channels, and this one's axes are {stack.axes}")
    if stack.axes == "SYX":  # tifffile saves three or four planes as colours
        pages = pages.swapaxes(0, 3)
    return KernelFile(planes, pages, [axis for axis, _ in counted] == ["Z"], pixel=pixel)


def _from_matrix(matrix: np.ndarray) -> KernelFile:
    """MATLAB keeps planes along the third axis."""
    return KernelFile(matrix, np.moveaxis(matrix.reshape(*np.atleast_3d(matrix).shape[:3], -1), 2, 0))


def _from_table(path: Path) -> dict[str, np.ndarray]:
    try:
        return (
            matlab.matrices(path) if path.suffix.lower() == ".mat" else {"1": _from_text(path.read_text("utf-8-sig"))}
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from error
    except Exception as error:  # SciPy has many exceptions for a damaged file
        raise InputError(f"{path}: cannot be read ({error})") from error


def _from_text(text: str) -> np.ndarray:
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if not _COMMENT.match(line)]
    last = next((line.strip(" ") for _, line in reversed(lines) if re.search(r"\d", line)), "")
    marks = ";\t|" if re.search(r"\d +[-+]?\d", last) else ";\t|,"  # between spaces, commas are decimal
    delimiter = next((mark for mark in marks if mark in last), None)
    rows: list[tuple[int, list[str]]] = []
    for number, line in lines:
        cells = [
            cell.strip() for cell in (next(csv.reader([line], delimiter=delimiter), []) if delimiter else line.split())
        ]
        # Blank lines go, and so do titles and column names above the numbers.
        if any(cells) and (rows or any(map(_is_number, cells))):
            rows.append((number, cells))
    require(rows, "it holds no numbers")
    if delimiter == "," and all(
        re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?,*", ",".join(cells)) for _, cells in rows
    ):
        number, cells = rows[-1]
        require(
            not any(cells[1:]) or any("," in cell for _, cells in rows for cell in cells),
            f"line {number}: {','.join(cells)!r} could be two numbers or have a decimal comma; "
            "use decimal points, or semicolons between columns",
        )
    used = [column for _, cells in rows for column, cell in enumerate(cells) if cell]
    table = []
    for number, cells in rows:
        cells = (cells + [""] * max(used))[min(used) : max(used) + 1]
        for cell in cells:
            require(cell, f"line {number} has an empty cell; save only the numbers, with no row or column labels")
            require(_is_number(cell), f"line {number}: {cell!r} is not a number; save only the numbers")
        table.append(cells)
    _refuse_grouped_digits([cell for cells in table for cell in cells])
    kernel = np.array([[float(cell.replace(",", ".")) for cell in cells] for cells in table])
    _refuse_labels(kernel)
    return kernel


def _refuse_labels(table: np.ndarray) -> None:
    """Indices and coordinates saved with a kernel would pass for weights."""

    def evenly_spaced(values: np.ndarray) -> bool:
        steps = np.diff(values)
        return len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0)

    advice = "save only the kernel"
    framed = evenly_spaced(table[0, 1:]) and evenly_spaced(table[1:, 0])
    require(not framed, f"the first row and column look like labels; {advice}")
    for what, lines in (("row", table), ("column", table.T)):
        first = lines[0]
        # Three weights are often evenly spaced by chance.
        counts = first[0] in (0, 1) and (np.diff(first) == 1).all() and len(lines) in (2, 4)
        axis = evenly_spaced(first) and (len(first) > 3 or counts or first[0] == -first[-1])
        profile = len(lines) == 2 and len(first) > 3 and (np.diff(first) > 0).all()
        require(len(lines) == 1 or not (axis or profile), f"the first {what} looks like labels; {advice}")
    if table.shape[1] == 3 and len(table) >= 9:
        across, down, points = len(set(table[:, 0])), len(set(table[:, 1])), len(np.unique(table[:, :2], axis=0))
        listed = min(across, down) > 1 and across * down == points == len(table)
        require(not listed, f"the first two columns look like labels for x and y; {advice}, as a grid")


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _refuse_grouped_digits(cells: list[str]) -> None:
    """1,234 may mean a thousand or one, unless another cell shows the mark to be a decimal one."""
    for mark in ",.":
        marked = [cell for cell in cells if mark in cell]
        grouped = marked and all(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked)
        if grouped and any(mark not in cell and float(cell.replace(",", ".")) for cell in cells):
            raise InputError(f"{marked[0]!r} could be a decimal or have a thousands separator; save it ungrouped")
