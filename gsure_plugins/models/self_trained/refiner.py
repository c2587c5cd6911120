"""The default method's model: Wiener estimates of a measurement, and networks that correct the middle one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gsure_plugins.numerics.colour import from_opponent, to_opponent
from gsure_plugins.physics import SensorNoise, ThresholdedPhysics
from gsure_plugins.physics.base import Bank

VARIANCES = (0.0005, 0.005, 0.05)  # the prior's v for each Wiener estimate
_LEVEL_FLOOR = 0.1
_ERROR_VARIANCES, _ERROR_GAINS = (3e-4, 1e-2), (64.0, 16.0)
_INPUT_GAIN, _DIFFERENCE_GAIN, _OUTPUT_GAIN = 4.0, 16.0, 0.1


class WienerRefiner(nn.Module):
    """``model(y, physics)`` for images of zero mean and a contrast near 0.25.

    The first network sees the Wiener estimates of the measurement. Each later one sees the estimate so far, and damped
    inverses of what that leaves unexplained. All work under a symmetry: two flips and, until `stop_negating`, a
    change of sign.

    Args:
        networks: Each maps `feature_count` channels to the image's.
        noise: The noise's model.
        typical: Its stationary average.
        physics: Decides which flips leave the artefacts looking the same.
    """

    def __init__(
        self, networks: Sequence[nn.Module], noise: SensorNoise, typical: SensorNoise, physics: ThresholdedPhysics
    ) -> None:
        super().__init__()
        self.networks, self.noise, self.typical = nn.ModuleList(networks), noise, typical
        self.sigma, self.uneven = float(typical.sigma.square().mean().sqrt()), is_uneven(noise)
        symmetries = [(*flip, negated) for flip in physics.flips() for negated in (False, True)]
        self.symmetries = torch.tensor(symmetries, dtype=torch.bool, device=noise.sigma.device)
        self.banks: dict[ThresholdedPhysics, tuple[Bank, Bank]] = {}
        self.error_gains = torch.tensor(_ERROR_GAINS, device=noise.sigma.device)[:, None, None, None]

    @staticmethod
    def feature_count(stage: int, channels: int, noise: SensorNoise) -> int:
        return channels * ((2 + len(_ERROR_VARIANCES) if stage else len(VARIANCES)) + is_uneven(noise))

    def stop_negating(self) -> None:
        """Let the networks learn the image's own colours and polarity. A step must be captured again afterwards."""
        self.symmetries = self.symmetries[~self.symmetries[:, 2]]

    def forward(self, y: Tensor, physics: ThresholdedPhysics) -> Tensor:
        """Restore under one random symmetry, for training."""
        choice = torch.randint(len(self.symmetries), (1,), device=y.device)
        return self._restored(y, physics, self.symmetries.index_select(0, choice))

    @torch.no_grad()
    def average(self, y: Tensor, physics: ThresholdedPhysics, members: Sequence[int]) -> Tensor:
        """Restore under each of the numbered symmetries, and average."""
        return self._restored(y, physics, self.symmetries[sorted({m % len(self.symmetries) for m in members})])

    def _restored(self, y: Tensor, physics: ThresholdedPhysics, symmetries: Tensor) -> Tensor:
        if physics not in self.banks:
            self.banks[physics] = (
                physics.wiener(VARIANCES, self.typical, y),
                physics.damped_inverse(_ERROR_VARIANCES, self.typical),
            )
        smooth, inverses = self.banks[physics]
        estimates = smooth(y)
        middle = estimates[:, 1]
        # In units of the local noise level, dark and bright parts look alike to the network.
        level = self.noise.std(middle) / self.sigma + _LEVEL_FLOOR if self.uneven else None
        first, total = _features(middle, level, estimates.diff(dim=1) * _DIFFERENCE_GAIN), torch.zeros_like(middle)
        for symmetry in symmetries:
            change = _correction(self.networks[0], first, level, symmetry)
            for network in self.networks[1:]:
                x = middle + change
                unexplained = inverses(y - physics.A(x)) * self.error_gains
                features = _features(x, level, change[:, None] * _DIFFERENCE_GAIN, unexplained)
                change = change + _correction(network, features, level, symmetry) / 2
            total = total + change
        return middle + total / len(symmetries)


def is_uneven(noise: SensorNoise) -> bool:
    """Whether the level differs from place to place or between channels, so that the networks must be told it."""
    return noise.signal_dependent or bool(noise.sigma.max() > 1.5 * noise.sigma.min())


def _features(x: Tensor, level: Tensor | None, *details: Tensor) -> Tensor:
    scaled = details if level is None else [detail / level[:, None] for detail in details]
    images = torch.cat([x[:, None] * _INPUT_GAIN, *scaled], 1)
    return to_opponent(images.flatten(0, 1)).view(len(x), -1, *x.shape[2:])


def _correction(network: nn.Module, features: Tensor, level: Tensor | None, symmetry: Tensor) -> Tensor:
    sign = 1 - 2 * symmetry[2]
    seen = features * sign if level is None else torch.cat([features * sign, level.log()], 1)
    change = from_opponent(_flipped(network(_flipped(seen, symmetry)), symmetry)) * (sign * _OUTPUT_GAIN)
    return change if level is None else change * level


class BackboneCorrection(nn.Module):
    """Let an image-to-image network stand in the refiner. It sees only the middle estimate, in its own colours."""

    def __init__(self, network: nn.Module, channels: int) -> None:
        super().__init__()
        self.network, self.channels = network, channels

    def forward(self, features: Tensor) -> Tensor:
        image = from_opponent(features[:, : self.channels]) / _INPUT_GAIN + 0.5
        return to_opponent(self.network(image) - image) / _OUTPUT_GAIN


def _flipped(x: Tensor, symmetry: Tensor) -> Tensor:
    if x.device.type == "cpu":  # no graph is captured here, so branching is free
        return x.flip([axis for axis, chosen in zip((2, 3), symmetry.tolist(), strict=False) if chosen])
    x = torch.where(symmetry[0], x.flip(2), x)
    return torch.where(symmetry[1], x.flip(3), x)
