"""The default method's model for volumes, whose brightest voxel may hold a million times the light of the rest."""

from typing import Any

import torch
from torch import Tensor, nn

from gsure_plugins.models.self_trained.network import Memory
from gsure_plugins.models.self_trained.refiner import Evidence, Refiner, flipped, padded, unseen
from gsure_plugins.networks.precision import reduced_precision
from gsure_plugins.numerics.grids import corner, spatial_axes
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.problem.lucy import Lucy, darkness, refitted, suits_lucy

_KNEE = 3.0  # errors. Features beyond it grow as a square root.
_USUAL_EXCESS = 2.5  # times the noise: a right kernel leaves about 1.4 at 5,000 photons, and a wrong one over 10


class VolumeRefiner(Refiner):
    """Under a blur it corrects `Lucy`'s estimate, which needs no guess beyond the borders, in place of Wiener's."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.lucy: dict[ThresholdedPhysics, Lucy | None] = {}

    def _restored(self, y: Tensor, physics: ThresholdedPhysics, evidence: Evidence | None, flips: Tensor) -> Tensor:
        survey, inverses = self.survey, self._inverses(physics)
        known, residual = evidence or (torch.ones_like(y), lambda expected: y - expected)
        if physics not in self.lucy:
            self.lucy[physics] = Lucy(physics) if suits_lucy(physics) else None
        if lucy := self.lucy[physics]:
            dark = darkness(y, physics, self.floor)
            first = lucy(y, self.noise, dark, known, residual)
        else:
            first = self.linear(y, physics)
            dark = first.amin(spatial_axes(first), keepdim=True) if self.floor is None else self.floor
            first = first.maximum(dark)
        # Haze brings its own photon noise, so the level is that of the blurred estimate.
        is_blur = physics.is_local and y.shape == first.shape
        seen = physics.A(first) if is_blur else first
        level = self._level(seen)
        excess = self._excess(residual(seen), seen, known) if lucy and is_blur else level.new_ones(())
        doubt = level * excess
        del seen
        unit, responses = doubt * survey.error[..., None, None, None], survey.responses[..., None, None, None, None]
        weight = doubt.reciprocal() if is_blur else 1.0
        maps = [level.log().expand_as(first), 4 * unseen(first, physics, evidence), _soft((first - dark) / unit)]
        kinds = [torch.full_like(survey.error, kind) for kind in (self.floor is None, bool(lucy))]
        facts = torch.cat([survey.facts, *kinds], 1).expand(len(y), -1).repeat_interleave(first.shape[1], 0)

        def corrected(
            stage: nn.Module, x: Tensor, previous: Tensor, memory: Memory, flip: Tensor
        ) -> tuple[Tensor, Memory]:
            unexplained = (inverses(residual(physics.A(x)) * weight) / responses).unbind(1)
            features, moves = _view(x, previous, unexplained, dark, unit, flip)
            with reduced_precision(self.precision, y.device):
                amounts, steps, memory = stage(features, memory)
            amounts = flipped(amounts[corner(x.shape[2:])], flip).unflatten(0, x.shape[:2]).unbind(2)
            change = amounts[0]
            for amount, move in zip(amounts[1:], moves, strict=True):
                change = torch.addcmul(change, amount, move)
            for step, inverse in zip(steps.unflatten(0, x.shape[:2]).unbind(2), unexplained, strict=True):
                change = torch.addcmul(change, step.to(x.dtype), inverse)
            x = torch.addcmul(x, change, unit)
            return x if self.floor is None else x.maximum(self.floor), memory

        total = first.new_zeros(())
        for flip in flips:
            with reduced_precision(self.precision, y.device):
                memory = self.network(_by_channel(torch.broadcast_tensors(*maps), flip), facts)
            x = previous = first
            for stage in self.network.stages:
                previous, (x, memory) = x, corrected(stage, x, previous, memory, flip)
            total = total + x
        x = total / len(flips)
        if not lucy or torch.is_grad_enabled():
            return x
        # Under a kernel that is plainly wrong, the network would chase what no image can explain.
        x = first.lerp(x, (_USUAL_EXCESS / excess).square().clamp_max(1))
        return refitted(x, y, physics, self.noise, dark, known, residual)

    def _excess(self, left: Tensor, expected: Tensor, known: Tensor) -> Tensor:
        """How many times the noise a fit has left, and at least 1. An error in the kernel counts as more noise."""
        axes, squares = tuple(range(1, left.ndim)), (left / self.noise.std(expected).clamp_min(1e-12)).square()
        return (squares.sum(axes, keepdim=True) / known.sum(axes, keepdim=True).clamp_min(1)).clamp_min(1).sqrt()


def _view(
    x: Tensor, previous: Tensor, unexplained: tuple[Tensor, ...], dark: Tensor, unit: Tensor, flip: Tensor
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """What a stage sees, and the moves that it may scale: to sharpen, to brighten, and to follow the data.

    All are in units of the expected error. The moves grow with the scene, so a bounded answer serves any brightness.
    """
    curves = [(x.roll(1, axis) + x.roll(-1, axis)).sub_(x, alpha=2).div_(unit) for axis in spatial_axes(x)]
    sharpening, light = -0.1 * (curves[0] + curves[1] + curves[2]), ((x - dark) / unit).clamp_min(0)
    brightening = light * (1 + light).rsqrt()
    seen = [_soft(0.5 * curves.pop(0)) for _ in range(3)] + [*map(_soft, unexplained), _soft((x - previous) / unit)]
    features = _by_channel([*seen, 0.25 * brightening, 0.5 * (light + 0.03).log()], flip)
    return features, (sharpening, 0.3 * brightening, 0.5 * unexplained[-1])


def _soft(values: Tensor) -> Tensor:
    return values * (values.detach().abs().div_(_KNEE).add_(1)).rsqrt_()


def _by_channel(images: Any, flip: Tensor) -> Tensor:
    # With the channels last, as the network wants them, they are not copied again.
    return padded(torch.stack([flipped(image.flatten(0, 1), flip) for image in images], -1).movedim(-1, 1))
