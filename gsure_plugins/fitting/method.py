"""The contract that every method keeps: batches, seeds, gradient modes, borders and noise levels."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any, NamedTuple

import torch
from deepinv.loss.metric import PSNR
from deepinv.models import Reconstructor
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import DivergenceError, RestorationWarning, require
from gsure_plugins.fitting.fit import Fit
from gsure_plugins.fitting.outcome import Observer, Outcome, Progress, ignore, joined, one_of
from gsure_plugins.noise import Level, checked_sigma
from gsure_plugins.numerics.grids import corner
from gsure_plugins.numerics.tensors import Measurement, parts, seeded
from gsure_plugins.physics import ThresholdedDownsampling, ThresholdedPhysics
from gsure_plugins.physics.base import checked_threshold
from gsure_plugins.physics.complex import given_image
from gsure_plugins.problem import Plan, Prepared, Problem, prepare
from gsure_plugins.problem.batches import as_called, single_samples
from gsure_plugins.problem.blocks import block_with_margins, part_of, solve_in_blocks
from gsure_plugins.problem.borders import has_real_borders
from gsure_plugins.problem.problem import UNKNOWN
from gsure_plugins.problem.samples import Reviser, settled
from gsure_plugins.problem.shadows import find_shadows
from gsure_plugins.problem.units import rescale

_MOST_SHADOW_FITS = 2


class Run(NamedTuple):
    """One image's ``outcome``, the problem that was ``prepared`` for it, and the ``solution`` of that problem."""

    outcome: Outcome
    prepared: Prepared
    solution: Tensor


