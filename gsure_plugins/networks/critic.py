"""The Wasserstein critic that tells noise from a residual."""

from torch import Tensor, nn

from gsure_plugins.errors import require
from gsure_plugins.networks.skip import unit

_FIELD = 11


class PatchCritic(nn.Module):
    """Scores every 11×11 patch. Its weights are held within ±``clip``, as a WGAN's are; ``None`` frees them."""

    def __init__(self, channels: int = 3, width: int = 32, clip: float | None = 0.01) -> None:
        super().__init__()
        self.clip = clip
        hidden = [unit(inputs, width, 3, padded=False) for inputs in (channels, width, width, width)]
        self.layers = nn.Sequential(*hidden, nn.Conv2d(width, 1, 3))

    def forward(self, x: Tensor) -> Tensor:
        require(min(x.shape[2:]) >= _FIELD, f"the critic needs a measurement of at least {_FIELD}×{_FIELD} pixels")
        if self.clip is not None:
            # Clipping here and not after the optimiser's step works under any trainer.
            for weight in self.parameters():
                weight.data.clamp_(-self.clip, self.clip)
        return self.layers(x)
