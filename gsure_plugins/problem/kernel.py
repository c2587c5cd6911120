"""Correct a kernel that is upside down or has the wrong width.

Each correction is only proposed. It stands if a fit with it explains the image clearly better.
"""

import copy
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gsure_plugins.physics.kernels import is_lopsided, resized
from gsure_plugins.problem.kernel_evidence import KernelEvidence
from gsure_plugins.problem.kernel_width import spectral_width
from gsure_plugins.problem.problem import Problem
from gsure_plugins.problem.unexplained import unexplained
from gsure_plugins.problem.unknown import patched

_CLEARLY = 0.006  # nats for each gradient. A wrong turn seldom gains a third of that.
_SMALLEST_IMAGE = 48


class FittedKernel(NamedTuple):
    """The problem with its corrected kernel, the ratio that it was stretched by, and a sentence for each change."""

    problem: Problem
    width: float
    changes: list[str]


def fit_kernel(problem: Problem, sides: Tensor) -> FittedKernel:
    """For one image under a blur, whose noise is known or estimated. A volume's kernel is left as it is."""
    physics, width = problem.physics, 1.0
    changes: list[str] = []
    if problem.y.ndim > 4 or physics.factor > 1 or not 3 <= max(physics.extent) <= min(problem.y.shape[2:]) / 2:
        return FittedKernel(problem, width, changes)
    kernel, evidence = physics.filter[0].cpu().numpy(), cache(lambda: KernelEvidence(problem, sides))

    def adopt(proposal: np.ndarray, change: str) -> bool:
        nonlocal kernel
        given, proposed = (evidence()(torch.from_numpy(k.mean(0))) for k in (kernel, proposal))
        if is_better := proposed < given - _CLEARLY:
            kernel = proposal
            changes.append(f"the kernel does not fit the image's blur, so {change}")
        return is_better

    if min(problem.y.shape[2:]) >= _SMALLEST_IMAGE and is_lopsided(kernel):
        adopt(kernel[:, ::-1, ::-1].copy(), "it was turned by 180°")
    # The spectrum is judged against white noise. Any other would pass for a sharper image.
    ratio = 1.0 if problem.noise.correlated else spectral_width(problem.y, sides, kernel)
    if ratio < 1 and (sharp := unexplained(problem)).any():  # a few cosmic rays would pass for a sharper image too
        ratio = spectral_width(patched(problem.y, sharp), sides, kernel)
    if ratio != 1 and adopt(resized(kernel, ratio), f"it was resized to {ratio:.0%} of its width"):
        width = ratio
    return FittedKernel(_with_kernel(problem, kernel) if changes else problem, width, changes)


def _with_kernel(problem: Problem, kernel: np.ndarray) -> Problem:
    physics = copy.deepcopy(problem.physics)
    physics.update(filter=kernel)
    return replace(problem, physics=physics)
