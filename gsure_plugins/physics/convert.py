"""Give any linear deepinv operator a thresholded pseudo-inverse."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator

import torch
from deepinv.physics import LinearPhysics, Physics

from gsure_plugins.errors import InputError, PluginError, RestorationWarning, require
from gsure_plugins.numerics.tensors import Measurement, agree, fixed_probe, flatten, parts
from gsure_plugins.physics.base import ThresholdedPhysics, checked_threshold, tensor_like
from gsure_plugins.physics.dense import ThresholdedDense, is_small
from gsure_plugins.physics.polynomial import ThresholdedPolynomial
from gsure_plugins.plugins import Rule, registry


def thresholded(
    physics: Physics, threshold: float | None = None, img_size: tuple[int, ...] | None = None
) -> ThresholdedPhysics:
    """Return an operator that measures as ``physics`` does now, with a thresholded pseudo-inverse.

    Registered rules are tried along the class's inheritance order, and each answer is checked against
    ``physics.A``. Failing those, a small operator gets a dense SVD and a large one a polynomial.

    Args:
        physics: Any linear operator. It is copied, so update the result and not the original.
        threshold: Relative to the largest singular value. ``None`` keeps the operator's own, or else means 0.05.
        img_size: One image's shape, needed where ``physics`` does not record it.
    """
    if is_thresholded(physics):
        if threshold is not None and threshold != physics.threshold:
            physics = copy.deepcopy(physics)
            physics.threshold = checked_threshold(threshold)
        return physics
    require_linear(physics)
    if threshold is not None:
        checked_threshold(threshold)
    img_size = tuple(img_size or _recorded_size(physics))
    batch = parameter_batch(physics)
    probe = fixed_probe((batch, *img_size), tensor_like(physics))
    with torch.no_grad():
        response = _checked_response(physics, probe)
    for rule in _rules_for(physics):
        candidate = rule(physics, img_size, threshold)
        if candidate is not None and agree(candidate.A(probe), response):
            return candidate
    if batch == 1 and is_small(flatten(response).shape[1], math.prod(img_size)):
        return ThresholdedDense(physics, img_size, threshold)
    return ThresholdedPolynomial(physics, img_size, threshold, batch)


def is_thresholded(physics: Physics) -> bool:
    return isinstance(physics, ThresholdedPhysics)


def image_size(y: Measurement, physics: Physics) -> tuple[int, ...]:
    """The shape of one image, for a measurement that is checked to fit the operator."""
    if getattr(physics, "is_local", False):
        physics.check_measurement(y)
        return physics.img_size
    recorded = getattr(physics, "img_size", None)
    with torch.no_grad():
        x = physics.A_adjoint(y)
        same = not isinstance(y, torch.Tensor) or physics.A(x).shape == y.shape
    require(same, f"a measurement of shape {tuple(parts(y)[0].shape)} does not fit an operator on {recorded} images")
    return tuple(x.shape[1:])


def require_linear(physics: Physics) -> None:
    name = type(physics).__name__
    require(isinstance(physics, LinearPhysics), f"{name} is not a LinearPhysics; only linear operators are supported")


def batched_buffers(physics: Physics) -> Iterator[tuple[torch.nn.Module, str, torch.Tensor]]:
    """The filters, masks and other image-like parameters that differ from sample to sample."""
    for module in physics.modules():
        members = getattr(module, "physics_list", None)
        if isinstance(members, list):  # stacked physics does not register its members
            for member in members:
                yield from batched_buffers(member)
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.ndim >= 4 and len(buffer) > 1 and name in _PER_SAMPLE:
                yield module, name, buffer


_PER_SAMPLE = {"filter", "filters", "multipliers", "mask", "angle", "coil_maps", "Fh", "Fhc", "Fh2"}


def parameter_batch(physics: Physics) -> int:
    return max((len(buffer) for *_, buffer in batched_buffers(physics)), default=1)


def _recorded_size(physics: Physics) -> tuple[int, ...]:
    size = getattr(physics, "img_size", None) or getattr(physics, "imsize", None)
    if size is None:
        raise InputError(f"{type(physics).__name__} does not record its image size; pass img_size=(C, H, W)")
    return size


def _checked_response(physics: Physics, probe: torch.Tensor) -> Measurement:
    name = type(physics).__name__
    response = physics.A(probe)
    require(not any(part.is_complex() for part in parts(response)), f"{name} is complex; use two real channels")
    other = probe.roll(1, -1)
    combined = physics.A(0.7 * probe - 2 * other)
    require(agree(combined, response * 0.7 - physics.A(other) * 2), f"{name} is not linear: A(ax + z) ≠ aA(x) + A(z)")
    return response


def _rules_for(physics: Physics) -> Iterator[Callable[..., ThresholdedPhysics | None]]:
    lineage = type(physics).__mro__
    ranked = []
    # Reversed, so that a plugin's rule for a class comes before the built-in one.
    for entry in reversed(registry.entries("rule")):
        assert isinstance(entry.record, Rule)
        try:
            served = registry.resolve(entry.record.physics, entry)
            if served in lineage:
                ranked.append((lineage.index(served), registry.resolve(entry.record.target, entry)))
        except PluginError as error:
            warnings.warn(str(error), RestorationWarning, stacklevel=3)
    for _, rule in sorted(ranked, key=lambda pair: pair[0]):
        yield rule
