"""Noise that is not white, or not there: its model, its estimate, and `restore` under it."""

import numpy as np
import pytest
import torch
from deepinv import physics as P
from helpers import FEW_STEPS, photo, problem, psnr, tensor
from scenes import camera, eight_bits, noisy, shapes, text
from scipy import ndimage

import gsure_plugins as gp
from gsure_plugins.diagnosis import residual_warnings
from gsure_plugins.errors import InputError
from gsure_plugins.noise import sensor_noise
from gsure_plugins.physics import SensorNoise, estimate_noise

GRAIN = np.outer([1.0, 2, 1], [1, 3, 4, 3, 1])
MIXING = np.array([[1.0, 0.5, 0], [1, 0, 0.3], [1, -0.5, -0.3]])


class Smoothed(P.NoiseModel):
    """A user's own model, made by SciPy."""

    def forward(self, x, **kwargs):
        noise = ndimage.convolve(torch.randn(x.shape).numpy(), GRAIN[None, None], mode="wrap")
        return x + 0.06 * torch.from_numpy(noise) / np.linalg.norm(GRAIN)


def rms(noise, x):
    return float(noise.std(tensor(x)).square().mean().sqrt())


def covariance(noise, shift):
    return np.einsum("bchw,bdhw->cd", noise, np.roll(noise, shift, (2, 3))) / noise[:, 0].size


@pytest.mark.parametrize("shift", [(0, 0), (1, 0), (0, 2), (1, 1), (3, 0)])
def test_draws_have_the_covariance_of_filtered_and_mixed_white_noise(shift):
    sigma = np.array([0.5, 1, 2])
    model, zeros = SensorNoise(sigma[None], grain=GRAIN, mixing=MIXING), torch.zeros(8, 3, 96, 97)
    rows = sigma[:, None] * MIXING / np.linalg.norm(MIXING, axis=1, keepdims=True)
    padded = np.pad(GRAIN, 4)
    expected = rows @ rows.T * (padded * np.roll(padded, shift, (0, 1))).sum() / (GRAIN**2).sum()
    np.testing.assert_allclose(covariance(model(zeros).numpy(), shift), expected, atol=0.08)
    own = torch.fft.irfft2(model.power(3, (96, 97)), s=(96, 97))[0, :, shift[0], shift[1]]
    np.testing.assert_allclose(own, np.diag(expected), atol=0.01)


def test_the_tone_follows_the_brightness_and_survives_a_change_of_units():
    model = SensorNoise(0.1, dark=0.2, bright=0.6, tone=[1, 3, 2])
    signal = torch.tensor([0.0, 0.3, 0.4, 0.55, 0.9]).expand(1, 3, 1, 5)
    expected = torch.tensor([0.1, 0.2, 0.3, 0.225, 0.2]).expand_as(signal)
    torch.testing.assert_close(model.std(signal), expected)
    offset, scale = torch.tensor([[[0.1, -2, 5]], [[1, 4, 0.5]]])
    moved = (signal - offset[..., None, None]) / scale[..., None, None]
    torch.testing.assert_close(model.rescaled(offset, scale).std(moved), expected / scale[..., None, None])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("grain", grain) for grain in (np.zeros((3, 3)), np.ones((2, 3, 3)), 2, "gaussian:1")),
        *(("sigma", sigma) for sigma in ([0.1, 0.2, 0.3], [[0.1, 0.2]], [], None, -1)),
        *(("tone", tone) for tone in ([1], [1, -2])),
        ("mixing", np.ones((3, 2))),
        ("gain", -1),
    ],
)
def test_a_model_that_cannot_be_is_refused(name, value):
    with pytest.raises(InputError, match=name):
        SensorNoise(**{"sigma": 0.1, name: value})(torch.zeros(1, 3, 8, 8))


def test_a_level_given_in_the_call_is_used():
    assert P.Denoising(SensorNoise(0.01))(torch.zeros(1, 1, 64, 64), sigma=0.1).std() == pytest.approx(0.1, rel=0.05)


def test_denoising_keeps_a_deep_photograph_within_its_range():
    y = np.rint(noisy(1.3 * photo(64), 0.05).clip(0, 1) * 65535).astype(np.uint16)
    assert gp.restore(y, **FEW_STEPS).image.max() == 1 < gp.restore(y, "gaussian:1", **FEW_STEPS).image.max()


def test_an_unknown_model_is_measured_as_white_only_if_it_is():
    zeros = torch.zeros(1, 3, 64, 64)
    assert not sensor_noise(P.UniformNoise(0.1), zeros).correlated
    many = zeros.expand(20, -1, -1, -1)
    ours, theirs = sensor_noise(Smoothed(), zeros)(many).numpy(), Smoothed()(many).numpy()
    for shift in ((0, 0), (1, 0), (0, 2)):
        np.testing.assert_allclose(covariance(ours, shift), covariance(theirs, shift), atol=0.05 * 0.06**2)


