"""The default method's network. It is told no operator: only what each stage's estimate leaves unexplained."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gsure_plugins.models.self_trained.survey import DAMPINGS, FACTS

COLOURS, MAPS, STRIDE, TOLD = 3, 2, 4, 64
_STAGES, _WIDTH, _COARSE_WIDTH = 5, 64, 96


class Memory(NamedTuple):
    """What one stage hands to the next: its features at a half and a quarter of the resolution, and the facts."""

    fine: Tensor
    coarse: Tensor | float
    told: Tensor


class Residual(nn.Module):
    def __init__(self, layer: type[nn.Conv2d | nn.Conv3d], width: int) -> None:
        super().__init__()
        self.first, self.second = layer(width, width, 3, 1, 1), layer(width, width, 3, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


class Stage(nn.Module):
    """A small U-Net that maps an estimate's gradients, and the damped inverses of its residual, to a correction."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(COLOURS * (2 + len(DAMPINGS)), _WIDTH, 2, 2, bias=False)
        # Only adaptation trains it. An image's own colours say much about its edges, and a random scene's nothing.
        self.palette = nn.Parameter(torch.zeros(_WIDTH, COLOURS, 2, 2))
        self.steer = nn.Linear(TOLD, 2 * _WIDTH + _COARSE_WIDTH + len(DAMPINGS))
        self.before, self.after = Residual(nn.Conv2d, _WIDTH), Residual(nn.Conv2d, _WIDTH)
        self.middle = Residual(nn.Conv2d, _COARSE_WIDTH)
        self.down = nn.Conv2d(_WIDTH, _COARSE_WIDTH, 2, 2, bias=False)
        self.up = nn.ConvTranspose2d(_COARSE_WIDTH, _WIDTH, 2, 2, bias=False)
        # Convolution libraries are fastest on multiples of sixteen channels.
        self.tail = nn.Conv2d(_WIDTH, 16, 1, bias=False)
        for weight in (self.tail.weight, *self.steer.parameters()):
            nn.init.zeros_(weight)

    def forward(self, features: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """``features`` are the gradients, the inverses and the estimate itself."""
        steering = self.steer(memory.told)[..., None, None]
        gain, bias, coarse_bias, steps = steering.split([_WIDTH, _WIDTH, _COARSE_WIDTH, len(DAMPINGS)], 1)
        weight = torch.cat([self.head.weight, self.palette], 1).contiguous(memory_format=torch.channels_last)
        fine = F.conv2d(features.to(steering.dtype, memory_format=torch.channels_last), weight, stride=2)
        fine = self.before(torch.addcmul(memory.fine + bias, fine, 1 + gain))
        coarse = self.middle(self.down(fine) + (memory.coarse + coarse_bias))
        fine = self.after(self.up(coarse) + fine)
        change = F.pixel_shuffle(self.tail(fine), 2).to(features.dtype, memory_format=torch.contiguous_format)
        inverses = features[:, 2 * COLOURS : -COLOURS].unflatten(1, (-1, COLOURS))
        return change[:, :COLOURS] + (steps[:, :, None] * inverses).sum(1), Memory(fine, coarse, memory.told)


class StagedNetwork(nn.Module):
    """The stages, and the layers that give the first its memory. It restores images with so many spatial ``axes``."""

    axes: int

    def __init__(self, facts: int, maps: nn.Module, stages: Iterable[nn.Module], layout: torch.memory_format) -> None:
        super().__init__()
        self.facts = nn.Sequential(nn.Linear(facts, TOLD), nn.SiLU(), nn.Linear(TOLD, TOLD), nn.SiLU())
        self.maps, self.stages = maps, nn.ModuleList(stages)
        self.to(memory_format=layout)

    def forward(self, maps: Tensor, facts: Tensor) -> Memory:
        return Memory(self.maps(maps.movedim(1, -1).contiguous().movedim(-1, 1)), 0.0, self.facts(facts))

    def hidden_filters(self) -> list[nn.Parameter]:
        """Those that Muon trains."""
        named = self.stages.named_parameters()
        return [weight for name, weight in named if weight.ndim >= 4 and not re.search("tail|palette", name)]

    def palettes(self) -> list[nn.Parameter]:
        return [weight for name, weight in self.named_parameters() if name.endswith("palette")]


class Network(StagedNetwork):
    axes = 2

    def __init__(self) -> None:
        maps = nn.Conv2d(MAPS, _WIDTH, 2, 2, bias=False)
        super().__init__(FACTS, maps, (Stage() for _ in range(_STAGES)), torch.channels_last)
