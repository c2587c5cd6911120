"""What every thresholded operator offers, built on the one method that each rule supplies."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from deepinv.physics import LinearPhysics, NoiseModel, PoissonGaussianNoise, PoissonNoise, ZeroNoise
from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.tensors import Measurement, each, fixed_probe, per_sample, sample_mean
from gsure_plugins.physics.parameters import shapes_operator
from gsure_plugins.physics.wiener import IterativeWiener

DEFAULT_THRESHOLD = 0.05
_ROUNDING = 1e-5  # of the largest sample
Bank = Callable[[Tensor], Tensor]


class ThresholdedPhysics(LinearPhysics):
    r"""A linear operator whose pseudo-inverse drops singular values up to ``threshold`` times the largest.

    A subclass supplies ``A``, ``A_adjoint`` and `invert`. The rest are capabilities, which the methods ask for in
    place of testing its class. Each has a default that serves any operator.
    """

    is_local = False
    """Whether it is a periodic convolution and decimation. It then offers all that `ThresholdedDownsampling` does, and
    gets real borders, patches and tiles."""
    inverts_quickly = True
    """Whether `invert` is cheap enough to call several times in each training step."""

    def __init__(
        self,
        img_size: tuple[int, ...] | None,
        threshold: float | None = None,
        noise_model: NoiseModel | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        # deepinv's default noise model is one instance shared by all operators.
        super().__init__(img_size=img_size, noise_model=noise_model or ZeroNoise(), device=device)
        self.threshold = checked_threshold(DEFAULT_THRESHOLD if threshold is None else threshold)

    def invert(self, y: Measurement, threshold: float, damping: float | Tensor = 0.0) -> Tensor:
        r"""Apply $V g(S) U^\top$, with $g(s) = s / (s^2 + d)$ above the threshold and 0 elsewhere.

        ``damping`` is $d$: one number, or one for each sample.
        """
        raise NotImplementedError

    def invert_each(self, ys: Sequence[Measurement], threshold: float) -> Sequence[Tensor]:
        """`invert` several batches, which an iterative rule does in one pass."""
        return [self.invert(y, threshold) for y in ys]

    def A_dagger(self, y: Measurement, **kwargs: Any) -> Tensor:
        """Apply the thresholded pseudo-inverse. Settings of deepinv's iterative solvers are ignored."""
        self.update_parameters(**kwargs)
        return self.invert(y, self.threshold)

    def noise(self, x: Measurement, **kwargs: Any) -> Measurement:
        return self.noise_model(self._countable(x), **kwargs)

    def project(self, x: Tensor) -> Tensor:
        r"""Keep the part of ``x`` that the measurement determines: $P x = A^\dagger A x$."""
        return self.A_dagger(self.A(x))

    def prox_l2(self, z: Tensor | float | None, y: Measurement, gamma: float | Tensor, **kwargs: Any) -> Tensor:
        r"""Minimise $\gamma \|Ax - y\|^2 + \|x - z\|^2$. The threshold plays no part."""
        self.update_parameters(**kwargs)
        if not isinstance(z, Tensor):
            z = torch.full_like(self.A_adjoint(y), z or 0.0)
        return z + self.invert(y - self.A(z), 0.0, 1 / gamma)

    def amplified_noise(self, std: Measurement, threshold: float) -> Tensor:
        r"""For each sample, the expected mean of $(A^\dagger n)^2$ when ``std`` is the noise's, entry by entry.

        One draw of random signs is exact for masks, and unbiased for every operator.
        """
        noise = each(lambda part: part * torch.randn_like(part).sign(), std)
        return sample_mean(self.invert(noise, threshold).square())

    def visible_share(self, like: Tensor) -> Tensor:
        r"""For each sample, the share $\operatorname{tr}(P) / n$ of image space that `project` keeps."""
        probe = fixed_probe(like.shape, like)
        return sample_mean(probe * self.project(probe))

    def wiener(self, variances: Sequence[float], noise: SensorNoise, like: Tensor) -> Bank:
        r"""Factor $C A^\top (A C A^\top + N)^{-1}$ once, for stationary noise and each prior C = v / Laplacian.

        The result maps measurements such as ``like`` to ``(B, len(variances), C, ...)`` estimates.
        """
        power = float(noise.sigma.square().mean())
        return IterativeWiener(self, [power / variance for variance in variances], like)

    def damped_inverse(self, variances: Sequence[float], noise: SensorNoise) -> Bank:
        """As `wiener`, under the white priors C = v."""
        power = float(noise.sigma.square().mean())
        return lambda y: torch.stack([self.invert(y, 0.0, power / variance) for variance in variances], 1)

    def flips(self) -> list[tuple[int, ...]]:
        """The sets of spatial axes, marked by 1, that can be flipped with no change in how its artefacts look."""
        return [(0,) * (len(self.img_size) - 1)]

    def flat_response(self, like: Tensor) -> Tensor:
        """The measurement of an image of ones, or something that broadcasts to it."""
        return self.A(like.new_ones(len(like), *self.img_size, dtype=torch.float32)).to(like)

    def contrast(self, centred: Tensor) -> Tensor:
        """Roughly the standard deviation of the image behind a measurement, ``(B, C)`` or ``(B, 1)``."""
        return self.invert(centred.float(), 0.1).flatten(1).std(1, keepdim=True).to(centred)

    def with_noise(self, noise_model: NoiseModel) -> Self:
        """An operator that shares this one's parameters and factors, and has other noise."""
        other = copy.copy(self)
        other._modules, other._buffers = dict(self._modules), dict(self._buffers)
        other.noise_model = noise_model
        return other

    def _countable(self, x: Measurement) -> Measurement:
        """A transform's rounding leaves black just below zero, which deepinv's Poisson models refuse."""
        if not isinstance(self.noise_model, PoissonNoise | PoissonGaussianNoise):
            return x
        return x.where(x < -_ROUNDING * x.abs().max(), x.clamp_min(0))


