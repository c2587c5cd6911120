"""Point-spread functions: the parametric ones, and turning any spec or array into a usable filter."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage, signal

from gsure_plugins import plugins
from gsure_plugins.errors import InputError, require

MAX_KERNEL_SIZE = 2049
_SUBPIXELS = 8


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


def make_kernel(
    kernel: str | ArrayLike | None, scale: int, img_size: tuple[int, ...], as_given: bool = False
) -> np.ndarray:
    """Turn a spec, or an ``(h, w)`` or ``(h, w, C)`` array, into a ``(1 or C, h, w)`` filter of unit sum.

    The filter is shifted so that decimation from pixel 0 samples the centres of the reduced pixels. A flat pedestal is
    subtracted and a centre in the corners is moved, unless it is wanted ``as_given``. What reaches beyond the image's
    size is cut off.
    """
    if kernel is None:
        kernel = "bicubic" if scale > 1 else np.ones((1, 1))
    array = np.atleast_2d(np.asarray(_from_spec(kernel, scale) if isinstance(kernel, str) else kernel))
    require(array.dtype.kind in "biuf", f"the kernel must hold real numbers, not {array.dtype}")
    require(array.ndim <= 3 and array.size, f"the kernel must be (h, w) or (h, w, channels), not {array.shape}")
    require(max(array.shape) <= MAX_KERNEL_SIZE, f"the kernel is {array.shape}; the limit is {MAX_KERNEL_SIZE} a side")
    array = np.moveaxis(np.atleast_3d(array), -1, 0).astype(np.float64)
    if (array == array[:1]).all():
        array = array[:1]
    channels, height, width = img_size
    require(np.isfinite(array).all(), "the kernel contains NaN or infinity")
    require(array.any(), "the kernel is all zero")
    require(
        len(array) in (1, channels),
        f"the kernel has {len(array)} channels and the image {channels}; a kernel is (h, w) or (h, w, channels)",
    )
    array = array if as_given or isinstance(kernel, str) else _without_pedestal(_unwrapped(array))
    array = _within(array, (height, width))
    total = array.sum((1, 2), keepdims=True)
    require((np.abs(total) > 1e-3 * np.abs(array).sum((1, 2), keepdims=True)).all(), "the kernel sums to zero")
    array = _trim(array / total)
    return array if scale == 1 else _centre(array, scale)


def resized(kernel: np.ndarray, ratio: float) -> np.ndarray:
    """Stretch a ``(C, h, w)`` filter about its centre of mass, keeping its sum and its place."""
    matrices = []
    for profile in (kernel.sum((0, 2)), kernel.sum((0, 1))):
        pad = math.ceil(max(ratio - 1, 0) * len(profile) / 2)
        taps = np.arange(-pad, len(profile) + pad) - np.average(np.arange(len(profile)), weights=profile)
        matrix = _lanczos((taps[:, None] - ratio * taps[pad : len(taps) - pad]) / max(ratio, 1))
        matrices.append(matrix / matrix.sum(0))
    return matrices[0] @ kernel @ matrices[1].T


def resampled(kernel: np.ndarray, ratios: tuple[float, float]) -> np.ndarray:
    """An ``(h, w, C)`` kernel on pixels ``ratios`` times smaller, down and across. A pedestal stays flat."""
    matrices = []
    for taps, ratio in zip(kernel.shape, ratios, strict=False):
        reach = math.floor(taps // 2 * ratio)
        require(reach < MAX_KERNEL_SIZE // 2, f"on the image's pixels, the kernel would be {2 * reach} wide")
        distance = np.arange(-reach, reach + 1)[:, None] / ratio - (np.arange(taps) - taps // 2)
        # A larger pixel gathers the smaller ones that it covers.
        weights = _lanczos(distance) if ratio > 1 else np.clip(0.5 / ratio + 0.5 - np.abs(distance), 0, 1)
        matrices.append(weights / weights.sum(1, keepdims=True))
    return np.einsum("ah,hwc,bw->abc", matrices[0], np.atleast_3d(kernel), matrices[1], optimize=True)


def repairs(kernel: str | ArrayLike | None) -> list[str]:
    """A sentence for each thing that `make_kernel` mends in a kernel that it accepts."""
    if kernel is None or isinstance(kernel, str):
        return []
    given = np.moveaxis(np.atleast_3d(np.atleast_2d(kernel)), -1, 0).astype(np.float64)
    array = _unwrapped(given)
    messages = ["the kernel's centre was moved from its corners to its middle"] * (array is not given)
    has_pedestal = bool(np.abs(array - _without_pedestal(array)).sum() > 0.01 * np.abs(array).sum())
    return messages + ["a flat background under the kernel was subtracted"] * has_pedestal


def is_lopsided(filter: np.ndarray) -> bool:
    """Whether a turn changes a ``(C, h, w)`` filter's shape, and not only its place."""
    grey = filter.mean(0)
    # On a grid twice as fine, a centre that lies between pixels makes no difference.
    overlap = fft.irfft2(fft.rfft2(grey, [2 * n for n in grey.shape]) ** 2)
    overlap = signal.resample(signal.resample(overlap, 2 * len(overlap)), 2 * overlap.shape[1], axis=1)
    return bool(overlap.max() < 0.98 * np.square(grey).sum())


