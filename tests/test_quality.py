"""Each part of the default method must earn its decibels, so that none can break unseen."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import photo, psnr
from scenes import noisy

import gsure_plugins as gp
from gsure_plugins.fitting.muon import Muon
from gsure_plugins.models.efforts import EFFORTS


@pytest.mark.parametrize("effort", EFFORTS)
def test_each_effort_keeps_its_quality(effort):
    """The bound is a quarter of a decibel under the mean over seeds."""
    x = photo(96)
    y = gp.degrade(x, "gaussian:1.2", sigma=0.02)
    options = {"steps": min(EFFORTS[effort].steps, 15)}
    assert psnr(gp.restore(y, "gaussian:1.2", effort=effort, options=options).image, x) > 26.4


def test_the_polish_gains_on_a_scene_that_repeats_itself():
    x = np.tile(photo(12), (8, 8, 1))
    plain, polished = (
        psnr(gp.restore(noisy(x, 0.1), sigma=0.1, method=gp.models.SelfTrainedGSURE(effort)).image, x)
        for effort in (replace(EFFORTS["instant"], polish=0), EFFORTS["instant"])
    )
    assert polished > plain + 1


def test_gsure_keeps_a_fine_pattern_that_shrunken_copies_lose():
    rows, columns = np.indices((96, 96))
    x = 0.6 * photo(96, channels=1)[..., 0] + 0.2 + 0.1 * np.sin(2.6 * rows + 1.9 * columns)
    unpolished = gp.models.SelfTrainedGSURE(replace(EFFORTS["standard"], polish=0), 200)
    image = gp.restore(noisy(x, 0.05), sigma=0.05, method=unpolished).image
    assert psnr(image, x) > 29  # the start alone has 27.2 dB


def test_muon_steps_along_the_singular_vectors_of_nesterovs_momentum():
    weights = [torch.zeros(6, 4, 3, 3, requires_grad=True) for _ in range(2)]
    optimizer, velocity = Muon(weights, 0.1, momentum=0.9), np.zeros((2, 6, 36))
    for _ in range(3):
        before = [weight.detach().clone() for weight in weights]
        for weight in weights:
            weight.grad = torch.randn_like(weight) * torch.logspace(0, 0.8, 6)[:, None, None, None]
        gradients = np.stack([weight.grad.flatten(1).numpy() for weight in weights])
        velocity = 0.9 * velocity + 0.1 * gradients
        optimizer.step()
        left, _, right = np.linalg.svd(0.1 * gradients + 0.9 * velocity, full_matrices=False)
        steps = np.stack([(old - new.detach()).flatten(1).numpy() for old, new in zip(before, weights, strict=True)])
        gains = left.transpose(0, 2, 1) @ steps @ right.transpose(0, 2, 1) / 0.1
        np.testing.assert_allclose(gains * (1 - np.eye(6)), 0, atol=1e-3)
        np.testing.assert_allclose(np.diagonal(gains, 0, 1, 2), 0.95, atol=0.3)
