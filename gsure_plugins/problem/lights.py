"""Stars, beads and blinding lights. They are too rare and too bright for a network to learn, and would ring."""

import itertools
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from scipy.fft import next_fast_len
from torch import Tensor

from gsure_plugins.numerics.grids import corner
from gsure_plugins.numerics.windows import local_max
from gsure_plugins.physics import ThresholdedDownsampling
from gsure_plugins.problem.problem import AT_LEAST, UNKNOWN, Problem, Undo
from gsure_plugins.problem.unknown import patched

_SPARSE = 8  # how far the brightest sample lies above the median, against the upper quartile
_BRIGHT = 20  # times the noise, and times the variation of the background
_PEAKS = 12
_ITERATIONS, _PLAIN_ITERATIONS, _BLOCK = 80, 2, 384
# The weight of total variation, which keeps a resolved spot from breaking into spikes: the least, and the weight for
# each unit of the spot's noise against its height.
_FLATNESS, _FLATNESS_FOR_NOISE = 0.0035, 0.1


def split_lights(problem: Problem) -> tuple[Problem, Undo] | None:
    """Deconvolve the lights of one 2-D measurement apart, and take them out. Undoing it puts them into the solution."""
    y, physics = problem.y, problem.physics
    radius = max(physics.extent) // physics.factor // 2 + 1
    if 4 * radius >= min(y.shape[2:]):
        return None
    (median, spread), blinding = _bulk(y), _blinding(problem)
    noise = problem.noise.std(median)
    is_sparse = y.amax((2, 3), keepdim=True) - median > torch.maximum(_SPARSE * spread, _BRIGHT * noise)
    if not noise.maximum(spread).all() or not (is_sparse.any() or blinding.any()):
        return None

    background, bright, offset = y, torch.zeros_like(blinding), 10 * noise.maximum(spread / 10)
    if is_sparse.any():
        opened = local_max(-local_max(-y, 2 * radius), 2 * radius)
        opened += 2 * problem.noise.std(opened)  # the lowest of many samples lies below their mean
        dark, variation = _bulk(opened)
        # Detail on a bright body is part of that body.
        least = torch.maximum(_BRIGHT * variation.maximum(offset / 10), opened - dark)
        is_starry = is_sparse & _brightest_are_points(y - opened, least, radius)
        background, bright = torch.where(is_starry, opened, y), is_starry & (y - opened > least)
    if blinding.any():
        glare = local_max(blinding, min(radius, 3))
        background = torch.where(glare, patched(y.minimum(background), glare), background)
    elif not bright.any():
        return None

    fitted = _richardson_lucy(problem, y - background, offset, local_max(bright, radius), blinding)
    unexplained = y - background - _measured(fitted, physics)
    lights = fitted.mul_(
        _compact(fitted, bright, radius * physics.factor) | _enlarged(local_max(blinding, radius), fitted)
    )
    if not lights.any():
        return None
    seen = _measured(lights, physics)
    # What is left under a light is its shot noise and any error in the kernel, so it is turned down.
    rest = y - seen - unexplained * (1 - (1 + (3 * seen / offset).square()).rsqrt())
    lost = blinding | ((local_max(blinding, radius) | (problem.states == AT_LEAST)) & (seen > offset))
    states = problem.states.masked_fill(lost, UNKNOWN)
    return replace(problem, y=patched(rest, states == UNKNOWN), states=states), lambda x: x.add_(lights)


