"""Users' arrays: their limits, layouts and ranges, and the tensors that the methods want."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gsure_plugins.errors import InputError, require
from gsure_plugins.layout import Layout, in_order, only
from gsure_plugins.noise import checked_sigma

MIN_SIDE, MAX_PIXELS, MAX_SAMPLES, MAX_CHANNELS, MAX_SCALE = 4, 150_000_000, 450_000_000, 256, 16
MAX_VOLUME_SAMPLES = 600_000_000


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


def check_page(page: tuple[int, ...], scale: int, shape: tuple[int, ...]) -> None:
    """``page`` is ``(H, W, C)``, of an array of this ``shape``."""
    height, width, channels = page
    require(
        min(height, width) >= MIN_SIDE and 1 <= channels <= MAX_CHANNELS,
        f"the image must be (H, W) or (H, W, C), or as its axes say, with sides of at least {MIN_SIDE} and at most "
        f"{MAX_CHANNELS} channels, not {shape}",
    )
    check_size(height, width, channels, scale)


def check_volume(shape: tuple[int, ...]) -> None:
    """``shape`` is ``(D, H, W, C)``."""
    require(shape[0] >= MIN_SIDE, f"a volume needs at least {MIN_SIDE} planes, not {shape[0]}; give a 2-D kernel")
    require(
        math.prod(shape) <= MAX_VOLUME_SAMPLES,
        f"a volume of {'×'.join(map(str, shape))} is too large; the limit is {MAX_VOLUME_SAMPLES // 10**6} million "
        "samples, so crop it or split its channels",
    )


def checked_array(image: ArrayLike) -> np.ndarray:
    array = np.asarray(image.detach().cpu() if isinstance(image, Tensor) else image)
    advice = "; a complex measurement goes to a method, as in SelfTrainedGSURE()(y, physics)" * (
        array.dtype.kind == "c"
    )
    require(array.dtype.kind in "biuf", f"the image must be an array of real numbers, not of {array.dtype}{advice}")
    return array


def checked_voxel(voxel: Sequence[float] | None, enlargement: int = 1) -> tuple[float, ...] | None:
    """The voxel of the image that is so many times larger in Y and X."""
    if voxel is None:
        return None
    sides = np.asarray(voxel)
    require(
        sides.shape in ((2,), (3,)) and sides.dtype.kind in "iuf" and (sides > 0).all() and np.isfinite(sides).all(),
        f"the voxel must be positive lengths in micrometres along Z, Y and X, such as (0.25, 0.1, 0.1), not {voxel}",
    )
    return (*map(float, sides[:-2]), *map(float, sides[-2:] / enlargement))


def checked_mask(mask: ArrayLike | None, image: ArrayLike, layout: Layout) -> np.ndarray | None:
    """True for the samples to ignore: by ``mask``, or by a masked array's own. It broadcasts to the image."""
    own = np.ma.getmask(image)
    if mask is None:
        return np.asarray(own) if own.any() else None
    mask, shape, axes = (
        checked_array(mask) if isinstance(mask, Tensor) else np.asarray(mask),
        np.shape(image),
        layout.axes,
    )
    require(mask.dtype.kind in "biuf", f"the mask must be an array of booleans or numbers, not of {mask.dtype}")
    for letters in (axes, axes + "C", *(only(axes, kept) for kept in ("TZYX", "CZYX", "ZYX", "CYX", "YX"))):
        if len(set(letters)) == len(letters) == mask.ndim and (
            "C" in axes or mask[..., 1:].size == 0 or "C" not in letters
        ):
            spread = in_order(mask, letters, axes)
            if all(
                n == full or (n == 1 and a not in "YX") for a, n, full in zip(axes, spread.shape, shape, strict=True)
            ):
                return (spread != 0) | own
    raise InputError(f"the mask has the shape {mask.shape}, which does not fit the image's {tuple(shape)}")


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


def to_tensor(frame: np.ndarray, device: torch.device) -> Tensor:
    """A batch of one, from an array with its channels last."""
    return torch.from_numpy(frame).movedim(-1, 0)[None].to(device).contiguous()


def to_frame(tensor: Tensor, dtype: np.dtype | type) -> np.ndarray:
    """The reverse of `to_tensor`. It copies only if it must, since a volume is large."""
    return np.require(tensor[0].detach().contiguous().movedim(0, -1).cpu().numpy(), dtype)
