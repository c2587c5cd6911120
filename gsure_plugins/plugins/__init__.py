"""Find operators, kernels, pseudo-inverse rules, losses, denoisers and methods by name."""

from gsure_plugins.plugins.hooks import hookimpl
from gsure_plugins.plugins.records import Denoiser, Kernel, Loss, Method, Operator, Record, Rule
from gsure_plugins.plugins.registry import accepts, build, entries, load, register, unregister

__all__ = [
    "Denoiser",
    "Kernel",
    "Loss",
    "Method",
    "Operator",
    "Record",
    "Rule",
    "accepts",
    "build",
    "entries",
    "hookimpl",
    "load",
    "register",
    "unregister",
]
