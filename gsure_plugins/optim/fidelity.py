"""A warm-started network fit as the data step of ``deepinv.optim.ADMM``."""

import copy
import warnings
from typing import Any

import torch
from deepinv.loss import Loss
from deepinv.optim import DataFidelity
from deepinv.physics import Physics
from torch import Tensor

from gsure_plugins.errors import RestorationWarning, require
from gsure_plugins.fitting import Fit, LastIterate, NetworkMethod
from gsure_plugins.numerics.tensors import Measurement, agree, each, fixed_probe, sample_mean, seeded
from gsure_plugins.physics import thresholded
from gsure_plugins.physics.convert import image_size
from gsure_plugins.problem.batches import single_samples


class NetworkFidelity(DataFidelity):
    r"""The data term $n L(\theta)$, where L is a method's loss and n counts the image's entries.

    Each `prox` continues the method's fit for ``steps`` steps. Another measurement or operator starts a new fit.
    Give `start` to ADMM as ``custom_init``, so that every run begins afresh from $(A^\dagger y, 0)$.
    """

    def __init__(self, method: NetworkMethod, steps: int = 100) -> None:
        super().__init__()
        require(isinstance(method, NetworkMethod), f"{type(method).__name__} is not a single network fit")
        require(steps >= 1, f"steps must be at least 1, not {steps}")
        self.method, self.steps = method, steps
        self.fits: list[tuple[Fit, _Proximity]] = []
        self.problem: tuple[Measurement, Measurement] | None = None

    def start(self, y: Measurement, physics: Physics) -> tuple[Tensor, Tensor]:
        """Forget the warm fits, and return ADMM's first estimate and dual variable."""
        self.fits, self.problem = [], None
        x = thresholded(physics, self.method.threshold, image_size(y, physics)).A_dagger(y)
        return x, torch.zeros_like(x)

    def prox(self, x: Tensor, y: Measurement, physics: Physics, *args: Any, gamma: Any = 1.0, **kwargs: Any) -> Tensor:
        r"""Approximately minimise $\gamma n L(\theta) + \tfrac12 \|f_\theta - x\|^2$, and return the output."""
        with torch.inference_mode(False), torch.enable_grad():
            problem = each(torch.clone, y), copy.deepcopy(physics).A(fixed_probe(x.shape, x))
            if self.problem is None or not all(agree(*pair, 1e-7) for pair in zip(problem, self.problem, strict=True)):
                self.fits = [self._prepare(*sample) for sample in single_samples(y, physics, self.method.sigma)]
                self.problem = problem
            gammas = torch.as_tensor(gamma).flatten().expand(len(x))
            outputs = [self._continue(*fit, *rest) for fit, *rest in zip(self.fits, x, gammas, strict=True)]
        return torch.cat(outputs).to(x.dtype)

    def fn(self, x: Tensor, y: Measurement, physics: Physics, *args: Any, **kwargs: Any) -> Tensor:
        """The fits' latest loss, in sums. It is a function of the networks and not of ``x``."""
        losses = [fit.loss for fit, _ in self.fits] or [x.new_tensor(torch.inf)] * len(x)
        return torch.stack(losses) * x[0].numel()

    def _prepare(self, y: Tensor, physics: Physics) -> tuple[Fit, "_Proximity"]:
        with seeded(self.method.seed, y.device):
            y = y.float()
            img_size = image_size(y, physics)
            fit = self.method.prepare(y, thresholded(physics, self.method.threshold, img_size))
        proximity = _Proximity(y.new_zeros(1, *img_size))
        fit.updates[-1].losses.append((1.0, proximity))
        fit.keeper = LastIterate(proximity.target)
        # At a constant rate the last iterate is a noisy one, and ADMM would carry that noise on.
        fit.schedule = lambda step: min(1.0, 4 * (1 - (step - 1) % self.steps / self.steps))
        return fit, proximity

    def _continue(self, fit: Fit, proximity: "_Proximity", target: Tensor, gamma: Tensor) -> Tensor:
        if not fit.diverged:
            proximity.target.copy_(target.detach())
            proximity.weight.copy_(0.5 / gamma.detach())
            with seeded(self.method.seed + 1 + fit.steps_done, target.device):
                for _ in fit.run(self.steps, every=self.steps):
                    pass
            if fit.diverged:
                warnings.warn("the fit diverged; ADMM goes on with its best finite iterate", RestorationWarning, 2)
        return fit.kept()


class _Proximity(Loss):
    """ADMM's pull towards a target. Both it and its weight are changed in place, as a CUDA graph needs."""

    def __init__(self, target: Tensor) -> None:
        super().__init__()
        self.target, self.weight = target, target.new_zeros(())

    def forward(self, x_net: Tensor, **kwargs: Any) -> Tensor:
        return self.weight * sample_mean((x_net - self.target).square())
