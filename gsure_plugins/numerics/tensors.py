"""Small tensor helpers that also serve the ``TensorList`` measurements of stacked physics."""

import copy
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from deepinv.utils import TensorList
from torch import Tensor

Measurement = Any  # a Tensor or a TensorList
_FEW_VALUES = 64
may_wait: ContextVar[bool] = ContextVar("may_wait", default=True)
"""Whether a tensor's value may be read. It may not in a step that is about to become a CUDA graph."""


def parts(y: Measurement) -> list[Tensor]:
    return list(y.x) if isinstance(y, TensorList) else [y]


def each(function: Callable[..., Tensor], *ys: Measurement) -> Measurement:
    """Apply ``function`` to tensors, or part by part to tensor lists."""
    if isinstance(ys[0], TensorList):
        return TensorList([function(*group) for group in zip(*map(parts, ys), strict=True)])
    return function(*ys)


def flatten(y: Measurement) -> Tensor:
    return torch.cat([part.flatten(1) for part in parts(y)], 1)


def sample_mean(x: Tensor) -> Tensor:
    return x.flatten(1).mean(1)


def inner(a: Tensor, b: Tensor) -> Tensor:
    """The real inner product, entry by entry."""
    return (a.conj() * b).real if a.is_complex() else a * b


def mean_square(x: Tensor) -> Tensor:
    return sample_mean(inner(x, x))


def per_sample(value: float | Sequence[float] | Tensor, like: Tensor) -> Tensor:
    """Shape one value, or one for each sample, to broadcast against ``like``."""
    tensor = torch.as_tensor(value, dtype=like.real.dtype)
    if tensor.is_cpu and like.is_cuda and 0 < tensor.numel() <= _FEW_VALUES and not tensor.requires_grad:
        # A copy from the host waits for the device, and a CUDA graph cannot hold it.
        numbers = [like.new_full((), number, dtype=tensor.dtype) for number in tensor.flatten().tolist()]
        tensor = (numbers[0] if len(numbers) == 1 else torch.stack(numbers)).view(tensor.shape)
    return tensor.to(like.device)[(...,) + (None,) * (like.ndim - tensor.ndim)]


def fixed_probe(shape: Sequence[int], like: Tensor) -> Tensor:
    """Random signs that are the same on every call and leave the global random state alone."""
    generator = torch.Generator().manual_seed(_private_seed(0, "fixed probe"))
    signs = torch.randint(2, tuple(shape), generator=generator) * 2 - 1
    return signs.to(like.device, like.dtype)


def agree(a: Measurement, b: Measurement, tolerance: float = 2e-3) -> bool:
    """Whether two measurements have one shape and differ by at most ``tolerance``, relatively.

    The default allows for convolutions in TF32.
    """
    if [part.shape for part in parts(a)] != [part.shape for part in parts(b)]:
        return False
    return bool((flatten(a) - flatten(b)).norm() <= tolerance * flatten(b).norm())


def private_copy[T](model: T) -> T:
    """A deep copy, also of objects that hold an imported module, as deepinv's BM3D does."""
    return copy.deepcopy(model, {id(module): module for module in list(sys.modules.values())})


def same_draws_again(device: torch.device) -> AbstractContextManager:
    """Restore the random state after the block. A CUDA graph cannot capture that, so there it does nothing."""
    gpus = [device] if device.type == "cuda" else []
    return torch.random.fork_rng(gpus, not (gpus and torch.cuda.is_current_stream_capturing()), device_type="cuda")


@contextmanager
def seeded(seed: int, device: torch.device, purpose: str | None = "") -> Iterator[None]:
    """Seed torch inside the block, and restore the caller's random state after it.

    The stream is not that of ``torch.manual_seed(seed)``, which may have drawn the measurement's own noise. Each
    ``purpose`` has streams of its own, for draws that must be independent whatever their seeds. ``None`` is for what
    is drawn on the user's behalf, such as a simulated measurement: it is the user's own stream.
    """
    seed = seed if purpose is None else _private_seed(seed, purpose)
    with same_draws_again(device):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def _private_seed(seed: int, purpose: str) -> int:
    digest = hashlib.sha256(f"gsure-plugins/{purpose}/{int(seed)}".encode()).digest()
    # The CPU's generator reads only the low 32 bits. With the highest of those set, no small seed is ever met.
    return int.from_bytes(digest[:7], "little") | 2**31
