"""The default method's model for a volume that is only noisy. There the start for images beats that for volumes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from scipy.optimize import nnls
from torch import Tensor

from gsure_plugins.loss.gsure import WIDE_STEP
from gsure_plugins.models.self_trained.refiner import Evidence, Refiner, flipped
from gsure_plugins.models.self_trained.survey import survey
from gsure_plugins.numerics.grids import corner
from gsure_plugins.physics import ThresholdedBlur, ThresholdedPhysics
from gsure_plugins.problem import Problem

_MARGIN, _SURVEYED_SIDE, _PIXELS_AT_ONCE = 4, 48, 2**16
_WEIGHED, _LEAST_WEIGHT = (32, 64, 64), 0.05


def suits_slices(problem: Problem) -> bool:
    physics = problem.physics
    is_plain = problem.y.ndim == 5 and physics.is_local and physics.factor == 1 and not problem.noise.correlated
    return is_plain and physics.filter[0, 0].numel() == 1 and bool((physics.filter == 1).all())


class SlicedRefiner(Refiner):
    """Denoises the slices across each axis, and a grey volume's planes in threes as if they were colours.

    Attributes:
        weights: Those of the answers in the result. `weigh` sets them.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.weights = [1.0]
        self.planar: dict[tuple[int, ...], tuple[Refiner, ThresholdedPhysics]] = {}

    @torch.no_grad()
    def weigh(self, y: Tensor) -> None:
        """By SURE, which is a quadratic in the weights. It tells how much the planes share, with no ground truth."""
        size = [min(pair) for pair in zip(_WEIGHED, y.shape[2:], strict=True)]
        y = y[corner(size, [(n - side) // 2 for n, side in zip(y.shape[2:], size, strict=True)])]
        probe = self.noise.draw(y)
        changes, nudged = (
            torch.stack([(view(seen) - seen).flatten() for view in self._views(y)]).double().cpu()
            for seen in (y, y + WIDE_STEP * probe)
        )
        gram, divergence = changes @ changes.T, (nudged - changes) @ probe.flatten().double().cpu() / WIDE_STEP
        root = torch.linalg.cholesky(gram + (1e-6 * gram.trace() + 1e-30) * torch.eye(len(gram)), upper=True)
        weights = nnls(root.numpy(), torch.linalg.solve(root.T, -divergence).numpy())[0]
        weights[weights < _LEAST_WEIGHT * weights.sum()] = 0
        self.weights = (weights / weights.sum()).tolist() if weights.any() else [1.0]

    def _restored(self, y: Tensor, physics: ThresholdedPhysics, evidence: Evidence | None, flips: Tensor) -> Tensor:
        views = [pair for pair in zip(self.weights, self._views(y), strict=False) if pair[0]]
        total = torch.zeros_like(y)
        for flip in flips:
            for weight, view in views:
                total = total.add(flipped(view(flipped(y, flip)), flip), alpha=weight / len(flips))
        return total

    def _views(self, y: Tensor) -> list[Callable[[Tensor], Tensor]]:
        across: list[Callable[[Tensor], Tensor]] = [partial(self._across, axis=axis) for axis in (2, 3, 4)]
        return across + [self._in_threes] * (y.shape[1] == 1)

    def _across(self, y: Tensor, axis: int) -> Tensor:
        slices = y.movedim(axis, 1)
        return self._denoised(slices.flatten(0, 1)).view(slices.shape).movedim(1, axis)

    def _in_threes(self, y: Tensor) -> Tensor:
        depth, total = y.shape[2], torch.zeros_like(y)
        for before in range(3):
            planes = F.pad(y, (0, 0, 0, 0, before, -(depth + before) % 3), "reflect")
            total = total + self._denoised(planes.view(-1, 3, *y.shape[3:])).view(planes.shape).narrow(2, before, depth)
        return total / 3

    def _denoised(self, images: Tensor) -> Tensor:
        margin = min(_MARGIN, *(n - 1 for n in images.shape[2:]))
        count, parts = _PIXELS_AT_ONCE * (16 if images.is_cuda else 1) // images[0, 0].numel() + 1, []
        for some in images.split(count):
            model, physics = self._planar(padded := F.pad(some, (margin,) * 4, "reflect"))
            parts.append(model(padded, physics)[..., margin:-margin, margin:-margin])
        return torch.cat(parts)

    def _planar(self, images: Tensor) -> tuple[Refiner, ThresholdedPhysics]:
        if (size := tuple(images.shape[1:])) not in self.planar:
            physics = ThresholdedBlur(size, images.new_ones(1, 1))
            surveyed = survey(physics.on_grid(_SURVEYED_SIDE, _SURVEYED_SIDE), self.survey.noise, images[:1])
            floor = None if self.floor is None else self.floor[..., 0]
            self.planar[size] = (
                Refiner(self.network, self.noise, surveyed, floor=floor, precision=self.precision),
                physics,
            )
        return self.planar[size]
