"""Judge a model's answer on the training sample, with no ground truth."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.loss.gsure import WIDE_STEP, ProjectedGSURELoss, Terms, estimate_with_error
from gsure_plugins.models.self_trained.refiner import Evidence, Refiner
from gsure_plugins.models.self_trained.training_sample import TrainingSample
from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.grids import laplacian, to_spectrum
from gsure_plugins.numerics.tensors import per_sample, seeded
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.physics.measured_noise import noise_spread
from gsure_plugins.problem.problem import EXACT

_FULL_TRUST = 0.7  # the share of its answer that the rehearsal's scene holds
_ERASED = 0.04  # of the kernel's largest gain
_BANDS, _FEWEST_IN_BAND = (6, 16), 60  # a kernel that erases little fills only wide bands
_EXCESS = 1.25  # times the noise. A right kernel and level leave less than the noise itself.


class Verdict(NamedTuple):
    """An answer ``x``, the ``share`` for `Refiner.nearer_the_data` that suits it best, and the ``risk`` with that.

    Attributes:
        error: Computes the risk's standard error, which only the last verdict needs.
    """

    x: Tensor
    share: float
    risk: float
    error: Callable[[], float]


@torch.no_grad()
def judge(model: Refiner, sample: TrainingSample, x: Tensor) -> Verdict:
    """By projected GSURE, in the first channel's unit. Each call on one sample has the same probe."""
    physics, revise = sample.physics, sample.revise
    ratio = sample.scale / sample.scale[:, :1]
    common = physics.with_noise(physics.noise_model.rescaled(0.0, 1 / ratio))
    with seeded(sample.seed + 1, x.device):
        y = sample.y if revise.is_idle else revise.completed(physics.A(x))
    nudged_answer: Tensor | None = None

    def finished(answer: Tensor, seen: Tensor, share: float) -> Tensor:
        return model.nearer_the_data(answer, seen, physics, share, Evidence.of(seen, revise)) * per_sample(
            ratio, answer
        )

    def terms(share: float) -> Terms:
        def answer(nudged: Tensor, _: ThresholdedPhysics) -> Tensor:
            nonlocal nudged_answer
            seen = nudged / per_sample(ratio, nudged) - y + sample.y
            nudged_answer = sample.restored_by(model, y=seen) if nudged_answer is None else nudged_answer
            return finished(nudged_answer, seen, share)

        with seeded(sample.seed, x.device):
            loss = ProjectedGSURELoss(step=WIDE_STEP)
            return loss.terms(y * per_sample(ratio, y), finished(x, sample.y, share), common, answer)

    def error() -> float:
        spread = partial(noise_spread, y=y * per_sample(ratio, y), physics=common, operator=common)
        return unit * estimate_with_error([first], spread)[1]

    # A margin adds nothing to the sum of errors, and must not dilute their mean.
    first, unit = terms(0.0), math.prod(y.shape[2:]) / math.prod(revise.problem.measured)
    plain = unit * float(first.value)
    # Most of a z-stack lies on its floor, which would keep only the bright half of an inverse's ripples.
    may_add = physics.inverts_quickly and (x.ndim == 4 or not physics.is_local)
    if not may_add or not (some := unit * float(terms(0.3).value)) < plain:
        return Verdict(x, 0.0, plain, error)
    # The risk is a parabola in the share.
    slope = (some - plain) / 0.3
    curvature = (unit * float(terms(1.0).value) - plain - slope) / 0.7
    share = min(0.15 - slope / (2 * curvature), 1.0) if curvature > 0 else 1.0
    return Verdict(x, share, plain + share * (slope + curvature * (share - 0.3)), error)


@torch.no_grad()
def rehearsed(model: Refiner, sample: TrainingSample) -> Tensor:
    """The model's answer, after setting its ``trust`` by a rehearsal if the operator is no convolution.

    The start may never have met such an operator, and the risk cannot see what it invents in the operator's gaps. So
    it restores a known scene, its own answer transposed, and keeps the share of its correction that serves best there.
    """
    model.trust, physics = 1.0, sample.physics
    x = sample.restored_by(model)
    if physics.is_local:
        return x
    linear = model.linear(sample.y, physics)
    scene = F.interpolate(linear.lerp(x, _FULL_TRUST).mT, x.shape[2:], mode="bilinear" if x.ndim == 4 else "trilinear")
    with seeded(sample.seed, x.device):
        y = physics.noise(physics.A(scene))
    guess = model.linear(y, physics)
    correction = model.average(y, physics, [0]) - guess
    best = float((correction * (scene - guess)).sum() / correction.square().sum().clamp_min(1e-30))
    model.trust = min(max(best / _FULL_TRUST, 0.0), 1.0)
    return linear.lerp(x, model.trust)


@torch.no_grad()
def excess_noise(x: Tensor, sample: TrainingSample, noise: SensorNoise) -> float:
    """How many times the noise the residual holds in the loudest band that a blur erases, or 1 if that is no more.

    No image explains what lies there. It is noise that the model lacks, or an error in the kernel, and either rings.
    A microscope erases even coarse detail, where any estimate leaves some light unexplained, so volumes are passed.
    """
    physics, exact = sample.physics, sample.revise.problem.states == EXACT
    if not physics.is_local or physics.factor > 1 or x.ndim > 4 or exact.float().mean() < 0.1:
        return 1.0
    erased = (physics.power < _ERASED**2 * physics.power.amax()).all(1)[0]
    if erased.count_nonzero() < _FEWEST_IN_BAND:
        return 1.0
    expected, grid = physics.A(x), physics.grid
    # Against a draw of the noise under the same gaps, whatever its spectrum and its change with brightness.
    with seeded(sample.seed, x.device):
        drawn = noise.draw(expected)
    found, usual = (
        to_spectrum(values * exact / noise.std(expected), grid).abs().square().mean((0, 1))[erased]
        for values in (sample.y - expected, drawn)
    )
    frequency, excess = laplacian(grid, x.device)[erased].sqrt() / 2.83, 0.0
    for count in _BANDS:
        counts, held, expected = (torch.bincount((frequency * count).long(), each) for each in (None, found, usual))
        # Chance adds to the ratio of two sums.
        ratios = (held / expected).sqrt() * (1 - 2 * counts**-0.5)
        excess = max(excess, float(ratios.masked_fill(counts < _FEWEST_IN_BAND, 0).max()))
    return excess * _EXCESS if excess > _EXCESS else 1.0
