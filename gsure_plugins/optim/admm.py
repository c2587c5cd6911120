"""Equation 11 of Abu-Hussein et al., on deepinv's own ADMM iterator."""

import copy
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from deepinv.optim import ADMM, L2, PnP
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome, Progress
from gsure_plugins.noise import Level, typical_std
from gsure_plugins.numerics.tensors import private_copy
from gsure_plugins.optim.fidelity import NetworkFidelity
from gsure_plugins.physics import ThresholdedPhysics

_FIRST_STRENGTH = 49 / 255
_LEAST_NOISE = 0.5 / 255


class PnPADMM(Method):
    r"""Minimise $\ell(x) + \beta s(x)$, where a denoiser at noise level $\sqrt{\beta / \rho}$ stands for s.

    It starts from $(A^\dagger y, 0)$ and returns the denoiser's last iterate. The papers do not give β, ρ or the
    step counts: the defaults were chosen on Set5.

    Example:
        ```python
        x_hat = PnPADMM(gp.models.LearntDenoiser())(y, physics)
        ```

    Args:
        denoiser: Any deepinv denoiser.
        fidelity: A network fit as the data step. ``None`` means $\ell = \tfrac12 \|Ax - y\|^2$.
        beta: ``None`` scales it with the noise.
        rho: One value, or one for each iteration. ``None`` lowers the denoiser's level step by step for least
            squares, and holds it for a network.
    """

    def __init__(
        self,
        denoiser: Callable[..., Tensor],
        fidelity: NetworkFidelity | None = None,
        beta: float | None = None,
        rho: float | Sequence[float] | None = None,
        iterations: int = 10,
        sigma: Level | None = None,
        threshold: float | None = None,
        seed: int = 0,
    ) -> None:
        if fidelity is not None:
            sigma = fidelity.method.sigma if sigma is None else sigma
            threshold = fidelity.method.threshold if threshold is None else threshold
        super().__init__(sigma, threshold, seed)
        require(iterations >= 1, f"iterations must be at least 1, not {iterations}")
        require(beta is None or beta > 0, f"beta must be positive, not {beta}")
        if rho is not None:
            require(np.size(rho) in (1, iterations) and np.min(rho) > 0, "rho must be positive, once or per iteration")
        self.denoiser, self.fidelity, self.beta, self.rho, self.iterations = denoiser, fidelity, beta, rho, iterations

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        beta, rho = self._weights(max(typical_std(y, physics), _LEAST_NOISE))
        # Some denoisers remember their last call, and all may live on another device.
        denoiser, count = private_copy(self.denoiser), itertools.count(1)
        steps = 1 if self.fidelity is None else self.fidelity.steps
        if isinstance(denoiser, torch.nn.Module):
            denoiser.to(y.device).eval()

        def denoise(x: Tensor, level: float) -> Tensor:
            x = denoiser(x, level)
            observer(Progress(next(count) * steps, self.iterations * steps, x))
            return x

        fidelity = L2()
        if self.fidelity is not None:
            method = copy.copy(self.fidelity.method)
            method.sigma, method.threshold, method.seed = None, None, self.seed  # the operator carries the first two
            fidelity = NetworkFidelity(method, self.fidelity.steps)
        admm = ADMM(
            data_fidelity=fidelity,
            prior=PnP(denoise),
            stepsize=(1 / rho).tolist(),
            g_param=np.sqrt(beta / rho).tolist(),
            max_iter=self.iterations,
        )
        start = physics.A_dagger(y)
        try:
            outcome = Outcome(admm(y, physics, init=(start, torch.zeros_like(start))))
            for fit, _ in getattr(fidelity, "fits", []):
                outcome.runner = fit.runner.name
                outcome.warnings += ["the fit diverged; ADMM went on with its best finite iterate"] * fit.diverged
        finally:
            # deepinv's ADMM is a reference cycle, which would keep the networks and their CUDA graphs alive.
            getattr(fidelity, "fits", []).clear()
        return outcome

    def _weights(self, sigma: float) -> tuple[float, np.ndarray]:
        if self.fidelity is None:
            last = 2 * max(sigma, 5 / 255)
            beta, levels = 0.6 * sigma**2, np.geomspace(max(_FIRST_STRENGTH, last), last, self.iterations)
        elif self.fidelity.method.inverts:
            level = min(max(3 * sigma, 10 / 255), _FIRST_STRENGTH)
            beta, levels = 0.5 * level**2, np.array([level])
        else:
            beta, levels = 2 * sigma**2, np.array([max(2 * sigma, 20 / 255)])
        rho = beta / levels**2 if self.rho is None else self.rho
        return self.beta or beta, np.broadcast_to(rho, self.iterations).astype(float)
