r"""Linear estimates $C A^\top (A C A^\top + \sigma^2)^{-1} y$ under the prior spectrum C = v / Laplacian."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from gsure_plugins.physics.base import ThresholdedPhysics, tensor_like
from gsure_plugins.physics.fourier import ThresholdedDownsampling, laplacian
from gsure_plugins.physics.tensors import fixed_probe

_MAX_ITERATIONS = 16
Bank = Callable[[Tensor], Tensor]


def wiener_bank(physics: ThresholdedPhysics, dampings: Sequence[float], y: Tensor) -> Bank:
    """A map from measurements like ``y`` to ``(B, len(dampings), C, H, W)`` estimates, one for each σ²/v."""
    if isinstance(physics, ThresholdedDownsampling):
        return _FourierBank(physics, dampings, 1 / laplacian(physics.grid, physics.filter.device))
    return _IterativeBank(physics, dampings, y)


def inverse_bank(physics: ThresholdedPhysics, dampings: Sequence[float]) -> Bank:
    """As `wiener_bank`, under the white prior C = v."""
    if isinstance(physics, ThresholdedDownsampling):
        return _FourierBank(physics, dampings, 1.0)
    return lambda y: torch.stack([physics.invert(y, 0.0, damping) for damping in dampings], 1)


class _FourierBank:
    def __init__(self, physics: ThresholdedDownsampling, dampings: Sequence[float], prior: Tensor | float) -> None:
        gram = physics.gram(prior)
        self.physics = physics
        self.gains = torch.stack([(prior / (gram + damping)).to(physics.filter.dtype) for damping in dampings], 1)

    def __call__(self, y: Tensor) -> Tensor:
        spectrum = self.physics.spectrum_of(y) * self.physics.transfer.conj()
        return irfft2(spectrum[:, None] * self.gains, s=self.physics.grid)


class _IterativeBank:
    """A fixed number of conjugate-gradient steps, preconditioned by the convolution nearest to AᵀA."""

    def __init__(self, physics: ThresholdedPhysics, dampings: Sequence[float], y: Tensor) -> None:
        self.physics, self.grid = physics, tuple(physics.img_size[1:])
        like = tensor_like(physics).to(y)
        probes = fixed_probe((8, *physics.img_size), like)
        power = (rfft2(physics.A_adjoint_A(probes)) * rfft2(probes).conj()).real.mean((0, 1)) / probes[0, 0].numel()
        roughness = laplacian(self.grid, y.device).to(y.dtype)
        # With less damping than this, a few steps could not carry the data into the operator's null space.
        boost = max(1.0, 0.05 * float(power.mean()) / dampings[len(dampings) // 2])
        self.penalty = boost * like.new_tensor(dampings)[:, None, None, None] * roughness
        self.preconditioner = 1 / (_smooth(power.clamp_min(0)) + self.penalty)
        # As few steps as bring the real measurement's estimates within 2% of where they end.
        self.iterations = _MAX_ITERATIONS
        final = self(y)
        for self.iterations in (1, 2, 3, 4, 6, 8, 12, _MAX_ITERATIONS):  # noqa: B020
            if (self(y) - final).norm() <= 0.02 * final.norm():
                break

    def __call__(self, y: Tensor) -> Tensor:
        def dot(a: Tensor, b: Tensor) -> Tensor:
            return (a * b).sum((2, 3, 4), keepdim=True) + 1e-30

        residual = self.physics.A_adjoint(y)[:, None].expand(-1, len(self.penalty), -1, -1, -1)
        x = direction = torch.zeros_like(residual)
        energy = y.new_ones(())
        for _ in range(self.iterations):
            step = irfft2(rfft2(residual) * self.preconditioner, s=self.grid)
            previous, energy = energy, dot(residual, step)
            direction = step + energy / previous * direction
            pull = self.physics.A_adjoint_A(direction.flatten(0, 1)).reshape(direction.shape)
            pull = pull + irfft2(rfft2(direction) * self.penalty, s=self.grid)
            length = energy / dot(direction, pull)
            x, residual = x + length * direction, residual - length * pull
        return x


def _smooth(spectrum: Tensor) -> Tensor:
    """Average each frequency with the rows next to it, which also keeps a noisy estimate away from zero."""
    return (2 * spectrum + spectrum.roll(1, 0) + spectrum.roll(-1, 0)) / 4 + 1e-4 * spectrum.mean()
