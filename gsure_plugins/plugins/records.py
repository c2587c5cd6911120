"""What a plugin contributes: small frozen records that point at code without importing it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar


@dataclass(frozen=True)
class Record:
    """A name, its target and a one-line summary.

    The target is a ``"module:attribute"`` string, imported on first use, or the object itself.
    """

    kind: ClassVar[str]
    name: str
    target: str | Callable[..., Any]
    summary: str = ""


class Operator(Record):
    """``target(img_size, **options)`` returns a deepinv ``LinearPhysics``."""

    kind = "operator"


class Kernel(Record):
    """``target(*numbers)`` returns a 2-D array; the numbers follow the colon in ``name:1,2``.

    A target with the keyword ``voxel`` gets the sides along Z, Y and X in micrometres, and returns a ``(d, h, w)``
    array. With ``size``, it also gets the stack's shape.
    """

    kind = "kernel"


@dataclass(frozen=True)
class Rule(Record):
    """``target(physics, img_size, threshold)`` returns a `ThresholdedPhysics`, or ``None`` to decline.

    ``physics`` is the class that the rule serves, or its ``"module:Class"`` string.
    """

    kind = "rule"
    physics: str | type = field(kw_only=True)


class Loss(Record):
    """``target()`` returns a deepinv ``Loss``."""

    kind = "loss"


class Denoiser(Record):
    """``target(**options)`` returns a deepinv ``Denoiser``."""

    kind = "denoiser"


class Method(Record):
    """``target(**options)`` returns a deepinv ``Reconstructor``."""

    kind = "method"
