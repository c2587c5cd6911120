"""Whatever else is too sharp for the blur: smoothed lettering, cosmic rays, clusters of hot pixels, scratches.

A blur ties each sample to its neighbours. One that they predict worse than they would a star is not of the scene.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, signal
from torch import Tensor

from gsure_plugins.numerics.windows import cut, local_max
from gsure_plugins.problem.problem import AT_LEAST, UNKNOWN, Problem

_REACH, _MARGIN = 4, 2
_NOISE = 0.01  # against a white scene's contrast. It keeps the predictor from amplifying noise.
_BEYOND_CHANCE, _BEYOND_A_STAR = 6, 1.5
_LEAST_SHARE, _LEAST_CONTRAST = 0.2, 0.1  # of the range nearby, and that range's of the image's
_LARGEST_SHARE, _MOST = 0.1, 500_000  # of suspect samples. With more, it is the kernel that is wrong.
_HARD_EDGED = 0.1  # the leak of a defocus or a shake is larger, and that of a Gaussian smaller


def unexplained(problem: Problem) -> Tensor:
    """Those samples of one 2-D problem, and their neighbours."""
    y, kernels = problem.y, problem.physics.filter[0].cpu().double().numpy()
    sure = suspect = torch.zeros_like(y[:, :1], dtype=torch.bool)
    if problem.physics.factor > 1 or kernels[0].size == 1:
        return sure.expand_as(y)
    is_hard_edged = max(_predictor(kernel, 1)[1] for kernel in kernels) > _HARD_EDGED
    # Under such a kernel, the errors of neighbours that are bad together can cancel.
    for size in (1, 2) if is_hard_edged else (1,):
        more_sure, more_suspect = _mispredicted(problem, [_predictor(kernel, size) for kernel in kernels])
        sure, suspect = sure | more_sure, suspect | more_suspect
    if not sure.any():
        return sure.expand_as(y)
    spared = local_max(_lamps(problem, 0.5 if is_hard_edged else 0.1), _REACH)
    seeds, area = ((local_max(where & ~spared, _MARGIN))[0, 0].cpu().numpy() for where in (sure, suspect))
    return torch.from_numpy(ndimage.binary_propagation(seeds, mask=area)).to(y.device) & (problem.states != UNKNOWN)


def _mispredicted(problem: Problem, predictors: list[tuple[np.ndarray, float]]) -> tuple[Tensor, Tensor]:
    """The pixels whose error is beyond any scene's, and those whose error is only beyond the noise."""
    y, (filters, leaks) = problem.y, zip(*predictors, strict=True)
    sure, share = torch.zeros_like(y[:, :1], dtype=torch.bool), max(_BEYOND_A_STAR * max(leaks), _LEAST_SHARE)
    weight = torch.from_numpy(np.stack(filters)).float().to(y.device).expand(y.shape[1], -1, -1)[:, None]
    padded = F.pad((y - y[..., :1, :1]).float(), (_REACH,) * 4, "reflect").contiguous(memory_format=torch.channels_last)
    error = F.conv2d(padded, weight, groups=y.shape[1]).abs_()
    darkest, brightest = y.flatten()[:: y.numel() // 50_000 + 1].quantile(y.new_tensor([0.01, 0.99]))
    noise = problem.noise.std(local_max(y, 2) if problem.noise.signal_dependent else y)
    least = _BEYOND_CHANCE * weight.flatten(1).norm(dim=1)[:, None, None] * noise
    suspect = (error > least.clamp_min_(share * _LEAST_CONTRAST * (brightest - darkest))) & (problem.states != UNKNOWN)
    if share > 0.9 or not 0 < suspect.count_nonzero() <= min(_LARGEST_SHARE * y.numel(), _MOST):
        return sure, sure
    positions = suspect.nonzero()
    around = cut(padded[None], positions[:, 1:], (1, 2 * _REACH + 1, 2 * _REACH + 1)).flatten(1)
    # A mirrored border puts kinks into a slanted blur.
    is_mirrored = ((positions[:, 2:] < _REACH) | (positions[:, 2:] >= positions.new_tensor(y.shape[2:]) - _REACH)).any(
        1
    )
    positions = positions[error[positions.unbind(1)] > share * (1 + is_mirrored) * (around.amax(1) - around.amin(1))]
    sure[0, 0, positions[:, 2], positions[:, 3]] = True
    return sure, suspect.any(1, keepdim=True)


def _lamps(problem: Problem, level: float) -> Tensor:
    """Saturated areas made of the kernel's shape down to this share of its peak. Their rim may be as steep as any."""
    kernel = problem.physics.filter[0].mean(0).cpu().numpy()
    footprint, saturated = kernel > level * kernel.max(), (problem.states[0] == AT_LEAST).any(0).cpu().numpy()
    centres = ndimage.binary_erosion(saturated, footprint, border_value=1, mask=saturated) & saturated
    covered, labels = ndimage.binary_dilation(centres, footprint, mask=saturated), ndimage.label(saturated)[0]
    is_lamp = np.bincount(labels[saturated], covered[saturated] - 0.85, 1) > 0
    for label, box in enumerate(ndimage.find_objects(labels * is_lamp[labels]), 1):
        sides = [part.stop - part.start for part in box or ()]
        if sides and max(sides) > max(4 * min(sides), 2 * max(problem.physics.extent)):  # a scale bar
            is_lamp[label] = False
    return torch.from_numpy(is_lamp[labels])[None, None].to(problem.y.device)


def _predictor(kernel: np.ndarray, size: int) -> tuple[np.ndarray, float]:
    """The filter that best measures what was added to a square of ``size``, and its leak: its answer to a star."""
    side = 2 * _REACH + 1
    overlap = np.pad(signal.correlate(kernel, kernel), side)
    taps = np.indices((side, side)).reshape(2, -1)
    rows, columns = taps[:, :, None] - taps[:, None] + np.array(overlap.shape)[:, None, None] // 2
    square = ((taps >= _REACH) & (taps < _REACH + size)).all(0)
    weights = np.linalg.solve(overlap[rows, columns] + _NOISE**2 * np.eye(side**2), square)
    weights = (weights / weights[square].sum()).reshape(side, side)
    weights -= weights.mean()
    return weights, float(np.abs(signal.correlate(kernel, weights)).max() / kernel.max())
