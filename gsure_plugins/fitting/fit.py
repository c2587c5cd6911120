"""The one fit loop. It names no loss and no method."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gsure_plugins.errors import DivergenceError
from gsure_plugins.fitting.keepers import LowestLoss
from gsure_plugins.fitting.runners import EagerRunner, GraphRunner
from gsure_plugins.loss.base import QueryLoss
from gsure_plugins.networks.precision import full_precision


@dataclass
class Update:
    """Some weighted losses and the optimisers that they drive.

    ``inputs`` draws the keywords that the losses are called with: at least ``y``, ``x_net`` and ``physics``.
    ``exact`` runs the whole update in true float32, as a small finite difference needs.
    """

    inputs: Callable[[], dict[str, Any]]
    losses: list[tuple[float, Callable[..., Tensor]]]
    optimizers: Sequence[torch.optim.Optimizer]
    exact: bool = False


def adam(parameters: Iterable[Tensor], rate: float, **options: Any) -> torch.optim.Adam:
    """Fused Adam whose rate lives on the device, where a schedule can change it under a CUDA graph."""
    weights = [weight for weight in parameters if weight.requires_grad]
    device = weights[0].device
    return torch.optim.Adam(
        weights, torch.tensor(rate, device=device), fused=True, capturable=device.type == "cuda", **options
    )


class Fit:
    """A model with the signature ``model(y, physics)``, and the updates that train it.

    Args:
        keeper: Is offered the last update's ``x_net`` and the value of its first loss.
        schedule: Maps the step's number to a factor on every learning rate.
        graph: Whether to replay the step as a CUDA graph on a GPU.
    """

    def __init__(
        self,
        model: nn.Module,
        updates: Sequence[Update],
        keeper: LowestLoss | None = None,
        schedule: Callable[[int], float] | None = None,
        graph: bool = True,
    ) -> None:
        self.model, self.keeper, self.schedule, self.graph = model, keeper, schedule, graph
        groups = [group for update in updates for optimizer in update.optimizers for group in optimizer.param_groups]
        self.rates = [(group["lr"], float(group["lr"])) for group in groups]
        self.loss = torch.zeros((), device=groups[0]["params"][0].device)
        self.steps_done, self.first_loss, self.diverged = 0, math.nan, False
        self.switch(updates)

    def switch(self, updates: Sequence[Update]) -> None:
        """Go on with other losses for the same optimisers."""
        self.updates, device = updates, self.loss.device
        self.runner = GraphRunner(self.step, device) if self.graph and device.type == "cuda" else EagerRunner(self.step)

    def step(self) -> None:
        """One step of every update. It reads no tensor's value and rebinds nothing, so it can be captured."""
        for update in self.updates:
            weights = [
                w for optimizer in update.optimizers for group in optimizer.param_groups for w in group["params"]
            ]
            for weight in weights:
                weight.grad = None
            with full_precision(self.loss.device) if update.exact else nullcontext():
                inputs = update.inputs()
                values = self._evaluate([loss for _, loss in update.losses], inputs)
                total = sum(weight * value for (weight, _), value in zip(update.losses, values, strict=True))
                torch.autograd.backward(total, inputs=weights)  # type: ignore[arg-type]
            for optimizer in update.optimizers:
                optimizer.step()
        self.loss.copy_(values[0].detach())
        if self.keeper is not None:
            self.keeper.offer(inputs["x_net"].detach(), self.loss)

    def run(self, steps: int, every: int) -> Iterator[int]:
        """Take up to ``steps`` more steps, and pause after each ``every`` to yield the count so far."""
        for step in range(1, steps + 1):
            if self.schedule is not None:
                for rate, full in self.rates:
                    rate.fill_(full * self.schedule(self.steps_done + 1))
            self.runner()
            self.steps_done += 1
            if self.steps_done == 1:
                self.first_loss = float(self.loss)
            if step % every == 0 or step == steps:
                self.diverged = not math.isfinite(self.loss) or (step == steps and self._ended_worse())
                if self.diverged:
                    return
                yield self.steps_done
                if self.keeper is not None and self.keeper.satisfied():
                    return

    def kept(self) -> Tensor:
        """The iterate that the keeper chose."""
        if self.keeper is None or not math.isfinite(self.keeper.loss):
            raise DivergenceError("the fit diverged before it had a finite iterate; check the operator and the units")
        return self.keeper.result(self.diverged)

    def raise_if_diverged(self) -> None:
        """For a fit that keeps no iterate."""
        if self.diverged:
            raise DivergenceError(f"the fit diverged by step {self.steps_done}; check the operator and the noise level")

    def _ended_worse(self) -> bool:
        # Only a fit with a keeper sees the same data at each step, and Adam's first steps may overshoot.
        comparable = self.keeper is not None and self.steps_done >= 20
        return comparable and float(self.loss) > self.first_loss + 2 * abs(self.first_loss)

    def _evaluate(self, losses: Sequence[Callable[..., Tensor]], inputs: dict[str, Any]) -> list[Tensor]:
        values = {}
        queries = {
            index: loss.query(inputs["y"], inputs["x_net"], inputs["physics"])
            for index, loss in enumerate(losses)
            if isinstance(loss, QueryLoss)
        }
        if queries:
            answers = self.model(torch.cat([query.y for query in queries.values()]), inputs["physics"])
            answers = answers.split([len(query.y) for query in queries.values()])
            values = {
                index: query.score(answer) for (index, query), answer in zip(queries.items(), answers, strict=True)
            }
        return [
            (values[index] if index in values else loss(x=None, model=self.model, epoch=0, **inputs)).mean()
            for index, loss in enumerate(losses)
        ]
