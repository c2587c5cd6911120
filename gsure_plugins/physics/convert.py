"""Give any linear deepinv operator a thresholded pseudo-inverse."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator

import torch
from deepinv.physics import LinearPhysics, Physics

from gsure_plugins.errors import InputError, PluginError, RestorationWarning, require
from gsure_plugins.numerics.tensors import Measurement, agree, flatten, parts
from gsure_plugins.physics.base import ThresholdedPhysics, checked_threshold
from gsure_plugins.physics.complex import RealPhysics, ThresholdedComplex, first_response, is_complex
from gsure_plugins.physics.dense import ThresholdedDense, is_small
from gsure_plugins.physics.polynomial import ThresholdedPolynomial
from gsure_plugins.plugins import Rule, registry

_ADJOINT_TOLERANCE = 0.05  # an interpolating back-projection is off by about 0.01


def thresholded(
    physics: Physics, threshold: float | None = None, img_size: tuple[int, ...] | None = None
) -> ThresholdedPhysics:
    """Return an operator that measures as ``physics`` does now, with a thresholded pseudo-inverse.

    Registered rules are tried along the class's inheritance order, and each answer is checked against
    ``physics.A``. Failing those, a small operator gets a dense SVD and a large one a polynomial.

    Args:
        physics: Any linear operator, real or complex. It is copied, so update the result and not the original.
        threshold: Relative to the largest singular value. ``None`` keeps the operator's own, or else means 0.05.
        img_size: One image's shape, needed where ``physics`` does not record it.

    Returns:
        An operator that measures as ``physics`` does, with a linear ``A_dagger`` and ``project``.

    Example:
        ```python
        operator = thresholded(deepinv.physics.Inpainting((3, 64, 64), 0.5))
        visible = operator.project(x)
        ```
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
    with torch.no_grad():
        probe, response = first_response(physics, img_size)
        if is_complex(response):
            require(torch.is_tensor(response), "a stacked measurement must be real; use two real channels")
            return ThresholdedComplex(thresholded(RealPhysics(physics, response), threshold))
        _check_linearity(physics, probe, response)
    for rule in _rules_for(physics):
        candidate = rule(physics, img_size, threshold)
        if candidate is not None and agree(candidate.A(probe), response):
            if not candidate.is_local:  # the Fourier rule has an adjoint of its own
                _check_adjoint(candidate, probe, response, physics)
            return candidate
    if physics.A_adj is not None or type(physics).A_adjoint is not LinearPhysics.A_adjoint:  # or autograd supplies it
        _check_adjoint(physics, probe, response, physics)
    if len(probe) == 1 and is_small(flatten(response).shape[1], math.prod(img_size)):
        return ThresholdedDense(physics, img_size, threshold)
    return ThresholdedPolynomial(physics, img_size, threshold)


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


def _recorded_size(physics: Physics) -> tuple[int, ...]:
    size = getattr(physics, "img_size", None) or getattr(physics, "imsize", None)
    if size is None:
        raise InputError(f"{type(physics).__name__} does not record its image size; pass img_size=(C, H, W)")
    return size


def _check_linearity(physics: Physics, probe: torch.Tensor, response: Measurement) -> None:
    name, other = type(physics).__name__, probe.roll(1, -1)
    combined = physics.A(0.7 * probe - 2 * other)
    require(agree(combined, response * 0.7 - physics.A(other) * 2), f"{name} is not linear: A(ax + z) ≠ aA(x) + A(z)")


@torch.no_grad()
def _check_adjoint(physics: Physics, probe: torch.Tensor, response: Measurement, given: Physics) -> None:
    name, back = type(getattr(given, "original", given)).__name__, physics.A_adjoint(response)
    wrong = f"{name}'s A_adjoint is not the adjoint of its A"
    shapes = [tuple(x.shape[1:]) for x in (back, probe)]
    require(back.shape == probe.shape, f"{wrong}: it returns the shape {shapes[0]} for images of {shapes[1]}")
    # With y = Ax both sides are large, so one probe tells a wrong adjoint from a slightly inexact one.
    here, there = float(flatten(response).double().square().sum()), float((probe * back).double().sum())
    require(
        abs(there - here) <= _ADJOINT_TOLERANCE * here,
        f"{wrong}: <Ax, y> = {here:.3g}, <x, A_adjoint(y)> = {there:.3g}",
    )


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
