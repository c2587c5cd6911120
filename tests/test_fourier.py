import deepinv as dinv
import numpy as np
import pytest
import torch
from helpers import ASYMMETRIC, matrix, photo, tensor
from PIL import Image
from scipy import ndimage

from gsure_plugins.errors import InputError
from gsure_plugins.noise import SensorNoise
from gsure_plugins.physics import ThresholdedBlur, ThresholdedDownsampling
from gsure_plugins.physics.kernels import make_kernel


@pytest.mark.parametrize("seed", range(24))
def test_closed_forms_equal_a_dense_svd(seed):
    rng = np.random.default_rng(seed)
    channels, factor = int(rng.integers(1, 3)), int(rng.integers(1, 5))
    size = (channels, *map(int, rng.integers(8, 14, 2)))
    kernel = torch.tensor(rng.random((rng.choice([1, channels]), *rng.integers(1, 7, 2))))
    threshold = float(rng.choice([0, 0.03, 0.3]))
    physics = ThresholdedDownsampling(size, kernel, factor, threshold)
    A = matrix(physics.A, size)
    inverse = np.linalg.pinv(A, max(threshold, 1e-7))
    x = torch.randn(1, *size, dtype=torch.float64)
    y = torch.randn_like(physics.A(x))

    np.testing.assert_allclose(matrix(physics.A_adjoint, y.shape[1:]), A.T, atol=1e-10)
    np.testing.assert_allclose(matrix(physics.A_dagger, y.shape[1:]), inverse, atol=1e-6)
    np.testing.assert_allclose(matrix(physics.project, size), inverse @ A, atol=1e-7)
    expected = np.linalg.solve(3 * A.T @ A + np.eye(A.shape[1]), 3 * A.T @ y.numpy().ravel() + x.numpy().ravel())
    np.testing.assert_allclose(physics.prox_l2(x, y, 3.0).ravel(), expected, atol=1e-8)
    assert physics.amplified_noise(torch.ones_like(y), threshold) == pytest.approx((inverse**2).sum() / x.numel())
    assert physics.visible_share(x) == pytest.approx(np.trace(inverse @ A) / x.numel())


