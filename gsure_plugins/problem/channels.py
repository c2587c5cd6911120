"""Which channels are restored together."""

import math
from dataclasses import replace

import numpy as np
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components

from gsure_plugins.problem.problem import Problem, Undo

_RELATED = 0.4  # the correlation of two channels' edges: over 0.7 in photographs, and near 0 between two stains
_UNEQUAL = 1.5
_MAX_GROUPS = 6
_LARGEST_GROUP = 15  # so that memory does not grow with the channels


def merge_equal_channels(problem: Problem) -> tuple[Problem, Undo]:
    """Restore grey stored as colour as one channel. Its noise is not independent between the copies."""
    y = problem.y
    if y.shape[1] == 1 or problem.physics.filter.shape[1] > 1 or not (y == y[:, :1]).all():
        return problem, lambda x: x
    grey = replace(problem, y=y[:, :1], states=problem.states[:, :1], physics=problem.physics.of_channels([0]))
    return grey, lambda x: x.expand(-1, y.shape[1], *x.shape[2:])


def channel_groups(problem: Problem) -> list[list[list[int]]]:
    """Each family of related channels, in groups of a bounded size.

    Channels that differ in brightness or noise and share no edges, as two stains do, only disturb each other.
    """
    noise = problem.noise
    if not problem.physics.is_local or noise.correlated or noise.tone is not None:
        return [[list(range(problem.physics.img_size[0]))]]
    if problem.y.ndim == 5:  # each is large enough alone, and has its own optics
        return [[[channel]] for channel in range(problem.y.shape[1])]
    return [
        [group.tolist() for group in np.array_split(family, math.ceil(len(family) / _LARGEST_GROUP))]
        for family in _related_channels(problem)
    ]


def _related_channels(problem: Problem) -> list[list[int]]:
    y, noise, together = problem.y, problem.noise, [list(range(problem.y.shape[1]))]
    if min(y.shape[-2:]) < 32 or all(
        levels.max() <= _UNEQUAL * levels.min() for levels in (problem.scale, noise.averaged(y).sigma)
    ):
        return together
    coarse = F.avg_pool2d(y.transpose(0, 1).reshape(y.shape[1], -1, *y.shape[-2:]), 4)
    edges = (coarse[..., 1:, 1:] - coarse[..., :-1, :-1]).flatten(1)
    count, labels = connected_components((edges.corrcoef().abs() > _RELATED).cpu().numpy())
    return [(labels == label).nonzero()[0].tolist() for label in range(count)] if count <= _MAX_GROUPS else together


def select_channels(problem: Problem, chosen: list[int]) -> Problem:
    scale = problem.scale.expand(-1, problem.y.shape[1])[:, chosen]
    part = replace(problem, y=problem.y[:, chosen], states=problem.states[:, chosen], scale=scale)
    part = replace(part, physics=problem.physics.of_channels(chosen))
    if problem.floor is not None and problem.floor.shape[1] > 1:
        part = replace(part, floor=problem.floor[:, chosen])
    return part.with_noise(problem.noise.of_channels(chosen))
