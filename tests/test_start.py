"""The default method's start: using it, adapting it, keeping it and training it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from deepinv import physics as P
from deepinv.physics.generator import GaussianMaskGenerator, RandomMaskGenerator
from helpers import photo, problem, psnr, tensor
from scenes import noisy, shapes

import gsure_plugins as gp
from gsure_plugins import jobs
from gsure_plugins.errors import InputError
from gsure_plugins.models import LearntDenoiser, SelfTrainedGSURE
from gsure_plugins.models.efforts import EFFORTS
from gsure_plugins.models.self_trained.network import Network
from gsure_plugins.models.self_trained.weights import STARTS, read_weights
from gsure_plugins.pretraining import training
from gsure_plugins.pretraining.scenes import scene


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def test_the_start_is_small_and_holds_only_numbers():
    with np.load(STARTS[2], allow_pickle=False) as arrays:
        assert {array.dtype.kind for array in arrays.values()} == {"f"} and STARTS[2].stat().st_size < 8e6


def test_a_file_with_pickled_code_is_refused_unrun(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "start.npz", weight=np.array([Trap()]))
    with pytest.raises(InputError, match="does not hold the weights"):
        SelfTrainedGSURE(start=tmp_path / "start.npz")
    assert not (tmp_path / "ran").exists()


def test_instant_adapts_nothing():
    result = gp.restore(noisy(photo(48), 0.05), effort="instant")
    assert same_weights(result.network, read_weights(STARTS[2])) and result.history == [(0, result.risk)]


def test_an_adaptation_that_raises_the_risk_is_undone():
    _, y, physics = problem()
    effort = replace(EFFORTS["quick"], steps=6, rate=0.3)
    (spoilt,), (start,) = (SelfTrainedGSURE(effort, steps).solve(y, physics) for steps in (6, 0))
    assert spoilt.history[-1][1] > spoilt.history[0][1] == spoilt.risk == start.risk
    torch.testing.assert_close(spoilt.image, start.image)


def test_an_adapted_network_serves_another_image_of_its_kind(tmp_path):
    rows, columns = np.indices((64, 64))
    first, second = (
        0.3 * shapes(64, 12, seed)[..., 0] + 0.35 + 0.3 * ((rows + seed) % 5 == 0) * (columns % 4 < 2)
        for seed in (0, 2)
    )
    adapted = gp.restore(noisy(first, 0.1), sigma=0.1, options={"steps": 40}).network
    gp.save_start(adapted, tmp_path / "start.npz")
    y = noisy(second, 0.1, seed=1)
    usual, given, saved = (
        psnr(gp.restore(y, sigma=0.1, effort="instant", options={"start": start}).image, second)
        for start in ("synthetic", adapted, tmp_path / "start.npz")
    )
    assert given > usual + 0.3 and saved == pytest.approx(given, abs=0.02)


def test_it_trains_from_scratch():
    x, y, physics = problem(48)
    (outcome,) = SelfTrainedGSURE("quick", steps=40, start=None).solve(y, physics)
    first, last = (risk for _, risk in outcome.history)
    assert last < 0.8 * first and psnr(outcome.image, x) > psnr(y, x) + 2


@pytest.mark.parametrize(
    ("masks", "steps", "least"), [(RandomMaskGenerator, 0, -0.1), (GaussianMaskGenerator, 40, 0.5)]
)
def test_an_operator_that_the_start_never_met_is_no_worse_than_its_adjoint(masks, steps, least):
    x = torch.cat([tensor(photo(64, channels=1)), torch.zeros(1, 1, 64, 64)], 1)
    physics = P.MRI(masks((2, 64, 64), acceleration=4 if steps else 8).step()["mask"])
    y = physics(x)
    assert psnr(SelfTrainedGSURE("standard", steps)(y, physics), x) > psnr(physics.A_adjoint(y), x) + least


@pytest.mark.parametrize("channels", [2, 4, 7, 31])
def test_one_start_serves_any_channels(channels):
    x = photo(48) @ np.random.default_rng(0).dirichlet(np.ones(3), channels).T
    y = noisy(x, 0.08)
    together = gp.restore(y, sigma=0.08, effort="instant").image
    alone = gp.restore(y[..., -1], sigma=0.08, effort="instant").image
    assert psnr(together[..., -1], x[..., -1]) > psnr(alone, x[..., -1]) + 1


class TestDenoiser:
    x = tensor(photo(96))

    @torch.no_grad()
    @pytest.mark.parametrize(("channels", "least"), [(1, 26.5), (3, 28.5)])
    def test_it_removes_noise(self, channels, least):
        x = self.x[:, :channels]
        assert psnr(gp.plugins.build("denoiser", "learnt")(x + 0.1 * torch.randn_like(x), 0.1), x) > least

    @torch.no_grad()
    def test_each_image_has_its_own_level_and_units(self):
        denoiser, y = LearntDenoiser(precision="float32"), self.x + 0.1 * torch.randn_like(self.x)
        alone, together = denoiser(y, 0.1), denoiser(torch.cat([y, 255 * y - 40, y]), torch.tensor([0.1, 25.5, 0]))
        assert psnr(together[:1], alone) > 50 and psnr((together[1:2] + 40) / 255, alone) > 50
        assert torch.equal(together[2:], y)

    def test_it_is_differentiable(self):
        denoiser, y = LearntDenoiser(precision="float32"), (self.x + 0.1 * torch.randn_like(self.x))[..., :31, :17]
        step, probe = torch.randn(2, *y.shape)
        (gradient,) = torch.autograd.grad(denoiser(y.requires_grad_(), 0.1), y, probe)
        change = (denoiser(y + 1e-4 * step, 0.1) - denoiser(y - 1e-4 * step, 0.1)).detach() / 2e-4
        assert float((gradient * step).sum()) == pytest.approx(float((change * probe).sum()), abs=0.5)


def test_a_scene_depends_on_its_seed_alone():
    first, again, other = (scene(np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other) and first.isfinite().all()


def test_a_resumed_training_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "ROUND", 2)
    whole, broken = tmp_path / "whole.npz", tmp_path / "broken.npz"
    assert [done for done, _ in jobs.pretrain(whole, 5, 2, 0, "cpu")] == [2, 4, 5]
    next(jobs.pretrain(broken, 5, 2, 0, "cpu"))
    with pytest.raises(InputError, match="--steps 5 --scenes 2 --seed 0"):
        next(jobs.pretrain(broken, 6, 2, 0, "cpu"))
    assert [done for done, _ in jobs.pretrain(broken, 5, 2, 0, "cpu")] == [4, 5]
    assert same_weights(read_weights(whole), read_weights(broken)) and sorted(tmp_path.iterdir()) == [broken, whole]


def test_a_short_training_beats_the_untrained_network(gsure):
    assert gsure("pretrain", "-o", "start.npz", "--steps", 60, "--scenes", 4)[0] == 0
    x, y, physics = problem(sigma=0.08)
    effort = replace(EFFORTS["instant"], polish=0)
    trained, untrained = (SelfTrainedGSURE(effort, start=s)(y, physics) for s in ("start.npz", Network()))
    assert psnr(trained, x) > psnr(untrained, x) + 0.2


def test_the_command_keeps_a_start_and_knows_it_by_its_contents(gsure):
    np.save("in.npy", noisy(photo(32), 0.05))
    command = ("restore", "in.npy", "--json", "--effort", "instant", "-o")
    assert gsure(*command, "first.npy", "--option", "steps=3", "--save-start", "start.npz")[0] == 0
    for status in ("restored", "skipped"):
        assert json.loads(gsure(*command, "second.npy", "--option", "start=start.npz")[1])["status"] == status
    gp.save_start(Network(), "start.npz")
    assert "exists" in gsure(*command, "second.npy", "--option", "start=start.npz")[2]
    assert "only the default method" in gsure(*command, "third.npy", "--method", "dip", "--save-start", "a.npz")[2]
