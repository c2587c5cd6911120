"""Restore and degrade arrays. The command line is these two calls."""

import math
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from deepinv.physics import Physics
from numpy.typing import ArrayLike
from torch import Tensor

from gsure_plugins.arrays import (
    Units,
    check_sigma,
    check_size,
    checked_image,
    full_range,
    to_array,
    to_float,
    to_tensor,
)
from gsure_plugins.by_name import Options, build_method, build_physics, choose_device
from gsure_plugins.diagnosis import NEGATIVE_RISK, residual_warnings, sigma_warnings, whiten
from gsure_plugins.errors import RestorationWarning
from gsure_plugins.fitting import Observer, Outcome, solve
from gsure_plugins.fitting.method import image_size, solve_embedded
from gsure_plugins.fitting.outcome import ignore
from gsure_plugins.io import resolve_kernel
from gsure_plugins.physics import SensorNoise, ThresholdedDownsampling, estimate_noise
from gsure_plugins.physics.base import DEFAULT_THRESHOLD
from gsure_plugins.physics.borders import embed, kernel_extent, measure_with_real_borders
from gsure_plugins.physics.clipping import clip_levels, flatten_plateaus
from gsure_plugins.physics.jpeg import jpeg_noise
from gsure_plugins.physics.kernel_width import fitting_width
from gsure_plugins.physics.kernels import resized
from gsure_plugins.physics.noise import noise_std, typical_std
from gsure_plugins.physics.tensors import seeded
from gsure_plugins.report import Result
from gsure_plugins.tiling import Tiled

Kernel = str | Path | ArrayLike | None


def restore(
    image: ArrayLike,
    kernel: Kernel = None,
    scale: int = 1,
    sigma: float | None = None,
    method: str | Callable[..., Tensor] = "self-trained",
    effort: str = "standard",
    seed: int = 0,
    *,
    device: str | torch.device | None = None,
    trust_kernel: bool = False,
    options: Options = None,
    operator: str | None = None,
    operator_options: Options = None,
    denoiser: str | Callable[..., Tensor] | None = None,
    denoiser_options: Options = None,
    loss: str | None = None,
    observer: Observer = ignore,
) -> Result:
    """Deblur, enlarge or denoise one image with real, non-periodic borders.

    Args:
        image: ``(H, W)`` or ``(H, W, C)``. Integers are scaled by their type's range; floats keep their units.
        kernel: A spec such as ``"gaussian:1.6"``, a file, or an ``(h, w)`` or ``(h, w, C)`` array, at the result's
            resolution. ``None`` means bicubic with a scale, and denoising without.
        scale: The enlargement.
        sigma: The noise's standard deviation in the result's units. ``None`` estimates the noise.
        method: A registered name, or a Reconstructor.
        effort: ``"quick"``, ``"standard"`` or ``"best"``, for methods that have efforts.
        device: ``None`` takes a GPU if there is one.
        trust_kernel: Use the kernel as given, even if the image shows that its width is wrong.
        options: Keywords for the method, such as ``{"steps": 500}``.
        operator: A registered operator in place of the convolution, built with ``operator_options``.
        denoiser: For the plug-and-play methods: a denoiser, or a registered one's name with ``denoiser_options``.
        loss: A registered loss in place of the method's own.
        observer: Is told the progress.
    """
    started = time.perf_counter()
    stored, device = checked_image(image, scale), choose_device(device)
    check_sigma(sigma, stored)
    model = build_method(method, effort, seed, options, denoiser, denoiser_options, loss)
    values, kernel = to_float(stored), resolve_kernel(kernel)
    units = Units.of(values, shift=operator is None)
    y = to_tensor(values if units == Units() else (values - units.offset) / units.scale, device)

    with seeded(seed, device):
        size = (y.shape[1], y.shape[2] * scale, y.shape[3] * scale)
        physics = build_physics(size, kernel, scale, operator, operator_options, device)
        copies = y.shape[1] if operator is None and physics.filter.shape[1] == 1 and (y == y[:, :1]).all() else 1
        if copies > 1:  # grey stored as colour: its noise is not independent between the channels
            y, physics = y[:, :1], ThresholdedDownsampling((1, *size[1:]), physics.filter, scale)
        image_size(y, physics)
        width = 1.0 if trust_kernel or operator is not None else fitting_width(y, physics)
        if width != 1:
            physics.update(filter=resized(physics.filter[0].cpu().numpy(), width))
        physics.noise_model, messages = _noise(y, physics, sigma, stored, values, units)
        if operator is None:
            # Where the noise outweighs any error, the pseudo-inverse and the risk would be mostly noise.
            physics.threshold = min(max(10 * typical_std(y, physics), 0.01), 0.3)
        outcome, residual = _solve(model, y, physics, seed, observer)

    if y.min() == y.max():  # a blank page has no error to estimate
        outcome.risk = math.nan
    if width != 1:
        messages.append(f"the kernel does not fit the image's blur, so it was resized to {width:.0%} of its width")
    messages += outcome.warnings + residual_warnings(residual) + [NEGATIVE_RISK] * (outcome.risk < 0)
    for message in messages:
        warnings.warn(message, RestorationWarning, stacklevel=2)
    restored = to_array(outcome.image.expand(-1, max(copies, outcome.image.shape[1]), -1, -1), values)
    restored *= units.scale
    restored += units.offset
    if stored.dtype.kind != "f":
        # Deconvolution raises peaks, and data deeper than 8 bits are measured as well as looked at.
        np.clip(restored, -1 if stored.dtype.kind == "i" else 0, 1 if stored.itemsize == 1 else None, out=restored)
    noise = physics.noise_model.rescaled(-units.offset / units.scale, 1 / units.scale)
    return Result(
        image=restored,
        sigma=typical_std(y, physics) * units.scale if sigma is None else float(sigma),
        risk=outcome.risk * units.scale**2 if outcome.risk >= 0 else math.nan,
        history=[(step, risk * units.scale**2) for step, risk in outcome.history],
        seconds=time.perf_counter() - started,
        noise={**noise.describe(), "estimated": sigma is None},
        settings={
            "method": method if isinstance(method, str) else type(method).__name__,
            "kernel": kernel if kernel is None or isinstance(kernel, str) else "array",
            "kernel_width": round(width, 2),
            "scale": int(scale),
            "effort": effort,
            "seed": seed,
            "threshold": getattr(model, "threshold", None) or getattr(physics, "threshold", DEFAULT_THRESHOLD),
            "device": str(device),
            "runner": outcome.runner,
        },
        warnings=messages,
        measurement=values,
        residual=to_array(residual, values),
        kernel=physics.filter[0].cpu().numpy() if isinstance(physics, ThresholdedDownsampling) else None,
    )


