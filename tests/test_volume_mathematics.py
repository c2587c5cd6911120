"""The operators, losses and risks on volumes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from deepinv import physics as P
from helpers import matrix, psnr
from scipy import ndimage

import gsure_plugins as gp
from gsure_plugins import loss as L
from gsure_plugins.physics import ThresholdedBlur, ThresholdedDownsampling, thresholded
from gsure_plugins.physics.polynomial import ThresholdedPolynomial
from gsure_plugins.testing import ConformanceError, check_loss, check_method, check_operator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PSF = torch.einsum("i,j,k", *torch.tensor([[0.3, 0.5, 0.2], [0.1, 0.7, 0.2], [0.25, 0.6, 0.15]]))[None, None]


def volume(channels=1):
    return F.interpolate(torch.rand(1, channels, 5, 8, 8), (16, 32, 32), mode="trilinear")


def mri(size, **keywords):
    lines = (torch.rand(*size[:2], 1) < 0.6).float().expand(1, 2, *size)
    return P.MRI(lines, (2, *size), three_d=True, **keywords)


def ridge(damping):
    return lambda y, physics: physics.prox_l2(0.5, y, 1 / damping).clamp(0, 1)


@pytest.mark.parametrize(("size", "factor"), [((1, 5, 6, 7), 1), ((2, 4, 6, 5), 2), ((1, 7, 6, 9), 3)])
def test_the_fourier_rule_equals_a_dense_svd(size, factor):
    kernel = torch.rand(size[0], 3, 4, 2, dtype=torch.float64)
    physics, x = ThresholdedDownsampling(size, kernel, factor, 0.1), torch.rand(1, *size, dtype=torch.float64)
    A, y = matrix(physics.A, size), physics.A(x)
    inverse = np.linalg.pinv(A, 0.1)
    np.testing.assert_allclose(matrix(physics.A_dagger, y.shape[1:]), inverse, atol=1e-8)
    np.testing.assert_allclose(matrix(physics.A_adjoint, y.shape[1:]), A.T, atol=1e-10)
    assert physics.amplified_noise(torch.ones_like(y), 0.1) == pytest.approx((inverse**2).sum() / x.numel())
    assert physics.visible_share(x) == pytest.approx(np.trace(inverse @ A) / x.numel())
    singular = physics.mask.abs().flatten().sort(descending=True).values
    np.testing.assert_allclose(singular[: len(A)], np.linalg.svd(A, compute_uv=False), atol=1e-8)
    torch.testing.assert_close(physics.U(physics.mask.abs() * physics.V_adjoint(x)), y)


def test_the_blur_is_scipys_convolution():
    x, kernel = torch.rand(1, 1, 6, 7, 8), torch.rand(4, 3, 2)
    expected = ndimage.convolve(x[0, 0], kernel, mode="wrap")
    np.testing.assert_allclose(ThresholdedBlur(x.shape[1:], kernel).A(x)[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "channels", "rule"),
    [
        (lambda: P.Blur(PSF, "circular"), 1, "Blur"),
        (lambda: P.Blur(PSF, "valid"), 1, "Dense"),
        (lambda: mri((4, 6, 5)), 2, "Decomposable"),
    ],
)
def test_deepinvs_operators_equal_a_dense_svd(build, channels, rule):
    physics, size = build(), (channels, 4, 6, 5)
    operator, A = thresholded(physics, 0.1, size), matrix(physics.A, size, torch.float32).astype(float)
    assert type(operator).__name__ == f"Thresholded{rule}"
    np.testing.assert_allclose(matrix(operator.project, size, torch.float32), np.linalg.pinv(A, 0.1) @ A, atol=1e-3)
    check_operator(physics, size)


@pytest.mark.parametrize("name", ["circular", "constant", "mri"])
def test_gsure_is_within_3_percent_of_the_true_projected_error(name):
    x, noise = volume(1 + (name == "mri")), P.GaussianNoise(0.05)
    physics = mri(x.shape[2:], noise_model=noise) if name == "mri" else P.Blur(PSF, name, True, noise_model=noise)
    operator = thresholded(physics, 0.3, x.shape[1:])
    assert isinstance(operator, ThresholdedPolynomial) == (name == "constant")

    def model(y, _):
        return (0.5 + operator.A_adjoint(y - operator.A(torch.full_like(x, 0.5)))).clamp(0.3, 0.7)

    y = physics(x.expand(6, -1, -1, -1, -1))
    true = float(operator.project(model(y, physics) - x).square().mean())
    assert L.ProjectedGSURELoss()(y, model(y, physics), operator, model).mean() == pytest.approx(true, rel=0.03)


def test_risk_and_tune_agree_with_the_truth():
    x, physics = volume(), ThresholdedBlur((1, 16, 32, 32), PSF, 0.1, P.GaussianNoise(0.05))
    y, dampings = physics(x), np.geomspace(1e-3, 3, 8)
    tuning = gp.tune(ridge, {"damping": dampings}, y, physics)
    assert psnr(tuning.image, x) == max(psnr(ridge(damping)(y, physics), x) for damping in dampings)
    estimate, true = gp.risk(tuning.model, y, physics), physics.project(tuning.image - x).square().mean()
    assert abs(estimate.value - true) < 3 * estimate.standard_error < true


@pytest.mark.parametrize("name", [name for name in L.__all__ if name != "RedegradationLoss"])
def test_the_losses_conform(name):
    check_loss(getattr(L, name)(), axes=3)


def test_the_kit_tells_a_method_for_volumes_from_one_for_images():
    check_method(lambda y, physics: physics.A_dagger(y), axes=3)
    with pytest.raises(ConformanceError):
        check_method(lambda y, physics: F.interpolate(y, physics.img_size[1:], mode="bilinear"), axes=3)