@pytest.mark.parametrize("kernel", [np.ones((4, 4)), ASYMMETRIC, np.arange(6.0).reshape(2, 3)])
def test_blur_is_scipys_convolution(kernel):
    image = np.zeros((17, 19))
    image[0, 1], image[9, 9] = 1, 2
    blurred = ThresholdedBlur((1, 17, 19), kernel).A(tensor(image))
    np.testing.assert_allclose(blurred[0, 0], ndimage.convolve(image, kernel, mode="wrap"), atol=1e-5)


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize(("name", "resample"), [("bicubic", Image.BICUBIC), ("lanczos", Image.LANCZOS)])
def test_reductions_are_pillows(factor, name, resample):
    image = photo(96)[..., 0].astype(np.float32)
    expected = np.asarray(Image.fromarray(image).resize((96 // factor,) * 2, resample))
    found = ThresholdedDownsampling((1, 96, 96), name, factor).A(tensor(image))[0, 0]
    np.testing.assert_allclose(found[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1e-5)


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize("kernel", ["gaussian:1.6", "disk:2", "box:3", "box:4", "motion:5,30", np.ones((5, 2))])
def test_every_kernel_samples_pixel_centres(factor, kernel):
    ramp = torch.arange(48.0).expand(1, 1, 48, 48)
    physics = ThresholdedDownsampling((1, 48, 48), make_kernel(kernel, factor, (1, 48, 48)), factor)
    assert physics.A(ramp)[0, 0, 6, 6] == pytest.approx(6 * factor + (factor - 1) / 2, abs=1e-3)


def test_motion_turns_anticlockwise():
    kernel = make_kernel("motion:7,45", 1, (1, 32, 32))[0]
    assert np.fliplr(kernel).trace() > 2 * kernel.trace()


def test_spectra_follow_every_way_of_changing_the_filter():
    x, other = torch.rand(2, 1, 12, 12), torch.rand(2, 1, 3, 3)
    expected = dinv.physics.Blur(other, padding="circular").A(x)
    changes = [
        lambda physics: physics.update(filter=other),
        lambda physics: physics.A(x, filter=other),
        lambda physics: physics.filter.copy_(other),
        lambda physics: physics.load_state_dict({"filter": other}),
    ]
    for change in changes:
        physics = ThresholdedBlur((1, 12, 12), torch.ones(2, 1, 3, 3))
        physics.A(x)
        change(physics)
        torch.testing.assert_close(physics.A(x), expected)


def test_casting_keeps_an_asymmetric_kernel():
    physics, x = ThresholdedBlur((1, 9, 9), ASYMMETRIC), torch.rand(1, 1, 9, 9)
    before = physics.A(x)
    torch.testing.assert_close(physics.to(torch.float64).A(x.double()).float(), before)
    torch.testing.assert_close(physics.to(torch.float32).A_dagger(before), x, atol=1e-4, rtol=0)


def test_operators_do_not_share_a_noise_model():
    assert ThresholdedBlur((1, 8, 8), "box:3").noise_model is not ThresholdedBlur((1, 8, 8), "box:3").noise_model


def test_use_under_inference_mode_does_not_break_later_gradients():
    physics, x = ThresholdedBlur((1, 8, 8), "box:3"), torch.rand(1, 1, 8, 8)
    with torch.inference_mode():
        physics.A(x)
    physics.A(x.requires_grad_()).sum().backward()
    torch.testing.assert_close(x.grad, torch.ones_like(x))


def test_prox_survives_a_huge_gamma_and_one_for_each_sample():
    physics, x = ThresholdedDownsampling((1, 25, 23), "bicubic", 2), torch.rand(2, 1, 25, 23)
    y = physics.A(x)
    found = physics.prox_l2(torch.zeros_like(x), y, torch.tensor([1e9, 1e-9]))
    torch.testing.assert_close(physics.A(found)[0], y[0], atol=1e-4, rtol=0)
    assert found[1].abs().max() < 1e-6


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: ThresholdedBlur((1, 8, 8), torch.ones(9, 9)), "larger than"),
        (lambda: ThresholdedBlur((1, 8, 8), torch.zeros(3, 3)), "all zero"),
        (lambda: ThresholdedBlur((1, 8, 8), torch.full((3, 3), torch.nan)), "NaN"),
        (lambda: ThresholdedBlur((3, 8, 8), torch.ones(2, 3, 3)), "channels"),
        (lambda: ThresholdedBlur((1, 8, 8), "box:3", threshold=-1), "threshold"),
        (lambda: ThresholdedBlur((3, 8, 8), "box:3").A(torch.ones(1, 1, 8, 8)), "shape"),
        (lambda: ThresholdedBlur((1, 8, 8), "box:3").A_dagger(torch.ones(1, 1, 9, 8)), "shape"),
        (lambda: ThresholdedBlur((1, 8, 8), "gaussian:1e9"), "limit"),
        (lambda: ThresholdedBlur((1, 8, 8), "gaussian"), "std"),
        (lambda: ThresholdedBlur((1, 8, 8), "gaussian:wide"), "NUMBER"),
    ],
)
def test_bad_operators_are_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@pytest.mark.parametrize("factor", [1, 2])
def test_wiener_estimates_solve_their_normal_equations(factor):
    physics = ThresholdedDownsampling((1, 12, 10), torch.tensor(ASYMMETRIC), factor)
    y = torch.randn(1, 1, 12 // factor, 10 // factor, dtype=torch.float64)
    A = matrix(physics.A, (1, 12, 10))
    roughness = matrix(lambda x: 4.0001 * x - sum(x.roll(s, d) for s in (1, -1) for d in (2, 3)), (1, 12, 10))
    expected = np.linalg.solve(A.T @ A + 0.3 * roughness, A.T @ y.numpy().ravel())
    np.testing.assert_allclose(physics.wiener([1 / 1.2], SensorNoise(0.5), y)(y).ravel(), expected, atol=1e-8)
