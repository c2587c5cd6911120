"""Defects of a sensor or a link: samples and lines that are sharper than anything the operator can make.

Each finder takes one problem, 2-D unless it says otherwise, and returns where they are.
A false alarm costs one sample of a blurred image.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.numerics.windows import cut, local_max
from gsure_plugins.physics import ThresholdedDownsampling
from gsure_plugins.problem.problem import UNKNOWN, Problem

_MOST_TESTED, _PLANES_SEEN = 20_000, 9
_LONE = 0.15  # of the range: how far an impulse stands from its neighbours
_SHARPER = 2  # times as prominent as a point source. That allows for a star half as wide as the kernel says.
_SEGMENT, _SAMPLES_A_SEGMENT, _THICKEST_LINE = 512, 64, 3


def impulses(problem: Problem) -> Tensor:
    """Salt and pepper. Fine detail and noise also leave lone samples, but not mostly at the very ends of the range."""
    y, known = problem.y, problem.states != UNKNOWN
    low, high = y.aminmax()
    found, padded = torch.zeros_like(known), _mirrored(y, 1)

    def lone(where: Tensor) -> tuple[Tensor, float, int]:
        """How far the lone ones among a sample of these stand out, how many each represents, and how many of 4×4
        parts of the image hold one."""
        stride = int(where.count_nonzero()) // _MOST_TESTED + 1
        tested = where[:, :, ::stride].nonzero() * where.new_tensor([1, 1, stride, 1], dtype=torch.long)
        around = _around(padded, tested, 1)
        middle = around.median(1).values
        height = (y[tested.unbind(1)] - middle).abs()
        even = ((around - middle[:, None]).abs() < height[:, None] / 4).sum(1) >= 7
        is_lone = even & (height > _LONE * (high - low)) & (middle > low) & (middle < high)
        return height[is_lone], stride, len((4 * tested[is_lone, 2:] // tested.new_tensor(y.shape[2:])).unique(dim=0))

    # Noise that was added in floats may reach beyond black and white.
    ends = [known & (y == value) for value in {float(low), float(high), 0.0, 1.0} if low <= value <= high]
    for candidates in ends:
        heights, weight, parts = lone(candidates)
        if len(heights) * weight < 8 + 5e-4 * y.numel() or parts < 6:  # fine lettering lies in few
            continue
        others, other_weight, _ = lone(known & ~torch.stack(ends).any(0))
        if len(heights) * weight > 3 * other_weight * (others > 0.7 * heights.median()).sum():
            # Where most neighbours have that value too, the image is clipped or painted over.
            solid = local_max(~local_max(~candidates, 1), 1)
            found |= candidates & ~solid & (F.avg_pool2d(candidates.float(), 5, 1, 2, count_include_pad=False) < 0.7)
    return found


def hot_pixels(problem: Problem) -> Tensor:
    """Samples that stand out of their neighbours' range, by more than the noise and than a point source would."""
    y, found = problem.y, torch.zeros_like(problem.y, dtype=torch.bool)
    tolerance = _SHARPER * max(_point_prominence(problem), 1.0)
    for _ in range(2 * (tolerance < 100)):  # the second round finds the weaker of a pair
        padded = _mirrored(y, 2)
        mean = (
            padded[..., 1:-3, 2:-2] + padded[..., 3:-1, 2:-2] + padded[..., 2:-2, 1:-3] + padded[..., 2:-2, 3:-1]
        ) / 4
        excess, least = (y - mean).abs_(), 4 * problem.noise.std(y.maximum(mean))
        positions = ((excess > least) & (excess == local_max(excess, 1))).nonzero()
        where = positions.unbind(1)
        beyond, spread = _prominence(y[where], _around(padded, positions, 2))
        positions = positions[beyond > torch.maximum(tolerance * spread, least[where])]
        if not len(positions):
            break
        found[positions.unbind(1)] = True
        y = torch.where(found, mean, y)
    return found


def hot_columns(problem: Problem) -> Tensor:
    """A camera's `hot_pixels` in a volume: they lie in most planes, and are sharper than a point in focus would be."""
    y, filter = problem.y, problem.physics.filter
    typical = y[:, :, :: math.ceil(y.shape[2] / _PLANES_SEEN)].median(2).values
    focus = filter[:, :, int(filter.amax((0, 1, 3, 4)).argmax())]
    physics = ThresholdedDownsampling((y.shape[1], *problem.physics.grid[1:]), focus, problem.physics.factor)
    return hot_pixels(replace(problem, y=typical, physics=physics))[:, :, None].expand_as(y)


