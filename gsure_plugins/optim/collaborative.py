"""Polish a good estimate with a few ADMM steps under the prior that its own groups of similar patches define."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.physics import SensorNoise, ThresholdedPhysics
from gsure_plugins.physics.colour import dct_basis, from_opponent, to_opponent

_PATCH, _STRIDE = 6, 4
_GROUP, _REACH = 8, 5  # patches in a group, and how many pixels away they may lie
_STRENGTH, _PRIOR_WEIGHT, _BLEND = 16 / 255, 0.7, 0.55
_CHUNK = 2**18  # patch entries at a time, to stay in cache


@torch.no_grad()
def polish(estimate: Tensor, y: Tensor, physics: ThresholdedPhysics, sigma: float, iterations: int) -> Tensor:
    """Alternate data steps with Wiener shrinkage of groups, in which the last iterate supplies the signal's power.

    A network and a non-local filter make different errors, so the result is a blend of the two.
    """
    groups = _Groups(estimate, _GROUP, _REACH)
    noise, gamma = physics.noise_model, _STRENGTH**2 / (_PRIOR_WEIGHT * sigma**2)
    variance = estimate.new_full((len(groups.corners[0]), 1), _STRENGTH**2)
    if isinstance(noise, SensorNoise) and noise.signal_dependent:
        variance *= groups.at_references((noise.std(estimate) / sigma).square().mean(1))[:, None]
    x, dual = estimate, torch.zeros_like(estimate)
    for _ in range(iterations):
        dual += physics.prox_l2(x - dual, y, gamma)
        x = groups.shrink(dual, x, variance)
        dual -= x
    return x.lerp_(estimate, 1 - _BLEND)


class _Groups:
    """For each patch on a regular grid, the positions of the most similar ones near it. Borders wrap."""

    def __init__(self, image: Tensor, size: int, reach: int) -> None:
        self.height, self.width = image.shape[2:]
        self.corners = _match(image.mean(1)[0], size, reach)
        taps = torch.arange(_PATCH, device=image.device)
        self.offsets = (taps[:, None] * (self.width + _PATCH) + taps).flatten()
        basis = dct_basis(_PATCH, image.dtype, image.device)
        self.across_pixels, self.across_patches = torch.kron(basis, basis), dct_basis(size, image.dtype, image.device)
        # On the padded grid, each patch is a plain offset from its corner.
        self.corners = self.corners[0] % self.height * (self.width + _PATCH) + self.corners[1] % self.width
        starts = image.new_zeros((self.height + _PATCH) * (self.width + _PATCH))
        starts.index_add_(0, self.corners.flatten(), starts.new_ones(self.corners.numel()))
        starts = starts.view(1, 1, self.height + _PATCH, -1)
        self.coverage = self._folded(F.avg_pool2d(F.pad(starts, (_PATCH - 1, 0) * 2), _PATCH, 1, divisor_override=1))

    def at_references(self, image: Tensor) -> Tensor:
        return self._padded(image[None])[0, self.corners[0] + self.offsets[len(self.offsets) // 2]]

    def shrink(self, noisy: Tensor, pilot: Tensor, variance: Tensor) -> Tensor:
        noisy, pilot = self._padded(to_opponent(noisy)), self._padded(to_opponent(pilot))
        total = torch.zeros_like(noisy)
        count = _CHUNK // (len(self.corners) * _PATCH**2) // len(noisy) + 1
        for corners, level in zip(self.corners.split(count, 1), variance.split(count), strict=True):
            where = (corners[..., None] + self.offsets).view(1, -1).expand(len(noisy), -1)
            power = self._transformed(pilot.gather(1, where)).square_()
            power[:, 0, :, 0] += 1e3  # a group's mean is kept whatever its size
            shrunk = self._transformed(noisy.gather(1, where)).mul_(power).div_(power.add_(level))
            patches = (self.across_patches.T @ shrunk.flatten(2)).view(-1, _PATCH**2) @ self.across_pixels
            total.scatter_add_(1, where, patches.view(len(noisy), -1))
        return from_opponent(self._folded(total.view(1, len(noisy), self.height + _PATCH, -1)) / self.coverage)

    def _transformed(self, patches: Tensor) -> Tensor:
        spectra = (patches.view(-1, _PATCH**2) @ self.across_pixels.T).view(len(patches), len(self.corners), -1)
        return (self.across_patches @ spectra).unflatten(2, (-1, _PATCH**2))

    def _padded(self, image: Tensor) -> Tensor:
        return _wrapped(image[0], 0, _PATCH).flatten(1)

    def _folded(self, padded: Tensor) -> Tensor:
        padded[..., :_PATCH, :] += padded[..., self.height :, :].clone()
        padded[..., :_PATCH] += padded[..., self.width :].clone()
        return padded[..., : self.height, : self.width]


def _wrapped(image: Tensor, before: int, after: int) -> Tensor:
    for axis in (-2, -1):
        size = image.shape[axis]
        image = image.index_select(axis, torch.arange(-before, size + after, device=image.device) % size)
    return image


def _match(image: Tensor, size: int, reach: int) -> Tensor:
    """Rows and columns, ``(2, size, groups)``, of each reference patch's nearest neighbours, itself first."""
    height, width, span = *image.shape, 2 * reach + 1
    padded = _wrapped(image, reach, reach + _PATCH)
    band = max(2**22 // (span**2 * width) // _STRIDE, 4) * _STRIDE
    nearest = []
    for top in range(0, height, band):
        rows, columns = min(band, height - top) + _PATCH - 1, width + _PATCH - 1
        shifted = padded[top:].as_strided((rows, columns, span, span), (*padded.stride(), *padded.stride()))
        squares = (shifted - shifted[:, :, reach, None, reach, None]).contiguous().square_()
        distance = F.avg_pool2d(squares.flatten(2).permute(2, 0, 1)[None], _PATCH, _STRIDE)[0].permute(1, 2, 0)
        distance[..., span**2 // 2] = -1
        nearest.append(distance.topk(size, largest=False).indices)
    choice = torch.cat(nearest)
    rows_, columns_ = (torch.arange(0, n, _STRIDE, device=image.device) - reach for n in (height, width))
    corners = torch.stack([choice // span + rows_[:, None, None], choice % span + columns_[:, None]])
    return corners.flatten(1, 2).mT.contiguous()
