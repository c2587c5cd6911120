import sys
from importlib.util import find_spec

import pytest
import torch
from helpers import photo, psnr, tensor

from gsure_plugins.models import ColorBM3D

needs_package = pytest.mark.skipif(find_spec("bm3d") is None, reason="the bm3d extra is not installed")
engines = pytest.mark.parametrize("use_package", [pytest.param(True, marks=needs_package), False])


@needs_package
@engines
def test_it_is_within_a_quarter_decibel_of_bm3d_rgb(use_package):
    import bm3d

    x = tensor(photo(256)[32:128, 64:160])
    y = x + 0.1 * torch.randn_like(x)
    reference = tensor(bm3d.bm3d_rgb(y[0].permute(1, 2, 0).numpy(), 0.1))
    assert psnr(ColorBM3D(use_package)(y, 0.1), x) > psnr(reference, x) - 0.25


@engines
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_every_channel_is_denoised(use_package, channels):
    x = tensor(photo(256, channels=channels)[60:92, 100:132]).double()
    y = x + 0.1 * torch.randn_like(x)
    denoised = ColorBM3D(use_package)(y, 0.1)
    assert denoised.dtype == torch.float64
    assert all(psnr(denoised[0, c], x[0, c]) > 23 for c in range(channels))


@engines
def test_flat_grey_tiny_and_noise_free_images_stay_finite(use_package):
    denoiser, grey = ColorBM3D(use_package), torch.rand(1, 1, 24, 24).expand(-1, 3, -1, -1)
    for flat in (torch.zeros(1, 3, 24, 24), torch.full((1, 3, 5, 7), 0.3)):
        torch.testing.assert_close(denoiser(flat, 0.1), flat)
    denoised = denoiser(grey.repeat(2, 1, 1, 1), torch.tensor([0.0, 0.2]))
    assert torch.equal(denoised[:1], grey) and denoised[1].std() < grey.std()
    torch.testing.assert_close(denoised[1, 0], denoised[1, 2])


def test_a_package_whose_library_does_not_load_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "bm3d.py").write_text("raise OSError('libbm4d.so: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "bm3d", raising=False)
    y = torch.rand(1, 1, 16, 16)
    assert torch.equal(ColorBM3D()(y, 0.1), ColorBM3D(False)(y, 0.1))
