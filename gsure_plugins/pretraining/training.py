"""The training loop. Each round of steps is seeded by its own number, so a resumed run equals an unbroken one."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from gsure_plugins.fitting import adam
from gsure_plugins.fitting.muon import Muon
from gsure_plugins.models.self_trained.network import StagedNetwork
from gsure_plugins.networks.precision import uses_bfloat16
from gsure_plugins.numerics.tensors import seeded

ROUND = 200
_DEGRADATIONS = 40  # in a round
_MUON_RATE, _ADAM_RATE, _DECAY, _WARM_UP = 0.0045, 1.5e-3, 0.025, 100

Lesson = Callable[[Generator], Tensor]
"""One batch of degradations, factored once. Each call draws new scenes, and returns the logarithm of an error."""


class Course(Protocol):
    """What a network is taught."""

    device: torch.device

    def network(self) -> StagedNetwork: ...

    def lesson(self, rng: Generator, network: nn.Module) -> Lesson: ...


class Training:
    """A network, its optimisers, and how far they have come.

    Args:
        steps: The length of the whole run, over which the rate falls to zero.
    """

    def __init__(self, course: Course, steps: int, seed: int) -> None:
        self.course, self.steps, self.seed, self.steps_done = course, steps, seed, 0
        with seeded(seed, torch.device("cpu")):
            self.network = course.network().to(course.device)
        hidden = dict.fromkeys(self.network.hidden_filters())
        dtype = torch.bfloat16 if uses_bfloat16("auto", course.device) else torch.float32
        for palette in self.network.palettes():
            palette.requires_grad_(False)
        others = [weight for weight in self.network.parameters() if weight not in hidden]
        self.optimizers = Muon(hidden, _MUON_RATE, 0.95, _DECAY, dtype), adam(others, _ADAM_RATE, betas=(0.9, 0.99))

    def rounds(self) -> Iterator[float]:
        """Train on, and yield each round's mean gain in decibels."""
        device = self.course.device
        while self.steps_done < self.steps:
            rng = np.random.default_rng([self.seed, 1, self.steps_done])
            with seeded(int(rng.integers(2**62)), device):
                count = min(ROUND, self.steps - self.steps_done)
                lessons = [self.course.lesson(rng, self.network) for _ in range(min(_DEGRADATIONS, count))]
                gains = [self._step(lessons[index % len(lessons)](rng)) for index in range(count)]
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
