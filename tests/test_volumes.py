"""The default method on volumes."""

import numpy as np
import pytest
import torch
from deepinv import physics as P
from scipy import ndimage
from specimens import PSF, VOXEL, gain, specimen, stack

import gsure_plugins as gp
from gsure_plugins import jobs
from gsure_plugins.errors import InputError
from gsure_plugins.models import SelfTrainedGSURE
from gsure_plugins.physics import optics
from gsure_plugins.problem import blocks
from gsure_plugins.testing import check_method

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def restored(y, psf=PSF, **keywords):
    return gp.restore(y, psf, **{"axes": "ZYX", "effort": "instant"} | keywords)


@pytest.mark.parametrize("peak", [40, 3000])
def test_it_beats_richardson_lucy_at_its_best_and_is_never_negative(peak):
    x, y = stack((16, 40, 40), peak=peak)
    image, lucys = restored(y).image, ({"iterations": n} for n in (10, 30, 100))
    best = max(gain(restored(y, method="richardson-lucy", options=options).image, y, x) for options in lucys)
    assert gain(image, y, x) > best + 0.7 and image.min() >= 0


def test_a_cameras_offset_and_gain_change_little():
    x, y = stack((16, 40, 40), seed=1)
    counts = restored(np.rint(4 * y + 500).astype(np.uint16))
    assert gain((counts.image * 65535 - 500) / 4, y, x) == pytest.approx(gain(restored(y).image, y, x), abs=0.5)
    assert counts.noise["gain"] * 65535 == pytest.approx(4, rel=0.2)


@pytest.mark.parametrize(("axis", "place"), enumerate([(3, 26, 26), (14, 6, 26), (14, 26, 6)]))
def test_no_light_wraps_around_to_the_opposite_face(axis, place):
    x = np.full((24, 44, 44), 20.0)
    x[place] = 3e5  # just beyond the first face
    y = np.random.default_rng(0).poisson(ndimage.convolve(x, PSF, mode="nearest")[5:, 8:, 8:]).astype(float)
    far = restored(y).image.take([-3, -2, -1], axis)
    assert abs(far.mean() - 20) < 2 and far.max() < 60


def test_blocks_leave_no_seam(monkeypatch):
    x, y = stack((12, 40, 120), seed=2)
    whole = restored(y).image
    monkeypatch.setattr(blocks, "_LARGEST_BLOCK", 80_000)
    steps = set()
    parts = restored(y, observer=lambda progress: steps.add(progress.steps)).image
    errors = [((image - x) ** 2).reshape(-1, 12, 10).mean((0, 2)) for image in (whole, parts)]
    assert max(steps) > 1 and not np.array_equal(whole, parts)
    assert gain(parts, y, x) > gain(whole, y, x) - 0.3 and (errors[1] < 1.5 * errors[0]).all()


def test_a_plainly_wrong_kernel_carves_no_ring():
    x = np.full((20, 48, 48), 1.0)
    x[9:12, 22:27, 22:27] = 1e5
    wide = np.pad(PSF, ((0, 0), (8, 8), (8, 8)))
    scattered = 0.4 * wide + 0.6 * ndimage.gaussian_filter(wide, (0, 6, 6))
    y = np.random.default_rng(0).poisson(ndimage.convolve(x, scattered) + 50).astype(float)
    image = restored(y, optics.widefield(1.2, 0.52, 1.33, voxel=VOXEL, size=(19, 31, 31))).image
    profile = image[10, 24, 28:]
    assert (profile - np.minimum.accumulate(profile)).max() < 0.004 * image.max() and image.max() > 1.5 * y.max()


def test_denoising_uses_the_neighbouring_planes_if_they_are_related():
    x = specimen((12, 48, 48))
    y = gp.degrade(x, sigma=0.08, axes="ZYX")
    volume, planes = restored(y, None), restored(y, None, axes="TYX")
    assert volume.settings["volume"] and gain(volume.image, y, x) > gain(planes.image, y, x) + 0.3
    pile = np.stack([specimen((5, 48, 48), seed)[2] for seed in range(4)])
    assert not restored(pile, None, method="bicubic", sigma=0.01).settings["volume"]


