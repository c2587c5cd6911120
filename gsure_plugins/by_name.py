"""Turn the names and options that users give into a device, a method and an operator."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins import plugins
from gsure_plugins.errors import GsureError, InputError, require
from gsure_plugins.models.efforts import EFFORTS
from gsure_plugins.physics import ThresholdedDownsampling
from gsure_plugins.physics.convert import require_linear
from gsure_plugins.physics.kernels import Weights, make_filter

Options = Mapping[str, Any] | None


class DeviceMemoryError(GsureError, torch.OutOfMemoryError):
    """A GPU that ran out of memory, and what to do about it."""


def choose_device(device: str | torch.device | None) -> torch.device:
    if device in (None, "auto"):
        usable = [index for index in _gpus() if not _why_unusable(index)]
        if not usable:
            return torch.device("cpu")
        # With no index, each process under torchrun takes its own.
        return torch.device("cuda") if torch.cuda.current_device() in usable else torch.device("cuda", usable[0])
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise InputError(f"unknown device {device!r}; use cpu, cuda or cuda:N") from None
    available = chosen.type == "cpu" or (chosen.type == "cuda" and (chosen.index or 0) < torch.cuda.device_count())
    require(available, f"device {str(device)!r} is not available; use cpu, or cuda:N with a GPU")
    if chosen.type == "cuda" and (reason := _why_unusable(chosen)):
        raise InputError(f"{reason}; use the CPU, or install a build of torch for it")
    return chosen


def device_warnings(device: str | torch.device | None) -> list[str]:
    """Why the default is the CPU, although there is a GPU."""
    reasons = [_why_unusable(index) for index in _gpus()] if device in (None, "auto") else []
    return [f"{reasons[0]}, so the CPU was used"] if reasons and all(reasons) else []


@contextmanager
def memory_remedy() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise DeviceMemoryError(
            "the GPU ran out of memory; close other programs that use it, restore a smaller part, or give "
            "device='cpu' or --device cpu"
        ) from error


def _gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def _why_unusable(gpu: int | torch.device) -> str:
    """Code that is built for one generation of GPUs runs on no older one."""
    built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"(?:sm|compute)_(\d+)", name))]
    if not built:  # not NVIDIA's
        return ""
    major, minor = torch.cuda.get_device_capability(gpu)
    if 10 * major + minor >= min(built):
        return ""
    return (
        f"the GPU has compute capability {major}.{minor}, and torch {torch.__version__} needs {min(built) / 10:.1f} "
        "or more"
    )


def build_method(
    method: str | Callable[..., Tensor],
    effort: str = "standard",
    seed: int = 0,
    options: Options = None,
    denoiser: str | Callable[..., Tensor] | None = None,
    denoiser_options: Options = None,
    loss: str | None = None,
) -> Callable[..., Tensor]:
    require(effort in EFFORTS, f"unknown effort {effort!r}; choose from {', '.join(EFFORTS)}")
    require(
        isinstance(seed, int | np.integer) and 0 <= seed < 2**62,
        f"the seed must be a whole number from 0 up, not {seed}",
    )
    require(isinstance(denoiser, str) or not denoiser_options, "denoiser options need a denoiser's name")
    keywords = dict(options or {})
    require("sigma" not in keywords, "give sigma itself, not as an option of the method")
    for kind, name in (("denoiser", denoiser), ("loss", loss)):
        if name is not None and isinstance(method, str):
            example = "pnp" if kind == "denoiser" else "p-gsure"
            require(plugins.accepts(plugins.load("method", method), kind), f"{method} takes no {kind}; {example} does")
    if isinstance(denoiser, str):
        denoiser = plugins.build("denoiser", denoiser, **(denoiser_options or {}))
    if denoiser is not None:
        keywords["denoiser"] = denoiser
    if loss is not None:
        keywords["loss"] = plugins.build("loss", loss)
    if not isinstance(method, str):
        require(not keywords, "options, a denoiser and a loss apply only to a method given by name")
        return method
    return plugins.build("method", method, offered={"effort": effort, "seed": int(seed)}, **keywords)


def build_operator(
    img_size: tuple[int, ...],
    kernel: Weights,
    scale: int,
    operator: str | Physics | None,
    options: Options,
    device: torch.device,
    voxel: Sequence[float] | None = None,
    trust_kernel: bool = False,
    centre_kernel: bool = False,
) -> tuple[Any, list[str]]:
    """An operator of our own to change, and a sentence for each repair of its kernel."""
    require(isinstance(operator, str) or not options, "operator options need an operator's name")
    if not (operator is None or isinstance(operator, str)):
        require_linear(operator)
        require(kernel is None and scale == 1, "an operator given as an object takes no kernel and no scale")
        return copy.deepcopy(operator).to(device), []
    options = dict(options or {})
    img_size = _checked_size(options.pop("img_size", img_size))
    weights, notes = make_filter(kernel, scale, img_size, trust_kernel, centre_kernel, voxel)
    filter = torch.from_numpy(weights).float()[None].to(device)
    if operator is None:
        return ThresholdedDownsampling(img_size, filter, scale), notes
    target = plugins.load("operator", operator)
    require(kernel is None or plugins.accepts(target, "filter"), f"operator {operator!r} takes no kernel")
    require(scale == 1 or plugins.accepts(target, "factor"), f"operator {operator!r} takes no scale")
    physics = plugins.build("operator", operator, img_size, offered={"filter": filter, "factor": scale}, **options)
    require_linear(physics)
    return physics.to(device), notes


def _checked_size(size: Any) -> tuple[int, ...]:
    array = np.asarray(size)
    require(
        array.shape in ((3,), (4,)) and array.dtype.kind in "iu" and array.min() > 0,
        f"img_size must be (C, H, W) or (C, D, H, W), not {size}",
    )
    return tuple(array.tolist())
