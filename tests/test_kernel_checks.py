"""What `restore` corrects in a kernel, and what it must leave alone."""

import io

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from helpers import photo, psnr
from PIL import Image
from scenes import shapes, text
from scipy import ndimage

import gsure_plugins as gp

pytestmark = pytest.mark.filterwarnings("ignore::gsure_plugins.errors.RestorationWarning")


def blurred(x, kernel, sigma):
    return gp.degrade(x, kernel, sigma=sigma)


def used(y, kernel, **keywords):
    return gp.restore(y, kernel, method="bicubic", **keywords)


def shake(seed):
    """A curved path, held longest at one end."""
    random, kernel, along = np.random.default_rng(seed), np.zeros((17, 17)), np.linspace(-1, 1, 200)
    path = np.stack([5 * along, 6 * along**2 - 2], 1) @ np.linalg.qr(random.standard_normal((2, 2)))[0]
    np.add.at(kernel, tuple(np.rint(8 + path).astype(int).T), 1.5 - along)
    kernel = ndimage.gaussian_filter(kernel, 0.4)
    return kernel / kernel.sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "scene", [photo(160), shapes(128, 10), 0.1 + 0.8 * text(128, 13)], ids=["photo", "shapes", "text"]
)
def test_only_a_kernel_that_is_upside_down_is_turned(scene, seed):
    y, turned = blurred(scene, shake(seed), 0.005), shake(seed)[::-1, ::-1]
    right, wrong = used(y, shake(seed)), used(y, turned)
    assert not any("kernel does not fit" in text for text in right.warnings) and "turned by 180°" in wrong.warnings[0]
    np.testing.assert_array_equal(wrong.kernel, right.kernel)
    np.testing.assert_array_equal(used(y, turned, trust_kernel=True).kernel, right.kernel[:, ::-1, ::-1])


@pytest.mark.parametrize("kernel", ["disk:2", "disk:3", "motion:9,30"])
def test_a_grating_does_not_resize_a_right_kernel(kernel):
    rows, columns = np.indices((128, 128))
    y = blurred(0.5 + 0.4 * np.sin(0.61 * columns + 0.33 * rows), kernel, 0.008)
    assert used(y, kernel).settings["kernel_width"] == 1


def test_the_sky_under_a_tightly_cut_star_is_removed_unless_the_kernel_is_trusted():
    star = np.exp(-np.add.outer(*[np.arange(-5, 6) ** 2] * 2) / 4.5)
    y, measured = blurred(photo(64), star, 0.01), star + 0.04
    np.testing.assert_allclose(used(y, measured).kernel[0], star / star.sum(), atol=1e-4)
    np.testing.assert_allclose(used(y, measured, trust_kernel=True).kernel[0], measured / measured.sum(), atol=1e-7)


