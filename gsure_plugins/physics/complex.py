"""Complex measurements, as real ones with twice the channels: the real parts, then the imaginary ones."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from deepinv.physics import LinearPhysics, NoiseModel
from torch import Tensor

from gsure_plugins.numerics.tensors import Measurement, fixed_probe, parts
from gsure_plugins.physics.base import ThresholdedPhysics, tensor_like
from gsure_plugins.physics.parameters import parameter_batch

# Complex noise of level σ has σ / √2 in each part. With this gain, the real measurement's noise has level σ again.
_GAIN = math.sqrt(2)


class RealPhysics(LinearPhysics):
    """A complex operator on real tensors. Its images are complex, and split likewise, if its adjoint's are."""

    def __init__(self, physics: LinearPhysics, y: Tensor, noise_model: NoiseModel | None = None) -> None:
        super().__init__(noise_model=noise_model or physics.noise_model, device=y.device)
        with torch.no_grad():
            x = physics.A_adjoint(y)
        self.original, self.has_complex_images = physics, x.is_complex()
        self.img_size = tuple(self.real_image(x).shape[1:])

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return self.real_measurement(self.original.A(self.given_image(x), **kwargs))

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        return self.real_image(self.original.A_adjoint(_GAIN * _joined(y), **kwargs))

    def update_parameters(self, **kwargs: Any) -> None:
        self.original.update_parameters(**kwargs)

    def real_measurement(self, y: Tensor) -> Tensor:
        return _GAIN * _split(y)

    def real_image(self, x: Tensor) -> Tensor:
        return _split(x) if self.has_complex_images else x

    def given_image(self, x: Tensor) -> Tensor:
        return _joined(x) if self.has_complex_images else x


class ThresholdedComplex(ThresholdedPhysics):
    """Measures as the complex operator does, and inverts through the thresholded form of its `RealPhysics`."""

    def __init__(self, real: Any) -> None:
        channels, *sides = real.img_size
        self.entries = 1 + real.wrapped.has_complex_images  # real ones for each of the image's
        super().__init__((channels // self.entries, *sides), real.threshold, real.noise_model, tensor_like(real).device)
        self.real, self.inverts_quickly = real, real.inverts_quickly

    @property
    def wrapped(self) -> LinearPhysics:
        return self.real.wrapped.original

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        return self.wrapped.A(x)

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        return self.wrapped.A_adjoint(y)

    def update_parameters(self, **kwargs: Any) -> None:
        self.real.update_parameters(**kwargs)

    def invert(self, y: Tensor, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        adapter = self.real.wrapped
        return adapter.given_image(self.real.invert(adapter.real_measurement(y), threshold, _GAIN**2 * damping))

    def invert_each(self, ys: Sequence[Tensor], threshold: float) -> Sequence[Tensor]:
        adapter = self.real.wrapped
        return [adapter.given_image(x) for x in self.real.invert_each([*map(adapter.real_measurement, ys)], threshold)]

    def amplified_noise(self, std: Tensor, threshold: float) -> Tensor:
        return self.entries * self.real.amplified_noise(torch.cat([std, std], 1), threshold)

    def visible_share(self, like: Tensor) -> Tensor:
        self.real.threshold = self.threshold
        return self.real.visible_share(self.real.wrapped.real_image(like))


def is_complex(y: Measurement) -> bool:
    return any(part.is_complex() for part in parts(y))


def first_response(physics: LinearPhysics, img_size: tuple[int, ...]) -> tuple[Tensor, Measurement]:
    """A probe and its measurement. The probe is real, unless the operator takes only complex images."""
    probe = fixed_probe((parameter_batch(physics), *img_size), tensor_like(physics))
    try:
        return probe, physics.A(probe)
    except RuntimeError:
        if not (dtypes := [buffer.dtype for buffer in physics.buffers() if buffer.is_complex()]):
            raise
    return probe.to(dtypes[0]), physics.A(probe.to(dtypes[0]))


def given_image(x: Tensor, y: Measurement, physics: LinearPhysics) -> Tensor:
    """The caller's kind of image, from a real solution for ``y`` or for a part of its batch."""
    return RealPhysics(physics, y).given_image(x) if is_complex(y) else x


def _split(z: Tensor) -> Tensor:
    return torch.cat([z.real, z.imag if z.is_complex() else torch.zeros_like(z)], 1)


def _joined(x: Tensor) -> Tensor:
    return torch.complex(*x.chunk(2, 1))
