"""A microscope's point-spread function in three dimensions, by scalar diffraction. Lengths are in micrometres."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import signal, special

from gsure_plugins.errors import require
from gsure_plugins.physics.kernels import disk

_MOST_TAPS = (129, 257, 257)
_MOST_PARTS = 5  # of a voxel, along each axis
_COARSEST = 25  # resolutions
_CONFOCAL_REACH = 4  # axial resolutions. The pinhole passes little light from farther.
_EXCITATION = 0.93  # of the emitted wavelength: a usual dye's Stokes shift


def widefield(
    aperture: float,
    wavelength: float,
    index: float,
    spherical: float = 0.0,
    *,
    voxel: Sequence[float],
    size: Sequence[int] = (33, 65, 65),
) -> np.ndarray:
    """A ``(d, h, w)`` array of unit sum. The haze never ends, so it is as deep as ``size`` allows.

    Args:
        aperture: The objective's numerical aperture.
        wavelength: Of the emitted light.
        index: The refractive index of the immersion medium.
        spherical: The spherical aberration, in waves at the pupil's rim.
        voxel: The step between planes, and a pixel's height and width.
        size: The largest shape wanted, such as the stack's.
    """
    grid = _Grid(aperture, wavelength, index, voxel, size, math.inf)
    return grid.binned(grid.intensity(wavelength, spherical))


def confocal(
    aperture: float,
    wavelength: float,
    index: float,
    pinhole: float = 1.0,
    excitation: float | None = None,
    *,
    voxel: Sequence[float],
    size: Sequence[int] = (33, 65, 65),
) -> np.ndarray:
    """The laser's focus, times what the pinhole passes. The other arguments are those of `widefield`.

    Args:
        pinhole: Its diameter in Airy units.
        excitation: The laser's wavelength. ``None`` means 7% below the emitted one.
    """
    require(0 < pinhole <= 20, f"the pinhole must be above 0 and at most 20 Airy units, not {pinhole}")
    excitation = _EXCITATION * wavelength if excitation is None else excitation
    _check_wavelength(excitation)
    grid = _Grid(aperture, wavelength, index, voxel, size, _CONFOCAL_REACH * max(pinhole, 1))
    radius = 0.61 * wavelength / aperture * pinhole / math.sqrt(grid.steps[1] * grid.steps[2])
    passed = signal.fftconvolve(grid.intensity(wavelength), disk(max(radius, 0.5))[None], "same", axes=(1, 2))
    return grid.binned(grid.intensity(excitation) * passed.clip(0))


class _Grid:
    """Voxels up to ``reach`` axial resolutions from the focus. Those too coarse for the optics are cut into parts."""

    def __init__(
        self,
        aperture: float,
        wavelength: float,
        index: float,
        voxel: Sequence[float],
        size: Sequence[int],
        reach: float,
    ) -> None:
        require(1 <= index <= 2, f"the refractive index must be from 1 to 2, not {index}")
        require(
            0 < aperture < index, f"the numerical aperture must lie between 0 and the index {index}, not {aperture}"
        )
        _check_wavelength(wavelength)
        require(
            len(voxel) == 3 and all(0 < side < math.inf for side in voxel),
            f"the voxel must be three positive lengths in micrometres, along Z, Y and X, not {voxel}",
        )
        self.aperture, self.index = aperture, index
        along = math.sqrt(index**2 - aperture**2)
        axial, lateral = wavelength / (index - along), wavelength / (2 * aperture)
        require(
            max(voxel[1:]) < _COARSEST * lateral,
            f"pixels of {max(voxel[1:]):g} µm are far coarser than this blur; is the voxel in micrometres?",
        )
        require(
            voxel[0] < _COARSEST * axial,
            f"planes {voxel[0]:g} µm apart are far coarser than this blur; is the voxel in micrometres?",
        )
        depth = min(reach * axial, min(size[0], _MOST_TAPS[0]) * voxel[0] / 2)
        radius = 8 * lateral + depth * min(aperture / along, 2 if reach == math.inf else 1)
        self.taps = [
            2 * min(math.ceil(length / side), (min(n, most) - 1) // 2) + 1
            for length, side, n, most in zip((depth, radius, radius), voxel, size, _MOST_TAPS, strict=True)
        ]
        resolutions = zip(voxel, (axial, lateral, lateral), strict=True)
        self.parts = [min(math.ceil(2 * side / resolution), _MOST_PARTS) for side, resolution in resolutions]
        self.steps = [side / parts for side, parts in zip(voxel, self.parts, strict=True)]

    def intensity(self, wavelength: float, spherical: float = 0.0) -> np.ndarray:
        """The squared integral over the pupil, for each plane along one radius, and then spread around the axis."""
        z, y, x = (
            (np.arange(taps * parts) - (taps * parts - 1) / 2) * step
            for taps, parts, step in zip(self.taps, self.parts, self.steps, strict=True)
        )
        distance, cut_off = np.hypot(y[:, None], x), self.aperture / wavelength
        radii = np.linspace(0, distance.max(), min(math.ceil(32 * cut_off * distance.max()) + 2, 4096))
        turns = cut_off * (distance.max() + z[-1])
        rings, weights = special.roots_sh_legendre(min(math.ceil(4 * turns) + 32, 2048))
        waves = np.sqrt((self.index / wavelength) ** 2 - (cut_off * rings) ** 2) * z[:, None]
        pupil = rings * weights * np.exp(2j * np.pi * (waves + spherical * (rings**4 - rings**2)))
        profiles = np.abs(pupil @ special.j0(2 * np.pi * cut_off * rings[:, None] * radii)) ** 2
        return np.stack([np.interp(distance, radii, profile).astype(np.float32) for profile in profiles])

    def binned(self, fine: np.ndarray) -> np.ndarray:
        shape = [n for pair in zip(self.taps, self.parts, strict=True) for n in pair]
        voxels = fine.reshape(shape).sum((1, 3, 5), dtype=np.float64)
        return voxels / voxels.sum()


def _check_wavelength(wavelength: float) -> None:
    require(0.2 <= wavelength <= 2, f"a wavelength is in micrometres, from 0.2 to 2, such as 0.52, not {wavelength}")
