"""How well a kernel explains an image, with the sharp image integrated out."""

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from gsure_plugins.numerics.grids import from_spectrum, to_spectrum, wrap
from gsure_plugins.numerics.solver import conjugate_gradients
from gsure_plugins.numerics.windows import cut
from gsure_plugins.problem.problem import Problem
from gsure_plugins.problem.windows import detailed_corners

_SIDE, _WINDOWS = 192, 3
_VARIANCES = (3e-3, 3e-2, 0.3, 3, 30)  # of the prior's Gaussians, against the measured gradients' variance
_MODEL_ERROR = 0.03  # of the gradients' spread. Without it, rounding would decide for a noiseless image.
_ROUNDS, _ITERATIONS = 6, 6


class KernelEvidence:
    """Called with an ``(h, w)`` kernel, it gives the free energy of a fit with it, in nats for each gradient.

    The sharp gradients follow a mixture of Gaussians whose weights are learnt, and their posterior is taken to be
    independent, as in Levin et al. (2011). Unlike the misfit of the best image, this does not favour a narrow kernel.

    Args:
        problem: One 2-D image under a blur. Up to three of its detailed windows are used, in grey.
        sides: Its clipped samples, which are left out.
    """

    def __init__(self, problem: Problem, sides: Tensor) -> None:
        y, taps = problem.y, problem.physics.filter.shape[2:]
        grey, clipped = y.mean(1, keepdim=True), sides.any(1, keepdim=True)
        size = [min(max(_SIDE, 4 * max(problem.physics.extent)), n) for n in y.shape[2:]]
        count = min(grey.numel() // (size[0] * size[1]), _WINDOWS)
        last = torch.tensor(y.shape[2:], device=y.device) - torch.tensor(size, device=y.device)
        corners = detailed_corners(grey / grey.abs().max(), min(size), count).clamp_min(0).minimum(last)
        grey, clipped = cut(grey, corners, size), cut(clipped, corners, size)

        gradients = torch.cat([grey.diff(dim=2)[..., 1:], grey.diff(dim=3)[:, :, 1:]], 1).double()
        seen = ~(clipped[..., 1:, 1:] | clipped[..., 1:, :-1] | clipped[..., :-1, 1:])
        variance = 2 * problem.typical_std**2 / y.shape[1] + (_MODEL_ERROR * gradients.std()) ** 2 + 1e-300
        # The margin leaves room for a kernel that has been widened.
        self.grid = tuple(next_fast_len(n + int(1.3 * k), real=True) for n, k in zip(size, taps, strict=True))
        margin = (0, self.grid[1] - size[1] + 1, 0, self.grid[0] - size[0] + 1)
        self.seen = F.pad(seen.float(), margin).expand(-1, 2, -1, -1)
        self.gradients = F.pad((gradients / variance.sqrt()).float(), margin) * self.seen

    def __call__(self, kernel: Tensor) -> float:
        seen, count = self.seen, self.seen.sum().clamp_min(1)
        kernel = wrap(kernel.to(seen)[None, None], self.grid)
        transfer = to_spectrum(kernel, self.grid)
        pull = self._filtered(seen, to_spectrum(kernel.square(), self.grid).conj()).clamp_min(0)
        spread = self.gradients.square().sum() / count + 1
        variances = spread * seen.new_tensor(_VARIANCES).view(-1, 1, 1, 1, 1)
        weights, precision, x = (
            torch.ones_like(variances) / len(variances),
            torch.ones_like(seen) / 3 / spread,
            0 * seen,
        )
        for _ in range(_ROUNDS):
            x += self._step(x, transfer, pull, precision)
            uncertainty = 1 / (pull + precision)
            joint = weights.log() - (variances.log() + (x.square() + uncertainty) / variances) / 2
            shares = joint.softmax(0)
            precision, weights = (shares / variances).sum(0), shares.mean((1, 2, 3, 4), keepdim=True) + 1e-4
        misfit = seen * (self._filtered(x, transfer) - self.gradients).square() + pull * uncertainty
        return float(((misfit - uncertainty.log() - 1) / 2 - joint.logsumexp(0)).sum() / count)

    def _step(self, x: Tensor, transfer: Tensor, pull: Tensor, precision: Tensor) -> Tensor:
        """Towards the sharp gradients' mean, given each one's prior ``precision``."""

        def normal(image: Tensor) -> Tensor:
            return self._filtered(self.seen * self._filtered(image, transfer), transfer.conj()) + precision * image

        typical = precision.log().mean().exp()
        scaling, inverse = ((pull.mean() + typical) / (pull + precision)).sqrt(), 1 / (transfer.abs() ** 2 + typical)
        target = self._filtered(self.gradients, transfer.conj()) - normal(x)
        return conjugate_gradients(
            normal, target, lambda r: scaling * self._filtered(scaling * r, inverse), 2, _ITERATIONS
        )

    def _filtered(self, image: Tensor, gain: Tensor) -> Tensor:
        return from_spectrum(to_spectrum(image, self.grid) * gain, self.grid)
