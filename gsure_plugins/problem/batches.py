"""Split a deepinv batch into clean single-image problems."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from deepinv.physics import (
    GaussianNoise,
    LinearPhysics,
    NoiseModel,
    Physics,
    PoissonGaussianNoise,
    PoissonNoise,
    StackedPhysics,
)
from deepinv.utils import TensorList
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.noise import Level, SensorNoise, checked_sigma, noise_std, sensor_noise
from gsure_plugins.numerics.tensors import Measurement, each, flatten, parts
from gsure_plugins.physics.complex import RealPhysics, is_complex
from gsure_plugins.physics.convert import require_linear
from gsure_plugins.physics.parameters import all_modules, batched_buffers, holders


def as_called(physics: Physics, sigma: Level | None, keywords: dict[str, Any]) -> tuple[Physics, Level | None]:
    """The physics and the noise level for ``method(y, physics, **keywords)``, where the method's own is ``sigma``.

    The keywords update a copy of the physics, as they would in ``physics(x, **keywords)``. One that it has no use for
    is refused.
    """
    # deepinv's trainers tell some models whether to draw new masks.
    keywords = {name: value for name, value in keywords.items() if value is not None and name != "update_parameters"}
    if not keywords:
        return physics, sigma
    physics = copy.deepcopy(physics)
    if "sigma" in keywords:
        sigma = checked_sigma(keywords.pop("sigma"))
        if holders(physics.noise_model, "sigma"):  # the model's other parameters still hold
            keywords["sigma"], sigma = sigma, None
    before = {name: [getattr(module, name) for module in holders(physics, name)] for name in keywords}
    for name, value in keywords.items():
        # deepinv passes over numbers and arrays where it holds a tensor.
        if before[name] and isinstance(held := before[name][0], Tensor) and not _is_name(value):
            keywords[name] = torch.as_tensor(
                value, device=held.device, dtype=None if torch.is_tensor(value) else held.dtype
            )
    physics.update(**keywords)
    for name, value in keywords.items():
        now = [getattr(module, name) for module in holders(physics, name)]
        is_used = any(
            new is not old or new is value or (isinstance(new, int | str) and bool(torch.as_tensor(value == new).all()))
            for new, old in zip(now, before[name], strict=True)
        )
        require(is_used, f"{type(physics).__name__} has no use for this value of {name}, and neither has the method")
    if isinstance(physics.noise_model, SensorNoise):
        physics.noise_model = physics.noise_model.rescaled(0.0, 1.0)  # checks the levels, and notices a new gain
    return physics, sigma


def _is_name(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and any(isinstance(part, str) for part in value))


def single_samples(y: Measurement, physics: Physics, sigma: Level | None) -> Iterator[tuple[Tensor, Physics]]:
    """Each measurement in the batch, with a private float32 operator that has only its parameters and noise.

    A complex one comes as the real measurement of a `RealPhysics`.
    """
    require_linear(physics)
    is_float = all(part.is_floating_point() for part in parts(y)) or (isinstance(y, Tensor) and is_complex(y))
    require(is_float, "the measurement must be a floating-point tensor, and a stacked one must be real")
    require(isinstance(y, Tensor) or flatten(y).isfinite().all(), "a stacked measurement contains NaN or infinity")
    batch = len(parts(y)[0])
    for index in range(batch):
        own = copy.deepcopy(physics)
        if sigma is not None:
            own.noise_model = SensorNoise(sigma)
        for member in getattr(own, "physics_list", []):
            member.to(parts(y)[0].device)
        _narrow(own, index, batch)
        for module in all_modules(own):
            if isinstance(module, NoiseModel):
                module.rng = None  # a copy of the caller's generator could draw the measurement's own noise again
        sample = each(lambda part, index=index: _own(part[index : index + 1].detach()), y)
        sample = each(lambda part: part.to(torch.promote_types(part.dtype, torch.float32)), sample)
        if is_complex(sample):
            own = RealPhysics(getattr(own, "wrapped", own).to(sample.device), sample.cfloat(), own.noise_model)
            sample = own.real_measurement(sample)
        if isinstance(sample, TensorList):
            sample = each(Tensor.float, sample)
            own = _Concatenated(own, sample, None if sigma is None else own.noise_model.sigma)
            sample = flatten(sample) * own.weights
        elif isinstance(own.noise_model, GaussianNoise | PoissonNoise | PoissonGaussianNoise):
            own.noise_model = sensor_noise(own.noise_model, sample)
        yield sample, own.to(sample.device)


def _own(sample: Tensor) -> Tensor:
    """A copy, unless it is a volume: that is large, and the preparation changes nothing in place."""
    return sample if sample.ndim > 4 and not sample.is_inference() else sample.clone()


def _narrow(physics: Physics, index: int, batch: int) -> None:
    members = [physics, *getattr(getattr(physics, "wrapped", physics), "physics_list", [])]
    levels = {
        (member.noise_model, name): (member.noise_model, name, buffer)
        for member in members
        for name, buffer in member.noise_model.named_buffers()
        if buffer.is_floating_point() and buffer.ndim and len(buffer) > 1
    }
    for module, name, buffer in [*batched_buffers(physics), *levels.values()]:
        require(len(buffer) == batch, f"there are {len(buffer)} values of {name} for a batch of {batch}")
        setattr(module, name, buffer[index : index + 1])
    for module in {module for member in members for module in member.modules()}:
        # Unlike `.float()`, this leaves complex buffers complex.
        for name, buffer in list(module.named_buffers(recurse=False)):
            if buffer.dtype in (torch.float64, torch.complex128):
                setattr(module, name, buffer.to(torch.complex64 if buffer.is_complex() else torch.float32))
    if batch > 1 and getattr(physics, "batch", 1) > 1:
        physics.factorise()


class _Concatenated(LinearPhysics):
    """Stacked physics with one flat measurement, weighted so that all parts have the same noise level."""

    weights: Tensor

    def __init__(self, stacked: StackedPhysics, y: TensorList, sigma: Level | None) -> None:
        std = flatten(each(lambda part: part.square().mean().sqrt().expand_as(part), noise_std(y, stacked, sigma)))
        level = std.max()
        super().__init__(noise_model=SensorNoise(level))
        self.stacked, self.shapes = stacked, [part.shape[1:] for part in y]
        self.register_buffer("weights", level / std.clamp_min(level / 100) if level > 0 else torch.ones_like(std))

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return flatten(self.stacked.A(x)) * self.weights

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        pieces = (y * self.weights).split([shape.numel() for shape in self.shapes], 1)
        unflattened = [piece.unflatten(1, shape) for piece, shape in zip(pieces, self.shapes, strict=True)]
        return self.stacked.A_adjoint(TensorList(unflattened))
