import deepinv as dinv
import pytest
import torch
from helpers import problem, psnr

from gsure_plugins import models
from gsure_plugins.models.self_trained import restoration, training_sample
from gsure_plugins.optim import PnPADMM
from gsure_plugins.tiling import Tiled


def seamless(side, kernel, factor, sigma):
    """A problem whose opposite borders meet, as `restore` makes them. Denoisers treat a whole image's as free."""
    x, _, physics = problem(side, kernel, factor, sigma, channels=1)
    fade = torch.hann_window(side) ** 0.25
    x = 0.5 + (x - 0.5) * fade * fade[:, None]
    return x, physics(x), physics


@pytest.mark.parametrize(
    ("kernel", "factor", "sigma"), [("box:9", 1, 0.003), ("bicubic", 3, 0.03), ("motion:15,30", 1, 0.01)]
)
def test_tiles_leave_no_seam(kernel, factor, sigma):
    x, y, physics = seamless(201, kernel, factor, sigma)
    model = PnPADMM(dinv.models.TVDenoiser(n_it_max=10), beta=sigma**2, rho=100 * sigma**2, iterations=5)
    whole, tiled = model(y, physics), Tiled(model, tile=80)(y, physics)
    assert psnr(tiled, x) == pytest.approx(psnr(whole, x), abs=0.05)


@pytest.mark.parametrize(("kernel", "factor", "sigma"), [("box:9", 1, 0.003), ("bicubic", 2, 0.05)])
def test_the_default_methods_tiles_leave_no_seam(kernel, factor, sigma, monkeypatch):
    x, y, physics = seamless(256, kernel, factor, sigma)
    monkeypatch.setattr(training_sample, "_MAX_PIXELS", 0)
    monkeypatch.setattr(training_sample, "_WINDOWS", 4)
    method, scores = models.SelfTrainedGSURE("quick", 3), []
    for tile in (256, 128):
        monkeypatch.setattr(restoration, "_TILE", tile)
        scores.append(psnr(method(y, physics), x))
    assert scores[0] == pytest.approx(scores[1], abs=0.05) and scores[0] > psnr(models.Bicubic()(y, physics), x) + 1


def test_the_papers_methods_can_be_tiled():
    x, y, physics = problem(40)
    steps = []
    outcome = Tiled(models.ProjectedGSURE(1), 20, 4).solve(y, physics, lambda progress: steps.append(progress.step))[0]
    assert outcome.image.shape == x.shape and steps == [1, 2, 3, 4]


def test_no_network_sees_more_than_a_tile_of_a_large_image():
    x, y, physics = problem(1100, channels=1, width=900)
    sizes = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, inputs, _: sizes.extend(inputs[0].shape[2:] if isinstance(module, torch.nn.Conv2d) else [])
    )
    with hook:
        restored = models.SelfTrainedGSURE("quick", 2)(y, physics)
    assert max(sizes) <= 600 and psnr(restored, x) > psnr(y, x) + 5
