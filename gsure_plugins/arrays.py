"""Users' arrays: their limits, layouts and ranges, and the tensors that the methods want."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.noise import checked_sigma

MIN_SIDE, MAX_PIXELS, MAX_SAMPLES, MAX_CHANNELS, MAX_SCALE = 4, 150_000_000, 450_000_000, 256, 16


def check_size(height: int, width: int, channels: int, scale: int = 1) -> None:
    require(
        isinstance(scale, int | np.integer) and 1 <= scale <= MAX_SCALE,
        f"scale must be 1, 2 … {MAX_SCALE}, not {scale}",
    )
    pixels = height * width * scale**2
    require(
        pixels <= MAX_PIXELS and pixels * channels <= MAX_SAMPLES,
        f"{height * scale}×{width * scale}×{channels} is too large; the limit is {MAX_PIXELS // 10**6} million pixels "
        f"and {MAX_SAMPLES // 10**6} million samples",
    )


def checked_image(image: ArrayLike, scale: int) -> np.ndarray:
    array = np.asarray(image)
    require(array.dtype.kind in "biuf", f"the image must be an array of real numbers, not of {array.dtype}")
    require(array.ndim in (2, 3), f"the image must be (H, W) or (H, W, C), not {array.shape}")
    height, width, channels = np.atleast_3d(array).shape
    require(
        min(height, width) >= MIN_SIDE and 1 <= channels <= MAX_CHANNELS,
        f"the image must be (H, W) or (H, W, C), with sides of at least {MIN_SIDE} and at most {MAX_CHANNELS} "
        f"channels, not {array.shape}",
    )
    check_size(height, width, channels, scale)
    return array


def checked_mask(mask: ArrayLike | None, image: ArrayLike) -> np.ndarray | None:
    """``(H, W, 1 or C)``, and true for the samples to ignore: by ``mask``, or by a masked array's own."""
    shape, own = np.shape(image), np.ma.getmask(image)
    if mask is None:
        return np.atleast_3d(own) if own.any() else None
    mask = np.asarray(mask)
    require(mask.dtype.kind in "biuf", f"the mask must be an array of booleans or numbers, not of {mask.dtype}")
    allowed = (shape[:2], (*shape[:2], 1), shape)
    require(
        mask.shape in allowed, f"the mask has the shape {mask.shape}, which does not fit {shape[0]}×{shape[1]} pixels"
    )
    return np.atleast_3d(mask != 0) | np.atleast_3d(own)


def check_sigma(sigma: float | None, stored: np.ndarray) -> None:
    if sigma is not None:
        require(np.ndim(sigma) == 0, f"sigma must be one number, not {sigma}")
        checked_sigma(sigma)
        require(
            sigma < 1 or stored.dtype.kind == "f",
            f"sigma is a fraction of an integer image's range; did you mean {sigma:g}/{full_range(stored.dtype)}?",
        )


def full_range(dtype: np.dtype) -> int:
    """The stored value that stands for 1."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def to_float(array: np.ndarray) -> np.ndarray:
    return np.divide(array, full_range(array.dtype), dtype=np.float64 if array.itemsize > 4 else np.float32)


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)[None].to(device).contiguous()


def to_array(tensor: Tensor, like: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Channels last in ``like``'s precision, and without a channel axis if neither needs one."""
    array = tensor[0].permute(1, 2, 0).cpu().numpy().astype(dtype or like.dtype, order="C")
    return array[..., 0] if like.ndim == 2 and array.shape[2] == 1 else array
