"""What DeepInverse's users rely on, where a mistake would be silent."""

import gc
import weakref

import deepinv as dinv
import numpy as np
import pytest
import torch
from deepinv import physics as P
from helpers import ASYMMETRIC, matrix, photo, problem, psnr, tensor
from test_rules import OPERATORS

import gsure_plugins as gp
from gsure_plugins import loss as L
from gsure_plugins.errors import InputError
from gsure_plugins.noise import add_noise, draw_noise, noise_std
from gsure_plugins.numerics.tensors import fixed_probe, seeded
from gsure_plugins.physics import SensorNoise, ThresholdedBlur, thresholded
from gsure_plugins.physics.complex import given_image
from gsure_plugins.problem.batches import as_called, single_samples
from gsure_plugins.testing import check_operator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KERNEL = torch.tensor(ASYMMETRIC).float()[None, None]
GREY = (1, 32, 32)


def instant(y, physics):
    return gp.models.SelfTrainedGSURE("instant")(y, physics)


def correlation(a, b):
    return abs(np.corrcoef(a.flatten(), b.flatten())[0, 1])


def test_a_zero_padded_blur_is_restored_as_well_as_the_same_plain_operator():
    x, physics = tensor(photo(48)), P.Blur(torch.ones(1, 1, 5, 5) / 25, "constant", noise_model=P.GaussianNoise(0.01))
    y, plain = physics(x), P.LinearPhysics(physics.A, physics.A_adjoint, noise_model=physics.noise_model)
    assert psnr(instant(y, physics), x) > psnr(instant(y, plain), x) - 0.1


@pytest.mark.parametrize("seed", range(4))
def test_no_internal_draw_repeats_the_users_stream(seed):
    torch.manual_seed(seed)
    x, y, physics = problem(32, "box:1", sigma=0.1)
    draws = []

    def spy(seen, _):
        draws.extend([torch.randn_like(x), *([seen - y] if (seen != y).any() else [])])
        return 0.9 * seen

    for own_seed in range(3):
        gp.risk(spy, y, physics, probes=1, seed=own_seed)
        gp.fitting.as_method(lambda y, p: spy(y, p), own_seed)(y, physics)
    assert max(correlation(draw, y - x) for draw in draws) < 0.1
    torch.manual_seed(seed)
    assert correlation(torch.randint(2, x.shape), fixed_probe(x.shape, x)) < 0.1


def test_what_is_drawn_for_the_user_is_their_own_stream():
    with seeded(3, torch.device("cpu"), None):
        assert torch.equal(torch.rand(4), torch.rand(4, generator=torch.Generator().manual_seed(3)))


@pytest.mark.parametrize("kind", [P.GaussianNoise, P.RicianNoise])
def test_a_noise_models_own_generator_is_neither_repeated_nor_advanced(kind):
    x, physics = torch.ones(1, *GREY), P.Denoising(kind(0.1, rng=torch.Generator().manual_seed(5)))
    y = physics(x)
    physics.noise_model.reset_rng()
    own = next(single_samples(y, physics, None))[1]
    assert max(correlation(draw, y) for draw in (draw_noise(y, physics), add_noise(x, physics), own.noise(x))) < 0.15
    assert torch.equal(physics(x), y)


@pytest.mark.parametrize("padding", ["circular", "reflect"])
@pytest.mark.parametrize("name", ["bicubic", "bilinear", "gaussian", "sinc", ["bicubic"] * 2], ids=str)
def test_a_named_filter_means_what_it_means_to_the_wrapped_operator(name, padding):
    theirs, x = P.Downsampling((1, 30, 30), KERNEL, 3, padding=padding), torch.rand(2, 1, 30, 30)
    ours = thresholded(theirs, 0.01)
    y = theirs.A(x, filter=name)
    torch.testing.assert_close(ours.A(x, filter=name), y)
    torch.testing.assert_close(ours.A_dagger(y), thresholded(theirs, 0.01).A_dagger(y))


@pytest.mark.parametrize("convert", [lambda physics: physics, lambda physics: thresholded(physics, img_size=GREY)])
@pytest.mark.parametrize("padding", ["circular", "valid"])
def test_keywords_of_a_call_update_a_copy(convert, padding):
    x, noise = torch.rand(1, *GREY), P.PoissonGaussianNoise(0.01, 0.1)
    physics = convert(P.Blur(torch.ones(1, 1, 3, 3), padding, noise_model=noise))
    before = physics.A(x)
    own, sigma = as_called(physics, 0.5, {"filter": KERNEL, "sigma": 0.2, "gain": 0.03, "mask": None})
    torch.testing.assert_close(own.A(x), P.Blur(KERNEL, padding).A(x))
    assert noise_std(torch.ones_like(x), own, sigma).mean() == pytest.approx((0.2**2 + 0.03) ** 0.5)
    assert torch.equal(physics.A(x), before) and physics.noise_model.sigma == pytest.approx(0.1)


