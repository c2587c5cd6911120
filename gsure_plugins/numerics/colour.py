"""An orthonormal change of channels that gathers what they share into the first."""

from functools import cache

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor


@cache
def dct_basis(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The orthonormal DCT matrix. Across RGB, its rows are the usual opponent colours."""
    with torch.inference_mode(False):
        return torch.tensor(dct(np.eye(size), norm="ortho", axis=0), dtype=dtype, device=device)


def to_opponent(x: Tensor) -> Tensor:
    return (dct_basis(x.shape[1], x.dtype, x.device) @ x.flatten(2)).view(x.shape)


def from_opponent(x: Tensor) -> Tensor:
    return (dct_basis(x.shape[1], x.dtype, x.device).T @ x.flatten(2)).view(x.shape)
