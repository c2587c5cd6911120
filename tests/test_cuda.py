import functools

import numpy as np
import pytest
import torch
from damaged import damaged
from deepinv import physics as P
from helpers import FEW_STEPS, photo, problem, psnr
from scenes import camera, noisy, shapes
from test_methods import NAMES, Small, brief

import gsure_plugins as gp
from gsure_plugins.fitting import Fit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on_gpu(*arguments, **keywords):
    return [part.cuda() for part in problem(*arguments, **keywords)]


@pytest.mark.parametrize("name", NAMES)
def test_every_method_runs_and_each_fit_is_captured(name):
    x, y, physics = on_gpu(48, "bicubic", 2)
    outcome = brief(name, 40).solve(y, physics)[0]
    assert outcome.image.is_cuda and outcome.image.shape == x.shape
    assert outcome.runner == ("eager" if name in ("pnp", "bicubic", "richardson-lucy") else "cuda-graph")


@pytest.mark.parametrize("method", [gp.models.SelfTrainedGSURE("quick"), gp.models.ProjectedGSURE(300, 0.01, Small())])
def test_graph_and_eager_runs_agree(method, monkeypatch):
    x, y, physics = on_gpu(128)
    graph = method(y, physics)
    monkeypatch.setattr(Fit, "__init__", functools.partialmethod(Fit.__init__, graph=False))
    assert psnr(graph.cpu(), x.cpu()) == pytest.approx(psnr(method(y, physics).cpu(), x.cpu()), abs=0.1)


def test_restore_agrees_with_the_cpu():
    x = photo(96)
    y = gp.degrade(x, "disk:2", sigma=0.02).clip(0, 1)
    scores = [psnr(gp.restore(y, "disk:2", device=device, **FEW_STEPS).image, x) for device in ("cpu", "cuda")]
    assert scores[0] == pytest.approx(scores[1], abs=0.2)


def test_a_step_that_cannot_be_captured_runs_eagerly_and_says_so():
    physics = P.Tomography(30, 48, normalize=True, device="cuda", noise_model=P.GaussianNoise(0.02).cuda())
    y = physics(on_gpu(48, channels=1)[0])
    assert gp.models.ProjectedGSURE(6, backbone=Small(1)).solve(y, physics)[0].runner.startswith("eager: ")


@pytest.mark.parametrize("case", ["camera", "dim channel", "mosaic"])
def test_estimated_noise_of_every_kind_agrees_with_the_cpu(case):
    x, keywords = shapes(128, 20, count=40), {"operator": "demosaicing"} if case == "mosaic" else {}
    y = gp.degrade(x, sigma=0.03, **keywords)
    if case == "camera":
        y = camera(x, 1e-3)
    elif case == "dim channel":
        x = np.dstack([x[..., 0], 0.05 * photo(128)[..., 0]])
        y = x + [0.02, 0.004] * noisy(0 * x, 1)
    on_cpu, on_cuda = (gp.restore(y, device=device, **keywords, options={"steps": 40}) for device in ("cpu", "cuda"))
    assert on_cuda.sigma == pytest.approx(on_cpu.sigma, rel=0.1) and on_cuda.settings["runner"] == "cuda-graph"
    assert psnr(on_cuda.image, x) == pytest.approx(psnr(on_cpu.image, x), abs=0.3)


@pytest.mark.parametrize("kind", ["bar", "NaN", "dim row", "impulses", "hot", "cluster", "stars", "lamp"])
def test_flawed_images_agree_with_the_cpu(kind):
    x, random = photo(96), np.random.default_rng(0)
    x[40, 40] += {"stars": 1e4, "lamp": 300}.get(kind, 0)
    y = gp.degrade(x, "gaussian:1.5", sigma=0.01)
    if kind == "cluster":
        y[20:23, 20:23] += 1
    elif kind == "lamp":
        y = y.clip(0, 1)
    elif kind != "stars":
        y = damaged(y, kind, random)[0]
    on_cpu, on_cuda = (gp.restore(y, "gaussian:1.5", effort="instant", device=device) for device in ("cpu", "cuda"))
    assert on_cuda.flagged.keys() == on_cpu.flagged.keys()
    assert np.nanmedian(np.abs(on_cuda.image - on_cpu.image)) < 0.005


def test_a_start_that_was_trained_here_denoises_here_as_on_the_cpu(gsure):
    assert gsure("pretrain", "-o", "start.npz", "--steps", 4, "--scenes", 2, "--device", "cuda")[0] == 0
    denoiser, y = gp.models.LearntDenoiser("start.npz"), problem(48)[1]
    assert psnr(denoiser(y, 0.03).detach(), denoiser(y.cuda(), 0.03).detach().cpu()) > 45
