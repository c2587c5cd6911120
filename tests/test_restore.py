"""`restore` on arrays as users bring them."""

import io
import re

import numpy as np
import pytest
import torch
from helpers import ASYMMETRIC, FEW_STEPS, photo, psnr, tensor
from PIL import Image
from scipy import ndimage

import gsure_plugins as gp
from gsure_plugins.errors import GsureError, RestorationWarning

pytestmark = pytest.mark.filterwarnings("ignore::gsure_plugins.errors.RestorationWarning")


def blurred(x, kernel="gaussian:1.2", sigma=0.02):
    return gp.degrade(x, kernel, sigma=sigma)


def restored(y, kernel="gaussian:1.2", **keywords):
    return gp.restore(y, kernel, **FEW_STEPS | keywords)


def test_it_deblurs_and_reports_what_it_did():
    x = photo(96)
    y = blurred(x)
    result = restored(y)
    assert psnr(result.image, x) > psnr(y, x) + 2
    assert result.sigma == pytest.approx(0.02, rel=0.1) and result.noise["model"] == "gaussian"
    operator = gp.physics.ThresholdedBlur((3, 96, 96), "gaussian:1.2", result.settings["threshold"])
    assert result.risk == pytest.approx(operator.project(tensor(result.image - x)).square().mean(), rel=0.5)
    assert [step for step, _ in result.history] == [0, 3] and result.risk == min(r for _, r in result.history)
    assert 0 < result.risk_error < result.risk and result.seconds > 0 and not result.warnings
    assert len(result.plot().axes) >= 7


@pytest.mark.parametrize("shape", [(17, 19, 3), (17, 19), (17, 19, 1), (20, 16, 2), (16, 20, 5), (4, 4)])
@pytest.mark.parametrize("scale", [1, 3])
def test_the_layout_is_kept(shape, scale):
    y = np.random.default_rng(0).random(shape) * 0.1 + 0.4
    result = gp.restore(y, None, scale, 0.03, effort="quick", options={"steps": 2})
    assert result.image.shape == (shape[0] * scale, shape[1] * scale, *shape[2:])
    assert result.image.mean() == pytest.approx(y.mean(), abs=0.01)


def test_the_kernel_is_convolved_and_not_correlated():
    x = photo(48)
    y = ndimage.convolve(x, ASYMMETRIC[..., None]) + 0.004 * np.random.default_rng(0).standard_normal(x.shape)
    assert psnr(restored(y, ASYMMETRIC, sigma=0.004).image, x) > psnr(y, x) + 8


def test_a_cropped_ramp_does_not_ring():
    ramp = np.add.outer(np.linspace(0.1, 0.5, 96), np.linspace(0, 0.4, 96))
    y = ndimage.uniform_filter(ramp, 9)[16:-16, 16:-16] + 0.002 * np.random.default_rng(0).standard_normal((64, 64))
    assert np.abs(restored(y, "box:9").image - ramp[16:-16, 16:-16]).max() < 0.015


