import functools
import json

import numpy as np
import pytest
import torch
from damaged import damaged
from deepinv import physics as P
from helpers import FEW_STEPS, photo, problem, psnr, tensor
from scenes import camera, noisy, shapes
from specimens import PSF, gain, stack
from test_methods import NAMES, Small, brief

import gsure_plugins as gp
from gsure_plugins.fitting import Fit
from gsure_plugins.fitting.runners import GraphRunner
from gsure_plugins.models import SelfTrainedGSURE
from gsure_plugins.physics import SensorNoise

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
    class Curious(Small):
        def forward(self, x):
            return super().forward(x) * float(x.isfinite().all())

    _, y, physics = on_gpu(32)
    assert gp.models.ProjectedGSURE(6, backbone=Curious()).solve(y, physics)[0].runner.startswith("eager: ")


def test_a_failed_capture_loses_no_step_and_leaves_the_generator_usable():
    values = torch.zeros(3, device="cuda")

    def step():
        if torch.cuda.is_current_stream_capturing():
            float(values.sum())
        values.add_(1 + 0 * torch.rand_like(values))

    runner = GraphRunner(step, values.device)
    for _ in range(7):
        runner()
    assert runner.name.startswith("eager: ") and values.tolist() == [7, 7, 7]
    assert not torch.cuda.is_current_stream_capturing() and torch.rand(3, device="cuda").std() > 0


@pytest.mark.parametrize("sigma", [None, 0.02])
def test_an_operator_outside_the_fourier_rule_keeps_its_graph(sigma):
    physics = P.Blur(torch.ones(1, 1, 3, 3) / 9, "constant", device="cuda", noise_model=P.GaussianNoise(0.02))
    y, loss = physics(on_gpu(40, channels=1)[0]), gp.loss.ProjectedGSURELoss(sigma, 0.3)
    method = gp.models.ProjectedGSURE(6, backbone=Small(1), threshold=0.3, loss=loss)
    assert method.solve(y, physics)[0].runner == "cuda-graph"


def test_each_image_of_a_batch_is_as_good_as_alone():
    x = torch.cat([problem(64)[0], tensor(shapes(64, 6))]).cuda()
    kernels = torch.stack([torch.ones(1, 3, 3) / 9, torch.eye(3)[None] / 3])
    physics = gp.physics.ThresholdedBlur(x.shape[1:], kernels, noise_model=SensorNoise([0.01, 0.04])).cuda()
    y, method = physics(x), SelfTrainedGSURE("quick", precision="float32")
    together, alone = method.solve(y, physics), method.solve(y, physics, lambda _: None)
    for truth, first, second in zip(x.cpu(), together, alone, strict=True):
        assert first.runner == "cuda-graph" and psnr(first.image.cpu(), truth) > psnr(second.image.cpu(), truth) - 0.15


def test_the_pages_of_a_file_are_one_batch(gsure, monkeypatch):
    x, sizes, solve = np.stack([photo(48), shapes(48, 4), photo(48)[::-1]]), [], SelfTrainedGSURE.solve_problems
    monkeypatch.setattr(SelfTrainedGSURE, "solve_problems", lambda *a: sizes.append(len(a[1])) or solve(*a))
    np.save("in.npy", y := x + noisy(0 * x, 1) * np.reshape([0.03, 0.05, 0.08], (3, 1, 1, 1)))
    printed = gsure("restore", "in.npy", "-o", "out.npy", "--axes", "TYXC", "--option", "steps=5", "--json")[1]
    assert [page["sigma"] for page in json.loads(printed)["pages"]] == pytest.approx([0.03, 0.05, 0.08], rel=0.25)
    assert sizes == [3] and all(psnr(a, b) > psnr(c, b) + 1 for a, b, c in zip(np.load("out.npy"), x, y, strict=True))


@pytest.mark.parametrize("kernel", [PSF, None], ids=["blur", "noise"])
def test_a_volume_agrees_with_the_cpu(kernel):
    x, y = stack((10, 24, 24), np.ones((1, 1, 1)) if kernel is None else kernel)
    on_cpu, on_cuda = (gp.restore(y, kernel, axes="ZYX", effort="instant", device=d) for d in ("cpu", "cuda"))
    assert gain(on_cuda.image, y, x) == pytest.approx(gain(on_cpu.image, y, x), abs=0.2)


def test_a_complex_measurement_is_restored():
    physics = P.CompressedSensing(
        200, (1, 12, 12), dtype=torch.cfloat, device="cuda", noise_model=P.GaussianNoise(0.01)
    )
    x = on_gpu(12, channels=1)[0].cfloat()
    assert (SelfTrainedGSURE("instant")(physics(x), physics) - x).abs().mean() < 0.05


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
