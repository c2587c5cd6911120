"""One problem on its way through the default method: a first answer, adaptation, a verdict and the finish."""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from gsure_plugins.fitting import Observer, Outcome, Progress
from gsure_plugins.models.efforts import Effort
from gsure_plugins.models.self_trained.judgement import excess_noise, judge, rehearsed
from gsure_plugins.models.self_trained.network import StagedNetwork
from gsure_plugins.models.self_trained.polish import polish
from gsure_plugins.models.self_trained.refiner import BackboneRefiner, Evidence, Refiner
from gsure_plugins.models.self_trained.sliced_refiner import SlicedRefiner
from gsure_plugins.models.self_trained.survey import survey
from gsure_plugins.models.self_trained.training_sample import TrainingSample, measurement_of
from gsure_plugins.models.self_trained.volume_refiner import VolumeRefiner
from gsure_plugins.noise import SensorNoise
from gsure_plugins.problem import Problem
from gsure_plugins.problem.samples import Reviser, settled
from gsure_plugins.problem.tiles import solve_in_tiles
from gsure_plugins.problem.units import CONTRAST

_NOISE_FLOOR = 0.004  # of the measurement's own standard deviation
_ALWAYS_SAFE_STEPS, _PIXELS_A_STEP = 200, 16
_LEAST_NOISE_IN_ERROR = 0.12
_MOST_SOFTENINGS = 4
_HIDDEN_EXCESS = 2.0  # a wrong kernel errs in the bands that it passes too, where the scene hides it
_TILE, _GPU_TILE, _OVERLAP = 480, 1920, 16  # a GPU takes sixteen tiles' worth in one set of kernels


