"""Stars, beads and hot pixels. They are too rare and too bright for a network to learn, and would ring."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.windows import local_max
from gsure_plugins.physics import ThresholdedDownsampling
from gsure_plugins.problem.problem import AT_LEAST, EXACT, Problem, Undo

_BRIGHT = 20  # times the noise, and times the spread of the bulk of the image
_ITERATIONS = 40


def split_points(problem: Problem) -> tuple[Problem, Undo] | None:
    """Take any bright point sources out of one 2-D measurement. Undoing it puts them into the solution."""
    if problem.y.ndim != 4 or len(problem.y) > 1:
        return None
    y, points = _split(problem.y, problem.physics, problem.noise)
    if points is None:
        return None
    # What is left of a saturated source bounds nothing.
    states = problem.states.where(problem.states != AT_LEAST, EXACT)
    return replace(problem, y=y, states=states), lambda x: x.add_(points)


def _split(y: Tensor, physics: ThresholdedDownsampling, noise: SensorNoise) -> tuple[Tensor, Tensor | None]:
    """The measurement without its bright point sources, and their Richardson-Lucy image if it has any."""
    sample = y[0].flatten(1)[:, :: y[0, 0].numel() // 50_000 + 1]
    median, quartile = sample.quantile(y.new_tensor([0.5, 0.75]), 1)[..., None, None]
    least = _BRIGHT * torch.maximum(noise.std(median[None]), quartile - median)
    radius = max(physics.extent) // physics.factor // 2 + 1
    if (y.amax((2, 3), keepdim=True) - median <= least).all() or 4 * radius >= min(y.shape[2:]) or not least.all():
        return y, None
    background = local_max(-local_max(-y, 2 * radius), 2 * radius)
    background += (y - background).flatten(2).median(2).values[..., None, None]
    peaks = _isolated_peaks(y - background, least, radius)
    if not peaks.any():
        return y, None

    y, hot = _without_hot_pixels(y, peaks, background, physics)
    peaks &= hot == 0

    # The offset makes Gaussian noise weigh as shot noise would.
    enlarged = partial(F.interpolate, scale_factor=physics.factor)
    offset = 10 * least / _BRIGHT
    light = (y - background + offset).clamp_min_(0)
    points = enlarged(_support(y - background, peaks, radius).float()) * least
    sensitivity = physics.A_adjoint(torch.ones_like(y))
    for _ in range(_ITERATIONS):
        points *= (physics.A_adjoint(light / (physics.A(points).clamp_min_(0) + offset)) / sensitivity).clamp_min_(0)
    seen = physics.A(points)
    # What is left under a point is its shot noise and any error in the kernel, so it is turned down.
    return background + (y - seen - background) / (1 + (3 * seen / offset).square()).sqrt(), points + enlarged(hot)


def _isolated_peaks(excess: Tensor, least: Tensor, radius: int) -> Tensor:
    """Bright maxima that have faded at ``radius`` on every side, unlike a line or a resolved object."""
    peaks = (excess > least) & (excess == local_max(excess, 1))
    _, channels, rows, columns = (index[:, None] for index in peaks.nonzero(as_tuple=True))
    taps = torch.arange(-radius, radius + 1, device=excess.device)
    square = torch.cartesian_prod(taps, taps)
    down, across = square[square.abs().amax(1) == radius].T
    ring = excess[0, channels, (rows + down) % excess.shape[2], (columns + across) % excess.shape[3]]
    heights = excess[peaks]
    return peaks.masked_scatter(peaks, (ring.median(1).values < 0.05 * heights) & (ring.amax(1) < 0.5 * heights))


def _support(excess: Tensor, peaks: Tensor, radius: int) -> Tensor:
    """Where a source's light may lie. It takes in all above half the peak, or a small object would be squeezed."""
    heights = local_max(excess * peaks, radius)
    return local_max(peaks, max(radius // 2, 1)) | ((heights > 0) & (excess > heights / 2))


def _without_hot_pixels(
    y: Tensor, peaks: Tensor, background: Tensor, physics: ThresholdedDownsampling
) -> tuple[Tensor, Tensor]:
    """Replace the peaks that are far sharper than the kernel by their neighbours' mean, and return the difference."""

    def neighbours(image: Tensor) -> Tensor:
        return (F.avg_pool2d(F.pad(image, (1,) * 4, "circular"), 3, 1, divisor_override=1) - image) / 8

    star = F.pad(physics.filter, (physics.factor,) * 4)[..., :: physics.factor, :: physics.factor]
    spread = neighbours(star).amax((2, 3), keepdim=True) / star.amax((2, 3), keepdim=True)
    hot = peaks & (neighbours(y - background) < 0.2 * spread * (y - background))
    repaired = torch.where(hot, neighbours(y), y)
    return repaired, y - repaired
