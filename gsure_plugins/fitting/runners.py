"""Two ways to call the same step: directly, or by replaying a CUDA graph of it."""

import warnings
from collections.abc import Callable

import torch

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
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self.stream):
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
                with torch.cuda.graph(graph, stream=self.stream):
                    self.step()
            except RuntimeError as error:
                self.obstacle = str(error).splitlines()[0]
            else:
                self.step = graph.replay
        self.name = "cuda-graph" if self.obstacle is None else f"eager: {self.obstacle}"
