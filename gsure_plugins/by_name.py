"""Turn the names and options that users give into a device, a method and an operator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gsure_plugins import plugins
from gsure_plugins.errors import InputError, require
from gsure_plugins.models.efforts import EFFORTS
from gsure_plugins.physics import ThresholdedDownsampling
from gsure_plugins.physics.convert import require_linear
from gsure_plugins.physics.kernels import centred, make_kernel

Options = Mapping[str, Any] | None


def choose_device(device: str | torch.device | None) -> torch.device:
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise InputError(f"unknown device {device!r}; use cpu, cuda or cuda:N") from None
    available = chosen.type == "cpu" or (chosen.type == "cuda" and (chosen.index or 0) < torch.cuda.device_count())
    require(available, f"device {str(device)!r} is not available; use cpu, or cuda:N with a GPU")
    return chosen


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


def build_physics(
    img_size: tuple[int, ...],
    kernel: str | ArrayLike | None,
    scale: int,
    operator: str | None,
    options: Options,
    device: torch.device,
    trust_kernel: bool = False,
    centre_kernel: bool = False,
) -> Any:
    require(operator or not options, "operator options need an operator")
    weights = make_kernel(kernel, scale, img_size, trust_kernel)
    filter = torch.from_numpy(centred(weights, scale) if centre_kernel else weights).float()[None].to(device)
    if operator is None:
        return ThresholdedDownsampling(img_size, filter, scale)
    target = plugins.load("operator", operator)
    require(kernel is None or plugins.accepts(target, "filter"), f"operator {operator!r} takes no kernel")
    require(scale == 1 or plugins.accepts(target, "factor"), f"operator {operator!r} takes no scale")
    physics = plugins.build(
        "operator", operator, img_size, offered={"filter": filter, "factor": scale}, **(options or {})
    )
    require_linear(physics)
    return physics.to(device)
