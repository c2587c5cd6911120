"""What was painted over a measurement: frames, scale bars, labels and no-data values.

A sensor's own plateau, where it clips, has a blurred rim. One that was painted has none.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from gsure_plugins.numerics.windows import local_max
from gsure_plugins.problem.problem import UNKNOWN, Problem

_FAR = 4  # times the range of all other samples
_STEP = 0.08  # of the range. A lower step at a rim does little harm.
_NOISY_STEP = 6  # times the median difference between neighbours
_CRISP = 0.1  # how much of that step may go on beyond the first sample. A Gaussian blur of 0.4 pixels gives 0.12.
_RINGING, _RINGING_REACH = 0.06, 8  # of JPEG, as a share of the range and in pixels
_MOST_COLOURS, _SHORTEST_RIM = 4, 8


def no_data(problem: Problem) -> Tensor:
    """Samples with a single value far outside the range of all others. One bright sample alone may be a star."""
    y, known = problem.y, problem.states != UNKNOWN
    found = torch.zeros_like(known)
    for sign, fewest in ((-1, 1), (1, 2)):
        # A few samples rule most images out.
        sample = (sign * y.flatten()[:: y.numel() // 5000 + 1])[(known & ~found).flatten()[:: y.numel() // 5000 + 1]]
        extreme = sign * (y.max() if sign > 0 else y.min())
        if _stands_apart(extreme, sample):
            values = (sign * y)[known & ~found]
            if (values == extreme).count_nonzero() >= fewest and _stands_apart(extreme, values):
                found |= known & (sign * y == extreme)
    return found


def padding(problem: Problem) -> Tensor:
    """Lines of zeros in a volume that has hardly another zero, as registration or a stopped scan leaves them."""
    empty = problem.y == 0
    lines = empty.all(-1, keepdim=True) | empty.all(-2, keepdim=True)
    strays, rest = (part.flatten(2).count_nonzero(2) for part in (empty & ~lines, ~empty))
    is_padded = strays < 1e-3 * rest
    return lines & is_padded[..., None, None, None]


def _stands_apart(extreme: Tensor, values: Tensor) -> bool:
    rest = values[values < extreme]
    return len(rest) >= 16 and bool(0 < _FAR * (rest.max() - rest.min()) < extreme - rest.max())


def overlays(problem: Problem) -> Tensor:
    """Areas of exactly one colour whose rim is crisp, in one 2-D problem."""
    y = problem.y[0].cpu().numpy()
    known, (low, high) = (problem.states[0] != UNKNOWN).all(0).cpu().numpy(), (y.min(), y.max())
    y, found = ((y - low) / (high - low or 1)).astype(np.float32), np.zeros(y.shape[1:], bool)
    # Among the many specks of clipped noise, some have a rim that looks crisp by chance.
    sample = y[:, :: y[0].size // 50_000 + 1]
    core, least = _kernel_core(problem), max(_STEP, _NOISY_STEP * float(np.median(np.abs(np.diff(sample)))))
    was_known = known
    for colour in _colours(y, known):
        plateau = (y == colour[:, None, None]).all(0) & known
        if plateau.sum() < _SHORTEST_RIM:
            continue
        found |= _crisp_parts(y, colour, plateau, known, least, 0)
        known = known & ~found
        if core is not None and (plateau := plateau & ~found).sum() >= _SHORTEST_RIM:
            # Smoothing and compression leave a rim of their own, which only a wider blur can be told from.
            near = (np.abs(y - colour[:, None, None]) < _RINGING).all(0) & _grown(plateau, _RINGING_REACH) & known
            # A blinding light has as steep a rim, but is no thinner than the kernel.
            lamps = ndimage.binary_erosion(plateau, core, mask=plateau) & (colour.max() == 1)
            found |= _grown(_crisp_parts(y, colour, near, known, least, 1, lamps), 1)
    return torch.from_numpy(found & was_known).to(problem.y.device).expand_as(problem.y)


def _colours(y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Black, white, and those that most often make a run of four equal pixels with a crisp step beside it."""
    runs = np.zeros_like(known)
    for image, marks in ((y, runs), (y.swapaxes(1, 2), runs.T)):
        same = (image[:, 1:] == image[:, :-1]).all(0)
        starts = same[:-2] & same[1:-1] & same[2:]
        for offset in range(4):
            marks[offset : len(starts) + offset] |= starts
    seen = []
    for inside, first, second in _rims(runs & known, known, 0):
        step, fall = (np.square(y[:, *a] - y[:, *b]).mean(0) for a, b in ((inside, first), (first, second)))
        seen.append(y[:, *inside].T[(step > _STEP**2) & (fall < step / 25)])
    colours, counts = np.unique(np.concatenate(seen), axis=0, return_counts=True)
    common = [index for index in np.argsort(-counts)[:_MOST_COLOURS] if counts[index] >= _SHORTEST_RIM]
    return np.unique(np.vstack([colours[common], np.zeros(len(y)), np.ones(len(y))]).astype(y.dtype), axis=0)


