"""The default method."""

import copy
import math
import os
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome, Progress
from gsure_plugins.fitting.outcome import one_of
from gsure_plugins.models.efforts import EFFORTS, Effort
from gsure_plugins.models.self_trained.adaptation import adapt
from gsure_plugins.models.self_trained.judgement import Verdict, excess_noise, judge, rehearsed
from gsure_plugins.models.self_trained.network import Network
from gsure_plugins.models.self_trained.polish import polish
from gsure_plugins.models.self_trained.refiner import BackboneRefiner, Evidence, Refiner
from gsure_plugins.models.self_trained.survey import survey
from gsure_plugins.models.self_trained.training_sample import TrainingSample
from gsure_plugins.models.self_trained.volume_network import VolumeNetwork
from gsure_plugins.models.self_trained.volume_refiner import VolumeRefiner
from gsure_plugins.models.self_trained.weights import starting_network
from gsure_plugins.networks.backbone import Backbone
from gsure_plugins.networks.precision import Precision, Tuned
from gsure_plugins.noise import Level, SensorNoise
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.problem import Plan, Problem
from gsure_plugins.problem.channels import channel_groups, select_channels
from gsure_plugins.problem.samples import Reviser, settled
from gsure_plugins.problem.tiles import solve_in_tiles
from gsure_plugins.problem.units import CONTRAST, standard

_NOISE_FLOOR = 0.004  # of the measurement's own standard deviation
_ALWAYS_SAFE_STEPS, _PIXELS_A_STEP = 200, 16
_UNTRAINED_STEPS, _UNTRAINED_RATE = 400, 0.008
_LEAST_NOISE_IN_ERROR = 0.12
_MOST_SOFTENINGS = 4
_TILE, _OVERLAP = 480, 16