def _bulk(y: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's median, and how far its upper quartile lies above that."""
    sample = y.flatten(2)[..., :: y[0, 0].numel() // 50_000 + 1]
    median, quartile = sample.quantile(y.new_tensor([0.5, 0.75]), 2)[..., None, None]
    return median, quartile - median


def _brightest_are_points(excess: Tensor, least: Tensor, radius: int) -> Tensor:
    """For each channel: whether most of its highest peaks have faded at ``radius``, unlike a line or a body."""
    peaks = (excess > least) & (excess == local_max(excess, radius // 2 + 1))
    heights, places = (excess * peaks).flatten(2)[0].topk(_PEAKS)
    taps = torch.arange(-radius, radius + 1, device=excess.device)
    square, (rows, columns) = torch.cartesian_prod(taps, taps), excess.shape[2:]
    down, across = square[square.abs().amax(1) == radius].T
    ring = (places[..., None] // columns + down).clamp(0, rows - 1) * columns
    ring = ring + (places[..., None] % columns + across).clamp(0, columns - 1)
    middle, upper = (
        excess.flatten(2)[0].gather(1, ring.flatten(1)).view_as(ring).quantile(excess.new_tensor([0.5, 0.9]), 2)
    )
    is_point = (middle < 0.1 * heights) & (upper < 0.4 * heights)
    return (2 * (heights * is_point).sum(1) > heights.sum(1)).view(1, -1, 1, 1)


def _compact(fitted: Tensor, bright: Tensor, radius: int) -> Tensor:
    """Around the objects that have come out as small, filled spots, unlike a line, a letter or a body."""
    bright = _enlarged(bright, fitted)
    objects = (bright & (fitted > 0.45 * local_max(fitted, 2))).cpu().numpy()
    within_a_plane = np.pad(ndimage.generate_binary_structure(2, 1)[None, None], ((1, 1), (1, 1), (0, 0), (0, 0)))
    labels, _ = ndimage.label(objects & (fitted > 0.02 * local_max(fitted, radius)).cpu().numpy(), within_a_plane)
    sides = np.array([[0, 0], *([part.stop - part.start for part in box[2:]] for box in ndimage.find_objects(labels))])
    is_spot = (sides.max(1) <= radius + 2) & (np.bincount(labels.ravel()) >= 0.4 * sides.prod(1))
    spots, others = (torch.from_numpy(kind[labels] & (labels > 0)).to(fitted.device) for kind in (is_spot, ~is_spot))
    return spots | (local_max(spots, 2) & ~local_max(others, 1))


def _enlarged(where: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(where.byte(), like.shape[2:]).bool()


def _measured(x: Tensor, physics: ThresholdedDownsampling) -> Tensor:
    """``A x`` in float64, with no light beyond the borders."""
    factor = physics.factor
    grid = [next_fast_len(n + max(physics.extent) // factor + 4, real=True) * factor for n in physics.measured_grid]
    margin, wider = (0, grid[1] - x.shape[3], 0, grid[0] - x.shape[2]), physics.on_grid(*grid).double()
    return wider.A(F.pad(x.double(), margin))[corner(physics.measured_grid)].to(x.dtype)


def _blinding(problem: Problem) -> Tensor:
    """Saturated areas with a step at their rim that no scene within the measurement's range could make."""
    y, physics, saturated = problem.y, problem.physics, problem.states == AT_LEAST
    steep = torch.zeros_like(saturated)
    if not saturated.any():
        return steep
    kernel, (low, high) = F.pad(physics.filter, (physics.factor,) * 4), y.aminmax()
    for axis in (2, 3):
        steepest = (kernel - kernel.roll(physics.factor, axis)).abs().sum((2, 3), keepdim=True) / 2
        least = 1.1 * steepest / physics.flat_response(y) * (high - low) + 6 * problem.noise.std(
            y[..., :1, :1] * 0 + high
        )
        step, length = y.diff(dim=axis), y.shape[axis] - 1
        steep.narrow(axis, 0, length).logical_or_(step < -least)
        steep.narrow(axis, 1, length).logical_or_(step > least)
    if not (steep := steep & saturated).any():
        return steep
    planes = zip(steep[0].cpu().numpy(), saturated[0].cpu().numpy(), strict=True)
    areas = [torch.from_numpy(ndimage.binary_propagation(seeds, [[1] * 3] * 3, area)) for seeds, area in planes]
    return torch.stack(areas)[None].to(y.device)


def _richardson_lucy(problem: Problem, excess: Tensor, offset: Tensor, points: Tensor, blinding: Tensor) -> Tensor:
    """The light near ``points`` and under ``blinding`` areas that explains ``excess``, block by block."""
    physics, factor = problem.physics, problem.physics.factor
    halo = max(physics.extent) // factor + 4
    lights = excess.new_zeros(1, *physics.img_size)
    dtype = torch.float64 if (excess / offset).max() > 1e4 else excess.dtype
    noise, height = (local_max(part, halo // 2) for part in (problem.noise.std(problem.y), excess))
    flatness = (_FLATNESS_FOR_NOISE * noise / height.maximum(noise)).nan_to_num_().clamp_min_(_FLATNESS)
    for start in itertools.product(*(range(0, n, _BLOCK) for n in excess.shape[2:])):
        first = [max(n - 2 * halo, 0) for n in start]
        block = corner([n - low + _BLOCK + 2 * halo for n, low in zip(start, first, strict=True)], first)
        if not (points[block] | blinding[block]).any():
            continue
        size = excess[block].shape[2:]
        grid = [next_fast_len(n + halo, real=True) for n in size]
        margin = (0, grid[1] - size[1], 0, grid[0] - size[0])
        local = physics.on_grid(*(n * factor for n in grid)).to(dtype)
        sources, glare = (F.pad(where[block], margin).to(dtype) for where in (points, blinding))
        # A blinding light lies where most of its image is saturated.
        support = (F.interpolate(sources, scale_factor=factor) > 0) | (local.A_adjoint(glare) * factor**2 > 0.6)
        light, states = F.pad(excess[block].to(dtype), margin), F.pad(problem.states[block], margin, value=UNKNOWN)
        fitted = _fitted(local, light, states, offset.to(dtype), support, F.pad(flatness[block], margin))
        own = lights[corner([_BLOCK * factor] * 2, [n * factor for n in start])]
        own.copy_(fitted[corner(own.shape[2:], [(n - low) * factor for n, low in zip(start, first, strict=True)])])
    return lights


def _fitted(
    physics: ThresholdedDownsampling, light: Tensor, states: Tensor, offset: Tensor, support: Tensor, flatness: Tensor
) -> Tensor:
    """Richardson-Lucy with momentum. A saturated sample pulls only while the fit is below it."""
    light, is_bound, known = (light + offset).clamp_min_(0), states == AT_LEAST, states != UNKNOWN
    x = ahead = support * physics.A_adjoint(light).clamp_min(0) * physics.factor**2
    sensitivity, flatness = None, F.interpolate(flatness, x.shape[2:])
    for iteration in range(_ITERATIONS):
        expected = physics.A(ahead).clamp_min_(0) + offset
        pulls = known & ~(is_bound & (expected > light))
        weights = pulls + 0.02 * (~pulls).to(light.dtype)
        if sensitivity is None or is_bound.any():
            sensitivity = physics.A_adjoint(weights).clamp_min_(1e-3 / physics.factor**2)
        ratio = (physics.A_adjoint(torch.where(pulls, light / expected, weights)) / sensitivity).clamp_(0.05, 20)
        if iteration >= _ITERATIONS - _PLAIN_ITERATIONS:  # these give back the flux that total variation took
            x = ahead = ahead * ratio
            continue
        previous, x = x, ahead * ratio / (1 + flatness * _variation_gradient(ahead, offset))
        ahead = x * (x / previous).nan_to_num_(1.0).clamp_(0.3, 3).pow_(iteration / (iteration + 3))
    return x


def _variation_gradient(x: Tensor, offset: Tensor) -> Tensor:
    down, across = (x.roll(-1, axis) - x for axis in (2, 3))
    size = (down.square() + across.square() + (offset + 0.05 * x).square()).sqrt()
    down, across = down / size, across / size
    return down.roll(1, 2) - down + across.roll(1, 3) - across
