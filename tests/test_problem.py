"""The preparation and its parts, for batches and any number of spatial axes."""

import deepinv as dinv
import numpy as np
import pytest
import torch
from deepinv import physics as P
from helpers import matrix, photo, psnr, tensor
from scipy import ndimage, stats

import gsure_plugins as gp
from gsure_plugins.numerics.solver import conjugate_gradients
from gsure_plugins.physics import SensorNoise, ThresholdedBlur, ThresholdedDownsampling, estimate_noise
from gsure_plugins.problem import Plan, Problem, borders, prepare
from gsure_plugins.problem.interpolation import Interpolator
from gsure_plugins.problem.problem import AT_LEAST, AT_MOST, UNKNOWN
from gsure_plugins.problem.samples import Reviser
from gsure_plugins.problem.tiles import solve_in_tiles
from gsure_plugins.problem.units import standard

REAL_BORDERS = Plan(units=standard, needs_margin=lambda *_: True)


def smooth(*shape):
    field = ndimage.gaussian_filter(
        np.random.default_rng(0).standard_normal(shape), 2, axes=range(2, len(shape)), mode="wrap"
    )
    return torch.tensor(field / field.std() * 0.2 + 0.5, dtype=torch.float32)


def test_conjugate_gradients_solves_each_system_of_a_batch():
    roots, targets = torch.randn(3, 8, 8, dtype=torch.float64), torch.randn(3, 8, dtype=torch.float64)
    matrices = roots @ roots.mT + torch.eye(8)
    scaling = 1 / matrices.diagonal(dim1=1, dim2=2)
    found = conjugate_gradients(
        lambda x: (matrices @ x[..., None])[..., 0], targets.clone(), lambda r: r * scaling, 1, 12
    )
    np.testing.assert_allclose(found, np.linalg.solve(matrices, targets[..., None])[..., 0], atol=1e-7)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_volumes_operator_equals_scipy_and_a_dense_svd(factor):
    kernel, size = torch.rand(3, 2, 3, dtype=torch.float64), (1, 4, 6, 6)
    physics, x = ThresholdedDownsampling(size, kernel, factor, 0.1), torch.rand(1, *size, dtype=torch.float64)
    expected = ndimage.convolve(x[0, 0].numpy(), kernel.numpy(), mode="wrap")[::factor, ::factor, ::factor]
    np.testing.assert_allclose(physics.A(x)[0, 0], expected, atol=1e-12)
    inverse = np.linalg.pinv(matrix(physics.A, size), 0.1)
    np.testing.assert_allclose(matrix(physics.A_dagger, (1, *expected.shape)), inverse, atol=1e-9)
    assert physics.amplified_noise(torch.ones_like(physics.A(x)), 0.1) == pytest.approx((inverse**2).sum() / x.numel())


def test_only_flips_that_keep_the_kernels_power_are_offered():
    diagonal = torch.eye(3)[None].expand(3, 3, 3)
    assert len(ThresholdedBlur((1, 8, 8, 8), torch.ones(3, 3, 3)).flips()) == 8
    assert set(ThresholdedBlur((1, 8, 8, 8), diagonal).flips()) == {(0, 0, 0), (1, 1, 1), (1, 0, 0), (0, 1, 1)}


