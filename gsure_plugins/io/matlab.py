"""The matrices in a MAT file, under the names that MATLAB would call them by."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat


def matrices(path: Path) -> dict[str, np.ndarray]:
    if not h5py.is_hdf5(path):
        return {name: array for key, value in loadmat(path).items() for name, array in _walk(key, value)}
    with h5py.File(path) as file:  # version 7.3
        return {name: array for key in file if key[0] != "#" for name, array in _walk(key, file[key], file)}


def _walk(name: str, value: Any, file: Any = None) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, h5py.Reference):
        value = file[value]
    if isinstance(value, h5py.Dataset):
        if value.attrs.get("MATLAB_class") == b"char" or {"MATLAB_empty", "MATLAB_object_decode"} & set(value.attrs):
            return
        value = np.asarray(value).T  # MATLAB stores columns first
    if isinstance(value, h5py.Group) and "MATLAB_sparse" not in value.attrs:
        for key in value:
            yield from _walk(f"{name}.{key}", value[key], file)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if value.size > 1:
            yield name, value
    elif isinstance(value, np.ndarray) and (value.dtype.names or value.dtype == object):
        for index, item in enumerate(value.ravel("F"), 1):
            if value.dtype == object:
                yield from _walk(f"{name}{{{index}}}", item, file)
            for key in value.dtype.names or ():
                yield from _walk(f"{name}({index}).{key}" if value.size > 1 else f"{name}.{key}", item[key], file)