class Restoration:
    """Building it gives the start's answer and its verdict, unless it is not ``judged`` and only `applied`.

    Attributes:
        effort: With no more steps than the image can bear.
    """

    def __init__(
        self, problem: Problem, network: nn.Module, effort: Effort, precision: str, judged: bool = True
    ) -> None:
        spread = float(problem.y.std())
        floor = _NOISE_FLOOR * (spread if spread > 1e-6 else CONTRAST)  # a blank page varies by rounding alone
        self.problem = problem = problem.with_noise(problem.noise.rescaled(0.0, 1.0, floor))
        self.is_volume, self.sample, self.softening = len(problem.physics.img_size) == 4, TrainingSample(problem), 1.0

        if not judged:
            self.effort, self.model = effort, self._model(network, problem.noise, precision)
            return

        def answer(softening: float) -> Tensor:
            self.model = self._model(network, problem.noise.rescaled(0.0, 1 / softening), precision)
            return rehearsed(self.model, self.sample)

        for _ in range(_MOST_SOFTENINGS):
            if (excess := excess_noise(x := answer(self.softening), self.sample, self.model.noise)) == 1:
                break
            self.softening *= excess
        if self.softening > 1:
            x = answer(_HIDDEN_EXCESS * self.softening)
            self.problem = problem.with_noise(self.model.noise)
            self.sample = TrainingSample(self.problem)
        most = max(math.prod(problem.physics.img_size[1:]) // _PIXELS_A_STEP, _ALWAYS_SAFE_STEPS)
        self.effort, self.verdict = replace(effort, steps=min(effort.steps, most)), judge(self.model, self.sample, x)
        self.history, self.runner = [(0, self.verdict.risk)], "eager"

    def applied(self) -> Tensor:
        """The network's answer for a whole block of a volume."""
        y, flips = measurement_of(self.problem), range(self.effort.symmetries)
        return self.model.average(y, self.problem.physics, flips, Evidence.of(y, Reviser(self.problem)))

    def begin_adapting(self, observer: Observer) -> None:
        model, sample, verdict = self.model, self.sample, self.verdict
        self._tell(observer, 0, verdict.x, verdict.risk)
        self.start = copy.deepcopy(model.network.state_dict()), model.trust
        evidence = Evidence.of(sample.y, sample.revise)
        sample.move_towards(model.nearer_the_data(verdict.x, sample.y, sample.physics, verdict.share, evidence), 1.0)

    def refresh(self, count: int, step: int, observer: Observer) -> None:
        self.sample.move_towards(x := self.sample.restored_by(self.model, count))
        self._tell(observer, step, x)

    def end_adapting(self, runner: str, observer: Observer) -> None:
        """Go back to the start's weights if their risk is lower."""
        verdict, self.runner = judge(self.model, self.sample, rehearsed(self.model, self.sample)), runner
        self.history.append((self.effort.steps, verdict.risk))
        self._tell(observer, self.effort.steps, verdict.x, verdict.risk)
        if verdict.risk <= self.verdict.risk:
            self.verdict = verdict
        else:
            weights, self.model.trust = self.start
            self.model.network.load_state_dict(weights)

    def outcome(self, observer: Observer) -> Outcome:
        problem, steps = self.problem, self.effort.steps

        def restore_tile(tile: Problem, index: int, count: int) -> Tensor:
            observer(Progress(steps + index + 1, steps + count + 1))
            return self._finished(settled(tile), tile)

        if self.sample.is_whole:
            x = self._finished(self.sample.y, problem, self.verdict.x)
        elif self.is_volume:  # it is one block already
            x = self.applied()
        else:
            x = solve_in_tiles(problem, restore_tile, _GPU_TILE if problem.y.is_cuda else _TILE, _OVERLAP)
        network = self.model.network if isinstance(self.model.network, StagedNetwork) else None
        outcome = Outcome(
            x, self.verdict.risk, self.history, self.runner, network=network, risk_error=self.verdict.error()
        )
        if self.softening > 1:
            outcome.risk = outcome.risk_error = math.nan
            outcome.warnings.append(
                f"where the kernel erases all detail, the image holds {self.softening:.1f} times the noise, so the "
                "result was softened: the kernel or the noise level looks wrong"
            )
        return outcome

    def _tell(self, observer: Observer, step: int, x: Tensor, risk: float = math.nan) -> None:
        observer(Progress(step, self.effort.steps, x if self.sample.is_whole else None, risk))

    def _model(self, network: nn.Module, noise: SensorNoise, precision: str) -> Refiner:
        # A microscope's haze reaches far beyond a patch.
        physics, y = self.sample.physics if self.is_volume else self.sample.patches, self.problem.y
        surveyed = survey(physics, noise.averaged(y), y)
        if not physics.is_local:  # the start has never met a mask whose noise is as nothing beside its gaps
            noise = noise.rescaled(0.0, 1.0, _LEAST_NOISE_IN_ERROR * float(surveyed.error.min()))
            surveyed = survey(physics, noise.averaged(y), y)
        kind: type[Refiner] = BackboneRefiner
        if isinstance(network, StagedNetwork):
            kind = Refiner if not self.is_volume else VolumeRefiner if network.axes == 3 else SlicedRefiner
        model = kind(network, noise, surveyed, physics.flips(), self.problem.floor, precision)
        if isinstance(model, SlicedRefiner):
            model.weigh(self.sample.y)
        return model

    @torch.no_grad()
    def _finished(self, y: Tensor, problem: Problem, first: Tensor | None = None) -> Tensor:
        """Average over the flips, and polish. ``first`` is the result under the first flip, if it is known."""
        model, effort, physics, reviser = self.model, self.effort, problem.physics, Reviser(problem)
        count = min(effort.symmetries, len(model.flips))
        members, evidence = range(first is not None, count), Evidence.of(y, reviser)
        x = model.average(y, physics, members, evidence) if members or first is None else first
        x = x if first is None else x.lerp(first, 1 / count)
        x = model.nearer_the_data(x, y, physics, self.verdict.share, evidence)
        # On a large image the polish would double the time of a restoration that adapts nothing.
        if effort.polish and not self.is_volume and (first is not None or effort.steps):
            x = polish(x, y, physics, model.survey.noise, effort.polish, reviser, problem.floor)
        return x