@pytest.mark.parametrize("factor", [1, 2])
def test_the_wiener_estimate_under_correlated_noise_equals_the_dense_one(factor):
    size, grain = (1, 12, 8), np.array([[0.3, 1.0], [0.1, 0.4]])
    physics = ThresholdedDownsampling(size, torch.rand(3, 3, dtype=torch.float64), factor)
    A, y = matrix(physics.A, size), torch.randn(1, 1, 12 // factor, 8 // factor, dtype=torch.float64)
    colour = matrix(ThresholdedBlur(y.shape[1:], torch.tensor(grain / np.linalg.norm(grain))).A, y.shape[1:])
    expected = 2 * A.T @ np.linalg.solve(2 * A @ A.T + 0.25 * colour @ colour.T, y.numpy().ravel())
    np.testing.assert_allclose(
        physics.damped_inverse([2], SensorNoise(0.5, grain=grain))(y).ravel(), expected, atol=1e-5
    )


@pytest.mark.parametrize("grid", [(14, 12), (6, 7, 8)])
def test_unknown_samples_get_their_conditional_mean(grid, monkeypatch):
    monkeypatch.setattr("gsure_plugins.problem.interpolation._TOLERANCE", 1e-12)
    physics, y = ThresholdedBlur((2, *grid), torch.ones([2] * len(grid)) / 4), smooth(2, 2, *grid).double()
    unknown = torch.rand(y.shape) < 0.1
    unknown[:, :, -3:], unknown[..., -2:] = True, True
    problem = Problem(y, physics, SensorNoise([0.02, 0.1]), unknown * UNKNOWN, torch.ones(1, 1))
    interpolate = Interpolator(problem, 0.05)
    filled = interpolate(y.clone())
    for image, channel in np.ndindex(2, 2):
        stencil = np.fft.irfftn(1 / interpolate.precision[image, 0].numpy(), grid, range(len(grid)))
        positions = np.indices(grid).reshape(len(grid), -1)
        covariance = stencil[tuple(positions[:, :, None] - positions[:, None])]
        hidden, values = unknown[image, channel].numpy().ravel(), y[image, channel].numpy().ravel()
        known = values[~hidden] - values[~hidden].mean()
        mean = covariance[np.ix_(hidden, ~hidden)] @ np.linalg.solve(covariance[np.ix_(~hidden, ~hidden)], known)
        np.testing.assert_allclose(
            filled[image, channel].numpy().ravel()[hidden], mean + values[~hidden].mean(), atol=1e-6
        )
    assert torch.equal(filled[~unknown], y[~unknown])


def test_a_bounded_sample_gets_the_mean_of_a_truncated_gaussian():
    y, expected = torch.tensor([[[[0.0, 0.5, 1.0]]]]), torch.tensor([[[[0.1, 0.4, 0.7]]]])
    problem = Problem(y, None, SensorNoise(0.2), torch.tensor([[[[AT_MOST, 0, AT_LEAST]]]]), torch.ones(1, 1))
    below, above = stats.truncnorm.mean([-np.inf, 1.5], [-0.5, np.inf], [0.1, 0.7], 0.2)
    np.testing.assert_allclose(Reviser(problem).declip(expected).ravel(), [below, 0.5, above], rtol=1e-5)


@pytest.mark.parametrize("grid", [(72, 80), (12, 48, 52)])
def test_a_batch_is_prepared_and_undone_with_each_images_own_units_and_noise(grid):
    kernel, inside = torch.ones([3] * len(grid)) / 3 ** len(grid), (..., *[slice(2, -2)] * len(grid))
    units, wide = torch.tensor([1.0, 500.0]).view(2, *[1] * (len(grid) + 1)), [n + 4 for n in grid]
    x, sigma = smooth(2, 2, *wide) * units, torch.tensor([0.08, 50.0]).view_as(units)
    y = ThresholdedBlur((2, *wide), kernel).A(x)[inside] + sigma * torch.randn(2, 2, *grid)
    physics = ThresholdedBlur((2, *grid), kernel)
    prepared = prepare(y, physics, REAL_BORDERS)
    problem = prepared.problem
    assert problem.measured == grid and isinstance(physics.noise_model, P.ZeroNoise)
    np.testing.assert_allclose(prepared.given.noise.std(y).flatten(1).mean(1), sigma.flatten(), rtol=0.1)
    np.testing.assert_allclose(problem.y[problem.states != UNKNOWN].view(2, -1).std(1), 0.24, rtol=0.05)
    restored = prepared.undo(problem.physics.wiener([0.05], problem.noise, problem.y)(problem.y)[:, 0])
    for image, seen, truth in zip(restored, y, x[inside], strict=True):
        assert psnr(image, truth) > psnr(seen, truth) + 1


def test_a_batch_may_mix_white_and_correlated_noise():
    flat = torch.linspace(0.2, 0.8, 128).expand(1, 3, 128, 128)
    y = torch.cat([SensorNoise(0.03)(flat), SensorNoise(0.02, grain=np.outer(*[[1, 3, 3, 1]] * 2))(flat)])
    drawn = estimate_noise(y).draw(y)
    correlation = (drawn * drawn.roll(1, 2)).mean((1, 2, 3)) / drawn.square().mean((1, 2, 3))
    np.testing.assert_allclose(correlation, [0, 0.75], atol=0.1)


def test_a_batch_of_volumes_is_tiled_without_seams():
    physics, x = ThresholdedBlur((1, 24, 40, 24), torch.ones(3, 3, 3) / 27), smooth(2, 1, 24, 40, 24)
    problem, counts = Problem.exact(physics.A(x) + 0.02 * torch.randn_like(x), physics, SensorNoise(0.02)), []

    def solve(part, index=0, count=1):
        counts.append(count)
        return part.physics.wiener([0.003], part.noise, part.y)(part.y)[:, 0]

    assert (solve_in_tiles(problem, solve, 20, 4) - solve(problem)).abs().max() < 0.01 and counts[0] == 8


@pytest.mark.parametrize("padding", ["valid", "replicate", "reflect"])
@pytest.mark.parametrize("factor", [1, 2])
def test_a_padded_blur_is_undone_in_place_and_without_ringing(padding, factor):
    x, kernel = tensor(photo(64)), torch.tensor([[1.0, 2, 1, 0, 0], [0, 2, 4, 2, 0], [0, 0, 1, 3, 2]])[None, None] / 18

    def restored(padding):
        noise = P.GaussianNoise(0.005)
        physics = P.Blur(kernel, padding, noise_model=noise)
        if factor > 1:
            physics = P.Downsampling(x.shape[1:], kernel, factor, padding=padding, noise_model=noise)
        x_hat = gp.models.SelfTrainedGSURE("instant")(physics(x), physics)
        return [psnr(x_hat[..., n:-n, n:-n], x[..., n:-n, n:-n]) for n in (3, 6)]

    (padded, padded_inside), (periodic, periodic_inside) = restored(padding), restored("circular")
    # A real border hides what lies within a kernel's width of it. A shift by one pixel would lose 8 dB.
    assert padded > periodic - 1.7 and padded_inside > periodic_inside - 1


def tikhonov(y, physics):
    return physics.prox_l2(float(y.mean()), y, 30.0)


def total_variation(beta):
    return gp.optim.PnPADMM(dinv.models.TVDenoiser(n_it_max=10), beta=beta, rho=0.3)


@pytest.mark.parametrize("method", [tikhonov, total_variation(0.03)], ids=["foreign", "ours"])
def test_every_method_has_stars_taken_apart(method):
    x = np.full((64, 64), 100.0)
    x[30, 30] += 1e6
    y = np.random.default_rng(0).poisson(gp.degrade(x, "gaussian:1.5")).astype(float)
    image = gp.restore(y, "gaussian:1.5", method=method).image
    assert image.min() > -1000 and (image[24:37, 24:37] - 100).sum() == pytest.approx(1e6, rel=0.05)


def test_every_method_has_clipped_samples_revised():
    x = photo(96) ** 3
    y = (x + 0.1 * np.random.default_rng(0).standard_normal(x.shape)).clip(0, 1)
    bias = (gp.restore(y, sigma=0.1, method=lambda y, physics: y).image - x)[x < 0.02].mean()
    assert abs(bias) < 0.6 * (y - x)[x < 0.02].mean()


def test_every_reconstructor_recognises_real_borders():
    x = np.add.outer(np.linspace(0.1, 0.5, 64), np.linspace(0, 0.4, 64))
    y = tensor(gp.degrade(x, "box:9", sigma=0.002))
    physics = ThresholdedBlur((1, 64, 64), "box:9", noise_model=P.GaussianNoise(0.002))
    assert (total_variation(1e-4)(y, physics) - tensor(x)).abs().max() < 0.03


def test_the_blur_operator_by_name_is_treated_as_the_default_is():
    y = 1000 * gp.degrade(photo(64), "gaussian:1.2", sigma=0.02) + 5000
    keywords = {"effort": "instant", "options": {"threshold": 0.1}}
    default, named = (gp.restore(y, "gaussian:1.2", operator=name, **keywords) for name in (None, "blur"))
    assert named.noise == default.noise
    np.testing.assert_array_equal(named.image, default.image)


@pytest.mark.parametrize(("kernel", "scale"), [("box:9", 1), ("bicubic", 2)])
def test_a_large_images_margin_from_its_bands_is_as_good_as_from_all_of_it(kernel, scale, monkeypatch):
    x, scores = photo(1240, 1280, channels=1), []
    y = gp.degrade(x, kernel, scale, sigma=0.002)
    for band in (borders._BAND, 1000):
        monkeypatch.setattr(borders, "_BAND", band)
        error = gp.restore(y, kernel, scale, 0.002, tikhonov, trust_kernel=True).image - x
        error[20:-20, 20:-20] = 0
        scores.append(psnr(error, 0))
    assert scores[0] != scores[1] and scores[0] == pytest.approx(scores[1], abs=0.2)
