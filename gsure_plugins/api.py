"""Restore and degrade arrays. The command line is these two calls."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from deepinv.physics import ZeroNoise
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gsure_plugins.arrays import (
    check_sigma,
    check_size,
    checked_image,
    checked_mask,
    full_range,
    to_array,
    to_float,
    to_tensor,
)
from gsure_plugins.by_name import Options, build_method, build_physics, choose_device
from gsure_plugins.diagnosis import NEGATIVE_RISK, mask_warnings, residual_warnings
from gsure_plugins.errors import RestorationWarning, require
from gsure_plugins.fitting import Observer, as_method
from gsure_plugins.fitting.outcome import ignore
from gsure_plugins.given_kernel import shift_warnings
from gsure_plugins.io import resolve_kernel, write_atomically
from gsure_plugins.models.self_trained.weights import write_weights
from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.tensors import seeded
from gsure_plugins.physics.kernels import repairs
from gsure_plugins.problem.borders import measure_with_real_borders
from gsure_plugins.problem.units import as_given, unit_range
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
    mask: ArrayLike | None = None,
    trust_kernel: bool = False,
    centre_kernel: bool = False,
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
        effort: ``"instant"``, ``"quick"``, ``"standard"`` or ``"best"``, for methods that have efforts.
        device: ``None`` takes a GPU if there is one.
        mask: ``(H, W)`` or of the image's shape, and true or non-zero where samples are to be ignored. Like NaN and a
            masked array's own, those come back as they went in.
        trust_kernel: Use the kernel as given, even if the image shows that it is upside down, has a background
            under it or is of the wrong width.
        centre_kernel: Move the kernel, by whole pixels, so that its centre of mass is at its centre.
        options: Keywords for the method, such as ``{"steps": 500}``.
        operator: A registered operator in place of the convolution, built with ``operator_options``.
        denoiser: For the plug-and-play methods: a denoiser, or a registered one's name with ``denoiser_options``.
        loss: A registered loss in place of the method's own.
        observer: Is told the progress.
    """
    started = time.perf_counter()
    stored, device = checked_image(image, scale), choose_device(device)
    check_sigma(sigma, stored)
    ignored = checked_mask(mask, image)
    model = as_method(build_method(method, effort, seed, options, denoiser, denoiser_options, loss), seed)
    model = model if model.bounded_memory else Tiled(model, seed=seed)
    values, kernel = to_float(stored), resolve_kernel(kernel)
    y = to_tensor(values, device)
    with seeded(seed, device):
        size = (y.shape[1], y.shape[2] * scale, y.shape[3] * scale)
        physics = build_physics(size, kernel, scale, operator, operator_options, device, trust_kernel, centre_kernel)
    physics.noise_model = ZeroNoise() if sigma is None else SensorNoise(sigma)
    plan = model.plan()
    plan = replace(
        plan,
        units=unit_range if plan.units is as_given else plan.units,
        needs_margin=lambda *_: True,
        from_file=True,
        rounding=0.0 if stored.dtype.kind == "f" else 1 / full_range(stored.dtype) / math.sqrt(12),
        trust_kernel=trust_kernel or operator is not None,
        threshold_by_noise=operator is None,
        mask=None if ignored is None else to_tensor(ignored, device),
    )
    outcome, prepared, solution = model.runs(y, physics, plan, observer)[0]

    given, residual = prepared.given, prepared.residual(solution)
    risk = outcome.risk if given.y.min() < given.y.max() else math.nan  # a blank page has no error to estimate
    used = given.physics.filter[0].cpu().numpy() if given.physics.is_local else None
    messages = [] if trust_kernel else repairs(kernel)
    messages += [] if used is None or trust_kernel else shift_warnings(used, given.physics.factor)
    messages += mask_warnings(mask) + prepared.warnings + outcome.warnings
    # An estimated level may well be a tenth too high, which says nothing against the result.
    least = -0.2 * given.typical_std**2 if sigma is None else 0.0
    messages += residual_warnings(residual, given.noise) + [NEGATIVE_RISK] * (risk < least and not prepared.has_lights)
    for message in messages:
        warnings.warn(message, RestorationWarning, stacklevel=2)
    restored = to_array(outcome.image, values)
    if stored.dtype.kind != "f":
        # Deconvolution raises peaks, and data deeper than 8 bits are measured as well as looked at.
        has_peaks = stored.itemsize > 1 and (kernel is not None or scale > 1 or operator is not None)
        np.clip(restored, -1 if stored.dtype.kind == "i" else 0, None if has_peaks else 1, out=restored)
    return Result(
        image=restored,
        sigma=given.typical_std if sigma is None else float(sigma),
        risk=risk if risk >= 0 else math.nan,
        history=outcome.history,
        seconds=time.perf_counter() - started,
        noise={**given.noise.describe(), "estimated": sigma is None},
        settings={
            "method": method if isinstance(method, str) else type(method).__name__,
            "kernel": kernel if kernel is None or isinstance(kernel, str) else "array",
            "kernel_width": round(prepared.kernel_width, 2),
            "scale": int(scale),
            "effort": effort,
            "seed": seed,
            "threshold": given.physics.threshold,
            "device": str(device),
            "runner": outcome.runner,
        },
        warnings=messages,
        measurement=values,
        residual=to_array(residual, values),
        kernel=used,
        flagged={kind: to_array(where.expand_as(y), values, bool) for kind, where in prepared.flagged.items()},
        network=outcome.network,
    )


def save_start(network: nn.Module | None, path: str | Path) -> None:
    """Write a result's ``network`` to a ``.npz`` file, which the default method takes as its ``start``."""
    write_atomically(Path(path), partial(write_weights, network))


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
    require(np.isfinite(stored).all(), "the image to degrade contains NaN or infinity")
    values, device = to_float(stored), torch.device("cpu")
    x, noise = to_tensor(values, device).float(), SensorNoise(sigma)
    with seeded(seed, device):
        physics = build_physics(tuple(x.shape[1:]), resolve_kernel(kernel), scale, operator, operator_options, device)
        physics.noise_model = noise
        clean = measure_with_real_borders(x, physics) if getattr(physics, "is_local", False) else physics.A(x)
        return to_array(physics.noise(clean), values)