def test_a_level_given_in_a_call_serves_a_physics_with_no_noise_model():
    assert as_called(P.Blur(KERNEL), 0.5, {"sigma": 0.2})[1] == 0.2
    own, _ = as_called(ThresholdedBlur(GREY, KERNEL, noise_model=SensorNoise(0.0)), None, {"gain": 0.04})
    assert own.noise_model.std(torch.ones(1, *GREY)).mean() == pytest.approx(0.2)


@pytest.mark.parametrize("keywords", [{"kernel": KERNEL}, {"filter": "bicubic"}, {"padding": "reflect"}, {"sigma": -1}])
def test_a_keyword_that_would_change_nothing_is_refused(keywords):
    with pytest.raises(InputError, match=next(iter(keywords))):
        as_called(P.Blur(KERNEL), None, keywords)


def test_loading_a_state_leaves_the_callers_kernel_and_renews_the_inverse():
    kernel, x = KERNEL.clone(), torch.rand(1, 1, 12, 12)
    for build in (lambda k: ThresholdedBlur((1, 12, 12), k), lambda k: thresholded(P.Blur(k), img_size=(1, 12, 12))):
        physics, other = build(kernel), build(KERNEL.flip(2) * 2)
        physics.load_state_dict(other.state_dict())
        torch.testing.assert_close(physics.project(x), other.project(x))
        assert torch.equal(kernel, KERNEL)


@pytest.mark.parametrize("noise", [P.PoissonNoise(0.01), P.PoissonGaussianNoise(0.01, 0.0)], ids=type)
def test_photons_can_be_counted_on_a_black_background(noise):
    x, physics = torch.zeros(1, *GREY), ThresholdedBlur(GREY, "gaussian:1", noise_model=noise)
    x[..., 10:14, 10:14] = 1
    assert physics.A(x).min() < 0 and physics(x).sum() == pytest.approx(16, rel=0.1)
    with pytest.raises(ValueError, match="non-negative"):
        physics(x - 0.01)


@pytest.mark.parametrize("entry", [instant, lambda y, physics: gp.risk(instant, y, physics)], ids=["method", "risk"])
@pytest.mark.parametrize("adjoint", [lambda y: y + y.roll(1, 3), lambda y: 2 * (y + y.roll(-1, 3))])
def test_a_wrong_adjoint_is_named(entry, adjoint):
    physics = P.LinearPhysics(lambda x: x + x.roll(1, 3), adjoint, noise_model=P.GaussianNoise(0.01))
    with pytest.raises(InputError, match="not the adjoint"):
        entry(physics(torch.rand(1, *GREY)), physics)


def test_an_interpolating_back_projection_is_near_enough_to_an_adjoint():
    assert thresholded(P.Tomography(8, 40, normalize=True, adjoint_via_backprop=False), img_size=(1, 40, 40))


@pytest.mark.parametrize(
    ("noise", "std"), [(P.LaplaceNoise(0.04), 0.04 * 2**0.5), (P.UniformNoise(0.1), 0.1 / 3**0.5)], ids=type
)
def test_other_additive_noise_is_removed_as_gaussian_noise_of_its_level_is(noise, std):
    x = tensor(photo(48))
    physics, gaussian = (P.BlurFFT(x.shape[1:], KERNEL, noise_model=n) for n in (noise, P.GaussianNoise(std)))
    assert noise_std(x, physics).mean() == pytest.approx(float(physics(0 * x).std()), rel=0.05)
    assert psnr(instant(physics(x), physics), x) > psnr(instant(gaussian(x), gaussian), x) - 0.4


@pytest.mark.parametrize("name", ["blur", "bicubic", "decimation", "inpainting", "mri", "valid blur", "compressed"])
def test_ddrm_samples_wherever_there_is_an_svd(name):
    build, size, _ = OPERATORS[name]
    physics, x = thresholded(build(), img_size=size), torch.rand(2, *size)
    physics.noise_model = P.GaussianNoise(0.01)
    coefficients = physics.V_adjoint(x)
    torch.testing.assert_close(physics.U(physics.mask.abs() * coefficients), physics.A(x))
    torch.testing.assert_close(physics.V(coefficients), x)
    assert coefficients.norm() == pytest.approx(float(x.norm()), rel=1e-4)
    sample = dinv.sampling.DDRM(lambda x, sigma: x, np.linspace(1, 0, 30) ** 2)(physics(x), physics)
    assert (physics.A(sample) - physics.A(x)).std() < 0.03


