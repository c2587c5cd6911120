"""The default method's model: Wiener estimates of a measurement, and a network that corrects the middle one."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from gsure_plugins.physics import SensorNoise, ThresholdedDownsampling, ThresholdedPhysics
from gsure_plugins.physics.colour import from_opponent, to_opponent
from gsure_plugins.physics.wiener import wiener_bank
from gsure_plugins.physics.windows import cut

_INPUT_GAIN, _DIFFERENCE_GAIN, _OUTPUT_GAIN = 4.0, 16.0, 0.1
TILE, _HALO = 384, 32


class WienerRefiner(nn.Module):
    """``model(y, physics)`` for images of zero mean and a contrast near 0.25.

    The network sees its input under a symmetry, which is undone on its output: two flips and a change of sign.

    Args:
        network: Maps `feature_count` channels to the image's.
        dampings: σ²/v of each Wiener estimate.
        physics: Decides which flips leave the artefacts looking the same.
    """

    def __init__(
        self, network: nn.Module, dampings: Sequence[float], noise: SensorNoise, physics: ThresholdedPhysics
    ) -> None:
        super().__init__()
        self.network, self.dampings, self.noise = network, dampings, noise
        self.symmetries = torch.tensor(_symmetries(physics), dtype=torch.bool, device=noise.sigma.device)
        self.banks: dict[ThresholdedPhysics, Callable[[Tensor], Tensor]] = {}

    @staticmethod
    def feature_count(channels: int, estimates: int, noise: SensorNoise) -> int:
        return channels * (estimates + noise.signal_dependent)

    def forward(self, y: Tensor, physics: ThresholdedPhysics) -> Tensor:
        """Restore under one random symmetry, for training."""
        bank = self.bank(y, physics)
        choice = torch.randint(len(self.symmetries), (1,), device=y.device)
        return self._corrected(bank, self.symmetries.index_select(0, choice))

    @torch.no_grad()
    def average(self, y: Tensor, physics: ThresholdedPhysics, members: Sequence[int]) -> Tensor:
        """Restore one image under each of the numbered symmetries and average, in tiles if it is large."""
        bank = self.bank(y, physics)
        symmetries = self.symmetries[sorted({member % len(self.symmetries) for member in members})]
        height, width = bank.shape[-2:]
        if height * width <= (TILE + 2 * _HALO) ** 2:
            return self._corrected(bank, symmetries)
        x = torch.empty_like(bank[:, 0])
        for top, left in itertools.product(range(0, height, TILE), range(0, width, TILE)):
            tile = x[..., top : top + TILE, left : left + TILE]
            corner = torch.tensor([[top - _HALO, left - _HALO]], device=y.device)
            window = cut(bank.flatten(1, 2), corner, tuple(n + -n % _HALO + 2 * _HALO for n in tile.shape[2:]))
            restored = self._corrected(window.unflatten(1, bank.shape[1:3]), symmetries)
            tile.copy_(restored[..., _HALO : _HALO + tile.shape[2], _HALO : _HALO + tile.shape[3]])
        return x

    def bank(self, y: Tensor, physics: ThresholdedPhysics) -> Tensor:
        if physics not in self.banks:
            self.banks[physics] = wiener_bank(physics, self.dampings, y)
        return self.banks[physics](y)

    def _corrected(self, bank: Tensor, symmetries: Tensor) -> Tensor:
        middle = bank[:, bank.shape[1] // 2]
        estimates = torch.cat([middle[:, None] * _INPUT_GAIN, bank.diff(dim=1) * _DIFFERENCE_GAIN], 1)
        features = to_opponent(estimates.flatten(0, 1)).view(len(bank), -1, *bank.shape[3:])
        total = torch.zeros_like(middle)
        for symmetry in symmetries:
            sign = 1 - 2 * symmetry[2]
            seen = features * sign
            if self.noise.signal_dependent:
                std = self.noise.std(middle)
                seen = torch.cat([seen, (std / self.noise.std(middle[..., :1, :1] * 0)).log()], 1)
            total = total + sign * _flipped(self.network(_flipped(seen, symmetry)), symmetry)
        return middle + from_opponent(total) * (_OUTPUT_GAIN / len(symmetries))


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


def _symmetries(physics: ThresholdedPhysics) -> list[tuple[int, int, int]]:
    """Ordered so that any leading 2 or 4 balance each other."""
    if not isinstance(physics, ThresholdedDownsampling):
        return [(0, 0, 0), (0, 0, 1)]
    power = physics.power
    if (power - power.flip(2).roll(1, 2)).norm() > 0.05 * power.norm():  # such as a diagonal motion
        return [(0, 0, 0), (1, 1, 1), (0, 0, 1), (1, 1, 0)]
    return [(0, 0, 0), (1, 1, 1), (0, 1, 1), (1, 0, 0), (0, 0, 1), (1, 1, 0), (0, 1, 0), (1, 0, 1)]
