"""Share files between the processes that ``torchrun`` starts."""

import warnings
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from deepinv.distributed import DistributedContext


class Rank:
    """This process's place. Without ``torchrun`` it is the only one.

    Attributes:
        indices: Its share of ``count`` jobs: every n-th.
        device: Its own GPU, unless ``device`` names one.
    """

    def __init__(self, count: int, device: torch.device) -> None:
        mode = "cpu" if device.type == "cpu" else "gpu"
        with (
            DistributedContext(backend="gloo", cleanup=False, device_mode=mode) as context,
            warnings.catch_warnings(action="ignore", category=UserWarning),  # a process may have nothing to do
        ):
            self.indices = context.local_indices(count)
        self.device = context.device if device.index is None else device
        self.is_shared = context.created_dist
        # By default, the first to finish would wait only half an hour for the last.
        self._group: Any = dist.new_group(timeout=timedelta(days=365)) if self.is_shared else None

    def total(self, number: int) -> int:
        """The sum over all processes. It waits for them, as ``torchrun`` kills all when one exits with a failure."""
        numbers = torch.tensor(number)
        if self.is_shared:
            dist.all_reduce(numbers, group=self._group)
            dist.destroy_process_group()
        return int(numbers)