class Method(Reconstructor):
    """A Reconstructor that holds only settings and restores each image of a batch on its own, on ``y``'s device.

    A subclass supplies `solve_one`, or `solve_problem` if it treats clipped and unknown samples itself.

    Args:
        sigma: The noise's standard deviation, or one for each sample. ``None`` reads the physics' noise model, and
            estimates the noise of a blur, downsampling, denoising, mask or mosaic that has none.
        threshold: For the pseudo-inverse, as in `thresholded`.
        seed: The same seed gives the same result, and the global random state is left alone.
    """

    bounded_memory = False
    """Whether it copes with images of any size, or needs `Tiled` around it."""
    takes_volumes = False
    """Whether it restores ``(B, C, D, H, W)`` images too. It is given a large one block by block."""

    def __init__(self, sigma: Level | None = None, threshold: float | None = None, seed: int = 0) -> None:
        super().__init__()
        self.sigma = None if sigma is None else checked_sigma(sigma)
        self.threshold = None if threshold is None else checked_threshold(threshold)
        self.seed = seed

    def forward(
        self, y: Measurement, physics: Physics, x_gt: Tensor | None = None, compute_metrics: bool = False, **kwargs: Any
    ) -> Any:
        """Restore a batch.

        Keywords such as ``filter`` or ``sigma`` update a copy of the physics, as in ``physics(x, **kwargs)``. One that
        it has no use for is refused.

        Returns:
            The images, in ``y``'s precision and on its device. With ``compute_metrics``, also each image's curves of
            ``"risk"`` and ``"psnr"``, for which alone ``x_gt`` is used.
        """
        curves: list[list[Progress]] = []

        def record(progress: Progress) -> None:
            if not curves or progress.step <= curves[-1][-1].step:
                curves.append([])
            curves[-1].append(progress)

        outcomes = self.solve(y, physics, record if compute_metrics else ignore, **kwargs)
        for message in (message for outcome in outcomes for message in outcome.warnings):
            warnings.warn(message, RestorationWarning, stacklevel=2)
        x, dtype = torch.cat([outcome.image for outcome in outcomes]), parts(y)[0].dtype
        x = x.to(dtype if x.is_complex() else dtype.to_real())
        if not compute_metrics:
            return x
        metrics = {"risk": [[risk for _, risk in outcome.history] for outcome in outcomes]}
        if x_gt is not None:
            if len(curves) != len(x) or x.is_complex():
                curves = [[] for _ in x]
            metrics["psnr"] = [
                [psnr(p.image, truth) for p in curve if p.image is not None] + [psnr(final, truth)]
                for curve, final, truth in zip(curves, x, x_gt, strict=True)
            ]
        return x, {name: values for name, values in metrics.items() if all(values)}

    def solve(self, y: Measurement, physics: Physics, observer: Observer = ignore, **kwargs: Any) -> list[Outcome]:
        """As a call, but it returns an `Outcome` for each image, with its risk, history and warnings."""
        method = copy.copy(self)
        physics, method.sigma = as_called(physics, self.sigma, kwargs)
        outcomes = [run.outcome for run in method.runs(y, physics, self.plan(), observer)]
        images = given_image(torch.cat([outcome.image for outcome in outcomes]), y, physics).split(1)
        # A complex entry's squared error is that of two real ones.
        return [o.in_units(x, 1 + x.is_complex()) for o, x in zip(outcomes, images, strict=True)]

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        """Restore one float32 measurement. The operator is a private copy, and the random state is seeded."""
        raise NotImplementedError

    def solve_problem(self, problem: Problem, observer: Observer) -> Outcome:
        """Restore one prepared measurement, in its units. By default `solve_one` does, with every sample filled in."""
        return self.solve_one(settled(problem), problem.physics, observer)

    def needs_margin(self, y: Tensor, physics: ThresholdedDownsampling) -> bool:
        """Whether to treat the borders as real although the operator is periodic."""
        return has_real_borders(y, physics)

    def plan(self) -> Plan:
        """What this method asks of the preparation."""
        return Plan(threshold=self.threshold, needs_margin=self.needs_margin)

    def at_once(self, samples: int, device: torch.device) -> int:
        """How many measurements of so many samples to give to `solve_problems` together."""
        return 1

    def solve_problems(self, problems: Sequence[Problem]) -> list[Outcome]:
        """As `solve_problem` on each."""
        return [self.solve_problem(problem, ignore) for problem in problems]

    def block_solver(self, problem: Problem) -> Callable[[Problem, Observer], Outcome]:
        """What solves each block of this large volume. A method can learn here what all of them share."""
        return self.solve_problem

    def runs(self, y: Measurement, physics: Physics, plan: Plan, observer: Observer) -> list[Run]:
        """An observer watches one image after another, so with one they are restored in turn."""
        with torch.inference_mode(False), torch.enable_grad():
            count = self.at_once(parts(y)[0][0].numel(), parts(y)[0].device) if observer is ignore else 1
            return [
                self._with_shadows(run, *sample, plan)
                for samples in batched(single_samples(y, physics, self.sigma), count)  # noqa: B911
                for run, sample in zip(self._fit(samples, plan, observer), samples, strict=True)
            ]

    def _with_shadows(self, run: Run, y: Tensor, physics: Physics, plan: Plan) -> Run:
        first = run.prepared
        for _ in range(_MOST_SHADOW_FITS):
            if not (shadows := find_shadows(y, physics.noise_model, plan, run.prepared, run.outcome.image)):
                break
            y, plan, bright = shadows.y, shadows.plan, run.outcome.image
            [run] = self._fit([(y, shadows.physics)], plan, ignore)
            run.outcome.image = torch.where(shadows.bright, bright, run.outcome.image)
        run.prepared.flagged, run.prepared.warnings = first.flagged, first.warnings
        run.prepared.kernel_width = first.kernel_width
        return run

    def _fit(self, samples: Sequence[tuple[Tensor, Physics]], plan: Plan, observer: Observer) -> list[Run]:
        with seeded(self.seed, samples[0][0].device):
            with torch.no_grad():
                batch = [prepare(*sample, plan) for sample in samples]
            size = batch[0].given.physics.img_size
            require(len(size) in (3, 4), f"only images and volumes are supported, not shape {size}")
            require(
                len(size) == 3 or self.takes_volumes,
                f"{type(self).__name__} restores only 2-D images; use self-trained or richardson-lucy on a volume",
            )
            if len(batch) > 1 and len(size) == 3:
                solved = self.solve_problems([prepared.problem for prepared in batch])
            else:
                solved = [self._solve_alone(prepared, plan, observer) for prepared in batch]
        return [_undone(*pair) for pair in zip(batch, solved, strict=True)]

    def _solve_alone(self, prepared: Prepared, plan: Plan, observer: Observer) -> Outcome:
        def undoing(progress: Progress) -> None:
            image = None if progress.image is None else prepared.undo(progress.image)
            observer(replace(progress, image=image, risk=progress.risk * _risk_unit(prepared.problem)))

        if prepared.in_blocks:
            return self._solve_blocks(prepared, plan, observer)
        return self.solve_problem(prepared.problem, ignore if observer is ignore else undoing)

    def _solve_blocks(self, prepared: Prepared, plan: Plan, observer: Observer) -> Outcome:
        problem, outcomes, solve_block = prepared.problem, [], self.block_solver(prepared.problem)

        def solve(start: Sequence[int], size: Sequence[int], done: int, count: int) -> tuple[Tensor, Tensor]:
            block, unembed = block_with_margins(problem, start, size)
            part = part_of(problem, start, size)
            if (part.states == UNKNOWN).all():
                return part.physics.A_adjoint(part.y), torch.zeros_like(part.y)
            block, unscale = rescale(block, plan.units(part))
            outcome = solve_block(block, one_of(observer, done, count))
            residual = Reviser(block).standardised(outcome.image)[corner(size)]
            outcomes.append(outcome.in_units(torch.empty(0), _risk_unit(block) / _risk_unit(problem)))
            observer(Progress(done + 1, count))
            return unscale(unembed(outcome.image)), residual

        x, prepared.blended_residual = solve_in_blocks(problem, solve)
        return joined(x, outcomes)


