"""Circular convolution followed by decimation, which the Fourier transform diagonalises."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from deepinv.physics import LinearPhysics, NoiseModel
from torch import Tensor
from torch.fft import fft2, irfft2, rfft2

from gsure_plugins.errors import InputError, require
from gsure_plugins.physics.base import ThresholdedPhysics, inverse_power, tensor_like
from gsure_plugins.physics.kernels import make_kernel

Filter = Tensor | np.ndarray | str


class _Spectra(NamedTuple):
    filter: Tensor
    version: int
    transfer: Tensor
    power: Tensor


class ThresholdedDownsampling(ThresholdedPhysics):
    r"""Circular convolution, then every ``factor``-th pixel: $y = (k * x){\downarrow}$.

    Rows and columns beyond the last multiple of ``factor`` are not measured.

    Args:
        img_size: ``(C, H, W)`` of the sharp image.
        filter: A spec such as ``"bicubic"`` or ``"gaussian:1.6"``, which samples pixel centres as Pillow does. Or a
            ``(h, w)``, ``(C, h, w)`` or ``(B, C, h, w)`` tensor, used as it is: centred at ``size // 2`` and
            sampled from pixel 0, as in deepinv.
        factor: The reduction along each axis.
        threshold: Relative to the largest singular value; ``None`` means 0.05.
    """

    filter: Tensor
    measured: tuple[int, ...] | None = None  # the real part of a measurement that `embed` has given a margin

    def __init__(
        self,
        img_size: tuple[int, ...],
        filter: Filter = "bicubic",
        factor: int = 2,
        threshold: float | None = None,
        noise_model: NoiseModel | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        require(len(img_size) == 3, f"img_size must be (channels, height, width), not {tuple(img_size)}")
        require(factor == int(factor) and factor >= 1, f"the factor must be a whole number from 1 up, not {factor}")
        require(min(img_size[1:]) >= factor, f"the factor {factor} exceeds the image size {tuple(img_size[1:])}")
        super().__init__(tuple(img_size), threshold, noise_model)
        self.factor = int(factor)
        self.grid = (img_size[1] // self.factor * self.factor, img_size[2] // self.factor * self.factor)
        self.register_buffer("filter", self._checked(filter))
        self._spectra: _Spectra | None = None
        self.to(device or self.filter.device)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        _check_shape("image", x, self.img_size)
        blurred = irfft2(rfft2(x[..., : self.grid[0], : self.grid[1]]) * self.transfer, s=self.grid)
        return blurred[..., :: self.factor, :: self.factor]

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        return self._image(self.spectrum_of(y) * self.transfer.conj())

    def invert(self, y: Tensor, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        gain = self.transfer.conj() * inverse_power(self.power, threshold, damping)
        return self._image(self.spectrum_of(y) * gain)

    def amplified_noise(self, std: Tensor, threshold: float) -> Tensor:
        per_channel = self._frequency_mean(inverse_power(self.power, threshold, 0.0)) * std.square().sum((2, 3))
        return per_channel.mean(1) / (self.img_size[1] * self.img_size[2])

    def visible_share(self, like: Tensor) -> Tensor:
        kept = self._frequency_mean(self.power * inverse_power(self.power, self.threshold, 0.0)).mean(1)
        measured = self.grid[0] * self.grid[1] / self.factor**2
        return (kept * measured / (self.img_size[1] * self.img_size[2])).expand(len(like))

    def update_parameters(self, filter: Filter | None = None, factor: int | Tensor | None = None, **_: Any) -> None:
        same_factor = factor is None or (torch.as_tensor(factor) == self.factor).all()
        require(same_factor, f"this operator's factor is fixed at {self.factor}; build another one for {factor}")
        if filter is not None:
            self.filter = self._checked(filter).to(self.filter)

    @property
    def transfer(self) -> Tensor:
        """The filter's half spectrum on the sharp grid."""
        return self._current().transfer

    @property
    def power(self) -> Tensor:
        """Squared singular values, laid out as `gram` lays them out."""
        return self._current().power

    def gram(self, prior: Tensor | float = 1.0) -> Tensor:
        r"""The float64 spectrum of $A C A^\top$, where ``prior`` is the half spectrum of $C$.

        Each value is repeated at all its aliases on the sharp half grid.
        """
        power = self._exact_transfer().abs().square() * prior
        if self.factor == 1:
            return power
        folded = fft2(irfft2(power, s=self.grid)[..., :: self.factor, :: self.factor]).real.clamp_min(0)
        return folded.repeat(1, 1, self.factor, self.factor)[..., : power.shape[-1]]

    def spectrum_of(self, y: Tensor) -> Tensor:
        """The half spectrum of a measurement spread over the sharp grid, with zeros between its samples."""
        self.check_measurement(y)
        if self.factor == 1:
            return rfft2(y)
        spread = y.new_zeros(*y.shape[:2], *self.grid)
        spread[..., :: self.factor, :: self.factor] = y
        return rfft2(spread)

    def check_measurement(self, y: Tensor) -> None:
        _check_shape("measurement", y, (self.img_size[0], *(n // self.factor for n in self.grid)))

    def on_grid(self, height: int, width: int) -> "ThresholdedDownsampling":
        """The same degradation for images of another size. A kernel larger than they are wraps around."""
        filter = self.filter
        if filter.shape[2] > height or filter.shape[3] > width:
            filter = _wrap(filter, (height, width)).roll((height // 2, width // 2), (2, 3))
        size = (self.img_size[0], height, width)
        return ThresholdedDownsampling(size, filter, self.factor, self.threshold, self.noise_model)

    def _image(self, spectrum: Tensor) -> Tensor:
        x = irfft2(spectrum, s=self.grid)
        unmeasured = (0, self.img_size[2] - self.grid[1], 0, self.img_size[1] - self.grid[0])
        return F.pad(x, unmeasured) if any(unmeasured) else x

    def _frequency_mean(self, half_spectrum: Tensor) -> Tensor:
        mirrored = half_spectrum[..., 1 : (self.grid[1] + 1) // 2]
        return (half_spectrum.sum((2, 3)) + mirrored.sum((2, 3))) / (self.grid[0] * self.grid[1])

    def _exact_transfer(self) -> Tensor:
        return rfft2(_wrap(self.filter.double(), self.grid))

    def _current(self) -> _Spectra:
        # Spectra are no buffers, because `.to(dtype)` would drop their imaginary part. They follow the filter.
        version = 0 if self.filter.is_inference() else self.filter._version
        if self._spectra and self._spectra.filter is self.filter and self._spectra.version == version:
            return self._spectra
        with torch.inference_mode(False):
            dtype = self.filter.dtype
            spectra = _Spectra(
                self.filter, version, self._exact_transfer().to(dtype.to_complex()), self.gram().to(dtype)
            )
        self._spectra = None if self.filter.requires_grad else spectra
        return spectra

    def _checked(self, filter: Filter) -> Tensor:
        if isinstance(filter, str):
            filter = torch.from_numpy(make_kernel(filter, self.factor, self.img_size)).float()
        elif not isinstance(filter, Tensor):
            filter = torch.from_numpy(np.array(filter, dtype=np.float32))
        require(2 <= filter.ndim <= 4, f"the filter must have 2 to 4 dimensions, not {filter.ndim}")
        filter = filter[(None,) * (4 - filter.ndim)]
        channels, height, width = self.img_size
        require(filter.shape[1] in (1, channels), f"the filter has {filter.shape[1]} channels, the image {channels}")
        fits = filter.shape[2] <= height and filter.shape[3] <= width
        require(fits, f"the {filter.shape[2]}×{filter.shape[3]} kernel is larger than the {height}×{width} image")
        require(filter.isfinite().all(), "the kernel contains NaN or infinity")
        require(filter.flatten(1).any(1).all(), "the kernel is all zero")
        return filter if filter.is_floating_point() else filter.float()


class ThresholdedBlur(ThresholdedDownsampling):
    r"""Circular convolution $y = k * x$, equal to ``scipy.ndimage.convolve(x, k, mode="wrap")``.

    The arguments are those of `ThresholdedDownsampling`, without the factor.
    """

    def __init__(
        self,
        img_size: tuple[int, ...],
        filter: Filter,
        threshold: float | None = None,
        noise_model: NoiseModel | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__(img_size, filter, 1, threshold, noise_model, device)


def fourier_rule(
    physics: LinearPhysics, img_size: tuple[int, ...], threshold: float | None
) -> ThresholdedDownsampling | None:
    """The circular operator with the filter and factor of a deepinv blur or downsampling."""
    if len(img_size) != 3:
        return None
    filter = getattr(physics, "filter", None)
    filter = tensor_like(physics).new_ones(1, 1) if filter is None else filter.clone()
    factor, noise_model = getattr(physics, "factor", 1), copy.deepcopy(physics.noise_model)
    if factor == 1:
        return ThresholdedBlur(img_size, filter, threshold, noise_model)
    return ThresholdedDownsampling(img_size, filter, factor, threshold, noise_model)


def laplacian(grid: tuple[int, ...], device: torch.device) -> Tensor:
    """The float64 half spectrum of the discrete Laplacian, kept just above zero. Its inverse is our image prior."""
    rows = torch.fft.fftfreq(grid[0], dtype=torch.float64, device=device)[:, None]
    columns = torch.fft.rfftfreq(grid[1], dtype=torch.float64, device=device)
    return 4 * (torch.pi * rows).sin().square() + 4 * (torch.pi * columns).sin().square() + 1e-4


def _wrap(filter: Tensor, grid: tuple[int, int]) -> Tensor:
    """Lay a filter on a periodic grid, with its centre at the origin."""
    for axis, size in zip((2, 3), grid, strict=True):
        taps = filter.shape[axis]
        positions = (torch.arange(taps, device=filter.device) - taps // 2) % size
        shape = (*filter.shape[:axis], size, *filter.shape[axis + 1 :])
        filter = filter.new_zeros(shape).index_add(axis, positions, filter)
    return filter


def _check_shape(what: str, tensor: Tensor, expected: tuple[int, ...]) -> None:
    if tensor.shape[1:] != expected:
        raise InputError(f"the {what} must have shape {('batch', *expected)}, not {tuple(tensor.shape)}")
