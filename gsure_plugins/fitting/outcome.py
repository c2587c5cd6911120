"""What a method reports while it runs, and when it is done."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from torch import Tensor, nn


@dataclass(frozen=True)
class Progress:
    """``step`` of ``steps`` are done. ``image`` and ``risk`` describe the current estimate, where there is one."""

    step: int
    steps: int
    image: Tensor | None = None
    risk: float = math.nan


Observer = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The observer of a fit that nobody watches."""


def one_of(observer: Observer, done: int, count: int) -> Observer:
    """The observer for the next of ``count`` equal parts of a job, of which ``done`` are finished."""
    return lambda part: observer(Progress(done * part.steps + part.step, count * part.steps))


@dataclass
class Outcome:
    """One restored image.

    Attributes:
        risk: The estimated projected mean squared error; NaN if the method has no estimate.
        history: ``(step, risk)`` pairs.
        runner: ``"eager"``, ``"cuda-graph"``, or ``"eager: "`` and why no graph was captured.
        warnings: Reasons not to trust the image.
        network: The default method's, as adapted to the image. It can be the ``start`` for further images.
        risk_error: The standard error of ``risk``, where the method estimates one.
    """

    image: Tensor
    risk: float = math.nan
    history: list[tuple[int, float]] = field(default_factory=list)
    runner: str = "eager"
    warnings: list[str] = field(default_factory=list)
    network: nn.Module | None = field(default=None, repr=False)
    risk_error: float = math.nan

    def in_units(self, image: Tensor, unit: float) -> "Outcome":
        """With another image, and its risks multiplied by ``unit``."""
        history = [(step, risk * unit) for step, risk in self.history]
        return replace(self, image=image, risk=self.risk * unit, risk_error=self.risk_error * unit, history=history)


def joined(image: Tensor, parts: Sequence[Outcome]) -> Outcome:
    """The outcome for an image that was put together from equal parts."""
    warnings = list(dict.fromkeys(message for part in parts for message in part.warnings))
    risk, error = fmean(part.risk for part in parts), math.hypot(*(part.risk_error for part in parts)) / len(parts)
    return replace(parts[-1], image=image, risk=risk, risk_error=error, history=[], warnings=warnings)
