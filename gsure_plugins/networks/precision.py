"""Run a network channels-last, in reduced precision where the hardware gains from it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import torch
from torch import Tensor, nn

from gsure_plugins.errors import require

Precision = Literal["auto", "float32", "bfloat16"]
is_full_precision: ContextVar[bool] = ContextVar("is_full_precision", default=False)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Run every network in true float32: with no autocast, ours or the caller's, and no TF32."""
    backends = (torch.backends.cudnn.conv, torch.backends.cuda.matmul) if device.type == "cuda" else ()  # type: ignore[attr-defined]
    before, token = [backend.fp32_precision for backend in backends], is_full_precision.set(True)
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        is_full_precision.reset(token)
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    choices = ("auto", "float32", "bfloat16")
    require(precision in choices, f"precision must be one of {', '.join(choices)}, not {precision!r}")
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def reduced_precision(precision: str, device: torch.device) -> AbstractContextManager:
    """The block that a network runs in."""
    reduced = uses_bfloat16(precision, device) and not is_full_precision.get()
    # A CUDA graph cannot replay autocast's cache of weights.
    return torch.autocast(device.type, torch.bfloat16 if reduced else None, reduced, cache_enabled=False)


class Tuned(nn.Module):
    """A network on the fast path. Its weights, input and output stay float32."""

    def __init__(self, network: nn.Module, precision: str, device: torch.device) -> None:
        super().__init__()
        self.precision, self.reduced = precision, uses_bfloat16(precision, device)
        self.network = network.to(device)
        for weight in self.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor, *args: Any) -> Tensor:
        with reduced_precision(self.precision, x.device):
            return self.network(x.movedim(1, -1).contiguous().movedim(-1, 1), *args).float()