def test_a_real_border_costs_little_on_a_low_noise_box_blur():
    wide = photo(256)
    x, noise = wide[8:-8, 8:-8], 0.0022 * np.random.default_rng(0).standard_normal((240, 240, 3))
    real = ndimage.uniform_filter(wide, (9, 9, 1))[8:-8, 8:-8] + noise
    physics = gp.physics.ThresholdedBlur((3, 240, 240), "box:9")
    periodic = torch.tensor(ndimage.uniform_filter(x, (9, 9, 1), mode="wrap") + noise).permute(2, 0, 1)[None].float()
    reference = gp.models.SelfTrainedGSURE("quick", 3, sigma=0.0022)(periodic, physics)[0].permute(1, 2, 0)
    assert psnr(restored(real, "box:9", sigma=0.0022).image, x) > psnr(reference, x) - 0.5


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_pillows_reductions_come_back_without_a_shift(scale):
    x = photo(96, channels=1)[..., 0]
    small = np.asarray(Image.fromarray(x.astype(np.float32)).resize((96 // scale,) * 2, Image.BICUBIC))
    error = restored(small, None, scale=scale, sigma=0.002).image - x
    gradients = np.stack([part.ravel() for part in np.gradient(ndimage.gaussian_filter(x, 1))], 1)
    assert np.abs(np.linalg.lstsq(gradients, error.ravel())[0]).max() < 0.06


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [(255, 0, float), (3e-9, 0, np.float32), (40, -1e4, float), (4095, 0, np.uint16), (900, 20000, np.uint16)],
    ids=["0-255", "tiny", "negative", "12 bits", "dark offset"],
)
def test_units_do_not_matter(gain, offset, dtype):
    x = 0.1 + 0.8 * photo(64, channels=1)[..., 0]
    y = blurred(x)
    stored, unit = (y * gain + offset + 0.5 * (dtype is np.uint16)).astype(dtype), 65535 if dtype is np.uint16 else 1
    result = restored(stored)
    assert psnr((result.image * unit - offset) / gain, x) == pytest.approx(psnr(restored(y).image, x), abs=0.15)
    assert result.sigma * unit / gain == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize("level", [0.0, 0.5, 1e6])
def test_a_constant_image_stays_constant(level):
    np.testing.assert_allclose(restored(np.full((32, 32), level)).image, level, rtol=1e-3, atol=1e-3)


def test_a_black_half_stays_flat():
    y = blurred(photo(64)).clip(0, 1)
    y[:, :32] = 0
    image = restored(y).image
    assert np.isfinite(image).all() and np.abs(image[:, :20]).max() < 0.02


def test_grey_stored_as_colour_is_restored_as_grey():
    y = blurred(photo(48, channels=1))
    np.testing.assert_array_equal(restored(y.repeat(3, 2)).image, restored(y).image.repeat(3, 2))


def test_a_seed_fixes_the_result_and_others_agree_with_it():
    x = photo(64)
    y = blurred(x)
    images = [restored(y, seed=seed).image for seed in (0, 1, 2, 3, 4, 0)]
    assert np.array_equal(images[0], images[-1]) and not np.array_equal(images[0], images[1])
    assert np.ptp([psnr(image, x) for image in images]) < 0.2


@pytest.mark.parametrize("sigma", [0.005, 0.03])
def test_twice_the_true_sigma_is_not_reported_as_success(sigma):
    with pytest.warns(RestorationWarning, match="too high") as caught:
        result = restored(blurred(photo(64), sigma=sigma), sigma=2 * sigma)
    assert float(re.search(r"it is (\S+) times", result.warnings[0])[1]) == pytest.approx(2, abs=0.2)
    assert result.warnings == [str(warning.message) for warning in caught]


def test_a_negative_risk_is_withheld():
    class Identity(gp.fitting.Method):
        bounded_memory = True

        def solve_one(self, y, physics, observer):
            return gp.fitting.Outcome(y, risk=-1e-4)

    with pytest.warns(RestorationWarning, match="negative.*too high"):
        result = gp.restore(photo(32), sigma=0.001, method=Identity())
    assert np.isnan(result.risk) and result.summary()["risk"] is None


@pytest.mark.parametrize(("kernel", "sigma"), [("gaussian:1.2", 0.005), ("gaussian:3", 0.02), ("motion:25,30", 0.02)])
def test_a_wrong_kernel_or_a_low_sigma_shows_in_the_residual(kernel, sigma):
    with pytest.warns(RestorationWarning, match="residual"):
        restored(blurred(photo(96)), kernel, sigma=sigma, trust_kernel=True)


@pytest.mark.parametrize("scene", ["dim photo", "spots"])
def test_zero_counts_are_not_taken_for_clipping(scene):
    x = photo(64, channels=1)[..., 0]
    if scene == "spots":
        x = ndimage.gaussian_filter(400.0 * np.outer(*[np.arange(64) % 16 == 8] * 2), 2) + 0.05
    y = np.random.default_rng(0).poisson(ndimage.gaussian_filter(x, 1.3)).astype(float)
    image = restored(y, "gaussian:1.3").image
    assert image.mean() == pytest.approx(x.mean(), rel=0.1) and psnr(image, x) > psnr(y, x) + 3


@pytest.mark.parametrize("scale", [1, 2])
def test_stars_keep_their_flux_and_do_not_ring(scale):
    x, stars = np.full((96, 96), 100.0), {(20, 20): 1e6, (60, 30): 3e4, (50, 70): 2e5}
    for position, flux in stars.items():
        x[position] += flux
    y = np.random.default_rng(0).poisson(gp.degrade(x, "gaussian:1.5", scale)).astype(float)
    image = restored(y, "gaussian:1.5", scale=scale).image
    assert image.min() > 40 and image[75:, :].std() < 5 and image.max() > 2 * y.max()
    for (row, column), flux in stars.items():
        assert (image[row - 6 : row + 7, column - 6 : column + 7] - 100).sum() == pytest.approx(flux, rel=0.05)


@pytest.mark.parametrize(("height", "width"), [(4, 6), (2, 6), (3, 7)])
def test_a_small_bright_object_is_not_squeezed_into_a_point(height, width):
    x = np.full((64, 64), 0.1)
    x[30 : 30 + height, 30 : 30 + width] = 1
    y = blurred(x, "gaussian:1.6", 0.01)
    image = restored(y, "gaussian:1.6").image
    assert psnr(image, x) > psnr(y, x) + 4 and image.max() < 1.5


def test_a_hot_pixel_is_repaired():
    y = np.rint(blurred(photo(64, channels=1)) * 1000 + 200).astype(np.uint16)
    clean = restored(y).image
    y[30, 30] = 65535
    assert np.abs(restored(y).image - clean).max() * 65535 < 100


def test_clipped_noise_does_not_bias_the_shadows():
    x = photo(96) ** 3
    y = (x + 0.1 * np.random.default_rng(0).standard_normal(x.shape)).clip(0, 1)
    dark, image = x < 0.02, restored(y, None, sigma=0.1, options={"steps": 60}).image
    assert (y - x)[dark].mean() > 0.03 > 2.5 * abs((image - x)[dark].mean())


def test_shot_noise_is_recognised_and_used():
    x, random = photo(192) ** 2, np.random.default_rng(0)
    y = 0.02 * random.poisson(x / 0.02) + 0.005 * random.standard_normal(x.shape)
    result = restored(y, None)
    assert result.noise["model"] == "poisson-gaussian" and result.noise["gain"] == pytest.approx(0.02, rel=0.2)
    gaussian = restored(y, None, sigma=result.sigma)
    assert psnr(result.image, x) > psnr(gaussian.image, x) + 0.5 and not result.warnings


@pytest.mark.parametrize("case", ["jpeg 50", "jpeg 90", "noise-free", "noise-free float", "wide", "wide disk"])
def test_awkward_inputs_do_not_come_out_worse(case):
    x, kernel = photo(128), "disk:3" if "disk" in case else "gaussian:1.6"
    y = blurred(x, kernel, 0 if "noise-free" in case else 0.005)
    stored = y if "float" in case else np.rint(y.clip(0, 1) * 255).astype(np.uint8)
    if "jpeg" in case:
        Image.fromarray(stored).save(file := io.BytesIO(), "JPEG", quality=int(case[-2:]))
        stored = np.asarray(Image.open(file))
    assumed = {"wide": "gaussian:1.84", "wide disk": "disk:3.45"}.get(case, kernel)
    assert psnr(restored(stored, assumed).image, x) > psnr(y if "float" in case else stored / 255, x)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"image": np.full((16, 16), np.nan)}, "NaN"),
        ({"image": np.zeros((2, 16, 16, 3))}, r"\(H, W\)"),
        ({"image": np.zeros((16, 16), complex)}, "real"),
        ({"image": np.broadcast_to(np.uint8(0), (20000, 20000))}, "too large"),
        ({"kernel": np.zeros((3, 3))}, "all zero"),
        ({"kernel": np.ones((17, 3))}, "larger than"),
        ({"kernel": np.ones((3, 3, 2)) + np.arange(2)}, "channels"),
        ({"kernel": "gaussian:1e9"}, "limit"),
        ({"kernel": "gaussian"}, "std"),
        ({"kernel": "gauss:1"}, "unknown kernel"),
        ({"kernel": "missing.png"}, "no such"),
        ({"sigma": -1}, "negative"),
        ({"scale": 1.5}, "scale"),
        ({"method": "magic"}, "unknown method"),
        ({"effort": "huge"}, "unknown effort"),
        ({"device": "cuda:99"}, "not available"),
        ({"options": {"stepz": 3}}, "stepz"),
    ],
)
def test_bad_input_names_its_cause(keywords, cause):
    with pytest.raises(GsureError, match=cause):
        gp.restore(**{"image": photo(16)} | keywords)


def test_a_denoiser_object_is_used_as_its_name_would_be():
    y, options = blurred(photo(32)), {"method": "pnp", "sigma": 0.02}
    given = gp.restore(y, "gaussian:1.2", denoiser=gp.plugins.build("denoiser", "tv"), **options)
    np.testing.assert_array_equal(given.image, gp.restore(y, "gaussian:1.2", denoiser="tv", **options).image)


def test_richardson_lucy_survives_a_kernel_with_negative_lobes():
    x = photo(128) ** 2
    y = gp.degrade(x, "lanczos", 2, sigma=0.1)
    image = gp.restore(y, "lanczos", 2, method="richardson-lucy").image
    assert image.mean() == pytest.approx(y.clip(0).mean(), rel=0.02)


def test_the_reports_heading_is_wrapped_and_stays_text(tmp_path):
    result = gp.restore(photo(16), method="bicubic", sigma=0.01)
    result.warnings[:] = [r"a $\frac$ b " + "word " * 60]
    figure = result.plot()
    figure.savefig(tmp_path / "report.png")
    assert r"$\frac$" in figure.get_suptitle() and max(map(len, figure.get_suptitle().splitlines())) <= 160
