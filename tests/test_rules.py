import deepinv as dinv
import numpy as np
import pytest
import torch
from deepinv import physics as P
from helpers import ASYMMETRIC, matrix

from gsure_plugins import plugins
from gsure_plugins.errors import InputError, RestorationWarning
from gsure_plugins.numerics.tensors import flatten
from gsure_plugins.physics import ThresholdedBlur, thresholded
from gsure_plugins.physics.polynomial import ThresholdedPolynomial
from gsure_plugins.testing import check_operator

KERNEL = torch.tensor(ASYMMETRIC, dtype=torch.float32)[None, None]
GREY = (1, 16, 16)
MRI_MASK = torch.tensor([0.0, 1, 0, 0, 1, 1, 1, 1, 0, 1, 0, 0]).repeat(12, 1)
OPERATORS = {
    "blur": (lambda: P.Blur(KERNEL, padding="circular"), GREY, "Blur"),
    "blur-fft": (lambda: P.BlurFFT(GREY, KERNEL), GREY, "Blur"),
    "downsampling": (lambda: P.Downsampling((1, 20, 20), "gaussian", 2), (1, 20, 20), "Downsampling"),
    "bicubic": (lambda: P.Downsampling(GREY, "bicubic", 2), GREY, "Downsampling"),
    "decimation": (lambda: P.Downsampling(GREY, None, 2), GREY, "Downsampling"),
    "denoising": (P.Denoising, GREY, "Blur"),
    "inpainting": (lambda: P.Inpainting(GREY, 0.5), GREY, "Decomposable"),
    "negative mask": (lambda: P.Inpainting(GREY, torch.randn(GREY)), GREY, "Decomposable"),
    "demosaicing": (lambda: P.Demosaicing((3, 8, 8)), (3, 8, 8), "Decomposable"),
    "mri": (lambda: P.MRI(MRI_MASK), (2, 12, 12), "Decomposable"),
    "single pixel": (lambda: P.SinglePixelCamera(60, GREY), GREY, "Decomposable"),
    "valid blur": (lambda: P.Blur(KERNEL), GREY, "Dense"),
    "reflected": (lambda: P.Downsampling(GREY, "bicubic", 2, padding="reflect"), GREY, "Dense"),
    "indivisible": (lambda: P.Downsampling((1, 17, 15), "bilinear", 2), (1, 17, 15), "Dense"),
    "upsampling": (lambda: P.Upsampling(GREY, "bilinear", 2), (1, 8, 8), "Dense"),
    "tomography": (lambda: P.Tomography(8, 16, normalize=True), GREY, "Dense"),
    "compressed": (lambda: P.CompressedSensing(60, GREY), GREY, "Dense"),
    "varying": (lambda: P.SpaceVaryingBlur(torch.rand(1, 1, 2, 3, 3), torch.rand(1, 1, 2, 16, 16)), GREY, "Dense"),
    "composed": (lambda: P.compose(P.Blur(KERNEL, padding="circular"), P.Inpainting(GREY, 0.5)), GREY, "Dense"),
    "stacked": (lambda: P.stack(P.Inpainting(GREY, 0.3), P.Downsampling(GREY, "bilinear", 2)), GREY, "Dense"),
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", OPERATORS)
def test_each_rule_equals_a_dense_svd(name):
    build, size, rule = OPERATORS[name]
    physics = build()
    operator = thresholded(physics, 0.07, size)
    assert type(operator).__name__ == f"Thresholded{rule}"
    A = matrix(lambda x: flatten(physics.A(x)), size, torch.float32).astype(float)
    np.testing.assert_allclose(matrix(operator.project, size, torch.float32), np.linalg.pinv(A, 0.07) @ A, atol=2e-3)
    check_operator(operator)


def test_the_polynomial_is_linear_and_inverts_what_lies_above_the_threshold():
    physics = P.Tomography(8, 16, normalize=True)
    operator = ThresholdedPolynomial(physics, GREY, 0.1)
    _, singular, right = np.linalg.svd(matrix(physics.A, GREY, torch.float32), full_matrices=False)
    kept = np.diag(right @ matrix(operator.project, GREY, torch.float32) @ right.T)
    np.testing.assert_allclose(kept[singular > 0.11 * singular[0]], 1, atol=0.011)
    assert kept.min() > -1e-3 and kept[singular < 0.003 * singular[0]].max(initial=0) < 0.02
    y, z = torch.randn(2, *physics.A(torch.ones(1, *GREY)).shape)
    torch.testing.assert_close(
        operator.A_dagger(y + 5 * z), operator.A_dagger(y) + 5 * operator.A_dagger(z), atol=1e-3, rtol=0
    )


def test_large_and_per_sample_operators_get_the_polynomial():
    assert isinstance(thresholded(P.Blur(KERNEL), img_size=(1, 80, 80)), ThresholdedPolynomial)
    kernels = torch.cat([KERNEL, 10 * KERNEL.flip(3)])
    physics, x = P.Blur(kernels, padding="reflect"), torch.rand(2, *GREY)
    torch.testing.assert_close(
        thresholded(physics, 0.01, GREY).project(x)[..., 4:-4, 4:-4], x[..., 4:-4, 4:-4], atol=0.05, rtol=0
    )


def test_a_converted_operator_follows_its_own_updates_and_not_the_originals():
    physics, x = P.Blur(KERNEL), torch.rand(1, *GREY)
    operator = thresholded(physics, img_size=GREY)
    before = operator.project(x)
    physics.update(filter=torch.ones(1, 1, 3, 3))
    torch.testing.assert_close(operator.project(x), before)
    operator.update(filter=physics.filter)
    torch.testing.assert_close(operator.project(x), thresholded(physics, img_size=GREY).project(x))


def test_non_linear_physics_is_refused():
    with pytest.raises(InputError, match="linear"):
        thresholded(dinv.physics.Haze(), img_size=GREY)
    with pytest.raises(InputError, match="not linear"):
        thresholded(P.LinearPhysics(lambda x: x.abs(), lambda y: y), img_size=GREY)
    with pytest.raises(InputError, match="img_size"):
        thresholded(P.Blur(KERNEL))


class Shift(P.LinearPhysics):
    def A(self, x, **kwargs):
        return x.roll(1, 3)


@pytest.mark.parametrize(
    ("answer", "expected"), [([[0.0, 0, 1]], "Blur"), ([[1.0, 0, 0]], "Dense"), (None, "Dense")], ids=str
)
def test_a_registered_rule_is_used_unless_it_declines_or_is_wrong(register, answer, expected):
    def rule(physics, img_size, threshold):
        return answer and ThresholdedBlur(img_size, torch.tensor(answer), threshold)

    register(plugins.Rule("shift", rule, physics=Shift))
    assert type(thresholded(Shift(), img_size=GREY)).__name__ == f"Thresholded{expected}"


def test_a_broken_rule_is_reported_and_stops_nothing(register):
    register(plugins.Rule("broken", "missing_module:rule", physics=P.BlurFFT))
    with pytest.warns(RestorationWarning, match="missing_module"):
        assert isinstance(thresholded(P.BlurFFT(GREY, KERNEL)), ThresholdedBlur)
