from pathlib import Path

import numpy as np
import torch
from deepinv.physics import GaussianNoise
from PIL import Image

from gsure_plugins.physics import ThresholdedDownsampling

ROOT = Path(__file__).parent.parent
ASYMMETRIC = np.array([[0.0, 0.0, 0.0], [0.0, 0.55, 0.25], [0.0, 0.0, 0.2]])
FEW_STEPS = {"effort": "quick", "options": {"steps": 3}}


def photo(height=64, width=None, channels=3):
    """A float (H, W, C) reduction of the example image."""
    image = Image.open(ROOT / "examples/astronaut.png").resize((width or height, height), Image.LANCZOS)
    return np.asarray(image)[..., np.arange(channels) % 3] / 255


def tensor(array):
    return torch.tensor(np.atleast_3d(array), dtype=torch.float32).permute(2, 0, 1)[None].contiguous()


def problem(size=64, kernel="gaussian:1", factor=1, sigma=0.03, channels=3, width=None):
    x = tensor(photo(size, width, channels))
    physics = ThresholdedDownsampling(x.shape[1:], kernel, factor, noise_model=GaussianNoise(sigma))
    return x, physics(x), physics


def psnr(a, b):
    return float(-10 * np.log10(np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)))


def matrix(function, shape, dtype=torch.float64):
    """The dense matrix of a linear map on one sample."""
    basis = torch.eye(int(np.prod(shape)), dtype=dtype).view(-1, *shape)
    return function(basis).flatten(1).T.numpy()
