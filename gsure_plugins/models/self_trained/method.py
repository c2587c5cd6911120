"""The default method."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome
from gsure_plugins.fitting.outcome import ignore, joined, one_of
from gsure_plugins.models.efforts import EFFORTS, VOLUME_EFFORTS, Effort
from gsure_plugins.models.self_trained.adaptation import adapt
from gsure_plugins.models.self_trained.network import Network
from gsure_plugins.models.self_trained.restoration import Restoration
from gsure_plugins.models.self_trained.sliced_refiner import suits_slices
from gsure_plugins.models.self_trained.team import teams
from gsure_plugins.models.self_trained.volume_network import VolumeNetwork
from gsure_plugins.models.self_trained.weights import starting_network
from gsure_plugins.networks.backbone import Backbone
from gsure_plugins.networks.precision import Precision, Tuned
from gsure_plugins.noise import Level
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.problem import Plan, Problem
from gsure_plugins.problem.blocks import most_detailed
from gsure_plugins.problem.channels import channel_groups, select_channels
from gsure_plugins.problem.problem import UNKNOWN
from gsure_plugins.problem.units import rescale, standard

_UNTRAINED_STEPS, _UNTRAINED_RATE = 400, 0.008
_LARGEST_TEAM, _TEAM_SAMPLES = 16, 2**25


class SelfTrainedGSURE(Method):
    """A network that was trained on synthetic scenes adapts to the image, on degraded copies of its own estimate.

    GSURE ties it to the real measurement towards the end, and a non-local filter polishes the result. It works in any
    units, and recognises real borders and clipped samples. Blur, downsampling and denoising adapt on patches, at a
    cost that does not grow with the image; other operators adapt on whole images.

    Example:
        ```python
        x_hat = SelfTrainedGSURE("quick")(y, physics)  # (B, C, H, W), or (B, C, D, H, W)
        [outcome] = SelfTrainedGSURE("quick").solve(y[:1], physics)  # .image, .risk, .risk_error, .network
        ```

    Args:
        effort: ``"instant"``, ``"quick"``, ``"standard"``, ``"best"`` or an `Effort`.
        steps: Replaces the effort's number of steps. A small image may take fewer.
        backbone: An image-to-image network to copy and train in place of ours.
        start: The weights to begin with: ``"synthetic"`` for those that come with the package, a file from
            `save_start` or ``gsure pretrain``, or an earlier result's ``network``. ``None`` trains from scratch.
            From scratch and with a backbone, each effort takes 400 more steps.
    """

    bounded_memory = takes_volumes = True

    def __init__(
        self,
        effort: str | Effort = "standard",
        steps: int | None = None,
        backbone: nn.Module | None = None,
        sigma: Level | None = None,
        threshold: float | None = None,
        precision: Precision = "auto",
        seed: int = 0,
        start: str | os.PathLike | nn.Module | None = "synthetic",
    ) -> None:
        super().__init__(sigma, threshold, seed)
        efforts = [effort] * 3 if isinstance(effort, Effort) else _named(effort, start is None or backbone is not None)
        efforts = efforts if steps is None else [replace(each, steps=steps) for each in efforts]
        self.effort, self.volume_effort, self.sliced_effort = efforts
        steps, least = self.effort.steps, int(start is None)
        require(isinstance(steps, int) and steps >= least, f"steps must be a whole number from {least} up, not {steps}")
        self.backbone, self.precision = backbone, precision
        self.start, self.is_packaged = None if start is None else starting_network(start), start == "synthetic"

    def plan(self) -> Plan:
        return replace(super().plan(), units=standard, non_negative=True)

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        return self.solve(y, physics, observer)[0]

    def at_once(self, samples: int, device: torch.device) -> int:
        # One image's step leaves most of a GPU idle. A CPU gains nothing.
        return min(_TEAM_SAMPLES // samples + 1, _LARGEST_TEAM) if device.type == "cuda" else 1

    def solve_problems(self, problems: Sequence[Problem]) -> list[Outcome]:
        whole = {
            index: Restoration(problem, self._network(problem), self.effort, self.precision)
            for index, problem in enumerate(problems)
            if sum(map(len, channel_groups(problem))) == 1
        }
        for team in teams(list(whole.values())):
            adapt(team, ignore)
        return [
            whole[index].outcome(ignore) if index in whole else self.solve_problem(problem, ignore)
            for index, problem in enumerate(problems)
        ]

    def solve_problem(self, problem: Problem, observer: Observer) -> Outcome:
        network, families = self._network(problem), channel_groups(problem)
        groups = [(group, place == 0) for family in families for place, group in enumerate(family)]
        effort = self._effort(problem)
        if len(groups) == 1 or self.backbone is not None:
            return self._restore(problem, network, effort, observer)
        if problem.y.ndim == 4:  # an image's groups share the steps, and each of a volume's channels takes them all
            effort = replace(effort, steps=math.ceil(effort.steps / len(groups)))
        # Within a family, one network goes on from each to the next.
        x, parts = problem.y.new_empty(len(problem.y), *problem.physics.img_size), []
        for index, (group, is_first) in enumerate(groups):
            network = self._network(problem) if is_first and index else network
            part = select_channels(problem, group)
            outcome = self._restore(part, network, effort, one_of(observer, index, len(groups)))
            x[:, group] = outcome.image
            parts += [outcome.in_units(x, float(part.scale[0, 0] / problem.scale[0, 0]) ** 2)] * len(group)
        whole = joined(x, parts)
        return replace(whole, history=[(outcome.history[-1][0], whole.risk)])

    def block_solver(self, problem: Problem) -> Callable[[Problem, Observer], Outcome]:
        """Each channel adapts and is judged once, on its most detailed part."""
        if self.backbone is not None or len(channel_groups(problem)) < problem.y.shape[1]:
            return self.solve_problem
        lessons = []
        for channel in range(problem.y.shape[1]):
            sample = most_detailed(select_channels(problem, [channel]))
            sample, _ = rescale(sample, standard(sample))
            outcome = self._restore(sample, network := self._network(sample), self._effort(sample), ignore)
            lessons.append(replace(outcome.in_units(torch.empty(0), float(sample.scale) ** 2), network=network))

        def solve(block: Problem, _: Observer) -> Outcome:
            channels = []
            for channel, lesson in enumerate(lessons):
                part, network = select_channels(block, [channel]), cast(nn.Module, lesson.network)
                if (x := _as_flat(part)) is None:
                    x = Restoration(part, network, self._effort(part), self.precision, judged=False).applied()
                channels.append(x)
            x = torch.cat(channels, 1)
            return joined(x, lessons).in_units(x, float(block.scale[0, 0]) ** -2)

        return solve

    def _effort(self, problem: Problem) -> Effort:
        if len(problem.physics.img_size) == 3:
            return self.effort
        return self.sliced_effort if suits_slices(problem) else self.volume_effort

    def _network(self, problem: Problem) -> nn.Module:
        if self.backbone is not None:
            return Tuned(Backbone(self.backbone, problem.typical_std), self.precision, problem.y.device)
        axes = 2 if suits_slices(problem) else len(problem.physics.img_size) - 1
        if self.start is None:
            return (Network if axes == 2 else VolumeNetwork)().to(problem.y.device)
        network = starting_network("synthetic" if self.is_packaged and axes == 3 else self.start, axes)
        require(
            network.axes == axes,
            f"the start is for {network.axes}-D; images and plain denoising need a 2-D one, other volumes a 3-D one",
        )
        return network.to(problem.y.device, non_blocking=True)

    def _restore(self, problem: Problem, network: nn.Module, effort: Effort, observer: Observer) -> Outcome:
        if problem.y.ndim == 5 and problem.physics.is_local and (flat := _as_flat(problem)) is not None:
            return Outcome(flat, 0.0, [(0, 0.0)], risk_error=0.0)
        restoration = Restoration(problem, network, effort, self.precision)
        adapt([restoration], observer)
        return restoration.outcome(observer)


def _as_flat(problem: Problem) -> Tensor | None:
    """The answer for an empty channel or block, whose known samples are all alike."""
    y, values = problem.y, problem.y[problem.states != UNKNOWN]
    if len(values) and values.min() < values.max():
        return None
    return (values[:1].sum() / problem.physics.flat_response(y)).expand(len(y), *problem.physics.img_size).clone()


def _named(name: str, is_untrained: bool) -> list[Effort]:
    """For images, for volumes, and for volumes in slices, whose every step would denoise in all views."""
    require(name in EFFORTS, f"unknown effort {name!r}; choose from {', '.join(EFFORTS)}")
    efforts = [EFFORTS[name], VOLUME_EFFORTS[name], replace(VOLUME_EFFORTS[name], steps=0)]
    return (
        [replace(e, steps=e.steps + _UNTRAINED_STEPS, rate=_UNTRAINED_RATE) for e in efforts]
        if is_untrained
        else efforts
    )