def degrade(
    image: ArrayLike,
    kernel: Kernel = None,
    scale: int = 1,
    sigma: float = 0.0,
    seed: int = 0,
    *,
    operator: str | None = None,
    operator_options: Options = None,
) -> np.ndarray:
    """Blur, reduce and add Gaussian noise, in `restore`'s conventions and with its arguments.

    The image is mirrored beyond its borders. Rows and columns past the last multiple of ``scale`` are dropped. The
    result is a float array, and is not clipped.
    """
    stored = checked_image(image, 1)
    check_sigma(sigma, stored)
    check_size(1, 1, 1, scale)
    values, device = to_float(stored), torch.device("cpu")
    x, noise = to_tensor(values, device), SensorNoise(sigma)
    with seeded(seed, device):
        physics = build_physics(tuple(x.shape[1:]), resolve_kernel(kernel), scale, operator, operator_options, device)
        physics.noise_model = noise
        clean = measure_with_real_borders(x, physics) if isinstance(physics, ThresholdedDownsampling) else physics.A(x)
        return to_array(physics.noise(clean), values)


def _noise(
    y: Tensor, physics: Physics, sigma: float | None, stored: np.ndarray, values: np.ndarray, units: Units
) -> tuple[SensorNoise, list[str]]:
    """The noise in working units. It is never below what rounding and compression have added."""
    floor = 0.0 if stored.dtype.kind == "f" else 1 / full_range(stored.dtype) / math.sqrt(12)
    is_convolution = isinstance(physics, ThresholdedDownsampling)
    if is_convolution:
        floor = max(floor, jpeg_noise(values))
    floor /= units.scale
    if sigma is None:
        noise = estimate_noise(y, physics).rescaled(0.0, 1.0, floor)
        return noise.to(y.device), []
    given = float(sigma) / units.scale
    messages = []
    if is_convolution and min(y.shape[2:]) >= 32:
        messages = sigma_warnings(given, max(float(estimate_noise(y, physics).std(y).square().mean().sqrt()), floor))
    return SensorNoise(max(given, floor)).to(y.device), messages


def solve_with_real_borders(
    model: Callable[..., Tensor], y: Tensor, physics: ThresholdedDownsampling, observer: Observer
) -> tuple[Outcome, Tensor]:
    """The outcome, and the measurement that it predicts, which near the borders depends on pixels beyond them."""
    predicted = []

    def solver(y: Tensor, periodic: ThresholdedDownsampling, observer: Observer) -> Outcome:
        outcome = solve(model, y, periodic, observer)
        predicted.append(periodic.A(outcome.image))
        return outcome

    return solve_embedded(solver, embed(y, physics), observer), predicted[0][..., : y.shape[2], : y.shape[3]]


def _solve(model: Any, y: Tensor, physics: Any, seed: int, observer: Observer) -> tuple[Outcome, Tensor]:
    """The outcome, and the whitened residual."""
    if not isinstance(physics, ThresholdedDownsampling):
        outcome = solve(model, y, physics, observer)
        return outcome, whiten(y - physics.A(outcome.image), noise_std(y, physics), y != 0)
    bounded = model if getattr(model, "bounded_memory", False) else Tiled(model, seed=seed)
    outcome, predicted = solve_with_real_borders(bounded, y, physics, observer)
    low, high = clip_levels(y)
    flatten_plateaus(outcome.image, y, (low, high), max(kernel_extent(physics.filter)) // physics.factor + 4)
    return outcome, whiten(y - predicted, noise_std(predicted, physics), (y > low) & (y < high))
