"""Restore and degrade arrays. The command line is these two calls."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from deepinv.physics import Physics, ZeroNoise
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gsure_plugins.arrays import check_sigma, checked_mask, full_range, to_float, to_frame, to_tensor
from gsure_plugins.by_name import Options, build_method, choose_device, device_warnings, memory_remedy
from gsure_plugins.diagnosis import NEGATIVE_RISK, mask_warnings, residual_warnings
from gsure_plugins.errors import InputError, RestorationWarning, require
from gsure_plugins.fitting import Method, Observer, Progress, as_method
from gsure_plugins.fitting.method import Run
from gsure_plugins.fitting.outcome import ignore, one_of
from gsure_plugins.given_kernel import shift_warnings
from gsure_plugins.intake import SHAPE_ERRORS, Intake
from gsure_plugins.io import write_atomically
from gsure_plugins.io.given import Kernel
from gsure_plugins.models.self_trained.weights import write_weights
from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.tensors import seeded
from gsure_plugins.physics.kernels import EachChannel
from gsure_plugins.problem import Plan
from gsure_plugins.problem.borders import measure_with_real_borders
from gsure_plugins.problem.units import as_given, unit_range
from gsure_plugins.report import Result, joined
from gsure_plugins.tiling import Tiled


def restore(
    image: ArrayLike,
    kernel: Kernel = None,
    scale: int = 1,
    sigma: float | None = None,
    method: str | Callable[..., Tensor] = "self-trained",
    effort: str = "standard",
    seed: int = 0,
    *,
    axes: str | None = None,
    voxel: Sequence[float] | None = None,
    device: str | torch.device | None = None,
    mask: ArrayLike | None = None,
    trust_kernel: bool = False,
    centre_kernel: bool = False,
    options: Options = None,
    operator: str | Physics | None = None,
    operator_options: Options = None,
    denoiser: str | Callable[..., Tensor] | None = None,
    denoiser_options: Options = None,
    loss: str | None = None,
    observer: Observer = ignore,
) -> Result:
    """Deblur, enlarge or denoise an image or a volume, with real, non-periodic borders.

    Args:
        image: ``(H, W)``, ``(H, W, C)``, or as ``axes`` says. Integers are scaled by their type's range; floats keep
            their units.
        kernel: A spec such as ``"gaussian:1.6"`` or ``"widefield:1.2,0.52,1.33"``, a file, or an ``(h, w)`` or
            ``(h, w, C)`` array, at the result's resolution. A list gives each channel its own. ``None`` means bicubic
            with a scale, and denoising without.
        scale: The enlargement.
        sigma: The noise's standard deviation in the result's units. ``None`` estimates the noise.
        method: A registered name, or a Reconstructor.
        effort: ``"instant"``, ``"quick"``, ``"standard"`` or ``"best"``, for methods that have efforts.
        axes: A letter for each axis: Y and X, and any of T, C and Z, in any order. A kernel array then has the image's
            Y and X, or those and Z, or those and C, in the image's order. One with a Z axis makes the stack a volume.
            With a 2-D kernel or a scale, the planes are restored one by one, as time points always are.
        voxel: The input's sides along Z, Y and X, in micrometres. A microscope's spec needs it, and a calibrated
            kernel file is resampled to it.
        device: ``None`` takes a GPU if there is one that torch supports.
        mask: Of the image's shape, where it may lack any axis but Y and X, and true or non-zero where samples are to
            be ignored. Like NaN and a masked array's own, those come back as they went in.
        trust_kernel: Use the kernel as given, even if the image shows that it is upside down, has a background
            under it or is of the wrong width.
        centre_kernel: Move the kernel, by whole pixels, so that its centre of mass, or a volume's peak, is at its
            centre.
        options: Keywords for the method, such as ``{"steps": 500}``.
        operator: In place of the convolution: a DeepInverse ``LinearPhysics``, or a registered one's name with
            ``operator_options``. With an object, or the option ``img_size``, ``image`` is a measurement of any shape:
            channels last as `degrade` gives it, or a batch of one as ``physics(x)`` does. Without ``sigma``, an
            object's own noise model is used.
        denoiser: For the plug-and-play methods: a denoiser, or a registered one's name with ``denoiser_options``.
        loss: A registered loss in place of the method's own.
        observer: Is told the progress.

    Returns:
        A `Result`. Its ``image`` holds floats with the input's axes, where an integer type's largest value is 1. Its
        ``warnings`` are also issued as `RestorationWarning`.

    Raises:
        InputError: For an image, kernel or setting that cannot be used.

    Example:
        ```python
        sharp = gp.restore(photo, "gaussian:1.6").image
        result = gp.restore(stack, "widefield:1.2,0.52,1.33", axes="ZYX", voxel=(0.25, 0.1, 0.1))
        result.plot().savefig("report.png")
        ```
    """
    started, messages, device = time.perf_counter(), device_warnings(device), choose_device(device)
    intake = Intake.of(image, axes, kernel, scale, voxel, operator, operator_options, resamples=not trust_kernel)
    stored = intake.array
    check_sigma(sigma, stored)
    model = as_method(build_method(method, effort, seed, options, denoiser, denoiser_options, loss), seed)
    intake = intake.for_denoising_in_depth() if model.takes_volumes else intake
    with memory_remedy(), seeded(seed, device, None):
        physics, repairs = intake.physics(scale, device, trust_kernel=trust_kernel, centre_kernel=centre_kernel)
        intake = intake.measured_by(physics, device)
    layout = intake.layout
    ignored = checked_mask(mask, image, layout)
    if sigma is not None or not isinstance(operator, Physics):
        physics.noise_model = ZeroNoise() if sigma is None else SensorNoise(sigma)
    model = model if model.bounded_memory or len(layout.spatial) > 2 else Tiled(model, seed=seed)
    plan = _plan(model, intake, trust_kernel)

    values, frames = to_float(stored), list[Result]()
    settings = {
        "method": method if isinstance(method, str) else type(method).__name__,
        "kernel": _name_of(intake.kernel),
        "effort": effort,
        "seed": seed,
        "voxel": intake.voxel,
        "device": str(device),
    }
    for frame in _restored(values, ignored, intake, model, physics, plan, device, observer):
        shifts = [] if frame.kernel is None or trust_kernel else shift_warnings(frame.kernel, frame.settings["scale"])
        frame.warnings[:0] = messages + repairs + shifts + mask_warnings(mask)
        frame.settings.update(
            settings | frame.settings | ({} if isinstance(operator, Physics) else {"scale": int(scale)})
        )
        level = frame.sigma if sigma is None else float(sigma)
        frames.append(replace(frame, sigma=level, network=None if frames else frame.network))

    result = joined(frames, layout, intake.counts, values, time.perf_counter() - started)
    if stored.dtype.kind != "f":
        # Deconvolution raises peaks, and volumes and data deeper than 8 bits are measured as well as looked at.
        is_measured = stored.itemsize > 1 or result.settings["volume"]
        has_peaks = is_measured and (kernel is not None or scale > 1 or operator is not None)
        np.clip(result.image, -1 if stored.dtype.kind == "i" else 0, None if has_peaks else 1, out=result.image)
    for message in result.warnings:
        warnings.warn(message, RestorationWarning, stacklevel=2)
    return result


def _restored(
    values: np.ndarray,
    ignored: np.ndarray | None,
    intake: Intake,
    model: Method,
    physics: Physics,
    plan: Plan,
    device: torch.device,
    observer: Observer,
) -> Iterator[Result]:
    """Each frame's result. Frames that share a mask go to the method together, as many as it takes at once."""
    layout, counts = intake.layout, intake.counts
    frames, hidden = layout.frames(values), None if ignored is None else layout.frames(ignored)
    shares_mask = hidden is None or math.prod(hidden.shape[: len(counts)]) == 1
    size = model.at_once(layout.first(values).size, device) if shares_mask else 1
    groups = list(batched(np.ndindex(counts), size))  # noqa: B911
    for done, group in enumerate(groups):
        if hidden is not None:
            own = tuple(min(number, n - 1) for number, n in zip(group[0], hidden.shape, strict=False))
            plan = replace(plan, mask=to_tensor(hidden[own], device))
        watcher = one_of(observer, done, len(groups)) if counts and observer is not ignore else observer
        try:
            with memory_remedy():
                y = to_tensor(frames[group[0]], device)
                y = torch.cat([y, *(to_tensor(frames[index], device) for index in group[1:])]) if group[1:] else y
                runs = model.runs(y, physics, plan, ignore if group[1:] else watcher)
                # Each run is let go at once, since it holds several copies of a volume.
                results = [_result(runs.pop(0), frames[i], isinstance(physics.noise_model, ZeroNoise)) for i in group]
        except InputError as error:
            if not done:
                raise
            names = dict.fromkeys(layout.name_of(index) for index in (group[0], group[-1]))
            raise InputError(f"{' to '.join(names)}: {error}") from error
        if group[1:]:
            watcher(Progress(1, 1))
        yield from results