def _risk_unit(problem: Problem) -> float:
    """A risk is in the first channel's unit, squared."""
    return float(problem.scale[0, 0]) ** 2


def _undone(prepared: Prepared, solved: Outcome) -> Run:
    if not solved.image.isfinite().all():
        raise DivergenceError("the method returned NaN or infinity")
    return Run(solved.in_units(prepared.undo(solved.image), _risk_unit(prepared.problem)), prepared, solved.image)


class NetworkMethod(Method):
    """A method that is one fit on the whole image. A subclass supplies `prepare`; ADMM can then warm-start it."""

    reports_risk = False
    inverts = False
    """Whether its loss measures errors in the image, through the pseudo-inverse, and not in the measurement."""

    def __init__(self, steps: int, sigma: Level | None, threshold: float | None, seed: int) -> None:
        super().__init__(sigma, threshold, seed)
        require(isinstance(steps, int) and steps >= 1, f"steps must be a whole number from 1 up, not {steps!r}")
        self.steps = steps

    def prepare(self, y: Tensor, physics: ThresholdedPhysics) -> Fit:
        """Build the network, losses and keeper for one measurement."""
        raise NotImplementedError

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        fit, history = self.prepare(y, physics), []
        for step in fit.run(self.steps, every=20):
            risk = float(fit.loss) if self.reports_risk else torch.nan
            history += [(step, risk)] if self.reports_risk else []
            observer(Progress(step, self.steps, fit.kept(), risk))
        outcome = Outcome(fit.kept(), history=history, runner=fit.runner.name)
        if self.reports_risk and fit.keeper:
            outcome.risk = float(fit.keeper.loss)
        if outcome.risk < 0:
            outcome.risk = torch.nan
            outcome.warnings.append(
                f"the risk estimate was negative by step {fit.steps_done}, and is withheld: the network had begun to "
                "learn the noise, or the noise level is too high"
            )
        if fit.diverged:
            outcome.warnings.append(f"the fit diverged by step {fit.steps_done}; this is its best finite iterate")
        return outcome


class _Foreign(Method):
    takes_volumes = True

    def __init__(self, model: Callable[..., Tensor], seed: int) -> None:
        super().__init__(seed=seed)
        self.model = model

    @torch.no_grad()
    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        # It may rely on what only the operator's own class offers.
        own: Any = getattr(physics, "wrapped", physics)
        own.noise_model = physics.noise_model
        return Outcome(self.model(y, own).detach())


def as_method(model: Callable[..., Tensor], seed: int = 0) -> Method:
    """Give any Reconstructor the same preparation as ours. One of ours keeps its own seed."""
    return model if isinstance(model, Method) else _Foreign(model, seed)


def psnr(x: Tensor, truth: Tensor) -> float:
    """Over all channels with no border crop, after clipping ``x`` to 0–1. Complex images count by magnitude."""
    x, truth = (image.abs() if image.is_complex() else image for image in (x, truth))
    return float(PSNR()(x.clamp(0, 1).reshape(1, 1, -1), truth.to(x).reshape(1, 1, -1)))
