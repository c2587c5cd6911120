"""Fit a private copy of a user's network in place of ours."""

from deepinv.models import Denoiser, Reconstructor
from deepinv.physics import Denoising, GaussianNoise
from torch import Tensor, nn

from gsure_plugins.numerics.tensors import private_copy


class Backbone(nn.Module):
    """A trainable copy of an image-to-image network. A deepinv denoiser is told the noise level ``sigma``.

    A whole Reconstructor gets the image as a denoising problem, since the method has already inverted the operator.
    """

    def __init__(self, network: nn.Module, sigma: float) -> None:
        super().__init__()
        self.network, self.sigma = trainable_copy(network), sigma
        self.identity = Denoising(GaussianNoise(sigma)) if isinstance(network, Reconstructor) else None

    def forward(self, x: Tensor) -> Tensor:
        if self.identity is not None:
            return self.network(x, self.identity)
        return self.network(x, self.sigma) if isinstance(self.network, Denoiser) else self.network(x)


def trainable_copy(network: nn.Module) -> nn.Module:
    network = private_copy(network).float().requires_grad_().train()
    for module in network.modules():
        # A finite difference needs both of its passes to compute the same function.
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.eval()
    return network
