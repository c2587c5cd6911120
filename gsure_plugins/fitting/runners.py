"""Two ways to call the same step: directly, or by replaying a CUDA graph of it."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from gsure_plugins.numerics.tensors import may_wait

_WARM_UP_STEPS = 3


class EagerRunner:
    def __init__(self, step: Callable[[], None]) -> None:
        self.step, self.name = step, "eager"

    def __call__(self) -> None:
        self.step()


class GraphRunner(EagerRunner):
    """The warm-up steps are the fit's real first steps, and capturing computes nothing, so neither leaves a trace."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        super().__init__(step)
        self.device, self.calls = device, 0
        self.obstacle: str | None = None
        self.stream = torch.cuda.Stream(device)

    def __call__(self) -> None:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= _WARM_UP_STEPS:
                self._warm_up()
                return
            if self.calls == _WARM_UP_STEPS + 1:
                self._capture()
            self.step()

    def _warm_up(self) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        previous_mode = torch.cuda.get_sync_debug_mode()
        waiting = _waiting(self.calls < _WARM_UP_STEPS)
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self.stream), waiting:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self.step()
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        torch.cuda.current_stream().wait_stream(self.stream)
        # Only the last warm-up step counts: the first ones fill caches.
        waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        self.obstacle = "a loss or operator waits for the GPU" if waits else None

    def _capture(self) -> None:
        if self.obstacle is None:
            graph = torch.cuda.CUDAGraph()
            try:
                self._record(graph, self.step)
            except RuntimeError as error:
                self.obstacle = str(error).partition("\n")[0]
                self._recover()
            else:
                self.step = graph.replay
        self.name = "cuda-graph" if self.obstacle is None else f"eager: {self.obstacle}"

    def _record(self, graph: torch.cuda.CUDAGraph, step: Callable[[], object]) -> None:
        # Some releases of torch leave a failed capture's stream current, so the outer block restores the caller's.
        with torch.cuda.stream(self.stream), _no_collection(), _waiting(False):  # noqa: SIM117
            with torch.cuda.graph(graph, stream=self.stream):
                step()

    def _recover(self) -> None:
        """They also leave the random generator in capture mode, until another capture ends well."""
        self.stream = torch.cuda.Stream(self.device)
        with suppress(RuntimeError):
            self._record(torch.cuda.CUDAGraph(), lambda: torch.zeros(1, device=self.device))


@contextmanager
def _waiting(is_allowed: bool) -> Iterator[None]:
    token = may_wait.set(is_allowed)
    try:
        yield
    finally:
        may_wait.reset(token)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an old graph during a capture is a CUDA error, and anyone's reference cycle may hold one."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
