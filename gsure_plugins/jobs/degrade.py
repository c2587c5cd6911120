"""Degrade one file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from gsure_plugins import api
from gsure_plugins.arrays import check_size
from gsure_plugins.io import Draft, kernel_file, read_picture, write_picture
from gsure_plugins.jobs.planning import claim, refuse_inputs


def degrade_file(
    source: Path, output: Path, overwrite: bool, dtype: str | None, axes: str | None, **settings: Any
) -> Sequence[str]:
    """Returns notes on what could not be kept. Like a sensor, the output's type cuts off what it cannot hold."""
    check_size(1, 1, 1, settings["scale"])
    refuse_inputs([output], [source, kernel_file(settings["kernel"] or source)])
    draft = Draft(read_picture(source, axes=axes), output, 1 / settings["scale"], dtype, saturate=True)
    claim(output, overwrite)
    for number, page in enumerate(draft.measurements()):
        draft.put(number, api.degrade(_filled(page), **settings))
    write_picture(output, picture := draft.finish(), overwrite=overwrite)
    return picture.notes


def _filled(page: np.ma.MaskedArray) -> np.ndarray:
    """With each hidden sample taken from the nearest that is not."""
    filled, hidden = page.filled(0), np.ma.getmaskarray(page)
    for channel in np.flatnonzero(hidden.any((0, 1)) & ~hidden.all((0, 1))):
        nearest = distance_transform_edt(hidden[..., channel], return_distances=False, return_indices=True)
        filled[..., channel] = filled[..., channel][tuple(nearest)]
    return filled
