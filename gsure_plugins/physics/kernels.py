"""Point-spread functions: the parametric ones, and turning any spec or array into a usable filter."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage, signal

from gsure_plugins import plugins
from gsure_plugins.errors import InputError, require
from gsure_plugins.physics.kernel_repairs import mended

MAX_KERNEL_SIZE = 2049
_SUBPIXELS = 8
_THIN = 1e-3  # micrometres: the depth of a single plane


class EachChannel(list):
    """A spec or an array for each channel."""


Weights = str | ArrayLike | EachChannel | None
"""A spec, or an ``(h, w)``, ``(h, w, C)`` or ``(d, h, w, C)`` array, or one of those for each channel."""


def gaussian(std: float, scale: int = 1) -> np.ndarray:
    profile = np.exp(-0.5 * (_taps(4 * std, scale) / std) ** 2)
    return np.outer(profile, profile)


def disk(radius: float, scale: int = 1) -> np.ndarray:
    taps = _taps(radius, scale)
    offsets = (np.arange(_SUBPIXELS) + 0.5) / _SUBPIXELS - 0.5
    return sum(np.hypot(taps[:, None] + a, taps + b) <= radius for a in offsets for b in offsets) * np.ones(1)


def box(size: float) -> np.ndarray:
    require(1 <= size <= MAX_KERNEL_SIZE and size == int(size), f"a box's size must be 1, 2 … {MAX_KERNEL_SIZE}")
    return np.ones((int(size), int(size)))


def motion(length: float, degrees: float = 0.0, scale: int = 1) -> np.ndarray:
    """A straight line, ``degrees`` anticlockwise from the horizontal."""
    taps = _taps(length / 2 + 0.5, scale)
    count = math.ceil(length * _SUBPIXELS)
    along = ((np.arange(count) + 0.5) / count - 0.5) * max(length - 1, 0)
    rows, columns = (
        np.maximum(1 - np.abs(taps[:, None] - along * direction), 0)
        for direction in (-math.sin(math.radians(degrees)), math.cos(math.radians(degrees)))
    )
    return rows @ columns.T


def bicubic(scale: int = 1) -> np.ndarray:
    t = np.abs(_taps(2 * scale, scale)) / scale
    profile = np.where(t <= 1, (1.5 * t - 2.5) * t**2 + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2) * (t < 2)
    return np.outer(profile, profile)


def lanczos(scale: int = 1) -> np.ndarray:
    profile = _lanczos(_taps(3 * scale, scale) / scale)
    return np.outer(profile, profile)


def make_kernel(kernel: Weights, scale: int, img_size: tuple[int, ...], as_given: bool = False) -> np.ndarray:
    """The filter of `make_filter` alone."""
    return make_filter(kernel, scale, img_size, as_given)[0]


def make_filter(
    kernel: Weights,
    scale: int,
    img_size: tuple[int, ...],
    as_given: bool = False,
    centre: bool = False,
    voxel: Sequence[float] | None = None,
) -> tuple[np.ndarray, list[str]]:
    """A ``(1 or C, h, w)`` filter of unit sum, or ``(1 or C, d, h, w)`` for a volume, and a sentence for each repair.

    The filter is shifted so that decimation from pixel 0 samples the centres of the reduced pixels. What reaches
    beyond the image's size is cut off.

    Args:
        as_given: Subtract no pedestal, and move no centre out of the corners.
        centre: Move it by whole pixels, to bring `centre_offset` nearest to zero.
        voxel: The sharp image's, in micrometres, for the specs that need it.
    """
    parts = kernel if isinstance(kernel, EachChannel) else [kernel]
    require(
        len(parts) in (1, img_size[0]), f"there are {len(parts)} kernels, and the image has {img_size[0]} channel(s)"
    )
    size = (img_size[0] if len(parts) == 1 else 1, *img_size[1:])
    arrays, notes = [], []
    for part in parts:
        array = _channels_first(part, scale, size, voxel)
        array, repairs = (array, []) if as_given or isinstance(part, str) else mended(array)
        arrays.append(array)
        notes += [note for note in repairs if note not in notes]
    whole = _stacked(arrays)
    whole = centred(_of_unit_sum(whole), 1) if centre and scale == 1 else whole
    array = _within(whole, img_size[1:])
    kept = 1.0 if array is whole else np.abs(array).sum() / np.abs(whole).sum()
    if kept < 0.9:
        larger = f"the {_sides(whole.shape[1:])} kernel is larger than the {_sides(img_size[1:])} image"
        # A microscope's haze has no end, so most of a sound kernel may lie beyond a thin stack.
        require(whole.ndim == 4, f"{larger}, with over a tenth of its weight beyond it")
        require(
            array.max() == whole.max(),
            f"{larger}, and its peak is too far off its centre; give centre_kernel=True or --centre-kernel",
        )
        notes.append(f"{larger}, and was cut to the {kept:.0%} of its weight that fits; points get that share")
    array = _trim(_of_unit_sum(array))
    if scale > 1:
        array = centred(_centre(array, scale), scale) if centre else _centre(array, scale)
    return array, notes


def has_depth(kernel: Weights, planes: int) -> bool:
    """Whether it blurs along Z. A microscope's spec does, unless the image has just one plane."""
    if isinstance(kernel, EachChannel):
        return any(has_depth(part, planes) for part in kernel)
    if isinstance(kernel, str):
        return planes > 1 and _is_optical(_parsed(kernel)[0])
    return kernel is not None and np.ndim(kernel) == 4


