"""Where a deepinv physics keeps its parameters."""

from collections.abc import Iterator

from deepinv.physics import NoiseModel
from torch import Tensor, nn

_PER_SAMPLE = {"filter", "filters", "multipliers", "mask", "angle", "coil_maps", "Fh", "Fhc", "Fh2"}
_SOLVER_SETTINGS = {"solver", "max_iter", "tol"}


def all_modules(physics: nn.Module) -> Iterator[nn.Module]:
    """As ``modules``, with the members of stacked physics, which it does not register."""
    for module in physics.modules():
        yield module
        if isinstance(members := getattr(module, "physics_list", None), list):
            for member in members:
                yield from all_modules(member)


def holders(physics: nn.Module, name: str) -> list[nn.Module]:
    """The parts of ``physics``, its noise models among them, that have a parameter of this name."""
    modules = [] if name in _SOLVER_SETTINGS else all_modules(physics)
    return [module for module in modules if name in vars(module) | module._buffers | module._parameters]


def shapes_operator(physics: nn.Module, name: str) -> bool:
    """Whether ``A`` may depend on this keyword."""
    return any(not isinstance(module, NoiseModel) for module in holders(physics, name))


def batched_buffers(physics: nn.Module) -> Iterator[tuple[nn.Module, str, Tensor]]:
    """The filters, masks and other image-like parameters that differ from sample to sample."""
    for module in all_modules(physics):
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.ndim >= 4 and len(buffer) > 1 and name in _PER_SAMPLE:
                yield module, name, buffer


def parameter_batch(physics: nn.Module) -> int:
    return max((len(buffer) for *_, buffer in batched_buffers(physics)), default=1)
