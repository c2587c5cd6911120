"""Lessons on pictures: patches of drawn scenes, under random operators and noise."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from gsure_plugins.models.self_trained.network import Network
from gsure_plugins.models.self_trained.refiner import Evidence, Refiner
from gsure_plugins.models.self_trained.survey import survey
from gsure_plugins.pretraining.degradations import BATCH, SIDE, degradation, with_unknown_samples
from gsure_plugins.pretraining.scenes import scene
from gsure_plugins.pretraining.textures import log_uniform
from gsure_plugins.pretraining.training import Lesson
from gsure_plugins.problem.problem import EXACT, Problem
from gsure_plugins.problem.units import CONTRAST


class PictureCourse:
    def __init__(self, count: int, seed: int, device: torch.device) -> None:
        drawn = [scene(np.random.default_rng([seed, 0, index])).half() for index in range(count)]
        self.device, self.scenes = device, torch.stack(drawn).to(device)
        self.contrasts = [float(picture.float().flatten(1).var(1).mean().sqrt()) for picture in self.scenes]

    def network(self) -> Network:
        return Network()

    def lesson(self, rng: Generator, network: nn.Module) -> Lesson:
        return _Lesson(self, rng, network).loss

    def patches(self, rng: Generator, channels: int) -> tuple[Tensor, Tensor]:
        """Patches in the method's units, and the value that stands for black in each channel."""
        patches = []
        for index in rng.integers(len(self.scenes), size=BATCH):
            top, left = rng.integers(self.scenes.shape[-1] - SIDE + 1, size=2)
            patch = self.scenes[index, :, top : top + SIDE, left : left + SIDE].float()
            patch = patch.rot90(int(rng.integers(4)), (1, 2))
            patch = patch.mT if rng.random() < 0.5 else patch
            patch = patch[rng.permutation(3).tolist()] if channels == 1 or rng.random() < 0.2 else patch
            patch = patch if channels == 3 else patch[:2].mean(0, keepdim=True)
            patches.append(patch * (CONTRAST * log_uniform(rng, 0.5, 1.5) / self.contrasts[index]))
        light = torch.stack(patches)
        black = -light.mean((2, 3), keepdim=True)
        return light + black, black


class _Lesson:
    def __init__(self, course: PictureCourse, rng: Generator, network: nn.Module) -> None:
        self.course, self.degradation = course, degradation(rng, course.device)
        physics, noise = self.degradation.physics, self.degradation.noise
        self.channels = physics.img_size[0]
        self.model = Refiner(network, noise, survey(physics, noise, torch.empty(BATCH, device=course.device)))

    def loss(self, rng: Generator) -> Tensor:
        truth, black = self.course.patches(rng, self.channels)
        physics, model, evidence = self.degradation.physics, self.model, None
        clean = physics.A(truth)
        model.noise = self.degradation.noise_on(clean, black)
        model.floor = black if rng.random() < 0.6 else None
        # No estimate of the noise is exact.
        y = clean + model.noise.draw(clean) * (1 + 0.03 * torch.randn_like(black[:, :1]))
        if not physics.is_local:
            y = physics.A(y)
        elif rng.random() < 0.1:
            problem = with_unknown_samples(rng, Problem.exact(y, physics, model.noise))
            y, known = problem.y, (problem.states == EXACT).float()
            evidence = Evidence(known, lambda expected: (y - expected) * known)
        error = (model(y, physics, evidence) - truth).square()
        if evidence is not None:  # deep in a hole, the error says nothing of the network
            error = error * (physics.A_adjoint(evidence.known) * physics.factor**2).clamp(0.02, 1).square()
        # The logarithm makes a decibel count the same in an easy problem and in a hard one.
        return (error.mean((1, 2, 3)) / model.survey.error[:, 0].square() + 0.03).log().mean()
