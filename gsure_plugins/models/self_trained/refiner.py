"""The default method's model: a Wiener estimate, corrected stage by stage against what it leaves unexplained."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gsure_plugins.models.self_trained.network import COLOURS, STRIDE
from gsure_plugins.models.self_trained.survey import VARIANCE, Survey
from gsure_plugins.networks.precision import reduced_precision
from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.colour import from_opponent, to_opponent
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.physics.base import Bank
from gsure_plugins.problem.samples import Reviser

_LEVEL_FLOOR = 0.1
_GRADIENT_GAIN, _COLOUR_GAIN = 0.5, 4.0


class Evidence(NamedTuple):
    """What is known of a measurement whose samples are not all exact.

    Attributes:
        known: 1 where a sample was measured, and 0 where it is a guess.
        residual: Maps a noise-free measurement to what it leaves unexplained.
    """

    known: Tensor
    residual: Callable[[Tensor], Tensor]

    @classmethod
    def of(cls, y: Tensor, reviser: Reviser) -> "Evidence | None":
        """``None`` if every sample is exact."""
        return None if reviser.is_idle else cls(reviser.known.to(y.dtype), partial(reviser.unexplained, y))


class Refiner(nn.Module):
    """``model(y, physics)`` for images of zero mean and a contrast near 0.25, with any number of channels.

    Args:
        noise: The noise's model.
        survey: Of the operator, under that noise's stationary average.
        flips: Those that the network may be applied under.
        floor: No estimate goes below it.

    Attributes:
        trust: The share of the network's correction that `average` keeps.
    """

    def __init__(
        self,
        network: Any,
        noise: SensorNoise,
        survey: Survey,
        flips: Sequence[tuple[int, ...]] = ((0, 0),),
        floor: Tensor | None = None,
        precision: str = "auto",
    ) -> None:
        super().__init__()
        self.network, self.noise, self.survey, self.floor, self.precision = network, noise, survey, floor, precision
        self.flips = torch.tensor(flips, dtype=torch.bool, device=survey.error.device)
        self.trust = 1.0
        self.wieners: dict[ThresholdedPhysics, Bank] = {}
        self.inverses: dict[ThresholdedPhysics, Bank] = {}

    def forward(self, y: Tensor, physics: ThresholdedPhysics, evidence: Evidence | None = None) -> Tensor:
        """Restore under one random flip, for training."""
        choice = torch.randint(len(self.flips), (1,), device=y.device)
        return self._restored(y, physics, evidence, self.flips.index_select(0, choice))

    @torch.no_grad()
    def average(
        self, y: Tensor, physics: ThresholdedPhysics, members: Sequence[int], evidence: Evidence | None = None
    ) -> Tensor:
        """Restore under each of the numbered flips, and average."""
        x = self._restored(y, physics, evidence, self.flips[sorted({m % len(self.flips) for m in members})])
        return x if self.trust == 1 else self.linear(y, physics).lerp(x, self.trust)

    def linear(self, y: Tensor, physics: ThresholdedPhysics) -> Tensor:
        """The Wiener estimate."""
        if physics not in self.wieners:
            self.wieners[physics] = physics.wiener([VARIANCE], self.survey.noise, y)
        return self.wieners[physics](y)[:, 0]

    @torch.no_grad()
    def nearer_the_data(
        self, x: Tensor, y: Tensor, physics: ThresholdedPhysics, share: float, evidence: Evidence | None = None
    ) -> Tensor:
        """Give back a share of what the estimate leaves unexplained, as a scene unlike any that was learnt needs."""
        if not share:
            return x
        residual = y - physics.A(x) if evidence is None else evidence.residual(physics.A(x))
        x = x + share * self._inverses(physics)(residual)[:, -1]
        return x if self.floor is None else x.maximum(self.floor)

    def _restored(self, y: Tensor, physics: ThresholdedPhysics, evidence: Evidence | None, flips: Tensor) -> Tensor:
        survey, inverses, first = self.survey, self._inverses(physics), self.linear(y, physics)
        level = self._level(first)
        maps = torch.cat([level.log(), 4 * unseen(first, physics, evidence)], 1)
        # In units of the error that is expected there, dark and bright parts look alike to the network.
        unit, units = level * survey.error[..., None, None], level[:, None] * survey.responses[..., None, None, None]

        def unexplained(x: Tensor) -> Tensor:
            expected = physics.A(x)
            return inverses(y - expected if evidence is None else evidence.residual(expected)) / units

        total, first_unexplained = torch.zeros_like(first), unexplained(first)
        for flip in flips:
            x, groups = first, max(first.shape[1] // 2, 1)
            with reduced_precision(self.precision, x.device):
                facts = survey.facts.expand(len(x), -1).repeat_interleave(groups, 0)
                memory = self.network(padded(flipped(maps, flip)).repeat_interleave(groups, 0), facts)
            for stage in self.network.stages:
                features = _features(x, first_unexplained if x is first else unexplained(x), unit, flip)
                with reduced_precision(self.precision, x.device):
                    change, memory = stage(features, memory)
                change = flipped(change[..., : x.shape[2], : x.shape[3]], flip)
                x = torch.addcmul(x, _from_triples(change, x.shape[1]), unit)
                x = x if self.floor is None else x.maximum(self.floor)
            total = total + x
        return total / len(flips)

    def _inverses(self, physics: ThresholdedPhysics) -> Bank:
        if physics not in self.inverses:
            self.inverses[physics] = self.survey.inverses(physics)
        return self.inverses[physics]

    def _level(self, x: Tensor) -> Tensor:
        """The noise at each pixel, against its average."""
        if not self.noise.signal_dependent:
            return torch.ones_like(x[:, :1])
        ratio = self.noise.std(x) / self.survey.noise.std(x)
        return (ratio.square().mean(1, keepdim=True) + _LEVEL_FLOOR**2).sqrt()


class BackboneRefiner(Refiner):
    """The same with an image-to-image network, which sees only the Wiener estimate, in about 0–1."""

    def _restored(self, y: Tensor, physics: ThresholdedPhysics, evidence: Evidence | None, flips: Tensor) -> Tensor:
        first = self.linear(y, physics) + 0.5
        x = torch.stack([flipped(self.network(flipped(first, flip)), flip) for flip in flips]).mean(0) - 0.5
        return x if self.floor is None else x.maximum(self.floor)


def unseen(x: Tensor, physics: ThresholdedPhysics, evidence: Evidence | None) -> Tensor:
    """From 0 for a pixel that is measured as well as any, to 1 for one that no known sample depends on."""
    if physics.is_local and evidence is None:
        return torch.zeros_like(x[:, :1])
    flat = physics.A(torch.ones_like(x))
    seen = physics.A_adjoint(flat if evidence is None else flat * evidence.known).mean(1, keepdim=True)
    most = physics.A_adjoint(flat).amax(tuple(range(1, x.ndim)), keepdim=True)
    return (1 - seen / most.clamp_min(1e-12)).clamp(0, 1)


def _features(x: Tensor, unexplained: Tensor, unit: Tensor, flip: Tensor) -> Tensor:
    x, unit, unexplained = (flipped(image, flip) for image in (x, unit, unexplained))
    # Differences are taken before the precision is reduced.
    gradients = [(x - x.roll(1, axis)) * (_GRADIENT_GAIN / unit) for axis in (2, 3)]
    return padded(
        _in_triples(
            torch.cat([gradients[0][:, None], gradients[1][:, None], unexplained, _COLOUR_GAIN * x[:, None]], 1)
        )
    )


def _in_triples(images: Tensor) -> Tensor:
    """``(B, K, C, H, W)`` as ``(B × groups, K × 3, H, W)``. Each group is the grey image and two of its colours."""
    channels = images.shape[2]
    opponent = to_opponent(images.flatten(0, 1)).view_as(images)
    if channels == COLOURS:
        return opponent.flatten(1, 2)
    groups = max(channels // 2, 1)
    colours = F.pad(opponent[:, :, 1:], (0, 0, 0, 0, 0, 2 * groups + 1 - channels)).unflatten(2, (groups, 2))
    grey = opponent[:, :, None, :1].expand(-1, -1, groups, -1, -1, -1)
    return torch.cat([grey, colours], 3).transpose(1, 2).flatten(2, 3).flatten(0, 1)


def _from_triples(change: Tensor, channels: int) -> Tensor:
    if channels != COLOURS:
        groups = change.unflatten(0, (-1, max(channels // 2, 1)))
        change = torch.cat([groups[:, :, :1].mean(1), groups[:, :, 1:].flatten(1, 2)[:, : channels - 1]], 1)
    return from_opponent(change.contiguous())


def padded(image: Tensor) -> Tensor:
    pads = [pad for n in image.shape[:1:-1] for pad in (0, -n % STRIDE)]
    return F.pad(image, pads) if any(pads) else image


def flipped(x: Tensor, flip: Tensor) -> Tensor:
    if x.device.type == "cpu":  # no graph is captured here, so branching is free
        axes = [axis for axis, chosen in enumerate(flip.tolist(), -len(flip)) if chosen]
        return x.flip(axes) if axes else x
    for axis, chosen in enumerate(flip, -len(flip)):
        x = torch.where(chosen, x.flip(axis), x)
    return x
