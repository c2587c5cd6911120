import itertools

import numpy as np
import pytest
import torch
from helpers import problem, psnr
from scipy.ndimage import maximum_filter

from gsure_plugins.models.self_trained.polish import GroupFilter, polish
from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.windows import local_max


@pytest.mark.parametrize("radius", [0, 1, 4, 6, 30])
@pytest.mark.parametrize("shape", [(1, 5), (9, 23)])
def test_local_max_equals_scipys(shape, radius):
    values = torch.randn(1, 2, *shape)
    for image in (values, values > 1.5):
        expected = maximum_filter(image.numpy(), 2 * radius + 1, mode="nearest", axes=(2, 3))
        assert np.array_equal(local_max(image, radius), expected)


@pytest.mark.parametrize("shape", [(12, 18), (13, 10)])
def test_the_group_filter_is_each_groups_ridge_regression(shape):
    size, reach, variance = 5, 2, 0.3
    pilot, noisy = torch.randn(2, 1, 1, *shape, dtype=torch.float64)
    guide, total, count = pilot.numpy()[0, 0], np.zeros(shape), np.zeros(shape)
    for corner in itertools.product(*(range(0, n, 6) for n in shape)):
        nearby = [
            np.ix_(*((start + shift + np.arange(6)) % n for start, shift, n in zip(corner, shifts, shape, strict=True)))
            for shifts in itertools.product(range(-reach, reach + 1), repeat=2)
        ]
        distances = [np.sum((guide[patch] - guide[nearby[len(nearby) // 2]]) ** 2) for patch in nearby]
        group = [nearby[index] for index in np.argsort(distances)[:size]]
        clean, seen = (np.array([image[patch].ravel() for patch in group]) for image in (guide, noisy.numpy()[0, 0]))
        clean -= clean.mean(0)
        design = np.hstack([clean, np.sqrt(size * variance) * np.eye(size)])
        weights = np.linalg.lstsq(design.T, np.hstack([clean, np.zeros((size, size))]).T)[0].T
        filtered = seen.mean(0) + weights @ (seen - seen.mean(0))
        for patch, values in zip(group, filtered, strict=True):
            total[patch] += values.reshape(6, 6)
            count[patch] += 1
    ours = GroupFilter(pilot, torch.full_like(pilot, variance), size, reach)(noisy)
    np.testing.assert_allclose(ours[0, 0], total / count, atol=1e-9)


def test_the_group_filter_keeps_a_very_bright_edge():
    image = torch.zeros(1, 1, 36, 36)
    image[..., 17:] = 1e4
    assert (GroupFilter(image, torch.full_like(image, 1e-3))(image) - image).abs().max() < 10


@pytest.mark.parametrize(("kernel", "factor"), [("gaussian:1", 1), ("bicubic", 2)])
def test_polishing_lowers_the_true_error(kernel, factor):
    x, y, physics = problem(96, kernel, factor)
    estimate = physics.wiener([0.02], SensorNoise(0.03), y)(y)[:, 0]
    assert (
        psnr(polish(estimate, y, physics.with_noise(SensorNoise(0.03)), SensorNoise(0.03), 4), x)
        > psnr(estimate, x) + 0.3
    )