class WrappedPhysics(ThresholdedPhysics):
    """A thresholded operator that measures with its own copy of another operator."""

    def __init__(self, physics: LinearPhysics, img_size: tuple[int, ...] | None, threshold: float | None) -> None:
        wrapped = copy.deepcopy(physics)
        super().__init__(img_size, threshold, wrapped.noise_model, tensor_like(wrapped).device)
        self.wrapped = wrapped
        if wrapped.img_size is None:
            wrapped.img_size = img_size  # deepinv needs it to derive an adjoint
        self.register_load_state_dict_post_hook(_factorise_again)

    def A(self, x: Tensor, **kwargs: Any) -> Measurement:
        self.update_parameters(**kwargs)
        return self.wrapped.A(x)

    def A_adjoint(self, y: Measurement, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        return self.wrapped.A_adjoint(y)

    def noise(self, x: Measurement, **kwargs: Any) -> Measurement:
        # The wrapped operator knows where noise falls, for example only inside a mask.
        self.wrapped.noise_model = self.noise_model
        return self.wrapped.noise(self._countable(x), **kwargs)

    def update_parameters(self, **kwargs: Any) -> None:
        if changes := {k: v for k, v in kwargs.items() if v is not None and shapes_operator(self.wrapped, k)}:
            self.wrapped.update_parameters(**changes)
            self.factorise()

    def factorise(self) -> None:
        """Recompute whatever depends on the wrapped operator's parameters."""


def _factorise_again(physics: WrappedPhysics, _: object) -> None:
    physics.factorise()


def checked_threshold(threshold: float) -> float:
    require(0 <= threshold < 1, f"the threshold must be at least 0 and below 1, not {threshold}")
    return threshold


def inverse_power(power: Tensor, threshold: float, damping: float | Tensor) -> Tensor:
    r"""Map squared singular values, batch first, to $1 / (s^2 + d)$ above the threshold and 0 elsewhere."""
    numerical_rank = 1e-6 if power.dtype == torch.float32 else 1e-7
    largest = power.amax(tuple(range(1, power.ndim)), keepdim=True)
    kept = power > max(threshold, numerical_rank) ** 2 * largest
    if isinstance(damping, Tensor):
        damping = per_sample(damping, power)
    return kept / torch.where(kept, power + damping, 1.0)


def tensor_like(physics: torch.nn.Module) -> Tensor:
    """An empty tensor with the device and precision that ``physics`` works in."""
    members = getattr(physics, "physics_list", [physics])
    buffers = [b for member in members for b in member.buffers() if b.is_floating_point() or b.is_complex()]
    # Real arrays come first, because a change of precision passes over complex ones.
    largest = max(buffers, key=lambda b: (b.ndim > 0 and not b.is_complex(), b.numel()), default=torch.empty(0))
    return largest.new_empty(0, dtype=largest.dtype.to_real())