def test_measurement_splitting_takes_no_singular_values_for_a_mask():
    theirs, losses = P.Downsampling(GREY, "bicubic", 2), []
    y = theirs(torch.rand(1, *GREY))
    for physics in (thresholded(theirs), theirs):
        masks = P.generator.BernoulliSplittingMaskGenerator(y.shape[1:], 0.6, rng=torch.Generator().manual_seed(0))
        loss = dinv.loss.SplittingLoss(mask_generator=masks)
        model = loss.adapt_model(dinv.models.ArtifactRemoval(lambda x, sigma: x)).train()
        losses.append(loss(x_net=model(y, physics, update_parameters=True), y=y, physics=physics, model=model))
    torch.testing.assert_close(*losses)


def test_the_default_method_adapts_a_copy_of_a_whole_reconstructor():
    x, y, physics = problem(32, "gaussian:0.6", sigma=0.08, channels=1)
    model = dinv.models.ArtifactRemoval(dinv.models.DnCNN(1, 1, depth=3, nf=8, pretrained=None))
    before = model(y, physics).detach()
    scores = [psnr(gp.models.SelfTrainedGSURE("instant", n, model)(y, physics), x) for n in (1, 60)]
    assert scores[1] > max(scores[0] + 0.2, psnr(before, x) + 1) and torch.equal(model(y, physics), before)


@pytest.mark.parametrize(("sigma", "weight"), [(25, 1.2), (15, 1.2), (3, 0.048)])
def test_the_critics_weight_follows_the_noise_below_the_published_levels(sigma, weight):
    _, y, physics = problem(32, sigma=sigma / 255)
    assert gp.models.NoiseGANDIP().prepare(y, physics).updates[-1].losses[-1][0] == pytest.approx(weight)
    assert gp.models.NoiseGANDIP(adversarial=0.5).prepare(y, physics).updates[-1].losses[-1][0] == 0.5


def test_admm_lets_go_of_its_fits_without_the_garbage_collector(monkeypatch):
    _, y, physics = problem(16)
    method, fits, prepare = gp.models.DIP(backbone=torch.nn.Conv2d(3, 3, 1)), [], gp.models.DIP.prepare

    def watched(self, *arguments):
        fit = prepare(self, *arguments)
        fit.runner = gp.fitting.runners.EagerRunner(lambda: fits[0]().step())  # as a graph, it does not hold the fit
        fits.append(weakref.ref(fit))
        return fit

    monkeypatch.setattr(gp.models.DIP, "prepare", watched)
    gc.disable()
    try:
        gp.optim.PnPADMM(lambda x, sigma: x, gp.optim.NetworkFidelity(method, 1), iterations=1)(y, physics)
        assert fits[0]() is None
    finally:
        gc.enable()


def complex_operator(kind):
    """One of complex images, and one that takes some Fourier coefficients of a real image."""
    noise, kept = P.GaussianNoise(0.05), torch.rand(12, 12) < 0.4
    kept[0, 0] = True
    if kind == "complex":
        return P.CompressedSensing(100, (1, 12, 12), dtype=torch.cfloat, noise_model=noise), torch.cfloat
    forward, back = (
        lambda x: kept * torch.fft.fft2(x, norm="ortho"),
        lambda y: torch.fft.ifft2(kept * y, norm="ortho").real,
    )
    return P.LinearPhysics(forward, back, (1, 12, 12), noise), torch.float


def test_a_complex_pseudo_inverse_equals_numpys():
    physics, dtype = complex_operator("complex")
    operator, A = thresholded(physics, 0.3), matrix(physics.A, (1, 12, 12), dtype)
    np.testing.assert_allclose(matrix(operator.A_dagger, (100,), dtype), np.linalg.pinv(A, 0.3), atol=1e-3)
    y, z = torch.randn(1, 100, dtype=dtype), torch.randn(1, 1, 12, 12, dtype=dtype)
    expected = np.linalg.solve(3 * A.conj().T @ A + np.eye(144), 3 * A.conj().T @ y[0].numpy() + z.numpy().ravel())
    np.testing.assert_allclose(operator.prox_l2(z, y, 3.0).ravel(), expected, atol=1e-3)
    check_operator(physics)


