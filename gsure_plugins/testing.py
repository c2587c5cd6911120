"""A conformance kit for plugins. Every built-in passes it, with no exemption.

Each function runs all its named checks, and raises one `ConformanceError` that lists those that failed.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from deepinv.physics import GaussianNoise, Physics
from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.networks import PatchCritic
from gsure_plugins.numerics.tensors import agree, each, flatten, private_copy, seeded
from gsure_plugins.physics import ThresholdedBlur, ThresholdedDownsampling, thresholded
from gsure_plugins.physics.complex import first_response

_CPU, _PLANES = torch.device("cpu"), 8
_ASYMMETRIC = torch.tensor([[0.0, 0.1, 0.0], [0.0, 0.5, 0.3], [0.0, 0.1, 0.0]])


class ConformanceError(AssertionError):
    """``failures`` maps each failed check's name to the reason."""

    def __init__(self, subject: object, failures: dict[str, str]) -> None:
        super().__init__(f"{type(subject).__name__} fails " + "; ".join(f"{k} ({v})" for k, v in failures.items()))
        self.failures = failures


def check_operator(physics: Physics, img_size: tuple[int, ...] | None = None) -> None:
    """Check an operator: ``linear``, ``adjoint``, ``batches``, ``gradient``, ``keeps_input``, ``pseudo_inverse``."""
    size = tuple(img_size or getattr(physics, "img_size", None) or thresholded(physics).img_size)

    def image(batch: int = 1) -> Tensor:
        return torch.randn(batch, *size, dtype=first_response(physics, size)[0].dtype)

    def linear() -> bool:
        """A(3x - z) differs from 3A(x) - A(z)"""
        x, z = image(), image()
        return agree(physics.A(3 * x - z), physics.A(x) * 3 - physics.A(z))

    def adjoint() -> bool:
        """<Ax, y> differs from <x, A_adjoint(y)>"""
        return bool(physics.adjointness_test(img_size=size, num_samples=8, dtype=image().dtype) < 2e-3)

    def batches() -> bool:
        """a sample's measurement depends on the rest of its batch"""
        x = image(2)
        return agree(flatten(physics.A(x))[1:], flatten(physics.A(x[1:])))

    def gradient() -> bool:
        """autograd through A does not give A_adjoint"""
        x = image().requires_grad_()
        y = physics.A(x)
        (found,) = torch.autograd.grad(flatten(y).abs().square().sum() / 2, x)
        return agree(found, physics.A_adjoint(each(Tensor.detach, y)))

    def keeps_input() -> bool:
        """A changes its argument"""
        x = image()
        before = x.clone()
        physics.A(x)
        return torch.equal(x, before)

    def pseudo_inverse() -> bool:
        """A_dagger(Ax) misses a well-measured x"""
        operator, x = thresholded(physics, img_size=size), image()
        for _ in range(3):
            x = physics.A_adjoint(physics.A(x / x.norm()))
        return agree(operator.project(x), x, 0.05)

    _run(physics, linear, adjoint, batches, gradient, keeps_input, pseudo_inverse)


def check_loss(loss: Callable[..., Tensor], axes: int = 2) -> None:
    """Check a loss, called as deepinv's trainers do: ``per_sample``, ``finite``, ``gradient``, ``keeps_input``,
    ``follows_physics``, ``adapts_once``. With ``axes=3``, on volumes."""
    size = (3, *_depth(axes), 24, 24)

    def call(own: Any, physics: Physics | None = None) -> tuple[Tensor, nn.Module, Tensor, Tensor]:
        with seeded(0, _CPU):
            _, y, default = _problem(2, size, 1)
            physics, before = physics or default, y.clone()
            small = _SmallModel(axes)
            networks, model = nn.ModuleList([small, PatchCritic(clip=None)]), own.adapt_model(small)
            for _ in range(2):  # some losses compare with their previous call
                x_net = model(y, physics)
                keywords = {"x_net": x_net, "y_hat": physics.A(x_net), "D": networks[1], "model": model}
                value = own(x=None, y=y, physics=physics, epoch=0, **keywords)
                small.layer.weight.data += 0.01
        return value, networks, y, before

    def per_sample() -> bool:
        """it must return one value for each sample"""
        return call(private_copy(loss))[0].shape == (2,)

    def finite() -> bool:
        """its value is NaN or infinite"""
        return bool(call(private_copy(loss))[0].isfinite().all())

    def gradient() -> bool:
        """no finite gradient reaches the model or the critic"""
        value, networks, *_ = call(private_copy(loss))
        found = torch.autograd.grad(value.mean(), list(networks.parameters()), materialize_grads=True)
        return 0 < float(torch.cat([part.flatten() for part in found]).norm()) < torch.inf

    def keeps_input() -> bool:
        """it changes y"""
        return torch.equal(*call(private_copy(loss))[2:])

    def follows_physics() -> bool:
        """it remembers an operator that has since been updated in place"""
        used, physics = private_copy(loss), _problem(2, size, 1)[2]
        call(used, physics)
        physics.update(filter=torch.ones(1, 1, 3, 3) / 9, sigma=0.1)
        return torch.allclose(call(used, physics)[0], call(private_copy(loss), copy.deepcopy(physics))[0], 1e-3, 0)

    def adapts_once() -> bool:
        """adapt_model wraps a model that it has adapted already"""
        own: Any = private_copy(loss)
        adapted = own.adapt_model(_SmallModel(axes))
        return len(list(own.adapt_model(adapted).modules())) == len(list(adapted.modules()))

    _run(loss, per_sample, finite, gradient, keeps_input, follows_physics, adapts_once)


