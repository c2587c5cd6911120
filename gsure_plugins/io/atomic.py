"""Write a file completely or not at all."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO


def write_atomically(path: Path, write: Callable[[BinaryIO], object], overwrite: bool = True) -> None:
    """Put what ``write`` writes into a hidden file beside ``path``, and then move that into place.

    Without ``overwrite``, `FileExistsError` is raised if anything is at ``path`` by then.
    """
    # Given a real file, NumPy and Pillow write to its descriptor, and miss a last write that falls short.
    write(contents := BytesIO())
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(contents.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        (os.replace if overwrite else _create)(partial, path)
    except FileExistsError as error:
        raise FileExistsError(f"{path} appeared during the work, and is kept; use --overwrite to replace it") from error
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # Windows and some network drives cannot flush a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _create(partial: Path, path: Path) -> None:
    try:
        path.hardlink_to(partial)
    except OSError:  # FAT has no links, so take the name first. That fails too if the name is in use.
        path.touch(exist_ok=False)
        partial.replace(path)
