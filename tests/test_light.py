"""Counts, stars and scenes of a wide range."""

import numpy as np
import pytest
import torch
from helpers import photo, psnr, tensor
from scenes import eight_bits
from scipy import ndimage

import gsure_plugins as gp
from gsure_plugins.physics.kernels import make_kernel

pytestmark = pytest.mark.filterwarnings("ignore::gsure_plugins.errors.RestorationWarning")

KERNEL, GREY = "gaussian:1.5", photo(96, channels=1)[..., 0]


def counts(x):
    return np.random.default_rng(0).poisson(gp.degrade(x, KERNEL).clip(0)).astype(float)


def restored(y, effort="instant"):
    return gp.restore(y, KERNEL, effort=effort).image


@pytest.mark.parametrize("effort", ["instant", "quick"])
def test_counts_stay_non_negative_and_keep_their_flux(effort):
    y = counts(40 * (GREY > 0.7) + 0.02)
    image = restored(y, effort)
    assert image.min() >= 0 and image.sum() == pytest.approx(y.sum(), rel=0.01)


def test_data_with_a_background_subtracted_may_stay_negative():
    y = gp.degrade(GREY - 0.3, KERNEL, sigma=0.02)
    assert restored(y)[GREY < 0.05].mean() == pytest.approx(GREY[GREY < 0.05].mean() - 0.3, abs=0.03)


def test_a_crowded_star_field_is_sharpened_with_its_flux():
    random = np.random.default_rng(0)
    x = 20 + (random.random((96, 96)) < 0.03) * 10 ** random.uniform(2, 4.5, (96, 96))
    y = counts(x)
    image, inside = restored(y), np.s_[6:-6, 6:-6]  # light from beyond the borders lands on the outermost pixels
    assert image.min() >= 0 and image[inside].sum() == pytest.approx(x[inside].sum(), rel=0.01)
    smooth = [ndimage.gaussian_filter(each, 0.7) for each in (image, y, x)]
    assert psnr(smooth[0], smooth[2]) > psnr(smooth[1], smooth[2]) + 5


@pytest.mark.parametrize("brightness", [1e4, 2e4, 1e6, 1e8])
@pytest.mark.parametrize("radius", [0, 12])
def test_a_bright_object_does_not_disturb_a_dark_scene(brightness, radius):
    x, distance = 20 + 200 * GREY, np.hypot(*(np.indices((96, 96)) - 24))
    far = distance > radius + 14
    alone, beside = (restored(counts(scene)) for scene in (x, x + brightness * (distance <= radius)))
    assert psnr(beside[far], x[far]) > psnr(alone[far], x[far]) - 0.5


@pytest.mark.parametrize("brightness", [30, 3000])
def test_a_saturated_lamp_does_not_ring(brightness):
    x = 0.6 * photo(96)
    x[40:43, 50:53] = brightness
    y = eight_bits(gp.degrade(x, "disk:4", sigma=0.005))
    image, unsaturated = gp.restore(y, "disk:4", effort="instant").image, y < 255
    assert psnr(image[unsaturated], x[unsaturated]) > psnr(y[unsaturated] / 255, x[unsaturated]) + 2


def test_an_overexposed_area_stays_white():
    x = 2 * np.exp(-((np.hypot(*(np.indices((96, 96)) - 48)) / 30) ** 4)) + 0.1
    y = eight_bits(gp.degrade(x, KERNEL, sigma=0.01))
    assert restored(y)[x > 1.2].min() > 0.995


def test_richardson_lucy_is_the_textbook_iteration():
    kernel = np.random.default_rng(0).random((5, 5))
    kernel = make_kernel(kernel, 1, (1, 96, 96))[0]
    x = np.ones((96, 96))
    y = ndimage.convolve(50 * GREY + np.random.default_rng(0).random(x.shape), kernel, mode="wrap")
    for _ in range(7):
        x *= ndimage.correlate(y / ndimage.convolve(x, kernel, mode="wrap"), kernel, mode="wrap")
    physics = gp.physics.ThresholdedBlur((1, 96, 96), torch.tensor(kernel).float())
    method = gp.plugins.build("method", "richardson-lucy", iterations=7, sigma=0.1)
    np.testing.assert_allclose(method(tensor(y), physics)[0, 0], x, rtol=1e-3)


@pytest.mark.parametrize(("width", "flux"), [(1, 100), (1, 400), (2, 100)])
def test_faint_soft_spots_are_not_squeezed_into_points(width, flux):
    x = ndimage.gaussian_filter(1.0 * flux * np.outer(*[np.arange(72) % 24 == 12] * 2), width) + 0.05
    y = counts(x)
    assert psnr(restored(y), x) > psnr(y, x) + 2
