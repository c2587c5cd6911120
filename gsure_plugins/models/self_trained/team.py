"""Adapt to several images at once. Each keeps its own weights, kernel and noise, and all share each operation."""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gsure_plugins.models.self_trained.refiner import Refiner
from gsure_plugins.models.self_trained.restoration import Restoration
from gsure_plugins.models.self_trained.survey import Survey
from gsure_plugins.models.self_trained.training_sample import TrainingSample
from gsure_plugins.noise.model import stacked
from gsure_plugins.numerics.grids import spatial_axes, wrap
from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics

_GROUPS_PLACE = 6  # among the arguments of both kinds of convolution


def teams(restorations: Sequence[Restoration]) -> list[list[Restoration]]:
    """Those whose tensors can be stacked."""
    found: dict[Hashable, list[Restoration]] = defaultdict(list)
    for each in restorations:
        sample, noise = each.sample, each.model.noise
        if type(each.model) is Refiner and sample.physics.is_local and noise.sigma.ndim <= 2:
            shapes = (part.shape for part in (noise.tone, noise.grain) if part is not None)
            found[sample.y.shape, sample.patches.img_size, sample.physics.factor, each.effort, *shapes].append(each)
        else:
            found[each].append(each)
    return list(found.values())


class Team(nn.Module):
    """A model and a training ``sample`` for a batch with one row for each member.

    The members' weights and estimates become views of the team's, until they are released.
    """

    def __init__(self, members: Sequence[Restoration]) -> None:
        super().__init__()
        self.members, self.precision = list(members), members[0].model.precision
        self.network = copy.deepcopy(members[0].model.network)
        for joint, *own in zip(self.network.parameters(), *(m.model.parameters() for m in members), strict=True):
            joint.data = torch.cat([weight.detach() for weight in own])
            for weight, view in zip(own, joint.detach().chunk(len(own)), strict=True):
                weight.data = view
        self.sample: TrainingSample = copy.copy(members[0].sample)
        self.sample.patches = _operator(members)
        for name in ("y", "estimate", "residual"):
            setattr(self.sample, name, torch.cat([getattr(member.sample, name) for member in members]))
            for member, view in zip(members, getattr(self.sample, name).split(1), strict=True):
                setattr(member.sample, name, view)
        self.repeated: dict[int, tuple[Refiner, ThresholdedPhysics]] = {}

    def forward(self, y: Tensor, physics: ThresholdedPhysics) -> Tensor:
        """``y`` is several such batches, one after another."""
        size = len(self.members)
        if (count := len(y) // size) not in self.repeated:
            rows = [member for member in self.members for _ in range(count)]
            self.repeated[count] = _refiner(rows, self.network), _operator(rows)
        model, physics = self.repeated[count]
        with _OwnWeights(size):
            x = model(y.unflatten(0, (count, size)).transpose(0, 1).flatten(0, 1), physics)
        return x.unflatten(0, (size, count)).transpose(0, 1).flatten(0, 1)

    def release(self) -> None:
        for weight in (weight for member in self.members for weight in member.model.parameters()):
            weight.data = weight.detach().clone()


class _OwnWeights(TorchFunctionMode):
    """Layers whose weights are ``size`` members' laid end to end apply each to that member's share of the batch."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func is F.linear:
            x, weight, bias = (part.unflatten(0, (self.size, -1)) for part in args)
            return torch.baddbmm(bias[:, None], x, weight.mT).flatten(0, 1)
        if func not in (F.conv2d, F.conv_transpose2d):
            return func(*args, **kwargs or {})
        x = args[0].unflatten(0, (self.size, -1)).permute(1, 3, 4, 0, 2).flatten(3).movedim(3, 1)
        x = func(x, *args[1:_GROUPS_PLACE], groups=self.size, **kwargs or {})
        return x.unflatten(1, (self.size, -1)).permute(1, 0, 3, 4, 2).contiguous().flatten(0, 1).movedim(3, 1)


def _operator(rows: Sequence[Restoration]) -> ThresholdedDownsampling:
    patches: list[Any] = [row.sample.patches for row in rows]
    first, channels = patches[0], patches[0].img_size[0]
    filters = torch.cat(torch.broadcast_tensors(*(wrap(patch.filter, first.grid) for patch in patches)))
    filters = filters.roll([n // 2 for n in first.grid], spatial_axes(filters))
    noise = stacked([patch.noise_model for patch in patches], channels)
    return ThresholdedDownsampling(first.img_size, filters, first.factor, first.threshold, noise)


def _refiner(rows: Sequence[Restoration], network: nn.Module) -> Refiner:
    models, like = [row.model for row in rows], rows[0].sample.estimate[:, :, :1, :1]
    noises, *facts = zip(*(model.survey for model in models), strict=True)
    survey = Survey(stacked(noises, like.shape[1]).to(like.device), *map(torch.cat, facts))
    floors = [torch.full_like(like, -1e30) if model.floor is None else model.floor.expand_as(like) for model in models]
    flips = set.intersection(*({*map(tuple, model.flips.tolist())} for model in dict.fromkeys(models)))
    noise = stacked([model.noise for model in models], like.shape[1]).to(like.device)
    return Refiner(network, noise, survey, sorted(flips), torch.cat(floors), models[0].precision)