@pytest.mark.parametrize("noise", [Smoothed(), SensorNoise(0.06, grain=GRAIN, mixing=MIXING)], ids=["own", "ours"])
@pytest.mark.parametrize("kernel", ["box:1", "gaussian:0.7"])
def test_the_risk_is_right_under_correlated_noise(noise, kernel):
    x, _, physics = problem(192, kernel)
    physics.noise_model, physics.threshold = noise, 0.2
    y = physics(x)

    def model(y, physics):
        return torch.nn.functional.avg_pool2d(y, 3, 1, 1, count_include_pad=False)

    truth = float(physics.project(model(y, physics) - x).square().mean())
    assert gp.risk(model, y, physics).value == pytest.approx(truth, rel=0.1)
    assert gp.risk(model, y, physics, sigma=0.06).value != pytest.approx(truth, rel=0.2)


def test_the_default_method_uses_the_physics_correlation_and_reports_its_risk():
    x, _, physics = problem(128, "box:1")
    physics.noise_model = Smoothed()
    y, method = physics(x), gp.models.SelfTrainedGSURE("quick", 3)
    outcome, as_white = method.solve(y, physics)[0], gp.models.SelfTrainedGSURE("quick", 3, sigma=0.06)(y, physics)
    assert psnr(outcome.image, x) > psnr(as_white, x) + 1
    assert outcome.risk == pytest.approx(float((outcome.image - x).square().mean()), rel=0.2)


def test_the_training_losses_draw_correlated_noise():
    x, _, physics = problem(96, "box:1")
    physics.noise_model = SensorNoise(0.1, grain=GRAIN)
    for loss, zeros in ((gp.loss.RedegradationLoss(), 0 * x), (gp.loss.RecorruptedGSURELoss(), 0 * x)):
        drawn = loss.query(zeros, zeros, physics).y
        assert (drawn * drawn.roll(1, 3)).mean() / drawn.square().mean() == pytest.approx(30 / 36, abs=0.02)


def test_the_residual_is_judged_against_the_noises_own_correlation():
    model, white = SensorNoise(1.0, grain=np.ones((2, 2))), SensorNoise(1.0)
    residual = model(torch.zeros(1, 1, 96, 96))
    assert not residual_warnings(residual, model) and residual_warnings(residual, white)
    assert residual_warnings(SensorNoise(1.0, grain=np.ones((7, 7)))(0 * residual), model)


@pytest.mark.parametrize("gain", [4e-4, 2e-3])
def test_a_cameras_noise_is_removed_by_default(gain):
    scene = shapes(160, 25, count=40)
    y, x = camera(scene, gain), np.mean([camera(scene, gain, seed) for seed in range(1, 30)], 0) / 255
    result = gp.restore(y, **FEW_STEPS)
    assert result.noise["model"] == "correlated" and not result.warnings
    assert result.sigma == pytest.approx((y / 255 - x).std(), rel=0.35)
    assert psnr(result.image, x) > psnr(y / 255, x) + 3


@pytest.mark.parametrize("kernel", [None, "gaussian:1.5"])
def test_coloured_noise_is_removed_and_does_not_resize_the_kernel(kernel):
    x = shapes(128, 20, 1, count=40).mean(2)
    y = noisy(gp.degrade(x, kernel), 0.04, grain=0.8)
    result = gp.restore(y, kernel, **FEW_STEPS)
    assert psnr(result.image, x) > psnr(y, x) + 3 and not result.warnings


def test_noise_that_falls_with_brightness_is_followed():
    x = np.linspace(0.2, 0.8, 256)[:, None] * np.ones(256)
    noise = estimate_noise(tensor(x + noisy(0 * x, 0.02, grain=0.8) * (1.7 - 1.4 * x)))
    dark, bright = noise.std(torch.tensor([[[[0.25, 0.75]]]])).flatten()
    assert dark / bright == pytest.approx(1.35 / 0.65, rel=0.15)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("radius", [1.5, 2, 4])
@pytest.mark.parametrize("grey", [False, True])
def test_texture_is_not_noise(seed, radius, grey):
    x = shapes(128, radius, seed)
    x = x.mean(2) if grey else x
    noise = estimate_noise(tensor(noisy(x, 0.01, seed)))
    assert not noise.correlated and rms(noise, x) < 0.02


@pytest.mark.parametrize("kernel", ["box:1", "gaussian:1.5"])
def test_a_smooth_random_scene_is_not_noise(kernel):
    x = gp.degrade(noisy(np.full((128, 128), 0.5), 0.2, grain=1.2), kernel)
    noise = estimate_noise(tensor(noisy(x, 0.01, 1)), gp.physics.ThresholdedBlur((1, 128, 128), kernel))
    assert 0.008 < rms(noise, x) < 0.02


@pytest.mark.parametrize("seed", range(2))
def test_a_defocused_background_is_not_noise(seed):
    x = ndimage.gaussian_filter(shapes(256, 8, seed), (2, 2, 0))
    assert rms(estimate_noise(tensor(noisy(x, 0.006, grain=0.6))), x) < 0.012


