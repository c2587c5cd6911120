"""Mend what measuring and storing do to a point-spread function. A kernel is ``(C, h, w)`` or ``(C, d, h, w)``."""

from functools import partial

import numpy as np
from scipy import fft, ndimage, stats

_NOTABLE = 0.01  # of the kernel's weight


def mended(kernel: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The kernel, and a sentence for each repair."""
    notes = []
    if _is_wrapped(kernel.sum(0)):
        kernel = fft.fftshift(kernel, tuple(range(1, kernel.ndim)))
        notes.append("the kernel's centre was moved from its corners to its middle")
    if min(kernel.shape[-2:]) < 9:
        return kernel, notes
    is_volume = kernel.ndim == 4
    levels = np.array([_pedestal(channel) for channel in kernel])
    is_notable = np.abs(levels).sum() * kernel[0].size > _NOTABLE * np.abs(kernel).sum()
    notes += ["a flat background under the kernel was subtracted"] * bool(is_notable)
    if is_notable or not is_volume:
        kernel = kernel - levels.reshape(-1, *[1] * (kernel.ndim - 1))
    if is_volume and any(noise := [_noise(channel) for channel in kernel]):
        kernel = np.stack([_quietened(channel, std) for channel, std in zip(kernel, noise, strict=True)])
        notes.append("the noise in the kernel's faint parts was smoothed")
    return kernel, notes


def _is_wrapped(grey: np.ndarray) -> bool:
    """No optics are darker in their middle than in all their corners, and more compact about those."""
    if min(grey.shape[-2:]) < 5 or min(grey.shape) < 3:
        return False
    grey = grey - grey.min()
    corners, middle = grey[tuple(slice(None, None, n - 1) for n in grey.shape)], grey[tuple(n // 2 for n in grey.shape)]
    if not corners.min() > 2 * middle + 0.01 * grey.max():
        return False
    as_given = shifted = 0.0
    for axis, taps in enumerate(grey.shape):
        profile = np.square(grey).sum(tuple(other for other in range(grey.ndim) if other != axis))
        distances = (np.arange(taps) - taps // 2) ** 2
        as_given, shifted = as_given + profile @ distances, shifted + fft.fftshift(profile) @ distances
    return bool(shifted < 0.6 * as_given)


def _rings(channel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights in the corners, and a little further in.

    A microscope's haze fills two cones, so a volume is dark only beside its focus.
    """
    if channel.ndim == 3:
        focus = int(channel.max((1, 2)).argmax())
        channel = channel[max(focus - 1, 0) : focus + 2]
    rows, columns = (np.linspace(-1, 1, n) for n in channel.shape[-2:])
    distance = np.hypot(rows[:, None], columns)
    return channel[..., distance > 1.2].ravel(), channel[..., (distance > 0.9) & (distance <= 1.1)].ravel()


def _pedestal(channel: np.ndarray) -> float:
    """A camera's background: a level far below the peak that, unlike a halo, does not fade outwards."""
    # A median of whole counts is up to half a count off, which adds up over a volume.
    average = np.median if channel.ndim == 2 else partial(stats.trim_mean, proportiontocut=0.05)
    outer, inner = (float(average(ring)) for ring in _rings(channel))
    return outer if abs(inner - outer) < 0.15 * abs(outer) and abs(outer) < 0.6 * channel.max() else 0.0


def _noise(channel: np.ndarray) -> float:
    """Its standard deviation, if it takes a notable weight below zero, where no light can be."""
    std = float(_rings(channel)[0].std())
    negative = -channel.sum(where=channel < 0)
    is_noise = negative > _NOTABLE * channel.sum() > 0 and negative < std * channel.size and channel.max() > 20 * std
    return std if is_noise else 0.0


def _quietened(channel: np.ndarray, std: float) -> np.ndarray:
    """Merely cutting off the negative half of the noise would leave a pedestal. Haze is smooth, so it is averaged."""
    smooth = ndimage.uniform_filter(channel, (3, 5, 5))
    is_faint = (smooth < 2 * std) & (np.abs(channel - smooth) < 4 * std)
    return np.where(is_faint, smooth, channel).clip(0) if std else channel