def centre_offset(filter: np.ndarray, scale: int) -> np.ndarray:
    """How far down and right of its place the centre of mass of a filter from `make_kernel` lies."""
    return np.array(ndimage.center_of_mass(filter.mean(0))) - np.array(filter.shape[1:]) // 2 + (scale - 1) / 2


def centred(filter: np.ndarray, scale: int) -> np.ndarray:
    """Moved by whole pixels, to bring its centre of mass nearest to its place."""
    offsets = np.rint(centre_offset(filter, scale)).astype(int)
    return _trim(np.pad(filter, [(0, 0), *((max(-2 * n, 0), max(2 * n, 0)) for n in offsets)]))


def _from_spec(spec: str, scale: int) -> ArrayLike:
    name, _, tail = spec.rpartition(":")
    try:
        numbers = [float(number) for number in tail.split(",")] if name else []
    except ValueError:
        if not any(entry.qualified_name == spec for entry in plugins.entries("kernel")):
            raise InputError(f"kernel {spec!r}: expected NAME or NAME:NUMBER[,NUMBER]") from None
        name, numbers = spec, []
    require(all(map(math.isfinite, numbers)), f"kernel {spec!r}: its numbers must be finite")
    return plugins.build("kernel", name or spec, *numbers, offered={"scale": scale})


def _taps(radius: float, scale: int) -> np.ndarray:
    """Positions around a reduced pixel's centre, which lies between sharp pixels when the scale is even."""
    require(radius > 0, "a kernel's size must be positive")
    require(radius < MAX_KERNEL_SIZE // 2, f"the kernel is wider than the limit of {MAX_KERNEL_SIZE} pixels")
    count = 2 * math.ceil(radius) + scale % 2
    return np.arange(count) - (count - 1) / 2


def _lanczos(t: np.ndarray) -> np.ndarray:
    return np.sinc(t) * np.sinc(t / 3) * (np.abs(t) < 3)


def _unwrapped(kernel: np.ndarray) -> np.ndarray:
    """No optics are darker in their middle than in all four corners, and more compact about those."""
    grey = kernel.sum(0) - kernel.sum(0).min()
    height, width = grey.shape
    if (
        min(height, width) < 5
        or not grey[:: height - 1, :: width - 1].min() > 2 * grey[height // 2, width // 2] + 0.01 * grey.max()
    ):
        return kernel
    distances = np.add.outer((np.arange(height) - height // 2) ** 2, (np.arange(width) - width // 2) ** 2)
    as_given, shifted = ((np.square(each) * distances).sum() for each in (grey, fft.fftshift(grey)))
    return fft.fftshift(kernel, (1, 2)) if shifted < 0.6 * as_given else kernel


def _without_pedestal(kernel: np.ndarray) -> np.ndarray:
    """Subtract a camera's background: a level far below the peak that, unlike a halo, does not fade outwards."""
    if min(kernel.shape[1:]) < 9:
        return kernel
    rows, columns = (np.linspace(-1, 1, n) for n in kernel.shape[1:])
    distance = np.hypot(rows[:, None], columns)
    outer, inner = (np.median(kernel[:, (distance > a) & (distance <= b)], 1) for a, b in ((1.2, 2), (0.9, 1.1)))
    flat = (np.abs(inner - outer) < 0.15 * np.abs(outer)) & (np.abs(outer) < 0.6 * kernel.max((1, 2)))
    return kernel - (outer * flat)[:, None, None]


def _within(kernel: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The part around the centre that fits an image. It is odd-sized, so that a symmetric kernel stays symmetric."""
    whole = kernel
    for axis, side in enumerate(size, 1):
        if (taps := kernel.shape[axis]) > side:
            kernel = kernel.take(taps // 2 + np.arange(-((side - 1) // 2), (side + 1) // 2), axis)
    require(
        np.abs(kernel).sum() >= 0.9 * np.abs(whole).sum(),
        "the {}×{} kernel is larger than the {}×{} image, with over a tenth of its weight beyond it".format(
            *whole.shape[1:], *size
        ),
    )
    return kernel


def _trim(kernel: np.ndarray) -> np.ndarray:
    """Cut empty rows and columns, equally from opposite sides so that the centre stays."""
    for axis in (1, 2):
        used = np.flatnonzero((np.abs(kernel) > 1e-12).any((0, 3 - axis)))
        cut = min(used[0], kernel.shape[axis] - 1 - used[-1])
        kernel = kernel.take(range(cut, kernel.shape[axis] - cut), axis)
    return kernel


def _centre(kernel: np.ndarray, scale: int) -> np.ndarray:
    half_pixel = _lanczos(np.arange(6) - 2.5)
    for axis in (1, 2):
        if (kernel.shape[axis] + scale) % 2:
            kernel = np.apply_along_axis(np.convolve, axis, kernel, half_pixel / half_pixel.sum())
    return np.pad(kernel, ((0, 0), (0, scale - 2), (0, scale - 2)))