def _plan(model: Method, intake: Intake, trust_kernel: bool) -> Plan:
    """What the method asks for, and what is known of a user's picture. An operator object's is no picture."""
    plan, dtype, is_picture = model.plan(), intake.array.dtype, not isinstance(intake.operator, Physics)
    return replace(
        plan,
        units=unit_range if plan.units is as_given else plan.units,
        needs_margin=(lambda *_: True) if is_picture else plan.needs_margin,
        from_file=True,
        rounding=0.0 if dtype.kind == "f" else 1 / full_range(dtype) / math.sqrt(12),
        trust_kernel=trust_kernel or intake.operator is not None,
        threshold_by_noise=intake.operator is None,
    )


def _result(run: Run, frame: np.ndarray, is_estimated: bool) -> Result:
    """Of one frame, with its channels last."""
    outcome, prepared, solution = run
    given, residual = prepared.given, prepared.residual(solution)
    risk = outcome.risk if given.y.min() < given.y.max() else math.nan  # a blank page has no error to estimate
    sigma, is_local = given.typical_std, given.physics.is_local
    # An estimated level may well be a tenth too high, which says nothing against the result.
    least = -0.2 * sigma**2 if is_estimated else 0.0
    messages = prepared.warnings + outcome.warnings + residual_warnings(residual, given.noise)
    shape = (1, frame.shape[-1], *frame.shape[:-1])
    return Result(
        image=to_frame(outcome.image, frame.dtype),
        sigma=sigma,
        risk=risk if risk >= 0 else math.nan,
        risk_error=outcome.risk_error if risk >= 0 else math.nan,
        history=outcome.history,
        seconds=0.0,
        noise={**given.noise.describe(), "estimated": is_estimated},
        settings={
            "kernel_width": round(prepared.kernel_width, 2),
            "scale": given.physics.factor if is_local else 1,
            "volume": outcome.image.ndim == 5,
            "threshold": given.physics.threshold,
            "runner": outcome.runner,
        },
        warnings=messages + [NEGATIVE_RISK] * (risk < least and not prepared.has_lights),
        measurement=frame,
        residual=to_frame(residual, frame.dtype),
        kernel=given.physics.filter[0].cpu().numpy() if is_local else None,
        flagged={kind: to_frame(where.expand(shape), bool) for kind, where in prepared.flagged.items()},
        network=outcome.network,
    )


