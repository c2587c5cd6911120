"""A microscope's point-spread functions, against the closed forms of diffraction."""

import numpy as np
import pytest
from scipy import fft, special

import gsure_plugins as gp
from gsure_plugins.errors import InputError
from gsure_plugins.physics import optics


def test_the_focal_plane_is_airys_pattern_and_the_axis_a_squared_sinc():
    psf = optics.widefield(0.3, 0.5, 1.0, voxel=(0.5, 0.08, 0.08), size=(41, 41, 41))
    centre = np.array(psf.shape) // 2
    v = 2 * np.pi * 0.3 / 0.5 * 0.08 * np.arange(1, 20)
    row, axis = psf[centre[0], centre[1], centre[2] + 1 :][:19], psf[centre[0] :, centre[1], centre[2]]
    np.testing.assert_allclose(row / psf.max(), (2 * special.j1(v) / v) ** 2, atol=0.015)
    depth = 0.5 * np.arange(len(axis)) * (1 - np.sqrt(1 - 0.3**2)) / 0.5
    np.testing.assert_allclose(axis / psf.max(), np.sinc(depth) ** 2, atol=0.015)


def test_a_high_aperture_agrees_with_the_transform_of_its_pupil():
    psf = optics.widefield(1.2, 0.52, 1.33, voxel=(0.1, 0.05, 0.05), size=(15, 31, 31))
    radial = np.hypot(*np.meshgrid(*[fft.fftfreq(512, 0.05)] * 2))
    axial = np.sqrt(np.clip((1.33 / 0.52) ** 2 - radial**2, 0, None))
    pupils = (radial <= 1.2 / 0.52) * np.exp(2j * np.pi * axial * 0.1 * np.arange(-7, 8)[:, None, None])
    expected = fft.fftshift(abs(fft.fft2(pupils)) ** 2, (1, 2))[:, 241:272, 241:272]
    np.testing.assert_allclose(psf, expected / expected.sum(), atol=0.04 * psf.max())


def test_a_pinhole_rejects_the_haze_that_a_widefield_microscope_keeps():
    wide, narrow = (
        make(1.2, 0.52, 1.33, voxel=(0.2, 0.08, 0.08), size=(11, 91, 91)).sum((1, 2))
        for make in (optics.widefield, optics.confocal)
    )
    assert wide[0] > 0.8 * wide.max() and narrow[0] < 0.15 * narrow.max()


def test_a_spec_blurs_as_its_array_does():
    x, voxel = np.random.default_rng(0).random((9, 21, 21)), (0.3, 0.1, 0.1)
    psf = optics.confocal(1.2, 0.52, 1.33, 1.5, voxel=voxel, size=x.shape)
    by_spec = gp.degrade(x, "confocal:1.2,0.52,1.33,1.5", axes="ZYX", voxel=voxel)
    np.testing.assert_allclose(by_spec, gp.degrade(x, psf, axes="ZYX"), atol=1e-3)


@pytest.mark.parametrize(
    ("spec", "voxel", "cause"),
    [
        ("widefield:1.4,0.52,1.33", (0.3, 0.1, 0.1), "aperture"),
        ("widefield:1.2,520,1.33", (0.3, 0.1, 0.1), "wavelength"),
        ("widefield:1.2,0.52,1.33", (300, 100, 100), "micrometres"),
        ("widefield:1.2,0.52,1.33", (300, 0.1, 0.1), "micrometres"),
        ("widefield:1.2,0.52,1.33", None, "voxel"),
        ("confocal:1.2,0.52,1.33,0", (0.3, 0.1, 0.1), "pinhole"),
    ],
)
def test_impossible_optics_are_named(spec, voxel, cause):
    with pytest.raises(InputError, match=cause):
        gp.degrade(np.ones((8, 16, 16)), spec, axes="ZYX", voxel=voxel)
