"""The default method's network for volumes. It sees one channel at a time."""

import torch
from torch import Tensor, nn

from gsure_plugins.models.self_trained.network import TOLD, Memory, Residual, StagedNetwork
from gsure_plugins.models.self_trained.survey import DAMPINGS, VOLUME_FACTS

FEATURES, MOVES, MAPS = 8, 4, 3
_STAGES, _WIDTH, _COARSE_WIDTH = 5, 32, 48


class VolumeStage(nn.Module):
    """A small U-Net that says how far each voxel takes each of several moves, and how far all take the inverses."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv3d(FEATURES, _WIDTH, 2, 2, bias=False)
        self.steer = nn.Linear(TOLD, 2 * _WIDTH + _COARSE_WIDTH + len(DAMPINGS))
        self.fine, self.middle = Residual(nn.Conv3d, _WIDTH), Residual(nn.Conv3d, _COARSE_WIDTH)
        self.down = nn.Conv3d(_WIDTH, _COARSE_WIDTH, 2, 2, bias=False)
        self.up = nn.ConvTranspose3d(_COARSE_WIDTH, _WIDTH, 2, 2, bias=False)
        self.tail = nn.ConvTranspose3d(_WIDTH, MOVES, 2, 2, bias=False)
        for weight in (self.tail.weight, *self.steer.parameters()):
            nn.init.zeros_(weight)

    def forward(self, features: Tensor, memory: Memory) -> tuple[Tensor, Tensor, Memory]:
        steering = self.steer(memory.told)[..., None, None, None]
        gain, bias, coarse_bias, steps = steering.split([_WIDTH, _WIDTH, _COARSE_WIDTH, len(DAMPINGS)], 1)
        fine = self.head(features.to(steering.dtype, memory_format=torch.channels_last_3d))
        fine = torch.addcmul(memory.fine + bias, fine, 1 + gain)
        coarse = self.middle(self.down(fine.relu()) + (memory.coarse + coarse_bias))
        fine = self.fine(self.up(coarse) + fine)
        moves = self.tail(fine).to(features.dtype, memory_format=torch.contiguous_format)
        return moves, steps, Memory(fine, coarse, memory.told)


class VolumeNetwork(StagedNetwork):
    axes = 3

    def __init__(self) -> None:
        maps = nn.Conv3d(MAPS, _WIDTH, 2, 2, bias=False)
        # It is also told whether there is a floor, and which kind of first estimate it corrects.
        super().__init__(VOLUME_FACTS + 2, maps, (VolumeStage() for _ in range(_STAGES)), torch.channels_last_3d)
