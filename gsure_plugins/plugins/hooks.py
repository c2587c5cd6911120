"""The hooks that a plugin may implement. Each returns an iterable of records."""

from collections.abc import Iterable

import pluggy

from gsure_plugins.plugins.records import Denoiser, Kernel, Loss, Method, Operator, Rule

GROUP = "gsure_plugins"
hookimpl = pluggy.HookimplMarker(GROUP)
hookspec = pluggy.HookspecMarker(GROUP)


class Hooks:
    @hookspec
    def gsure_operators(self) -> Iterable[Operator]:  # type: ignore[empty-body]
        """Forward operators, for ``--operator``."""

    @hookspec
    def gsure_kernels(self) -> Iterable[Kernel]:  # type: ignore[empty-body]
        """Parametric point-spread functions, for ``--kernel``."""

    @hookspec
    def gsure_rules(self) -> Iterable[Rule]:  # type: ignore[empty-body]
        """Pseudo-inverse rules, for `thresholded`."""

    @hookspec
    def gsure_losses(self) -> Iterable[Loss]:  # type: ignore[empty-body]
        """Losses, for ``--loss``."""

    @hookspec
    def gsure_denoisers(self) -> Iterable[Denoiser]:  # type: ignore[empty-body]
        """Denoisers, for ``--denoiser``."""

    @hookspec
    def gsure_methods(self) -> Iterable[Method]:  # type: ignore[empty-body]
        """Reconstructors, for ``--method``."""


HOOK_NAMES = [name for name in vars(Hooks) if name.startswith("gsure_")]