@pytest.mark.parametrize("kind", ["complex", "real"])
def test_gsure_and_risk_take_complex_measurements(kind):
    physics, dtype = complex_operator(kind)
    x, operator = 0.1 * torch.rand(1, 1, 12, 12, dtype=dtype).expand(300, -1, -1, -1), thresholded(physics, 0.3)
    y = physics(x)

    def model(y, _):
        return 0.7 * operator.A_dagger(y)

    true = float(operator.project(model(y, physics) - x).abs().square().mean())
    value = L.ProjectedGSURELoss(threshold=0.3)(y, model(y, physics), physics, model).mean()
    estimate = gp.risk(model, y, physics, threshold=0.3)
    assert (
        value == pytest.approx(true, rel=0.05) and abs(estimate.value - true) < 3 * estimate.standard_error < true / 20
    )


@pytest.mark.parametrize("kind", ["complex", "real"])
def test_a_complex_measurement_reaches_a_method_as_a_real_one_with_the_same_noise(kind):
    physics, dtype = complex_operator(kind)
    x = torch.rand(2, 1, 12, 12, dtype=dtype)
    y = physics(x)
    sample, own = list(single_samples(y, physics, None))[1]
    real = own.real_image(x[1:])
    assert (sample - own.A(real)).std() == pytest.approx(float(own.noise_model.sigma), rel=0.15)
    assert torch.equal(given_image(real, y, physics), x[1:])
    check_operator(own)


def test_a_method_uses_the_filter_and_the_level_of_its_call():
    x, y, physics = problem(32, "gaussian:1.2", sigma=0.02)
    wrong, method = (
        ThresholdedBlur(x.shape[1:], "box:1", noise_model=P.GaussianNoise(0.3)),
        gp.models.SelfTrainedGSURE("instant"),
    )
    torch.testing.assert_close(method(y, wrong, filter=physics.filter, sigma=0.02), method(y, physics))
    assert wrong.filter.numel() == 1 and method.sigma is None


@pytest.mark.parametrize("kind", ["complex", "real"])
def test_a_method_returns_the_callers_kind_of_image(kind):
    physics, dtype = complex_operator(kind)
    x = tensor(photo(12, channels=1)).to(dtype) * (0.6 + 0.8j if kind == "complex" else 1)
    restored = instant(y := physics(x), physics)
    assert restored.dtype == dtype and (restored - x).norm() < (thresholded(physics).A_dagger(y) - x).norm()


def test_the_risk_of_a_mask_after_a_blur_is_right_within_its_error_bar():
    x = tensor(photo(48))
    physics = P.Inpainting(x.shape[1:], 0.6) * P.Blur(KERNEL, "circular")
    physics.noise_model = P.GaussianNoise(0.02)
    [outcome] = gp.models.SelfTrainedGSURE("instant", threshold=0.2).solve(physics(x), physics)
    true = float(thresholded(physics, 0.2, x.shape[1:]).project(outcome.image - x).square().mean())
    assert abs(outcome.risk - true) < 2.5 * outcome.risk_error < 0.5 * true


def test_two_standard_errors_cover_the_truth_about_95_times_in_100():
    x, physics, scores = tensor(photo(24)), P.Denoising(P.GaussianNoise(0.05)), []
    for seed in range(120):
        estimate = gp.risk(lambda y, _: 0.9 * y, y := physics(x), physics, seed=seed)
        scores.append((estimate.value - float((0.9 * y - x).square().mean())) / estimate.standard_error)
    assert np.mean(np.abs(scores) < 2) > 0.89 and 0.8 < np.std(scores) < 1.2


def test_the_default_threshold_gives_a_usable_risk_under_a_gaussian_blur():
    x, kernel = tensor(photo(128)), ThresholdedBlur(GREY, "gaussian:1.6").filter
    physics = P.BlurFFT(x.shape[1:], kernel, noise_model=P.GaussianNoise(0.03))
    for _ in range(4):
        estimate = gp.risk(lambda y, _: y, y := physics(x), physics)
        true = float(thresholded(physics, estimate.threshold).project(y - x).square().mean())
        assert estimate.value == pytest.approx(true, rel=0.2)


@pytest.mark.parametrize("fan_beam", [False, True])
def test_a_slow_operators_sparse_matrix_is_the_operator(fan_beam):
    physics, x = P.Tomography(30, 48, normalize=True, fan_beam=fan_beam), torch.rand(2, 1, 48, 48)
    operator, y = thresholded(physics, img_size=(1, 48, 48)), physics.A(x)
    assert operator.matrix is not None
    torch.testing.assert_close(operator.A(x), y, atol=1e-4, rtol=1e-3)
    (gradient,) = torch.autograd.grad(operator.A(x.requires_grad_()), x, y)
    torch.testing.assert_close(gradient, physics.A_adjoint(y), atol=1e-4, rtol=1e-3)
