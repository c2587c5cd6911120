"""The training loop. Each round of steps is seeded by its own number, so a resumed run equals an unbroken one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from gsure_plugins.fitting import adam
from gsure_plugins.fitting.muon import Muon
from gsure_plugins.models.self_trained.network import Network
from gsure_plugins.models.self_trained.refiner import Evidence, Refiner
from gsure_plugins.models.self_trained.survey import survey
from gsure_plugins.networks.precision import uses_bfloat16
from gsure_plugins.numerics.tensors import seeded
from gsure_plugins.pretraining.degradations import BATCH, SIDE, degradation, with_unknown_samples
from gsure_plugins.pretraining.textures import log_uniform
from gsure_plugins.problem.problem import EXACT, Problem
from gsure_plugins.problem.units import CONTRAST

ROUND = 200
_DEGRADATIONS = 40  # in a round
_MUON_RATE, _ADAM_RATE, _DECAY, _WARM_UP = 0.0045, 1.5e-3, 0.025, 100


class Training:
    """A network, its optimisers, and how far they have come.

    Args:
        scenes: ``(N, 3, H, W)`` intensities with black at 0, on the device to train on.
        steps: The length of the whole run, over which the rate falls to zero.
    """

    def __init__(self, scenes: Tensor, steps: int, seed: int) -> None:
        self.scenes, self.steps, self.seed, self.steps_done = scenes, steps, seed, 0
        self.contrasts = [float(scene.float().flatten(1).var(1).mean().sqrt()) for scene in scenes]
        with seeded(seed, torch.device("cpu")):
            self.network = Network().to(scenes.device)
        hidden = dict.fromkeys(self.network.hidden_filters())
        dtype = torch.bfloat16 if uses_bfloat16("auto", scenes.device) else torch.float32
        for palette in self.network.palettes():
            palette.requires_grad_(False)
        others = [weight for weight in self.network.parameters() if weight not in hidden]
        self.optimizers = Muon(hidden, _MUON_RATE, 0.95, _DECAY, dtype), adam(others, _ADAM_RATE, betas=(0.9, 0.99))

    def rounds(self) -> Iterator[float]:
        """Train on, and yield each round's mean gain over the error that the surveys expected, in decibels."""
        device = self.scenes.device
        while self.steps_done < self.steps:
            rng, gains = np.random.default_rng([self.seed, 1, self.steps_done]), []
            with seeded(int(rng.integers(2**62)), device):
                count = min(ROUND, self.steps - self.steps_done)
                lessons = [_Lesson(rng, self.network, device) for _ in range(min(_DEGRADATIONS, count))]
                for index in range(count):
                    lesson = lessons[index % len(lessons)]
                    gains.append(self._step(lesson.loss(rng, *self._patches(rng, lesson.channels))))
            yield -10 * float(torch.stack(gains).mean()) / np.log(10)

    def state(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in (self.network, *self.optimizers)]
        return {"steps_done": self.steps_done, "parts": parts}

    def resume(self, state: dict[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        self.network.load_state_dict(state["parts"][0])
        for optimizer, saved in zip(self.optimizers, state["parts"][1:], strict=True):
            optimizer.load_state_dict(saved)

    def _step(self, loss: Tensor) -> Tensor:
        self.network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0, foreach=True)
        self.steps_done += 1
        share = min(self.steps_done / _WARM_UP, 1, 1.2 * (1 - self.steps_done / (self.steps + 1)))
        for optimizer, rate in zip(self.optimizers, (_MUON_RATE, _ADAM_RATE), strict=True):
            for group in optimizer.param_groups:
                group["lr"].fill_(rate * share)
            optimizer.step()
        return loss.detach()

    def _patches(self, rng: Generator, channels: int) -> tuple[Tensor, Tensor]:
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
    """One batch of degradations, factored once for all the steps of a round that use it."""

    def __init__(self, rng: Generator, network: Network, device: torch.device) -> None:
        self.degradation = degradation(rng, device)
        physics, noise = self.degradation.physics, self.degradation.noise
        self.channels = physics.img_size[0]
        self.model = Refiner(network, noise, survey(physics, noise, torch.empty(BATCH, device=device)))

    def loss(self, rng: Generator, truth: Tensor, black: Tensor) -> Tensor:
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