def _name_of(kernel: Any) -> Any:
    if isinstance(kernel, EachChannel):
        return [_name_of(part) for part in kernel]
    return kernel if kernel is None or isinstance(kernel, str) else "array"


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
    axes: str | None = None,
    voxel: Sequence[float] | None = None,
    operator: str | Physics | None = None,
    operator_options: Options = None,
) -> np.ndarray:
    """Blur, reduce and add Gaussian noise, in `restore`'s conventions and with its arguments.

    The image is mirrored beyond its borders. Rows and columns past the last multiple of ``scale`` are dropped. An
    operator object measures as it would by itself, with its own noise unless ``sigma`` is given.

    Returns:
        Floats with the input's axes, not clipped. A measurement that is no image has its own shape, channels last.
    """
    intake = Intake.of(image, axes, kernel, scale, voxel, operator, operator_options, is_sharp=True)
    check_sigma(sigma, intake.array)
    require(np.isfinite(intake.array).all(), "the image to degrade contains NaN or infinity")
    layout, values, device, frames = intake.layout, to_float(intake.array), torch.device("cpu"), []
    is_object = isinstance(operator, Physics)
    with seeded(seed, device, None), torch.no_grad():
        physics, _ = intake.physics(1, device)
        if sigma or not is_object:
            physics.noise_model = SensorNoise(sigma)
        has_borders = getattr(physics, "is_local", False) and not is_object
        for index in np.ndindex(intake.counts):
            x = to_tensor(layout.frames(values)[index], device).float()
            clean = measure_with_real_borders(x, physics) if has_borders else _measured(x, physics)
            frames.append(to_frame(physics.noise(clean), values.dtype))
    return layout.holding(frames[0]).joined(frames, intake.counts)


def _measured(x: Tensor, physics: Physics) -> Tensor:
    name = type(physics).__name__
    try:
        y = physics.A(x)
    except SHAPE_ERRORS as error:
        raise InputError(f"{name} cannot measure an image of (C, H, W) = {tuple(x.shape[1:])} ({error})") from error
    require(isinstance(y, Tensor) and not y.is_complex(), f"{name} gives no single real array; call it directly")
    return y
