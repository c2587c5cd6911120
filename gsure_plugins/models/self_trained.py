"""The default method."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.fitting import Fit, Method, Observer, Outcome, Progress, Update, adam
from gsure_plugins.fitting.muon import Muon
from gsure_plugins.loss import ProjectedGSURELoss, RecorruptedGSURELoss, RedegradationLoss
from gsure_plugins.loss.gsure import JUDGING_STEP
from gsure_plugins.models.efforts import EFFORTS, Effort
from gsure_plugins.models.training_sample import TrainingSample
from gsure_plugins.networks import ResidualNet
from gsure_plugins.networks.backbone import Backbone
from gsure_plugins.networks.precision import Precision, Tuned
from gsure_plugins.networks.refiner import VARIANCES, BackboneCorrection, WienerRefiner
from gsure_plugins.optim.collaborative import polish
from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics
from gsure_plugins.physics.borders import has_seam, kernel_extent
from gsure_plugins.physics.clipping import clipped_sides, declip
from gsure_plugins.physics.margin import Margin
from gsure_plugins.physics.noise import Level, noise_std, sensor_noise, typical_std
from gsure_plugins.physics.points import split_points
from gsure_plugins.physics.polynomial import ThresholdedPolynomial
from gsure_plugins.physics.tiles import Tiles
from gsure_plugins.physics.windows import cut

_CONTRAST = 0.24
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

    def needs_margin(self, y: Tensor, physics: ThresholdedDownsampling) -> bool:
        return super().needs_margin(y, physics) or has_seam(y, physics)

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        if not isinstance(physics, ThresholdedDownsampling):
            return self._restore(y, torch.zeros_like(y, dtype=torch.int8), physics, observer)
        sides = clipped_sides(y)
        if sensor_noise(physics.noise_model, y).signal_dependent:
            sides.clamp_(min=0)  # a pile-up at the bottom is samples that caught no photon
        y, points = split_points(y, physics)
        if points is None:
            return self._restore(y, sides, physics, observer)
        outcome = self._restore(y, sides.clamp_(max=0), physics, observer)
        return replace(outcome, image=outcome.image.add_(points))

    def _restore(self, y: Tensor, sides: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        y, level, scale = _standardise(y, physics)
        sigma = typical_std(y, physics)
        patches = self._patch_operator(physics)
        sample = TrainingSample(y, sides, physics, sigma**2 / VARIANCES[1], patches)
        model = WienerRefiner(self._networks(physics, sigma, y.device), sigma, physics.noise_model, patches)
        outcome, gsure, steps = Outcome(y), ProjectedGSURELoss(step=JUDGING_STEP), self._steps(physics)

        def once(y: Tensor, physics: ThresholdedPhysics, member: int = 0) -> Tensor:
            return model.average(y, physics, [member])

        def risk_of(estimator: Callable[..., Tensor], restored: Tensor | None = None) -> float:
            noisy = sample.noisy_everywhere()
            restored = estimator(noisy, sample.physics) if restored is None else restored
            return float(gsure(noisy, restored, sample.physics, estimator)) * scale**2

        for refresh, fit in enumerate(self._train(model, sample, steps)):
            with torch.no_grad():
                sample.move_towards(once(sample.y, sample.physics, refresh))
                risk = math.nan if refresh % _REFRESHES_PER_REPORT else risk_of(once)
            outcome.history += [(fit.steps_done, risk)] * math.isfinite(risk)
            image = sample.estimate * scale + level if sample.is_whole else None
            observer(Progress(fit.steps_done, steps, image, risk))
        with torch.no_grad():
            if sample.margin:  # the best guess at the margin comes from the finished image
                sample.move_towards(self._polished(model, sample.y, sample.physics, sample.margin), share=1.0)
            x = self._polished(model, sample.y, sample.physics, sample.margin)
            outcome.risk = risk_of(partial(self._polished, model), None if sample.margin else x)
            if not sample.is_whole:
                assert isinstance(physics, ThresholdedDownsampling)
                x = self._restore_tiles(model, y, sides, physics, observer)
        outcome.history.append((fit.steps_done, outcome.risk))
        return replace(outcome, image=x.mul_(scale).add_(level), runner=fit.runner.name)

    def _steps(self, physics: ThresholdedPhysics) -> int:
        """At most one training patch for each pixel. With more, the networks memorise their own estimate."""
        return min(self.effort.steps, max(math.prod(physics.img_size[1:]) // self.effort.copies, _ALWAYS_SAFE_STEPS))

    def _polished(
        self, model: WienerRefiner, y: Tensor, physics: ThresholdedPhysics, margin: Margin | None = None
    ) -> Tensor:
        x = model.average(y, physics, range(self.effort.symmetries))
        return polish(x, y, physics, model.sigma, self.effort.polish, margin) if self.effort.polish else x

    def _restore_tiles(
        self, model: WienerRefiner, y: Tensor, sides: Tensor, physics: ThresholdedDownsampling, observer: Observer
    ) -> Tensor:
        tiles, steps = Tiles(y, physics, _TILE, _OVERLAP), self._steps(physics)

        def restore_tile(seen: Tensor, index: int) -> Tensor:
            observer(Progress(steps + index, steps + len(tiles.corners)))
            clipped, filled = cut(sides, tiles.corners[index, None], seen.shape[2:]), seen
            for member in range(2 if clipped.float().abs().mean() > _NEGLIGIBLE_CLIPPING else 0):
                expected = tiles.physics.A(model.average(filled, tiles.physics, [member]))
                filled = declip(seen, clipped, expected, noise_std(expected, physics))
            return self._polished(model, filled, tiles.physics)

        return tiles.blend(restore_tile)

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
        if not isinstance(physics, ThresholdedDownsampling):
            return physics
        side = max(_PATCH, 12 * physics.factor, min(2 * max(kernel_extent(physics.filter)), 96))
        period = math.lcm(physics.factor, 4)
        side = max(round(side / period), 1) * period
        return physics.on_grid(side, side)

    def _networks(self, physics: ThresholdedPhysics, sigma: float, device: torch.device) -> list[nn.Module]:
        channels, effort = physics.img_size[0], self.effort
        if self.backbone is not None:
            return [BackboneCorrection(Tuned(Backbone(self.backbone, sigma), self.precision, device), channels)]
        # A later stage inverts the operator, which a polynomial is too slow at.
        stages = 1 if isinstance(physics, ThresholdedPolynomial) else effort.stages
        width, blocks = max(effort.width, 8 * channels), effort.blocks * effort.stages // stages
        features = (WienerRefiner.feature_count(stage, channels, physics.noise_model) for stage in range(stages))
        return [Tuned(ResidualNet(count, channels, width, blocks), self.precision, device) for count in features]

    def _optimizers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        if self.backbone is not None:
            return [adam(model.parameters(), 1e-3)]
        hidden = {weight: None for name, weight in model.named_parameters() if weight.ndim == 4 and "tail" not in name}
        others = [weight for weight in model.parameters() if weight not in hidden]
        return [Muon(hidden, self.effort.rate), adam(others, 2e-3, betas=(0.9, 0.99), eps=1e-12)]


def _standardise(y: Tensor, physics: ThresholdedPhysics) -> tuple[Tensor, float, float]:
    """The measurement of ``(x - level) / scale``, with that level and scale. The physics' noise is changed to match."""
    flat = physics.A(y.new_ones(1, *physics.img_size))
    level = float((y * flat).mean() / flat.square().mean().clamp_min(1e-20))
    centred = y - level * flat
    if isinstance(physics, ThresholdedDownsampling):
        contrast = centred.std() / physics.transfer.abs().max()
    else:
        contrast = physics.invert(centred, 0.1).std()
    scale = max(float(contrast), 1e-6 * abs(level), 1e-20) / _CONTRAST
    centred /= scale
    floor = _NOISE_FLOOR * (float(centred.std()) or _CONTRAST)
    noise = sensor_noise(physics.noise_model, y).rescaled(level * float(flat.mean()), scale, floor)
    physics.noise_model = noise.to(y.device)
    return centred, level, scale
