"""Restore one blurred, noisy or low-resolution image from that image alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gsure_plugins.plugins import hookimpl

if TYPE_CHECKING:
    from gsure_plugins.api import degrade, restore, save_start
    from gsure_plugins.tuning import risk, tune

__all__ = ["degrade", "hookimpl", "restore", "risk", "save_start", "tune"]
__version__ = "0.1.0"

_HOMES = {"restore": "api", "degrade": "api", "save_start": "api", "risk": "tuning", "tune": "tuning"}
_MODULES = ("errors", "fitting", "io", "loss", "models", "networks", "optim", "physics", "problem", "testing", "tiling")


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `gsure --help` must not pay.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_MODULES})
