"""Wiener estimates for an operator with no Fourier structure."""

from collections.abc import Sequence

from deepinv.physics import LinearPhysics
from torch import Tensor

from gsure_plugins.numerics.grids import from_spectrum, laplacian, to_spectrum
from gsure_plugins.numerics.solver import conjugate_gradients
from gsure_plugins.numerics.tensors import fixed_probe

_MAX_ITERATIONS, _WHITE_ITERATIONS = 16, 3


class IterativeWiener:
    """A fixed number of conjugate-gradient steps for each σ²/v, preconditioned by the convolution nearest to AᵀA.

    The prior is v / Laplacian if it is ``smooth``, and otherwise white.
    """

    def __init__(self, physics: LinearPhysics, dampings: Sequence[float], y: Tensor, smooth: bool = True) -> None:
        self.physics, self.grid = physics, tuple(physics.img_size[1:])
        probes = fixed_probe((8, *physics.img_size), y)
        response = to_spectrum(physics.A_adjoint_A(probes), self.grid) * to_spectrum(probes, self.grid).conj()
        power = response.real.mean((0, 1)) / probes[0, 0].numel()
        # With less damping than this, a few steps could not carry the data into the operator's null space.
        boost = max(1.0, 0.05 * float(power.mean()) / dampings[len(dampings) // 2])
        weights = y.new_tensor(dampings).view(-1, *[1] * len(physics.img_size))
        self.penalty = boost * weights * (laplacian(self.grid, y.device).to(y.dtype) if smooth else 1)
        self.preconditioner = 1 / (_smooth(power.clamp_min(0)) + self.penalty)
        # As few steps as bring the real measurement's estimates within 2% of where they end.
        self.iterations = _MAX_ITERATIONS if smooth else _WHITE_ITERATIONS
        if not smooth:
            return
        final = self(y)
        for self.iterations in (1, 2, 3, 4, 6, 8, 12, _MAX_ITERATIONS):  # noqa: B020
            if (self(y) - final).norm() <= 0.02 * final.norm():
                break

    def __call__(self, y: Tensor) -> Tensor:
        def filtered(x: Tensor, gain: Tensor) -> Tensor:
            return from_spectrum(to_spectrum(x, self.grid) * gain, self.grid)

        return conjugate_gradients(
            lambda x: self.physics.A_adjoint_A(x.flatten(0, 1)).reshape(x.shape) + filtered(x, self.penalty),
            self.physics.A_adjoint(y)[:, None].repeat_interleave(len(self.penalty), 1),
            lambda residual: filtered(residual, self.preconditioner),
            len(self.physics.img_size),
            self.iterations,
        )


def _smooth(spectrum: Tensor) -> Tensor:
    """Average each frequency with the rows next to it, which also keeps a noisy estimate away from zero."""
    return (2 * spectrum + spectrum.roll(1, 0) + spectrum.roll(-1, 0)) / 4 + 1e-4 * spectrum.mean()