class SelfTrainedGSURE(Method):
    """A network that was trained on synthetic scenes adapts to the image, on degraded copies of its own estimate.

    GSURE ties it to the real measurement towards the end, and a non-local filter polishes the result. It works in any
    units, and recognises real borders and clipped samples. Blur, downsampling and denoising adapt on patches, at a
    cost that does not grow with the image; other operators adapt on whole images.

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
        if not isinstance(effort, Effort):
            require(effort in EFFORTS, f"unknown effort {effort!r}; choose from {', '.join(EFFORTS)}")
            effort = EFFORTS[effort]
            if start is None or backbone is not None:
                effort = replace(effort, steps=effort.steps + _UNTRAINED_STEPS, rate=_UNTRAINED_RATE)
        self.effort = effort if steps is None else replace(effort, steps=steps)
        steps, least = self.effort.steps, int(start is None)
        require(isinstance(steps, int) and steps >= least, f"steps must be a whole number from {least} up, not {steps}")
        self.backbone, self.precision = backbone, precision
        self.start, self.is_packaged = None if start is None else starting_network(start), start == "synthetic"

    def plan(self) -> Plan:
        return replace(super().plan(), units=standard, non_negative=True)

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        return self.solve(y, physics, observer)[0]

    def solve_problem(self, problem: Problem, observer: Observer) -> Outcome:
        network, families = self._network(problem), channel_groups(problem)
        groups = [(group, place == 0) for family in families for place, group in enumerate(family)]
        if len(groups) == 1 or self.backbone is not None:
            return self._restore(problem, network, self.effort.steps, observer)
        # The groups share the steps. Within a family, one network goes on from each to the next.
        x, risks = problem.y.new_empty(len(problem.y), *problem.physics.img_size), []
        for index, (group, is_first) in enumerate(groups):
            network = self._network(problem) if is_first and index else network
            part, steps = select_channels(problem, group), math.ceil(self.effort.steps / len(groups))
            outcome = self._restore(part, network, steps, one_of(observer, index, len(groups)))
            x[:, group] = outcome.image
            risks += [outcome.risk * float(part.scale[0, 0] / problem.scale[0, 0]) ** 2] * len(group)
        return replace(outcome, image=x, risk=fmean(risks), history=[(outcome.history[-1][0], fmean(risks))])

    def _network(self, problem: Problem) -> nn.Module:
        if self.backbone is not None:
            return Tuned(Backbone(self.backbone, problem.typical_std), self.precision, problem.y.device)
        axes = len(problem.physics.img_size) - 1
        if self.start is None:
            return (Network if axes == 2 else VolumeNetwork)().to(problem.y.device)
        network = starting_network("synthetic" if self.is_packaged and axes == 3 else self.start, axes)
        require(network.axes == axes, f"the start is for {network.axes}-D images, and this one is {axes}-D")
        return network.to(problem.y.device)

    def _restore(self, problem: Problem, network: nn.Module, steps: int, observer: Observer) -> Outcome:
        spread = float(problem.y.std())
        floor = _NOISE_FLOOR * (spread if spread > 1e-6 else CONTRAST)  # a blank page varies by rounding alone
        problem = problem.with_noise(problem.noise.rescaled(0.0, 1.0, floor))
        sample, softening = TrainingSample(problem), 1.0
        for attempt in range(_MOST_SOFTENINGS + 1):
            model = self._model(network, sample, problem.noise.rescaled(0.0, 1 / softening), problem)
            x = rehearsed(model, sample)
            if attempt == _MOST_SOFTENINGS or (excess := excess_noise(x, sample, model.noise)) == 1:
                break
            softening *= excess
        if softening > 1:
            problem = problem.with_noise(model.noise)
            sample = TrainingSample(problem)
        steps = min(steps, max(math.prod(problem.physics.img_size[1:]) // _PIXELS_A_STEP, _ALWAYS_SAFE_STEPS))
        verdict, outcome = self._adapted(model, sample, x, steps, observer)

        def restore_tile(tile: Problem, index: int, count: int) -> Tensor:
            observer(Progress(steps + index + 1, steps + count + 1))
            return self._finished(model, settled(tile), tile, verdict.share)

        if sample.is_whole:
            outcome.image = self._finished(model, sample.y, problem, verdict.share, verdict.x)
        elif problem.y.ndim == 5:  # it is one block already
            outcome.image = self._finished(model, problem.y, problem, verdict.share)
        else:
            outcome.image = solve_in_tiles(problem, restore_tile, _TILE, _OVERLAP)
        if softening > 1:
            outcome.risk = math.nan
            outcome.warnings.append(
                f"where the kernel erases all detail, the image holds {softening:.1f} times the noise, so the result "
                "was softened: the kernel or the noise level looks wrong"
            )
        return replace(outcome, network=network if self.backbone is None else None)

    def _model(self, network: nn.Module, sample: TrainingSample, noise: SensorNoise, problem: Problem) -> Refiner:
        is_volume = len(problem.physics.img_size) == 4
        # A microscope's haze reaches far beyond a patch.
        physics = sample.physics if is_volume else sample.patches
        surveyed = survey(physics, noise.averaged(problem.y), problem.y)
        if not problem.physics.is_local:  # the start has never met a mask whose noise is as nothing beside its gaps
            noise = noise.rescaled(0.0, 1.0, _LEAST_NOISE_IN_ERROR * float(surveyed.error.min()))
            surveyed = survey(physics, noise.averaged(problem.y), problem.y)
        kind = BackboneRefiner if self.backbone is not None else VolumeRefiner if is_volume else Refiner
        return kind(network, noise, surveyed, sample.patches.flips(), problem.floor, self.precision)

    def _adapted(
        self, model: Refiner, sample: TrainingSample, x: Tensor, steps: int, observer: Observer
    ) -> tuple[Verdict, Outcome]:
        """Adapt the model from its answer ``x``, and go back to the start's weights if their risk is lower."""
        start = verdict = judge(model, sample, x)
        history, runner = [(0, start.risk)], "eager"
        if steps:
            observer(Progress(0, steps, x if sample.is_whole else None, start.risk))
            weights, trust = copy.deepcopy(model.network.state_dict()), model.trust
            evidence = Evidence.of(sample.y, sample.revise)
            sample.move_towards(model.nearer_the_data(x, sample.y, sample.physics, start.share, evidence), share=1.0)
            for refresh, fit in enumerate(adapt(model, sample, replace(self.effort, steps=steps)), 1):
                if fit.steps_done < steps:
                    sample.move_towards(x := sample.restored_by(model, refresh))
                    observer(Progress(fit.steps_done, steps, x if sample.is_whole else None))
            verdict, runner = judge(model, sample, rehearsed(model, sample)), fit.runner.name
            history.append((steps, verdict.risk))
            observer(Progress(steps, steps, verdict.x if sample.is_whole else None, verdict.risk))
            if not verdict.risk <= start.risk:
                model.network.load_state_dict(weights)
                verdict, model.trust = start, trust
        return verdict, Outcome(verdict.x, verdict.risk, history, runner)

    @torch.no_grad()
    def _finished(
        self, model: Refiner, y: Tensor, problem: Problem, share: float, first: Tensor | None = None
    ) -> Tensor:
        """Average over the flips, and polish. ``first`` is the result under the first flip, if it is known."""
        reviser, count = Reviser(problem), min(self.effort.symmetries, len(model.flips))
        members, evidence = range(first is not None, count), Evidence.of(y, reviser)
        x = model.average(y, problem.physics, members, evidence) if members or first is None else first
        x = model.nearer_the_data(x if first is None else x.lerp(first, 1 / count), y, problem.physics, share, evidence)
        # On a large image the polish would double the time of a restoration that adapts nothing.
        if self.effort.polish and x.ndim == 4 and (first is not None or self.effort.steps):
            x = polish(x, y, problem.physics, model.survey.noise, self.effort.polish, reviser, problem.floor)
        return x
