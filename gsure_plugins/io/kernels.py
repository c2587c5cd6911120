"""Point-spread functions from images, NumPy and MATLAB files, and text."""

import csv
import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.io import loadmat

from gsure_plugins.errors import InputError, require
from gsure_plugins.io.files import IMAGE_SUFFIXES, read_picture

_SUFFIXES = (*IMAGE_SUFFIXES, ".mat", ".csv", ".tsv", ".txt", ".dat")
_COMMENT = re.compile(r"\s*#(?![A-Z0/#!?]+[,;\t])")  # but not a spreadsheet's #DIV/0! in the first cell


def resolve_kernel(kernel: str | Path | ArrayLike | None) -> str | ArrayLike | None:
    """Read a kernel that names a file; pass a spec or an array through."""
    if isinstance(kernel, Path) or (isinstance(kernel, str) and Path(kernel).suffix.lower() in _SUFFIXES):
        return read_kernel(kernel)
    return kernel


def read_kernel(path: str | Path) -> np.ndarray:
    """An ``(h, w)`` or ``(h, w, C)`` array, not yet normalised."""
    path = Path(path)
    require(path.is_file(), f"{path}: no such kernel file")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        stack = read_picture(path).stacks[0]
        pages = stack.pages[..., :-1] if stack.alpha else stack.pages
        kernel = np.concatenate(list(pages), 2)
        return np.invert(kernel) if stack.photometric == "miniswhite" and kernel.dtype.kind == "u" else kernel
    try:
        return _from_mat(path) if path.suffix.lower() == ".mat" else _from_text(path.read_text("utf-8-sig"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from error
    except Exception as error:  # SciPy has many exceptions for a damaged file
        raise InputError(f"{path}: cannot be read ({error})") from error


def _from_mat(path: Path) -> np.ndarray:
    arrays = {
        name: value
        for name, value in loadmat(path).items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1
    }
    require(len(arrays) == 1, f"it must hold exactly one matrix, and holds {', '.join(arrays) or 'none'}")
    return arrays.popitem()[1]


def _from_text(text: str) -> np.ndarray:
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if not _COMMENT.match(line)]
    last = next((line.strip(" ") for _, line in reversed(lines) if re.search(r"\d", line)), "")
    delimiter = next((mark for mark in ";\t|," if mark in last), None)
    rows: list[tuple[int, list[str]]] = []
    for number, line in lines:
        cells = [
            cell.strip() for cell in (next(csv.reader([line], delimiter=delimiter), []) if delimiter else line.split())
        ]
        # Blank lines go, and so do titles and column names above the numbers.
        if any(cells) and (rows or any(map(_is_number, cells))):
            rows.append((number, cells))
    require(rows, "it holds no numbers")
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
    for what, first, rest in (("row", kernel[0], kernel[1:]), ("column", kernel[:, 0], kernel[:, 1:].T)):
        counts = len(first) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all()
        require(
            not (counts and len(rest) and (len(first) > 3 or len(rest) == 3)),
            f"the first {what} looks like labels; save only the kernel",
        )
    return kernel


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
