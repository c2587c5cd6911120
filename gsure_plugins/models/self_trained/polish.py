"""Polish a good estimate with a few ADMM steps under the prior that its own groups of similar patches define."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.numerics.colour import from_opponent, to_opponent
from gsure_plugins.physics import SensorNoise, ThresholdedPhysics
from gsure_plugins.problem.samples import Reviser

_PATCH = 6
_GROUP, _REACH = 28, 14  # patches in a group, and how many pixels away they may lie
_STRENGTH, _STRENGTH_EXPONENT = 0.11, 0.2  # the filter's noise level is a σ^b
_PRIOR_WEIGHT, _RIDGE, _RELAXATION, _BLEND = 0.9, 0.85, 1.4, 0.68
_NOISE_FLATNESS = 0.6
_CHUNK, _GPU_CHUNK = 2**18, 2**25  # patch entries at a time, to stay in cache or to launch few kernels


@torch.no_grad()
def polish(
    estimate: Tensor,
    y: Tensor,
    physics: ThresholdedPhysics,
    typical: SensorNoise,
    iterations: int,
    reviser: Reviser | None = None,
    floor: Tensor | None = None,
) -> Tensor:
    """Alternate data steps with a `GroupFilter` whose pilot is the estimate.

    A network and a non-local filter make different errors, so the result is a blend of the two. ``typical`` is the
    stationary average of the operator's noise. The ``reviser`` knows which samples are not exact, and no pixel ends
    below ``floor``.
    """
    noise, strength = physics.noise_model, _STRENGTH * float(typical.sigma.square().mean()) ** (_STRENGTH_EXPONENT / 2)
    variance = torch.full_like(estimate[:, :1], strength**2)
    if noise.signal_dependent:
        variance *= (noise.std(estimate) / typical.std(estimate)).square().mean(1)
    denoise = GroupFilter(estimate, _RIDGE * variance)
    # One set of weights filters all of a patch's frequencies, so it meets correlated noise at nearly its peak.
    invert = physics.damped_inverse([strength**2 / _PRIOR_WEIGHT], typical.flattened(_NOISE_FLATNESS))
    x, dual = estimate, torch.zeros_like(estimate)
    for _ in range(iterations):
        start = x - dual
        expected = physics.A(start)
        residual = y - expected if reviser is None else reviser.unexplained(y, expected)
        dual += x.lerp(start + invert(residual)[:, 0], _RELAXATION)
        x = denoise(dual) if floor is None else denoise(dual).maximum(floor)
        dual -= x
    return x.lerp_(estimate, 1 - _BLEND)


class GroupFilter:
    r"""A linear denoiser that mixes each group of similar patches with weights learnt on a pilot image.

    For the group's $K$ centred pilot patches $P$ in one colour, the weights minimise
    $\|\Theta P - P\|^2 + K v \|\Theta\|^2$. The noisy patches keep their mean. Borders wrap.

    Args:
        pilot: A ``(1, C, H, W)`` estimate of the clean image.
        variance: The noise's variance $v$, ``(1, 1, H, W)``.
        size: $K$.
        reach: How far from a group's first patch the others may lie.
    """

    def __init__(self, pilot: Tensor, variance: Tensor, size: int = _GROUP, reach: int = _REACH) -> None:
        _, channels, self.height, self.width = pilot.shape
        rows, columns = _match(pilot.mean(1)[0], size, reach)
        # On the padded grid, each patch is a plain offset from its corner.
        corners = rows % self.height * (self.width + _PATCH) + columns % self.width
        taps = torch.arange(_PATCH, device=pilot.device)
        self.offsets = (taps[:, None] * (self.width + _PATCH) + taps).flatten()
        self.chunks = corners.split((_GPU_CHUNK if pilot.is_cuda else _CHUNK) // (channels * size * _PATCH**2) + 1)
        colours, variance = self._padded(to_opponent(pilot)), self._padded(variance)[0]
        identity = torch.eye(size, dtype=pilot.dtype, device=pilot.device)
        self.mixers = []
        for chunk in self.chunks:
            patches = self._cut(colours, chunk)
            patches -= patches.mean(2, keepdim=True)
            ridge = size * variance[chunk[:, :1, None] + self.offsets].mean(2, keepdim=True)
            # Beside a very bright detail, float32 would lose a smaller ridge.
            patches *= ridge.clamp_min(1e-6 * patches.square().sum((2, 3), keepdim=True)).rsqrt()
            inverse = torch.linalg.inv_ex(patches @ patches.mT + identity).inverse
            self.mixers.append(identity + 1 / size - inverse)
        starts = torch.bincount(corners.flatten(), minlength=colours.shape[1]).to(pilot.dtype)
        starts = F.pad(starts.view(1, 1, self.height + _PATCH, -1), (_PATCH - 1, 0) * 2)
        self.coverage = self._folded(F.avg_pool2d(starts, _PATCH, 1, divisor_override=1))

    def __call__(self, noisy: Tensor) -> Tensor:
        colours = self._padded(to_opponent(noisy))
        total = torch.zeros_like(colours)
        for chunk, mixer in zip(self.chunks, self.mixers, strict=True):
            total.scatter_add_(1, self._where(total, chunk), (mixer @ self._cut(colours, chunk)).flatten(1))
        return from_opponent(self._folded(total.view(1, len(total), self.height + _PATCH, -1)) / self.coverage)

    def _where(self, padded: Tensor, corners: Tensor) -> Tensor:
        return (corners[..., None] + self.offsets).view(1, -1).expand(len(padded), -1)

    def _cut(self, padded: Tensor, corners: Tensor) -> Tensor:
        return padded.gather(1, self._where(padded, corners)).view(len(padded), *corners.shape, -1)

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


def _match(image: Tensor, size: int, reach: int) -> tuple[Tensor, Tensor]:
    """Rows and columns, each ``(groups, size)``, of the patches most like each cell of a grid, itself first."""
    span, side = 2 * reach + 1, 2 * reach + _PATCH
    padded = _wrapped(image, reach, reach + _PATCH - 1)
    nearest = []
    strips = padded.unfold(0, side, _PATCH).unfold(1, side, _PATCH)
    for strip in strips.split(_GPU_CHUNK // strips[0].numel() + 1 if image.is_cuda else 1):
        windows = strip.flatten(0, 1)
        # |a - b|² = |a|² - 2 a·b + a constant, as convolutions of each window alone. Centring keeps it accurate.
        windows = windows - windows[:, reach, None, reach, None]
        cells = windows[:, None, reach:-reach, reach:-reach]
        windows = windows[None].contiguous(memory_format=torch.channels_last)
        distance = F.conv2d(windows.square(), torch.ones_like(cells), groups=len(cells))
        distance = distance.sub_(F.conv2d(windows, cells, groups=len(cells)), alpha=2)[0].flatten(1).contiguous()
        distance[:, span**2 // 2] = -torch.inf
        nearest.append(distance.topk(size, largest=False).indices)
    choice = torch.cat(nearest).unflatten(0, strips.shape[:2])
    rows, columns = (torch.arange(0, n, _PATCH, device=image.device) - reach for n in image.shape)
    return (choice // span + rows[:, None, None]).flatten(0, 1), (choice % span + columns[:, None]).flatten(0, 1)