def bad_lines(problem: Problem) -> Tensor:
    """Up to three rows or columns that stand out over most of a segment, with no blurred flank on either side."""
    y, filter, factor = problem.y[0], problem.physics.filter[0].cpu(), problem.physics.factor
    return (_bad_rows(y, filter.sum((0, 2)), factor) | _bad_rows(y.mT, filter.sum((0, 1)), factor).mT)[None]


def _bad_rows(y: Tensor, line_spread: Tensor, factor: int) -> Tensor:
    found = torch.zeros_like(y, dtype=torch.bool)
    line = F.pad(line_spread[int(line_spread.argmax()) % factor :: factor], (4, 4))
    tolerances = {}
    for thickness in range(1, _THICKEST_LINE + 1):
        height, flank = _ridges(line, thickness)
        if (ratio := float((height / (flank + 1e-6))[height > 0.01 * line.max()].sum())) < 30:
            tolerances[thickness] = 3 * max(ratio, 1.0)
    count = -(-y.shape[2] // _SEGMENT) if tolerances else 0
    for segment, marks in zip(y.tensor_split(count or 1, 2), found.tensor_split(count or 1, 2), strict=True):
        steps = segment[..., :: max(segment.shape[2] // _SAMPLES_A_SEGMENT, 1)].diff(dim=1)
        typical = steps.median(2).values
        # Neither the noise in a sample nor the chance in a median reaches this.
        least = 0.7 * steps.diff(dim=1).abs().flatten(1).median(1).values + 6 * typical.diff().abs().median(1).values
        # Nor do the edges of JPEG's blocks, a few levels high.
        least = least.maximum(4 * steps.abs().masked_fill(steps == 0, torch.inf).min())
        profile = F.pad(typical, (1, 0)).cumsum(1)
        for thickness, tolerance in tolerances.items():
            height, flank = _ridges(profile, thickness)
            is_bad = height > torch.maximum(tolerance * flank, least[:, None])
            for offset in range(2, thickness + 2):
                marks[:, offset : offset + is_bad.shape[1]] |= is_bad[..., None]
    return found


def _ridges(profile: Tensor, thickness: int) -> tuple[Tensor, Tensor]:
    """For each run of so many values: how far all stand beyond those on both sides, and the steeper flank beside."""
    runs = profile.unfold(-1, thickness + 4, 1)
    inner, sides = runs[..., 2:-2], runs[..., [1, -2]]
    height = torch.maximum(inner.amin(-1) - sides.amax(-1), sides.amin(-1) - inner.amax(-1))
    return height, (sides - runs[..., [0, -1]]).abs().amax(-1)


def _point_prominence(problem: Problem) -> float:
    """`_prominence` of a point source, as a ratio."""
    filter, factor = problem.physics.filter[0].cpu(), problem.physics.factor
    ratios = []
    for kernel in F.pad(filter, (2 * factor,) * 4):
        row, column = divmod(int(kernel.argmax()), kernel.shape[1])
        seen = kernel[row - 2 * factor :: factor, column - 2 * factor :: factor][:5, :5].flatten()
        beyond, spread = _prominence(seen[12], torch.cat([seen[:12], seen[13:]])[None])
        ratios.append(float(beyond / (spread + 1e-12)))
    return max(ratios)


def _prominence(values: Tensor, around: Tensor) -> tuple[Tensor, Tensor]:
    """How far each value lies beyond its neighbours' range, and that range. One neighbour at each end may be bad."""
    low, high = around.sort(1).values[:, [1, -2]].unbind(1)
    return torch.maximum(values - high, low - values), high - low


def _mirrored(y: Tensor, width: int) -> Tensor:
    return F.pad(y, (width,) * 4, "reflect")


def _around(padded: Tensor, positions: Tensor, radius: int) -> Tensor:
    """The neighbours of each sample, from an image that was padded by ``radius``."""
    side = 2 * radius + 1
    square = cut(padded[None], positions[:, 1:], (1, side, side)).reshape(len(positions), side**2)
    return torch.cat([square[:, : side**2 // 2], square[:, side**2 // 2 + 1 :]], 1)