def check_method(method: Callable[..., Tensor], axes: int = 2) -> None:
    """Check a Reconstructor, best given few steps: ``shapes``, ``finite``, ``detached``, ``repeatable``, ``batches``,
    ``inference_mode``, ``keeps_random_state``, ``keeps_input``. With ``axes=3``, on volumes."""
    sharp, y, physics = _problem(2, (3, *_depth(axes), 23, 25), 1)
    first: list[Tensor] = []

    def alone() -> Tensor:
        if not first:
            first.append(method(y[1:].clone(), physics))
        return first[0]

    def shapes() -> bool:
        """the result does not have the image's shape"""
        x, small, reduction = _problem(1, (1, *_depth(axes), 24, 26), 2)
        return alone().shape == sharp[1:].shape and method(small, reduction).shape == x.shape

    def finite() -> bool:
        """the result holds NaN or infinity"""
        return bool(alone().isfinite().all())

    def detached() -> bool:
        """the result still requires gradients"""
        return not alone().requires_grad

    def repeatable() -> bool:
        """a second call, in eval mode under no_grad, gives another result"""
        with torch.no_grad():
            return torch.equal(
                alone(), (method.eval() if isinstance(method, nn.Module) else method)(y[1:].clone(), physics)
            )

    def batches() -> bool:
        """an image comes out differently in a batch"""
        together = method(y.clone(), physics)
        return len(together) == 2 and agree(together[1:], alone())

    def inference_mode() -> bool:
        """the result differs under inference_mode"""
        expected = alone()
        with torch.inference_mode():
            return agree(method(y[1:].clone(), copy.deepcopy(physics)), expected)

    def keeps_random_state() -> bool:
        """it changes the global random state"""
        torch.rand(1)
        before = torch.get_rng_state()
        method(y[1:].clone(), physics)
        return torch.equal(before, torch.get_rng_state())

    def keeps_input() -> bool:
        """it changes y or the physics"""
        given, own = y[1:].clone(), copy.deepcopy(physics)
        method(given, own)
        return torch.equal(given, y[1:]) and all(map(torch.equal, own.buffers(), physics.buffers()))

    _run(method, shapes, finite, detached, repeatable, batches, inference_mode, keeps_random_state, keeps_input)


class _SmallModel(nn.Module):
    def __init__(self, axes: int = 2) -> None:
        super().__init__()
        self.layer = (nn.Conv2d if axes == 2 else nn.Conv3d)(3, 3, 3, padding=1)

    def forward(self, y: Tensor, physics: Physics, **kwargs: Any) -> Tensor:
        return self.layer(physics.A_adjoint(y))


def _depth(axes: int) -> tuple[int, ...]:
    require(axes in (2, 3), f"axes must be 2 for images or 3 for volumes, not {axes}")
    return (_PLANES,) * (axes - 2)


def _problem(batch: int, size: tuple[int, ...], factor: int) -> tuple[Tensor, Tensor, Physics]:
    noise, is_volume = GaussianNoise(0.05), len(size) == 4
    kernel = torch.tensor([0.1, 0.7, 0.2])[:, None, None] * _ASYMMETRIC if is_volume else _ASYMMETRIC
    physics: Physics = ThresholdedBlur(size, kernel, noise_model=noise)
    if factor > 1:
        physics = ThresholdedDownsampling(size, kernel if is_volume else "bicubic", factor, noise_model=noise)
    with seeded(0, _CPU, "conformance"):
        coarse = torch.rand(batch, size[0], *[4] * len(size[1:]))
        x = F.interpolate(coarse, size[1:], mode="trilinear" if is_volume else "bilinear")
        return x, physics(x), physics


def _run(subject: object, *checks: Callable[[], bool]) -> None:
    def failures() -> Iterator[tuple[str, str]]:
        for check in checks:
            try:
                with seeded(1, _CPU):
                    if not check():
                        yield check.__name__, check.__doc__ or ""
            except Exception as error:  # a crash is a failure of that check alone
                yield check.__name__, f"{type(error).__name__}: {error}"

    if failed := dict(failures()):
        raise ConformanceError(subject, failed)
