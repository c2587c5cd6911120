"""Guess the unmeasured margin of a periodic measurement from its measured corner."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fft import irfft, irfft2, rfft, rfft2

from gsure_plugins.physics.fourier import ThresholdedDownsampling, laplacian
from gsure_plugins.physics.noise import typical_std


class Margin:
    """The conditional mean of the margin, if the image has the spectrum v / Laplacian.

    Args:
        measured: The top left corner of ``physics``' measurement.
        roughness: v, as a share of the variance of ``measured``.
    """

    def __init__(self, measured: Tensor, physics: ThresholdedDownsampling, roughness: float) -> None:
        self.height, self.width = measured.shape[2:]
        grid, variance = (physics.grid[0] // physics.factor, physics.grid[1] // physics.factor), float(measured.var())
        signal = roughness * variance * physics.gram(1 / laplacian(physics.grid, measured.device))
        signal = signal[0, :, : grid[0], : grid[1] // 2 + 1] / physics.power[0, :, :1, :1].mean().clamp_min(1e-12)
        noise = typical_std(measured, physics) ** 2 + 1e-7 * variance + 1e-30
        self.fillers = [_MarginFiller(1 / (channel + noise), grid, measured.shape[2:]) for channel in signal]

    def revise(self, y: Tensor, expected: Tensor) -> Tensor:
        """Keep the measured corner of ``y``, and make the rest agree with the noise-free measurement ``expected``."""
        return expected + self.extend(y - expected)

    def extend(self, y: Tensor) -> Tensor:
        """Keep the measured corner of ``y``, and fill in the rest."""
        channels = enumerate(y[0, :, : self.height, : self.width])
        return torch.stack([self.fillers[index % len(self.fillers)](channel) for index, channel in channels])[None]


class _MarginFiller:
    """Minimise a stationary Gaussian's energy over the margin, by conjugate gradients in float64.

    The margin is a horizontal and a vertical strip. Each alone is solved exactly, which leaves only their
    crossing to iterate on.
    """

    def __init__(self, precision: Tensor, grid: tuple[int, int], known: tuple[int, ...]) -> None:
        self.precision, self.grid, (self.height, self.width) = precision, grid, known
        stencil = irfft2(precision, s=grid)
        self.solve_rows = _strip_solver(stencil, grid[0] - self.height)
        self.solve_columns = _strip_solver(stencil.T, grid[1] - self.width)

    def __call__(self, known: Tensor) -> Tensor:
        mean = known.double().mean()
        filled = F.pad(known.double() - mean, (0, self.grid[1] - self.width, 0, self.grid[0] - self.height))
        residual = self._pull(filled).neg_()
        direction = self._precondition(residual)
        energy = torch.vdot(residual.flatten(), direction.flatten())
        for _ in range(500):
            if energy < 0.1:  # in units of one sample's noise variance
                break
            pull = self._pull(direction)
            length = float(energy / torch.vdot(direction.flatten(), pull.flatten()))
            filled.add_(direction, alpha=length)
            step = self._precondition(residual.sub_(pull, alpha=length))
            previous, energy = energy, torch.vdot(residual.flatten(), step.flatten())
            direction = step.add_(direction, alpha=float(energy / previous))
        return (filled + mean).to(known.dtype)

    def _pull(self, image: Tensor) -> Tensor:
        pull = irfft2(rfft2(image).mul_(self.precision), s=self.grid)
        pull[: self.height, : self.width] = 0
        return pull

    def _precondition(self, residual: Tensor) -> Tensor:
        step = torch.zeros_like(residual)
        step[self.height :] = self.solve_rows(residual[self.height :])
        step[:, self.width :] += self.solve_columns(residual[:, self.width :].T).T
        return step


def _strip_solver(stencil: Tensor, rows: int) -> Callable[[Tensor], Tensor]:
    """Invert the stencil on a strip of full width, where it is one small Toeplitz system for each frequency."""
    lags = torch.arange(rows, device=stencil.device)
    spectra = rfft(stencil[torch.arange(1 - rows, rows, device=stencil.device)]).T
    inverse = torch.linalg.inv(spectra[:, lags[:, None] - lags + rows - 1])
    return lambda strip: irfft((inverse @ rfft(strip).T[..., None])[..., 0].T, n=stencil.shape[1])
