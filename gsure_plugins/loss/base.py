"""What the losses share: finding the pseudo-inverse, and asking the model about another measurement."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from deepinv.loss import Loss
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.numerics.tensors import Measurement, agree, fixed_probe, flatten
from gsure_plugins.physics import ThresholdedPhysics, thresholded
from gsure_plugins.physics.base import checked_threshold
from gsure_plugins.physics.convert import is_thresholded


class PseudoInverse:
    """The thresholded form of whichever operator a loss is called with.

    Trainers change operators in place, so the last one is recognised by its response to a probe.
    """

    def __init__(self, threshold: float | None) -> None:
        self.threshold = None if threshold is None else checked_threshold(threshold)
        self.last: tuple[Tensor, Measurement, ThresholdedPhysics] | None = None

    def __call__(self, physics: Physics, like: Tensor) -> tuple[ThresholdedPhysics, float]:
        if not is_thresholded(physics):
            with torch.no_grad():
                physics = self._converted(physics, like)
        return physics, physics.threshold if self.threshold is None else self.threshold

    def _converted(self, physics: Physics, like: Tensor) -> ThresholdedPhysics:
        if self.last is not None:
            probe, response, converted = self.last
            comparable = (probe.shape, probe.device, probe.dtype) == (like.shape, like.device, like.dtype)
            if comparable and agree(physics.A(probe), response, 1e-6):
                return converted
        with torch.inference_mode(False), torch.no_grad():
            probe, converted = fixed_probe(like.shape, like), thresholded(physics, self.threshold, like.shape[1:])
            self.last = probe, physics.A(probe), converted
        return converted

    def __getstate__(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "last": None}


class LastMeasurement:
    """Remembers a loss's last batch, in place and with no wait for the device, as a CUDA graph needs."""

    def __init__(self) -> None:
        self.y: Tensor | None = None

    def repeats(self, y: Measurement) -> Tensor:
        """For each sample, whether it is what the last call had. At the first call, each is."""
        y = flatten(y).detach()
        if self.y is None or (self.y.shape, self.y.device) != (y.shape, y.device):
            with torch.inference_mode(False):
                self.y = y.clone() if self.y is None else torch.full_like(y, torch.nan)
        same = (y == self.y).all(1)
        self.y.copy_(y)
        return same


class Query(NamedTuple):
    """A measurement for the model to restore, and how to turn its answer into the loss."""

    y: Measurement
    score: Callable[[Tensor], Tensor]


class QueryLoss(Loss):
    """A loss on the model's answer to one other measurement. A fit asks all its queries in a single pass."""

    def query(self, y: Measurement, x_net: Tensor, physics: Physics) -> Query:
        raise NotImplementedError

    def forward(self, y: Measurement, x_net: Tensor, physics: Physics, model: Callable, **kwargs: Any) -> Tensor:
        query = self.query(y, x_net, physics)
        return query.score(model(query.y, physics))
