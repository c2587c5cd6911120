"""Degrade one file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from gsure_plugins import api
from gsure_plugins.arrays import check_size
from gsure_plugins.io import Draft, kernel_file, read_picture, write_picture
from gsure_plugins.io.given import GivenKernel
from gsure_plugins.jobs.parts import Divider
from gsure_plugins.jobs.planning import claim, refuse_inputs


def degrade_file(
    source: Path, output: Path, overwrite: bool, dtype: str | None, axes: str | None, **settings: Any
) -> Sequence[str]:
    """Returns notes on what could not be kept. Like a sensor, the output's type cuts off what it cannot hold."""
    check_size(1, 1, 1, settings["scale"])
    kernel, seed = settings["kernel"], settings["seed"]
    refuse_inputs([output], [source, *map(kernel_file, kernel if isinstance(kernel, list) else [kernel or source])])
    divider = Divider(GivenKernel(kernel), settings["voxel"], axes, settings["scale"])
    picture = read_picture(source, axes=axes, check=divider.check_header)
    draft = Draft(picture, output, 1 / settings["scale"], dtype, saturate=True)
    claim(output, overwrite)
    parts, notes = divider.parts(picture)
    for number, part in enumerate(parts):
        # Each has its own seed, or all pages would have the same noise.
        keywords = settings | part.keywords | {"seed": seed + number}
        draft.put(part.pages, api.degrade(_filled(draft.measurement(part.pages)), **keywords))
    write_picture(output, picture := draft.finish(), overwrite=overwrite)
    return [*notes, *picture.notes]


def _filled(page: np.ma.MaskedArray) -> np.ndarray:
    """With each hidden sample taken from the nearest that is not."""
    filled, hidden = page.filled(0), np.ma.getmaskarray(page)
    space = tuple(range(page.ndim - 1))
    for channel in np.flatnonzero(hidden.any(space) & ~hidden.all(space)):
        nearest = distance_transform_edt(hidden[..., channel], return_distances=False, return_indices=True)
        filled[..., channel] = filled[..., channel][tuple(nearest)]
    return filled