@pytest.mark.parametrize("name", ["circular", "valid", "mri"])
def test_deepinvs_operators_are_restored_better_than_by_their_pseudo_inverse(name):
    x, noise = torch.tensor(specimen((16, 32, 32))).float()[None, None], P.GaussianNoise(0.02)
    if name == "mri":
        lines = (torch.rand(16, 32, 1) < 0.4) | (torch.arange(32)[:, None] - 16).abs().lt(3)
        x = torch.cat([0.8 * x, 0.6 * x], 1)
        physics = P.MRI(lines.expand(x.shape).float(), three_d=True, noise_model=noise)
    else:
        physics = P.Blur(
            torch.tensor(PSF[2:-2, 5:-5, 5:-5] / PSF[2:-2, 5:-5, 5:-5].sum()).float()[None, None],
            name,
            True,
            noise_model=noise,
        )
    y = physics(x)
    ours, theirs = (
        SelfTrainedGSURE("instant")(y, physics),
        gp.physics.thresholded(physics, img_size=x.shape[1:]).A_dagger(y),
    )
    assert gain(ours.numpy(), theirs.numpy(), x.numpy()) > 1


def test_the_method_conforms_on_volumes():
    check_method(SelfTrainedGSURE("instant"), axes=3)


def test_a_start_for_volumes_can_be_trained_and_adapted_and_serves_only_volumes(tmp_path):
    start = tmp_path / "start.npz"
    assert [done for done, _ in jobs.pretrain(start, 2, 2, 0, "cpu", volumes=True)] == [2]
    x, y = stack((8, 20, 20))
    result = restored(y, options={"start": start, "steps": 1})
    assert gain(result.image, y, x) > 1 and [step for step, _ in result.history] == [0, 1]
    with pytest.raises(InputError, match="start is for 3-D"):
        gp.restore(y[0], options={"start": start})


def test_an_empty_or_dark_channel_stays_so_and_harms_no_other():
    x, y = stack(offset=100)
    dark = np.random.default_rng(0).normal(100, 2, y.shape)
    image = restored(np.stack([y, 0 * y + 1000, np.nan * y, dark], dtype=np.float32), axes="CZYX").image
    assert gain(image[0], y, x) > gain(restored(y).image, y, x) - 0.2 and np.isnan(image[2]).all()
    np.testing.assert_allclose(image[1], 1000, rtol=1e-5)
    assert image[3].mean() == pytest.approx(100, abs=0.3) and image[3].std() < 1.5


def test_the_offset_is_found_without_the_help_of_photon_noise():
    x, y = stack(peak=60, offset=500)
    raised, plain = (restored(y - offset, sigma=5).image + offset for offset in (0, 500))
    assert gain(raised, y, x) > gain(plain, y, x) - 0.5 and raised.min() > 470


def test_a_plane_of_zeros_is_missing():
    y = stack(offset=100)[1]
    result = restored(np.concatenate([y, 0 * y[:1]]))
    assert result.flagged["missing"].sum() == y[0].size
    np.testing.assert_allclose(result.image[:-1], restored(np.concatenate([y, np.nan * y[:1]])).image[:-1], rtol=1e-3)


@pytest.mark.parametrize("kernel", [PSF, None], ids=["blur", "noise"])
def test_blocks_keep_each_channels_units_and_gaps(monkeypatch, kernel):
    y = stack((8, 20, 100), offset=50)[1].astype(float)
    y = np.stack([1e-6 * y, 1e3 * y[::-1]])
    y[1, :, :, :60] = np.nan
    whole = restored(y, kernel, axes="CZYX")
    monkeypatch.setattr(blocks, "_LARGEST_BLOCK", 10_000)
    parts = restored(y, kernel, axes="CZYX")
    assert parts.settings["volume"] and np.array_equal(np.isnan(parts.image), np.isnan(y))
    for first, second in zip(whole.image, parts.image, strict=True):
        assert 0 < np.nanmean(np.abs(first - second)) < 0.06 * np.nanmean(first)


def test_a_dead_voxel_does_not_hide_a_plane_of_zeros():
    y = stack(offset=100)[1]
    y[-1] = y[3, 3, 3] = 0
    assert restored(y).flagged["missing"].sum() == y[0].size


def test_a_cameras_hot_pixels_are_repaired():
    x, y = stack(offset=100)
    clean, hot = restored(y), y.copy()
    hot[:, 5, 20] += 1000
    hot[:, 22, 9] = 4000
    result = restored(hot)
    assert "defect" not in clean.flagged and result.flagged["defect"].sum() == 2 * len(y)
    assert gain(result.image, y, x) > gain(clean.image, y, x) - 0.3