@pytest.mark.parametrize("turn", [2, 3, 4])
def test_woven_stripes_are_not_noise(turn):
    rows, columns = np.indices((128, 128))
    shade, bend = (noisy(np.zeros((128, 128)), 1, seed, grain=12) for seed in (1, 2))
    x = 0.5 + 0.15 * shade + 0.04 * np.sin(1.5 * (rows * np.cos(turn) + columns * np.sin(turn)) + 8 * bend)
    assert rms(estimate_noise(tensor(noisy(noisy(x, 0.008, grain=0.7), 0.008, 3))), x) < 0.015


@pytest.mark.parametrize("size", [9, 16])
@pytest.mark.parametrize("paper", [0.8, 1.0])
def test_text_is_not_noise(size, paper):
    x = paper * text(128, size)
    assert 0.008 < rms(estimate_noise(tensor(eight_bits(noisy(x, 0.02)) / 255)), x) < 0.025
    assert rms(estimate_noise(tensor(eight_bits(x) / 255)), x) < 0.002


def test_a_frame_does_not_hide_the_noise():
    x = photo(128)
    y = noisy(x, 0.03)
    y[:16], y[-16:], y[:, :10] = 0, 0, 0.5
    assert rms(estimate_noise(tensor(y)), x) == pytest.approx(0.03, rel=0.15)


def test_each_channel_has_its_own_level():
    x, levels = shapes(128, 20, count=40), np.array([0.01, 0.06, 0.025])
    noise = estimate_noise(tensor(x + levels * noisy(0 * x, 1)))
    np.testing.assert_allclose(noise.std(tensor(x))[0].square().mean((1, 2)).sqrt(), levels, rtol=0.15)
    assert len(noise.describe()["channels"]) == 3


def test_channels_that_are_mostly_equal_are_restored():
    random = np.random.default_rng(0)
    image = random.integers(20, 200, (48, 48, 1), np.uint8).repeat(4, 2)
    image[:8, :8] = random.integers(20, 200, (8, 8, 4))
    np.testing.assert_allclose(gp.restore(image, method="bicubic").image, image / 255, atol=1e-4)


@pytest.mark.parametrize("related", [False, True])
def test_a_dim_channel_beside_a_bright_one_is_as_good_as_alone(related):
    x = np.dstack([30000 * photo(96, channels=1), 300 * (photo(96) if related else shapes(96, 12)).mean(2)])
    y = np.random.default_rng(0).poisson(gp.degrade(x, "gaussian:1.2").clip(0)).astype(float)
    together = gp.restore(y, "gaussian:1.2", effort="quick", options={"steps": 12})
    alone = [gp.restore(y[..., channel], "gaussian:1.2", effort="quick", options={"steps": 6}) for channel in (0, 1)]
    for channel, own in enumerate(alone):
        assert psnr(together.image[..., channel], x[..., channel]) > psnr(own.image, x[..., channel]) - 0.4


@pytest.mark.parametrize("related", [False, True])
def test_the_risk_of_unequal_channels_is_in_the_images_units(related):
    x = np.dstack([(photo(96) if related else shapes(96, 12)).mean(2), 10 * photo(96, channels=1)])
    result = gp.restore(x + [0.05, 0.8] * noisy(0 * x, 1), **FEW_STEPS)
    assert result.risk == pytest.approx(np.mean((result.image - x) ** 2), rel=0.4)


@pytest.mark.parametrize("sigma", [0.02, 0.08])
@pytest.mark.parametrize(
    "build",
    [
        lambda size: P.Inpainting(size, 0.5),
        lambda size: P.Inpainting(size, 0.2, pixelwise=False),
        P.Demosaicing,
        lambda size: P.compose(
            P.Demosaicing(size), P.LinearPhysics(lambda x: x.sum(1, True), lambda y: y.expand(-1, 3, -1, -1))
        ),
    ],
    ids=["mask", "sparse mask", "mosaic", "mosaic in one channel"],
)
def test_the_level_is_estimated_under_masks_and_mosaics(build, sigma):
    x = tensor(photo(192))
    physics = build(x.shape[1:])
    clean = physics.A(x)
    y = clean + sigma * torch.randn_like(clean) * (physics.A(torch.ones_like(x)) != 0)
    assert float(estimate_noise(y, physics).std(x).mean()) == pytest.approx(sigma, rel=0.2)


def test_a_mosaic_needs_no_sigma():
    x = photo(64)
    y = gp.degrade(x, sigma=0.05, operator="demosaicing")
    estimated, given = (gp.restore(y, sigma=sigma, operator="demosaicing", **FEW_STEPS) for sigma in (None, 0.05))
    assert psnr(estimated.image, x) > psnr(given.image, x) - 0.3
    physics, method = P.Demosaicing((3, 64, 64)), gp.models.SelfTrainedGSURE("quick", 3)
    assert psnr(method(tensor(y), physics), tensor(x)) > psnr(given.image, x) - 0.3
