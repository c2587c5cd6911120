"""A batch that adapts together, as it does on a GPU."""

import copy

import numpy as np
import pytest
import torch
from helpers import photo, psnr

from gsure_plugins.models import SelfTrainedGSURE
from gsure_plugins.models.self_trained.restoration import Restoration
from gsure_plugins.models.self_trained.team import Team, teams
from gsure_plugins.noise import SensorNoise
from gsure_plugins.physics import ThresholdedBlur
from gsure_plugins.physics.kernels import make_kernel
from gsure_plugins.problem import prepare
from gsure_plugins.problem.batches import single_samples


def unlike_images(side=48, channels=3):
    torch.manual_seed(0)
    scenes = np.stack([photo(side), photo(2 * side)[side:, side:]])[..., :channels]
    x = torch.tensor(scenes).permute(0, 3, 1, 2).float()
    kernels = [make_kernel(spec, 1, (1, side, side)) for spec in ("gaussian:1.2", "disk:3")]
    padded = [np.pad(k, [(0, 0), *[((15 - n) // 2,) * 2 for n in k.shape[1:]]]) for k in kernels]
    physics = ThresholdedBlur(x.shape[1:], np.stack(padded), noise_model=SensorNoise([0.01, 0.04], [1e-4, 0.002]))
    return x, physics(x), physics


def restorations(y, physics):
    method = SelfTrainedGSURE("quick", precision="float32")
    problems = [prepare(*sample, method.plan()).problem for sample in single_samples(y, physics, None)]
    return [Restoration(problem, copy.deepcopy(method.start), method.effort, "float32") for problem in problems]


@pytest.mark.parametrize("channels", [1, 3])
def test_each_member_gets_the_answer_and_the_gradient_of_its_own_network(channels):
    members = restorations(*unlike_images(channels=channels)[1:])
    with torch.no_grad():
        for weight in members[1].model.parameters():
            weight.mul_(0.9)
    queries, alone = 0.2 * torch.randn(2, 2, channels, 64, 64), []
    for member, query in zip(members, queries.unbind(1), strict=True):
        member.model.flips = member.model.flips[:1]
        alone.append(member.model(query, member.sample.patches))
        alone[-1].square().sum().backward()
    team = Team(members)
    together = team(queries.flatten(0, 1), team.sample.patches)
    together.square().sum().backward()
    assert (together - torch.stack(alone, 1).flatten(0, 1)).norm() < 1e-3 * together.norm()
    for joint, *own in zip(team.parameters(), *(member.model.parameters() for member in members), strict=True):
        assert (joint.grad - torch.cat([weight.grad for weight in own])).norm() < 0.02 * joint.grad.norm()


def test_a_batch_is_restored_as_well_together_as_in_turn(monkeypatch):
    x, y, physics = unlike_images()
    method = SelfTrainedGSURE("quick", steps=4, precision="float32")
    alone = method.solve(y, physics)
    monkeypatch.setattr(SelfTrainedGSURE, "at_once", lambda *_: 2)
    for own, joint, truth in zip(alone, method.solve(y, physics), x, strict=True):
        assert psnr(joint.image[0], truth) == pytest.approx(psnr(own.image[0], truth), abs=0.15)
        assert joint.history[1][1] != joint.history[0][1]
        weight = next(joint.network.parameters())
        assert weight.untyped_storage().nbytes() == 4 * weight.numel()


def test_only_images_of_one_shape_form_a_team():
    members = restorations(*unlike_images()[1:]) + restorations(*unlike_images(32)[1:])[:1]
    assert teams(members) == [members[:2], members[2:]]
