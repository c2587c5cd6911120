"""The singular value decomposition under deepinv's names, as its DDRM asks for it."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from gsure_plugins.numerics.grids import Grid, corner, every, from_spectrum, spatial_axes, to_spectrum


class Mask:
    """deepinv reads ``physics.mask`` in two senses, which coincide only for operators that leave samples out.

    DDRM takes ``mask.abs()`` for the singular values. The splitting losses take ``split * mask`` and ``mask - split``
    for sets of samples, and here every sample is measured. A tensor would silently mislead one of the two.
    """

    dtype = torch.bool

    def __init__(self, singular_values: Callable[[], Tensor]) -> None:
        self.abs = singular_values

    def __rmul__(self, split: Tensor) -> Tensor:
        return split

    def __sub__(self, split: Tensor) -> Tensor:
        return 1.0 - split


class FourierFactors:
    r"""Real factors $A = U S V^\top$ of a convolution and decimation, whose coefficients have the image's shape.

    The image splits into ``factor ** axes`` interleaved coarse images, and A sums a convolution of each. At every
    frequency, one reflection gathers what that sum sees into the first of them. The others span the null space.

    Args:
        kernel: Laid on the sharp grid, with its centre at the origin.
    """

    def __init__(self, kernel: Tensor, factor: int, img_size: tuple[int, ...]) -> None:
        self.img_size, self.factor, self.sharp = img_size, factor, tuple(kernel.shape[2:])
        self.grid: Grid = tuple(n // factor for n in self.sharp)
        self.offsets = list(itertools.product(range(factor), repeat=len(self.grid)))
        shifted = [kernel.double().roll(offset, spatial_axes(kernel)) for offset in self.offsets]
        seen = to_spectrum(torch.stack(shifted)[every(factor, self.grid)], self.grid).conj()
        # The phase of mere rounding would not be that of a real filter.
        seen = seen * (seen.abs() > 1e-10 * seen.abs().max())
        length = torch.linalg.vector_norm(seen, dim=0)
        phase, normal = torch.where(seen[0] == 0, 1, seen[0].sgn()), seen / length.clamp_min(1e-300)
        normal[0] += phase
        self.normal = (normal / torch.linalg.vector_norm(normal, dim=0)).to(kernel.dtype.to_complex())
        self.phase = -phase.conj().to(self.normal.dtype)
        singular = torch.fft.fftn(from_spectrum(length, self.grid), dim=spatial_axes(kernel)).real.clamp_min(0)
        self.singular = self._first(singular.to(kernel.dtype).expand(-1, img_size[0], *self.grid))

    def V_adjoint(self, x: Tensor) -> Tensor:
        return self._on_parts(x, lambda parts: self._hartley(self._reflected(parts)))

    def V(self, coefficients: Tensor) -> Tensor:
        return self._on_parts(coefficients, lambda parts: self._reflected(self._hartley(parts)))

    def U(self, coefficients: Tensor) -> Tensor:
        first = self._hartley(coefficients[self._part(self.offsets[0])])
        return from_spectrum(to_spectrum(first, self.grid) * self.phase, self.grid)

    def U_adjoint(self, y: Tensor) -> Tensor:
        return self._first(self._hartley(from_spectrum(to_spectrum(y, self.grid) * self.phase.conj(), self.grid)))

    def _part(self, offset: tuple[int, ...]) -> tuple:
        return (..., *(slice(first, n, self.factor) for first, n in zip(offset, self.sharp, strict=True)))

    def _first(self, part: Tensor) -> Tensor:
        whole = part.new_zeros(len(part), *self.img_size)
        whole[corner(self.sharp)][every(self.factor, self.grid)] = part
        return whole

    def _on_parts(self, x: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
        """Pixels beyond the last multiple of the factor are not measured, and are their own coefficients."""
        result, places = x.clone(), [self._part(offset) for offset in self.offsets]
        for place, part in zip(places, transform(torch.stack([x[place] for place in places])), strict=True):
            result[place] = part
        return result

    def _reflected(self, parts: Tensor) -> Tensor:
        spectra = to_spectrum(parts, self.grid)
        return from_spectrum(spectra - 2 * self.normal * (self.normal.conj() * spectra).sum(0), self.grid)

    def _hartley(self, x: Tensor) -> Tensor:
        """A real Fourier transform that is its own inverse."""
        spectrum = torch.fft.fftn(x, dim=tuple(range(-len(self.grid), 0)), norm="ortho")
        return spectrum.real - spectrum.imag