def _crisp_parts(
    y: np.ndarray,
    colour: np.ndarray,
    area: np.ndarray,
    known: np.ndarray,
    least: float,
    gap: int,
    spared: np.ndarray | None = None,
) -> np.ndarray:
    """The connected parts of ``area`` beyond which, after ``gap`` pixels, the image takes no notice of them."""
    labels, count = ndimage.label(area, np.ones((3, 3)))
    sums = np.zeros((5, count + 1))
    for inside, first, second in _rims(area, known, gap):
        step, fall = colour[:, None] - y[:, *first], y[:, *first] - y[:, *second]
        terms = np.ones_like(step), step**2, step * fall, fall**2, fall != 0
        sums += [np.bincount(labels[inside], term.mean(0), count + 1) for term in terms]
    length, steps, halo, falls, uneven = sums
    is_crisp = (steps > least**2 * length) & (np.abs(halo) < _CRISP * steps) & (falls < steps / 9)
    # Beside a drawing's plateau lies another one, and beside an overlay a picture.
    is_crisp &= (length >= _SHORTEST_RIM) & (uneven > 0.3 * length)
    if spared is not None and is_crisp.any():
        is_exact = (y[:, area] == colour[:, None]).all(0)
        is_crisp &= np.bincount(labels[area], is_exact - 0.5, count + 1) > 0
        is_crisp[labels[spared]] = False
    if not is_crisp.any():
        return np.zeros_like(area)
    for label, box in enumerate(ndimage.find_objects(labels * is_crisp[labels]), 1):
        touched = box and [
            (part.start < 2) + (part.stop > side - 2) for part, side in zip(box, area.shape, strict=True)
        ]
        if touched and sorted(touched) == [0, 2]:  # a thin one from border to border is a dead line
            is_crisp[label] = (labels[box] == label).sum() > 3.5 * max(labels[box].shape)
    return is_crisp[labels]


def _rims(area: np.ndarray, known: np.ndarray, gap: int) -> Iterator[list[Any]]:
    """In each direction: the indices of an area's last pixels, and of the next two beyond a ``gap``."""
    outside = ~area & known
    for axis in (0, 1):
        for sign in (1, -1):
            inner, outer = (np.moveaxis(mask, axis, 0)[::sign] for mask in (area, outside))
            length = max(len(inner) - gap - 2, 0)
            is_last = np.logical_and.reduce([inner[:length], *(outer[n : length + n] for n in range(1, gap + 3))])
            along, across = np.divmod(np.flatnonzero(is_last), inner.shape[1])
            places = (along + n if sign > 0 else len(inner) - 1 - along - n for n in (0, gap + 1, gap + 2))
            yield [(place, across)[:: 1 - 2 * axis] for place in places]


def _kernel_core(problem: Problem) -> np.ndarray | None:
    """Where the kernel has over half its peak. ``None`` unless its blur is far wider than a smoothed rim."""
    kernel = problem.physics.filter[0].mean(0).cpu().numpy()
    if problem.physics.factor > 1 or max(kernel.sum(axis).max() for axis in (0, 1)) > 0.35 * kernel.sum():
        return None
    core = kernel > kernel.max() / 2
    return core[ndimage.find_objects(core.astype(int))[0]]


def _grown(area: np.ndarray, radius: int) -> np.ndarray:
    return local_max(torch.from_numpy(area)[None, None], radius)[0, 0].numpy()
