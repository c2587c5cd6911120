"""The default method."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import fmean

import torch
from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.fitting import Fit, Method, Observer, Outcome, Progress, Update, adam
from gsure_plugins.fitting.muon import Muon
from gsure_plugins.fitting.outcome import one_of
from gsure_plugins.loss import ProjectedGSURELoss, RecorruptedGSURELoss, RedegradationLoss
from gsure_plugins.loss.gsure import WIDE_STEP
from gsure_plugins.models.efforts import EFFORTS, Effort
from gsure_plugins.models.self_trained.network import ResidualNet
from gsure_plugins.models.self_trained.polish import polish
from gsure_plugins.models.self_trained.refiner import VARIANCES, BackboneCorrection, WienerRefiner
from gsure_plugins.models.self_trained.training_sample import TrainingSample
from gsure_plugins.networks.backbone import Backbone
from gsure_plugins.networks.precision import Precision, Tuned
from gsure_plugins.noise import Level
from gsure_plugins.numerics.tensors import per_sample
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.problem import Plan, Problem
from gsure_plugins.problem.channels import channel_groups, select_channels
from gsure_plugins.problem.samples import Reviser
from gsure_plugins.problem.tiles import solve_in_tiles
from gsure_plugins.problem.units import CONTRAST, standard

_PATCH = 64
_NOISE_FLOOR = 0.004  # of the measurement's own standard deviation
_GSURE_SHARE, _GSURE_WEIGHT = 0.25, 0.5
_SAMPLES_PER_PLAIN_STEP = 96
_ALWAYS_SAFE_STEPS = 500
_REFRESHES, _REFRESHES_PER_REPORT = 24, 5
_TILE, _OVERLAP = 480, 16
_NEGLIGIBLE_CLIPPING = 1e-3  # of a tile's samples


class SelfTrainedGSURE(Method):
    """A small network learns to undo the degradation on degraded copies of its own running estimate.

    GSURE ties it to the real measurement towards the end, and a non-local filter polishes the result. It works in any
    units, and recognises real borders and clipped samples. Blur, downsampling and denoising train on patches, at a
    cost that does not grow with the image; other operators train on whole images.

    Args:
        effort: ``"quick"``, ``"standard"``, ``"best"`` or an `Effort`.
        steps: Replaces the effort's number of training steps. A small image may take fewer.
        backbone: An image-to-image network to copy and train in place of ours.
    """

    bounded_memory = True

    def __init__(
        self,
        effort: str | Effort = "standard",
        steps: int | None = None,
        backbone: nn.Module | None = None,
        sigma: Level | None = None,
        threshold: float | None = None,
        precision: Precision = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__(sigma, threshold, seed)
        if not isinstance(effort, Effort):
            require(effort in EFFORTS, f"unknown effort {effort!r}; choose from {', '.join(EFFORTS)}")
            effort = EFFORTS[effort]
        require(steps is None or steps >= 1, f"steps must be at least 1, not {steps}")
        self.effort = effort if steps is None else replace(effort, steps=steps)
        self.backbone, self.precision = backbone, precision

    def plan(self) -> Plan:
        return replace(super().plan(), units=standard)

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        return self.solve(y, physics, observer)[0]

    def solve_problem(self, problem: Problem, observer: Observer) -> Outcome:
        groups = channel_groups(problem)
        if len(groups) == 1 or self.backbone is not None:
            return self._restore(problem, observer)
        x, risks = problem.y.new_empty(len(problem.y), *problem.physics.img_size), []
        for index, group in enumerate(groups):
            part = select_channels(problem, group)
            outcome = self._restore(part, one_of(observer, index, len(groups)))
            x[:, group] = outcome.image
            risks += [outcome.risk * float(part.scale[0, 0] / problem.scale[0, 0]) ** 2] * len(group)
        return replace(outcome, image=x, risk=fmean(risks), history=[(outcome.history[-1][0], fmean(risks))])

    def _restore(self, problem: Problem, observer: Observer) -> Outcome:
        y, spread = problem.y, float(problem.y.std())
        floor = _NOISE_FLOOR * (spread if spread > 1e-6 else CONTRAST)  # a blank page varies by rounding alone
        problem = problem.with_noise(problem.noise.rescaled(0.0, 1.0, floor))
        physics, typical = problem.physics, problem.noise.averaged(y)
        patches, steps, history = self._patch_operator(physics), self._steps(physics), []
        sample = TrainingSample(problem, physics.wiener(VARIANCES[1:2], typical, y)(y)[:, 0], patches)
        model = WienerRefiner(self._networks(problem), problem.noise, typical, patches)

        def once(y: Tensor, physics: ThresholdedPhysics, member: int = 0) -> Tensor:
            return model.average(y, physics, [member])

        for refresh, fit in enumerate(self._train(model, sample, steps)):
            with torch.no_grad():
                estimator, risk = partial(once, member=refresh), math.nan
                if refresh % _REFRESHES_PER_REPORT:
                    x = estimator(sample.y, sample.physics)
                else:
                    x, risk = _judged(estimator, sample, problem.scale)
                sample.move_towards(x)
            history += [(fit.steps_done, risk)] * math.isfinite(risk)
            observer(Progress(fit.steps_done, steps, sample.estimate if sample.is_whole else None, risk))

        def restore_tile(tile: Problem, index: int, count: int) -> Tensor:
            observer(Progress(steps + index, steps + count))
            revise, filled = Reviser(tile), tile.y
            for member in range(2 if tile.states.count_nonzero() > _NEGLIGIBLE_CLIPPING * filled.numel() else 0):
                filled = revise(tile.physics.A(once(filled, tile.physics, member)))
            return self._polished(model, filled, tile.physics)

        with torch.no_grad():
            x, risk = _judged(partial(self._polished, model), sample, problem.scale)
            if sample.revise.interpolate is not None:  # the best guess at unknown samples comes from a finished image
                sample.move_towards(x, share=1.0)
                x = self._polished(model, sample.y, sample.physics, sample.revise)
            x = x if sample.is_whole else solve_in_tiles(problem, restore_tile, _TILE, _OVERLAP)
        return Outcome(x, risk, [*history, (fit.steps_done, risk)], fit.runner.name)

    def _steps(self, physics: ThresholdedPhysics) -> int:
        """At most one training patch for each pixel. With more, the networks memorise their own estimate."""
        return min(self.effort.steps, max(math.prod(physics.img_size[1:]) // self.effort.copies, _ALWAYS_SAFE_STEPS))

    def _polished(
        self, model: WienerRefiner, y: Tensor, physics: ThresholdedPhysics, reviser: Reviser | None = None
    ) -> Tensor:
        x = model.average(y, physics, range(self.effort.symmetries))
        return polish(x, y, physics, model.typical, self.effort.polish, reviser) if self.effort.polish else x

    def _train(self, model: WienerRefiner, sample: TrainingSample, steps: int) -> Iterator[Fit]:
        """Yield whenever the estimate is due a refresh.

        So that the noise is not memorised, GSURE comes late, and only so many steps see the image with its true sign.
        """
        copies = self.effort.copies if sample.patches is not sample.physics else 1
        optimizers = self._optimizers(model)
        synthetic = (1e3, RedegradationLoss(copies=copies))  # scaled up, away from Adam's epsilon
        real = (1e3 * _GSURE_WEIGHT, RecorruptedGSURELoss())
        without_gsure = [Update(sample.synthetic_inputs, [synthetic], optimizers)]
        with_gsure = [Update(sample.real_inputs, [synthetic, real], optimizers)]
        fit = Fit(model, without_gsure)
        fit.schedule = lambda step: min(step / 20, 1.0, 2 * (1 - step / (steps + 3)))
        gsure_from = steps - math.ceil(steps * _GSURE_SHARE)
        plain_from = max(steps - math.ceil(sample.estimate.numel() / _SAMPLES_PER_PLAIN_STEP), 0)
        for start, end in pairwise(sorted({0, gsure_from, plain_from, steps})):
            if start == plain_from:
                model.stop_negating()
            fit.switch(with_gsure if start >= gsure_from else without_gsure)
            for _ in fit.run(end - start, max(steps // _REFRESHES, 10)):
                yield fit
            fit.raise_if_diverged()

    def _patch_operator(self, physics: ThresholdedPhysics) -> ThresholdedPhysics:
        if not physics.is_local:
            return physics
        side = max(_PATCH, 12 * physics.factor, min(2 * max(physics.extent), 96))
        period = math.lcm(physics.factor, 4)
        side = max(round(side / period), 1) * period
        return physics.on_grid(side, side)

    def _networks(self, problem: Problem) -> list[nn.Module]:
        physics, device = problem.physics, problem.y.device
        channels, effort = physics.img_size[0], self.effort
        if self.backbone is not None:
            backbone = Backbone(self.backbone, problem.typical_std)
            return [BackboneCorrection(Tuned(backbone, self.precision, device), channels)]
        stages = effort.stages if physics.inverts_quickly else 1  # each later stage inverts the operator
        width, blocks = max(effort.width, 8 * channels), effort.blocks * effort.stages // stages
        features = (WienerRefiner.feature_count(stage, channels, physics.noise_model) for stage in range(stages))
        return [Tuned(ResidualNet(count, channels, width, blocks), self.precision, device) for count in features]

    def _optimizers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        if self.backbone is not None:
            return [adam(model.parameters(), 1e-3)]
        hidden = {weight: None for name, weight in model.named_parameters() if weight.ndim == 4 and "tail" not in name}
        others = [weight for weight in model.parameters() if weight not in hidden]
        return [Muon(hidden, self.effort.rate), adam(others, 2e-3, betas=(0.9, 0.99), eps=1e-12)]


def _judged(estimator: Callable[..., Tensor], sample: TrainingSample, scale: Tensor) -> tuple[Tensor, float]:
    """The estimator's answer, and its projected GSURE in the first channel's unit."""
    y, physics = sample.noisy_everywhere(), sample.physics
    x, ratio = estimator(y, physics), scale / scale[:, :1]
    common = physics.with_noise(physics.noise_model.rescaled(0.0, 1 / ratio))

    def in_one_unit(values: Tensor) -> Tensor:
        return values * per_sample(ratio, values)

    def answer(nudged: Tensor, _: ThresholdedPhysics) -> Tensor:
        return in_one_unit(estimator(nudged / per_sample(ratio, nudged), physics))

    return x, float(ProjectedGSURELoss(step=WIDE_STEP)(in_one_unit(y), in_one_unit(x), common, answer))