def resized(kernel: np.ndarray, ratio: float) -> np.ndarray:
    """Stretch a ``(C, h, w)`` filter about its centre of mass, keeping its sum and its place."""
    matrices = []
    for profile in (kernel.sum((0, 2)), kernel.sum((0, 1))):
        pad = math.ceil(max(ratio - 1, 0) * len(profile) / 2)
        taps = np.arange(-pad, len(profile) + pad) - np.average(np.arange(len(profile)), weights=profile)
        matrix = _lanczos((taps[:, None] - ratio * taps[pad : len(taps) - pad]) / max(ratio, 1))
        matrices.append(matrix / matrix.sum(0))
    return matrices[0] @ kernel @ matrices[1].T


def resampled(kernel: np.ndarray, ratios: Sequence[float]) -> np.ndarray:
    """A kernel on pixels ``ratios`` times smaller along its first axes. A pedestal stays flat."""
    for axis, ratio in enumerate(ratios):
        if ratio == 1:
            continue
        taps = kernel.shape[axis]
        reach = math.floor(taps // 2 * ratio)
        require(reach < MAX_KERNEL_SIZE // 2, f"on the image's pixels, the kernel would be {2 * reach} wide")
        distance = np.arange(-reach, reach + 1)[:, None] / ratio - (np.arange(taps) - taps // 2)
        # A larger pixel gathers the smaller ones that it covers.
        weights = _lanczos(distance) if ratio > 1 else np.clip(0.5 / ratio + 0.5 - np.abs(distance), 0, 1)
        # Past the last tap of an even side, a new pixel may cover none.
        weights[np.abs(weights.sum(1)) < 0.2, -1] = 1
        kernel = np.moveaxis(np.tensordot(weights / weights.sum(1, keepdims=True), kernel, (1, axis)), 0, axis)
    return kernel


def is_lopsided(filter: np.ndarray) -> bool:
    """Whether a turn changes a ``(C, h, w)`` filter's shape, and not only its place."""
    grey = filter.mean(0)
    # On a grid twice as fine, a centre that lies between pixels makes no difference.
    overlap = fft.irfft2(fft.rfft2(grey, [2 * n for n in grey.shape]) ** 2)
    overlap = signal.resample(signal.resample(overlap, 2 * len(overlap)), 2 * overlap.shape[1], axis=1)
    return bool(overlap.max() < 0.98 * np.square(grey).sum())


def centre_offset(filter: np.ndarray, scale: int) -> np.ndarray:
    """How far past its place the centre of mass of a filter lies. For a volume, that of its peak without the haze."""
    grey = filter.mean(0)
    grey = grey if grey.ndim == 2 else (grey - grey.max() / 2).clip(0)
    return np.array(ndimage.center_of_mass(grey)) - np.array(grey.shape) // 2 + (scale - 1) / 2


def centred(filter: np.ndarray, scale: int) -> np.ndarray:
    """Moved by whole pixels, to bring `centre_offset` nearest to zero."""
    offsets = np.rint(centre_offset(filter, scale)).astype(int)
    return _trim(np.pad(filter, [(0, 0), *((max(-2 * n, 0), max(2 * n, 0)) for n in offsets)]))


def _channels_first(kernel: Weights, scale: int, size: tuple[int, ...], voxel: Sequence[float] | None) -> np.ndarray:
    """The checked weights, with as many axes as ``size``."""
    if kernel is None:
        kernel = "bicubic" if scale > 1 else np.ones((1, 1))
    array = np.atleast_2d(np.asarray(_from_spec(kernel, scale, size, voxel) if isinstance(kernel, str) else kernel))
    require(array.dtype.kind in "biuf", f"the kernel must hold real numbers, not {array.dtype}")
    require(array.ndim <= len(size) and array.size, f"the kernel must be (h, w) or (h, w, channels), not {array.shape}")
    require(max(array.shape) <= MAX_KERNEL_SIZE, f"the kernel is {array.shape}; the limit is {MAX_KERNEL_SIZE} a side")
    array = np.moveaxis(np.atleast_3d(array), -1, 0).astype(np.float64)
    if (array == array[:1]).all():
        array = array[:1]
    require(np.isfinite(array).all(), "the kernel contains NaN or infinity")
    require(array.any(), "the kernel is all zero")
    advice = "; a kernel is (h, w) or (h, w, channels), and a z-stack needs axes='ZYX' or --axes" * (len(size) == 3)
    require(len(array) in (1, size[0]), f"the kernel has {len(array)} channels and the image {size[0]}{advice}")
    return array if array.ndim == len(size) else array[:, None]


def _stacked(kernels: list[np.ndarray]) -> np.ndarray:
    """As the channels of one kernel, with their centres together."""
    if len(kernels) == 1:
        return kernels[0]
    size = np.max([kernel.shape for kernel in kernels], 0)
    befores = [size // 2 - np.array(kernel.shape) // 2 for kernel in kernels]
    padded = (
        np.pad(k, np.stack([before, size - before - k.shape], 1)) for k, before in zip(kernels, befores, strict=True)
    )
    return np.concatenate([_of_unit_sum(kernel) for kernel in padded])


def _of_unit_sum(kernel: np.ndarray) -> np.ndarray:
    axes = tuple(range(1, kernel.ndim))
    total = kernel.sum(axes, keepdims=True)
    require((np.abs(total) > 1e-3 * np.abs(kernel).sum(axes, keepdims=True)).all(), "the kernel sums to zero")
    return kernel / total


def _parsed(spec: str) -> tuple[str, list[float]]:
    name, _, tail = spec.rpartition(":")
    try:
        numbers = [float(number) for number in tail.split(",")] if name else []
    except ValueError:
        if not any(entry.qualified_name == spec for entry in plugins.entries("kernel")):
            raise InputError(f"kernel {spec!r}: expected NAME or NAME:NUMBER[,NUMBER]") from None
        name, numbers = spec, []
    require(all(map(math.isfinite, numbers)), f"kernel {spec!r}: its numbers must be finite")
    return name or spec, numbers


def _is_optical(name: str) -> bool:
    return plugins.accepts(plugins.load("kernel", name), "voxel")


def _from_spec(spec: str, scale: int, img_size: tuple[int, ...], voxel: Sequence[float] | None) -> ArrayLike:
    name, numbers = _parsed(spec)
    if not _is_optical(name):
        return plugins.build("kernel", name, *numbers, offered={"scale": scale})
    size = img_size[1:]
    if voxel is None or len(voxel) < len(size):
        sides = "Z,Y,X" if len(size) == 3 else "Y,X, or with a stack's axes Z,Y,X,"
        raise InputError(
            f"kernel {name!r} needs the voxel's size in micrometres: give {sides} to restore's voxel= or --voxel"
        )
    if len(size) == 2:
        size, voxel = (1, *size), (_THIN, *voxel[-2:])
    volume = np.asarray(plugins.build("kernel", name, *numbers, offered={"voxel": tuple(voxel), "size": size}))
    require(volume.ndim == 3, f"kernel {name!r} takes a voxel, so it must return (d, h, w), not {volume.shape}")
    return volume[..., None] if len(img_size) == 4 else volume[len(volume) // 2]


def _taps(radius: float, scale: int) -> np.ndarray:
    """Positions around a reduced pixel's centre, which lies between sharp pixels when the scale is even."""
    require(radius > 0, "a kernel's size must be positive")
    require(radius < MAX_KERNEL_SIZE // 2, f"the kernel is wider than the limit of {MAX_KERNEL_SIZE} pixels")
    count = 2 * math.ceil(radius) + scale % 2
    return np.arange(count) - (count - 1) / 2


def _lanczos(t: np.ndarray) -> np.ndarray:
    return np.sinc(t) * np.sinc(t / 3) * (np.abs(t) < 3)


def _within(kernel: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """The part around the centre that fits an image. It is odd-sized, so that a symmetric kernel stays symmetric."""
    for axis, side in enumerate(size, 1):
        if (taps := kernel.shape[axis]) > side:
            kernel = kernel.take(taps // 2 + np.arange(-((side - 1) // 2), (side + 1) // 2), axis)
    return kernel


def _sides(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def _trim(kernel: np.ndarray) -> np.ndarray:
    """Cut empty planes, rows and columns, equally from opposite sides so that the centre stays."""
    is_used, kept = np.abs(kernel) > 1e-12, [slice(None)]
    for axis, taps in enumerate(kernel.shape[1:], 1):
        used = np.flatnonzero(is_used.any(tuple(other for other in range(kernel.ndim) if other != axis)))
        cut = min(used[0], taps - 1 - used[-1])
        kept.append(slice(cut, taps - cut))
    return np.ascontiguousarray(kernel[tuple(kept)])


def _centre(kernel: np.ndarray, scale: int) -> np.ndarray:
    half_pixel = _lanczos(np.arange(6) - 2.5)
    for axis in (1, 2):
        if (kernel.shape[axis] + scale) % 2:
            kernel = np.apply_along_axis(np.convolve, axis, kernel, half_pixel / half_pixel.sum())
    return np.pad(kernel, ((0, 0), (0, scale - 2), (0, scale - 2)))
