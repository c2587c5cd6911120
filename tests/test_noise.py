import numpy as np
import pytest
import torch
from deepinv import physics as P
from helpers import photo, problem, tensor

from gsure_plugins.benchmark import PRESETS
from gsure_plugins.noise.jpeg import jpeg_noise
from gsure_plugins.physics import ThresholdedDownsampling, estimate_noise
from gsure_plugins.physics.kernels import make_kernel


@pytest.mark.parametrize("name", [name for name in PRESETS if name.startswith(("deblur", "sr"))])
def test_sigma_is_estimated_within_a_tenth(name):
    scenario, x = PRESETS[name], tensor(photo(252))
    physics = ThresholdedDownsampling(
        x.shape[1:], make_kernel(scenario.kernel, scenario.scale, x.shape[1:]), scenario.scale
    )
    clean = physics.A(x)
    noise = estimate_noise(clean + scenario.sigma * torch.randn_like(clean), physics)
    assert not noise.signal_dependent
    assert float(noise.sigma) == pytest.approx(scenario.sigma, rel=0.1)


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("channels", [1, 3])
def test_small_images_get_a_sane_estimate(size, channels):
    _, y, physics = problem(size, "gaussian:1.6", channels=channels)
    assert float(estimate_noise(y, physics).sigma) == pytest.approx(0.03, rel=0.15)


@pytest.mark.parametrize("model", [P.PoissonNoise(0.02), P.PoissonGaussianNoise(0.02, 0.03)])
def test_shot_noise_is_measured(model):
    x, _, physics = problem(256)
    clean = physics.A(x).clamp_min(0)
    noise, levels = estimate_noise(model(clean), physics), torch.tensor([[0.2, 0.8]])
    expected = (0.02 * levels + float(getattr(model, "sigma", 0)) ** 2).sqrt()
    torch.testing.assert_close(noise.std(levels), expected, rtol=0.1, atol=0)


def test_only_a_jpeg_is_taken_for_one():
    from io import BytesIO

    from PIL import Image

    x, levels = np.rint(photo(200) * 255).astype(np.uint8), []
    for quality in (30, 60, 85):
        Image.fromarray(x).save(file := BytesIO(), "JPEG", quality=quality)
        levels.append(jpeg_noise(tensor(np.asarray(Image.open(file)) / 255)[0]))
    assert levels[0] > levels[1] > levels[2] > 0 == jpeg_noise(tensor(x / 255)[0])