@pytest.mark.parametrize("taps", [101, 100])
def test_a_kernel_larger_than_the_image_is_cut_around_its_centre(taps):
    wide = (1 + np.add.outer(*[(np.arange(taps) - taps // 2) ** 2] * 2) / 4) ** -2.5
    expected = wide[35:66, 30:71]
    np.testing.assert_allclose(
        used(photo(32, 41), wide, trust_kernel=True).kernel[0], expected / expected.sum(), atol=1e-7
    )


@pytest.mark.parametrize(("shape", "size"), [("disk:{}", 3), ("motion:{},30", 12), ("gaussian:{}", 2)])
@pytest.mark.parametrize("sigma", [0.001, 0.01])
def test_only_a_kernel_of_the_wrong_width_is_resized(shape, size, sigma):
    y = blurred(photo(200), shape.format(size), sigma)
    widths = [gp.restore(y, shape.format(size * n), method="bicubic").settings["kernel_width"] for n in (0.85, 1, 1.15)]
    assert widths[1] == 1
    if "gaussian" in shape:  # it has no zeros to betray it
        assert widths[0] == 1 and 0.8 < widths[2] <= 1
    else:
        assert widths == pytest.approx([1 / 0.85, 1, 1 / 1.15], abs=0.06)


@pytest.mark.parametrize("case", [75, 90, 95, "frame", "saturated"])
@pytest.mark.parametrize("kernel", ["disk:2", "gaussian:1.3"])
def test_compression_and_hard_edges_do_not_resize_a_right_kernel(case, kernel):
    y = blurred(photo(256)[20:116, 80:176], kernel, 1 / 255) * (1.6 if case == "saturated" else 1)
    y = np.rint(y.clip(0, 1) * 255).astype(np.uint8)
    if case == "frame":
        y[:30], y[np.tri(96, k=-40, dtype=bool)] = 0, 0
    elif isinstance(case, int):
        Image.fromarray(y).save(file := io.BytesIO(), "JPEG", quality=case)
        y = np.asarray(Image.open(file))[3:, 2:]
    assert gp.restore(y, kernel, method="bicubic").settings["kernel_width"] == 1


def test_a_measured_kernels_pedestal_is_removed_and_a_halo_is_not():
    squared = np.add.outer(*[np.arange(-15, 16) ** 2] * 2)
    impulse, core, halo = np.pad([[1.0]], 20), np.exp(-squared / 4), 1 / (1 + squared)
    np.testing.assert_allclose(gp.degrade(impulse, core + 0.03), gp.degrade(impulse, core), atol=1e-6)
    np.testing.assert_allclose(gp.degrade(impulse, halo)[5:-5, 5:-5], halo / halo.sum(), atol=1e-6)


def test_a_gaussian_that_is_far_too_wide_is_narrowed():
    width = used(blurred(photo(200), "gaussian:1.6", 0.01), "gaussian:2.2").settings["kernel_width"]
    assert width == pytest.approx(1.6 / 2.2, abs=0.08)


@pytest.mark.parametrize("taps", [7, 16, 21])
def test_a_kernel_with_its_centre_in_its_corners_is_unwrapped(taps):
    star = np.exp(-np.add.outer(*[(np.arange(taps) - taps // 2) ** 2] * 2) / 4)
    right, wrapped = (used(blurred(photo(48), star, 0.01), kernel) for kernel in (star, np.fft.ifftshift(star)))
    assert "from its corners" in wrapped.warnings[0] and np.array_equal(wrapped.kernel, right.kernel)


def test_a_kernel_off_its_centre_is_named_and_can_be_centred():
    x, star = photo(64), np.exp(-np.add.outer(*[np.arange(-7, 8) ** 2] * 2) / 3)
    y, moved = blurred(x, star, 0.01), np.roll(star, (2, -1), (0, 1))
    shifted, centred = (gp.restore(y, moved, effort="instant", centre_kernel=centre) for centre in (False, True))
    assert "2.0 pixels up and 1.0 pixels right" in shifted.warnings[0] and not centred.warnings
    assert psnr(centred.image, x) > psnr(y, x) + 2 and psnr(shifted.image[:-2, 1:], centred.image[2:, :-1]) > 35


@pytest.mark.parametrize(("true", "given"), [("disk:3", "disk:3.4"), ("motion:9,30", "motion:9,38")])
def test_an_error_that_stays_in_the_kernel_softens_the_result(true, given):
    x = photo(128)
    y = blurred(x, true, 0.002)
    result = gp.restore(y, given, sigma=0.002, effort="instant", trust_kernel=True)
    assert any("softened" in text for text in result.warnings) and psnr(result.image, x) > psnr(y, x) + 1.5


@pytest.mark.parametrize("form", ["ImageJ", "OME", "FITS"])
def test_a_calibrated_kernel_is_resampled_to_the_images_pixels(gsure, form):
    def save(name, pixels, size):
        if form == "FITS":
            cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -size / 3600, "CDELT2": size / 3600}
            fits.writeto(name := f"{name}.fits", pixels, fits.Header(cards))
        elif form == "OME":
            tifffile.imwrite(name := f"{name}.ome.tif", pixels, metadata={"PhysicalSizeX": size, "PhysicalSizeY": size})
        else:
            name, resolution = f"{name}.tif", (1 / size, 1 / size)
            tifffile.imwrite(name, pixels, imagej=True, resolution=resolution, metadata={"unit": "um"})
        return name

    y = blurred(photo(64, channels=1)[..., 0], "gaussian:1.5", 0.01).astype(np.float32)
    fine = np.exp(-np.add.outer(*[np.arange(-20, 21) ** 2] * 2) / (2 * 3.75**2)).astype(np.float32)
    files = save("image", y, 0.1), "--kernel", save("psf", fine, 0.04)
    status, _, errors = gsure("restore", *files, "-o", "out.npy", "--effort", "instant")
    assert status == 0 and "resampled from its pixels of 0.04" in errors
    assert psnr(np.load("out.npy"), gp.restore(y, "gaussian:1.5", effort="instant").image) > 42
