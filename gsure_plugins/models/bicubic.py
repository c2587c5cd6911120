"""The baseline that restores nothing."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome
from gsure_plugins.physics import ThresholdedPhysics
from gsure_plugins.problem import Plan


class Bicubic(Method):
    """Pillow's bicubic enlargement by the operator's factor."""

    def plan(self) -> Plan:
        return replace(super().plan(), literal=True)

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        return Outcome(enlarge(y, physics))


def enlarge(y: Tensor, physics: ThresholdedPhysics) -> Tensor:
    require(getattr(physics, "is_local", False), "this method needs a blur, downsampling or denoising operator")
    # Only the antialiased variant uses Pillow's kernel.
    return F.interpolate(y, physics.img_size[1:], mode="bicubic", antialias=True)
