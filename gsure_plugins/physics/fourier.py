"""Circular convolution followed by decimation, which the Fourier transform diagonalises."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from deepinv.physics import Downsampling, LinearPhysics, NoiseModel
from torch import Tensor

from gsure_plugins.errors import InputError, require
from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.colour import from_opponent, to_opponent
from gsure_plugins.numerics.grids import (
    Grid,
    corner,
    every,
    extent,
    frequency_mean,
    from_spectrum,
    laplacian,
    spatial_axes,
    to_spectrum,
    wrap,
)
from gsure_plugins.physics.base import Bank, ThresholdedPhysics, inverse_power, tensor_like
from gsure_plugins.physics.factors import FourierFactors, Mask
from gsure_plugins.physics.kernels import make_kernel

Filter = Tensor | np.ndarray | str
_DEEPINV_NAMES = ("gaussian", "bilinear", "bicubic", "sinc")


class _Spectra(NamedTuple):
    filter: Tensor
    version: int
    transfer: Tensor
    power: Tensor


class ThresholdedDownsampling(ThresholdedPhysics):
    r"""Circular convolution, then every ``factor``-th pixel: $y = (k * x){\downarrow}$.

    Rows and columns beyond the last multiple of ``factor`` are not measured.

    Example:
        ```python
        physics = ThresholdedDownsampling((3, 64, 64), "bicubic", 2, noise_model=GaussianNoise(0.02))
        y = physics(x)  # (B, 3, 32, 32)
        rough = physics.A_dagger(y)  # (B, 3, 64, 64)
        ```

    Args:
        img_size: ``(C, H, W)`` of the sharp image, or ``(C, D, H, W)`` with a filter of three axes.
        filter: A spec such as ``"bicubic"`` or ``"gaussian:1.6"``, which samples pixel centres as Pillow does. Or a
            ``(h, w)``, ``(C, h, w)`` or ``(B, C, h, w)`` tensor, used as it is: centred at ``size // 2`` and
            sampled from pixel 0, as in deepinv.
        factor: The reduction along each axis.
        threshold: Relative to the largest singular value; ``None`` means 0.05.
    """

    filter: Tensor
    is_local = True
    _has_deepinvs_names = False

    def __init__(
        self,
        img_size: tuple[int, ...],
        filter: Filter = "bicubic",
        factor: int = 2,
        threshold: float | None = None,
        noise_model: NoiseModel | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        require(len(img_size) >= 3, f"img_size must be (channels, height, width), not {tuple(img_size)}")
        require(factor == int(factor) and factor >= 1, f"the factor must be a whole number from 1 up, not {factor}")
        require(min(img_size[1:]) >= factor, f"the factor {factor} exceeds the image size {tuple(img_size[1:])}")
        super().__init__(tuple(img_size), threshold, noise_model)
        self.factor = int(factor)
        self.measured_grid = tuple(n // self.factor for n in img_size[1:])
        self.grid = tuple(n * self.factor for n in self.measured_grid)
        self.register_buffer("filter", self._checked(filter))
        self._spectra: _Spectra | None = None
        self._factors: tuple[_Spectra, FourierFactors] | None = None
        self.to(device or self.filter.device)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        _check_shape("image", x, self.img_size)
        blurred = from_spectrum(to_spectrum(x[corner(self.grid)], self.grid) * self.transfer, self.grid)
        return blurred[every(self.factor, self.grid)]

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        return self._image(self.spectrum_of(y) * self.transfer.conj())

    def invert(self, y: Tensor, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        gain = self.transfer.conj() * inverse_power(self.power, threshold, damping)
        return self._image(self.spectrum_of(y) * gain)

    def amplified_noise(self, std: Tensor, threshold: float) -> Tensor:
        gain = frequency_mean(inverse_power(self.power, threshold, 0.0), self.grid)
        return (gain * std.square().sum(spatial_axes(std))).mean(1) / math.prod(self.img_size[1:])

    def visible_share(self, like: Tensor) -> Tensor:
        kept = frequency_mean(self.power * inverse_power(self.power, self.threshold, 0.0), self.grid).mean(1)
        return (kept * math.prod(self.measured_grid) / math.prod(self.img_size[1:])).expand(len(like))

    def wiener(self, variances: Sequence[float], noise: SensorNoise, like: Tensor) -> Bank:
        return self._bank(variances, noise, 1 / laplacian(self.grid, self.filter.device))

    def damped_inverse(self, variances: Sequence[float], noise: SensorNoise) -> Bank:
        return self._bank(variances, noise, 1.0)

    def flips(self) -> list[tuple[int, ...]]:
        # A real filter's power is the same after flipping every axis, so the last one's flip follows from the others'.
        found, power = [], self.power
        for chosen in itertools.product((0, 1), repeat=len(self.grid) - 1):
            axes = [axis for axis, flipped in enumerate(chosen, 2) if flipped]
            if not axes or (power - power.flip(axes).roll([1] * len(axes), axes)).norm() <= 0.05 * power.norm():
                found += [(*chosen, 0), (*(1 - flipped for flipped in chosen), 1)]
        return found

    def flat_response(self, like: Tensor) -> Tensor:
        return self.filter.to(like).sum(spatial_axes(self.filter), keepdim=True)

    def contrast(self, centred: Tensor) -> Tensor:
        # With no negative weight, the largest gain is the sum; with some, it lies near it.
        return centred.flatten(2).std(2) / self.flat_response(centred).flatten(1).abs().maximum(
            self.filter.flatten(2).norm(dim=2)
        )

    def update_parameters(self, filter: Filter | None = None, factor: int | Tensor | None = None, **_: Any) -> None:
        same_factor = factor is None or (torch.as_tensor(factor) == self.factor).all()
        require(same_factor, f"this operator's factor is fixed at {self.factor}; build another one for {factor}")
        if isinstance(filter, list) and filter and isinstance(filter[0], str):  # as deepinv's generators give them
            require(len(set(filter)) == 1, f"a batch takes one named filter, not {sorted(set(filter))}")
            filter = filter[0]
        if self._has_deepinvs_names and isinstance(filter, str) and filter in _DEEPINV_NAMES:
            filter = Downsampling.get_filter_parameters(self.img_size, filter, self.factor)["filter"]
        if filter is not None:
            self.filter = self._checked(filter).to(self.filter)

    def U(self, coefficients: Tensor) -> Tensor:
        return self._svd().U(coefficients)

    def U_adjoint(self, y: Tensor) -> Tensor:
        return self._svd().U_adjoint(y)

    def V(self, coefficients: Tensor) -> Tensor:
        return self._svd().V(coefficients)

    def V_adjoint(self, x: Tensor) -> Tensor:
        return self._svd().V_adjoint(x)

    @property
    def mask(self) -> Mask:
        """``A(x)`` is ``U(mask.abs() * V_adjoint(x))``."""
        return Mask(lambda: self._svd().singular)

    @property
    def transfer(self) -> Tensor:
        """The filter's half spectrum on the sharp grid."""
        return self._current().transfer

    @property
    def power(self) -> Tensor:
        """Squared singular values, laid out as `gram` lays them out."""
        return self._current().power

    @property
    def extent(self) -> Grid:
        """The sides of the centred box that holds 99% of the filter's weight, in pixels of the image."""
        return extent(self.filter)

    def gram(self, prior: Tensor | float = 1.0) -> Tensor:
        r"""The float64 spectrum of $A C A^\top$, where ``prior`` is the half spectrum of $C$.

        Each value is repeated at all its aliases on the sharp half grid.
        """
        power = self._exact_transfer().abs().square() * prior
        if self.factor == 1:
            return power
        covariance = from_spectrum(power, self.grid)[every(self.factor, self.grid)]
        folded = torch.fft.fftn(covariance, dim=spatial_axes(power)).real.clamp_min(0)
        return folded.repeat(1, 1, *[self.factor] * len(self.grid))[..., : power.shape[-1]]

    def scene_spectrum(self, exponent: float = 1.0) -> Tensor:
        """The measurement's half spectrum for a scene of spectrum Laplacian^-exponent, were the filter's sum 1."""
        grid = self.measured_grid
        spectrum = self.gram(laplacian(self.grid, self.filter.device) ** -exponent)[
            corner((*grid[:-1], grid[-1] // 2 + 1))
        ]
        return spectrum / self.power[corner([1] * len(grid))].clamp_min(1e-12)

    def spectrum_of(self, y: Tensor) -> Tensor:
        """The half spectrum of a measurement spread over the sharp grid, with zeros between its samples."""
        self.check_measurement(y)
        if self.factor == 1:
            return to_spectrum(y, self.grid)
        spread = y.new_zeros(*y.shape[:2], *self.grid)
        spread[every(self.factor, self.grid)] = y
        return to_spectrum(spread, self.grid)

    def check_measurement(self, y: Tensor) -> None:
        _check_shape("measurement", y, (self.img_size[0], *self.measured_grid))

    def of_channels(self, chosen: list[int]) -> "ThresholdedDownsampling":
        """The same degradation for some of the channels."""
        filter, size = self.filter[:, chosen if self.filter.shape[1] > 1 else [0]], (len(chosen), *self.img_size[1:])
        return ThresholdedDownsampling(size, filter, self.factor, self.threshold, self.noise_model)

    def on_grid(self, *grid: int) -> "ThresholdedDownsampling":
        """The same degradation for images of another size. A kernel larger than they are wraps around."""
        filter = self.filter
        if any(taps > n for taps, n in zip(filter.shape[2:], grid, strict=True)):
            filter = wrap(filter, grid).roll([n // 2 for n in grid], spatial_axes(filter))
        size = (self.img_size[0], *grid)
        return ThresholdedDownsampling(size, filter, self.factor, self.threshold, self.noise_model)

    def _bank(self, variances: Sequence[float], noise: SensorNoise, prior: Tensor | float) -> Bank:
        # Camera noise is nearly independent between opponent colours, and one kernel for all acts alike on those.
        opponent = noise.mixing is not None and self.filter.shape[1] == 1
        gram, power = self.gram(prior), noise.power(self.img_size[0], self.grid, self.factor, opponent)
        power = power[:, :1] if (power == power[:, :1]).all() else power
        gains = torch.stack([(prior / (gram + power.double() / v)).to(self.filter.dtype) for v in variances], 1)

        def estimates(y: Tensor) -> Tensor:
            spectrum = self.spectrum_of(to_opponent(y) if opponent else y) * self.transfer.conj()
            images = from_spectrum(spectrum[:, None] * gains, self.grid)
            return from_opponent(images.flatten(0, 1)).view_as(images) if opponent else images

        return estimates

    def _image(self, spectrum: Tensor) -> Tensor:
        x = from_spectrum(spectrum, self.grid)
        unmeasured = [
            pad for full, n in zip(self.img_size[:0:-1], self.grid[::-1], strict=True) for pad in (0, full - n)
        ]
        return F.pad(x, unmeasured) if any(unmeasured) else x

    def _svd(self) -> FourierFactors:
        spectra = self._current()
        if self._factors is None or self._factors[0] is not spectra:
            self._factors = spectra, FourierFactors(wrap(self.filter, self.grid), self.factor, self.img_size)
        return self._factors[1]

    def _exact_transfer(self) -> Tensor:
        return to_spectrum(wrap(self.filter.double(), self.grid), self.grid)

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
            filter = torch.from_numpy(make_kernel(filter, self.factor, (self.img_size[0], *self.img_size[-2:]))).float()
        elif not isinstance(filter, Tensor):
            filter = torch.from_numpy(np.array(filter, dtype=np.float32))
        (channels, *size), ndim = self.img_size, len(self.img_size) + 1
        require(2 <= filter.ndim <= ndim, f"the filter must have 2 to {ndim} dimensions, not {filter.ndim}")
        filter = filter[(None,) * (ndim - filter.ndim)]
        require(filter.shape[1] in (1, channels), f"the filter has {filter.shape[1]} channels, the image {channels}")
        taps, sides = ("×".join(map(str, shape)) for shape in (filter.shape[2:], size))
        fits = all(a <= b for a, b in zip(filter.shape[2:], size, strict=True))
        require(fits, f"the {taps} kernel is larger than the {sides} image")
        require(filter.isfinite().all(), "the kernel contains NaN or infinity")
        require(filter.flatten(1).any(1).all(), "the kernel is all zero")
        require(not filter.is_complex(), "the kernel must be real")
        filter = filter if filter.is_floating_point() else filter.float()
        # A copy, unless the caller is learning the filter and updates it in place.
        return filter if filter.requires_grad else filter.clone()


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
    if len(img_size) < 3:
        return None
    filter = getattr(physics, "filter", None)
    filter = tensor_like(physics).new_ones(1, 1) if filter is None else filter.clone()
    factor, noise_model = getattr(physics, "factor", 1), copy.deepcopy(physics.noise_model)
    operator = (
        ThresholdedBlur(img_size, filter, threshold, noise_model)
        if factor == 1
        else ThresholdedDownsampling(img_size, filter, factor, threshold, noise_model)
    )
    operator._has_deepinvs_names = isinstance(physics, Downsampling)
    return operator


def _check_shape(what: str, tensor: Tensor, expected: tuple[int, ...]) -> None:
    if tensor.shape[1:] != expected:
        raise InputError(f"the {what} must have shape {('batch', *expected)}, not {tuple(tensor.shape)}")
